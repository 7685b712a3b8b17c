//! What the stage remembers of a task between two looks at the catalog. It is stored, so that a
//! restart or a handover begins no wait anew and forgets none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::missing::{Loss, Missing};
use super::{RemovalPolicy, Retention, after};
use crate::task::Variable;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RemovalRecord {
    /// The applied entries that the catalog does not offer, by their ids.
    absences: BTreeMap<String, Absence>,
    /// The instances that were let go and would have to wait for `return_delay`, by their keys.
    pub(super) removed: BTreeMap<String, RemovedInstance>,
    /// For each service that has shrunk within `window`, its sizes, and when it last had each.
    peaks: BTreeMap<String, BTreeMap<usize, Timestamp>>,
    /// When a catalog's history broke, for as long as anything is retained for that.
    pub(super) breaks: BTreeMap<String, Timestamp>,
    /// When any of the task's catalogs last lost its data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_break: Option<Timestamp>,
    /// Since when the catalogs have had nothing for a generated task.
    #[serde(skip_serializing_if = "Option::is_none")]
    gone_since: Option<Timestamp>,
    /// How far the task has come in each catalog's history.
    pub(super) positions: BTreeMap<String, u64>,
    /// A short digest of the queries that `positions` are of.
    pub(super) queries: u32,
    /// A short digest of where the task's catalogs last were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) locations: Option<u32>,
    /// The latest break of each answer's reader. It is `None` until these readers have answered.
    #[serde(skip)]
    pub(super) seen_breaks: Option<Vec<Option<Timestamp>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Absence {
    pub since: Timestamp,
    service: Option<String>,
    pub protection: Option<Protection>,
    pub waiver: Waiver,
    /// Whether the stage last found no reason to keep it.
    #[serde(skip)]
    pub is_let_go: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Protection {
    /// All of its service's instances failed their checks.
    Failing,
    /// It went with the last of its service's instances, at this time.
    Wiped(Timestamp),
}

/// What an entry need not wait for, since a person has said so or a run has begun to remove it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Waiver {
    None,
    Delay,
    All,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RemovedInstance {
    pub service: String,
    pub left_at: Timestamp,
    pub back_since: Option<Timestamp>,
}

impl RemovalRecord {
    /// Ends `delay` and `return_delay` for the instances that wait now: all, or those of one service.
    pub fn skip_delays(&mut self, service: Option<&str>) {
        let is_meant = |name: &str| service.is_none_or(|it| it.eq_ignore_ascii_case(name));
        for absence in self.absences.values_mut() {
            if absence.service.as_deref().is_some_and(is_meant) {
                absence.waiver = absence.waiver.max(Waiver::Delay);
            }
        }
        self.removed.retain(|_, it| it.back_since.is_none() || !is_meant(&it.service));
    }

    /// A run has begun with the stage's last inputs. What that removes is a step of its own, however
    /// soon the next instance goes.
    pub fn note_run(&mut self) {
        let leaving = self.absences.values_mut().filter(|it| it.is_let_go);
        leaving.for_each(|it| it.waiver = Waiver::All);
    }

    /// Lets go all that is retained.
    pub fn release(&mut self, retention: &Retention) {
        for id in &retention.ids {
            self.absences.entry(id.clone()).and_modify(|it| it.waiver = Waiver::All);
        }
    }

    pub fn note_presence(&mut self, is_gone: bool, now: Timestamp) {
        self.gone_since = self.gone_since.or(Some(now)).filter(|_| is_gone);
    }

    pub fn gone_since(&self) -> Option<Timestamp> {
        self.gone_since
    }

    /// When a generated task is to be destroyed. That is never if its services went with a loss of
    /// the catalog's data, or were gone by then and so cannot be seen to have come back.
    pub fn destroy_at(&self, policy: RemovalPolicy) -> Option<Timestamp> {
        let is_sure =
            |since: &Timestamp| self.last_break.is_none_or(|it| after(it, policy.grace) < *since);
        Some(after(self.gone_since.filter(is_sure)?, policy.destroy_after?))
    }

    /// To be called when the answers come from other readers than before.
    pub fn change_readers(&mut self) {
        self.seen_breaks = None;
    }

    /// The record as it is stored. `None` if there is nothing to remember.
    pub fn stored(&self) -> Option<Self> {
        Some(Self { seen_breaks: None, ..self.clone() }).filter(|it| *it != Self::default())
    }

    /// Whether a catalog has gone back or moved since `earlier`. That must be stored at once, or a
    /// restart would take it for a new break.
    pub fn has_diverged(&self, earlier: &Self) -> bool {
        self.locations != earlier.locations
            || self.positions.iter().any(|(source, now)| earlier.positions.get(source) > Some(now))
    }

    /// `unrecorded` are missing too. They keep the absences that they have, and get no new ones.
    pub(super) fn note_absences(
        &mut self,
        losses: &[Loss],
        unrecorded: &[(Variable, String)],
        now: Timestamp,
    ) {
        let mut known = std::mem::take(&mut self.absences);
        self.absences.extend(unrecorded.iter().filter_map(|(_, id)| known.remove_entry(id)));
        for entry in losses.iter().filter(|it| !it.is_by_edit).flat_map(|it| &it.entries) {
            let absence = known.remove(&entry.id).unwrap_or_else(|| Absence {
                since: now,
                service: entry.instance().map(|it| it.name.clone()),
                protection: None,
                waiver: Waiver::None,
                is_let_go: false,
            });
            self.absences.insert(entry.id.clone(), Absence { is_let_go: false, ..absence });
        }
    }

    pub(super) fn known_absence(&self, id: &str) -> Option<&Absence> {
        self.absences.get(id)
    }

    pub(super) fn absence(&self, entry: &Missing) -> &Absence {
        &self.absences[&entry.id]
    }

    pub(super) fn absence_mut(&mut self, entry: &Missing) -> &mut Absence {
        self.absences.get_mut(&entry.id).expect("every absence has been noted")
    }

    pub(super) fn note_removal(&mut self, entry: &Missing, now: Timestamp) {
        let Some(service) = entry.instance().map(|it| it.name.clone()) else { return };
        let removed = RemovedInstance { service, left_at: now, back_since: None };
        self.removed.entry(entry.full_key()).or_insert(removed);
    }

    pub(super) fn break_in(&self, source: &str) -> Option<Timestamp> {
        self.breaks.get(source).copied()
    }

    /// A break is over once nothing is retained for it, so ordinary removals go on from then.
    pub(super) fn end_breaks_but<'a>(&mut self, sources: impl Iterator<Item = &'a str>) {
        let sources = BTreeSet::from_iter(sources);
        self.breaks.retain(|source, _| sources.contains(&**source));
    }

    /// The largest that the service has been within the window, and when it last was.
    pub(super) fn peak(&self, service: &str, size: usize, now: Timestamp) -> (usize, Timestamp) {
        let earlier = self.peaks.get(service).and_then(BTreeMap::last_key_value);
        earlier.filter(|(peak, _)| **peak > size).map_or((size, now), |(peak, at)| (*peak, *at))
    }

    pub(super) fn note_peak(&mut self, service: &str, size: usize, now: Timestamp) {
        self.peaks.entry(service.to_owned()).or_default().insert(size, now);
    }

    pub(super) fn forget_peaks(&mut self, window: Duration, now: Timestamp) {
        self.peaks.retain(|_, sizes| {
            sizes.retain(|_, at| now < after(*at, window));
            !sizes.is_empty()
        });
    }
}
