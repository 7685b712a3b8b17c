//! The daemon's orphans. One is only listed, and has no place in the scheduler until a command
//! needs it: then its name is reserved as a new task's is, which in a cluster also takes its lock.

use std::sync::Arc;

use super::commands::{confirm, succeeded};
use super::memory::Memory;
use super::permit::RunPermit;
use super::{CommandError, Daemon, Handle, Inspection, TaskStatus};
use crate::driver::Intent;
use crate::engine::Phase;
use crate::engine::registry::{Orphan, TaskLife};
use crate::engine::runner::RunRequest;
use crate::engine::scheduler::{Begin, Event};
use crate::files::blocking;
use crate::store::Forget;
use crate::task::{Digest, Inputs, Task, TaskName, Trigger};

impl Handle {
    /// `None` unless a task of this name is listed as orphaned.
    pub(super) async fn orphan(&self, name: &TaskName) -> Result<Option<Orphan>, CommandError> {
        let name = name.clone();
        Ok(self.ask(move |daemon| daemon.listed_orphan(&name).cloned()).await?)
    }

    pub(super) async fn inspect_orphan(&self, orphan: Orphan) -> Result<Inspection, CommandError> {
        let (task, inputs) = self.to_destroy(&orphan).await?;
        let request = RunRequest::new(Arc::new(task), inputs, &self.engine().await?.stop.drain);
        self.plan(request, Intent::Destroy).await
    }

    pub(super) async fn forget_orphan(&self, orphan: Orphan) -> Result<(), CommandError> {
        let (task, inputs) = (Task::clone(&orphan.task), Inputs::default());
        self.with_orphan(task, inputs, async |permit| self.forget(permit).await).await
    }

    pub(super) async fn destroy_orphan(
        &self,
        orphan: Orphan,
        inspected: Option<Digest>,
    ) -> Result<(), CommandError> {
        self.must_not_be_frozen(&orphan.task, false).await?;
        let (task, inputs) = self.to_destroy(&orphan).await?;
        let destroy = async |mut permit: RunPermit| {
            confirm(&permit, inspected).await?;
            permit.runner.check_destroy(&permit.request).await?;
            let report = permit.runner.destroy(&permit.request).await;
            succeeded(&orphan.task.name, &permit.note(report))?;
            self.forget(permit).await
        };
        self.with_orphan(task, inputs, destroy).await
    }

    pub(super) async fn restore_orphan(&self, orphan: Orphan) -> Result<(), CommandError> {
        let (task, inputs) = self.to_destroy(&orphan).await?;
        let restore =
            async |permit: RunPermit| Ok(permit.runner.restore_state(&permit.request).await?);
        self.with_orphan(task, inputs, restore).await
    }

    /// Its inputs are those that it last had, since a module may fail to plan without them.
    async fn to_destroy(&self, orphan: &Orphan) -> Result<(Task, Inputs), CommandError> {
        let (engine, name) = (self.engine().await?, &orphan.task.name);
        let (rules, removed) = (engine.rules.clone(), orphan.clone());
        let task = blocking(move || removed.task_to_destroy(&rules)).await;
        let task = task.map_err(CommandError::Conflict)?;
        let task = self.ask(|daemon| daemon.make_room(task)).await?;
        let task = task.map_err(|error| CommandError::Conflict(error.to_string()))?;
        let store = &engine.runner.store;
        let record = store.last_apply(name, &store.revisions(name).await?).await?.unpack();
        Ok((task, Inputs::feeding(&orphan.definition.feeds).as_recorded(&record).inputs))
    }

