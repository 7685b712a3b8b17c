//! Carries one run through render, driver and store. Every mode runs tasks through it.
//!
//! It converges rather than reacts: it compares a digest of all that a run depends on with that of
//! the current revision. No revision is current from the beginning of an apply until its run has
//! succeeded, so a half-failed apply stays due even if the catalog changes back.

mod apply;
mod changes;
mod commits;
mod execute;
mod freezes;
pub mod hooks;
mod marks;
mod notes;
mod plans;
mod prepare;
mod replay;
mod report;
mod review;
mod rollout;
mod slices;
mod state;
mod survey;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Mutex, OnceCell, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub use self::commits::Commits;
use self::hooks::HookError;
pub use self::notes::ApplyEffect;
use self::notes::SharedNotes;
pub use self::report::RunReport;
pub use self::review::Review;
pub use self::rollout::{RolloutLag, RolloutNote, Trials};
use self::state::CheckedState;
use super::admission::{Candidate, Denial, Operation};
use super::registry::Orphan;
use crate::config::Config;
use crate::driver::{Driver, DriverError, Job, Transcript};
use crate::panos::CommitError;
use crate::render::{RenderError, RootModule};
use crate::secrets::{SecretError, Secrets};
use crate::store::{PackedInputs, Store, StoreError, TaskRecord};
use crate::task::{
    AppliedDefinition, Caller, Digest, ExpectedState, Freeze, FreezeRecord, Inputs, Lease, Marking,
    Signature, Task,
};

#[derive(Clone)]
pub struct Runner {
    pub driver: Arc<dyn Driver>,
    pub store: Store,
    pub secrets: Secrets,
    pub config: Arc<Config>,
    /// The hooks that only notify. No run waits for them, but the process does before it exits.
    pub notifications: TaskTracker,
    /// In the order of their names.
    pub orphans: Arc<Vec<Orphan>>,
    pub commits: Commits,
    pub trials: Trials,
    /// What the store had of freezes when it was last read.
    pub freeze_records: watch::Sender<Vec<FreezeRecord>>,
    pub freeze_reading: Arc<Mutex<()>>,
    /// Whether its runs sign states as a daemon's.
    pub is_daemon: bool,
    /// Tells this process from any other that has used the store.
    pub process: Uuid,
}

/// A task with the inputs for one run, and who asked for it.
#[derive(Clone)]
pub struct RunRequest {
    pub task: Arc<Task>,
    pub inputs: Inputs,
    pub caller: Caller,
    pub cancel: CancellationToken,
    pub lease: Lease,
    pub transcript: Transcript,
    pub notes: SharedNotes,
    /// Whether a task with slices runs those too that no change has touched.
    pub runs_all_slices: bool,
    /// The slices that a second pass leaves out, since they have failed in the first.
    pub failed_slices: BTreeSet<u32>,
    /// Whether another run has applied a change while this one waited.
    pub follows_apply: bool,
    /// The task as it was last applied, if the daemon has seen that.
    pub applied_task: Option<Arc<Task>>,
    /// The same for its inputs.
    pub applied_inputs: Option<Inputs>,
}

pub struct Inspection {
    pub review: Review,
    /// The digest of all that the plan was made from.
    pub digest: Digest,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Driver(#[from] DriverError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Commit(#[from] CommitError),
    #[error(transparent)]
    Hook(#[from] HookError),
    #[error("timed out after {0:?}, the task's `timeout`: {1}")]
    TimedOut(Duration, Box<Self>),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(
        "the apply was interrupted before it began: this member's lease on the task has run out"
    )]
    LeaseExpired,
    #[error("the plan cannot be rejected: somebody has had it applied")]
    AppliedElsewhere,
    #[error("cancelled: {0}")]
    Cancelled(Box<Self>),
    #[error(
        "an earlier apply was cut short, and its inputs must be applied again before newer ones: {0}"
    )]
    Replay(Box<Self>),
    #[error("the task's state is the one that tfsync expects, so there is nothing to restore")]
    NothingToRestore,
    #[error("this machine has no copy that would mend the state: {0}")]
    NoCopy(String),
    #[error(
        "each slice would have its own `{0}`, and they would overwrite each other. With \
         `slice_size`, every resource must belong to one instance; move this one to a task that \
         this task depends on"
    )]
    InTwoSlices(String),
    #[error("slice {0} could not be planned; the other slices have been applied")]
    SliceLeftOut(u32),
    #[error(
        "a change of its parent has not come to this task yet, and what it had before is no longer \
         at hand; undo the change, or mend or disable the child that the others wait for"
    )]
    NoPreviousEdition,
}

