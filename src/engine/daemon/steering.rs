//! The commands by which a person or a deploy script steers runs: sync, cancel, approve, reject
//! and restore.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use super::commands::{must_be_enabled, succeeded};
use super::live::Live;
use super::permit::RunPermit;
use super::{CommandError, Daemon, Handle};
use crate::driver::RemoteDecision;
use crate::engine::Phase;
use crate::task::{Hold, Outcome, Run, Task, TaskName, Trigger, Watches};

const LISTEN_AFTER: Duration = Duration::from_secs(1);

impl Handle {
    /// Returns once the catalog as it is now has been applied, by the task and all that it depends on.
    /// With a `service`, only that one's instances count.
    pub async fn sync(&self, name: TaskName, service: Option<String>) -> Result<(), CommandError> {
        self.detached(async move |daemon| {
            let task = daemon.with_task(name.clone(), |live| live.task.clone()).await?;
            must_be_enabled(&task)?;
            let service = service.as_deref();
            if let Some(other) = service.filter(|it| !Watches::of(&task).services().has_service(it))
            {
                let message = format!("task '{name}' does not watch the service {other:?}");
                return Err(CommandError::Invalid(message));
            }
            daemon.sync_upstream(&name).await?;
            if task.for_each.is_some() {
                return daemon.sync_children(&name, service).await;
            }
            daemon.sync_one(&name, service).await?;
            daemon.must_retain_nothing(&name, service).await
        })
        .await
    }

    /// Interrupts the run in progress, which then counts as failed and is tried again.
    /// With `since`, only if it is the run that began then.
    pub async fn cancel(
        &self,
        name: TaskName,
        since: Option<jiff::Timestamp>,
    ) -> Result<(), CommandError> {
        let running = self
            .with_task(name.clone(), |live| {
                live.running.as_ref().map(|it| (it.request.cancel.clone(), it.since))
            })
            .await?;
        let (run, began) = running
            .ok_or_else(|| CommandError::Conflict(format!("task '{name}' is not running")))?;
        if since.is_some_and(|it| it != began) {
            return Err(CommandError::Conflict(format!(
                "that run of task '{name}' has ended, and another has begun"
            )));
        }
        tracing::info!(task_name = %name, "cancelling the run");
        run.cancel();
        Ok(())
    }

    /// Applies exactly the plan of the hold `id`, or lets go the instances that are retained under
    /// that id. Returns when the run has ended.
    pub async fn approve(&self, name: TaskName, id: String) -> Result<Run, CommandError> {
        self.detached(async move |daemon| {
            daemon
                .must_not_be_frozen(
                    &*daemon.with_task(name.clone(), |live| live.task.clone()).await?,
                    true,
                )
                .await?;
            if daemon.release(&name, &id).await? {
                let mut permit = daemon.fresh_permit(&name).await?;
                return Ok(permit.converge(Trigger::Approval, permit.force).await);
            }
            daemon.must_show_hold(&name, &id).await?;
            let mut permit = daemon.fresh_permit(&name).await?;
            must_be_enabled(&permit.request.task)?;
            let hold = current_hold(&permit, &id).await?;
            tracing::info!(task_name = %name, hold_id = %id, "hold approved");
            let report = permit.runner.approve(&permit.request, &hold).await;
            let run = permit.note(report);
            match &run.outcome {
                Outcome::Held { .. } => Err(CommandError::Unapplied(format!(
                    "the inputs or the state of task '{name}' have changed since that plan was \
                     made, and it is held with a new one"
                ))),
                _ => Ok(run),
            }
        })
        .await
    }

    pub async fn reject(
        &self,
        name: TaskName,
        id: String,
        why: Option<String>,
    ) -> Result<(), CommandError> {
        self.detached(async move |daemon| {
            daemon.must_show_hold(&name, &id).await?;
            let mut permit = daemon.permit(&name).await?;
            let hold = Arc::unwrap_or_clone(current_hold(&permit, &id).await?);
            let report = permit.runner.reject(&permit.request, hold, why).await;
            match permit.note(report).outcome {
                Outcome::Failed { error } => Err(CommandError::Failed(error)),
                _ => Ok(()),
            }
        })
        .await
    }

    /// Puts this machine's copy of the task's state back, and then runs the task if it is enabled.
    pub async fn restore(&self, name: TaskName) -> Result<(), CommandError> {
        self.detached(async move |daemon| {
            if let Some(orphan) = daemon.orphan(&name).await? {
                return daemon.restore_orphan(orphan).await;
            }
            let mut permit = daemon.fresh_permit(&name).await?;
            permit.runner.restore_state(&permit.request).await?;
            if !permit.request.task.enabled {
                return Ok(());
            }
            succeeded(&name, &permit.converge(Trigger::Request, true).await).map_err(|error| {
                match error {
                    CommandError::Unapplied(why) | CommandError::Frozen(why) => {
                        CommandError::Unapplied(format!("the state is restored, but {why}"))
                    }
                    other => CommandError::Failed(format!(
                        "the state is restored, but its run failed: {other}"
                    )),
                }
            })
        })
        .await
    }

