//! Tasks that come and go through the API.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::commands::{confirm, succeeded};
use super::live::Presence;
use super::memory::Memory;
use super::{Apply, Daemon, Handle, Inspection, Refusal};
use crate::catalog::CatalogError;
use crate::driver::Intent;
use crate::engine::feeds::Feeds;
use crate::engine::roster::{self, Member};
use crate::engine::runner::RunError;
use crate::engine::scheduler::{Begin, Event, Phase};
use crate::store::{Created, Forget};
use crate::task::{Digest, Outcome, Task, TaskName, Trigger};

impl Handle {
    /// Plans a task that does not exist. `block` is a `task` block in JSON.
    pub async fn inspect_new(&self, block: Value) -> Result<(Arc<Task>, Inspection), Refusal> {
        let task = self.decode(&block).await?;
        let task = Arc::new(self.ask(|daemon| daemon.make_room(task)).await??);
        let feeds = self.engine().await?.feeds(&task);
        feeds.refresh().await.map_err(unanswered)?;
        let planned = task.clone();
        let order =
            self.ask(move |daemon| daemon.order(planned, feeds.inputs(Default::default))).await??;
        Ok((task, self.plan(order, Intent::Converge).await?))
    }

    /// The task is added only if Terraform accepts it and, when it is applied now, if that succeeds.
    pub async fn create(&self, block: Value, apply: Apply) -> Result<Arc<Task>, Refusal> {
        self.detached(async move |daemon| {
            let task = daemon.decode(&block).await?;
            daemon.engine().await?.runner.store.can_keep(&block).map_err(Refusal::Invalid)?;
            let (task, feeds) = daemon.ask(|daemon| daemon.arrive(task)).await??;
            let (name, store) = (task.name.clone(), daemon.engine().await?.runner.store);
            let mut admitted = daemon.claim(&name).await;
            if admitted.is_ok() {
                admitted = daemon.admit(&task, &feeds, block, apply).await;
                if admitted.is_err() {
                    let _ = store.forget(&name, Forget::All).await;
                }
            }
            if admitted.is_err() {
                // The turn ended before this message, so the task is idle.
                daemon.ask(move |daemon| daemon.remove(&name)).await?;
            }
            admitted.map(|()| task)
        })
        .await
    }

    /// Returns at once. The task goes when any run in progress has ended.
    pub async fn delete(&self, name: TaskName) -> Result<(), Refusal> {
        self.detached(async move |daemon| {
            let _edit = daemon.edits.lock().await;
            daemon.must_be_removable(&name).await?;
            let engine = daemon.engine().await?;
            let configured = engine.config.tasks.iter().any(|task| task.name == name);
            let what = if configured { Forget::History } else { Forget::All };
            engine.runner.store.forget(&name, what).await?;
            Ok(daemon.ask(move |daemon| daemon.dismiss(&name, Presence::Deleted(what))).await?)
        })
        .await
    }

    /// Destroys the task's resources and then deletes it. The task is disabled first, so if this
    /// fails or is cut short, nothing builds them again.
    pub async fn destroy(&self, name: TaskName, inspected: Option<Digest>) -> Result<(), Refusal> {
        self.detached(async move |daemon| {
            daemon.must_be_removable(&name).await?;
            let mut turn = daemon.fresh_turn(&name).await?;
            confirm(&turn, inspected).await?;
            daemon.switch(name.clone(), None).await?;
            let report = turn.runner.destroy(&turn.order).await;
            succeeded(&name, &turn.note(report))?;
            daemon.delete(name).await
        })
        .await
    }

    async fn must_be_removable(&self, name: &TaskName) -> Result<(), Refusal> {
        self.with_task(name.clone(), |_| ()).await?;
        let task = name.clone();
        match self.ask(move |daemon| daemon.dependents(&task)).await?.first() {
            Some(other) => {
                Err(Refusal::Conflict(format!("task '{other}' depends on task '{name}'")))
            }
            None => Ok(()),
        }
    }

    async fn decode(&self, block: &Value) -> Result<Task, Refusal> {
        let (task, warnings) =
            self.engine().await?.rules.decode(block).map_err(Refusal::Invalid)?;
        for warning in warnings {
            tracing::warn!(task_name = %task.name, "{warning}");
        }
        Ok(task)
    }

    /// Makes sure that no other member of a cluster has created a task of this name, or will.
    async fn claim(&self, name: &TaskName) -> Result<(), Refusal> {
        self.wait_until_own(name).await?;
        let store = self.engine().await?.runner.store;
        match store.is_shared() && store.created_tasks().await?.contains_key(name.as_str()) {
            true => Err(Refusal::Exists(name.clone())),
            false => Ok(()),
        }
    }

