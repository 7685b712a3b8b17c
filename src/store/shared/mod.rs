//! The store of a cluster, in Consul's KV.
//!
//! Reads are consistent. A write about a task is a transaction that Consul carries out only while
//! this member's session holds the task's lock, so a member that has lost a task changes nothing.

pub mod clip;
mod open;
pub mod secrets;
mod values;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use uuid::Uuid;

use self::secrets::Withheld;
use self::values::{Values, Write};
use super::backend::{Answer, Backend, Change, Fact, is_idle, json, kept_runs};
use super::{Forget, StoreError};
use crate::consul::kv::{Kv, Op};
use crate::task::{Run, Secret, TaskName};

/// Each task's runs without their output, newest first.
const RUNS: &str = "tasks/runs/";
/// The first few of those again, so that a start need not read every task's whole history.
const RECENT: &str = "tasks/recent/";
const RECENT_RUNS: usize = 10;
/// Marks the tasks that have a history here, even if all that it did was to clear a fact.
const BEGUN: &str = "tasks/begun/";

#[derive(Clone)]
pub struct Shared {
    values: Values,
    key: Secret,
    is_visited: bool,
    session: Arc<Mutex<Option<String>>>,
    /// The lock that every write depends on, in place of its task's own.
    pub lock: Option<&'static str>,
    pub withheld: Arc<Withheld>,
}

impl Shared {
    pub fn set_session(&self, session: Option<String>) {
        *self.session.lock().unwrap_or_else(PoisonError::into_inner) =
            session.filter(|_| !self.is_visited);
    }

    pub async fn restore_deleted(&self) -> Result<(), StoreError> {
        self.values.txn(vec![Op::DeleteTree(folder(Fact::Deleted))]).await.map(drop)
    }

    /// Taken before anything is read, so that one session stands behind all of a write.
    fn fence(&self, task: &TaskName) -> Result<Fenced<'_>, StoreError> {
        let session = self.session.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let session = session.ok_or_else(|| StoreError::NotOwner(task.clone()))?;
        let lock = self.lock.map_or_else(|| Kv::lock_key(task.as_str()), str::to_owned);
        let (values, task) = (&self.values, task.clone());
        Ok(Fenced { values, task, lock, session, write: Write::default() })
    }

    async fn history(&self, task: &TaskName) -> Result<Vec<Run>, StoreError> {
        let key = format!("{RUNS}{task}");
        self.values.get(&key).await?.map_or(Ok(Vec::new()), |text| values::parse(&key, &text))
    }
}

struct Fenced<'a> {
    values: &'a Values,
    task: TaskName,
    lock: String,
    session: String,
    write: Write,
}

impl Fenced<'_> {
    async fn set(&mut self, folder: &str, text: Option<String>) -> Result<(), StoreError> {
        self.values.replace(&mut self.write, format!("{folder}{}", self.task), text).await
    }

    fn begin_history(&mut self) {
        self.write.ops.push(Op::Set(format!("{BEGUN}{}", self.task), Vec::new()));
    }

    async fn commit(self) -> Result<(), StoreError> {
        let fence = || Op::CheckSession(self.lock.clone(), self.session.clone());
        for mut ops in self.write.transactions() {
            ops.insert(0, fence());
            if !self.values.txn(ops).await? {
                return Err(StoreError::NotOwner(self.task));
            }
        }
        Ok(())
    }
}

impl Backend for Shared {
    fn key(&self) -> &Secret {
        &self.key
    }

    fn damaged(&self, reason: String) -> StoreError {
        StoreError::Cluster(format!("{reason}; restore its key in Consul, or delete it"))
    }

