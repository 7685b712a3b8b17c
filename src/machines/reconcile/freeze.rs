//! Takes out of a set's plan what its freeze forbids.

use super::{MachineDecision, MachineStep, Machines, SetPlan};
use crate::task::{Freeze, Reason};

impl SetPlan {
    pub fn obey(&mut self, freeze: &Freeze, machines: &Machines) {
        let (allowed, put_off) = std::mem::take(&mut self.decisions).into_iter().partition(|it| {
            matches!(it, MachineDecision::Retire { reason, .. } if freeze.allows_removals() && is_death(*reason))
        });
        (self.decisions, self.frozen) = (allowed, Some((freeze.clone(), put_off)));
        for step in self.steps.extract_if(.., |step| !step.is_allowed_by(freeze, machines)) {
            self.waits.insert(step.machine().clone(), format!("its set is {}", freeze.describe()));
        }
    }
}

impl MachineStep {
    pub fn is_allowed_by(&self, freeze: &Freeze, machines: &Machines) -> bool {
        let is_dead = |id| machines.get(id).and_then(|it| it.reason).is_some_and(is_death);
        matches!(self, Self::Destroy(id) if freeze.allows_removals() && is_dead(id))
    }
}

fn is_death(reason: Reason) -> bool {
    matches!(reason, Reason::NodeLost | Reason::NeverJoined)
}
