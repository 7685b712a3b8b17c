//! The commands that create, delete and destroy tasks.
//!
//! A command that is refused leaves the store as it was. An apply that fails is no refusal: it may
//! have changed the state, so an earlier task of that name keeps the record of it.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::commands::{confirm, succeeded};
use super::live::Live;
use super::memory::Memory;
use super::permit::RunPermit;
use super::tasks::{Cause, forget};
use super::{Apply, CommandError, Daemon, Handle, Inspection};
use crate::catalog::CatalogError;
use crate::driver::Intent;
use crate::engine::pipeline::Pipeline;
use crate::engine::registry::{
    Generation, Occupancy, Origin, RegisteredTask, TaskLife, inherit_state,
};
use crate::engine::runner::RunError;
use crate::engine::scheduler::{Begin, Event};
use crate::store::{Created, Forget, Store, StoreError};
use crate::task::{Digest, Generated, Outcome, Task, TaskName, Trigger};

impl Handle {
    /// Plans a task that does not exist. `block` is a `task` block in JSON.
    pub async fn inspect_new(&self, block: Value) -> Result<(Arc<Task>, Inspection), CommandError> {
        let task = self.decode(&block).await?;
        let task = Arc::new(self.ask(|daemon| daemon.make_room(task)).await??);
        let pipeline = self.engine().await?.pipeline(&task);
        pipeline.refresh().await.map_err(unanswered)?;
        if task.for_each.is_some() {
            let inspection =
                self.inspect_children(first_children(&task, &pipeline), Intent::Converge).await?;
            return Ok((task, inspection));
        }
        let planned = task.clone();
        let Memory { precedent, removals, .. } =
            Memory::inherited(&task, &self.engine().await?.runner).await?;
        let request = self.ask(move |daemon| {
            let mut record = removals.unwrap_or_default();
            let inputs = pipeline.inputs(&precedent, &mut record, |source| daemon.outputs(source));
            daemon.run_request(planned, inputs)
        });
        Ok((task, self.plan(request.await??, Intent::Converge).await?))
    }

    /// The task is added only if Terraform accepts it and, when it is applied now, if that succeeds.
    pub async fn create(&self, block: Value, apply: Apply) -> Result<Arc<Task>, CommandError> {
        self.detached(async move |daemon| {
            let task = daemon.decode(&block).await?;
            let runner = daemon.engine().await?.runner;
            runner.store.can_keep(&block).map_err(CommandError::Invalid)?;
            let memory = Memory::inherited(&task, &runner).await?;
            let (task, pipeline) = daemon.ask(|daemon| daemon.reserve(task, memory)).await??;
            let created = daemon.check_and_store(&task, &pipeline, block, apply).await;
            if created.is_err() {
                // Its permit was dropped before this message, so the task is idle.
                let name = task.name.clone();
                daemon.ask(move |daemon| daemon.remove(&name)).await?;
            }
            created?;
            if task.for_each.is_some() {
                daemon.generate_now(&task.name).await?;
                if task.enabled && matches!(apply, Apply::Now(_)) {
                    daemon.sync_children(&task.name, None).await?;
                }
            }
            Ok(task)
        })
        .await
    }

    /// Returns at once. The task goes when any run in progress has ended.
    pub async fn delete(&self, name: TaskName) -> Result<(), CommandError> {
        self.detached(async move |daemon| {
            if let Some(orphan) = daemon.orphan(&name).await? {
                return daemon.forget_orphan(orphan).await;
            }
            daemon.delete_task(name).await
        })
        .await
    }

    pub(super) async fn delete_task(&self, name: TaskName) -> Result<(), CommandError> {
        let _edit = self.edits.lock().await;
        self.must_be_removable(&name).await?;
        let about = |live: &mut Live| (live.task.clone(), live.origin, live.life);
        let (task, origin, life) = self.with_task(name.clone(), about).await?;
        if life == TaskLife::Deleted {
            return Ok(());
        }
        forget(&self.engine().await?, &task, origin).await?;
        self.ask(move |daemon| daemon.dismiss(&name)).await?;
        if task.for_each.is_some() {
            self.follow_registry(self.engine().await?, Cause::Edit).await?;
            let daemon = self.clone();
            tokio::spawn(async move {
                if let Err(error) = daemon.forget_children(task.name.clone()).await {
                    tracing::error!(task_name = %task.name, %error, "cannot forget the task's children");
                }
            });
        }
        Ok(())
    }

