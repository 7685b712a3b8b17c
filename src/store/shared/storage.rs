//! Reads and writes the cluster's store.
//!
//! Reads are consistent. A write is a transaction that Consul carries out only while this member's
//! session holds the lock of the task or of the machines, so a member that has lost it changes nothing.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use uuid::Uuid;

use super::clip;
use super::layout::{self, ANCHOR, BEGUN, RECENT, RUNS};
use super::recovery::KnownFacts;
use super::secrets::Withheld;
use super::text_kv::{self, KvWrite, TextKv};
use super::upgrade::ConvertedFacts;
use crate::consul::kv::{Kv, Op};
use crate::store::error::StoreError;
use crate::store::fact::{Fact, FactUpdate, Forget, json};
use crate::store::key::{KeyKind, Shelf, StoreKey};
use crate::store::storage::{Storage, StoreFuture, is_idle, kept_runs};
use crate::task::{Run, Secret};

const RECENT_RUNS: usize = 10;

pub struct ConsulStore {
    pub(super) kv: TextKv,
    pub(super) secret: Secret,
    pub(super) is_visited: bool,
    /// What a visitor reads in place of Consul's facts, if the store is still in format 1.
    pub(super) converted: Option<ConvertedFacts>,
    pub(super) session: Mutex<Option<String>>,
    pub(super) known: KnownFacts,
    pub withheld: Withheld,
}

impl ConsulStore {
    pub fn set_session(&self, session: Option<String>) {
        *self.session.lock().unwrap_or_else(PoisonError::into_inner) =
            session.filter(|_| !self.is_visited);
    }

    pub async fn restore_deleted(&self) -> Result<(), StoreError> {
        let folder = layout::fact_folder(KeyKind::Task, Fact::Deleted);
        self.kv.txn(vec![Op::DeleteTree(folder)]).await.map(drop)
    }

    /// It is called before anything is read, so that one session stands behind all of a write.
    fn fence(&self, key: &StoreKey) -> Result<FencedWrite<'_>, StoreError> {
        let session = self.session.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let session = session.ok_or_else(|| StoreError::NotOwner(key.name.clone()))?;
        Ok(FencedWrite { kv: &self.kv, key: key.clone(), session, write: KvWrite::default() })
    }

    /// The key under which the runs of `key` are. Format 1 has a machine's among the tasks'.
    fn runs_key(&self, key: &StoreKey) -> StoreKey {
        if self.converted.is_some() { KeyKind::Task.key(&key.name) } else { key.clone() }
    }

    async fn history(&self, key: &StoreKey) -> Result<Vec<Run>, StoreError> {
        let path = layout::path(key, RUNS);
        self.kv.get(&path).await?.map_or(Ok(Vec::new()), |text| text_kv::parse(&path, &text))
    }
}

struct FencedWrite<'a> {
    kv: &'a TextKv,
    key: StoreKey,
    session: String,
    write: KvWrite,
}

impl FencedWrite<'_> {
    async fn set(&mut self, path: String, text: Option<String>) -> Result<(), StoreError> {
        self.kv.replace(&mut self.write, path, text).await
    }

    fn begin_history(&mut self) {
        self.write.ops.push(Op::Set(layout::path(&self.key, BEGUN), Vec::new()));
    }

    async fn commit(self) -> Result<(), StoreError> {
        let lock = match self.key.kind {
            KeyKind::Task => Kv::lock_key(self.key.name.as_str()),
            KeyKind::Machine | KeyKind::Set => Kv::MACHINES_LOCK.to_owned(),
        };
        let holds_lock = || Op::CheckSession(lock.clone(), self.session.clone());
        match self.kv.commit(self.write, holds_lock).await? {
            true => Ok(()),
            false => Err(StoreError::NotOwner(self.key.name)),
        }
    }
}

impl Storage for ConsulStore {
    fn secret(&self) -> &Secret {
        &self.secret
    }

    fn damaged(&self, reason: String) -> StoreError {
        StoreError::Cluster(format!("{reason}; restore its key in Consul, or delete it"))
    }

