//! The one way by which tasks come, change and go in the daemon's loop.

use std::collections::BTreeMap;

use super::Daemon;
use super::live::Live;
use super::memory::Memory;
use crate::engine::Engine;
use crate::engine::registry::{Change, Diff, Origin, RegisteredTask, TaskLife};
use crate::engine::scheduler::{Begin, Event, Phase};
use crate::store::{Forget, StoreError};
use crate::task::{Task, TaskName, Trigger};

/// Why the daemon's tasks are being brought in line with the registry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Start,
    /// `new_catalogs` is whether the settings of a catalog have changed.
    Reload {
        new_catalogs: bool,
    },
    /// Another member of the cluster has changed a task through its API, or children come or go.
    Edit,
}

impl Daemon {
    /// `memories` has what the store knows of the tasks that are added.
    pub(super) fn apply_diff(
        &mut self,
        Diff { tasks, removed, .. }: Diff,
        mut memories: BTreeMap<TaskName, Memory>,
        cause: Cause,
    ) {
        // Removed tasks are disabled first, so that none takes a slot which a later step frees.
        for name in &removed {
            self.tell(Event::Disabled(name.clone()));
            let running = self.tasks.get(name).filter(|live| live.running.is_some());
            self.vacating.extend(running.map(|live| live.task.state_name().clone()));
        }
        let trigger = if cause == Cause::Start { Trigger::Start } else { Trigger::Reload };
        let mut beginnings = Vec::new();
        for (change, registration) in tasks {
            let (name, begin) = (registration.task.name.clone(), registration.begin(trigger));
            let begin = match change {
                Change::Added => {
                    self.add(
                        registration,
                        TaskLife::Active,
                        memories.remove(&name).unwrap_or_default(),
                    );
                    Some(begin)
                }
                Change::Redefined | Change::Adjusted => {
                    self.redefine(registration, change);
                    Some(Begin::Now(trigger))
                }
                Change::Unchanged => self.keep(registration, cause).then_some(begin),
            };
            beginnings.extend(begin.map(|begin| (name, begin)));
        }
        removed.iter().for_each(|name| self.mark_leaving(name, TaskLife::Dropped));
        // The registry's links leave out the tasks that are being created or are still running.
        if cause == Cause::Edit {
            self.relink();
        }
        self.begin_in_order(beginnings);
        self.release_parents();
    }

    /// The scheduler starts nothing for it until it hears that the task is enabled.
    pub(super) fn add(&mut self, registration: RegisteredTask, life: TaskLife, memory: Memory) {
        let (name, position) = (registration.task.name.clone(), self.next_position());
        let live = Live::new(registration, life, position, memory, self);
        self.tasks.insert(name.clone(), live);
        self.configure(&name);
    }

    fn redefine(&mut self, registration: RegisteredTask, change: Change) {
        let (name, position) = (registration.task.name.clone(), self.next_position());
        let Some(live) = self.tasks.get_mut(&name) else { return };
        if live.life.is_leaving() {
            self.vacating.remove(live.task.state_name());
        }
        (live.life, live.position) = (TaskLife::Active, position);
        live.register(registration);
        live.watch(&self.engine, &self.handle);
        // The new definition may need other locks, or belong with another member.
        if change == Change::Redefined && self.engine.config.cluster.is_some() {
            self.give_up(&name);
        }
        self.configure(&name);
    }

    /// Returns whether the task is to compare itself with its last apply now.
    fn keep(&mut self, mut registration: RegisteredTask, cause: Cause) -> bool {
        let (name, position) = (registration.task.name.clone(), self.next_position());
        let Some(live) = self.tasks.get_mut(&name) else { return false };
        live.position = position;
        if cause == Cause::Edit {
            // A cluster reads a task's module again if it meets another copy of the task.
            registration.task = live.task.clone();
        }
        live.register(registration);
        let Cause::Reload { new_catalogs } = cause else { return false };
        if new_catalogs {
            live.watch(&self.engine, &self.handle);
        }
        // It keeps to its buffer period, its back-off and its schedule.
        let waits = live.task.schedule.is_some()
            || matches!(
                self.scheduler.phase(&name),
                Some(Phase::Buffering | Phase::Retrying { .. })
            );
        self.configure(&name);
        !waits
    }

