//! A set's `guard`. It counts machines, and holds decisions until a person approves exactly those.

use super::{DesiredSet, MachineDecision, SetPlan};
use crate::task::{Approval, Digest, Guard, Reason};

#[derive(Clone, Debug, PartialEq)]
pub struct HeldDecisions {
    /// A digest of the held decisions, so it is the same after a restart without being stored.
    pub id: String,
    pub reason: String,
    pub decisions: Vec<MachineDecision>,
}

/// Moves the decisions that must wait from the plan into its hold.
pub fn judge(target: &DesiredSet, members: usize, plan: &mut SetPlan) {
    let guard = target.set.guard;
    let Some(reason) = objection(guard, members, &plan.decisions) else { return };
    let waits =
        |decision: &MachineDecision| decision.retires() || guard.approval == Approval::Always;
    let decisions = Vec::from_iter(plan.decisions.iter().filter(|it| waits(it)).cloned());
    let mut id = Digest::of(&(&target.set.name, target.edition, &decisions, guard)).to_string();
    id.truncate(16);
    plan.is_approved = target.approved == Some(&id);
    if !plan.is_approved {
        plan.decisions.retain(|decision| !waits(decision));
        plan.hold = Some(HeldDecisions { id, reason, decisions });
    }
}

fn objection(guard: Guard, before: usize, decisions: &[MachineDecision]) -> Option<String> {
    let shrinks = |decision: &&MachineDecision| {
        matches!(decision, MachineDecision::Retire { reason: Reason::Surplus | Reason::Empty, .. })
    };
    let lost = decisions.iter().filter(shrinks).count();
    let retired = decisions.iter().filter(|decision| decision.retires()).count();
    let shrink = || format!("the set would go from {before} to {} machines", before - lost);
    let retire = || format!("{retired} of its machines would be retired");
    match guard {
        Guard { min_instances: Some(min), .. } if lost > 0 && before - lost < min => {
            Some(format!("{}, and min_instances is {min}", shrink()))
        }
        Guard { max_shrink_percent: Some(max), .. } if lost * 100 > before * max => {
            Some(format!("{}, and max_shrink_percent is {max}", shrink()))
        }
        Guard { max_destroy: Some(max), .. } if retired > max => {
            Some(format!("{}, and max_destroy is {max}", retire()))
        }
        Guard { approval: Approval::Destroy, .. } if retired > 0 => {
            Some(format!("{}, which needs approval", retire()))
        }
        Guard { approval: Approval::Always, .. } if !decisions.is_empty() => {
            Some("every change to this set needs approval".to_owned())
        }
        _ => None,
    }
}
