//! The entries that a task's last apply had, to stand in for those that can no longer be used.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::entry::{CatalogEntry, Entries};
use super::{Answer, Digest, InputIndex, Inputs, Instance, Labels, Node, Variable};
use crate::sensitive::holds_secret;

/// The entries of an apply's inputs, under the same keys as in its `InputIndex`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LastApply {
    pub(super) services: Entries<Arc<Instance>>,
    pub(super) catalog_services: Entries<Vec<String>>,
    pub(super) nodes: Entries<Arc<Node>>,
    pub(super) consul_kv: Entries<Vec<u8>>,
    /// What each host name stood for.
    pub(super) hosts: BTreeMap<String, IpAddr>,
    /// Also has the keys that were applied and whose entries are not here.
    #[serde(skip)]
    index: InputIndex,
}

/// What the last apply had under a key.
pub(super) enum Before<V> {
    Nothing,
    Known(V),
    Unrecorded,
}

impl LastApply {
    pub fn of(inputs: &Inputs) -> Self {
        fn all<V: CatalogEntry>(inputs: &Inputs) -> Entries<V> {
            let of = |answer: &Answer| {
                let entries = V::within(answer.snapshot.data())?;
                Some(Vec::from_iter(answer.keyed(entries).map(|(key, one)| (key, one.clone()))))
            };
            inputs.answers.iter().filter_map(of).flatten().collect()
        }
        let hosts = inputs.answers.iter().flat_map(|answer| answer.snapshot.hosts());
        Self {
            services: all(inputs),
            catalog_services: all(inputs),
            nodes: all(inputs),
            // A value that only triggers is never needed again, and may be a secret.
            consul_kv: if inputs.feeds(Variable::ConsulKv) { all(inputs) } else { Entries::new() },
            hosts: hosts.filter_map(|(name, ip)| Some((name.clone(), (*ip)?))).collect(),
            index: InputIndex::default(),
        }
    }

    /// Leaves out each entry that has what looks like a secret in its value, meta or tags.
    pub fn without_secrets(mut self) -> Self {
        // Instances share most of their meta and tags, so each is judged once.
        let mut judged = HashMap::new();
        let mut is_secret = |name: &str, text: &str| {
            let key = (name.to_owned(), text.to_owned());
            *judged.entry(key).or_insert_with(|| holds_secret(name, &text.into()))
        };
        let mut is_clean = |metas: &[&Labels], tags: &[String]| {
            let tags = tags.iter().map(|tag| ("", tag.as_str()));
            !metas.iter().flat_map(|it| it.iter()).chain(tags).any(|(key, it)| is_secret(key, it))
        };
        self.services.retain(|_, one| {
            is_clean(&[&one.meta, &one.node_meta], &one.tags)
                && one.annotations.as_ref().is_none_or(|it| is_clean(&[it], &[]))
        });
        self.catalog_services.retain(|_, tags| is_clean(&[], tags));
        self.nodes.retain(|_, node| is_clean(&[&node.meta], &[]));
        self.consul_kv
            .retain(|key, value| !holds_secret(key, &String::from_utf8_lossy(value).into()));
        self
    }

    /// Keeps the entries that `index` confirms. The index also tells which applied keys have no
    /// entry: those that look secret, and all of an apply that was recorded in format 1.
    pub fn confirmed_by(mut self, index: InputIndex) -> Self {
        fn confirm<V: CatalogEntry>(entries: &mut Entries<V>, index: &InputIndex) -> bool {
            let count = entries.len();
            entries.retain(|key, one| index.get(V::VARIABLE, key) == Some(Digest::of(one).short()));
            entries.len() == count
        }
        if !confirm(&mut self.services, &index) {
            self.hosts.clear();
        }
        confirm(&mut self.catalog_services, &index);
        confirm(&mut self.nodes, &index);
        confirm(&mut self.consul_kv, &index);
        Self { index, ..self }
    }

    /// Whether at least the keys of an apply are here.
    pub(super) fn is_known(&self) -> bool {
        self.index != InputIndex::default()
    }

    /// What was applied for the entry that is `now` under `key`.
    pub(super) fn before<V: CatalogEntry>(&self, key: &str, now: &V) -> Before<V> {
        match (V::applied(self).get(key), self.index.get(V::VARIABLE, key)) {
            (Some(old), _) if old.identity() == now.identity() => Before::Known(old.clone()),
            (None, Some(short)) if short == Digest::of(now).short() => Before::Known(now.clone()),
            (None, Some(_)) => Before::Unrecorded,
            _ => Before::Nothing,
        }
    }

    pub(super) fn had<V: CatalogEntry>(&self, key: &str) -> bool {
        self.index.get(V::VARIABLE, key).is_some()
    }

    pub(super) fn keys_of(&self, variable: Variable) -> impl Iterator<Item = &String> {
        self.index.keys(variable)
    }

    /// The keys that were applied.
    pub(super) fn keys<V: CatalogEntry>(&self) -> impl Iterator<Item = &String> {
        self.keys_of(V::VARIABLE)
    }

    /// The keys that were applied, and whose entries are not known.
    pub(super) fn unrecorded<V: CatalogEntry>(&self) -> impl Iterator<Item = &String> {
        self.keys::<V>().filter(|key| !V::applied(self).contains_key(*key))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_entry_with_a_secret_is_stored() {
        let url = "postgres://u:hunter2@127.0.0.1/app";
        let last = json!({
            "services": {
                "plain": { "meta": { "zone": "a" }, "tags": ["v1"] },
                "meta": { "meta": { "password": "hunter2" } },
                "node_meta": { "node_meta": { "dsn": url } },
                "tags": { "tags": [url] },
            },
            "catalog_services": { "plain": ["v1"], "tags": [url] },
            "nodes": { "plain": {}, "meta": { "meta": { "api_token": "hunter2" } } },
        });
        let kept = json!(serde_json::from_value::<LastApply>(last).unwrap().without_secrets());
        for variable in ["services", "catalog_services", "nodes"] {
            assert_eq!(Vec::from_iter(kept[variable].as_object().unwrap().keys()), ["plain"]);
        }
    }
}
