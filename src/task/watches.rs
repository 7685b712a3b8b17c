//! What a task asks its catalogs for, in a form that can be stored and compared with a later one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Digest, Feed, Input, Inputs, Pattern, Selector, Subject, Task};

/// Each subject, with a short digest of its query's options.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watches(BTreeMap<String, u32>);

/// The services that some queries ask for.
pub struct AskedServices {
    /// In lower case. Each name and pattern has the digest of its query's options.
    names: BTreeMap<String, u32>,
    patterns: Vec<(Pattern, u32)>,
}

const SERVICE: &str = "service ";
const SERVICES: &str = "services matching ";
const KEYS: &str = "keys at ";

impl Watches {
    pub fn of(task: &Task) -> Self {
        let feeds =
            task.inputs.iter().flat_map(|input| input.feeds.iter().map(move |it| (input, it)));
        let mut watches = BTreeMap::new();
        for (input, feed) in feeds {
            let (subjects, options) = watched(input, feed);
            for subject in subjects {
                let other = watches.remove(&subject);
                watches.insert(subject, other.map_or(options, |other: u32| other ^ options));
            }
        }
        Self(watches)
    }

    /// Whether it still asks for all that was asked for `before`, and in the same way.
    pub fn has_all_of(&self, before: &Self) -> bool {
        before.0.iter().all(|(subject, options)| self.0.get(subject) == Some(options))
    }

    pub fn services(&self) -> AskedServices {
        let of =
            |kind| self.0.iter().filter_map(move |(it, how)| Some((it.strip_prefix(kind)?, *how)));
        AskedServices {
            names: of(SERVICE).map(|(name, how)| (name.to_ascii_lowercase(), how)).collect(),
            patterns: of(SERVICES).filter_map(|(it, how)| Some((it.parse().ok()?, how))).collect(),
        }
    }

    /// Whether the two watch anything in common, so that one can be an edit of the other. `inputs`
    /// are this task's, and show which services its patterns stand for.
    pub fn overlaps(&self, other: &Self, inputs: &Inputs) -> bool {
        let matches_any = |watches: &Self, names: &[&str]| {
            watches
                .services()
                .patterns
                .iter()
                .any(|(pattern, _)| names.iter().any(|name| pattern.is_match(name)))
        };
        let is_nested = |one: &str, two: &str| one.starts_with(two) || two.starts_with(one);
        let own_names = || {
            let present = inputs.services().into_values().map(|(instance, _)| &*instance.name);
            Vec::from_iter(present.chain(self.subjects(SERVICE)))
        };
        self.0.is_empty()
            || other.0.is_empty()
            || self.0.keys().any(|subject| other.0.contains_key(subject))
            || self.subjects(KEYS).any(|one| other.subjects(KEYS).any(|two| is_nested(one, two)))
            || matches_any(self, &Vec::from_iter(other.subjects(SERVICE)))
            || other.subjects(SERVICES).next().is_some() && matches_any(other, &own_names())
    }

    /// "service web and more"
    pub fn summary(&self) -> Option<String> {
        let more = if self.0.len() > 1 { " and more" } else { "" };
        Some(format!("{}{more}", self.0.keys().next()?))
    }

    fn subjects(&self, kind: &'static str) -> impl Iterator<Item = &str> {
        self.0.keys().filter_map(move |subject| subject.strip_prefix(kind))
    }
}

impl AskedServices {
    pub fn has_service(&self, name: &str) -> bool {
        self.ways(name).next().is_some()
    }

    /// Whether both ask for this service in the same way, by its name or by any pattern.
    pub fn agrees_on(&self, other: &Self, name: &str) -> bool {
        self.ways(name).any(|own| other.ways(name).any(|theirs| own == theirs))
    }

    fn ways(&self, name: &str) -> impl Iterator<Item = u32> {
        let matching = self.patterns.iter().filter(move |(pattern, _)| pattern.is_match(name));
        self.names
            .get(&name.to_ascii_lowercase())
            .into_iter()
            .chain(matching.map(|it| &it.1))
            .copied()
    }
}

/// What a feed asks for, and the digest of how it asks.
fn watched(input: &Input, Feed { query, user_meta, key_suffix }: &Feed) -> (Vec<String>, u32) {
    let (subjects, options): (_, Value) = match &query.subject {
        Subject::Services { select: Selector::Names(names), filter } => {
            (names.iter().map(|name| format!("{SERVICE}{name}")).collect(), json!(filter))
        }
        Subject::Services { select: Selector::Regexp(pattern), filter } => {
            (vec![format!("{SERVICES}{pattern}")], json!(filter))
        }
        Subject::CatalogServices { regexp, node_meta } => {
            (vec![format!("{SERVICES}{regexp}")], json!(["names", node_meta]))
        }
        Subject::Kv { path, recurse } => (vec![format!("{KEYS}{path}")], json!(recurse)),
        Subject::Nodes { node_meta, filter } => {
            (vec!["nodes".to_owned()], json!([node_meta, filter]))
        }
        Subject::Occupied { .. } => Default::default(),
    };
    let place = (&query.catalog, &query.datacenter, &query.namespace, &query.objects);
    let use_of_it = (input.role.reaches_module(), user_meta, key_suffix, &query.view.statuses);
    (subjects, Digest::of(&(options, place, use_of_it)).short())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::test_task;

    fn watching(kind: &str, keys: Value) -> Watches {
        Watches::of(&test_task("", json!({ "condition": { kind: keys } })))
    }

    #[test]
    fn tasks_overlap_if_they_watch_anything_in_common() {
        let names = |names: &[&str]| watching("services", json!({ "names": names }));
        let pattern = |regexp: &str| watching("services", json!({ "regexp": regexp }));
        let keys = |path: &str| watching("consul-kv", json!({ "path": path, "recurse": true }));
        for (one, other, overlap) in [
            (names(&["web"]), names(&["web", "api"]), true),
            (names(&["web"]), pattern("^we"), true),
            (keys("app/"), keys("app/web/"), true),
            (names(&["web"]), names(&["db"]), false),
            (names(&["web"]), pattern("^db"), false),
            (names(&["web"]), keys("web"), false),
        ] {
            assert_eq!(one.overlaps(&other, &Inputs::default()), overlap, "{one:?} and {other:?}");
            assert_eq!(other.overlaps(&one, &Inputs::default()), overlap, "{other:?} and {one:?}");
        }
        assert!(names(&["web", "api"]).has_all_of(&names(&["web"])));
        assert!(!names(&["web"]).has_all_of(&names(&["web", "api"])));
        let filtered =
            watching("services", json!({ "names": ["web"], "filter": "v1 in Service.Tags" }));
        assert!(!filtered.has_all_of(&names(&["web"])));
    }
}
