//! How tasks depend on each other.

use std::collections::{BTreeMap, BTreeSet};

use super::{Task, TaskName};

/// What follows for one task from the `depends_on` of them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links {
    /// All that it depends on, directly or not. It is among them itself only in a cycle.
    pub upstream: BTreeSet<TaskName>,
    /// Whether another task takes its outputs. Only then does its root module pass them on, since
    /// that is a change to its state.
    pub exports_outputs: bool,
}

impl Links {
    /// Greater than that of each task that it depends on, so it sorts them into a running order.
    pub fn depth(&self) -> usize {
        self.upstream.len()
    }

    pub fn of_each<'a>(tasks: impl IntoIterator<Item = &'a Task>) -> BTreeMap<TaskName, Self> {
        let tasks: BTreeMap<&TaskName, &Task> =
            tasks.into_iter().map(|task| (&task.name, task)).collect();
        let exporters: BTreeSet<&TaskName> =
            tasks.values().flat_map(|task| task.output_sources()).collect();
        let links = |task: &Task| {
            let (mut upstream, mut pending) = (BTreeSet::new(), Vec::from_iter(&task.depends_on));
            while let Some(name) = pending.pop() {
                if upstream.insert(name.clone()) {
                    pending.extend(tasks.get(name).into_iter().flat_map(|task| &task.depends_on));
                }
            }
            Self { upstream, exports_outputs: exporters.contains(&task.name) }
        };
        tasks.values().map(|task| (task.name.clone(), links(task))).collect()
    }
}