    /// Syncs the tasks that `name` depends on, each after its own dependencies; but not those that a
    /// person has disabled or rejected. Of a frozen one, only what its freeze allows is waited for.
    pub(super) async fn sync_upstream(&self, name: &TaskName) -> Result<(), CommandError> {
        let name = name.clone();
        for task in self.ask(move |daemon| daemon.upstream(&name)).await? {
            let mut tasks = vec![task.clone()];
            if task.for_each.is_some() {
                self.generate_now(&task.name).await?;
                tasks = self.tasks_of(&task.name).await?;
            }
            let syncs = Vec::from_iter(tasks.iter().map(|task| self.sync_unless_left_out(task)));
            join_all(syncs).await.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(())
    }

    async fn sync_unless_left_out(&self, task: &Task) -> Result<(), CommandError> {
        let hint =
            |what| format!("the dependency '{0}' {what}; see `tfsync task status {0}`", task.name);
        match task.enabled && !self.with_task(task.name.clone(), |live| live.is_rejected()).await? {
            true => match self.sync_one(&task.name, None).await {
                // The caller's token may not cover the dependency, so the reason stays in its status.
                Err(CommandError::Failed(_)) => Err(CommandError::Failed(hint("has failed"))),
                Err(CommandError::Unapplied(_)) => {
                    Err(CommandError::Unapplied(hint("waits for a person")))
                }
                Err(CommandError::Frozen(_)) => Ok(()),
                result => result,
            },
            false => Ok(()),
        }
    }

    pub(super) async fn sync_one(
        &self,
        name: &TaskName,
        service: Option<&str>,
    ) -> Result<(), CommandError> {
        self.apply_catalog(name, service).await?;
        self.must_have_nothing_frozen(name, service).await
    }

    async fn apply_catalog(
        &self,
        name: &TaskName,
        service: Option<&str>,
    ) -> Result<(), CommandError> {
        let present = |live: &mut Live| (live.pipeline.clone(), live.applied_inputs.clone());
        let (pipeline, applied_before) = self.with_task(name.clone(), present).await?;
        pipeline.refresh().await?;
        // Otherwise a queued run could still start, after the answer, with the inputs from before.
        let (task, meant) = (name.clone(), service.map(str::to_owned));
        self.ask(move |daemon| daemon.observe_without_delays(&task, meant.as_deref())).await?;
        // With nothing to do it needs no permit, and so waits for no slot or lock.
        let (request, phase) = self.request_now(name).await?;
        if matches!(phase, Phase::Idle | Phase::Queued)
            && self.engine().await?.runner.is_applied(&request).await?
        {
            return Ok(());
        }
        let mut permit = self.permit(name).await?;
        must_be_enabled(&permit.request.task)?;
        permit.request.follows_apply = applied_before
            .zip(permit.request.applied_inputs.as_ref())
            .is_some_and(|(then, now)| !then.has_data_of(now));
        let result = succeeded(name, &permit.converge(Trigger::Sync, permit.force).await);
        let (Err(error @ (CommandError::Unapplied(_) | CommandError::Frozen(_))), Some(service)) =
            (&result, service)
        else {
            return result;
        };
        // A guard's hold or a freeze of other services' changes does not concern one that is in step.
        let record = permit.runner.store.record(name).await?;
        let is_frozen = matches!(error, CommandError::Frozen(_));
        let is_sound =
            record.digest.is_some() && record.hold.map_or(is_frozen, |it| it.state_fault.is_none());
        let applied = self.with_task(name.clone(), |live| live.precedent.clone()).await?;
        if is_sound && applied.agrees_with(&permit.request.inputs, service) {
            Ok(())
        } else {
            result
        }
    }

    /// Refuses a wrong id before the command waits for a permit.
    async fn must_show_hold(&self, name: &TaskName, id: &str) -> Result<(), CommandError> {
        let waiting = |live: &mut Live| (live.hold.clone(), live.retention());
        let (hold, retention) = self.with_task(name.clone(), waiting).await?;
        if let (None, Some(retention)) = (&hold, retention) {
            return Err(CommandError::Conflict(format!(
                "task '{name}' is not held; it {}. Approving {} lets them go",
                retention.describe(),
                retention.id
            )));
        }
        matching(hold, name, id).map(drop)
    }
}

impl Daemon {
    /// A service that runs Terraform lets people approve or reject a held plan there, too.
    pub(super) fn listen_for_decision(&mut self, name: &TaskName) {
        let (driver, daemon) = (self.engine.runner.driver.clone(), self.handle());
        let Some(live) = self.tasks.get_mut(name).filter(|live| live.ownership.is_some()) else {
            return;
        };
        let Some(id) = live.hold.as_ref().map(|hold| hold.id.clone()) else { return };
        let task = live.task.clone();
        live.listener = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                // Without this pause, a decision that cannot be followed would be tried in a busy loop.
                tokio::time::sleep(LISTEN_AFTER).await;
                let (name, id) = (task.name.clone(), id.clone());
                let followed = match driver.decision(&task).await {
                    RemoteDecision::Approved => daemon.approve(name, id).await.map(drop),
                    RemoteDecision::Rejected => daemon.reject(name, id, None).await,
                };
                let Err(error) = followed else { return };
                tracing::debug!(task_name = %task.name, %error, "cannot follow a decision on the hold");
            }
        })));
    }
}

async fn current_hold(permit: &RunPermit, id: &str) -> Result<Arc<Hold>, CommandError> {
    let name = &permit.request.task.name;
    matching(permit.runner.store.hold(name).await?, name, id)
}

fn matching(hold: Option<Arc<Hold>>, name: &TaskName, id: &str) -> Result<Arc<Hold>, CommandError> {
    match hold.filter(|hold| !hold.rejected) {
        Some(hold) if hold.id == id => Ok(hold),
        Some(hold) => Err(CommandError::Conflict(format!(
            "task '{name}' is held with another plan, {}; review that one",
            hold.id
        ))),
        None => Err(CommandError::Conflict(format!("task '{name}' is not held"))),
    }
}
