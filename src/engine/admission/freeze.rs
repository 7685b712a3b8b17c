//! What a freeze lets through: nothing, or a run that is shown to do no more than remove instances.

use super::{Admission, Candidate, Deferral, Evidence, Operation};
use crate::task::{Changes, Plan};

/// How a run's inputs differ from those of the last apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputChange {
    Removal,
    /// It follows a removal that was let through, and failed.
    RemovalAgain,
    /// It follows an apply that was cut short, and that would have to be repeated first.
    RemovalAfterKill,
    Other,
}

const AFTER_KILL: &str = "an apply was cut short before the freeze, and must be repeated first";
const IN_DOUBT: &str =
    "the task has been edited or its state is in doubt, so more than they could change";
const NOT_ALONE: &str = "the run would change more than them, such as by undoing drift";

impl Candidate<'_> {
    /// `None` if no freeze stands in the run's way.
    pub(super) fn freeze_verdict(&self) -> Option<Admission<'static>> {
        let freeze = self.freeze.filter(|_| !matches!(self.operation, Operation::SecondPass))?;
        let defer =
            |obstacle| Some(Admission::Defer(Deferral::Frozen(Box::new(freeze.clone()), obstacle)));
        let needs = |evidence| Some(Admission::Needs(evidence));
        if !freeze.allows_removals()
            || matches!(self.operation, Operation::Destroy | Operation::Replay)
        {
            return defer(None);
        }
        let state = match (self.input_change, self.state) {
            (None, _) => return needs(Evidence::InputChange),
            (Some(InputChange::Other), _) => return defer(None),
            (Some(InputChange::RemovalAfterKill), _) => return defer(Some(AFTER_KILL)),
            (_, None) => return needs(Evidence::State),
            (_, Some(state)) => state,
        };
        if state.fault.is_some() || state.suspicion.is_some() {
            return defer(Some(IN_DOUBT));
        }
        if self.input_change == Some(InputChange::RemovalAgain)
            || matches!(self.operation, Operation::Approve(_))
        {
            return None;
        }
        match (self.plan, self.plan_of_edit) {
            (None, _) => needs(Evidence::Plan),
            (Some(plan), _) if only_deletes(plan) && self.inputs.outputs().is_empty() => None,
            (_, None) => needs(Evidence::PlanOfEdit),
            // With the inputs of the last apply nothing would change, so all that does is the removal's.
            (_, Some(Some(before))) if before.changes == Changes::default() => None,
            (_, Some(_)) => defer(Some(NOT_ALONE)),
        }
    }
}

fn only_deletes(plan: &Plan) -> bool {
    plan.changes.add + plan.changes.change == 0
}
