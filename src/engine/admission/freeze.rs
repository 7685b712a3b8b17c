//! What a freeze lets through: nothing, or a run that is shown to do no more than remove instances.

use super::{Admission, Candidate, Deferral, Evidence, Operation};
use crate::task::{Changes, Footprint, Plan};

/// How a run's inputs differ from those of the last apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputChange {
    Removal,
    /// It follows an apply that was cut short, and that would have to be repeated first.
    RemovalAfterKill,
    Other,
}

const AFTER_KILL: &str = "an apply was cut short before the freeze, and must be repeated first";
const IN_DOUBT: &str = "the task has been edited or its state is in doubt, so the run could change more than the removals";
const NOT_ALONE: &str = "the run would change more than the removals, such as by undoing drift";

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
        let plan = match self.operation {
            Operation::Approve(hold) => Some(&hold.plan),
            _ => self.plan,
        };
        match (plan, self.plan_of_edit) {
            (None, _) => needs(Evidence::Plan),
            (_, None) => needs(Evidence::PlanOfEdit),
            (Some(plan), Some(Some(without))) if self.is_removal_alone(plan, without) => None,
            (_, Some(_)) => defer(Some(NOT_ALONE)),
        }
    }

    /// `without` is the plan for the inputs of the last apply. What that changes is not the removal's doing.
    fn is_removal_alone(&self, plan: &Plan, without: &Plan) -> bool {
        if let (Some(own), Some(other)) = (&plan.footprint, &without.footprint) {
            return !own
                .shares_change_with(other, self.failed_removal.unwrap_or(&Footprint::default()));
        }
        let only_deletes = plan.changes.add + plan.changes.change == 0;
        without.changes == Changes::default() || only_deletes && without.changes.destroy == 0
    }
}
