//! A snapshot, split among the children of a task.
//!
//! A part that has not changed is the very same one as before. So a child can tell at a glance
//! whether a change concerns it, and the digest of its part is not computed again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::entry::are_plain;
use super::{Data, ForEach, Instance, Skipped, Snapshot, by_key};

#[derive(Debug)]
pub struct SnapshotParts {
    by_key: BTreeMap<String, Arc<Snapshot>>,
    /// For a child whose services are gone.
    empty: Arc<Snapshot>,
}

type PartEntries<'a> = Vec<(&'a String, &'a Arc<Instance>)>;

impl SnapshotParts {
    pub fn of(whole: &Snapshot, by: &ForEach, before: Option<&Self>) -> Self {
        let mut groups = HashMap::<&str, PartEntries>::new();
        let all = whole.data().instances().into_iter().flatten();
        let keyed = Vec::from_iter(all.filter_map(|entry| Some((by.key_of(entry.1)?, entry))));
        // The instances of one service tend to lie together.
        for run in keyed.chunk_by(|one, next| one.0 == next.0) {
            groups.entry(run[0].0).or_default().extend(run.iter().map(|(_, entry)| entry));
        }
        let owner =
            |gap: &'_ Skipped| by.key_of_service(&gap.service, &gap.namespace).map(str::to_owned);
        let owners = Vec::from_iter(whole.gaps().iter().map(owner));
        for key in owners.iter().flatten() {
            groups.entry(key).or_default();
        }
        let part = |key: Option<&str>, entries: PartEntries, before: Option<&Arc<Snapshot>>| {
            let concerns =
                |(_, owner): &(_, &Option<String>)| owner.is_none() || owner.as_deref() == key;
            let gaps =
                whole.gaps().iter().zip(&owners).filter(concerns).map(|(gap, _)| gap.clone());
            part(whole, &entries, gaps.collect(), before)
        };
        let by_key = BTreeMap::from_iter(groups.into_iter().map(|(key, entries)| {
            (key.to_owned(), part(Some(key), entries, before.and_then(|it| it.by_key.get(key))))
        }));
        // A child that has just gone must see how far the catalog's history has come.
        let before = before.filter(|it| it.by_key.keys().eq(by_key.keys()));
        Self { empty: part(None, Vec::new(), before.map(|it| &it.empty)), by_key }
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.by_key.keys()
    }

    pub fn get(&self, key: &str) -> &Arc<Snapshot> {
        self.by_key.get(key).unwrap_or(&self.empty)
    }

    /// Whether the catalog is known to have nothing for this key, of any health.
    pub fn lacks(&self, key: &str) -> bool {
        !self.by_key.contains_key(key) && self.empty.gaps().is_empty()
    }
}

fn part(
    whole: &Snapshot,
    entries: &PartEntries,
    gaps: Vec<Skipped>,
    before: Option<&Arc<Snapshot>>,
) -> Arc<Snapshot> {
    let looked_up = entries.iter().filter(|_| !whole.hosts().is_empty());
    let hosts = looked_up.filter_map(|(_, it)| whole.hosts().get_key_value(&it.address));
    let hosts = BTreeMap::from_iter(hosts.map(|(name, ip)| (name.clone(), *ip)));
    let is_alike = |it: &&Arc<Snapshot>| {
        (it.gaps(), it.hosts(), it.continuity().broke_at)
            == (&gaps, &hosts, whole.continuity().broke_at)
    };
    let before = before.filter(is_alike);
    let is_same = |it: &&Arc<Snapshot>| {
        it.data().instances().is_some_and(|it| it.iter().eq(entries.iter().copied()))
    };
    if let Some(same) = before.filter(is_same) {
        return same.clone();
    }
    let mut instances =
        BTreeMap::from_iter(entries.iter().map(|(key, it)| (String::clone(key), Arc::clone(it))));
    // An instance that shared its key with another child's gets the key to itself.
    if !are_plain(&instances) {
        instances = by_key(instances.into_values());
    }
    let part =
        Arc::new(whole.with_data(Data::Services(instances)).with_gaps(gaps).with_hosts(hosts));
    _ = part.selected().digest();
    part
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::StringMap;

    fn snapshot(instances: &[(&str, &str, &str)]) -> Snapshot {
        let instance = |(id, name, team): &(&str, &str, &str)| {
            let meta = StringMap::from([("team".into(), (*team).into())]).into();
            Arc::new(Instance {
                id: (*id).into(),
                name: (*name).into(),
                meta,
                ..Instance::default()
            })
        };
        Snapshot::new(Data::Services(by_key(instances.iter().map(instance))))
    }

    #[test]
    fn only_the_part_that_changed_is_new() {
        let by = "service".parse().unwrap();
        let before = SnapshotParts::of(&snapshot(&[("a", "web", ""), ("b", "db", "")]), &by, None);
        let now = snapshot(&[("a", "web", ""), ("b", "db", ""), ("c", "db", "")]);
        let now = SnapshotParts::of(&now, &by, Some(&before));
        let is_same = |key| Arc::ptr_eq(before.get(key), now.get(key));
        assert_eq!(["web", "db", "gone"].map(is_same), [true, false, true]);
    }

    #[test]
    fn a_service_that_cannot_be_read_is_not_gone_whichever_child_has_it() {
        let whole = snapshot(&[("a", "web", "shop"), ("b", "web", "")]);
        let whole = whole.with_gaps(vec![Skipped::service("db", "", "name", "odd")]);
        let parts = |by: &str| SnapshotParts::of(&whole, &by.parse().unwrap(), None);
        assert!(parts("service").keys().eq(["db", "web"]) && parts("service").lacks("api"));
        assert!(parts("service").get("web").gaps().is_empty());
        assert!(parts("namespace").keys().eq(["default"]));
        assert!(parts("meta.team").keys().eq(["shop"]) && !parts("meta.team").lacks("bank"));
    }
}
