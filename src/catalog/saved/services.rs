//! The services in a saved catalog, and which queries they are the whole answer to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::SavedScope;
use crate::task::{
    Data, Instance, Pattern, Selector, Skipped, Snapshot, StringMap, by_key, filters_by_health,
};

/// The instances that one scope has, as seen through one filter.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Services {
    from: SavedScope,
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<String>,
    /// Every service that matches one of these is in `instances`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    regexps: BTreeSet<String>,
    /// Each service's instances. A service that was asked for and has none is listed too.
    #[serde(deserialize_with = "super::distinct")]
    instances: BTreeMap<String, Vec<Instance>>,
    /// The services whose instances the catalog could not tell.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    skipped: BTreeSet<Skipped>,
    /// An index of the keys of `instances`.
    #[serde(skip)]
    spellings: Spellings,
}

/// Names by their lower case, since catalogs look a name up without regard to case.
#[derive(Debug, Default)]
struct Spellings(BTreeMap<String, BTreeSet<String>>);

/// The answer to one `catalog-services` query.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedListing {
    pub from: SavedScope,
    regexp: String,
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    node_meta: StringMap,
    /// By service.
    #[serde(deserialize_with = "super::distinct")]
    tags: Tags,
}

type Tags = BTreeMap<String, Vec<String>>;

/// Whether all that `wanted` matches is sure to match `exported`.
fn covers(exported: &str, wanted: &Pattern) -> bool {
    exported == wanted.as_str() || ["", ".*", "^.*$", ".+", "^.+$"].contains(&exported)
}

impl Services {
    pub fn new(from: SavedScope, filter: Option<String>) -> Self {
        let (regexps, instances, skipped, spellings) = Default::default();
        Self { from, filter, regexps, instances, skipped, spellings }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.from == other.from && self.filter == other.filter
    }

    pub fn add(
        &mut self,
        select: &Selector,
        instances: &BTreeMap<String, Arc<Instance>>,
        gaps: &[Skipped],
    ) {
        self.skipped.extend(gaps.iter().cloned());
        let mut by_name = BTreeMap::<String, Vec<Instance>>::new();
        for instance in instances.values() {
            by_name.entry(instance.name.clone()).or_default().push(Instance::clone(instance));
        }
        for (name, mut instances) in by_name {
            self.spellings.add(&name);
            // Another task may have asked for more attributes of the same instances.
            let earlier = self.instances.remove(&name).into_iter().flatten();
            let mut earlier = BTreeMap::from_iter(earlier.map(|it| (it.key(), it)));
            for one in &mut instances {
                let Some(other) = earlier.remove(&one.key()) else { continue };
                one.weight = one.weight.or(other.weight);
                one.checks = one.checks.take().or(other.checks);
                one.annotations = one.annotations.take().or(other.annotations);
            }
            self.instances.insert(name, instances);
        }
        match select {
            Selector::Regexp(pattern) => _ = self.regexps.insert(pattern.to_string()),
            Selector::Names(names) => {
                for name in names {
                    self.spellings.add(name);
                    self.instances.entry(name.clone()).or_default();
                }
            }
        }
    }

    /// Completes what was written by hand, and refuses what no catalog could say.
    pub fn tidy(&mut self) -> Result<(), String> {
        let mut keys = BTreeSet::new();
        for (name, instances) in &mut self.instances {
            self.spellings.add(name);
            for instance in instances {
                for field in [&mut instance.id, &mut instance.name] {
                    if field.is_empty() {
                        field.clone_from(name);
                    }
                }
                instance.tags.sort();
                let key = instance.key();
                if instance.name != *name {
                    let other = &instance.name;
                    return Err(format!("{key:?} is listed under {name:?}, but named {other:?}"));
                }
                if !keys.insert(instance.key_parts().map(String::from)) {
                    return Err(format!("{key:?} is there twice; give each its own `id`"));
                }
            }
        }
        Ok(())
    }

    /// The error names what is missing.
    pub fn answer(&self, select: &Selector) -> Result<Snapshot, String> {
        let filtered = self.filter.as_ref().map(|filter| format!(" with the filter `{filter}`"));
        let filtered = filtered.unwrap_or_default();
        let services = self.instances.iter();
        let chosen: Vec<_> = match select {
            Selector::Regexp(pattern) if self.regexps.iter().any(|one| covers(one, pattern)) => {
                services.filter(|(name, _)| pattern.is_match(name)).collect()
            }
            Selector::Regexp(pattern) => {
                return Err(format!("all the services that match `{pattern}`{filtered}"));
            }
            Selector::Names(names) => {
                let mut wanted = BTreeSet::new();
                for name in names {
                    let missing = || format!("the service {name:?}{filtered}");
                    wanted.extend(self.spellings.of(name).ok_or_else(missing)?);
                }
                wanted.into_iter().filter_map(|name| self.instances.get_key_value(name)).collect()
            }
        };
        let instances = chosen.into_iter().flat_map(|(_, instances)| instances);
        let gaps = self.skipped.iter().filter(|gap| match select {
            Selector::Regexp(pattern) => pattern.is_match(&gap.service),
            Selector::Names(names) => names.contains(&gap.service),
        });
        let instances = Data::Services(by_key(instances.cloned().map(Arc::new)));
        // Only Consul can evaluate a filter, so every instance here counts as matching it.
        let by_health = filters_by_health(self.filter.as_deref());
        Ok(Snapshot::new(instances)
            .with_gaps(gaps.cloned().collect())
            .filtered_by_health(by_health))
    }
}

impl Spellings {
    fn add(&mut self, name: &str) {
        self.0.entry(name.to_ascii_lowercase()).or_default().insert(name.to_owned());
    }

    fn of(&self, name: &str) -> Option<&BTreeSet<String>> {
        self.0.get(&name.to_ascii_lowercase())
    }
}

impl SavedListing {
    pub fn new(from: SavedScope, regexp: &Pattern, node_meta: &StringMap, tags: &Tags) -> Self {
        Self { from, regexp: regexp.to_string(), node_meta: node_meta.clone(), tags: tags.clone() }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.from == other.from && self.regexp == other.regexp && self.node_meta == other.node_meta
    }

    pub fn tidy(&mut self) {
        self.tags.values_mut().for_each(|tags| tags.sort());
    }

    pub fn answer(&self, regexp: &Pattern, node_meta: &StringMap) -> Option<Data> {
        (covers(&self.regexp, regexp) && self.node_meta == *node_meta).then(|| {
            let mut tags = self.tags.clone();
            tags.retain(|name, _| regexp.is_match(name));
            Data::CatalogServices(tags)
        })
    }
}
