//! The stage that decides which entries may leave a task's inputs, and when a removed instance may
//! come back. It compares the catalog with the last apply, for each service on its own.
//!
//! *Protection* retains what looks like an accident: a service that loses all its instances, or a
//! catalog that has lost its data. *Damping* only makes single instances wait. Either way the entry
//! stays as it was last applied, and all else goes on.

mod history;
mod missing;
mod record;
mod retention;
mod returns;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

pub use self::history::Continuity;
pub use self::missing::{AppliedEntries, GoneEntries};
use self::missing::{Loss, Missing, Whereabouts};
pub use self::record::RemovalRecord;
use self::record::{Absence, Protection, Waiver};
use self::retention::Grounds;
pub use self::retention::Retention;
use super::spec::RemovalSpec;
use super::{Approval, Guard, Inputs, Variable, Watches};

/// Instances that go within this time of each other go in one step. A script that deregisters them
/// in a loop is then treated alike, however a catalog happens to batch its changes.
const STEP: Duration = Duration::from_secs(1);

/// A task's `removal` block, resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct RemovalPolicy {
    pub protect: bool,
    pub grace: Duration,
    pub delay: Duration,
    pub return_delay: Duration,
    pub max_percent: usize,
    pub window: Duration,
}

/// All that the stage decides from, besides the inputs and its own record.
#[derive(Clone, Copy)]
pub struct RemovalStage<'a> {
    pub policy: RemovalPolicy,
    pub guard: Guard,
    pub watches: &'a Watches,
    pub applied: &'a AppliedEntries,
    pub hidden: Option<&'a HiddenEntries>,
    pub now: Timestamp,
}

/// Applied entries that the catalog lacks, and cannot show to be gone.
#[derive(Debug)]
pub struct HiddenEntries {
    pub ids: BTreeSet<String>,
    pub reason: String,
}

/// What the stage has to say about the inputs that it gave.
#[derive(Clone, Debug, Default)]
pub struct RemovalFindings {
    pub retention: Option<Arc<Retention>>,
    /// Why a run that changes anything must wait for a person, where nothing can be retained.
    pub objection: Option<Arc<str>>,
    /// Whether every instance of the last apply is known to be there still.
    pub keeps_all_instances: bool,
    /// When the stage would next give other inputs, although the catalog stays the same.
    pub due: Option<Timestamp>,
}

/// An entry that stays although the catalog does not offer it.
struct Kept<'a> {
    entry: &'a Missing<'a>,
    /// `None` for one that is only damped.
    grounds: Option<Grounds>,
    until: Option<Timestamp>,
}

impl RemovalPolicy {
    pub const DEFAULT: Self = Self {
        protect: true,
        grace: Duration::from_secs(600),
        delay: Duration::ZERO,
        return_delay: Duration::ZERO,
        max_percent: 100,
        window: Duration::from_secs(600),
    };

    pub fn overridden_by(self, spec: RemovalSpec) -> Self {
        Self {
            protect: spec.protect.unwrap_or(self.protect),
            grace: spec.grace.unwrap_or(self.grace),
            delay: spec.delay.unwrap_or(self.delay),
            return_delay: spec.return_delay.unwrap_or(self.return_delay),
            max_percent: spec.max_percent.unwrap_or(self.max_percent),
            window: spec.window.unwrap_or(self.window),
        }
    }
}

