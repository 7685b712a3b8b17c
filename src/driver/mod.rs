//! Runs Terraform on a rendered root module. It never decides when.

mod module;
pub mod terraform;
mod transcript;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::module::{local_module_digest, module_source};
pub use self::transcript::Transcript;
use crate::files::FileError;
use crate::render::RootModule;
use crate::task::{Lease, Task};

/// One task's root module, with the means to watch and to stop the work on it.
#[derive(Clone)]
pub struct Job {
    pub task: Arc<Task>,
    pub root: Arc<RootModule>,
    /// Interrupts Terraform. The call still returns only once Terraform has ended.
    pub cancel: CancellationToken,
    /// No command starts once it has run out.
    pub lease: Lease,
    pub transcript: Transcript,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// Make the infrastructure what the root module says.
    Converge,
    Destroy,
}

#[derive(Debug, thiserror::Error)]
pub enum DriverError {
    /// Terraform's own diagnostics, and perhaps a hint.
    #[error("{command} failed:\n{diagnostics}")]
    Failed { command: String, diagnostics: String },
    #[error("the saved plan is gone, or the state has changed since it was made")]
    StalePlan,
    #[error("{0} was interrupted")]
    Interrupted(String),
    #[error("cannot read what {command} printed: {source}")]
    Unreadable { command: &'static str, source: serde_json::Error },
    #[error("cannot move the state from the task's previous backend to its new one: {0}")]
    Migration(Box<Self>),
    #[error(
        "an earlier apply could not write its state, and left it in {}. Nothing is applied until \
         the backend has taken that file, or you have moved it away: {source}", .file.display()
    )]
    UnsavedState { file: std::path::PathBuf, source: Box<Self> },
    #[error(
        "{} was not generated for this task, and would be overwritten; \
         give the task a `working_dir` of its own", .0.display()
    )]
    NotOurs(std::path::PathBuf),
    #[error("{} has files that `render` did not write; choose another -out", .0.display())]
    NotACopy(std::path::PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
}
