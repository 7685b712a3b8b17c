//! Compares a task and its state with what was last applied, before any plan is made.
//!
//! A *fault* holds a run whatever its plan says, since even an empty plan would have tfsync forget
//! what it expected. A *suspicion* only has the run planned first, and says what to look for.

use std::fmt;

use crate::engine::registry::Orphan;
use crate::task::{
    AppliedDefinition, DaemonIdentity, Digest, ExpectedState, ForEach, HeldFault, Inputs,
    Signature, StateMismatch, StateSummary, Task, TaskName,
};
use crate::words;

/// All that is known of a task's state.
#[derive(Clone, Copy)]
pub struct StateEvidence<'a> {
    pub found: Option<&'a StateSummary>,
    pub expected: Option<&'a ExpectedState>,
    /// Whether this machine has a copy of the expected state.
    pub has_copy: bool,
    /// The signature of the run. A machine has none, since nothing but its state is checked.
    pub signature: Option<&'a Signature>,
    pub recorded: Option<&'a AppliedDefinition>,
    /// Whether the daemon that signed the state is running on this machine.
    pub is_signer_running: bool,
    pub orphans: &'a [Orphan],
    /// If its `moved_from` names no state: those in its backend that no known task has.
    pub unclaimed: &'a [(TaskName, StateSummary)],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assessment {
    pub fault: Option<StateFault>,
    pub suspicion: Option<Suspicion>,
    /// Whether only a plan can show that the task's slices stay apart.
    pub needs_plan: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StateFault {
    /// What was expected and what was found.
    pub finding: String,
    ways_out: String,
    /// Whether to put this machine's copy back would mend it.
    pub can_restore: bool,
    /// Whether the task has no state, and never had one.
    pub is_new_task: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Suspicion {
    /// Another task signed the state, so the plan may change nothing that exists.
    OtherTask(String),
    /// Another deployment of the same task signed it, so the plan may not delete most of it.
    OtherDeployment(String),
    /// The task has been edited, and the edit may not delete most of its resources.
    Edit {
        parts: String,
        /// Whether its query asks for less, so that the edit is to blame for any instance that goes.
        asks_less: bool,
    },
    /// Nothing says which module made the state, so this one may not lack most of it.
    Unsigned,
}

pub fn assess(task: &Task, inputs: &Inputs, evidence: &StateEvidence) -> Assessment {
    let fault = mismatch(&task.name, evidence)
        .or_else(|| running_rival(&task.name, evidence))
        .or_else(|| forgotten_slices(evidence))
        .or_else(|| renamed(task, inputs, evidence))
        .or_else(|| misnamed(task, inputs, evidence));
    let found = evidence.found.filter(|found| fault.is_none() && found.may_have_resources());
    let suspicion = found
        .zip(evidence.signature)
        .and_then(|(found, own)| suspect(found, own, inputs, evidence));
    Assessment { fault, suspicion, needs_plan: false }
}

impl Assessment {
    /// That of a task, from those of its slices.
    pub fn of_slices<'a>(slices: impl Iterator<Item = (u32, &'a Self)> + Clone) -> Self {
        let faults = Vec::from_iter(
            slices.clone().filter_map(|(number, it)| Some((number, it.fault.as_ref()?))),
        );
        let fault = faults.first().map(|(_, first)| {
            let numbers = Vec::from_iter(faults.iter().map(|(number, _)| number.to_string()));
            let place = if faults.len() > 1 { "slices" } else { "slice" };
            let finding = format!("in {place} {}, {}", numbers.join(", "), first.finding);
            let can_restore = faults.iter().any(|(_, it)| it.can_restore);
            StateFault { finding, can_restore, ..StateFault::clone(first) }
        });
        let suspicions = slices.filter_map(|(_, it)| it.suspicion.as_ref());
        let suspicion =
            suspicions.min_by_key(|it| matches!(it, Suspicion::Edit { .. } | Suspicion::Unsigned));
        Self { fault, suspicion: suspicion.cloned(), needs_plan: false }
    }
}