impl RemovalStage<'_> {
    pub fn apply(&self, mut inputs: Inputs, record: &mut RemovalRecord) -> Inputs {
        self.follow_history(&inputs, record);
        let next_return = self.delay_returns(&mut inputs, record);
        let mut losses = self.applied.losses(&inputs, self.watches);
        losses.iter_mut().for_each(|loss| loss.is_by_edit &= !has_another_cause(loss, record));
        let unrecorded = self.applied.lost_unrecorded(&inputs);
        record.note_absences(&losses, &unrecorded, self.now);
        record.forget_peaks(self.policy.window, self.now);

        let (mut protected, mut damped) = (Vec::new(), Vec::new());
        for loss in losses.iter().filter(|loss| !loss.is_by_edit) {
            let is_free = |it: &&Missing| {
                it.whereabouts != Whereabouts::Maintenance
                    && record.absence(it).waiver != Waiver::All
            };
            let mut leaving = Vec::from_iter(loss.entries.iter().filter(is_free));
            let retained = self.protect(loss, &leaving, record);
            let ids = BTreeSet::from_iter(retained.iter().map(|it| &it.entry.id));
            leaving.retain(|it| !ids.contains(&it.id));
            damped.extend(self.damp(loss, leaving, retained.len(), record));
            protected.extend(retained);
        }
        let mut objection = self.objection_to_edit(&inputs, &losses);
        match self.objection_to_loss(&unrecorded, &inputs, record) {
            Some(reason) => objection = objection.or(Some(reason)),
            None => record.end_breaks_but(protected.iter().filter_map(Kept::broken_source)),
        }
        if self.is_for_the_guard(&inputs, &protected, &damped) {
            let reason = Retention::of(&std::mem::take(&mut protected), record);
            objection = objection.or(reason.map(|it| it.reason));
        }
        let kept = Vec::from_iter(protected.into_iter().chain(damped));
        let instances = |it: &&Loss| it.variable == Variable::Services;
        let lost: usize = losses.iter().filter(instances).map(|it| it.entries.len()).sum();
        let findings = RemovalFindings {
            retention: Retention::of(&kept, record).map(Arc::new),
            objection: objection.map(Arc::from),
            keeps_all_instances: self.applied.is_whole() && lost == instance_count(&kept),
            due: kept.iter().filter_map(|it| it.until).chain(next_return).min(),
        };
        inputs.put_back(kept.iter().map(|it| it.entry));
        Inputs { findings, ..inputs }
    }

    /// Those of `leaving` that are retained.
    fn protect<'a>(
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

    /// Those of `leaving` that wait for `delay`, or for room within `max_percent`. The others go.
    fn damp<'a>(
        &self,
        loss: &Loss,
        mut leaving: Vec<&'a Missing<'a>>,
        retained: usize,
        record: &mut RemovalRecord,
    ) -> Vec<Kept<'a>> {
        let RemovalPolicy { delay, return_delay, max_percent, window, .. } = self.policy;
        let Some(service) = &loss.service else { return Vec::new() };
        let mut kept = Vec::new();
        leaving.retain(|entry| {
            let absence = record.absence(entry);
            let until = after(absence.since, delay);
            let waits = absence.waiver == Waiver::None && self.now < until;
            kept.extend(waits.then_some(Kept { entry, grounds: None, until: Some(until) }));
            !waits
        });
        if max_percent < 100 && !leaving.is_empty() {
            let (peak, since) = record.peak(&service.id, service.applied, self.now);
            // One may always go, or a pool of one could never end.
            let may_go = (peak * max_percent / 100).max(usize::from(max_percent > 0));
            let staying = service.taken + retained + kept.len();
            let lacking = peak.saturating_sub(may_go).saturating_sub(staying);
            // Those that went last are the likeliest to come back.
            leaving.sort_by_key(|entry| record.absence(entry).since);
            let last = leaving.split_off(leaving.len().saturating_sub(lacking));
            if !leaving.is_empty() {
                record.note_peak(&service.id, service.applied, self.now);
            }
            let until = (max_percent > 0).then(|| after(since, window));
            let grounds = Some(Grounds::TooFast(max_percent));
            kept.extend(last.into_iter().map(|entry| Kept {
                entry,
                grounds: grounds.clone(),
                until,
            }));
        }
        for entry in leaving {
            record.absence_mut(entry).is_let_go = true;
            if !return_delay.is_zero() {
                record.note_removal(entry, self.now);
            }
        }
        kept
    }

    /// Whether the task's own guard would hold the loss of `protected`. A person who has set one
    /// expects a hold with its plan. Only a plan could tell for sure, so such a run is held anyway.
    fn is_for_the_guard(&self, inputs: &Inputs, protected: &[Kept], damped: &[Kept]) -> bool {
        let (now, before) = (inputs.instance_count() + damped.len(), self.applied.instance_count());
        let counts = instance_count(protected) > 0;
        let is_hidden = |it: &Kept| matches!(it.grounds, Some(Grounds::Hidden(_)));
        !protected.is_empty()
            && !protected.iter().any(is_hidden)
            && (self.guard.approval != Approval::Never
                || self.guard.max_destroy.is_some_and(|max| protected.len() > max)
                || counts && self.guard.objects_to_count(now, Some(before)).is_some())
    }

    fn objection_to_edit(&self, inputs: &Inputs, losses: &[Loss]) -> Option<String> {
        let is_emptied = |it: &&Loss| it.is_by_edit && inputs.is_emptied(it.variable);
        let loss = losses.iter().filter(|_| self.policy.protect).find(is_emptied)?;
        Some(format!(
            "the task's query changed, and now finds nothing for `{}`. Ways out: correct its \
             names, namespace or datacenter, and reload; or approve",
            loss.variable.name()
        ))
    }

    /// Entries that would be retained, were their values on record.
    fn objection_to_loss(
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
fn has_another_cause(loss: &Loss, record: &RemovalRecord) -> bool {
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

impl Kept<'_> {
    fn broken_source(&self) -> Option<&str> {
        (self.grounds == Some(Grounds::Broken)).then_some(&self.entry.source)
    }
}

fn instance_count(kept: &[Kept]) -> usize {
    kept.iter().filter(|it| it.entry.instance().is_some()).count()
}

fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}
