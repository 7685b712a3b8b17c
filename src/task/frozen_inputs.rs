//! The stage that keeps a frozen task's inputs as they were applied, but for instances that have gone.
//!
//! It comes before protection. So a service whose instances have all been replaced during a freeze
//! looks emptied, and is retained.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::inputs::{KeyDiff, is_same_entry};
use super::{Answer, Data, InputDiff, Inputs, Instance, LastApply, Snapshot, Variable};

/// Of each kind of change, since they are in every status.
const MAX_LISTED: usize = 100;

/// The catalog's changes that a freeze keeps from being applied.
#[derive(Debug, Default, PartialEq)]
pub struct WaitingChanges {
    pub diff: InputDiff,
    /// If the freeze allows removals: what waits when even those cannot go through.
    pub with_removals: Option<InputDiff>,
    /// The names of the services that they concern, in lower case.
    services: BTreeSet<String>,
}

impl WaitingChanges {
    pub fn between(before: &Inputs, now: &Inputs) -> Self {
        let (old, new) = (before.services(), now.services());
        let differing =
            old.iter().filter(|(key, it)| !new.get(*key).is_some_and(|now| is_same_entry(it, now)));
        let differing = differing.chain(new.iter().filter(|(key, _)| !old.contains_key(*key)));
        let services = differing.map(|(_, (it, _))| it.name.to_lowercase()).collect();
        let diffs = [
            (Variable::Services, key_diff(&old, &new, is_same_entry)),
            (Variable::Nodes, key_diff(&before.nodes(), &now.nodes(), PartialEq::eq)),
            (Variable::ConsulKv, key_diff(&before.kv(), &now.kv(), PartialEq::eq)),
            (
                Variable::CatalogServices,
                key_diff(&before.catalog_services(), &now.catalog_services(), PartialEq::eq),
            ),
        ];
        let diffs = diffs.into_iter().filter_map(|(it, diff)| Some((it.name().to_owned(), diff?)));
        let mut diff = InputDiff(diffs.collect());
        diff.truncate(MAX_LISTED);
        Self { diff, with_removals: None, services }
    }

    /// Whether there are any; or with a `service`, any of that.
    pub fn concern(&self, service: Option<&str>) -> bool {
        service.map_or(!self.diff.0.is_empty(), |it| self.services.contains(&it.to_lowercase()))
    }
}

impl Inputs {
    /// `applied`, without the instances that these inputs lack.
    pub fn as_applied_but_for_removals(&self, applied: &Self) -> Self {
        let mut frozen = self.clone();
        for (place, answer) in frozen.answers.iter_mut().enumerate() {
            let is_alike = |it: &&Answer| {
                (it.variable, it.role, &it.key_suffix)
                    == (answer.variable, answer.role, &answer.key_suffix)
            };
            let alike = applied
                .answers
                .get(place)
                .filter(is_alike)
                .into_iter()
                .chain(applied.answers.iter().filter(is_alike));
            let alike = Vec::from_iter(alike.map(|it| &it.snapshot));
            let Some(now) = answer.snapshot.data().instances() else {
                answer.snapshot = alike.first().map_or(&answer.snapshot, |it| *it).clone();
                continue;
            };
            let as_applied = |key: &String| {
                let found = alike.iter().find_map(|it| it.data().instances()?.get(key))?;
                Some((key.clone(), found.clone()))
            };
            let kept = BTreeMap::<_, Arc<Instance>>::from_iter(now.keys().filter_map(as_applied));
            if kept != *now {
                let mut hosts = answer.snapshot.hosts().clone();
                alike.iter().for_each(|it| hosts.extend(it.hosts().clone()));
                answer.snapshot = Arc::new(Snapshot::new(Data::Services(kept)).with_hosts(hosts));
            }
        }
        frozen
    }

    /// How many of the instances in `record` these inputs lack; `None` if they differ in any other way.
    pub fn removals_since(&self, record: &LastApply) -> Option<usize> {
        let WaitingChanges { mut diff, .. } =
            WaitingChanges::between(&self.as_recorded(record).inputs, self);
        let of_services = diff.0.remove(Variable::Services.name());
        let only_removes = of_services.is_none_or(|it| it.added.count + it.changed.count == 0);
        let now = self.services();
        let gone = record.keys_of(Variable::Services).filter(|key| !now.contains_key(*key));
        (only_removes && diff.0.is_empty())
            .then(|| if self.feeds(Variable::Services) { gone.count() } else { 0 })
    }
}

fn key_diff<K: Ord + AsRef<str>, V>(
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
    is_same: fn(&V, &V) -> bool,
) -> Option<KeyDiff> {
    let differs = |(key, now): &(&K, &V)| old.get(*key).is_some_and(|was| !is_same(was, now));
    let diff = KeyDiff {
        added: new.keys().filter(|key| !old.contains_key(*key)).collect(),
        removed: old.keys().filter(|key| !new.contains_key(*key)).collect(),
        changed: new.iter().filter(differs).map(|(key, _)| key).collect(),
    };
    (diff.added.count + diff.removed.count + diff.changed.count > 0).then_some(diff)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inputs(ports: &[(&str, i64)]) -> Inputs {
        let instance = |(id, port): &(&str, i64)| {
            (
                id.to_string(),
                Arc::new(Instance {
                    name: "Web".into(),
                    id: id.to_string(),
                    port: *port,
                    ..Instance::default()
                }),
            )
        };
        let mut inputs = Inputs::feeding(&[Variable::Services]);
        inputs.answers[0].snapshot =
            Snapshot::new(Data::Services(ports.iter().map(instance).collect())).into();
        inputs
    }

    #[test]
    fn only_removals_get_through_and_the_rest_is_said_to_wait() {
        let (applied, now) =
            (inputs(&[("a", 1), ("b", 2), ("c", 3)]), inputs(&[("b", 9), ("c", 3), ("d", 4)]));
        let frozen = now.as_applied_but_for_removals(&applied);
        assert_eq!(frozen.trigger(), inputs(&[("b", 2), ("c", 3)]).trigger());

        let waiting = WaitingChanges::between(&frozen, &now);
        let KeyDiff { added, changed, removed } = &waiting.diff.0["services"];
        assert_eq!((&*added.keys[0], &*changed.keys[0], removed.count), ("d", "b", 0));
        assert!(
            waiting.concern(None) && waiting.concern(Some("web")) && !waiting.concern(Some("db"))
        );

        let record = LastApply::of(&applied).confirmed_by(applied.index());
        assert_eq!(
            [&applied, &frozen, &now].map(|it| it.removals_since(&record)),
            [Some(0), Some(1), None]
        );
    }
}