/// A request that is ready for the driver.
struct Prepared {
    request: RunRequest,
    job: Job,
    /// The digest of all that the run depends on.
    desired: Digest,
    /// The digest of the module alone.
    module: Digest,
    /// Set once Terraform has been run.
    marking: OnceLock<Marking>,
    /// What the store had before the run.
    before: Arc<TaskRecord>,
    /// The state that the last apply left.
    expected: Option<ExpectedState>,
    /// When a cluster's store lost its data, and so perhaps what was expected.
    lost_at: Option<Timestamp>,
    /// A machine has none.
    signature: Option<Signature>,
    state: OnceCell<CheckedState>,
    /// The inputs for its revision, if they have been packed already.
    packed: Option<PackedInputs>,
    freeze: Option<Freeze>,
}

impl Prepared {
    /// The run as admission sees it before any plan has been made.
    fn candidate<'a>(&'a self, operation: Operation<'a>) -> Candidate<'a> {
        Candidate {
            operation,
            task: &self.job.task,
            inputs: &self.request.inputs,
            desired: self.desired,
            has_lease: self.job.lease.holds(),
            applied: self.before.applied.as_ref(),
            hold: self.before.hold.as_ref(),
            state: self.state.get().map(|check| &check.assessment),
            plan: None,
            plan_of_edit: None,
            freeze: self.freeze.as_ref(),
            input_change: None,
            failed_removal: self.failed_removal(),
        }
    }

    /// The task's definition, unless the store has just that already.
    fn new_definition(&self) -> Option<AppliedDefinition> {
        let definition = AppliedDefinition::of(&self.request.task, self.signature.as_ref()?);
        (self.before.definition.as_ref() != Some(&definition)).then_some(definition)
    }

    /// The job for a plan that is only looked at. It leaves the state's signature as it is, so that
    /// a plan with nothing else to do says so.
    fn job_to_look(&self) -> Result<Job, RunError> {
        let found = self.state.get().and_then(|check| check.found.as_ref()?.signature.as_ref());
        if self.job.root.signature.as_ref() == found {
            return Ok(self.job.clone());
        }
        Ok(Job {
            root: Arc::new(RootModule::clone(&self.job.root).signed(found)?),
            ..self.job.clone()
        })
    }
}

impl RunRequest {
    /// Cancelling `cancel` stops the run. The run's own time-out leaves `cancel` alone.
    pub fn new(task: Arc<Task>, inputs: Inputs, cancel: &CancellationToken) -> Self {
        let (caller, lease, transcript, notes) = Default::default();
        Self {
            task,
            inputs,
            caller,
            cancel: cancel.child_token(),
            lease,
            transcript,
            notes,
            runs_all_slices: true,
            failed_slices: BTreeSet::new(),
            follows_apply: false,
            applied_task: None,
            applied_inputs: None,
        }
    }

    /// Cancels the request when its time is up, and lets `work` wind down.
    async fn within_timeout<T>(
        &self,
        work: impl Future<Output = Result<T, RunError>>,
    ) -> Result<T, RunError> {
        let mut work = std::pin::pin!(work);
        match tokio::time::timeout(self.task.timeout, &mut work).await {
            Ok(Err(error)) if self.cancel.is_cancelled() => Err(RunError::Cancelled(error.into())),
            Ok(result) => result,
            Err(_) => {
                self.cancel.cancel();
                work.await.map_err(|error| RunError::TimedOut(self.task.timeout, error.into()))
            }
        }
    }
}

impl Runner {
    /// Readies the task's directory, and has Terraform check what is in it.
    pub async fn validate(&self, request: &RunRequest) -> Result<(), RunError> {
        let validation = async {
            let validate = |job| async move { self.driver.validate(&job).await };
            let run = self.prepare(request).await?;
            self.with_accepted_marks(&run, &run.job, validate).await
        };
        request.within_timeout(validation).await
    }

    /// The text of a variable file with all that the task gives its root. It changes nothing.
    pub async fn root_variables(&self, request: &RunRequest) -> Result<String, RunError> {
        let compute =
            async { Ok(self.driver.root_variables(&self.prepare(request).await?.job).await?) };
        request.within_timeout(compute).await
    }

    /// What an inspection of `request` would give as its digest.
    pub async fn digest(&self, request: &RunRequest) -> Result<Digest, RunError> {
        Ok(self.prepare(request).await?.desired)
    }

    /// Whether the last apply succeeded, had all that `request` has, and its state is still there.
    /// It says no if it would take Terraform to tell.
    pub async fn is_applied(&self, request: &RunRequest) -> Result<bool, RunError> {
        if request.task.slice_size.is_some() {
            return Ok(false);
        }
        let run = self.prepare(request).await?;
        Ok(run.before.digest == Some(run.desired)
            && !run.is_sliced()
            && self.peek_for_fault(&run).await == Some(false))
    }
}