/// Only the store can tell that a task has slices once `slice_size` is gone.
fn forgotten_slices(StateEvidence { found, signature, .. }: &StateEvidence) -> Option<StateFault> {
    let is_slice = found.and_then(|it| it.signature.as_ref()).is_some_and(|it| it.slice.is_some());
    (is_slice && signature.is_some_and(|own| own.slice.is_none())).then(|| StateFault {
        finding:
            "the task's state is the first of its slices, and the store knows of no others, so \
                  an apply could create again what those have"
                .to_owned(),
        ways_out: "put `slice_size` back; or approve if it has no other slice".to_owned(),
        can_restore: false,
        is_new_task: false,
    })
}

fn mismatch(name: &TaskName, evidence: &StateEvidence) -> Option<StateFault> {
    let StateEvidence { found, expected, has_copy, .. } = *evidence;
    let (expected, mismatch) = (expected?, expected?.mismatch(found)?);
    let (what, risk, approval) = match mismatch {
        StateMismatch::Gone => ("is gone", "create everything again", "start afresh"),
        StateMismatch::Older => (
            "is older than the one it left",
            "forget or repeat what was made since",
            "go on from the older state",
        ),
        StateMismatch::OtherLineage => (
            "has been replaced by another",
            "build twice, or destroy what is not its own",
            "go on from that state",
        ),
    };
    let left = expected.record.as_ref().filter(|it| !it.lineage.is_empty());
    let left =
        left.map_or("a state".to_owned(), |it| describe(&it.lineage, it.serial, it.resource_count));
    let found = found.map_or("none".to_owned(), |it| {
        describe(&it.lineage, it.serial, it.resources.as_ref().map(Vec::len))
    });
    let restore = has_copy
        .then(|| format!("`tfsync task restore {name}` puts this machine's copy back; or "));
    Some(StateFault {
        finding: format!(
            "the task was applied and its state {what}, so an apply could {risk}. Expected {left} \
             as of {:.0}, and found {found}",
            expected.time
        ),
        ways_out: format!(
            "{}restore the state yourself and use `tfsync task run {name}`; or approve to {approval}",
            restore.unwrap_or_default()
        ),
        can_restore: has_copy,
        is_new_task: false,
    })
}

fn describe(lineage: &str, serial: u64, resources: Option<usize>) -> String {
    let resources = resources.map(|count| format!(" with {}", words::count(count, "resource")));
    format!("serial {serial} of lineage {lineage}{}", resources.unwrap_or_default())
}

/// A daemon undoes the work of any other tfsync on its state, for as long as it runs.
fn running_rival(name: &TaskName, evidence: &StateEvidence) -> Option<StateFault> {
    let (own, signer) = (evidence.signature?, evidence.found?.signature.as_ref()?);
    let store = signer.daemon.as_ref()?.store;
    let is_other = own.daemon.as_ref().is_none_or(|own| own.store != store);
    (is_other && evidence.is_signer_running).then(|| StateFault {
        finding: foreign(signer) + ", which is still running",
        ways_out: ways_out_of_sharing(name),
        can_restore: false,
        is_new_task: false,
    })
}

fn renamed(task: &Task, inputs: &Inputs, evidence: &StateEvidence) -> Option<StateFault> {
    let StateEvidence { found, expected, recorded, orphans, .. } = *evidence;
    let is_new = expected.is_none() && recorded.is_none();
    let own = evidence
        .signature
        .filter(|_| is_new && !found.is_some_and(StateSummary::may_have_resources))?;
    let Orphan { task: old, .. } = orphans.iter().find(|orphan| {
        let theirs = &orphan.definition.signature;
        !orphan.has_successor
            && orphan.task.state_name() != task.state_name()
            && key_of(&orphan.task)
                .zip(key_of(task))
                .is_none_or(|(old, new)| old.0 != new.0 || old == new)
            && own.module.resembles(&theirs.module)
            && own.watches.overlaps(&theirs.watches, inputs)
    })?;
    let (old, old_name) = (&old.name, old.written_name());
    let if_renamed = match *old_name == task.name {
        true => "put its `for_each` back".to_owned(),
        false => format!("if it is that task renamed, give it `moved_from = \"{old_name}\"`"),
    };
    Some(StateFault {
        finding: format!(
            "the task is new, and has the module and the query of the removed task '{old}', whose \
             resources still exist, so an apply could create everything again"
        ),
        ways_out: format!(
            "{if_renamed}; or destroy the old \
             resources with `tfsync task delete -destroy {old}`; or approve to have both"
        ),
        can_restore: false,
        is_new_task: true,
    })
}