    fn fact(&self, task: &TaskName, fact: Fact) -> Answer<'_, Option<String>> {
        let key = format!("{}{task}", folder(fact));
        Box::pin(async move { self.values.get(&key).await })
    }

    fn of_every_task(&self, fact: Fact) -> Answer<'_, BTreeMap<String, String>> {
        Box::pin(async move { self.values.list(&folder(fact)).await })
    }

    fn write(&self, task: &TaskName, changes: Vec<Change>) -> Answer<'_, ()> {
        let fenced = self.fence(task);
        Box::pin(async move {
            let mut fenced = fenced?;
            if changes.iter().any(|(fact, _)| fact.is_history()) {
                fenced.begin_history();
            }
            for (fact, text) in changes {
                fenced.set(&folder(fact), text).await?;
            }
            fenced.commit().await
        })
    }

    fn forget(&self, task: &TaskName, what: Forget) -> Answer<'_, ()> {
        let task = task.clone();
        Box::pin(async move {
            let mut fenced = self.fence(&task)?;
            for fact in what.facts() {
                fenced.set(&folder(*fact), None).await?;
            }
            fenced.set(RUNS, None).await?;
            fenced.set(RECENT, None).await?;
            fenced.write.ops.push(Op::DeleteTree(output_folder(&task)));
            if what == Forget::History {
                fenced.begin_history();
                fenced.set(&folder(Fact::Deleted), Some(json(&true))).await?;
                return fenced.commit().await;
            }
            fenced.set(BEGUN, None).await?;
            fenced.commit().await.inspect(|()| self.withheld.forget(&task))
        })
    }

    fn add_run(&self, task: &TaskName, run: Run, output: String) -> Answer<'_, ()> {
        let task = task.clone();
        Box::pin(async move {
            let (mut fenced, idle) = (self.fence(&task)?, is_idle(&run));
            fenced.begin_history();
            fenced.write.ops.push(set_output(&task, run.id, &output));
            let mut runs = self.history(&task).await?;
            runs.insert(0, clip::run(run));
            let alike = runs.iter().enumerate().filter(|(_, run)| is_idle(run) == idle);
            if let Some(oldest) = alike.map(|(place, _)| place).nth(kept_runs(idle) as usize) {
                fenced.write.ops.push(Op::Delete(output_key(&task, runs.remove(oldest).id)));
            }
            for (folder, text) in summaries(&runs) {
                fenced.set(folder, Some(text)).await?;
            }
            fenced.commit().await
        })
    }

    fn runs(&self, task: &TaskName) -> Answer<'_, Vec<Run>> {
        let task = task.clone();
        Box::pin(async move { self.history(&task).await })
    }

    fn run_with_output(&self, task: &TaskName, id: Uuid) -> Answer<'_, Option<(Run, String)>> {
        let task = task.clone();
        Box::pin(async move {
            let run = self.history(&task).await?.into_iter().find(|run| run.id == id);
            let (Some(run), key) = (run, output_key(&task, id)) else { return Ok(None) };
            let text = self.values.get(&key).await?;
            text.map(|text| Ok((run, values::parse(&key, &text)?))).transpose()
        })
    }

    fn recent_runs(&self, count: usize) -> Answer<'_, BTreeMap<String, Vec<Run>>> {
        Box::pin(async move {
            let folder = if count <= RECENT_RUNS { RECENT } else { RUNS };
            let mut all = BTreeMap::new();
            for (task, text) in self.values.list(folder).await? {
                let mut runs: Vec<Run> = values::parse(&format!("{folder}{task}"), &text)?;
                runs.truncate(count);
                all.insert(task, runs);
            }
            Ok(all)
        })
    }
}

/// Members watch `roster/`, so what a run writes stays out of it.
fn folder(fact: Fact) -> String {
    format!("{}/{}/", if fact.is_edit() { "roster" } else { "tasks" }, fact.name())
}

fn summaries(runs: &[Run]) -> [(&'static str, String); 2] {
    [(RUNS, json(&runs)), (RECENT, json(&&runs[..runs.len().min(RECENT_RUNS)]))]
}

fn output_folder(task: &TaskName) -> String {
    format!("tasks/output/{task}/")
}

fn output_key(task: &TaskName, run: Uuid) -> String {
    format!("{}{run}", output_folder(task))
}

fn set_output(task: &TaskName, run: Uuid, output: &str) -> Op {
    Op::Set(output_key(task, run), values::pack(json(&clip::output(output))))
}