    /// Destroys the task's resources and then deletes it. The task is disabled first, so if this
    /// fails or is cut short, nothing builds them again.
    pub async fn destroy(
        &self,
        name: TaskName,
        inspected: Option<Digest>,
    ) -> Result<(), CommandError> {
        self.detached(async move |daemon| {
            if let Some(orphan) = daemon.orphan(&name).await? {
                return daemon.destroy_orphan(orphan, inspected).await;
            }
            if !daemon.is_parent(&name).await? {
                return daemon.destroy_task(&name, inspected).await;
            }
            daemon.must_be_removable(&name).await?;
            for child in daemon.tasks_of(&name).await? {
                daemon.must_not_be_frozen(&child, false).await?;
            }
            daemon.destroy_children(&name, inspected).await?;
            daemon.delete_destroyed(&name).await
        })
        .await
    }

    pub(super) async fn destroy_task(
        &self,
        name: &TaskName,
        inspected: Option<Digest>,
    ) -> Result<(), CommandError> {
        self.must_be_removable(name).await?;
        let mut permit = self.fresh_permit(name).await?;
        // The catalog has been read again, and may have a child's services after all.
        self.must_be_removable(name).await?;
        self.must_not_be_frozen(&permit.request.task, false).await?;
        confirm(&permit, inspected).await?;
        permit.runner.check_destroy(&permit.request).await?;
        self.switch(name.clone(), None).await?;
        let report = permit.runner.destroy(&permit.request).await;
        succeeded(name, &permit.note(report))?;
        self.delete_destroyed(name).await
    }

    async fn delete_destroyed(&self, name: &TaskName) -> Result<(), CommandError> {
        self.delete_task(name.clone()).await.map_err(|error| {
            CommandError::Failed(format!("task '{name}' was destroyed, but not deleted: {error}"))
        })
    }

    async fn must_be_removable(&self, name: &TaskName) -> Result<(), CommandError> {
        let would_return = |live: &mut Live| {
            live.task.parent().cloned().filter(|_| live.written_enabled && !live.pipeline.is_gone())
        };
        if let Some(parent) = self.with_task(name.clone(), would_return).await? {
            return Err(CommandError::Conflict(format!(
                "task '{parent}' would generate task '{name}' again, since its services are \
                 registered; deregister them, or disable this task"
            )));
        }
        let task = name.clone();
        match self.ask(move |daemon| daemon.dependents(&task)).await?.first() {
            Some(other) => {
                Err(CommandError::Conflict(format!("task '{other}' depends on task '{name}'")))
            }
            None => Ok(()),
        }
    }

    async fn decode(&self, block: &Value) -> Result<Task, CommandError> {
        let engine = self.engine().await?;
        let (mut task, warnings) = engine.rules.decode(block).map_err(CommandError::Invalid)?;
        for warning in warnings {
            tracing::warn!(task_name = %task.name, "{warning}");
        }
        let store = &engine.runner.store;
        store.check_task_names(std::slice::from_ref(&task)).await?;
        let own = store.definition(&task.name).await?;
        let old = match &task.moved_from {
            Some(old) => store.definition(old).await?,
            None => None,
        };
        inherit_state(&mut task, old.as_ref(), own.as_ref());
        Ok(task)
    }

    async fn check_and_store(
        &self,
        task: &Task,
        pipeline: &Pipeline,
        block: Value,
        apply: Apply,
    ) -> Result<(), CommandError> {
        let (name, store) = (task.name.clone(), self.engine().await?.runner.store);
        // In a cluster, this makes sure that no other member has created the task, or will.
        self.wait_until_own(&name).await?;
        if store.is_shared() && store.created_tasks().await?.contains_key(name.as_str()) {
            return Err(CommandError::Exists(name));
        }
        pipeline.refresh().await.map_err(unanswered)?;
        if task.takes_outputs || matches!(apply, Apply::Now(_)) {
            self.sync_upstream(&name).await?;
        }
        let mut permit = None;
        if task.for_each.is_none() {
            check_or_apply(permit.insert(self.permit(&name).await?), apply).await?;
        } else if let Apply::Now(Some(inspected)) = apply {
            self.confirm_each(&first_children(task, pipeline), inspected).await?;
        }

        let _edit = self.edits.lock().await;
        let baseline =
            permit.as_ref().map(|it| it.request.inputs.trigger()).filter(|_| task.enabled);
        let created = Created { time: Timestamp::now(), block };
        store
            .set_created(&name, Some(created), baseline.filter(|_| matches!(apply, Apply::Later)))
            .await?;
        tracing::info!(task_name = %name, "task created");
        Ok(self.send(move |daemon| {
            if let Some(live) = daemon.tasks.get_mut(&name) {
                live.life = TaskLife::Active;
                let task = live.task.clone();
                daemon.succeed_orphan(&task);
            }
            if let Some(baseline) = baseline {
                daemon.tell(Event::Enabled(name, Begin::OnChange(baseline)));
            }
        })?)
    }
}

