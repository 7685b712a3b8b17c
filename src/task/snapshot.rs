//! A catalog's whole answer to one query: instances of any health, with the attributes that a
//! module can see.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::entry::are_plain;
use super::select::Selected;
use super::{Digest, Labels, Skipped};

/// Data with its digest and its selection, each computed at most once however many tasks share it.
#[derive(Clone, Debug)]
pub struct Snapshot {
    data: Data,
    digest: OnceLock<Digest>,
    has_plain_entries: bool,
    /// The services whose instances are unknown, and so not in `data`.
    gaps: Vec<Skipped>,
    hosts: Hosts,
    is_filtered_by_health: bool,
    pub(super) selection: OnceLock<Option<Selected>>,
}

/// The host names that were looked up, each with its address if it has one.
pub type Hosts = BTreeMap<String, Option<IpAddr>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Data {
    /// By the key that the instance has in `var.services`; see `by_key` for two that have the same.
    Services(BTreeMap<String, Arc<Instance>>),
    /// From a service's name to the sorted union of its instances' tags.
    CatalogServices(BTreeMap<String, Vec<String>>),
    /// By full key. Values stay bytes here, since a binary value can still trigger a task.
    Kv(BTreeMap<String, Vec<u8>>),
    /// By the key that the node has in `var.nodes`.
    Nodes(BTreeMap<String, Arc<Node>>),
    /// The names of the nodes that run a service.
    Occupied(BTreeSet<String>),
}

/// One instance of a service. It serialises to the attributes of `var.services` that come from the
/// catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub kind: String,
    pub address: String,
    /// The number that the catalog has, which need not be a valid port.
    pub port: i64,
    pub meta: Labels,
    /// Sorted by bytes, duplicates kept.
    pub tags: Vec<String>,
    pub namespace: String,
    pub status: Health,
    pub node: String,
    pub node_id: String,
    pub node_address: String,
    pub node_datacenter: String,
    pub node_tagged_addresses: Labels,
    pub node_meta: Labels,
    /// The checks that are not passing, the worst first, if the catalog names them. They are in
    /// no digest, store or variable.
    #[serde(skip)]
    pub failing_checks: Box<[String]>,
}

/// An entry of `var.nodes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    pub id: String,
    pub name: String,
    pub address: String,
    pub datacenter: String,
    pub meta: Labels,
    pub tagged_addresses: Labels,
    /// The machine's id at the provider that made it, or empty if that is not known.
    pub provider_id: String,
}

/// From best to worst, so the status of several checks is their maximum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Passing,
    Warning,
    Critical,
    Maintenance,
}

/// Why, and since when, the last good snapshot may be out of date.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize, ToSchema)]
pub struct Stale {
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub reason: String,
}

impl Snapshot {
    pub fn new(data: Data) -> Self {
        let has_plain_entries = match &data {
            Data::Services(entries) => are_plain(entries),
            Data::CatalogServices(entries) => are_plain(entries),
            Data::Kv(entries) => are_plain(entries),
            Data::Nodes(entries) => are_plain(entries),
            Data::Occupied(_) => true,
        };
        let (digest, gaps, hosts, selection) = Default::default();
        Self {
            data,
            digest,
            has_plain_entries,
            gaps,
            hosts,
            is_filtered_by_health: false,
            selection,
        }
    }

    pub fn with_gaps(self, gaps: Vec<Skipped>) -> Self {
        Self { gaps, selection: OnceLock::new(), ..self }
    }

    pub fn with_hosts(self, hosts: Hosts) -> Self {
        Self { hosts, selection: OnceLock::new(), ..self }
    }

    /// Says whether the query's own filter has selected by health, so that a task takes every
    /// instance here. See `filters_by_health`.
    pub fn filtered_by_health(self, is_filtered_by_health: bool) -> Self {
        Self { is_filtered_by_health, selection: OnceLock::new(), ..self }
    }

    pub(super) fn is_filtered_by_health(&self) -> bool {
        self.is_filtered_by_health
    }

    pub fn gaps(&self) -> &[Skipped] {
        &self.gaps
    }

    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    /// Whether it surely has nothing that a module cannot be given.
    pub fn is_plain(&self) -> bool {
        self.has_plain_entries && self.gaps.is_empty() && self.hosts.values().all(Option::is_some)
    }

    pub fn data(&self) -> &Data {
        &self.data
    }

    /// The digest of the data, without the gaps and the hosts.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| Digest::of(&self.data))
    }
}

impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        (&self.data, &self.gaps, &self.hosts, self.is_filtered_by_health)
            == (&other.data, &other.gaps, &other.hosts, other.is_filtered_by_health)
    }
}

impl Instance {
    /// The key in `var.services`. Modules use it in `for_each`, so it is part of their state.
    pub fn key(&self) -> String {
        key(&self.key_parts())
    }

    /// The parts of the key. They identify the instance even where two keys are the same.
    pub fn key_parts(&self) -> [&str; 4] {
        [&self.id, &self.node, &self.namespace, &self.node_datacenter]
    }
}

impl Health {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passing => "passing",
            Self::Warning => "warning",
            Self::Critical => "critical",
            Self::Maintenance => "maintenance",
        }
    }
}

impl Node {
    /// In Consul and in files, the key of `meta` that holds `provider_id`.
    pub const PROVIDER_ID: &str = "provider_id";

    /// The key in `var.nodes`.
    pub fn key(&self) -> String {
        key(&self.key_parts())
    }

    /// The parts of the key. They identify the node even where two keys are the same.
    pub fn key_parts(&self) -> [&str; 2] {
        [&self.name, &self.datacenter]
    }
}

pub(super) fn key(parts: &[&str]) -> String {
    Vec::from_iter(parts.iter().copied().filter(|part| !part.is_empty())).join(".")
}
