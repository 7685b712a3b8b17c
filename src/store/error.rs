//! Why the store cannot be used.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::files::FileError;
use crate::task::TaskName;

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
    /// Consul is out of reach or has no leader, so it is worth trying again.
    #[error("cannot use the cluster's store: {0}")]
    Unavailable(String),
    #[error("cannot use the cluster's store: {0}")]
    Cluster(String),
    #[error(
        "the cluster's store has format 1, and cannot be upgraded while members of an older tfsync \
         are running: {}. Stop them all, and then start this one. A member that was killed counts \
         as running for up to twice its `session_ttl`",
        Vec::from_iter(.0.iter().map(|id| format!("{id:?}"))).join(", ")
    )]
    OlderMembers(BTreeSet<String>),
    #[error("this member does not own task '{0}'")]
    NotOwner(TaskName),
    #[error("task '{task}' cannot be kept in the store: {reason}")]
    Unfit { task: TaskName, reason: String },
    #[error(
        "the store {} cannot be moved into the cluster because of task '{task}': {reason}. Start \
         once without `high_availability`, and delete that task", .path.display()
    )]
    Immovable { path: PathBuf, task: TaskName, reason: String },
    #[error(
        "a machine has the name '{0}', and a task of that name would share its Terraform state; \
         choose another name for the task"
    )]
    NameOfMachine(TaskName),
    #[error(
        "task '{renamed}' was renamed and still has the state of '{state}', which task '{other}' \
         would share; choose another name for '{other}'"
    )]
    SharedState { renamed: TaskName, state: TaskName, other: TaskName },
    #[error(
        "the store {} was last used by a member of a cluster, and lacks all that the cluster has \
         done since. Put `high_availability` back; a cluster can have one member. Or stop all \
         members and move the file away, which forgets the tasks that were created or disabled \
         through the API, and holds each machine set until you take its machines back", .path.display()
    )]
    LeftCluster { path: PathBuf },
    #[error(transparent)]
    File(#[from] FileError),
}
