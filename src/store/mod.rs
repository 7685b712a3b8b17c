//! What must outlive the process: in SQLite, or for a cluster in Consul's KV. It decides nothing.
//!
//! Whatever a call has returned from survives a kill. `docs/store.md` describes the formats.

mod definitions;
mod edits;
mod error;
mod fact;
mod format_1;
mod journal;
mod key;
mod machines;
mod object;
mod recovery;
mod revisions;
mod rollout;
mod shared;
mod shelves;
mod slices;
mod sqlite;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use uuid::Uuid;

pub use self::edits::{Created, Switch};
pub use self::error::StoreError;
use self::fact::Fact;
pub use self::fact::Forget;
use self::key::{KeyKind, Shelf};
pub use self::machines::Scale;
pub use self::revisions::{ApplyEnd, PackedInputs, StateLeft, StoredApply, TaskRecord};
use self::shared::ConsulStore;
pub use self::shared::MemberKnowledge;
pub use self::shelves::OutageTeller;
use self::sqlite::Sqlite;
use self::storage::Storage;
use crate::consul::kv::Kv;
use crate::task::{Hold, Run, RunChanges, Secret, TaskName};

#[derive(Clone)]
pub struct Store {
    /// In a cluster it only locks the working directory.
    local: Sqlite,
    shared: Option<Arc<ConsulStore>>,
    /// Whether the names that it is given for revisions, holds and runs are tasks' or machines'.
    kind: KeyKind,
    /// How often this process has written to each part of the audit trail.
    audit_writes: Arc<[AtomicUsize; Shelf::AUDIT.len()]>,
}

impl Store {
    fn of(local: Sqlite) -> Self {
        Self { local, shared: None, kind: KeyKind::Task, audit_writes: Arc::default() }
    }

    /// Takes the working directory for this process, and opens or creates the store in it.
    pub fn open(working_dir: &Path) -> Result<Self, StoreError> {
        Sqlite::open(working_dir).map(Self::of)
    }

    /// Reads the store as another process may be using it. It writes nothing, and a store that does
    /// not exist reads as an empty one.
    pub fn visit(working_dir: &Path) -> Result<Self, StoreError> {
        Sqlite::visit(working_dir).map(Self::of)
    }

    /// Whether some process owns this working directory now.
    pub fn is_in_use(working_dir: &Path) -> bool {
        sqlite::is_in_use(working_dir)
    }

    /// An owned store that lasts as long as its clones.
    #[cfg(test)]
    pub fn in_memory() -> Self {
        Self::of(Sqlite::in_memory())
    }

    #[cfg(test)]
    pub fn rows_written(&self) -> u64 {
        self.local.rows_written()
    }

    /// The cluster's store. If `local` is owned, it is created or upgraded if need be, and what
    /// `local` has is moved in. If `local` is only visited, nothing is written. After a failure it
    /// can be called again.
    pub async fn shared(kv: Kv, local: Store) -> Result<Self, StoreError> {
        let shared = shared::open(kv, &local.local).await?;
        Ok(Self { shared: Some(Arc::new(shared)), ..local })
    }

    /// Whether this process alone may write to it.
    pub fn is_owned(&self) -> bool {
        !self.is_shared() && self.local.is_owned()
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// In a cluster, a write about a task succeeds only while this session holds the task's lock.
    pub fn set_session(&self, session: Option<String>) {
        if let Some(shared) = &self.shared {
            shared.set_session(session);
        }
    }

    /// A random key for digests that cover secrets. It is the same for the life of the store.
    pub fn key(&self) -> &Secret {
        self.storage().secret()
    }

    pub async fn hold(&self, name: &TaskName) -> Result<Option<Arc<Hold>>, StoreError> {
        self.storage().get(&self.kind.key(name), Fact::Hold).await
    }

    pub async fn set_hold(
        &self,
        name: &TaskName,
        hold: Option<Arc<Hold>>,
    ) -> Result<(), StoreError> {
        let hold = if self.is_shared() { hold.map(shared::clip::hold) } else { hold };
        self.storage().write(&self.kind.key(name), vec![Fact::Hold.set(hold)]).await
    }

    /// `all_changes` are for a run that lists only some of them itself.
    pub async fn add_run(
        &self,
        name: &TaskName,
        run: Run,
        output: String,
        all_changes: Option<&RunChanges>,
    ) -> Result<(), StoreError> {
        self.storage().add_run(&self.kind.key(name), run, output, all_changes.map(fact::json)).await
    }

    /// Newest first.
    pub async fn runs(&self, name: &TaskName) -> Result<Vec<Run>, StoreError> {
        self.storage().runs(&self.kind.key(name)).await
    }

    /// The run lists all its changes.
    pub async fn run_with_output(
        &self,
        name: &TaskName,
        id: Uuid,
    ) -> Result<Option<(Run, String)>, StoreError> {
        let key = self.kind.key(name);
        let Some((mut run, output)) = self.storage().run_with_output(&key, id).await? else {
            return Ok(None);
        };
        if let Some(RunChanges { inputs, entries }) =
            self.storage().get(&key, Fact::Changes(id)).await?
        {
            (run.inputs, run.entries) = (inputs, entries);
        }
        Ok(Some((run, output)))
    }

    /// Up to `count` for each name, newest first.
    pub async fn recent_runs(
        &self,
        count: usize,
    ) -> Result<BTreeMap<String, Vec<Run>>, StoreError> {
        self.storage().recent_runs(self.kind, count).await
    }

    /// In a cluster, `Forget::History` also marks a task as deleted, for the other members.
    pub async fn forget(&self, name: &TaskName, what: Forget) -> Result<(), StoreError> {
        self.storage().forget(&self.kind.key(name), what).await
    }

    fn storage(&self) -> &dyn Storage {
        match &self.shared {
            Some(shared) => &**shared,
            None => &self.local,
        }
    }
}
