//! Decides whether a run may change infrastructure: for tasks and machines, and for every kind of
//! run. It does no I/O.
//!
//! Looking at the state and making a plan are costly, so `admit` asks for each only when its
//! decision depends on it, and the runner calls it again with that evidence. The runner applies
//! nothing without an `Admitted`, which only this module can make.

use std::sync::Arc;

use jiff::Timestamp;

use crate::driver::Consent;
use crate::task::{
    Applied, Digest, Hold, HookEvent, Inputs, Plan, Skipped, Task, TaskName, Trigger,
};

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
    pub state: StateCheck,
    /// The saved plan that was made for this run.
    pub plan: Option<&'a Plan>,
}

#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Converge(Trigger),
    /// A person has approved the plan of this hold.
    Approve(&'a Hold),
    Destroy,
}

/// How the task's state compares with what the last apply left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateCheck {
    Unchecked,
    /// Nothing is known to be wrong with it.
    Passed,
    /// The apply at this time left a state, which is now gone.
    Lost(Timestamp),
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
}

#[derive(Debug)]
pub enum Deferral {
    /// A plan for the same inputs is waiting for a person.
    Held(Arc<Hold>),
    /// A person has rejected the plan for the same inputs.
    Rejected,
    /// In a cluster, this member's lease on the task has run out.
    LeaseExpired,
}

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("task '{0}' is disabled; enable it first")]
    Disabled(TaskName),
    #[error("the task or its inputs have changed since the approved plan was made")]
    PlanOutdated,
    #[error(
        "the task's state is gone, so nothing would be destroyed; restore it, or delete the task without destroying"
    )]
    NoStateToDestroy,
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
    if !matches!(run.operation, Operation::Destroy)
        && let Err(denial) = require_enabled(run.task)
    {
        return Admission::Deny(denial);
    }
    match run.operation {
        // The person has seen what the guards objected to, so they are not asked again.
        Operation::Approve(hold) if hold.digest == hold_digest(run.task, run.desired) => {
            allow(ApplyMode::Saved(&hold.plan, Consent::Person))
        }
        Operation::Approve(_) => Admission::Deny(Denial::PlanOutdated),
        // Whoever asks for a destroy has the last word, so no guard applies.
        Operation::Destroy => match run.state {
            StateCheck::Unchecked => Admission::Needs(Evidence::State),
            StateCheck::Lost(_) => Admission::Deny(Denial::NoStateToDestroy),
            StateCheck::Passed => allow(ApplyMode::Destroy),
        },
        Operation::Converge(trigger) => {
            if let Some(deferral) = run.standing_hold(trigger) {
                return Admission::Defer(deferral);
            }
            match run.plan {
                _ if run.state == StateCheck::Unchecked => Admission::Needs(Evidence::State),
                None if run.must_be_planned() => Admission::Needs(Evidence::Plan),
                None => allow(ApplyMode::Direct),
                Some(plan) => match run.hold_reason(plan) {
                    Some(reason) => Admission::Hold(reason),
                    None => allow(ApplyMode::Saved(plan, Consent::Guards)),
                },
            }
        }
    }
}

/// The first rule of `admit`, for a command that is refused before it waits for a permit.
pub fn require_enabled(task: &Task) -> Result<(), Denial> {
    if task.enabled { Ok(()) } else { Err(Denial::Disabled(task.name.clone())) }
}

/// A hold stands for as long as this stays the same.
pub fn hold_digest(task: &Task, desired: Digest) -> Digest {
    Digest::of(&(desired, task.guard))
}

impl Candidate<'_> {
    /// Why `admit` would hold this plan. An inspection asks this too.
    pub fn hold_reason(&self, plan: &Plan) -> Option<String> {
        plan.changes_present.then(|| self.objection().or_else(|| self.objection_to(plan)))?
    }

    /// Whether `max_shrink_percent` has no number of instances to compare with.
    pub fn lacks_baseline(&self) -> bool {
        self.task.guard.max_shrink_percent.is_some() && self.applied.is_none()
    }

    fn standing_hold(&self, trigger: Trigger) -> Option<Deferral> {
        let hold = self.hold.filter(|hold| hold.digest == hold_digest(self.task, self.desired))?;
        match hold.rejected {
            true => (!trigger.is_asked_for()).then_some(Deferral::Rejected),
            // A run that is asked for plans again, since the state may have been restored. So does
            // a new owner, which does not have the plan.
            false => (!trigger.replans_hold()).then(|| Deferral::Held(hold.clone())),
        }
    }

    /// Whether a person, a guard or a hook must see the plan before it is applied.
    fn must_be_planned(&self) -> bool {
        self.objection().is_some()
            || self.task.guard.reads_plans()
            || self.lacks_baseline()
            || self.possible_loss().is_some()
            || self.task.hooks.iter().any(|hook| hook.event == HookEvent::BeforeApply)
    }

    /// What is known to be wrong with the run before any plan is made.
    fn objection(&self) -> Option<String> {
        if let StateCheck::Lost(time) = self.state {
            return Some(format!(
                "the task was applied at {time:.0} and its state is gone, so an apply would create \
                 everything again; restore the state and run the task, or approve to start afresh"
            ));
        }
        if let Some(entry) = self.inputs.skipped().iter().find(|entry| entry.blocks) {
            return Some(would_drop(entry));
        }
        let before = self.applied.map(|applied| applied.instances);
        self.task.guard.objects_to_count(self.inputs.instance_count(), before)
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

fn would_drop(entry: &Skipped) -> String {
    format!(
        "{entry}. What was last applied for it is not on record, so the run may drop it; correct \
         the entry, or approve to go on without it"
    )
}

#[cfg(test)]
mod tests;
