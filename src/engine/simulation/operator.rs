//! The person who looks after a simulated daemon. They answer each hold that has a cause in the
//! history, and take any other hold for a fault of the engine.

use std::collections::{BTreeMap, BTreeSet};

use super::history::{Call, Definition, Name};
use crate::engine::daemon::TaskStatus;
use crate::task::Outcome;

#[derive(Default)]
pub struct OnCall {
    /// The services that each task has ever been defined with.
    services: BTreeMap<Name, BTreeSet<Name>>,
    /// The tasks whose state has been lost or rolled back, and not restored yet.
    pub damaged: BTreeSet<Name>,
}

impl OnCall {
    pub fn sees(&mut self, definition: &Definition) {
        self.services.entry(definition.name).or_default().insert(definition.service);
    }

    /// Whether the task's name has stood for tasks that have nothing to do with each other.
    fn has_reused(&self, task: Name) -> bool {
        self.services.get(task).is_some_and(|services| services.len() > 1)
    }

    /// To approve a damaged state, or to have tfsync forget it, is a choice to build twice.
    pub fn would_ask(&self, call: &Call) -> bool {
        !matches!(call, Call::Approve(task) | Call::Delete(task) if self.damaged.contains(task))
    }

    /// What to do about a task at rest that no guard of its own objects to.
    pub fn answer(&self, task: Name, status: &TaskStatus) -> Result<Option<Call>, String> {
        let Some(hold) = &status.hold else {
            let is_rejected = status
                .runs
                .first()
                .is_some_and(|run| matches!(run.outcome, Outcome::Rejected { .. }));
            return Ok(is_rejected.then_some(Call::Run(task)));
        };
        let has_cause = match hold.reason.as_str() {
            reason if reason.contains("moved_from") => self.services.len() > 1,
            reason => self.has_reused(task) && reason.contains("query changed"),
        };
        match has_cause {
            true => Ok(Some(Call::Approve(task))),
            false => Err(format!("task {task} is held without a cause: {}", hold.reason)),
        }
    }
}
