//! What can be asked of the daemon about a task that it has.
//!
//! A command that changes anything runs apart from its caller, so a client that hangs up stops no
//! apply. Each reads the catalog afresh, and none waits for another task.

use std::sync::Arc;

use tokio::sync::oneshot;
use uuid::Uuid;

use super::live::Live;
use super::turn::Turn;
use super::{Daemon, Handle, Inspection, Stopped};
use crate::catalog::CatalogError;
use crate::driver::Intent;
use crate::engine::pipeline::MissingInput;
use crate::engine::registry::Life;
use crate::engine::runner::{Order, RunError};
use crate::engine::scheduler::{Begin, Event};
use crate::engine::{Engine, Phase};
use crate::store::{StoreError, Switch};
use crate::task::{Digest, Inputs, Outcome, Run, Task, TaskName, Trigger};

/// Why a command was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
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

impl From<CatalogError> for Refusal {
    fn from(error: CatalogError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NotOwner(task) => Self::Elsewhere(task),
            StoreError::Unavailable(_) => Self::Unavailable(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<RunError> for Refusal {
    fn from(error: RunError) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Handle {
    /// Plans the task as if it were enabled.
    pub async fn inspect(&self, name: TaskName, intent: Intent) -> Result<Inspection, Refusal> {
        self.with_task(name.clone(), |live| live.pipeline.clone()).await?.refresh().await?;
        self.plan(self.order_now(&name).await?.0, intent).await
    }

    /// Applies what the task missed while it was disabled.
    pub async fn enable(&self, name: TaskName, apply: Apply) -> Result<(), Refusal> {
        self.detached(async move |daemon| {
            let Apply::Now(inspected) = apply else {
                return daemon.switch(name, Some(Begin::Now(Trigger::Enable))).await;
            };
            let mut turn = daemon.fresh_turn(&name).await?;
            confirm(&turn, inspected).await?;
            daemon.switch(name.clone(), Some(Begin::OnChange(turn.order.inputs.trigger()))).await?;
            succeeded(&name, &turn.converge(Trigger::Request, true).await)
        })
        .await
    }

    /// A run in progress goes on to its end.
    pub async fn disable(&self, name: TaskName) -> Result<(), Refusal> {
        self.detached(async move |daemon| daemon.switch(name, None).await).await
    }

    /// Applies the task, whether or not anything has changed.
    pub async fn run(&self, name: TaskName) -> Result<Run, Refusal> {
        self.detached(async move |daemon| {
            let mut turn = daemon.fresh_turn(&name).await?;
            must_be_enabled(&turn.order.task)?;
            Ok(turn.converge(Trigger::Request, true).await)
        })
        .await
    }

    /// Newest first.
    pub async fn runs(&self, name: TaskName) -> Result<Vec<Run>, Refusal> {
        self.with_task(name.clone(), |_| ()).await?;
        Ok(self.engine().await?.runner.store.runs(&name).await?)
    }

    /// One run, with what Terraform printed.
    pub async fn run_with_output(
        &self,
        name: TaskName,
        id: Uuid,
    ) -> Result<Option<(Run, String)>, Refusal> {
        self.with_task(name.clone(), |_| ()).await?;
        Ok(self.engine().await?.runner.store.run_with_output(&name, id).await?)
    }

    /// Enables the task, or with `None` disables it.
    pub(super) async fn switch(&self, name: TaskName, begin: Option<Begin>) -> Result<(), Refusal> {
        let _edit = self.edits.lock().await;
        let enabled = begin.is_some();
        let state = |live: &mut Live| {
            (live.task.enabled, live.written_enabled, live.life, live.tenure.is_some())
        };
        let (was, written, life, is_own) = self.with_task(name.clone(), state).await?;
        if life.is_leaving() {
            return Err(Refusal::Conflict(format!("task '{name}' is being removed")));
        }
        // Only the task's owner knows for sure whether it is enabled.
        if was == enabled && is_own {
            return Ok(());
        }
        let store = self.engine().await?.runner.store;
        store.set_switch(&name, Some(Switch { enabled, written })).await?;
        tracing::info!(task_name = %name, "task {}", if enabled { "enabled" } else { "disabled" });
        Ok(self.ask(move |daemon| daemon.switch(name, begin)).await?)
    }

    pub(super) async fn plan(&self, order: Order, intent: Intent) -> Result<Inspection, Refusal> {
        let permit = self.inspections.clone().acquire_owned().await.map_err(|_| Stopped)?;
        let runner = self.engine().await?.runner;
        // Apart from the caller, so that Terraform does not outlive the files that it plans in.
        let _on_hang_up = order.cancel.clone().drop_guard();
        self.detached(async move |_| {
            let _permit = permit;
            Ok(runner.inspect(&order, intent).await?)
        })
        .await
    }

    /// The task with its newest inputs, for work that needs no turn; and what it is doing.
    pub(super) async fn order_now(&self, name: &TaskName) -> Result<(Order, Phase), Refusal> {
        let name = name.clone();
        self.ask(move |daemon| {
            let task = daemon
                .tasks
                .get(&name)
                .ok_or_else(|| Refusal::NoSuchTask(name.clone()))?
                .task
                .clone();
            let order = daemon.order(task, daemon.newest_inputs(&daemon.tasks[&name]))?;
            Ok((order, daemon.scheduler.phase(&name).unwrap_or(Phase::Idle)))
        })
        .await?
    }

    /// A turn whose inputs are at least as new as the catalog is now.
    pub(super) async fn fresh_turn(&self, name: &TaskName) -> Result<Turn, Refusal> {
        self.with_task(name.clone(), |live| live.pipeline.clone()).await?.refresh().await?;
        self.turn(name).await
    }

    pub(super) async fn turn(&self, name: &TaskName) -> Result<Turn, Refusal> {
        // Without inputs the turn would never come.
        self.order_now(name).await?;
        let ((requester, turn), task) = (oneshot::channel(), name.clone());
        self.send(move |daemon| {
            let live = daemon
                .tasks
                .get_mut(&task)
                .filter(|live| live.tenure.is_some() && !live.life.is_leaving());
            if let Some(live) = live {
                live.requests.push_back(requester);
                daemon.observe_in_order(&task);
                daemon.tell(Event::Requested(task));
            }
        })?;
        if let Ok(mut turn) = turn.await {
            turn.order.caller = self.caller.clone();
            return Ok(turn);
        }
        // The loop lets go of a request when the task goes or moves, or when it ends itself.
        match self.with_task(name.clone(), |live| live.life.is_leaving()).await? {
            true => Err(Refusal::NoSuchTask(name.clone())),
            false => Err(Refusal::Elsewhere(name.clone())),
        }
    }

    pub async fn engine(&self) -> Result<Engine, Stopped> {
        self.ask(|daemon| daemon.engine.clone()).await
    }

    pub(super) async fn with_task<T: Send + 'static>(
        &self,
        name: TaskName,
        look: impl FnOnce(&mut Live) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        self.ask(move |daemon| {
            let live = daemon.tasks.get_mut(&name).filter(|live| live.life != Life::Creating);
            live.map(look).ok_or(Refusal::NoSuchTask(name))
        })
        .await?
    }

    pub(super) async fn detached<T, F>(&self, command: impl FnOnce(Self) -> F) -> Result<T, Refusal>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Refusal>> + Send + 'static,
    {
        tokio::spawn(command(self.clone()))
            .await
            .map_err(|error| Refusal::Failed(error.to_string()))?
    }
}

impl Daemon {
    pub(super) fn order(
        &self,
        task: Arc<Task>,
        inputs: Result<Inputs, MissingInput>,
    ) -> Result<Order, Refusal> {
        let name = &task.name;
        let inputs = inputs.map_err(|missing| match missing {
            MissingInput::Answer => {
                Refusal::Unavailable(format!("the catalog has not answered for task '{name}' yet"))
            }
            MissingInput::Outputs(_) => Refusal::Conflict(format!(
                "task '{name}' takes outputs from a task that has not given any yet"
            )),
        })?;
        Ok(Order::new(task, inputs, &self.engine.stop.drain))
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
pub(super) async fn confirm(turn: &Turn, inspected: Option<Digest>) -> Result<(), Refusal> {
    match inspected {
        Some(digest) if turn.runner.digest(&turn.order).await? != digest => Err(Refusal::Moved),
        _ => Ok(()),
    }
}

pub(super) fn succeeded(name: &TaskName, run: &Run) -> Result<(), Refusal> {
    match (&run.outcome, run.error()) {
        (_, None) => Ok(()),
        (Outcome::Failed { .. }, Some(error)) => Err(Refusal::Failed(error)),
        (_, Some(why)) => Err(Refusal::Unapplied(format!("task '{name}' is {why}"))),
    }
}

pub(super) fn must_be_enabled(task: &Task) -> Result<(), Refusal> {
    match task.enabled {
        true => Ok(()),
        false => {
            Err(Refusal::Conflict(format!("task '{}' is disabled; enable it first", task.name)))
        }
    }
}
