//! Runs Terraform on a rendered root module. It never decides when.

mod diagnostics;
mod hcp;
mod module;
mod plain;
pub mod terraform;
mod transcript;

use std::sync::Arc;

use async_trait::async_trait;
use indicatif::MultiProgress;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

pub use self::module::{local_module_digest, local_path, module_source};
pub use self::transcript::Transcript;
use crate::config::DriverConfig;
use crate::files::FileError;
use crate::net::NetError;
use crate::render::{RootModule, Site};
use crate::secrets::Secrets;
use crate::task::{Changes, Digest, Lease, Outputs, Plan, StateSummary, Task};

/// Where Terraform runs. A task has at most one saved plan, which `plan` makes.
///
/// `apply` and `apply_plan` may end in `DriverError::Waiting`. The run is then the saved plan.
#[async_trait]
pub trait Driver: Send + Sync {
    fn site(&self, task: &Task) -> Site<'_>;

    /// All that a run depends on and that only the driver knows, such as Terraform's version.
    fn digest(&self, task: &Task) -> Digest;

    /// Plans and applies in one step.
    async fn apply(&self, job: &Job, intent: Intent) -> Result<Changes, DriverError>;

    async fn plan(&self, job: &Job) -> Result<Plan, DriverError>;

    /// The saved plan, as `terraform show -json` gives it.
    async fn plan_json(&self, job: &Job) -> Result<Vec<u8>, DriverError>;

    /// Applies the saved plan, or sees it to its end if somebody else has started that. Success uses it up.
    async fn apply_plan(&self, job: &Job, consent: Consent) -> Result<Changes, DriverError>;

    /// Returns once there is no saved plan, and none is being applied.
    async fn discard_plan(&self, task: &Task) -> Result<DiscardResult, DriverError>;

    /// Waits until somebody approves or rejects the saved plan elsewhere than in tfsync.
    async fn decision(&self, _task: &Task) -> RemoteDecision {
        std::future::pending().await
    }

    /// A plan in the background, by the task's owner. It is only read, and can be cut short.
    async fn background_plan(&self, job: &Job) -> Result<Plan, DriverError>;

    /// A plan that changes nothing, and may be made beside a run.
    async fn inspect(&self, job: &Job, intent: Intent) -> Result<Plan, DriverError>;

    /// Checks what can be checked of a new task without an apply.
    async fn validate(&self, job: &Job) -> Result<(), DriverError>;

    /// The outputs of a task that has just been applied, and exports them as the root output
    /// `tfsync`.
    async fn outputs(&self, job: &Job) -> Result<Outputs, DriverError>;

    /// The outputs in the task's state, if it has any. It changes nothing, so it is safe at any
    /// time.
    async fn last_outputs(&self, job: &Job) -> Result<Option<Outputs>, DriverError>;

    /// Whether anything has ever been applied to the task's state; `None` if that cannot be found
    /// out cheaply.
    async fn sees_state(&self, task: &Task) -> Option<bool>;

    /// As `sees_state`, but after fetching any state that the driver knows of elsewhere.
    async fn has_state(&self, job: &Job) -> Result<Option<bool>, DriverError> {
        Ok(self.sees_state(&job.task).await)
    }

    /// Whether `has_state` would say no. It changes nothing.
    async fn lacks_state(&self, job: &Job) -> Result<bool, DriverError> {
        Ok(self.sees_state(&job.task).await == Some(false))
    }

    /// The task's state as it is now, which the runner asks for after each apply or destroy. It
    /// changes nothing and starts no Terraform. It is `None` if nothing has been applied to the
    /// state, or if the state cannot be read that cheaply, so `None` is always a right answer.
    /// Any other answer means that `has_state` would say yes. The lineage stays the same for the
    /// life of a state, and the serial grows with each change to it.
    async fn read_state(&self, _task: &Task) -> Option<StateSummary> {
        None
    }

    /// Brings whatever it keeps for people to look at in line with `job`.
    async fn prepare(&self, _job: &Job) -> Result<(), DriverError> {
        Ok(())
    }

    /// Drops what is left of an earlier time as the task's owner. `applied` is its last apply anywhere.
    fn take_over(&self, _task: &Task, _applied: Option<Timestamp>) -> Result<(), DriverError> {
        Ok(())
    }
}

/// Who lets a saved plan be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    /// No guard or hook objects. A person may still have to agree.
    Guards,
    Person,
}

/// What became of a saved plan that was to be discarded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DiscardResult {
    /// The plan was discarded, or there was no saved plan.
    Discarded,
    /// Somebody had it applied meanwhile, in whole or in part.
    Applied,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RemoteDecision {
    Approved,
    Rejected,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Install(#[from] terraform::InstallError),
    #[error(transparent)]
    Client(#[from] NetError),
}

pub async fn new(
    config: &DriverConfig,
    secrets: &Secrets,
    progress: &MultiProgress,
) -> Result<Arc<dyn Driver>, SetupError> {
    Ok(match config {
        DriverConfig::Terraform(config) => {
            Arc::new(terraform::Terraform::new(config, progress).await?)
        }
        DriverConfig::Cloud(config) => Arc::new(hcp::Hcp::new(config, secrets.clone())?),
    })
}

/// One task's root module, with the means to watch and to stop the work on it.
#[derive(Clone)]
pub struct Job {
    pub task: Arc<Task>,
    pub root: Arc<RootModule>,
    /// A digest of all that the run depends on. It reveals no secret.
    pub digest: Digest,
    /// Interrupts Terraform. The call still returns only once Terraform has ended.
    pub cancel: CancellationToken,
    /// No command starts after this lease has expired.
    pub lease: Lease,
    pub transcript: Transcript,
    /// A trial plan's output may have secrets that are not known or marked yet, so it stays out of
    /// the log.
    pub is_trial: bool,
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
    /// The run waits for a person or a policy, outside tfsync.
    #[error("{reason}")]
    Waiting { reason: String, plan: Plan },
    /// What went wrong with a service that runs Terraform, and what to do. It holds no secret.
    #[error("{0}")]
    Service(String),
    #[error("{0} was interrupted")]
    Interrupted(String),
    #[error("cannot read what {command} printed: {source}")]
    Unreadable { command: &'static str, source: serde_json::Error },
    #[error(
        "{command} exited with success, but did not print {expected}; if it is a wrapper, have it pass on all that Terraform prints"
    )]
    Unconfirmed { command: String, expected: &'static str },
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

impl DriverError {
    /// Terraform's errors, unless they quote a provisioner's output, which may say anything.
    pub fn own_diagnostics(&self) -> Option<&str> {
        let Self::Failed { diagnostics, .. } = self else { return None };
        // Up to 0.14, a provisioner's error has only the second form.
        let quotes = ["provisioner error", "Error running command"];
        Some(diagnostics.as_str()).filter(|text| !quotes.iter().any(|words| text.contains(words)))
    }
}
