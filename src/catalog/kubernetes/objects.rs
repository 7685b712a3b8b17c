//! The fields of Kubernetes's objects that tfsync reads. The rest is never kept, so a change to it
//! is no change, and any version of the server will do.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use crate::task::{Health, Labels, StringMap};

/// The label that ties an EndpointSlice to its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The cluster autoscaler's taint on a node that it is about to remove.
const TO_BE_DELETED: &str = "ToBeDeletedByClusterAutoscaler";

/// `kubectl`'s copy of the whole object.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub trait Object: DeserializeOwned + Eq + Send + Sync + 'static {
    const API: &str;
    /// The resource's name in URL paths and RBAC rules.
    const RESOURCE: &str;

    fn metadata(&self) -> &Metadata;

    /// The name by which queries look it up.
    fn subject(&self) -> &str {
        &self.metadata().name
    }
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub uid: String,
    #[serde(default)]
    pub labels: Labels,
    pub deletion_timestamp: Option<String>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(from = "AnnotatedService")]
pub struct KubeService {
    pub metadata: Metadata,
    pub annotations: Labels,
    pub spec: ServiceSpec,
    pub status: ServiceStatus,
}

/// Annotations can be large, so only a Service's are kept.
#[derive(Deserialize)]
struct AnnotatedService {
    metadata: AnnotatedMetadata,
    #[serde(default)]
    spec: ServiceSpec,
    #[serde(default)]
    status: ServiceStatus,
}

#[derive(Deserialize)]
struct AnnotatedMetadata {
    #[serde(flatten)]
    common: Metadata,
    #[serde(default)]
    annotations: StringMap,
}

impl From<AnnotatedService> for KubeService {
    fn from(AnnotatedService { metadata, spec, status }: AnnotatedService) -> Self {
        let AnnotatedMetadata { common, mut annotations } = metadata;
        annotations.remove(LAST_APPLIED);
        Self { metadata: common, annotations: annotations.into(), spec, status }
    }
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    pub r#type: String,
    pub ports: Vec<Port>,
    pub external_traffic_policy: String,
    /// `IPv4`, `IPv6` or both, as a slice's `address_type` names them.
    pub ip_families: Vec<String>,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    pub load_balancer: LoadBalancer,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    pub ingress: Vec<Ingress>,
}

#[derive(PartialEq, Eq, Deserialize)]
pub struct Ingress {
    pub ip: Option<String>,
    pub hostname: Option<String>,
}