    async fn admit(
        &self,
        task: &Task,
        feeds: &Feeds,
        block: Value,
        apply: Apply,
    ) -> Result<(), Refusal> {
        feeds.refresh().await.map_err(unanswered)?;
        if task.takes_outputs || matches!(apply, Apply::Now(_)) {
            self.sync_upstream(&task.name).await?;
        }
        let mut turn = self.turn(&task.name).await?;
        let store = turn.runner.store.clone();
        store.forget(&task.name, Forget::All).await?;
        turn.runner.validate(&turn.order).await.map_err(|error| match error {
            RunError::Store(error) => error.into(),
            _ => Refusal::Invalid(error.to_string()),
        })?;
        if let (Apply::Now(inspected), true) = (apply, task.enabled) {
            confirm(&turn, inspected).await?;
            let run = turn.converge(Trigger::Request, true).await;
            // A task that is held must exist to be approved.
            if !matches!(run.outcome, Outcome::Held { .. }) {
                succeeded(&task.name, &run)?;
            }
        }

        let _edit = self.edits.lock().await;
        let (name, enabled, baseline) =
            (task.name.clone(), task.enabled, turn.order.inputs.trigger());
        let (created, waits) =
            (Created { time: Timestamp::now(), block }, enabled && matches!(apply, Apply::Later));
        store.set_created(&name, Some(created), waits.then_some(baseline)).await?;
        tracing::info!(task_name = %name, "task created");
        Ok(self.send(move |daemon| {
            if let Some(live) = daemon.tasks.get_mut(&name) {
                live.presence = Presence::Listed;
            }
            if enabled {
                daemon.tell(Event::Enabled(name, Begin::OnChange(baseline)));
            }
        })?)
    }
}

/// A query that the catalog refuses is the new task's fault; an outage is not.
fn unanswered(error: CatalogError) -> Refusal {
    if error.is_outage() { error.into() } else { Refusal::Invalid(error.to_string()) }
}

impl Daemon {
    /// The task, if its name and its directory are free.
    fn make_room(&self, task: Task) -> Result<Task, Refusal> {
        if self.tasks.contains_key(&task.name) {
            return Err(Refusal::Exists(task.name));
        }
        let others = self.tasks.values().map(|live| &*live.task);
        roster::fit(task, others).map_err(Refusal::Invalid)
    }

    fn arrive(&mut self, task: Task) -> Result<(Arc<Task>, Feeds), Refusal> {
        let task = Arc::new(self.make_room(task)?);
        let member = Member { task: task.clone(), written_enabled: task.enabled, baseline: None };
        self.add(member, Presence::Arriving, Memory::default());
        self.relink();
        Ok((task.clone(), self.tasks[&task.name].feeds.clone()))
    }

    pub(super) fn dismiss(&mut self, name: &TaskName, leaving: Presence) {
        let Some(live) = self.tasks.get_mut(name) else { return };
        if !live.presence.is_leaving() {
            live.presence = leaving;
            live.requests.clear();
            self.tell(Event::Disabled(name.clone()));
            self.sweep(name);
        }
    }

    /// Removes the task if it is leaving and no longer runs.
    pub(super) fn sweep(&mut self, name: &TaskName) {
        let Some(presence) = self.tasks.get(name).map(|live| live.presence) else { return };
        if !presence.is_leaving() || self.scheduler.phase(name) == Some(Phase::Running) {
            return;
        }
        let (runner, task) = (self.engine.runner.clone(), self.tasks[name].task.clone());
        // In a cluster, a task that is dropped here may be another member's.
        if self.is_own(name) && self.tasks[name].hold.is_some() {
            self.engine.runner.notifications.spawn(async move {
                if let Err(error) = runner.driver.discard_plan(&task).await {
                    tracing::error!(task_name = %task.name, %error, "cannot discard the task's saved plan");
                }
            });
        }
        let Presence::Deleted(what) = presence else { return self.remove(name) };
        // Its name is free only once the store has forgotten its last run too.
        self.tell(Event::Removed(name.clone()));
        let (task_name, store, daemon) =
            (name.clone(), self.engine.runner.store.clone(), self.handle());
        tokio::spawn(async move {
            match store.forget(&task_name, what).await {
                Ok(()) => tracing::info!(%task_name, "task deleted"),
                Err(error) => tracing::error!(%task_name, %error, "cannot forget the task's runs"),
            }
            daemon.send(move |daemon| daemon.remove(&task_name))
        });
    }

    fn remove(&mut self, name: &TaskName) {
        self.tasks.remove(name);
        self.tell(Event::Removed(name.clone()));
        self.relink();
    }
}
