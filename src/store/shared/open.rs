//! Opens the cluster's store, and moves a machine's own store into it.
//!
//! Each task moves in one transaction, which also marks it as moved. So a move that was cut short
//! goes on where it stopped, and what was deleted since does not come back. Nothing is overwritten,
//! and a history is taken whole or not at all: half of one could pass for an apply that succeeded.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::secrets::check_block;
use super::values::{self, Values, Write};
use super::{BEGUN, Shared, clip, folder, output_key, set_output, summaries};
use crate::consul::kv::{Kv, Op};
use crate::store::backend::{Backend, Change, Fact, json};
use crate::store::sqlite::Sqlite;
use crate::store::{Created, StoreError};
use crate::task::{Digest, Secret, TaskName};

const FORMAT: u64 = 1;
const HEADER: &str = "tasks/store";
const MOVED: &str = "tasks/moved/";
/// Consul gives a prefix without keys the index of all KV, which would wake those that watch it.
const ANCHOR: &str = "roster/anchor";
/// A transaction that another member got ahead of leaves less to write the next time.
const TRIES: usize = 5;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
    key: String,
}

impl Shared {
    pub async fn open(kv: Kv, local: &Sqlite) -> Result<Self, StoreError> {
        let (values, is_visited) = (Values(kv), !local.is_owned());
        let tasks = if is_visited { Vec::new() } else { movable(local).await? };
        let key = key(&values, local).await?;
        let (session, withheld) = Default::default();
        let shared = Self { values, key, is_visited, session, lock: None, withheld };
        for task in &tasks {
            shared.move_in(local, task).await?;
        }
        if !tasks.is_empty() {
            local.mark_moved().await?;
            tracing::info!(tasks = tasks.len(), "moved this machine's store into the cluster's");
        }
        Ok(shared)
    }

    async fn move_in(&self, local: &Sqlite, task: &TaskName) -> Result<(), StoreError> {
        let marker = format!("{MOVED}{task}");
        'tries: for _ in 0..TRIES {
            if self.values.has(&marker).await? {
                return Ok(());
            }
            let mut write = self.what_is_missing(local, task).await?;
            write.ops.push(Op::Swap(marker.clone(), Vec::new(), 0));
            for ops in write.transactions() {
                if !self.values.txn(ops).await? {
                    self.discard_outputs(local, task).await?;
                    continue 'tries;
                }
            }
            return Ok(());
        }
        Err(StoreError::Unavailable(format!("task '{task}' keeps changing while it is moved in")))
    }

    /// Those that went ahead of a transaction which was rolled back, unless a copy of the same store
    /// has brought their runs.
    async fn discard_outputs(&self, local: &Sqlite, task: &TaskName) -> Result<(), StoreError> {
        let (sent, kept) = (local.runs(task).await?, self.history(task).await?);
        let strays = sent.iter().filter(|run| kept.iter().all(|it| it.id != run.id));
        let ops = Vec::from_iter(strays.map(|run| Op::Delete(output_key(task, run.id))));
        if !ops.is_empty() {
            self.values.txn(ops).await?;
        }
        Ok(())
    }

    /// Its transaction is rolled back if the cluster has got any of it meanwhile.
    async fn what_is_missing(
        &self,
        local: &dyn Backend,
        task: &TaskName,
    ) -> Result<Write, StoreError> {
        let (mut write, key) = (Write::default(), |folder: &str| format!("{folder}{task}"));
        // Then it is another task, of the same name.
        if self.values.has(&key(&folder(Fact::Created))).await? {
            return Ok(write);
        }
        let has_begun = self.values.has(&key(BEGUN)).await?;
        let has_switch = self.values.has(&key(&folder(Fact::Switch))).await?;
        let mut texts = Vec::new();
        for fact in Fact::ALL {
            let is_superseded = match fact {
                Fact::Created => false,
                Fact::Switch => has_switch,
                Fact::Baseline => has_switch || has_begun,
                Fact::Machine | Fact::Scale => self.values.has(&key(&folder(fact))).await?,
                _ => has_begun,
            };
            if !is_superseded && let (_, Some(text)) = self.fit(local, task, fact).await? {
                texts.push((key(&folder(fact)), text));
            }
        }
        if !has_begun {
            let runs = Vec::from_iter(local.runs(task).await?.into_iter().map(clip::run));
            for run in &runs {
                let found = local.run_with_output(task, run.id).await?;
                write.ahead.extend(found.map(|(_, output)| set_output(task, run.id, &output)));
            }
            if !runs.is_empty() {
                texts.extend(summaries(&runs).map(|(folder, text)| (key(folder), text)));
            }
            write.ops.push(Op::Swap(key(BEGUN), Vec::new(), 0));
        }
        // This store's own, since no lock keeps the task's owner or another move out of the others.
        let slot = Digest::of(&("slot", local.key().expose())).to_string();
        for (key, text) in texts {
            let value = write.stage(&key, &slot, values::pack(text));
            write.ops.push(Op::Swap(key, value, 0));
        }
        Ok(write)
    }

    /// A fact of the local store, as a member would have written it.
    async fn fit(
        &self,
        local: &dyn Backend,
        task: &TaskName,
        fact: Fact,
    ) -> Result<Change, StoreError> {
        let Some(text) = local.fact(task, fact).await? else { return Ok(fact.gone()) };
        Ok(match fact {
            Fact::Applied => {
                let applied = local.parse(task.as_str(), fact, &text)?;
                fact.is(Some(self.withheld.take_from(task, applied)))
            }
            Fact::Hold => fact.is(Some(clip::hold(local.parse(task.as_str(), fact, &text)?))),
            // It may hold secrets. The task's first apply in the cluster records it again.
            Fact::Entries => fact.gone(),
            _ => (fact, Some(text)),
        })
    }
}

/// The tasks that are yet to move, if all of them may.
async fn movable(local: &Sqlite) -> Result<Vec<TaskName>, StoreError> {
    let tasks = local.tasks_to_move().await?;
    for task in &tasks {
        let Some(text) = local.fact(task, Fact::Created).await? else { continue };
        let created: Created = <dyn Backend>::parse(local, task.as_str(), Fact::Created, &text)?;
        check_block(&created.block).map_err(|reason| StoreError::Immovable {
            path: local.path().to_owned(),
            task: task.clone(),
            reason,
        })?;
    }
    Ok(tasks)
}

/// The first member gives the cluster its own key, so that its digests still hold.
async fn key(values: &Values, local: &Sqlite) -> Result<Secret, StoreError> {
    for _ in 0..TRIES {
        if let Some(text) = values.get(HEADER).await? {
            let format = values::parse::<Value>(HEADER, &text)?["format"].as_u64();
            if let Some(found) = format.filter(|found| *found > FORMAT) {
                return Err(StoreError::Cluster(format!(
                    "it has format {found}, and this tfsync knows only formats up to {FORMAT}; \
                     run the newer tfsync that wrote it"
                )));
            }
            return Ok(Secret::new(values::parse::<Header>(HEADER, &text)?.key));
        }
        let header = json(&Header { format: FORMAT, key: local.key().expose().to_owned() });
        let create =
            vec![Op::Swap(HEADER.into(), header.into(), 0), Op::Set(ANCHOR.into(), Vec::new())];
        if !local.is_owned() || values.txn(create).await? {
            return Ok(local.key().clone());
        }
    }
    Err(StoreError::Cluster(format!("its key `{HEADER}` can be neither read nor created")))
}