/// Without the store, only the other states can show that `moved_from` has the wrong name. A new
/// deployment of the same configuration has none of them, and goes on.
fn misnamed(task: &Task, inputs: &Inputs, evidence: &StateEvidence) -> Option<StateFault> {
    let (own, written) = (evidence.signature?, task.moved_from.as_ref()?);
    let is_like_it = |theirs: &Signature| {
        theirs.generated.as_ref().map(|it| (&it.by, &*it.key)) == key_of(task)
            && own.module.resembles(&theirs.module)
            && own.watches.overlaps(&theirs.watches, inputs)
    };
    let states = evidence.unclaimed.iter().filter(|(_, state)| state.may_have_resources());
    let signed = states.clone().find(|(_, it)| it.signature.as_ref().is_some_and(is_like_it));
    let mut unsigned = states.filter(|(_, it)| it.signature.is_none() && task.generated.is_none());
    let (other, _) = signed.or_else(|| unsigned.next())?;
    Some(StateFault {
        finding: format!(
            "no state has the name '{written}' that `moved_from` gives, while the state '{other}' \
             could be this task's, so an apply could create everything again"
        ),
        ways_out: "give `moved_from` the first name that the task ever had; or, to build it anew, \
                   take `moved_from` out or approve"
            .to_owned(),
        can_restore: false,
        is_new_task: true,
    })
}

/// Two children that are split in the same way have nothing in common, unless they have one key.
fn key_of(task: &Task) -> Option<(&ForEach, &str)> {
    task.generated.as_ref().map(|it| (&it.by, &*it.key))
}

fn suspect(
    found: &StateSummary,
    own: &Signature,
    inputs: &Inputs,
    StateEvidence { expected, recorded, .. }: &StateEvidence,
) -> Option<Suspicion> {
    let is_as_left = expected.is_some_and(|expected| expected.is_exactly(found));
    let (signed, remembered) = (found.signature.as_ref(), recorded.map(|it| &it.signature));
    let before = if is_as_left { remembered.or(signed) } else { signed.or(remembered) };
    let Some(before) = before else {
        // Only a plan on this machine says why it deletes a resource.
        return found.resources.is_some().then_some(Suspicion::Unsigned);
    };
    let parts = own.edits_since(before);
    // A task that has kept its name and its module all along has only been given another query.
    let has_stayed = recorded
        .is_some_and(|it| !it.is_orphaned && it.signature.watches == before.watches)
        && own.module.resembles(&before.module);
    let is_rival = !is_as_left
        && is_other_deployment(own.daemon.as_ref(), before.daemon.as_ref(), expected.is_some());
    if !has_stayed && !own.watches.overlaps(&before.watches, inputs)
        || is_rival && !parts.is_empty()
    {
        Some(Suspicion::OtherTask(foreign(before)))
    } else if is_rival {
        Some(Suspicion::OtherDeployment(foreign(before)))
    } else {
        let asks_less = !own.watches.has_all_of(&before.watches);
        (!parts.is_empty()).then(|| Suspicion::Edit { parts: parts.join(" and "), asks_less })
    }
}

/// A daemon whose directory is new at each start has a new store too, so another store alone shows
/// nothing. It takes another name as well, or an apply that came between two of this daemon's.
fn is_other_deployment(
    own: Option<&DaemonIdentity>,
    signer: Option<&DaemonIdentity>,
    has_applied_before: bool,
) -> bool {
    let Some((own, signer)) = own.zip(signer).filter(|(own, it)| own.store != it.store) else {
        return false;
    };
    has_applied_before || own.name.as_ref().zip(signer.name.as_ref()).is_some_and(|(a, b)| a != b)
}

fn foreign(signer: &Signature) -> String {
    format!("the state under this task's name is another's. It was last applied by {signer}")
}

pub fn ways_out_of_sharing(name: &TaskName) -> String {
    format!(
        "give this task another name than '{name}', or each deployment its own place in the \
         backend; or approve to take the state over"
    )
}

impl StateFault {
    pub fn as_held(&self) -> HeldFault {
        HeldFault { digest: Digest::of(&self.to_string()), can_restore: self.can_restore }
    }
}

impl fmt::Display for StateFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Ways out: {}", self.finding, self.ways_out)
    }
}

#[cfg(test)]
mod tests;
