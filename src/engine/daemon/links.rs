//! Keeps the daemon's tasks in line with what they depend on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::ZonedDateTime;

use super::Daemon;
use crate::engine::pipeline::{MissingInput, Precedent};
use crate::engine::scheduler::{Begin, Event};
use crate::task::{Inputs, Links, Outputs, Task, TaskName};

impl Daemon {
    /// All that the task depends on, each after its own dependencies.
    pub(super) fn upstream(&self, name: &TaskName) -> Vec<Arc<Task>> {
        let names = self.tasks.get(name).into_iter().flat_map(|live| &live.task.links.upstream);
        let mut tasks: Vec<Arc<Task>> =
            names.filter_map(|name| Some(self.tasks.get(name)?.task.clone())).collect();
        tasks.sort_by_key(|task| task.links.depth());
        tasks
    }

    pub(super) fn dependents(&self, name: &TaskName) -> Vec<TaskName> {
        let tasks = self.tasks.values().map(|live| &live.task);
        tasks.filter(|task| task.depends_on.contains(name)).map(|task| task.name.clone()).collect()
    }

    /// Lets the enabled tasks run. A task holds back its dependents only once it is due, so it is
    /// made due before them.
    pub(super) fn begin_in_order(&mut self, mut beginnings: Vec<(TaskName, Begin)>) {
        beginnings.sort_by_key(|(name, _)| self.tasks[name].task.links.depth());
        for (name, begin) in beginnings {
            let task = &self.tasks[&name].task;
            if task.for_each.is_some() {
                self.observe_parent(&name);
            } else if task.enabled {
                self.tell(Event::Enabled(name, begin));
            }
        }
    }

    /// Works out the links again, after a task has come or gone. A task starts or stops exporting
    /// its outputs at its next run.
    pub(super) fn relink(&mut self) {
        for (name, links) in Links::of_each(self.tasks.values().map(|live| &*live.task)) {
            if let Some(live) = self.tasks.get_mut(&name).filter(|live| live.task.links != links) {
                Arc::make_mut(&mut live.task).links = links;
                self.configure(&name);
            }
        }
    }

    /// As `relink`, but once for all the tasks that go in one batch.
    pub(super) fn relink_soon(&mut self) {
        if !std::mem::replace(&mut self.will_relink, true) {
            _ = self.handle.send(|daemon| {
                daemon.will_relink = false;
                daemon.relink();
            });
        }
    }

    /// One change can wake a task and its dependencies, so the dependencies are observed first.
    pub(super) fn observe_in_order(&mut self, name: &TaskName) {
        for task in self.upstream(name) {
            self.observe(&task.name);
            let children = self.children(&task.name).map(|live| live.task.name.clone());
            Vec::from_iter(children).iter().for_each(|child| self.observe(child));
        }
        self.observe(name);
    }

    /// Dependencies that share this cron time are made due first, whichever timer fired first.
    pub(super) fn tick_in_order(&mut self, name: &TaskName, time: &ZonedDateTime) {
        let (just_before, time) = (time - Duration::from_secs(1), time.timestamp());
        let shares = |task: &&Arc<Task>| {
            let next = task.schedule.as_ref().and_then(|it| it.next_after(&just_before));
            next.is_some_and(|next| next.timestamp() == time)
        };
        for name in self.upstream(name).iter().filter(shares).map(|task| &task.name).chain([name]) {
            let live = self.tasks.get_mut(name);
            if live.is_some_and(|live| live.last_tick.replace(time) != Some(time)) {
                self.tell(Event::Tick(name.clone()));
            }
        }
    }

    pub(super) fn observe_dependents(&mut self, name: &TaskName) {
        if self.tasks.get(name).is_some_and(|live| live.task.links.exports_outputs) {
            self.dependents(name).iter().for_each(|dependent| self.observe_in_order(dependent));
        }
    }

    /// The outputs of the task's last apply, if it exports them.
    pub(super) fn outputs(&self, name: &TaskName) -> Option<Arc<Outputs>> {
        self.tasks.get(name)?.outputs.clone()
    }

    /// Only the task's owner knows what was applied, so no other member retains anything.
    pub(super) fn newest_inputs(&mut self, name: &TaskName) -> Result<Inputs, MissingInput> {
        let live = self.tasks.get(name).ok_or(MissingInput::Answer)?;
        let sources = live.task.output_sources().iter();
        let outputs = BTreeMap::from_iter(sources.map(|it| (it.clone(), self.outputs(it))));
        let outputs = |source: &TaskName| outputs.get(source)?.clone();
        let live = self.tasks.get_mut(name).ok_or(MissingInput::Answer)?;
        match live.ownership {
            Some(_) => live.pipeline.inputs(&live.precedent, &mut live.removals.record, outputs),
            None => live.pipeline.inputs(&Precedent::default(), &mut Default::default(), outputs),
        }
    }
}
