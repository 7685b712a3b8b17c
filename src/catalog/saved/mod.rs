//! A catalog that was saved to a file, to be reviewed against where the real one is out of reach.
//!
//! The file says which questions it has the whole answer to. Any query that follows from those is
//! answered, and any other is an error: a service that was not exported is unknown, not empty.

mod kv;
mod services;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use self::kv::SavedKeys;
use self::services::{SavedListing, Services};
use super::publisher::{Publisher, ReadFailure};
use crate::task::{Data, Node, Objects, Query, Snapshot, StringMap, Subject, by_key};
use crate::text;

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 128 << 20;

/// The file's content. An instance or a key is there once, however many tasks see it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    version: u64,
    #[serde(default)]
    services: Vec<Services>,
    #[serde(default)]
    catalog_services: Vec<SavedListing>,
    #[serde(default)]
    consul_kv: Vec<SavedKeys>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<SavedNodes>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    occupied: Vec<Occupied>,
}

/// The answer to one `nodes` query.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedNodes {
    from: SavedScope,
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    node_meta: StringMap,
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<String>,
    nodes: Vec<Arc<Node>>,
}

/// The nodes that carry something other than the services in `aside`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Occupied {
    from: SavedScope,
    #[serde(default)]
    aside: BTreeSet<String>,
    nodes: BTreeSet<String>,
}

/// Where a query looks.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedScope {
    catalog: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    datacenter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    objects: Option<Objects>,
}

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error(transparent)]
    Read(#[from] text::ReadError),
    #[error("cannot use the catalog snapshot {}: {reason}", .path.display())]
    Invalid { path: PathBuf, reason: String },
}

impl Default for Saved {
    fn default() -> Self {
        let (services, catalog_services, consul_kv, nodes, occupied) = Default::default();
        Self { version: VERSION, services, catalog_services, consul_kv, nodes, occupied }
    }
}

impl Saved {
    pub fn read(path: &Path) -> Result<Self, SavedError> {
        Self::parse(&text::read(path, MAX_BYTES)?)
            .map_err(|reason| SavedError::Invalid { path: path.to_owned(), reason })
    }

    fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(expecting = "the object that `tfsync catalog export` prints")]
        struct Versioned {
            version: u64,
        }

        // The version is checked first, or a newer file would be refused for its unknown fields.
        let Versioned { version } = from_json(text)?;
        if version != VERSION {
            return Err(format!(
                "it has version {version}, and this tfsync reads version {VERSION}; \
                 upgrade tfsync, or export the catalog again with this one"
            ));
        }
        let mut saved: Self = from_json(text)?;
        saved.services.iter_mut().try_for_each(Services::tidy)?;
        saved.catalog_services.iter_mut().for_each(SavedListing::tidy);
        saved.consul_kv.iter().try_for_each(SavedKeys::check)?;
        Ok(saved)
    }

    /// Records `snapshot` as the whole answer to `query`.
    pub fn add(&mut self, query: &Query, snapshot: &Snapshot) {
        let from = SavedScope::of(query);
        match (&query.subject, snapshot.data()) {
            (Subject::Services { select, filter }, Data::Services(instances)) => {
                let group = Services::new(from, filter.clone());
                let group = entry(&mut self.services, group, Services::is_like);
                group.add(select, instances, snapshot.gaps());
            }
            (Subject::CatalogServices { regexp, node_meta }, Data::CatalogServices(tags)) => {
                let listing = SavedListing::new(from, regexp, node_meta, tags);
                entry(&mut self.catalog_services, listing, SavedListing::is_like);
            }
            (Subject::Kv { path, recurse }, Data::Kv(values)) => {
                let keys =
                    entry(&mut self.consul_kv, SavedKeys::new(from), |a, b| a.from == b.from);
                keys.add(path, *recurse, values);
            }
            (Subject::Nodes { node_meta, filter }, Data::Nodes(nodes))
                if self.answer(query).is_err() =>
            {
                let (node_meta, filter) = (node_meta.clone(), filter.clone());
                let nodes = nodes.values().cloned().collect();
                self.nodes.push(SavedNodes { from, node_meta, filter, nodes });
            }
            (Subject::Occupied { aside }, Data::Occupied(nodes)) if self.answer(query).is_err() => {
                let aside = aside.iter().cloned().collect();
                self.occupied.push(Occupied { from, aside, nodes: nodes.clone() });
            }
            // The answer is recorded already, or its kind does not match the query's.
            _ => {}
        }
    }

    fn answer(&self, query: &Query) -> Result<Snapshot, String> {
        let from = SavedScope::of(query);
        let answer = match &query.subject {
            Subject::Services { select, filter } => {
                let none = Services::new(SavedScope::of(query), filter.clone());
                self.services.iter().find(|one| one.is_like(&none)).unwrap_or(&none).answer(select)
            }
            Subject::CatalogServices { regexp, node_meta } => {
                let mut listings = self.catalog_services.iter().filter(|one| one.from == from);
                let found =
                    listings.find_map(|one| one.answer(regexp, node_meta)).map(Snapshot::new);
                found.ok_or_else(|| format!("the list of services that match `{regexp}`"))
            }
            Subject::Kv { path, recurse } => {
                let none = SavedKeys::new(SavedScope::of(query));
                let keys = self.consul_kv.iter().find(|one| one.from == from);
                keys.unwrap_or(&none).answer(path, *recurse).map(Snapshot::new)
            }
            Subject::Nodes { node_meta, filter } => {
                let is_it = |one: &&SavedNodes| {
                    (&one.from, &one.node_meta, &one.filter) == (&from, node_meta, filter)
                };
                let found = self.nodes.iter().find(is_it).ok_or_else(|| "those nodes".to_owned());
                found.map(|it| Snapshot::new(Data::Nodes(by_key(it.nodes.clone()))))
            }
            Subject::Occupied { aside } => {
                let aside = BTreeSet::from_iter(aside.iter().cloned());
                let found = self.occupied.iter().find(|one| one.from == from && one.aside == aside);
                let found = found.ok_or_else(|| "the list of occupied nodes".to_owned());
                found.map(|it| Snapshot::new(Data::Occupied(it.nodes.clone())))
            }
        };
        answer.map_err(|what| {
            let within = |noun, name: &Option<String>| {
                name.as_ref().map(|name| format!(" in {noun} {name:?}")).unwrap_or_default()
            };
            format!(
                "the snapshot does not have {what}{}{}; run `tfsync catalog export` with this \
                 configuration, or add that to the file",
                within("datacenter", &from.datacenter),
                within("namespace", &from.namespace),
            )
        })
    }

    pub(super) async fn serve(self: Arc<Self>, query: Query, mut publisher: Publisher) {
        loop {
            let read = publisher.begin();
            match self.answer(&query) {
                Ok(snapshot) => publisher.report(read, Some(snapshot), None),
                Err(reason) => publisher.fail(read, ReadFailure::Query(reason)),
            }
            publisher.refresh_wanted().await;
        }
    }
}

impl SavedScope {
    fn of(query: &Query) -> Self {
        let Query { catalog, datacenter, namespace, objects, .. } = query.clone();
        let objects = Some(objects).filter(|objects| *objects != Objects::default());
        Self { catalog, datacenter, namespace, objects }
    }
}

/// The item that is like `new`, which is added if there is none.
fn entry<T>(items: &mut Vec<T>, new: T, is_like: impl Fn(&T, &T) -> bool) -> &mut T {
    let at = items.iter().position(|item| is_like(item, &new)).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    });
    &mut items[at]
}

fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}

/// A map in which no key repeats. Serde would keep the last, so that a service added by hand could
/// hide the instances that were exported.
fn distinct<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, T>, D::Error> {
    struct Distinct<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Distinct<T> {
        type Value = BTreeMap<String, T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut map = BTreeMap::new();
            while let Some(key) = entries.next_key::<String>()? {
                if map.contains_key(&key) {
                    return Err(A::Error::custom(format!("{key:?} is there twice")));
                }
                map.insert(key, entries.next_value()?);
            }
            Ok(map)
        }
    }

    deserializer.deserialize_map(Distinct(PhantomData))
}
