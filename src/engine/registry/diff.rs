//! What must change for a daemon to have the tasks that it should.

use std::collections::BTreeMap;

use super::{RegisteredTask, TaskLife};
use crate::task::{Task, TaskName};

#[derive(Default)]
pub struct Diff {
    /// The tasks that it should have, in their order.
    pub tasks: Vec<(Change, RegisteredTask)>,
    pub removed: Vec<TaskName>,
    /// Those that it should have, but that a command is creating or deleting just now.
    pub busy: Vec<TaskName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    /// Its definition differs.
    Redefined,
    /// It is the same task to a cluster, but is enabled, linked or placed differently here; or it
    /// was on its way out.
    Adjusted,
    Unchanged,
}

pub fn diff<'a>(
    current: impl IntoIterator<Item = (&'a Task, TaskLife)>,
    wanted: Vec<RegisteredTask>,
) -> Diff {
    let by_name = current.into_iter().map(|(task, life)| (&task.name, (task, life)));
    let (mut current, mut diff) = (BTreeMap::from_iter(by_name), Diff::default());
    for registration in wanted {
        let task = &*registration.task;
        let change = match current.remove(&task.name) {
            None => Change::Added,
            Some((_, TaskLife::Creating | TaskLife::Deleted)) => {
                diff.busy.push(task.name.clone());
                continue;
            }
            Some((old, TaskLife::Active)) if old == task => Change::Unchanged,
            Some((old, _)) if old.anywhere() == task.anywhere() => Change::Adjusted,
            Some(_) => Change::Redefined,
        };
        diff.tasks.push((change, registration));
    }
    let active = current.into_iter().filter(|(_, (_, life))| *life == TaskLife::Active);
    diff.removed.extend(active.map(|(name, _)| name.clone()));
    diff
}
