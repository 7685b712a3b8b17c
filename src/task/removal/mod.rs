//! The stage that decides which entries may leave a task's inputs, and when a removed instance may
//! come back. It compares the catalog with the last apply, for each service on its own.
//!
//! *Protection* retains what looks like an accident: a service that loses all its instances, or a
//! catalog that has lost its data. *Damping* only makes single instances wait. Either way the entry
//! stays as it was last applied, and all else goes on.

mod damping;
mod history;
mod missing;
mod protection;
mod record;
mod retention;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

pub use self::history::Continuity;
pub use self::missing::{AppliedEntries, GoneEntries};
use self::missing::{Loss, Missing, Whereabouts};
use self::protection::has_another_cause;
pub use self::record::RemovalRecord;
use self::record::Waiver;
use self::retention::Grounds;
pub use self::retention::Retention;
use super::spec::RemovalSpec;
use super::{Guard, Inputs, Variable, WaitingChanges, Watches};

/// A task's `removal` block, resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct RemovalPolicy {
    pub protect: bool,
    pub grace: Duration,
    pub delay: Duration,
    pub return_delay: Duration,
    pub max_percent: usize,
    pub window: Duration,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destroy_after: Option<Duration>,
}

/// All that the stage decides from, besides the inputs and its own record.
#[derive(Clone, Copy)]
pub struct RemovalStage<'a> {
    pub policy: RemovalPolicy,
    pub guard: Guard,
    pub watches: &'a Watches,
    /// A short digest of where the task's catalogs are. `None` for saved answers.
    pub locations: Option<u32>,
    pub applied: &'a AppliedEntries,
    pub hidden: Option<&'a HiddenEntries>,
    /// Whether a freeze keeps the entries that only an edit of the query would drop.
    pub ignores_edits: bool,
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
    /// What a freeze keeps from being applied.
    pub frozen: Arc<WaitingChanges>,
    /// The applied instances that the catalog does not offer, by their keys.
    pub absent: Arc<HashMap<String, Absent>>,
}

#[derive(Debug)]
pub struct Absent {
    pub fate: AbsentFate,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
}

#[derive(Debug)]
pub enum AbsentFate {
    Leaving,
    Damped,
    Retained,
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
        destroy_after: None,
    };

    pub fn overridden_by(self, spec: RemovalSpec) -> Self {
        Self {
            protect: spec.protect.unwrap_or(self.protect),
            grace: spec.grace.unwrap_or(self.grace),
            delay: spec.delay.unwrap_or(self.delay),
            return_delay: spec.return_delay.unwrap_or(self.return_delay),
            max_percent: spec.max_percent.unwrap_or(self.max_percent),
            window: spec.window.unwrap_or(self.window),
            destroy_after: spec.destroy_after.or(self.destroy_after),
        }
    }
}

impl RemovalStage<'_> {
    pub fn apply(&self, mut inputs: Inputs, record: &mut RemovalRecord) -> Inputs {
        self.follow_history(&inputs, record);
        let next_return = self.delay_returns(&mut inputs, record);
        let mut losses = self.applied.losses(&inputs, self.watches);
        self.follow_locations(&losses, record);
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
        let mut objection = None;
        if self.ignores_edits {
            let dropped =
                losses.iter().filter(|loss| loss.is_by_edit).flat_map(|loss| &loss.entries);
            damped.extend(dropped.map(|entry| Kept { entry, grounds: None, until: None }));
        } else {
            objection = self.objection_to_edit(&inputs, &losses);
        }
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
            frozen: Arc::default(),
            absent: Arc::new(absent(&losses, &kept, record)),
        };
        inputs.put_back(kept.iter().map(|it| it.entry));
        Inputs { findings, ..inputs }
    }
}

impl Kept<'_> {
    fn broken_source(&self) -> Option<&str> {
        (self.grounds == Some(Grounds::Broken)).then_some(&self.entry.source)
    }
}

fn absent(losses: &[Loss], kept: &[Kept], record: &RemovalRecord) -> HashMap<String, Absent> {
    let lost = losses.iter().flat_map(|it| &it.entries).map(|it| (it, AbsentFate::Leaving, None));
    let fate =
        |it: &Kept| if it.grounds.is_some() { AbsentFate::Retained } else { AbsentFate::Damped };
    let all = lost.chain(kept.iter().map(|it| (it.entry, fate(it), it.until)));
    let absent = |(entry, fate, until): (&Missing, _, _)| {
        let since = record.known_absence(&entry.id).filter(|_| entry.instance().is_some())?.since;
        Some((entry.full_key(), Absent { fate, since, until }))
    };
    all.filter_map(absent).collect()
}

fn instance_count(kept: &[Kept]) -> usize {
    kept.iter().filter(|it| it.entry.instance().is_some()).count()
}

fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}
