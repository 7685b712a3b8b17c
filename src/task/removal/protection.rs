//! Recognises the losses that look like an accident: those to retain, and those to hold a run for.

use std::time::Duration;

use jiff::Timestamp;

use super::missing::{Loss, Missing, Whereabouts};
use super::record::{Absence, Protection};
use super::retention::Grounds;
use super::{Kept, RemovalRecord, RemovalStage, after, instance_count};
use crate::task::{Approval, Inputs, Variable};

/// Instances that go within this time of each other go in one step. A script that deregisters them
/// in a loop is then treated alike, however a catalog happens to batch its changes.
const STEP: Duration = Duration::from_secs(1);

impl RemovalStage<'_> {
    /// Those of `leaving` that are retained.
    pub(super) fn protect<'a>(
        &self,
        loss: &Loss,
        leaving: &[&'a Missing<'a>],
        record: &mut RemovalRecord,
    ) -> Vec<Kept<'a>> {
        if !self.policy.protect {
            return Vec::new();
        }
        if loss.service.is_some() {
            mark_wipe(loss, leaving, record);
        }
        let hidden = |it: &Missing| self.hidden.filter(|hidden| hidden.ids.contains(&it.id));
        let end_of_break = record.break_in(&loss.source).map(|it| after(it, self.policy.grace));
        let judge = |entry: &&'a Missing<'a>| {
            let Absence { since, protection, .. } = record.absence(entry);
            let (grounds, until) = match (hidden(entry), end_of_break, *protection) {
                (Some(hidden), ..) => (Grounds::Hidden(hidden.reason.clone()), None),
                (_, Some(end), _) if self.now < end => (Grounds::Broken, Some(end)),
                (_, Some(end), _) if loss.is_total && *since < end => (Grounds::Broken, None),
                (.., Some(Protection::Failing)) if entry.whereabouts == Whereabouts::Failing => {
                    (Grounds::Failing, None)
                }
                (.., Some(Protection::Wiped(at))) => {
                    let end = Some(after(at, self.policy.grace)).filter(|end| self.now < *end)?;
                    (Grounds::Wiped, Some(end))
                }
                _ => return None,
            };
            Some(Kept { entry, grounds: Some(grounds), until })
        };
        leaving.iter().filter_map(judge).collect()
    }

    /// Whether the task's own guard would hold the loss of `protected`. A person who has set one
    /// expects a hold with its plan. Only a plan could tell for sure, so such a run is held anyway.
    pub(super) fn is_for_the_guard(
        &self,
        inputs: &Inputs,
        protected: &[Kept],
        damped: &[Kept],
    ) -> bool {
        let (now, before) = (inputs.instance_count() + damped.len(), self.applied.instance_count());
        let counts = instance_count(protected) > 0;
        let is_hidden = |it: &Kept| matches!(it.grounds, Some(Grounds::Hidden(_)));
        !protected.is_empty()
            && !protected.iter().any(is_hidden)
            && (self.guard.approval != Approval::Never
                || self.guard.max_destroy.is_some_and(|max| protected.len() > max)
                || counts && self.guard.objects_to_count(now, Some(before)).is_some())
    }

    pub(super) fn objection_to_edit(&self, inputs: &Inputs, losses: &[Loss]) -> Option<String> {
        let is_emptied = |it: &&Loss| it.is_by_edit && inputs.is_emptied(it.variable);
        let loss = losses.iter().filter(|_| self.policy.protect).find(is_emptied)?;
        Some(format!(
            "the task's query changed, and now finds nothing for `{}`. Ways out: correct its \
             names, namespace or datacenter, and reload; or approve",
            loss.variable.name()
        ))
    }

    /// Entries that would be retained, were their values on record.
    pub(super) fn objection_to_loss(
        &self,
        unrecorded: &[(Variable, String)],
        inputs: &Inputs,
        record: &RemovalRecord,
    ) -> Option<String> {
        let is_wiped = self.applied.instance_count() > 1 && inputs.is_emptied(Variable::Services);
        let is_accident = |(variable, id): &&(Variable, String)| {
            record.known_absence(id).is_some_and(|it| it.protection.is_some())
                || record.breaks.keys().any(|source| source.starts_with(variable.name()))
                || is_wiped && *variable == Variable::Services
        };
        let (_, id) = unrecorded.iter().filter(|_| self.policy.protect).find(is_accident)?;
        Some(format!(
            "the catalog has dropped entries in what looks like an accident, and some, such as {id:?}, \
             cannot be retained because their values are not on record. Ways out: mend the catalog; \
             or approve"
        ))
    }
}

/// Whether what the task still asks for is missing for a reason that its edit cannot be.
pub(super) fn has_another_cause(loss: &Loss, record: &RemovalRecord) -> bool {
    let is_explained = |it: &Missing| {
        it.whereabouts != Whereabouts::Gone || record.known_absence(&it.id).is_some()
    };
    loss.is_wanted
        && (record.break_in(&loss.source).is_some() || loss.entries.iter().all(is_explained))
}

/// Notes which instances have left a service empty by failing or going together. That outlasts
/// later changes, such as the end of a run that was under way, until the service has an instance.
fn mark_wipe(loss: &Loss, leaving: &[&Missing], record: &mut RemovalRecord) {
    let marks = Vec::from_iter(leaving.iter().filter_map(|it| record.absence(it).protection));
    let is_failing = |it: &&Missing| it.whereabouts == Whereabouts::Failing;
    let all_fail = leaving.iter().any(is_failing)
        && (loss.service.as_ref().is_some_and(|it| it.unfit > 1)
            || marks.contains(&Protection::Failing));
    let wiped = marks.iter().copied().find(|mark| *mark != Protection::Failing);
    let unmarked = leaving.iter().map(|it| record.absence(it)).filter(|it| it.protection.is_none());
    let times = Vec::from_iter(unmarked.map(|it| it.since));
    let latest = times.iter().copied().max().unwrap_or_default();
    let is_in_step = |since: Timestamp| after(since, STEP) >= latest;
    let is_wipe = times.iter().filter(|since| is_in_step(**since)).count() > 1;
    for entry in leaving {
        let absence = record.absence_mut(entry);
        absence.protection = match absence.protection {
            _ if !loss.is_total => None,
            _ if all_fail && is_failing(entry) => Some(Protection::Failing),
            None if !all_fail && is_in_step(absence.since) => {
                wiped.or(is_wipe.then_some(Protection::Wiped(latest)))
            }
            mark => mark,
        };
    }
}
