//! Carries one run through render, driver and store. Every mode runs tasks through it.
//!
//! It converges rather than reacts: it compares a digest of all that a run depends on with that of
//! the current revision. No revision is current from the beginning of an apply until its run has
//! succeeded, so a half-failed apply stays due even if the catalog changes back.

mod apply;
mod execute;
pub mod hooks;
mod marks;
mod report;
mod review;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::hooks::HookError;
pub use self::report::RunReport;
pub use self::review::Review;
use super::admission::{Candidate, Denial, Operation, StateCheck};
use crate::config::Config;
use crate::driver::{Driver, DriverError, Job, Transcript, local_module_digest};
use crate::files::blocking;
use crate::panos::CommitError;
use crate::render::{self, RenderError, RootModule};
use crate::secrets::{self, SecretError, Secrets};
use crate::store::{PackedInputs, Store, StoreError, TaskRecord};
use crate::task::{Caller, Digest, Inputs, Lease, Marking, Task};

#[derive(Clone)]
pub struct Runner {
    pub driver: Arc<dyn Driver>,
    pub store: Store,
    pub secrets: Secrets,
    pub config: Arc<Config>,
    /// The hooks that only notify. No run waits for them, but the process does before it exits.
    pub notifications: TaskTracker,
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
}

/// A request that is ready for the driver.
struct Prepared<'a> {
    request: &'a RunRequest,
    job: Job,
    /// The digest of all that the run depends on.
    desired: Digest,
    /// The digest of the module alone.
    module: Digest,
    /// Set once Terraform has been run.
    marking: OnceLock<Marking>,
    /// What the store had before the run.
    before: TaskRecord,
    /// Whether its state has been seen already.
    has_state: bool,
    /// The inputs for its revision, if they have been packed already.
    packed: Option<PackedInputs>,
}

impl Prepared<'_> {
    /// The run as admission sees it before any evidence has been gathered.
    fn candidate<'a>(&'a self, operation: Operation<'a>) -> Candidate<'a> {
        Candidate {
            operation,
            task: &self.job.task,
            inputs: &self.request.inputs,
            desired: self.desired,
            has_lease: self.job.lease.holds(),
            applied: self.before.applied.as_ref(),
            hold: self.before.hold.as_ref(),
            state: StateCheck::Unchecked,
            plan: None,
        }
    }
}

impl RunRequest {
    /// Cancelling `cancel` stops the run. The run's own time-out leaves `cancel` alone.
    pub fn new(task: Arc<Task>, inputs: Inputs, cancel: &CancellationToken) -> Self {
        let (caller, lease, transcript) = Default::default();
        Self { task, inputs, caller, cancel: cancel.child_token(), lease, transcript }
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
            self.with_accepted_marks(&self.prepare(request).await?, validate).await
        };
        request.within_timeout(validation).await
    }

    /// What an inspection of `request` would give as its digest.
    pub async fn digest(&self, request: &RunRequest) -> Result<Digest, RunError> {
        Ok(self.prepare(request).await?.desired)
    }

    /// Whether the last apply succeeded, had all that `request` has, and its state is still there.
    pub async fn is_applied(&self, request: &RunRequest) -> Result<bool, RunError> {
        let run = self.prepare(request).await?;
        Ok(run.before.digest == Some(run.desired)
            && self.driver.sees_state(&request.task).await != Some(false))
    }

    /// The digest of all that a run depends on. In a cluster it is the same on every member that
    /// would do the same, so that a new owner runs only what is due.
    fn desired(
        &self,
        task: &Task,
        inputs: &Inputs,
        root: &RootModule,
        contents: Option<Digest>,
    ) -> Digest {
        let is_shared = self.config.cluster.is_some();
        let files = root.files.iter().filter(|file| !(is_shared && file.has_places()));
        let requirements = Vec::from_iter(task.providers.iter().map(|it| &it.requirement));
        let module = (&task.module, &task.version, &task.arguments, task.links.exports_outputs);
        Digest::of(&(
            // Keyed, so that the digest is no way to test a guess at a secret.
            self.store.key().expose(),
            Vec::from_iter(files.map(|file| (file.name, root.unmarked_text(file)))),
            Vec::from_iter(root.env.iter().map(|(name, value)| (name, value.expose()))),
            inputs.trigger(),
            (module, requirements, contents),
            (self.config.driver.state_place(), self.driver.digest(task)),
            (!is_shared).then(|| task.working_dir.to_string_lossy()),
        ))
    }

    async fn prepare<'a>(&self, request: &'a RunRequest) -> Result<Prepared<'a>, RunError> {
        let RunRequest { task, inputs, cancel, lease, transcript, .. } = request.clone();
        let (runner, task) = (self.clone(), self.secrets.resolve(&task).await?);
        let render = move || -> Result<(Job, Digest), RunError> {
            let root = render::root_module(&task, &inputs, &runner.driver.site(&task))?;
            secrets::remember_all(&root.secrets);
            let contents = local_module_digest(&task, &runner.config);
            let module = Digest::of(&(&task.module, &task.version, contents));
            let digest = runner.desired(&task, &inputs, &root, contents);
            let root = Arc::new(root);
            Ok((Job { task, root, digest, cancel, lease, transcript, is_trial: false }, module))
        };
        let (rendered, before) =
            tokio::join!(blocking(render), self.store.record(&request.task.name));
        let (job, module) = rendered?;
        let (desired, marking, before) = (job.digest, OnceLock::new(), before?);
        Ok(Prepared {
            request,
            desired,
            module,
            marking,
            job,
            before,
            has_state: false,
            packed: None,
        })
    }
}
