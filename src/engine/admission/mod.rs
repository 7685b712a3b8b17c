//! Decides whether a run may change infrastructure: for tasks and machines, and for every kind of
//! run. It does no I/O.
//!
//! Looking at the state and making a plan are costly, so `admit` asks for each only when its
//! decision depends on it, and the runner calls it again with that evidence. The runner applies
//! nothing without an `Admitted`, which only this module can make.

mod assessment;
mod freeze;

use std::sync::Arc;

use self::assessment::ways_out_of_sharing;
pub use self::assessment::{Assessment, StateEvidence, StateFault, Suspicion, assess};
pub use self::freeze::InputChange;
use crate::driver::Consent;
use crate::task::{
    Applied, Changes, Digest, Footprint, Freeze, Hold, HookEvent, Inputs, Plan, Skipped, Task,
    TaskName, Trigger,
};
use crate::words;

/// A run that asks to be admitted, with all that is known of it.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub operation: Operation<'a>,
    pub task: &'a Task,
    pub inputs: &'a Inputs,
    /// The digest of all that the run depends on.
    pub desired: Digest,
    /// Whether this process may still run the task.
    pub has_lease: bool,
    pub applied: Option<&'a Applied>,
    /// The hold that an earlier run left.
    pub hold: Option<&'a Arc<Hold>>,
    /// How the task and its state compare with what was last applied.
    pub state: Option<&'a Assessment>,
    /// The saved plan that was made for this run.
    pub plan: Option<&'a Plan>,
    /// The plan of the task as it is now with the inputs of its last apply, which shows what an
    /// edit alone would do. It is `Some(None)` if those inputs are not on record.
    pub plan_of_edit: Option<Option<&'a Plan>>,
    pub freeze: Option<&'a Freeze>,
    pub input_change: Option<InputChange>,
    /// What a removal that failed may have left half done.
    pub failed_removal: Option<&'a Footprint>,
}

#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Converge(Trigger),
    /// The inputs of an apply that was cut short. They have been admitted before.
    Replay,
    /// The rest of a run that has been admitted, and has taken instances out of one slice for another.
    SecondPass,
    /// A person has approved the plan of this hold.
    Approve(&'a Hold),
    Destroy,
}

#[derive(Debug)]
pub enum Admission<'a> {
    Allow(Admitted<'a>),
    /// Not now. The run changes nothing, and no person has to decide anything new.
    Defer(Deferral),
    /// The plan must wait for a person, for this reason.
    Hold(String),
    Deny(Denial),
    /// There is no decision without this.
    Needs(Evidence),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    State,
    Plan,
    /// A saved plan of which only the resources that it creates must be known. Nothing can hold it.
    Creations,
    PlanOfEdit,
    InputChange,
}

#[derive(Debug)]
pub enum Deferral {
    /// A plan for the same inputs is waiting for a person.
    Held(Arc<Hold>),
    /// A person has rejected the plan for the same inputs.
    Rejected,
    /// In a cluster, this member's lease on the task has run out.
    LeaseExpired,
    /// With the reason why removals wait too, if the freeze allows them.
    Frozen(Box<Freeze>, Option<&'static str>),
}

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("task '{0}' is disabled; enable it first")]
    Disabled(TaskName),
    #[error("the task or its inputs have changed since the approved plan was made")]
    PlanOutdated,
    #[error(
        "{0}. A destroy could miss the task's resources or hit another's, so restore its state, or \
         delete it without destroying"
    )]
    UnfitState(String),
    #[error(
        "the module has changed, and lacks most of what the state has, so a destroy would skip \
         what the module does to remove that; put its files back"
    )]
    ModuleAway,
}

/// The right to one apply.
#[derive(Debug)]
pub struct Admitted<'a>(ApplyMode<'a>);

#[derive(Clone, Copy, Debug)]
pub enum ApplyMode<'a> {
    /// Plan and apply in one step.
    Direct,
    /// Apply the saved plan, which this describes.
    Saved(&'a Plan, Consent),
    Destroy,
}

impl<'a> Admitted<'a> {
    pub fn into_mode(self) -> ApplyMode<'a> {
        self.0
    }
}

