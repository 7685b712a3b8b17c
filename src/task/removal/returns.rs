//! `return_delay`: an instance that was removed must pass for a while before it is added again.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{RemovalRecord, RemovalStage, after};
use crate::task::{Data, Exclusion, Inputs, LeftOut, Snapshot};

impl RemovalStage<'_> {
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
