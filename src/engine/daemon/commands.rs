//! What can be asked of the daemon about a task that it has.
//!
//! A command that changes anything runs apart from its caller, so a client that hangs up stops no
//! apply. Each reads the catalog afresh, and none waits for another task.

use std::sync::Arc;

use tokio::sync::oneshot;
use uuid::Uuid;

use super::live::Live;
use super::permit::RunPermit;
use super::tasks::Cause;
use super::{Daemon, Handle, Inspection, Stopped};
use crate::catalog::CatalogError;
use crate::driver::Intent;
use crate::engine::pipeline::MissingInput;
use crate::engine::registry::TaskLife;
use crate::engine::runner::{RunError, RunRequest};
use crate::engine::scheduler::{Begin, Event};
use crate::engine::{Engine, Phase, admission};
use crate::store::{StoreError, Switch};
use crate::task::{Digest, Inputs, Outcome, Run, Task, TaskName, Trigger};

/// Why a command was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error("task '{0}' does not exist or has not been initialized yet")]
    NoSuchTask(TaskName),
    #[error("task with name {0} already exists")]
    Exists(TaskName),
    /// The task's definition, its query or its module is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("the task's inputs have moved since it was inspected; inspect it again")]
    Moved,
    /// The task is in a state that does not allow it.
    #[error("{0}")]
    Conflict(String),
    /// The command was taken up, but a hold or a rejection keeps its run from applying.
    #[error("{0}")]
    Unapplied(String),
    #[error("{0}")]
    Frozen(String),
    /// Nothing has been changed, so it can be asked again of the task's owner.
    #[error("task '{0}' is not with this member of the cluster; try again")]
    Elsewhere(TaskName),
    /// A catalog cannot answer.
    #[error("{0}")]
    Unavailable(String),
    /// Terraform or the store failed.
    #[error("{0}")]
    Failed(String),
}

/// When a task that is created or enabled is applied.
#[derive(Clone, Copy)]
pub enum Apply {
    Later,
    /// Before the command returns; with the digest of an inspection, only if that still holds.
    Now(Option<Digest>),
}

