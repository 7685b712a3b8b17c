//! A catalog's whole answer to one query: instances of any health, with the attributes that a
//! module can see.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::entry::{are_plain, by_key};
use super::select::Selected;
use super::{
    Continuity, Digest, FailingChecks, InstanceView, Labels, Skipped, SnapshotParts, Variable,
};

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
    /// The statuses that its query takes, if that says.
    statuses: BTreeSet<Health>,
    continuity: Continuity,
    parts: Option<Arc<SnapshotParts>>,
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
    /// This and the next two are there only if the task asks for them in `attributes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
    /// The status of each check, by its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checks: Option<Box<Labels>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<Box<Labels>>,
    #[serde(skip)]
    pub failing_checks: FailingChecks,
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
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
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
        Self::known(data, has_plain_entries)
    }

    /// The instances of several snapshots. Thousands can be joined at each change, so it looks at
    /// no instance unless a key is odd or taken twice.
    pub fn of_services(parts: &[&Self]) -> Self {
        let each = || parts.iter().filter_map(|part| part.data.instances());
        let all = BTreeMap::from_iter(each().flatten().map(|(key, it)| (key.clone(), it.clone())));
        let is_plain = parts.iter().all(|part| part.has_plain_entries);
        match is_plain && all.len() == each().map(BTreeMap::len).sum::<usize>() {
            true => Self::known(Data::Services(all), true),
            false => Self::new(Data::Services(by_key(each().flat_map(BTreeMap::values).cloned()))),
        }
    }

    fn known(data: Data, has_plain_entries: bool) -> Self {
        let (digest, gaps, hosts, statuses, continuity, selection) = Default::default();
        Self {
            data,
            digest,
            has_plain_entries,
            gaps,
            hosts,
            is_filtered_by_health: false,
            statuses,
            continuity,
            parts: None,
            selection,
        }
    }

    /// A snapshot of the same query at the same moment, with other data and no gaps or hosts.
    pub(super) fn with_data(&self, data: Data) -> Self {
        let Self { is_filtered_by_health, continuity, .. } = *self;
        Self {
            is_filtered_by_health,
            continuity,
            statuses: self.statuses.clone(),
            ..Self::new(data)
        }
    }

    pub fn with_parts(self, parts: SnapshotParts) -> Self {
        Self { parts: Some(Arc::new(parts)), ..self }
    }

    /// They are there if its query is that of a task with `for_each`.
    pub fn parts(&self) -> Option<&SnapshotParts> {
        self.parts.as_deref()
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

    pub fn with_continuity(self, continuity: Continuity) -> Self {
        Self { continuity, ..self }
    }

    /// The snapshot as a query with this view has it.
    pub fn viewed(mut self, view: &InstanceView) -> Self {
        view.fit(&mut self.data);
        if !view.attributes.is_empty() {
            self.has_plain_entries &= self.data.instances().is_none_or(are_plain);
        }
        let (digest, selection) = Default::default();
        Self { statuses: view.statuses.clone(), digest, selection, ..self }
    }

    /// Whether a task takes this instance of the snapshot.
    pub fn selects(&self, instance: &Instance) -> bool {
        match self.statuses.is_empty() {
            true => instance.status == Health::Passing || self.is_filtered_by_health,
            false => self.statuses.contains(&instance.status),
        }
    }

    pub fn continuity(&self) -> Continuity {
        self.continuity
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

/// A later position in the catalog's history is no change, but a break in it is.
impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        (&self.data, &self.gaps, &self.hosts, self.is_filtered_by_health)
            == (&other.data, &other.gaps, &other.hosts, other.is_filtered_by_health)
            && self.continuity.broke_at == other.continuity.broke_at
    }
}

impl Data {
    pub fn empty(variable: Variable) -> Self {
        match variable {
            Variable::Services => Self::Services(BTreeMap::new()),
            Variable::CatalogServices => Self::CatalogServices(BTreeMap::new()),
            Variable::ConsulKv => Self::Kv(BTreeMap::new()),
            Variable::Nodes => Self::Nodes(BTreeMap::new()),
        }
    }

    pub fn keys(&self) -> Box<dyn ExactSizeIterator<Item = &String> + '_> {
        match self {
            Self::Services(entries) => Box::new(entries.keys()),
            Self::CatalogServices(entries) => Box::new(entries.keys()),
            Self::Kv(entries) => Box::new(entries.keys()),
            Self::Nodes(entries) => Box::new(entries.keys()),
            Self::Occupied(names) => Box::new(names.iter()),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        match self {
            Self::Services(entries) => entries.contains_key(key),
            Self::CatalogServices(entries) => entries.contains_key(key),
            Self::Kv(entries) => entries.contains_key(key),
            Self::Nodes(entries) => entries.contains_key(key),
            Self::Occupied(names) => names.contains(key),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys().len() == 0
    }

    pub fn instances(&self) -> Option<&BTreeMap<String, Arc<Instance>>> {
        if let Self::Services(instances) = self { Some(instances) } else { None }
    }
}

impl Instance {
    /// Whether a module would be given the same for both.
    pub fn is_same_input(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || self == other
            || self.failing_checks != other.failing_checks && Digest::of(self) == Digest::of(other)
    }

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
    /// Which of a service's two weights an instance has. As in Consul's DNS, one that is down has none.
    pub fn weight(self, passing: u32, warning: u32) -> u32 {
        match self {
            Self::Passing => passing,
            Self::Warning => warning,
            Self::Critical | Self::Maintenance => 0,
        }
    }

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