    fn next_position(&mut self) -> usize {
        self.added += 1;
        self.added
    }

    /// The task goes at once, or when its run ends.
    pub(super) fn dismiss(&mut self, name: &TaskName) {
        let is_configured = self.engine.config.tasks.iter().any(|task| task.name == *name);
        if is_configured && self.engine.config.cluster.is_none() {
            self.deleted.insert(name.to_string());
        }
        self.forget_recovered(name);
        self.mark_leaving(name, TaskLife::Deleted);
        self.drop_orphan(name);
    }

    fn mark_leaving(&mut self, name: &TaskName, life: TaskLife) {
        let Some(live) = self.tasks.get_mut(name) else { return };
        if live.life != TaskLife::Deleted {
            live.life = life;
            live.waiters.clear();
            self.tell(Event::Disabled(name.clone()));
            self.remove_if_idle(name);
        }
    }

    /// Removes the task if it is leaving and no longer runs.
    pub(super) fn remove_if_idle(&mut self, name: &TaskName) {
        let Some(live) = self.tasks.get(name).filter(|live| live.life.is_leaving()) else { return };
        if self.scheduler.phase(name) == Some(Phase::Running) {
            return;
        }
        let (engine, task, origin) = (self.engine.clone(), live.task.clone(), live.origin);
        // In a cluster, a task that is dropped here may be another member's.
        if let Some(hold) = live.hold.clone().filter(|_| self.is_own(name)) {
            let (runner, task) = (engine.runner.clone(), task.clone());
            engine.runner.notifications.spawn(async move {
                if let Err(error) = runner.discard_saved(&task, Some(&hold.plan)).await {
                    tracing::error!(task_name = %task.name, %error, "cannot discard the task's saved plan");
                }
            });
        }
        if live.life == TaskLife::Dropped {
            return self.remove(name);
        }
        // Its name is free only once the store has forgotten its last run too.
        self.tell(Event::Removed(name.clone()));
        let (task_name, daemon) = (name.clone(), self.handle());
        tokio::spawn(async move {
            match forget(&engine, &task, origin).await {
                Ok(()) => tracing::info!(%task_name, "task deleted"),
                Err(error) => tracing::error!(%task_name, %error, "cannot forget the task's runs"),
            }
            daemon.send(move |daemon| daemon.remove(&task_name))
        });
    }

    pub(super) fn remove(&mut self, name: &TaskName) {
        let Some(live) = self.tasks.remove(name) else { return };
        self.tell(Event::Removed(name.clone()));
        // A child may be called for again, or have been recorded by its last run. And any task's name
        // may be one that a child was refused.
        if live.origin == Origin::Generated
            || self.tasks.values().any(|it| !it.generation.refusals.is_empty())
        {
            self.generate_soon();
        }
        let state = live.task.state_name();
        if self.vacating.remove(state) {
            let successors = self.tasks.values().filter(|it| it.task.state_name() == state);
            Vec::from_iter(successors.map(|it| it.task.name.clone()))
                .iter()
                .for_each(|it| self.observe(it));
        }
        // The tasks whose outputs it took may no longer have to export them.
        let sources = live.task.output_sources();
        let exports = |name| self.tasks.get(name).is_some_and(|it| it.task.links.exports_outputs);
        if sources.iter().any(exports) {
            self.relink_soon();
        }
    }
}

/// Takes a task that was deleted through the API out of the store.
pub async fn forget(engine: &Engine, task: &Task, origin: Origin) -> Result<(), StoreError> {
    let (store, name) = (&engine.runner.store, &task.name);
    if origin != Origin::File {
        store.forget(name, Forget::All).await?;
        engine.runner.remove_state_copy(task);
    }
    // A created task can have the name of a configured one that was deleted, and that stays deleted.
    if origin == Origin::File || engine.config.tasks.iter().any(|task| task.name == *name) {
        store.forget(name, Forget::History).await?;
    }
    Ok(())
}
