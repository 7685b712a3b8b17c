//! The questions that tasks ask of a catalog. Equal queries share one watch.

use serde::{Deserialize, Serialize};

use super::{InstanceView, Pattern, StringMap};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    /// The name of a configured catalog.
    pub catalog: String,
    pub datacenter: Option<String>,
    pub namespace: Option<String>,
    pub objects: Objects,
    pub view: InstanceView,
    pub subject: Subject,
}

/// Which of Kubernetes' objects to read, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Objects {
    pub label_selector: Option<String>,
    pub field_selector: Option<String>,
    /// `None` stands for a service's first port.
    pub port_name: Option<String>,
    pub addresses: Addresses,
}

/// Where a service's instances are to be reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Addresses {
    #[default]
    #[serde(rename = "pod")]
    Pods,
    #[serde(rename = "node_port")]
    NodePorts,
    #[serde(rename = "load_balancer")]
    LoadBalancers,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// The instances of services that match `filter`, whatever their health.
    Services { select: Selector, filter: Option<String> },
    /// Names of services and their tags, whatever their health.
    CatalogServices { regexp: Pattern, node_meta: StringMap },
    /// One key, or with `recurse` every key that starts with `path`, which has no leading `/`.
    Kv { path: String, recurse: bool },
    /// Machines, whatever their health.
    Nodes { node_meta: StringMap, filter: Option<String> },
    /// The nodes that carry any service or pod, of any health and in any namespace, but for
    /// services of these names. A catalog that may be hiding one gives no answer.
    Occupied { aside: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    Names(Vec<String>),
    Regexp(Pattern),
}

/// The module variable that a task's input feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Variable {
    Services,
    CatalogServices,
    ConsulKv,
    Nodes,
}

impl Query {
    /// Makes a query in the catalog's own datacenter and namespace.
    pub fn new(catalog: &str, subject: Subject) -> Self {
        let (datacenter, namespace, objects, view) = Default::default();
        Self { catalog: catalog.to_owned(), datacenter, namespace, objects, view, subject }
    }
}

/// Whether a Consul `filter` selects by health. A task then takes every instance that matches it,
/// and otherwise only the passing ones.
pub fn filters_by_health(filter: Option<&str>) -> bool {
    filter.is_some_and(|filter| filter.contains("Checks.Status"))
}

impl Variable {
    pub const ALL: [Self; 4] = [Self::Services, Self::CatalogServices, Self::ConsulKv, Self::Nodes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Services => "services",
            Self::CatalogServices => "catalog_services",
            Self::ConsulKv => "consul_kv",
            Self::Nodes => "nodes",
        }
    }
}
