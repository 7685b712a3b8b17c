//! Carries one run through render, driver and store. Every mode runs tasks through it.
//!
//! It converges rather than reacts: it compares a digest of all that a run depends on with that of
//! the current revision. No revision is current from the beginning of an apply until its run has
//! succeeded, so a half-failed apply stays due even if the catalog changes back.

mod apply;
mod execute;
pub mod hooks;
mod marks;
mod notes;
mod replay;
mod report;
mod review;
mod state;
mod survey;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::hooks::HookError;
pub use self::notes::ApplyEffect;
use self::notes::SharedNotes;
pub use self::report::RunReport;
pub use self::review::Review;
use self::state::CheckedState;
use super::admission::{Candidate, Denial, Operation};
use super::registry::Orphan;
use crate::config::{Config, host_name};
use crate::driver::{Driver, DriverError, Job, Transcript, local_module_files, module_digest};
use crate::files::blocking;
use crate::panos::CommitError;
use crate::render::{self, RenderError, RootModule};
use crate::secrets::{self, SecretError, Secrets};
use crate::store::{PackedInputs, Store, StoreError, TaskRecord};
use crate::task::{
    AppliedDefinition, Caller, DaemonIdentity, Digest, Inputs, Lease, Marking, Purpose, Signature,
    Task,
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
    /// Whether its runs sign states as a daemon's.
    pub is_daemon: bool,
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
    /// A machine has none.
    signature: Option<Signature>,
    state: OnceCell<CheckedState>,
    /// The inputs for its revision, if they have been packed already.
    packed: Option<PackedInputs>,
}

impl Prepared<'_> {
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
        Self { task, inputs, caller, cancel: cancel.child_token(), lease, transcript, notes }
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

    /// What an inspection of `request` would give as its digest.
    pub async fn digest(&self, request: &RunRequest) -> Result<Digest, RunError> {
        Ok(self.prepare(request).await?.desired)
    }

    /// Whether the last apply succeeded, had all that `request` has, and its state is still there.
    /// It says no if it would take Terraform to tell.
    pub async fn is_applied(&self, request: &RunRequest) -> Result<bool, RunError> {
        let run = self.prepare(request).await?;
        Ok(run.before.digest == Some(run.desired) && self.peek_for_fault(&run).await == Some(false))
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
        let RunRequest { task: written, inputs, cancel, lease, transcript, .. } = request.clone();
        let (runner, task) = (self.clone(), self.secrets.resolve(&written).await?);
        let render = move || -> Result<_, RunError> {
            let site = runner.driver.site(&task);
            let root = render::root_module(&task, &inputs, &site)?;
            secrets::remember_all(&root.secrets);
            let files = local_module_files(&task, &runner.config);
            let contents = files.as_ref().map(module_digest);
            let module = Digest::of(&(&task.module, &task.version, contents));
            let digest = runner.desired(&task, &inputs, &root, contents);
            let signature = (task.purpose == Purpose::Catalog).then(|| Signature {
                daemon: runner.identity(),
                ..Signature::of(
                    &written,
                    contents.zip(files.map(|it| it.len())),
                    !root.secrets.is_empty(),
                )
            });
            // The signature is no part of the digest, so a new one alone causes no run.
            let root = Arc::new(root.signed(signature.as_ref().filter(|_| site.can_sign))?);
            let job = Job { task, root, digest, cancel, lease, transcript, is_trial: false };
            Ok((job, module, signature))
        };
        let (rendered, before) =
            tokio::join!(blocking(render), self.store.record(&request.task.name));
        let (job, module, signature) = rendered?;
        let (desired, before, (marking, state, packed)) = (job.digest, before?, Default::default());
        let run =
            Prepared { request, desired, module, marking, job, before, signature, state, packed };
        run.note_module_change(run.before.definition.as_ref().map(|it| &it.signature));
        Ok(run)
    }

    fn identity(&self) -> Option<DaemonIdentity> {
        let Config { id, cluster, working_dir, .. } = &*self.config;
        self.is_daemon.then(|| DaemonIdentity {
            store: Digest::of(&("signature", self.store.key().expose())).short(),
            name: cluster.as_ref().map(|cluster| cluster.name.clone()).or_else(|| id.clone()),
            place: cluster.is_none().then(|| (host_name(), working_dir.to_string_lossy().into())),
        })
    }
}
