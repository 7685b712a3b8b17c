//! Makes single instances wait: before they go, by `delay` and `max_percent`, and before they come
//! back, by `return_delay`.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::missing::{Loss, Missing};
use super::record::Waiver;
use super::retention::Grounds;
use super::{Kept, RemovalPolicy, RemovalRecord, RemovalStage, after};
use crate::task::{Data, Exclusion, Inputs, LeftOut, Snapshot};

impl RemovalStage<'_> {
    /// Those of `leaving` that wait for `delay`, or for room within `max_percent`. The others go.
    pub(super) fn damp<'a>(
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

    /// Takes those that must wait out of `inputs`, and says when the first may come.
    pub(super) fn delay_returns(
        &self,
        inputs: &mut Inputs,
        record: &mut RemovalRecord,
    ) -> Option<Timestamp> {
        if record.removed.is_empty() {
            return None;
        }
        // By the position of their answer and their key there.
        let mut waiting = BTreeMap::new();
        let (mut served, mut back) = (HashSet::new(), BTreeSet::new());
        for (place, answer) in inputs.answers.iter().enumerate() {
            for (key, instance) in answer.snapshot.data().instances().into_iter().flatten() {
                let full_key = format!("{key}{}", answer.key_suffix);
                let until = record.removed.get_mut(&full_key).map(|removed| {
                    after(*removed.back_since.get_or_insert(self.now), self.policy.return_delay)
                });
                let until = until.filter(|until| self.now < *until);
                // One whose removal is yet to be applied stays, and waits only if that still happens.
                match until.filter(|_| !self.applied.has_instance(key, &answer.key_suffix)) {
                    Some(until) => {
                        waiting.insert((place, key.clone()), (instance.clone(), until));
                    }
                    None => _ = served.insert((&instance.name, &instance.namespace)),
                }
                back.extend(until.map(|_| full_key));
            }
        }
        // A service that has nothing else is better off with an instance that may fail again.
        waiting.retain(|_, (it, _)| served.contains(&(&it.name, &it.namespace)));
        self.forget_returned(inputs, &back, record);

        let next = waiting.values().map(|(_, until)| *until).min();
        let (mut rest, mut left_out) = (BTreeMap::new(), inputs.unfit.to_vec());
        for ((place, key), (instance, until)) in waiting {
            let all = || inputs.answers[place].snapshot.data().instances().cloned();
            rest.entry(place).or_insert_with(|| all().unwrap_or_default()).remove(&key);
            left_out.push((place, LeftOut { instance, reason: Exclusion::Returning { until } }));
        }
        for (place, instances) in rest {
            let snapshot = &mut inputs.answers[place].snapshot;
            let hosts = snapshot.hosts().clone();
            *snapshot = Arc::new(Snapshot::new(Data::Services(instances)).with_hosts(hosts));
        }
        inputs.unfit = left_out.into();
        next
    }

    /// Forgets an instance that has passed for long enough, or has been deregistered for a window.
    /// `back` are those that pass, and have not yet for long enough.
    fn forget_returned(
        &self,
        inputs: &Inputs,
        back: &BTreeSet<String>,
        record: &mut RemovalRecord,
    ) {
        let (mut taken, mut failing) = (HashSet::new(), HashSet::new());
        for (answer, delivered) in inputs.answers.iter().zip(&inputs.delivered) {
            let instances = answer.snapshot.data().instances().into_iter();
            taken.extend(instances.flat_map(|all| answer.keyed(all)).map(|(key, _)| key));
            let unselected = delivered.unselected().iter();
            failing.extend(unselected.map(|it| it.instance.key() + &answer.key_suffix));
        }
        let memory = self.policy.window.max(self.policy.return_delay);
        record.removed.retain(|key, removed| {
            if taken.contains(key) {
                return back.contains(key);
            }
            if removed.back_since.take().is_some() {
                removed.left_at = self.now;
            }
            failing.contains(key) || self.now < after(removed.left_at, memory)
        });
    }
}
