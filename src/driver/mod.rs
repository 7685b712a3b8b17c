//! Runs Terraform on a rendered root module. It never decides when.

mod diagnostics;
mod hcp;
mod plain;
mod source;
mod state;
pub mod terraform;
mod transcript;

use std::sync::Arc;

use async_trait::async_trait;
use indicatif::MultiProgress;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

pub use self::source::{
    LocalSource, ModuleFiles, TaskSource, follows_a_ref, in_copy, local_module_digest, local_path,
    module_digest, module_source,
};
pub use self::state::{State, StateAccess, StateCopy};
pub use self::transcript::Transcript;
use crate::config::DriverConfig;
use crate::files::FileError;
use crate::net::NetError;
use crate::render::{RootModule, Site};
use crate::secrets::Secrets;
use crate::task::{Changes, Digest, Lease, Outputs, Plan, Task};

/// Where Terraform runs. A task has at most one saved plan, which `plan` makes.
///
/// `apply` and `apply_plan` may end in `DriverError::Waiting`. The run is then the saved plan.
#[async_trait]
pub trait Driver: Send + Sync {
    fn site(&self, task: &Task, source: &TaskSource) -> Site<'_>;

    /// All that a run depends on and that only the driver knows, such as Terraform's version.
    fn digest(&self, task: &Task) -> Digest;

    /// Plans and applies in one step.
    async fn apply(&self, job: &Job, intent: Intent) -> Result<Changes, DriverError>;

    async fn plan(&self, job: &Job) -> Result<Plan, DriverError>;

    /// As `plan`, but the result need have nothing but the `addresses` of what it creates.
    async fn plan_creations(&self, job: &Job) -> Result<Plan, DriverError> {
        self.plan(job).await
    }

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

    /// The task's state, if that can be told without Terraform and without changing anything.
    /// `Some(None)` means that nothing has been applied to it.
    async fn peek_state(&self, task: &Task) -> Option<Option<State>>;

    /// The task's state, or `None` if nothing has been applied to it.
    async fn read_state(
        &self,
        job: &Job,
        access: StateAccess,
    ) -> Result<Option<State>, DriverError>;

    /// The names that start with `prefix` of the states that are kept where the job's is, and of
    /// those that this machine has a copy of. It changes nothing.
    async fn state_names(&self, job: &Job, prefix: &str) -> Result<Vec<String>, DriverError>;

    /// Removes a state that has no resources, and all that the driver keeps for it.
    async fn remove_state(&self, _job: &Job) -> Result<(), DriverError> {
        Ok(())
    }

    /// Where the driver keeps a copy of each task's last good state, unless a service does that.
    fn copies(&self) -> Option<&dyn StateCopies> {
        None
    }

    /// Waits for a Terraform that an earlier tfsync left running, and gives the addresses of the
    /// resources that it began to create. `None` if a service sees every run to its end.
    async fn wait_for_earlier_run(&self, _job: &Job) -> Result<Option<Vec<String>>, DriverError> {
        Ok(None)
    }

    /// Brings whatever it keeps for people to look at in line with `job`.
    async fn prepare(&self, _job: &Job) -> Result<(), DriverError> {
        Ok(())
    }

    /// The commit that the job's Git source stands for now; `None` if a service fetches modules.
    async fn newest_commit(&self, _job: &Job) -> Result<Option<String>, DriverError> {
        Ok(None)
    }

    /// Whether the task's module has been downloaded from its source as it is written.
    fn has_download(&self, _task: &Task) -> bool {
        false
    }

    /// The text of a variable file with all that the job gives its `root`.
    async fn root_variables(&self, _job: &Job) -> Result<String, DriverError> {
        Err(DriverError::Service("this driver cannot run a `root`".to_owned()))
    }

    /// Drops what is left of an earlier time as the task's owner. `applied` is its last apply anywhere.
    fn take_over(&self, _task: &Task, _applied: Option<Timestamp>) -> Result<(), DriverError> {
        Ok(())
    }
}

/// The private copies of states that a driver keeps on this machine.
#[async_trait]
pub trait StateCopies: Send + Sync {
    /// The names of the states that have a copy.
    fn names(&self) -> Vec<String>;

    /// When the task's copy was made. It is quick to tell.
    fn time(&self, task: &Task) -> Option<Timestamp>;

    async fn read(&self, task: &Task) -> Option<StateCopy>;

    async fn write(&self, job: &Job, state: State) -> Result<(), DriverError>;

    /// Stops using the copy, but keeps its file for a person.
    fn set_aside(&self, task: &Task) -> Result<(), DriverError>;

    fn remove(&self, task: &Task) -> Result<(), DriverError>;

    /// Makes the copy the task's state. `found`, which it replaces, is kept in a file.
    async fn restore(&self, job: &Job, found: Option<State>) -> Result<(), DriverError>;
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
    pub source: Arc<TaskSource>,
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
    Failed { command: String, diagnostics: String, may_have_changed: bool },
    /// It had begun to change resources, and `creating` has those that it began to create.
    #[error("{command} ended without saving its state ({why})")]
    CutShort { command: String, why: String, creating: Vec<String> },
    #[error("cannot read the task's state: {0}")]
    UnreadableState(serde_json::Error),
    #[error("the saved plan is gone, or the state has changed since it was made")]
    StalePlan,
    /// The run waits for a person or a policy, outside tfsync.
    #[error("{reason}")]
    Waiting { reason: String, plan: Box<Plan> },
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
    #[error("the root {0} {1}")]
    UnfitRoot(String, String),
    #[error(
        "the module has {0} of its own, so it is a root module. As a `module` it would ignore its \
         state and its variable files, and build everything again; write `root` in place of `module`"
    )]
    RootAsModule(&'static str),
    #[error(transparent)]
    File(#[from] FileError),
}

impl DriverError {
    fn with_hint(mut self, hint: &str) -> Self {
        if let Self::Failed { diagnostics, .. } = &mut self {
            diagnostics.push_str(&format!("\n\nHint: {hint}."));
        }
        self
    }

    /// Whether somebody else holds the state's lock.
    pub fn is_locked(&self) -> bool {
        self.own_diagnostics().is_some_and(diagnostics::is_about_a_lock)
    }

    /// Whether an apply that ended in this error may have changed a resource.
    pub fn may_have_changed(&self) -> bool {
        match self {
            Self::Failed { may_have_changed, .. } => *may_have_changed,
            Self::CutShort { .. }
            | Self::Service(_)
            | Self::Interrupted(_)
            | Self::Unreadable { .. }
            | Self::Unconfirmed { .. }
            | Self::File(_) => true,
            Self::StalePlan
            | Self::Waiting { .. }
            | Self::UnreadableState(_)
            | Self::Migration(_)
            | Self::UnsavedState { .. }
            | Self::UnfitRoot(..)
            | Self::RootAsModule(_)
            | Self::NotOurs(_)
            | Self::NotACopy(_) => false,
        }
    }

    /// Terraform's errors, unless they quote a provisioner's output, which may say anything.
    pub fn own_diagnostics(&self) -> Option<&str> {
        let Self::Failed { diagnostics, .. } = self else { return None };
        // Up to 0.14, a provisioner's error has only the second form.
        let quotes = ["provisioner error", "Error running command"];
        Some(diagnostics.as_str()).filter(|text| !quotes.iter().any(|words| text.contains(words)))
    }
}
