//! Carries one run through render, driver and store. Every mode runs tasks through it.
//!
//! It converges rather than reacts: it compares a digest of all that a run depends on with that of
//! the last successful apply. The stored digest is cleared before an apply and set only by success,
//! so a half-failed apply stays due even if the catalog changes back.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::driver::terraform::Terraform;
use crate::driver::{DriverError, Job, Transcript, local_module_digest};
use crate::files::blocking;
use crate::panos::{self, CommitError};
use crate::render::{self, RenderError};
use crate::secrets::{SecretError, Secrets};
use crate::store::{Store, StoreError};
use crate::task::{Digest, InputIndex, Inputs, Outcome, Plan, Run, Task, Trigger};

#[derive(Clone)]
pub struct Runner {
    pub driver: Arc<Terraform>,
    pub store: Store,
    pub secrets: Secrets,
    /// The parent of the task directories.
    pub working_dir: PathBuf,
}

/// What to run.
#[derive(Clone)]
pub struct Order {
    pub task: Arc<Task>,
    pub inputs: Inputs,
    pub cancel: CancellationToken,
}

pub struct Inspection {
    pub plan: Plan,
    /// Of all that the plan was made from.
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
}

impl Runner {
    /// Applies the task, unless `force` is off and nothing has changed. A failure is in the result.
    pub async fn converge(&self, order: &Order, trigger: Trigger, force: bool) -> Run {
        let name = &order.task.name;
        let (start_time, transcript) = (Timestamp::now(), Transcript::default());
        let outcome = match self.apply_if_due(order, trigger, force, &transcript).await {
            Ok(outcome) => outcome,
            Err(error) => Outcome::Failed { error: error.to_string() },
        };
        let (id, end_time) = (Uuid::new_v4(), Timestamp::now());
        let mut run =
            Run { id, trigger, start_time, end_time, outcome, inputs: Default::default() };
        if run.is_news() {
            log(&order.task, &run);
            if let Err(error) = self.record(order, &mut run, &transcript).await {
                tracing::error!(task_name = %name, %error, "cannot record the run");
            }
        }
        run
    }

    /// Plans the task, and changes nothing.
    pub async fn inspect(&self, order: &Order) -> Result<Inspection, RunError> {
        let (job, digest) = self.prepare(order, &Transcript::default()).await?;
        Ok(Inspection { plan: self.driver.inspect(&job).await?, digest })
    }

    /// Readies the task's directory, and has Terraform check what is in it.
    pub async fn validate(&self, order: &Order) -> Result<(), RunError> {
        let (job, _) = self.prepare(order, &Transcript::default()).await?;
        Ok(self.driver.validate(&job).await?)
    }

    /// What an inspection of `order` would give as its digest.
    pub async fn digest(&self, order: &Order) -> Result<Digest, RunError> {
        Ok(self.prepare(order, &Transcript::default()).await?.1)
    }

    async fn apply_if_due(
        &self,
        order: &Order,
        trigger: Trigger,
        force: bool,
        transcript: &Transcript,
    ) -> Result<Outcome, RunError> {
        let name = &order.task.name;
        let (job, desired) = self.prepare(order, transcript).await?;
        if !force && self.store.applied_digest(name).await? == Some(desired) {
            return Ok(Outcome::Unchanged);
        }
        tracing::info!(task_name = %name, %trigger, "executing task");
        self.store.set_applied_digest(name, None).await?;
        let changes = self.driver.apply(&job).await?;
        panos::commit(&job.task, &job.cancel).await?;
        self.store.set_applied_digest(name, Some(desired)).await?;
        Ok(Outcome::Applied { changes })
    }

    /// Renders the root module, and gives the digest of all that a run of it depends on.
    async fn prepare(
        &self,
        order: &Order,
        transcript: &Transcript,
    ) -> Result<(Job, Digest), RunError> {
        let (runner, transcript) = (self.clone(), transcript.clone());
        let Order { task, inputs, cancel } = order.clone();
        let task = self.secrets.resolve(&task).await?;
        blocking(move || {
            let root = render::root_module(&task, &inputs, &runner.driver.site(&task))?;
            let desired = Digest::of(&(
                // Keyed, so that the digest is no way to test a guess at a secret.
                runner.store.key().expose(),
                Vec::from_iter(root.files.iter().map(|file| (file.name, &file.text))),
                Vec::from_iter(root.env.iter().map(|(name, value)| (name, value.expose()))),
                inputs.trigger(),
                local_module_digest(&task, &runner.working_dir),
                (task.working_dir.to_string_lossy(), runner.driver.version().to_string()),
            ));
            Ok((Job { task, root: Arc::new(root), cancel, transcript }, desired))
        })
        .await
    }

    /// Adds to the run what changed in its inputs, and stores it.
    async fn record(
        &self,
        order: &Order,
        run: &mut Run,
        transcript: &Transcript,
    ) -> Result<(), StoreError> {
        let (name, inputs) = (&order.task.name, order.inputs.clone());
        let index: InputIndex = blocking(move || inputs.index()).await;
        run.inputs = index.since(&self.store.applied_inputs(name).await?.unwrap_or_default());
        if matches!(run.outcome, Outcome::Applied { .. }) {
            self.store.set_applied_inputs(name, index).await?;
        }
        self.store.add_run(name, run.clone(), transcript.text()).await
    }
}

fn log(task: &Task, run: &Run) {
    let (task_name, duration) = (&task.name, format!("{:.2}s", run.duration().as_secs_f64()));
    match &run.outcome {
        Outcome::Applied { changes } => {
            tracing::info!(%task_name, %changes, %duration, "task completed");
        }
        Outcome::Unchanged => tracing::debug!(%task_name, "nothing has changed"),
        Outcome::Failed { error } => tracing::error!(%task_name, %duration, %error, "task failed"),
    }
}