pub fn admit<'a>(run: &Candidate<'a>) -> Admission<'a> {
    let allow = |mode| match run.has_lease {
        true => Admission::Allow(Admitted(mode)),
        false => Admission::Defer(Deferral::LeaseExpired),
    };
    // A task is disabled before it is destroyed, so that nothing builds it again.
    if !matches!(run.operation, Operation::Destroy | Operation::Replay)
        && let Err(denial) = require_enabled(run.task)
    {
        return Admission::Deny(denial);
    }
    if let Some(deferral) = run.standing_hold() {
        return Admission::Defer(deferral);
    }
    if let Some(verdict) = run.freeze_verdict() {
        return verdict;
    }
    let Some(state) = run.state else { return Admission::Needs(Evidence::State) };
    match run.operation {
        // The person has seen what was objected to, so they are not asked again.
        Operation::Approve(hold) if run.is_planned_as(hold) => {
            allow(ApplyMode::Saved(&hold.plan, Consent::Person))
        }
        Operation::Approve(_) => Admission::Deny(Denial::PlanOutdated),
        // Whoever asks for a destroy has the last word, so no guard applies.
        Operation::Destroy => match (&state.fault, &state.suspicion) {
            (Some(StateFault { finding, is_new_task: false, .. }), _)
            | (_, Some(Suspicion::OtherTask(finding) | Suspicion::OtherDeployment(finding))) => {
                Admission::Deny(Denial::UnfitState(finding.clone()))
            }
            _ => allow(ApplyMode::Destroy),
        },
        Operation::Converge(_) | Operation::Replay | Operation::SecondPass => match run.plan {
            None if run.must_be_planned() => Admission::Needs(Evidence::Plan),
            None if state.needs_plan => Admission::Needs(Evidence::Creations),
            None => allow(ApplyMode::Direct),
            Some(plan) if run.only_puts_back(plan) => {
                allow(ApplyMode::Saved(plan, Consent::Guards))
            }
            Some(plan) if run.lacks_plan_of_edit(plan) => Admission::Needs(Evidence::PlanOfEdit),
            Some(plan) => match run.hold_reason(plan) {
                Some(reason) => Admission::Hold(reason),
                None => allow(ApplyMode::Saved(plan, Consent::Guards)),
            },
        },
    }
}

/// The first rule of `admit`, for a command that is refused before it waits for a permit.
pub fn require_enabled(task: &Task) -> Result<(), Denial> {
    if task.enabled { Ok(()) } else { Err(Denial::Disabled(task.name.clone())) }
}

/// `plan` is that of an ordinary apply, with a module that has changed since the last one. A module
/// that was rewritten would make something else; one whose files are away only deletes.
pub fn require_module(plan: &Plan) -> Result<(), Denial> {
    let is_away = is_most(plan.undeclared, plan) && plan.changes.add == 0;
    if is_away { Err(Denial::ModuleAway) } else { Ok(()) }
}

/// A hold stands for as long as this stays the same.
pub fn hold_digest(task: &Task, desired: Digest) -> Digest {
    Digest::of(&(desired, task.guard))
}