    async fn with_orphan(
        &self,
        task: Task,
        inputs: Inputs,
        work: impl AsyncFnOnce(RunPermit) -> Result<(), CommandError>,
    ) -> Result<(), CommandError> {
        let name = task.name.clone();
        let reserve = |daemon: &mut Daemon| match daemon.listed_orphan(&task.name) {
            Some(_) if !daemon.tasks.contains_key(&task.name) => {
                Ok(daemon.add_unlisted(task, Memory::default()))
            }
            _ => {
                Err(CommandError::Conflict(format!("task '{}' is changing; try again", task.name)))
            }
        };
        self.ask(reserve).await??;
        let permit = async {
            self.wait_until_own(&name).await?;
            self.permit(&name).await
        };
        let result = match permit.await {
            Ok(mut permit) => {
                permit.request.inputs = inputs;
                work(permit).await
            }
            Err(error) => Err(error),
        };
        // Its permit was dropped before this message, so the task is idle.
        self.ask(move |daemon| daemon.remove(&name)).await?;
        result
    }

    async fn forget(&self, permit: RunPermit) -> Result<(), CommandError> {
        let (_edit, task) = (self.edits.lock().await, &permit.request.task);
        permit.runner.store.forget(&task.name, Forget::All).await?;
        permit.runner.remove_state_copy(task);
        tracing::info!(task_name = %task.name, "task deleted");
        let name = task.name.clone();
        Ok(self.ask(move |daemon| daemon.drop_orphan(&name)).await?)
    }
}

impl Daemon {
    pub(super) fn listed_orphans(&self) -> impl Iterator<Item = &Orphan> {
        self.engine.runner.orphans.iter().filter(|orphan| self.is_listed(orphan))
    }

    pub(super) fn listed_orphan(&self, name: &TaskName) -> Option<&Orphan> {
        let orphans = &self.engine.runner.orphans;
        let place = orphans.binary_search_by_key(&name, |orphan| &orphan.task.name).ok()?;
        Some(&orphans[place]).filter(|orphan| self.is_listed(orphan))
    }

    /// A task that was removed during a run is listed as itself until that run ends.
    fn is_listed(&self, orphan: &Orphan) -> bool {
        let live = self.tasks.get(&orphan.task.name);
        !orphan.has_successor && live.is_none_or(|live| live.life == TaskLife::Creating)
    }

    /// `task` has been created, and may go on with an orphan's state.
    pub(super) fn succeed_orphan(&mut self, task: &Task) {
        self.drop_orphan(&task.name);
        let is_its_own = |orphan: &Orphan| orphan.task.state_name() == task.state_name();
        if let Some(place) = self.engine.runner.orphans.iter().position(is_its_own) {
            Arc::make_mut(&mut self.engine.runner.orphans)[place].has_successor = true;
        }
    }

    pub(super) fn drop_orphan(&mut self, name: &TaskName) {
        let orphans = &mut self.engine.runner.orphans;
        if let Ok(place) = orphans.binary_search_by_key(&name, |orphan| &orphan.task.name) {
            Arc::make_mut(orphans).remove(place);
            self.check_state_holds();
        }
    }

    /// A task that was held because it looked like an orphan goes on once that is gone.
    pub(super) fn check_state_holds(&mut self) {
        let is_held = |hold: &Arc<crate::task::Hold>| hold.state_fault.is_some();
        let held = self.tasks.values().filter(|live| {
            live.life == TaskLife::Active
                && live.task.enabled
                && live.hold.as_ref().is_some_and(is_held)
        });
        for name in Vec::from_iter(held.map(|live| live.task.name.clone())) {
            self.tell(Event::Enabled(name, Begin::Now(Trigger::Reload)));
        }
        self.handle.activity.send_replace(());
    }
}

impl From<&Orphan> for TaskStatus {
    fn from(orphan: &Orphan) -> Self {
        Self {
            task: orphan.task.clone(),
            orphan: Some(Box::new(orphan.clone())),
            departure: None,
            rollout: None,
            refusals: Vec::new(),
            is_own: false,
            phase: Phase::Idle,
            stale: None,
            skipped: Arc::default(),
            retention: None,
            frozen: None,
            instances: None,
            pool: None,
            inputs_time: None,
            changed_at: None,
            progress: None,
            hold: None,
            drift: None,
            waiting_for: Vec::new(),
            waits_for_last_owner: false,
            starting: false,
            runs: Vec::new(),
        }
    }
}
