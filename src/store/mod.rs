//! What must outlive the process: in SQLite, or for a cluster in Consul's KV. It decides nothing.
//!
//! Whatever a call has returned from survives a kill. `docs/store.md` describes the formats.

mod backend;
mod edits;
mod last_apply;
mod machines;
mod shared;
mod sqlite;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use self::backend::{Backend, Fact};
pub use self::edits::{Created, Forget, Switch};
pub use self::last_apply::StoredApply;
pub use self::machines::Scale;
use self::shared::Shared;
use self::sqlite::Sqlite;
use crate::consul::kv::Kv;
use crate::files::FileError;
use crate::task::{Applied, Digest, Hold, Run, Secret, TaskName};

#[derive(Clone)]
pub struct Store {
    /// In a cluster it only holds the working directory.
    local: Sqlite,
    shared: Option<Arc<Shared>>,
}

/// All that decides whether a task is due, and whether it may run.
pub struct Standing {
    /// That of the last apply, if it succeeded.
    pub digest: Option<Digest>,
    pub applied: Option<Applied>,
    pub hold: Option<Arc<Hold>>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "another tfsync{} is using the working directory {}; stop it, or set another `working_dir`",
        .pid.map(|pid| format!(" (process {pid})")).unwrap_or_default(), .dir.display()
    )]
    InUse { dir: PathBuf, pid: Option<u32> },
    #[error(
        "the store {} has format {found}, and this tfsync knows only formats up to {known}; \
         run the newer tfsync that wrote it", .path.display()
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
    #[error(
        "the store {} is damaged ({reason}), and was left as it is. Restore it from a backup; or \
         move it away with its -wal file, which forgets the history and what was changed through \
         the API, but no Terraform state", .path.display()
    )]
    Damaged { path: PathBuf, reason: String },
    #[error("cannot use the store {}: {source}", .path.display())]
    Sqlite { path: PathBuf, source: rusqlite::Error },
    /// It is worth trying again.
    #[error("cannot use the cluster's store: {0}")]
    Unavailable(String),
    #[error("cannot use the cluster's store: {0}")]
    Cluster(String),
    #[error("this member does not own task '{0}'")]
    NotOwner(TaskName),
    #[error("task '{task}' cannot be kept in the cluster's store: {reason}")]
    Unfit { task: TaskName, reason: String },
    #[error(
        "the store {} cannot be moved into the cluster because of task '{task}': {reason}. Start \
         once without `high_availability`, and delete that task", .path.display()
    )]
    Immovable { path: PathBuf, task: TaskName, reason: String },
    #[error(transparent)]
    File(#[from] FileError),
}

impl Store {
    /// Takes the working directory for this process, and opens or creates the store in it.
    pub fn open(working_dir: &Path) -> Result<Self, StoreError> {
        Ok(Self { local: Sqlite::open(working_dir)?, shared: None })
    }

    /// Reads the store as another process may be using it. It writes nothing, and a store that does
    /// not exist reads as an empty one.
    pub fn visit(working_dir: &Path) -> Result<Self, StoreError> {
        Ok(Self { local: Sqlite::visit(working_dir)?, shared: None })
    }

    /// An owned store that lasts as long as its clones.
    #[cfg(test)]
    pub fn in_memory() -> Self {
        Self { local: Sqlite::in_memory(), shared: None }
    }

    #[cfg(test)]
    pub fn rows_written(&self) -> u64 {
        self.local.rows_written()
    }

    /// The cluster's store. If `local` is owned, it is created if need be, and what `local` has is
    /// moved in; if `local` is visited, so is this. After a failure it can be called again.
    pub async fn shared(kv: Kv, local: Store) -> Result<Self, StoreError> {
        let shared = Shared::open(kv, &local.local).await?;
        Ok(Self { local: local.local, shared: Some(Arc::new(shared)) })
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

    /// Random, and the same for the life of the store; for digests that cover secrets.
    pub fn key(&self) -> &Secret {
        self.backend().key()
    }

    pub async fn standing(&self, task: &TaskName) -> Result<Standing, StoreError> {
        let (digest, applied, hold) =
            tokio::try_join!(self.get(task, Fact::Digest), self.applied(task), self.hold(task))?;
        Ok(Standing { digest, applied, hold })
    }

    pub async fn set_applied_digest(
        &self,
        task: &TaskName,
        digest: Option<Digest>,
    ) -> Result<(), StoreError> {
        self.backend().write(task, vec![Fact::Baseline.gone(), Fact::Digest.is(digest)]).await
    }

    pub async fn applied(&self, task: &TaskName) -> Result<Option<Applied>, StoreError> {
        let applied = self.get(task, Fact::Applied).await?;
        Ok(match &self.shared {
            Some(shared) => applied.map(|applied| shared.withheld.restore(task, applied)),
            None => applied,
        })
    }

    pub async fn set_applied(&self, task: &TaskName, applied: Applied) -> Result<(), StoreError> {
        let applied = match &self.shared {
            Some(shared) => shared.withheld.take_from(task, applied),
            None => applied,
        };
        self.backend().write(task, vec![Fact::Applied.is(Some(applied))]).await
    }

    pub async fn hold(&self, task: &TaskName) -> Result<Option<Arc<Hold>>, StoreError> {
        self.get(task, Fact::Hold).await
    }

    pub async fn set_hold(
        &self,
        task: &TaskName,
        hold: Option<Arc<Hold>>,
    ) -> Result<(), StoreError> {
        let hold = if self.is_shared() { hold.map(shared::clip::hold) } else { hold };
        self.backend().write(task, vec![Fact::Hold.is(hold)]).await
    }

    pub async fn add_run(
        &self,
        task: &TaskName,
        run: Run,
        output: String,
    ) -> Result<(), StoreError> {
        self.backend().add_run(task, run, output).await
    }

    /// Newest first.
    pub async fn runs(&self, task: &TaskName) -> Result<Vec<Run>, StoreError> {
        self.backend().runs(task).await
    }

    pub async fn run_with_output(
        &self,
        task: &TaskName,
        id: Uuid,
    ) -> Result<Option<(Run, String)>, StoreError> {
        self.backend().run_with_output(task, id).await
    }

    /// Up to `count` for each task, newest first.
    pub async fn recent_runs(
        &self,
        count: usize,
    ) -> Result<BTreeMap<String, Vec<Run>>, StoreError> {
        self.backend().recent_runs(count).await
    }

    fn backend(&self) -> &dyn Backend {
        match &self.shared {
            Some(shared) => &**shared,
            None => &self.local,
        }
    }

    async fn get<T: DeserializeOwned>(
        &self,
        task: &TaskName,
        fact: Fact,
    ) -> Result<Option<T>, StoreError> {
        let text = self.backend().fact(task, fact).await?;
        text.map(|text| self.backend().parse(task.as_str(), fact, &text)).transpose()
    }

    async fn of_every_task<T: DeserializeOwned>(
        &self,
        fact: Fact,
    ) -> Result<BTreeMap<String, T>, StoreError> {
        let texts = self.backend().of_every_task(fact).await?;
        (texts.into_iter())
            .map(|(task, text)| self.backend().parse(&task, fact, &text).map(|it| (task, it)))
            .collect()
    }
}
