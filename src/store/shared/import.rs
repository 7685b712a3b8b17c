//! Moves a machine's own store into the cluster's.
//!
//! Each key moves in one transaction, which also marks it as moved. So a move that was cut short
//! goes on where it stopped, and what was deleted since does not come back. Nothing is overwritten,
//! and a history is taken whole or not at all: half of one could pass for an apply that succeeded.

use super::clip;
use super::layout::{self, BEGUN, IMPORTED};
use super::secrets::check_block;
use super::storage::{ConsulStore, set_output, summaries};
use super::text_kv::{self, KvWrite};
use crate::consul::kv::Op;
use crate::store::error::StoreError;
use crate::store::fact::{Fact, FactUpdate};
use crate::store::key::{KeyKind, Shelf, StoreKey};
use crate::store::sqlite::Sqlite;
use crate::store::storage::Storage;
use crate::task::{Digest, Revisions};

/// Format 1 marked a name here once it had moved the task, machine and set of that name.
const MOVED_NAMES: &str = "tasks/moved/";
/// A transaction that another member got ahead of leaves less to write the next time.
const TRIES: usize = 5;

/// The keys that are yet to move. It fails if any of them may not.
pub async fn movable(local: &Sqlite) -> Result<Vec<StoreKey>, StoreError> {
    let keys = local.keys_to_move().await?;
    for key in &keys {
        let created = <dyn Storage>::get::<serde_json::Value>(local, key, Fact::Created).await?;
        let Some(created) = created else { continue };
        check_block(&created["block"]).map_err(|reason| StoreError::Immovable {
            path: local.path().to_owned(),
            task: key.name.clone(),
            reason,
        })?;
    }
    Ok(keys)
}

pub async fn move_in(
    cluster: &ConsulStore,
    local: &Sqlite,
    keys: &[StoreKey],
) -> Result<(), StoreError> {
    for key in keys {
        KeyMove { cluster, local, key }.run().await?;
    }
    let tasks = keys.iter().filter(|key| key.kind == KeyKind::Task).count();
    tracing::info!(tasks, "moved this machine's store into the cluster's");
    Ok(())
}

/// Ids are unique, so the freezes and the audit trails of several machines add up.
pub async fn move_shelves(cluster: &ConsulStore, local: &Sqlite) -> Result<(), StoreError> {
    if local.is_moved().await? {
        return Ok(());
    }
    for shelf in Shelf::AUDIT.map(|(shelf, _)| shelf).into_iter().chain([Shelf::Freezes]) {
        let all = local.shelf(shelf).await?.into_iter();
        cluster.shelve(shelf, all.map(|(id, text)| (id, Some(text))).collect()).await?;
    }
    Ok(())
}

struct KeyMove<'a> {
    cluster: &'a ConsulStore,
    local: &'a dyn Storage,
    key: &'a StoreKey,
}

impl KeyMove<'_> {
    async fn run(&self) -> Result<(), StoreError> {
        let (kv, key) = (&self.cluster.kv, self.key);
        let marker = layout::path(key, IMPORTED);
        'tries: for _ in 0..TRIES {
            if kv.has(&marker).await? || kv.has(&format!("{MOVED_NAMES}{}", key.name)).await? {
                return Ok(());
            }
            let mut write = self.what_is_missing().await?;
            write.ops.push(Op::Swap(marker.clone(), Vec::new(), 0));
            for ops in write.transactions() {
                if !kv.txn(ops).await? {
                    self.discard_outputs().await?;
                    continue 'tries;
                }
            }
            return Ok(());
        }
        Err(StoreError::Unavailable(format!("{key} keeps changing while it is moved in")))
    }

    /// Deletes the outputs that went ahead of a transaction which was rolled back, unless a copy of
    /// the same store has brought their runs.
    async fn discard_outputs(&self) -> Result<(), StoreError> {
        let (sent, kept) = (self.local.runs(self.key).await?, self.cluster.runs(self.key).await?);
        let strays = sent.iter().filter(|run| kept.iter().all(|it| it.id != run.id));
        let ops =
            Vec::from_iter(strays.map(|run| Op::Delete(layout::output_path(self.key, run.id))));
        if !ops.is_empty() {
            self.cluster.kv.txn(ops).await?;
        }
        Ok(())
    }

    /// Its transaction is rolled back if the cluster has got any of it meanwhile.
    async fn what_is_missing(&self) -> Result<KvWrite, StoreError> {
        let Self { cluster: ConsulStore { kv, .. }, local, key } = *self;
        let (mut write, path) = (KvWrite::default(), |fact| layout::fact_path(key, fact));
        // A created task in the cluster is another task of the same name.
        if kv.has(&path(Fact::Created)).await? {
            return Ok(write);
        }
        let has_begun = kv.has(&layout::path(key, BEGUN)).await?;
        let has_switch = kv.has(&path(Fact::Switch)).await?;
        let mut texts = Vec::new();
        for &fact in Fact::of(key.kind) {
            let is_superseded = match fact {
                Fact::Created => false,
                Fact::Switch => has_switch,
                Fact::Baseline => has_switch || has_begun,
                Fact::Machine | Fact::Scale | Fact::Surveyed => kv.has(&path(fact)).await?,
                _ => has_begun,
            };
            if !is_superseded && let (_, Some(text)) = self.as_a_member_writes(fact).await? {
                texts.push((path(fact), text));
            }
        }
        // The slot is this store's own, since no lock keeps the owner or another move out of the others.
        let slot = Digest::of(&("slot", local.secret().expose())).to_string();
        if !has_begun && key.kind != KeyKind::Set {
            for fact in self.revisions().await?.objects().into_iter().map(Fact::Object) {
                if let Some(text) = local.fact(key, fact).await? {
                    write.set_ahead(path(fact), &slot, text);
                }
            }
            let runs = Vec::from_iter(local.runs(key).await?.into_iter().map(clip::run));
            for run in &runs {
                let found = local.run_with_output(key, run.id).await?;
                write.ahead.extend(found.map(|(_, output)| set_output(key, run.id, &output)));
            }
            if !runs.is_empty() {
                texts.extend(summaries(key, &runs));
            }
            write.ops.push(Op::Swap(layout::path(key, BEGUN), Vec::new(), 0));
        }
        for (path, text) in texts {
            let value = write.stage(&path, &slot, text_kv::pack(text));
            write.ops.push(Op::Swap(path, value, 0));
        }
        Ok(write)
    }

    /// A fact of the local store, without what a cluster does not keep.
    async fn as_a_member_writes(&self, fact: Fact) -> Result<FactUpdate, StoreError> {
        let Self { cluster, local, key } = *self;
        Ok(match fact {
            Fact::Outputs => {
                let outputs = local.get(key, fact).await?;
                let applied = self.revisions().await?.applied(outputs);
                fact.set(applied.and_then(|it| cluster.withheld.storable(key, it.time, it.outputs)))
            }
            Fact::Hold => fact.set(local.get(key, fact).await?.map(clip::hold)),
            _ => (fact, local.fact(key, fact).await?),
        })
    }

    async fn revisions(&self) -> Result<Revisions, StoreError> {
        Ok(self.local.get(self.key, Fact::Revisions).await?.unwrap_or_default())
    }
}
