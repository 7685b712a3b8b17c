//! A catalog's whole answer to one query, cut down to what a module can see.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Digest, Labels};

/// Data with its digest, computed once however many tasks share it.
#[derive(Debug)]
pub struct Snapshot {
    data: Data,
    digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Data {
    /// By the key that the instance has in `var.services`.
    Services(BTreeMap<String, Arc<Instance>>),
    /// From a service's name to the sorted union of its instances' tags.
    CatalogServices(BTreeMap<String, Vec<String>>),
    /// By full key. Values stay bytes here, since a binary value can still trigger a task.
    Kv(BTreeMap<String, Vec<u8>>),
    /// By the key that the node has in `var.nodes`.
    Nodes(BTreeMap<String, Arc<Node>>),
    /// By `Node::name`.
    Occupied(BTreeSet<String>),
}

/// One instance of a service, with the attributes of `var.services` that come from the catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub kind: String,
    pub address: String,
    pub port: u16,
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
    /// What the machine is called by whatever made it; or empty.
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct Stale {
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub reason: String,
}

impl Snapshot {
    pub fn new(data: Data) -> Self {
        let digest = Digest::of(&data);
        Self { data, digest }
    }

    pub fn data(&self) -> &Data {
        &self.data
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }
}

impl Instance {
    /// The key in `var.services`. Modules use it in `for_each`, so it is part of their state.
    pub fn key(&self) -> String {
        key([&self.id, &self.node, &self.namespace, &self.node_datacenter])
    }
}

impl Node {
    /// In Consul and in files, the key of `meta` that holds `provider_id`.
    pub const PROVIDER_ID: &str = "provider_id";

    /// The key in `var.nodes`.
    pub fn key(&self) -> String {
        key([&self.name, &self.datacenter])
    }
}

fn key<const N: usize>(parts: [&String; N]) -> String {
    Vec::from_iter(parts.into_iter().map(String::as_str).filter(|part| !part.is_empty())).join(".")
}