/// A port of a Service or of an EndpointSlice.
#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    /// The server lets a slice have any number.
    pub port: Option<i64>,
    pub node_port: Option<i64>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slice {
    pub metadata: Metadata,
    pub address_type: String,
    #[serde(default, deserialize_with = "nullable")]
    pub endpoints: Vec<SliceEndpoint>,
    #[serde(default, deserialize_with = "nullable")]
    pub ports: Vec<Port>,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceEndpoint {
    pub addresses: Vec<String>,
    conditions: Conditions,
    pub node_name: String,
    pub zone: String,
    pub target_ref: Reference,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    terminating: Option<bool>,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub name: String,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigMap {
    pub metadata: Metadata,
    #[serde(default)]
    data: StringMap,
    #[serde(default, deserialize_with = "binary")]
    binary_data: BTreeMap<String, Vec<u8>>,
}

#[derive(PartialEq, Eq, Deserialize)]
pub struct KubeNode {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
pub struct NodeSpec {
    #[serde(default, rename = "providerID")]
    pub provider_id: String,
    #[serde(default, deserialize_with = "nullable")]
    taints: Vec<Taint>,
}

#[derive(PartialEq, Eq, Deserialize)]
struct Taint {
    key: String,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct NodeStatus {
    addresses: Vec<NodeAddress>,
    conditions: Vec<KubeNodeCondition>,
}

#[derive(PartialEq, Eq, Deserialize)]
struct NodeAddress {
    r#type: String,
    address: String,
}

#[derive(PartialEq, Eq, Deserialize)]
struct KubeNodeCondition {
    r#type: String,
    status: String,
}

impl SliceEndpoint {
    /// A terminating endpoint is in maintenance, since somebody decided to stop it. The API asks
    /// that an unknown readiness be taken for ready.
    pub fn health(&self) -> Health {
        match self.conditions {
            Conditions { terminating: Some(true), .. } => Health::Maintenance,
            Conditions { ready: Some(false), .. } => Health::Critical,
            _ => Health::Passing,
        }
    }
}

impl ConfigMap {
    pub fn entries(&self) -> impl Iterator<Item = (&String, &[u8])> {
        let text = self.data.iter().map(|(key, value)| (key, value.as_bytes()));
        text.chain(self.binary_data.iter().map(|(key, value)| (key, value.as_slice())))
    }
}

impl KubeNode {
    /// As the service controller reads the label: any value counts but Go's spellings of false.
    pub fn is_excluded_from_load_balancers(&self) -> bool {
        let value = self.metadata.labels.get(EXCLUDED);
        value.is_some_and(|it| !matches!(it, "false" | "False" | "FALSE" | "f" | "F" | "0"))
    }

    /// Why it should get no traffic, the worst first. A node on its way out is in maintenance,
    /// since somebody decided that.
    pub fn failing_checks(&self) -> impl Iterator<Item = (Health, &'static str)> {
        let is_ready = |it: &KubeNodeCondition| it.r#type == "Ready" && it.status == "True";
        let is_scaled_down = self.spec.taints.iter().any(|taint| taint.key == TO_BE_DELETED);
        let checks = [
            (self.metadata.deletion_timestamp.is_some(), Health::Maintenance, "node:deleting"),
            (is_scaled_down, Health::Maintenance, "node:ToBeDeletedByClusterAutoscaler"),
            (!self.status.conditions.iter().any(is_ready), Health::Critical, "node:Ready"),
        ];
        checks.into_iter().filter_map(|(fails, health, name)| fails.then_some((health, name)))
    }

    /// As `address`, but of the family `IPv4` or `IPv6`.
    pub fn address_in(&self, family: &str) -> Option<&str> {
        let is_in_family = |address: &&str| {
            address.parse().is_ok_and(|ip: IpAddr| ip.is_ipv6() == (family == "IPv6"))
        };
        self.addresses_of("InternalIP").chain(self.addresses_of("ExternalIP")).find(is_in_family)
    }

    pub fn address(&self) -> Option<&str> {
        self.address_of("InternalIP").or_else(|| self.address_of("ExternalIP"))
    }

    /// The node's addresses, under the tags that Consul uses for them where it has such a tag.
    pub fn tagged_addresses(&self) -> Labels {
        let tags = [("lan", "InternalIP"), ("wan", "ExternalIP"), ("hostname", "Hostname")];
        let tagged = |(tag, kind): (&str, _)| Some((tag.into(), self.address_of(kind)?.into()));
        StringMap::from_iter(tags.into_iter().filter_map(tagged)).into()
    }

    fn address_of(&self, kind: &'static str) -> Option<&str> {
        self.addresses_of(kind).next()
    }

    fn addresses_of(&self, kind: &'static str) -> impl Iterator<Item = &str> {
        let of_kind = self.status.addresses.iter().filter(move |it| it.r#type == kind);
        of_kind.map(|it| it.address.as_str())
    }
}

impl Object for KubeService {
    const API: &str = "api/v1";
    const RESOURCE: &str = "services";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Object for Slice {
    const API: &str = "apis/discovery.k8s.io/v1";
    const RESOURCE: &str = "endpointslices";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn subject(&self) -> &str {
        self.metadata.labels.get(SERVICE_NAME).unwrap_or_default()
    }
}

impl Object for ConfigMap {
    const API: &str = "api/v1";
    const RESOURCE: &str = "configmaps";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Object for KubeNode {
    const API: &str = "api/v1";
    const RESOURCE: &str = "nodes";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

fn binary<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, Vec<u8>>, D::Error> {
    let decode = |(key, text): (String, Option<String>)| {
        Ok((key, STANDARD.decode(text.unwrap_or_default()).map_err(Error::custom)?))
    };
    BTreeMap::deserialize(from)?.into_iter().map(decode).collect()
}