impl Candidate<'_> {
    /// Why `admit` would hold this plan. An inspection asks this too.
    pub fn hold_reason(&self, plan: &Plan) -> Option<String> {
        let of_changes = || self.objection().or_else(|| self.objection_to(plan));
        let of_inputs = || Some(self.inputs.findings().objection.as_deref()?.to_owned());
        let of_changes = || self.confirmed_suspicion(plan).or_else(of_changes).or_else(of_inputs);
        self.fault().map(ToString::to_string).or_else(|| plan.changes_present.then(of_changes)?)
    }

    /// Whether `hold_reason` cannot tell yet if an edit or the catalog is behind the plan's deletions.
    pub fn lacks_plan_of_edit(&self, plan: &Plan) -> bool {
        matches!(self.suspicion(), Some(Suspicion::Edit { asks_less: false, .. }))
            && self.plan_of_edit.is_none()
            && is_most(plan.deleted, plan)
            && !is_most(plan.undeclared, plan)
    }

    pub fn fault(&self) -> Option<&StateFault> {
        self.state?.fault.as_ref()
    }

    /// Whether `max_shrink_percent` has no number of instances to compare with.
    pub fn lacks_baseline(&self) -> bool {
        self.task.guard.max_shrink_percent.is_some() && self.applied.is_none()
    }

    /// The first pass has said that this would follow, so nobody is asked again.
    fn only_puts_back(&self, plan: &Plan) -> bool {
        let Changes { change, destroy, .. } = plan.changes;
        matches!(self.operation, Operation::SecondPass)
            && self.fault().is_none()
            && change + destroy == 0
    }

    fn suspicion(&self) -> Option<&Suspicion> {
        self.state?.suspicion.as_ref()
    }

    /// Whether the hold was made from all that this run has, and for what is wrong with its state now.
    fn is_planned_as(&self, hold: &Hold) -> bool {
        hold.digest == hold_digest(self.task, self.desired)
            && hold.state_fault == self.fault().map(StateFault::as_held)
    }

    fn standing_hold(&self) -> Option<Deferral> {
        let Operation::Converge(trigger) = self.operation else { return None };
        let hold = self.hold.filter(|hold| self.is_planned_as(hold))?;
        match hold.rejected {
            true => (!trigger.is_asked_for()).then_some(Deferral::Rejected),
            // A run that is asked for plans again. So does a new owner, which does not have the plan.
            false => (!trigger.replans_hold()).then(|| Deferral::Held(hold.clone())),
        }
    }

    /// Whether a person, a guard or a hook must see the plan before it is applied.
    fn must_be_planned(&self) -> bool {
        self.fault().is_some()
            || self.suspicion().is_some()
            || self.objection().is_some()
            || self.inputs.findings().objection.is_some()
            || self.task.guard.reads_plans()
            || self.lacks_baseline()
            || self.possible_loss().is_some()
            || self.task.hooks.iter().any(|hook| hook.event == HookEvent::BeforeApply)
    }

    /// What is known to be wrong with the run before any plan is made.
    fn objection(&self) -> Option<String> {
        if matches!(self.operation, Operation::Replay) {
            return None;
        }
        if let Some(entry) = self.inputs.skipped().iter().find(|entry| entry.blocks) {
            return Some(would_drop(entry));
        }
        // A pool that is too small must be able to grow.
        if self.inputs.findings().keeps_all_instances {
            return None;
        }
        let before = self.applied.map(|applied| applied.instances);
        self.task.guard.objects_to_count(self.inputs.instance_count(), before)
    }

    /// Why the plan bears out what was suspected of the task's state.
    fn confirmed_suspicion(&self, plan: &Plan) -> Option<String> {
        let Changes { add, change, destroy } = plan.changes;
        let shared =
            |finding| format!("{finding}. Ways out: {}", ways_out_of_sharing(&self.task.name));
        let deletes = || {
            let all = words::count(plan.resources.unwrap_or_default(), "resource");
            format!("the plan deletes {} of its {all} without replacing them", plan.deleted)
        };
        match self.suspicion()? {
            Suspicion::OtherTask(finding) => (change + destroy > 0).then(|| shared(finding)),
            Suspicion::OtherDeployment(finding) => is_most(plan.deleted, plan).then(|| shared(finding)),
            Suspicion::Unsigned => is_most(plan.undeclared, plan).then(|| {
                format!(
                    "the task's module lacks most of what its state has, and {}. Ways out: mend the \
                     module; or give the task another name, if the state is another's; or approve",
                    deletes()
                )
            }),
            Suspicion::Edit { parts, asks_less } => {
                // Without the plan of the edit alone, instances that came and went cancel out.
                let by_edit = match self.plan_of_edit.flatten() {
                    _ if *asks_less => plan.deleted,
                    Some(alone) => alone.deleted.min(plan.deleted),
                    None if parts == "module" && self.fits_instances(plan) => 0,
                    None => destroy.saturating_sub(add),
                };
                is_most(by_edit.max(plan.undeclared), plan).then(|| {
                    format!(
                        "the task's {parts} changed, and {}. Ways out: undo the edit, and tfsync \
                         plans again (after a reload, unless it is the module's); or approve",
                        deletes()
                    )
                })
            }
        }
    }

    /// Whether the plan leaves a resource for each instance, so that the catalog can explain it.
    fn fits_instances(&self, plan: &Plan) -> bool {
        let after = (plan.resources.unwrap_or_default() + plan.changes.add)
            .saturating_sub(plan.changes.destroy);
        (1..=after).contains(&self.inputs.instance_count())
    }

    /// What is wrong with a plan that changes something.
    fn objection_to(&self, plan: &Plan) -> Option<String> {
        let (guard, now) = (self.task.guard, self.inputs.instance_count());
        let by_plan = self.lacks_baseline().then(|| guard.objects_without_record(now, plan));
        let loss = self.possible_loss().filter(|_| plan.changes.change + plan.changes.destroy > 0);
        loss.map(would_drop).or(by_plan.flatten()).or_else(|| guard.objects_to_plan(plan.changes))
    }

    /// A skipped entry that the state may have, when no apply is on record to tell.
    fn possible_loss(&self) -> Option<&Skipped> {
        self.applied.is_none().then(|| self.inputs.lost_by_skipping()).flatten()
    }
}

/// Whether `count` is more than half of the resources that there are before the plan.
fn is_most(count: usize, plan: &Plan) -> bool {
    plan.resources.is_some_and(|all| count * 2 > all)
}

fn would_drop(entry: &Skipped) -> String {
    format!(
        "{entry}. What was last applied for it is not on record, so the run may drop it; correct \
         the entry, or approve to go on without it"
    )
}

#[cfg(test)]
mod tests;
