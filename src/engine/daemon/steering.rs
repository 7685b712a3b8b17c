//! The commands by which a person or a deploy script steers runs: sync, cancel, approve and reject.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::commands::{must_be_enabled, succeeded};
use super::turn::Turn;
use super::{Daemon, Handle, Refusal};
use crate::driver::Decision;
use crate::engine::Phase;
use crate::task::{Hold, Outcome, Run, TaskName, Trigger};

const LISTEN_AFTER: Duration = Duration::from_secs(1);

impl Handle {
    /// Returns once the catalog as it is now has been applied, by the task and all that it depends on.
    pub async fn sync(&self, name: TaskName) -> Result<(), Refusal> {
        self.detached(async move |daemon| {
            must_be_enabled(&*daemon.with_task(name.clone(), |live| live.task.clone()).await?)?;
            daemon.sync_upstream(&name).await?;
            daemon.sync_one(&name).await
        })
        .await
    }

    /// Interrupts the run in progress, which then counts as failed and is tried again.
    pub async fn cancel(&self, name: TaskName) -> Result<(), Refusal> {
        let running = self
            .with_task(name.clone(), |live| live.running.as_ref().map(|it| it.order.cancel.clone()))
            .await?;
        let run =
            running.ok_or_else(|| Refusal::Conflict(format!("task '{name}' is not running")))?;
        tracing::info!(task_name = %name, "cancelling the run");
        run.cancel();
        Ok(())
    }

    /// Applies exactly the plan of the hold `id`, and returns when that has ended.
    pub async fn approve(&self, name: TaskName, id: String) -> Result<Run, Refusal> {
        self.detached(async move |daemon| {
            daemon.must_show_hold(&name, &id).await?;
            let mut turn = daemon.fresh_turn(&name).await?;
            must_be_enabled(&turn.order.task)?;
            let hold = current_hold(&turn, &id).await?;
            tracing::info!(task_name = %name, hold_id = %id, "hold approved");
            let report = turn.runner.approve(&turn.order, &hold).await;
            let run = turn.note(report);
            match &run.outcome {
                Outcome::Held { .. } => Err(Refusal::Unapplied(format!(
                    "the inputs or the state of task '{name}' have changed since that plan was \
                     made, and it is held with a new one"
                ))),
                _ => Ok(run),
            }
        })
        .await
    }

    pub async fn reject(&self, name: TaskName, id: String) -> Result<(), Refusal> {
        self.detached(async move |daemon| {
            daemon.must_show_hold(&name, &id).await?;
            let mut turn = daemon.turn(&name).await?;
            let hold = Arc::unwrap_or_clone(current_hold(&turn, &id).await?);
            let report = turn.runner.reject(&turn.order, hold).await;
            match turn.note(report).outcome {
                Outcome::Failed { error } => Err(Refusal::Failed(error)),
                _ => Ok(()),
            }
        })
        .await
    }

    /// Syncs the tasks that `name` depends on, each after its own dependencies; but not those that a
    /// person has disabled or rejected.
    pub(super) async fn sync_upstream(&self, name: &TaskName) -> Result<(), Refusal> {
        let name = name.clone();
        for task in self.ask(move |daemon| daemon.upstream(&name)).await? {
            if task.enabled && !self.with_task(task.name.clone(), |live| live.is_rejected()).await?
            {
                self.sync_one(&task.name).await?;
            }
        }
        Ok(())
    }

    async fn sync_one(&self, name: &TaskName) -> Result<(), Refusal> {
        self.with_task(name.clone(), |live| live.pipeline.clone()).await?.refresh().await?;
        // Or a queued run could still start, after the answer, with the inputs from before.
        let task = name.clone();
        self.ask(move |daemon| daemon.observe_in_order(&task)).await?;
        // With nothing to do it needs no turn, and so waits for no slot or lock.
        let (order, phase) = self.order_now(name).await?;
        if matches!(phase, Phase::Idle | Phase::Queued)
            && self.engine().await?.runner.is_applied(&order).await?
        {
            return Ok(());
        }
        let mut turn = self.turn(name).await?;
        must_be_enabled(&turn.order.task)?;
        succeeded(name, &turn.converge(Trigger::Sync, turn.force).await)
    }

    /// Spares a wrong id the wait for a turn.
    async fn must_show_hold(&self, name: &TaskName, id: &str) -> Result<(), Refusal> {
        let hold = self.with_task(name.clone(), |live| live.hold.clone()).await?;
        matching(hold, name, id).map(drop)
    }
}

impl Daemon {
    /// A service that runs Terraform lets people approve or reject a held plan there, too.
    pub(super) fn listen_for_decision(&mut self, name: &TaskName) {
        let (driver, daemon) = (self.engine.runner.driver.clone(), self.handle());
        let Some(live) = self.tasks.get_mut(name).filter(|live| live.tenure.is_some()) else {
            return;
        };
        let Some(id) = live.hold.as_ref().map(|hold| hold.id.clone()) else { return };
        let task = live.task.clone();
        live.listener = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                // Not at once, or a decision that cannot be followed would be tried without a pause.
                tokio::time::sleep(LISTEN_AFTER).await;
                let (name, id) = (task.name.clone(), id.clone());
                let followed = match driver.decision(&task).await {
                    Decision::Approved => daemon.approve(name, id).await.map(drop),
                    Decision::Rejected => daemon.reject(name, id).await,
                };
                let Err(error) = followed else { return };
                tracing::debug!(task_name = %task.name, %error, "cannot follow a decision on the hold");
            }
        })));
    }
}

async fn current_hold(turn: &Turn, id: &str) -> Result<Arc<Hold>, Refusal> {
    let name = &turn.order.task.name;
    matching(turn.runner.store.hold(name).await?, name, id)
}

fn matching(hold: Option<Arc<Hold>>, name: &TaskName, id: &str) -> Result<Arc<Hold>, Refusal> {
    match hold.filter(|hold| !hold.rejected) {
        Some(hold) if hold.id == id => Ok(hold),
        Some(hold) => Err(Refusal::Conflict(format!(
            "task '{name}' is held with another plan, {}; review that one",
            hold.id
        ))),
        None => Err(Refusal::Conflict(format!("task '{name}' is not held"))),
    }
}