impl From<CatalogError> for CommandError {
    fn from(error: CatalogError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<StoreError> for CommandError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NotOwner(task) => Self::Elsewhere(task),
            StoreError::Unavailable(_) => Self::Unavailable(error.to_string()),
            StoreError::NameOfMachine(_) | StoreError::SharedState { .. } => {
                Self::Invalid(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<RunError> for CommandError {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Denied(_) | RunError::NothingToRestore | RunError::NoCopy(_) => {
                Self::Conflict(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl Handle {
    /// Plans the task as if it were enabled.
    pub async fn inspect(
        &self,
        name: TaskName,
        intent: Intent,
    ) -> Result<Inspection, CommandError> {
        if let Some(orphan) = self.orphan(&name).await?.filter(|_| intent == Intent::Destroy) {
            return self.inspect_orphan(orphan).await;
        }
        if self.is_parent(&name).await? {
            self.generate_now(&name).await?;
            return self.inspect_children(self.tasks_of(&name).await?, intent).await;
        }
        self.with_task(name.clone(), |live| live.pipeline.clone()).await?.refresh().await?;
        self.plan(self.request_now(&name).await?.0, intent).await
    }

    /// Applies what the task missed while it was disabled.
    pub async fn enable(&self, name: TaskName, apply: Apply) -> Result<(), CommandError> {
        self.detached(async move |daemon| {
            let Apply::Now(inspected) = apply else {
                return daemon.switch(name, Some(Begin::Now(Trigger::Enable))).await;
            };
            if daemon.is_parent(&name).await? {
                daemon.generate_now(&name).await?;
                daemon.confirm_children(&name, inspected).await?;
                daemon.switch(name.clone(), Some(Begin::Now(Trigger::Enable))).await?;
                return daemon.sync_children(&name, None).await;
            }
            let mut permit = daemon.fresh_permit(&name).await?;
            confirm(&permit, inspected).await?;
            daemon
                .switch(name.clone(), Some(Begin::OnChange(permit.request.inputs.trigger())))
                .await?;
            // The permit was granted while the task was disabled, and admission would deny that task.
            Arc::make_mut(&mut permit.request.task).enabled = true;
            succeeded(&name, &permit.converge(Trigger::Request, true).await)
        })
        .await
    }

    /// A run in progress goes on to its end.
    pub async fn disable(&self, name: TaskName) -> Result<(), CommandError> {
        self.detached(async move |daemon| daemon.switch(name, None).await).await
    }

    /// Applies the task, whether or not anything has changed.
    pub async fn run(&self, name: TaskName) -> Result<Run, CommandError> {
        self.detached(async move |daemon| match daemon.is_parent(&name).await? {
            true => daemon.run_children(&name).await,
            false => daemon.run_task(&name).await,
        })
        .await
    }

    pub(super) async fn run_task(&self, name: &TaskName) -> Result<Run, CommandError> {
        let mut permit = self.fresh_permit(name).await?;
        must_be_enabled(&permit.request.task)?;
        Ok(permit.converge(Trigger::Request, true).await)
    }

    /// The task's runs, newest first.
    pub async fn runs(&self, name: TaskName) -> Result<Vec<Run>, CommandError> {
        self.must_be_listed(&name).await?;
        Ok(self.engine().await?.runner.store.runs(&name).await?)
    }

    /// One run, with what Terraform printed.
    pub async fn run_with_output(
        &self,
        name: TaskName,
        id: Uuid,
    ) -> Result<Option<(Run, String)>, CommandError> {
        self.must_be_listed(&name).await?;
        Ok(self.engine().await?.runner.store.run_with_output(&name, id).await?)
    }

    async fn must_be_listed(&self, name: &TaskName) -> Result<(), CommandError> {
        self.status(name.clone())
            .await?
            .map(drop)
            .ok_or_else(|| CommandError::NoSuchTask(name.clone()))
    }

    /// Enables the task, or with `None` disables it.
    pub(super) async fn switch(
        &self,
        name: TaskName,
        begin: Option<Begin>,
    ) -> Result<(), CommandError> {
        let _edit = self.edits.lock().await;
        let enabled = begin.is_some();
        let state = |live: &mut Live| {
            (live.task.enabled, live.written_enabled, live.life, live.ownership.is_some())
        };
        let (was, written, life, is_own) = self.with_task(name.clone(), state).await?;
        if life.is_leaving() {
            return Err(CommandError::Conflict(format!("task '{name}' is being removed")));
        }
        // Only the task's owner knows for sure whether it is enabled.
        if was == enabled && is_own {
            return Ok(());
        }
        let engine = self.engine().await?;
        engine.runner.store.set_switch(&name, Some(Switch { enabled, written })).await?;
        tracing::info!(task_name = %name, "task {}", if enabled { "enabled" } else { "disabled" });
        match self.is_parent(&name).await? {
            true => self.follow_registry(engine, Cause::Edit).await,
            false => Ok(self.ask(move |daemon| daemon.switch(name, begin)).await?),
        }
    }

    pub(super) async fn plan(
        &self,
        request: RunRequest,
        intent: Intent,
    ) -> Result<Inspection, CommandError> {
        let slot = self.inspections.clone().acquire_owned().await.map_err(|_| Stopped)?;
        let runner = self.engine().await?.runner;
        // Apart from the caller, so that Terraform does not outlive the files that it plans in.
        let _on_hang_up = request.cancel.clone().drop_guard();
        self.detached(async move |_| {
            let _slot = slot;
            Ok(runner.inspect(&request, intent).await?)
        })
        .await
    }

    /// The task with its newest inputs, for work that needs no permit, and its phase.
    pub(super) async fn request_now(
        &self,
        name: &TaskName,
    ) -> Result<(RunRequest, Phase), CommandError> {
        let name = name.clone();
        self.ask(move |daemon| {
            let task = daemon
                .tasks
                .get(&name)
                .ok_or_else(|| CommandError::NoSuchTask(name.clone()))?
                .task
                .clone();
            let inputs = daemon.newest_inputs(&name);
            let request = daemon.run_request(task, inputs)?;
            Ok((request, daemon.scheduler.phase(&name).unwrap_or(Phase::Idle)))
        })
        .await?
    }

    /// A permit whose inputs are at least as new as the catalog is now.
    pub(super) async fn fresh_permit(&self, name: &TaskName) -> Result<RunPermit, CommandError> {
        self.with_task(name.clone(), |live| live.pipeline.clone()).await?.refresh().await?;
        self.permit(name).await
    }

    pub(super) async fn permit(&self, name: &TaskName) -> Result<RunPermit, CommandError> {
        // Without inputs the scheduler would never grant the permit.
        self.request_now(name).await?;
        let ((requester, permit), task) = (oneshot::channel(), name.clone());
        self.send(move |daemon| {
            let live = daemon
                .tasks
                .get_mut(&task)
                .filter(|live| live.ownership.is_some() && !live.life.is_leaving());
            if let Some(live) = live {
                live.waiters.push_back(requester);
                daemon.observe_in_order(&task);
                daemon.tell(Event::Requested(task));
            }
        })?;
        if let Ok(mut permit) = permit.await {
            permit.request.caller = self.caller.clone();
            return Ok(permit);
        }
        // The loop drops a waiter when the task goes or moves, or when it ends itself.
        match self.with_task(name.clone(), |live| live.life.is_leaving()).await? {
            true => Err(CommandError::NoSuchTask(name.clone())),
            false => Err(CommandError::Elsewhere(name.clone())),
        }
    }

    pub async fn engine(&self) -> Result<Engine, Stopped> {
        self.ask(|daemon| daemon.engine.clone()).await
    }

    pub(super) async fn with_task<T: Send + 'static>(
        &self,
        name: TaskName,
        read: impl FnOnce(&mut Live) -> T + Send + 'static,
    ) -> Result<T, CommandError> {
        self.ask(move |daemon| {
            if daemon.listed_orphan(&name).is_some() {
                return Err(CommandError::Conflict(format!(
                    "task '{name}' is no longer in the configuration; put it back, or delete it"
                )));
            }
            let live = daemon.tasks.get_mut(&name).filter(|live| live.life != TaskLife::Creating);
            live.map(read).ok_or(CommandError::NoSuchTask(name))
        })
        .await?
    }

    pub(super) async fn detached<T, F>(
        &self,
        command: impl FnOnce(Self) -> F,
    ) -> Result<T, CommandError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, CommandError>> + Send + 'static,
    {
        tokio::spawn(command(self.clone()))
            .await
            .map_err(|error| CommandError::Failed(error.to_string()))?
    }
}

impl Daemon {
    pub(super) fn run_request(
        &self,
        task: Arc<Task>,
        inputs: Result<Inputs, MissingInput>,
    ) -> Result<RunRequest, CommandError> {
        let name = &task.name;
        if task.for_each.is_some() {
            return Err(CommandError::Conflict(format!(
                "task '{name}' has no state of its own; name one of its children"
            )));
        }
        let inputs = inputs.map_err(|missing| match missing {
            MissingInput::Answer => CommandError::Unavailable(format!(
                "the catalog has not answered for task '{name}' yet"
            )),
            MissingInput::Outputs(_) => CommandError::Conflict(format!(
                "task '{name}' takes outputs from a task that has not given any yet"
            )),
        })?;
        Ok(RunRequest::new(task, inputs, &self.engine.stop.drain))
    }

    fn switch(&mut self, name: TaskName, begin: Option<Begin>) {
        if let Some(live) = self.tasks.get_mut(&name) {
            Arc::make_mut(&mut live.task).enabled = begin.is_some();
            self.tell(match begin {
                Some(begin) => Event::Enabled(name, begin),
                None => Event::Disabled(name),
            });
        }
    }
}

/// Refuses a run that would not apply what was inspected.
pub(super) async fn confirm(
    permit: &RunPermit,
    inspected: Option<Digest>,
) -> Result<(), CommandError> {
    match inspected {
        Some(digest) if permit.runner.digest(&permit.request).await? != digest => {
            Err(CommandError::Moved)
        }
        _ => Ok(()),
    }
}

pub(super) fn succeeded(name: &TaskName, run: &Run) -> Result<(), CommandError> {
    match (&run.outcome, run.error()) {
        (_, None) => Ok(()),
        (Outcome::Failed { .. }, Some(error)) => Err(CommandError::Failed(error)),
        (Outcome::Frozen { .. }, Some(why)) => {
            Err(CommandError::Frozen(format!("task '{name}' is {why}")))
        }
        (_, Some(why)) => Err(CommandError::Unapplied(format!("task '{name}' is {why}"))),
    }
}

pub(super) fn must_be_enabled(task: &Task) -> Result<(), CommandError> {
    Ok(admission::require_enabled(task).map_err(RunError::Denied)?)
}