async fn check_or_apply(permit: &mut RunPermit, apply: Apply) -> Result<(), CommandError> {
    permit.runner.validate(&permit.request).await.map_err(|error| match error {
        RunError::Store(error) => error.into(),
        _ => CommandError::Invalid(error.to_string()),
    })?;
    match (apply, permit.request.task.enabled) {
        (Apply::Now(inspected), true) => {
            confirm(permit, inspected).await?;
            apply_first(permit).await
        }
        // Any stored hold belongs to an earlier task of this name.
        _ => Ok(permit.runner.store.set_hold(&permit.request.task.name, None).await?),
    }
}

/// The children that a parent would have, were it created now.
fn first_children(parent: &Task, pipeline: &Pipeline) -> Vec<Arc<Task>> {
    let keys = pipeline.offered().map(|it| it.keys).unwrap_or_default();
    parent.children(keys.iter().take(Generated::LIMIT)).into_iter().map(Arc::new).collect()
}

/// A task that is held counts as applied here, since it must exist to be approved.
async fn apply_first(permit: &mut RunPermit) -> Result<(), CommandError> {
    let (name, store) = (permit.request.task.name.clone(), permit.runner.store.clone());
    let was_known = permit.request.task.moved_from.is_some() || is_known(&store, &name).await?;
    let run = permit.converge(Trigger::Request, true).await;
    let result = match run.outcome {
        Outcome::Held { .. } => Ok(()),
        _ => succeeded(&name, &run),
    };
    if result.is_err() && !was_known {
        // The apply's error is the one to report.
        _ = store.forget(&name, Forget::All).await;
    }
    result
}

/// Whether the store has anything of an earlier task of this name.
async fn is_known(store: &Store, name: &TaskName) -> Result<bool, StoreError> {
    Ok(store.applied(name).await?.is_some()
        || !store.runs(name).await?.is_empty()
        || store.switches().await?.contains_key(name.as_str())
        || store.deleted().await?.contains(name.as_str())
        || store.created_tasks().await?.contains_key(name.as_str()))
}

/// A query that the catalog refuses is the new task's fault; an outage is not.
fn unanswered(error: CatalogError) -> CommandError {
    if error.is_outage() { error.into() } else { CommandError::Invalid(error.to_string()) }
}

impl Daemon {
    /// The task, if its name and its directory are free.
    pub(super) fn make_room(&self, task: Task) -> Result<Task, CommandError> {
        if self.tasks.contains_key(&task.name) {
            return Err(CommandError::Exists(task.spec.name));
        }
        let taken = Occupancy::from_iter(self.tasks.values().map(|live| &*live.task));
        taken.check(&task).map_err(CommandError::Invalid)?;
        Ok(task)
    }

    /// Takes the task's name until it has been created or refused.
    fn reserve(
        &mut self,
        task: Task,
        memory: Memory,
    ) -> Result<(Arc<Task>, Pipeline), CommandError> {
        let task = self.make_room(task)?;
        Ok(self.add_unlisted(task, memory))
    }

    pub(super) fn add_unlisted(&mut self, task: Task, memory: Memory) -> (Arc<Task>, Pipeline) {
        let task = Arc::new(task);
        let (origin, written_enabled) = (Origin::Api, task.enabled);
        let registration = RegisteredTask {
            task: task.clone(),
            origin,
            written_enabled,
            baseline: None,
            generation: Generation::default(),
        };
        self.add(registration, TaskLife::Creating, memory);
        if !task.depends_on.is_empty() {
            self.relink();
        }
        (task.clone(), self.tasks[&task.name].pipeline.clone())
    }
}