    fn fact(&self, key: &StoreKey, fact: Fact) -> StoreFuture<'_, Option<String>> {
        let key = key.clone();
        Box::pin(async move {
            if let Some(facts) = &self.converted {
                return Ok(facts.get(&(key, fact)).cloned());
            }
            let text = self.kv.get(&layout::fact_path(&key, fact)).await?;
            // One that is absent may only have been lost, so it stays known.
            Ok(text.inspect(|text| self.known.set(&key, fact, Some(text))))
        })
    }

    fn facts(&self, kind: KeyKind, fact: Fact) -> StoreFuture<'_, BTreeMap<String, String>> {
        Box::pin(async move {
            let Some(facts) = &self.converted else {
                let all = self.kv.list(&layout::fact_folder(kind, fact)).await?;
                self.must_not_be_lost().await?;
                self.known.set_all(kind, fact, all.iter());
                return Ok(all);
            };
            let wanted = facts.iter().filter(|((key, it), _)| (key.kind, *it) == (kind, fact));
            Ok(wanted.map(|((key, _), text)| (key.name.to_string(), text.clone())).collect())
        })
    }

    fn write(&self, key: &StoreKey, updates: Vec<FactUpdate>) -> StoreFuture<'_, ()> {
        let fenced = self.fence(key);
        Box::pin(async move {
            let mut fenced = fenced?;
            if updates.iter().any(|(fact, _)| fact.is_history()) {
                fenced.begin_history();
            }
            let key = fenced.key.clone();
            for (fact, text) in &updates {
                fenced.set(layout::fact_path(&key, *fact), text.clone()).await?;
            }
            fenced.commit().await?;
            updates.iter().for_each(|(fact, text)| self.known.set(&key, *fact, text.as_deref()));
            Ok(())
        })
    }

    fn forget(&self, key: &StoreKey, what: Forget) -> StoreFuture<'_, ()> {
        let key = key.clone();
        Box::pin(async move {
            let mut fenced = self.fence(&key)?;
            let facts = match what {
                Forget::All => Fact::of(key.kind),
                Forget::History => &Fact::FORGOTTEN_WITH_HISTORY,
            };
            facts.iter().for_each(|fact| fenced.write.remove(layout::fact_path(&key, *fact)));
            fenced.write.remove(layout::path(&key, RUNS));
            fenced.write.remove(layout::path(&key, RECENT));
            fenced.write.remove_tree(layout::output_folder(&key));
            if what == Forget::History {
                fenced.begin_history();
                fenced.set(layout::fact_path(&key, Fact::Deleted), Some(json(&true))).await?;
            } else {
                fenced.write.remove_tree(layout::objects_folder(&key));
                fenced.write.remove(layout::path(&key, BEGUN));
                // The other members list an orphan until they read the tasks again.
                fenced.write.ops.extend(
                    (key.kind == KeyKind::Task).then(|| Op::Set(ANCHOR.into(), Vec::new())),
                );
            }
            fenced.commit().await?;
            facts.iter().for_each(|fact| self.known.set(&key, *fact, None));
            if what == Forget::All {
                self.withheld.forget(&key);
            }
            Ok(())
        })
    }

    fn shelf(&self, shelf: Shelf) -> StoreFuture<'_, BTreeMap<String, String>> {
        Box::pin(async move {
            let all = self.kv.list(&format!("{}/", shelf.as_str())).await?;
            if shelf == Shelf::Freezes && !self.known.has_freezes(&all) {
                self.must_not_be_lost().await?;
                self.known.set_freezes(all.clone());
            }
            Ok(all)
        })
    }

    fn shelve(&self, shelf: Shelf, updates: Vec<(String, Option<String>)>) -> StoreFuture<'_, ()> {
        Box::pin(async move {
            let ops = updates.into_iter().map(|(id, text)| match text {
                Some(text) => Op::Set(layout::shelf_path(shelf, &id), text_kv::pack(text)),
                None => Op::Delete(layout::shelf_path(shelf, &id)),
            });
            for ops in (KvWrite { ahead: ops.collect(), ops: Vec::new() }).transactions() {
                if !ops.is_empty() {
                    self.kv.txn(ops).await?;
                }
            }
            Ok(())
        })
    }

    fn add_run(
        &self,
        key: &StoreKey,
        run: Run,
        output: String,
        changes: Option<String>,
    ) -> StoreFuture<'_, ()> {
        let key = key.clone();
        Box::pin(async move {
            let (mut fenced, idle) = (self.fence(&key)?, is_idle(&run));
            fenced.begin_history();
            fenced.write.ops.push(set_output(&key, run.id, &output));
            if changes.is_some() {
                fenced.set(layout::fact_path(&key, Fact::Changes(run.id)), changes).await?;
            }
            let mut runs = self.history(&key).await?;
            runs.insert(0, clip::run(run));
            let alike = runs.iter().enumerate().filter(|(_, run)| is_idle(run) == idle);
            if let Some(oldest) = alike.map(|(place, _)| place).nth(kept_runs(idle) as usize) {
                let id = runs.remove(oldest).id;
                fenced.write.ops.push(Op::Delete(layout::output_path(&key, id)));
                fenced.write.remove(layout::fact_path(&key, Fact::Changes(id)));
            }
            for (path, text) in summaries(&key, &runs) {
                fenced.set(path, Some(text)).await?;
            }
            fenced.commit().await
        })
    }

    fn runs(&self, key: &StoreKey) -> StoreFuture<'_, Vec<Run>> {
        let key = self.runs_key(key);
        Box::pin(async move { self.history(&key).await })
    }

    fn run_with_output(&self, key: &StoreKey, id: Uuid) -> StoreFuture<'_, Option<(Run, String)>> {
        let key = self.runs_key(key);
        Box::pin(async move {
            let run = self.history(&key).await?.into_iter().find(|run| run.id == id);
            let (Some(run), path) = (run, layout::output_path(&key, id)) else { return Ok(None) };
            let text = self.kv.get(&path).await?;
            text.map(|text| Ok((run, text_kv::parse(&path, &text)?))).transpose()
        })
    }

    fn recent_runs(
        &self,
        kind: KeyKind,
        count: usize,
    ) -> StoreFuture<'_, BTreeMap<String, Vec<Run>>> {
        Box::pin(async move {
            let folder = layout::folder(kind, if count <= RECENT_RUNS { RECENT } else { RUNS });
            let mut all = BTreeMap::new();
            for (name, text) in self.kv.list(&folder).await? {
                let mut runs: Vec<Run> = text_kv::parse(&format!("{folder}{name}"), &text)?;
                runs.truncate(count);
                all.insert(name, runs);
            }
            Ok(all)
        })
    }
}

/// The two paths that list a key's runs, each with its text.
pub fn summaries(key: &StoreKey, runs: &[Run]) -> [(String, String); 2] {
    let recent = &runs[..runs.len().min(RECENT_RUNS)];
    [(layout::path(key, RUNS), json(&runs)), (layout::path(key, RECENT), json(&recent))]
}

pub fn set_output(key: &StoreKey, run: Uuid, output: &str) -> Op {
    Op::Set(layout::output_path(key, run), text_kv::pack(json(&clip::output(output))))
}
