//! A file catalog's instances by service, so that a query costs as much as its own answer and not
//! as much as the whole catalog. Thousands of queries are answered again after each change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::task::{Instance, Pattern};

type Instances = Vec<Arc<Instance>>;

#[derive(Default)]
pub struct ServiceIndex {
    /// By the service's name in lower case, and then by its name as written.
    by_name: BTreeMap<(String, String), Instances>,
    /// The services whose instances differ from those in the previous index.
    changed: BTreeSet<String>,
}

impl ServiceIndex {
    pub fn new(instances: Instances, previous: &Self) -> Self {
        let mut index = Self::default();
        for one in instances {
            index.by_name.entry(key(&one.name)).or_default().push(one);
        }
        let differing = index.services().filter(|(name, now)| previous.get(name) != Some(now));
        let gone = previous.services().filter(|(name, _)| index.get(name).is_none());
        index.changed = differing.chain(gone).map(|(name, _)| name.clone()).collect();
        index
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.services().flat_map(|(_, instances)| instances)
    }

    /// The instances of the services with these names, in any letter case.
    pub fn named(&self, names: &[String]) -> impl Iterator<Item = &Arc<Instance>> {
        let names = BTreeSet::from_iter(names.iter().map(|name| name.to_ascii_lowercase()));
        names.into_iter().flat_map(move |name| {
            let onwards = self.by_name.range((name.clone(), String::new())..);
            onwards.take_while(move |((lower, _), _)| *lower == name).flat_map(|(_, all)| all)
        })
    }

    pub fn matching(&self, pattern: &Pattern) -> impl Iterator<Item = &Arc<Instance>> {
        let found = self.services().filter(|(name, _)| pattern.is_match(name));
        found.flat_map(|(_, instances)| instances)
    }

    /// Whether `matching` gives other instances than it did in the previous index.
    pub fn has_changed(&self, pattern: &Pattern) -> bool {
        self.changed.iter().any(|name| pattern.is_match(name))
    }

    fn services(&self) -> impl Iterator<Item = (&String, &Instances)> {
        self.by_name.iter().map(|((_, name), instances)| (name, instances))
    }

    fn get(&self, name: &str) -> Option<&Instances> {
        self.by_name.get(&key(name))
    }
}

fn key(name: &str) -> (String, String) {
    (name.to_ascii_lowercase(), name.to_owned())
}
