//! What one file defines: services in Consul's service-definition form, nodes and keys.

use std::sync::Arc;

use super::fields::{Checked, KnownFields, entries, is_key, text};
use super::limits::{MAX_DEFINITIONS, too_many_definitions};
use crate::config::syntax::{self, Entry, Span, Value};
use crate::task::{Health, Instance, InstanceView, StringMap};

/// Consul's own default.
pub const DEFAULT_DATACENTER: &str = "dc1";
const MAX_KEY_BYTES: usize = 1024;

/// `check` and `checks` are Consul's, and mean nothing here.
const FILE_KEYS: &[&str] = &["service", "services", "nodes", "kv", "check", "checks"];
const NODE_KEYS: &[&str] = &["name", "id", "address", "datacenter", "meta", "tagged_addresses"];
#[rustfmt::skip]
const SERVICE_KEYS: &[&str] = &[
    "name", "id", "kind", "address", "port", "tags", "meta", "namespace", "status", "node", "datacenter",
    "weights", "ports",
    // The rest of Consul's definition, which no module can see.
    "check", "checks", "connect", "enable_tag_override", "locality", "partition", "proxy",
    "proxy_destination", "socket_path", "tagged_addresses", "token",
];
#[rustfmt::skip]
const AGENT_BLOCKS: &[&str] = &[
    "acl", "addresses", "audit", "auto_config", "auto_encrypt", "autopilot", "cache", "cloud",
    "config_entries", "connect", "dns_config", "gossip_lan", "gossip_wan", "http_config", "limits",
    "locality", "node_meta", "peering", "performance", "ports", "raft_boltdb", "raft_logstore",
    "reporting", "rpc", "segments", "tagged_addresses", "telemetry", "tls", "ui_config", "unix_sockets",
    "watches", "xds",
];

pub struct FileDefinitions {
    pub services: Vec<ServiceDefinition>,
    pub nodes: Vec<NodeDefinition>,
    pub pairs: Vec<KeyDefinition>,
}

pub struct ServiceDefinition {
    pub span: Span,
    /// The instance as it is if its node is not defined. Another file may define the node.
    pub instance: Arc<Instance>,
    pub datacenter: Option<String>,
}

pub struct NodeDefinition {
    pub span: Span,
    pub name: String,
    pub id: String,
    pub address: String,
    pub datacenter: Option<String>,
    pub meta: StringMap,
    pub tagged_addresses: StringMap,
}

pub struct KeyDefinition {
    pub span: Span,
    pub key: String,
    pub value: String,
}

impl FileDefinitions {
    pub fn read(root: &syntax::SyntaxNode) -> Checked<Self> {
        // A file that defines nothing, such as an error page, must not pass for an empty catalog.
        let has_service = KnownFields::among(root, &["service", "services"], |_| true)
            .map(|it| it.items("service").chain(it.items("services")).next().is_some())?;
        let file = KnownFields::among(root, FILE_KEYS, |it| has_service && is_agent_setting(it))?;
        let lists = ["service", "services", "nodes"];
        if lists.into_iter().flat_map(|key| file.items(key)).count() > MAX_DEFINITIONS {
            return Err(root.span.error(too_many_definitions("this file")));
        }
        let services = file.items("service").chain(file.items("services"));
        let mut definitions = Self {
            services: services.map(ServiceDefinition::read).collect::<Checked<_>>()?,
            nodes: file.items("nodes").map(NodeDefinition::read).collect::<Checked<_>>()?,
            pairs: Vec::new(),
        };
        file.items("kv").try_for_each(|block| definitions.add_pairs("", block))?;
        Ok(definitions)
    }

    /// How many instances, nodes and keys there are.
    pub fn count(&self) -> usize {
        self.services.len() + self.nodes.len() + self.pairs.len()
    }

    /// A nested map is a folder.
    fn add_pairs(&mut self, folder: &str, block: &syntax::SyntaxNode) -> Checked<()> {
        for entry in entries(block)? {
            let span = entry.key_span.clone();
            let key = format!("{folder}{}", entry.key.strip_prefix('/').unwrap_or(&entry.key));
            if key.is_empty() || key.len() > MAX_KEY_BYTES {
                return Err(span.error(format!("a key must have 1 to {MAX_KEY_BYTES} bytes")));
            }
            if self.count() >= MAX_DEFINITIONS {
                return Err(span.error(too_many_definitions("this file")));
            }
            if let Value::Object(_) = entry.node.value {
                self.add_pairs(&format!("{}/", key.trim_end_matches('/')), &entry.node)?;
            } else {
                self.pairs.push(KeyDefinition { span, key, value: text(&entry.node)? });
            }
        }
        Ok(())
    }
}

impl ServiceDefinition {
    fn read(block: &syntax::SyntaxNode) -> Checked<Self> {
        let fields = KnownFields::of(block, SERVICE_KEYS)?;
        let name = fields.name("service")?;
        let mut tags = fields.items("tags").map(text).collect::<Checked<Vec<_>>>()?;
        tags.sort();
        let datacenter = fields.text("datacenter")?;
        let status: Health = fields.one("status")?.map(health).transpose()?.unwrap_or_default();
        let instance = Instance {
            weight: fields.one("weights")?.map(|it| weight(it, status)).transpose()?,
            id: fields.text("id")?.unwrap_or_else(|| name.clone()),
            name,
            kind: fields.text("kind")?.unwrap_or_default(),
            address: fields.text("address")?.unwrap_or_default(),
            port: service_port(&fields)?.into(),
            meta: fields.map("meta")?.into(),
            tags,
            namespace: fields.text("namespace")?.unwrap_or_default(),
            status,
            node: fields.text("node")?.unwrap_or_else(|| "local".to_owned()),
            node_datacenter: datacenter.as_deref().unwrap_or(DEFAULT_DATACENTER).to_owned(),
            ..Instance::default()
        };
        Ok(Self { span: block.span.clone(), instance: Arc::new(instance), datacenter })
    }
}

impl NodeDefinition {
    fn read(block: &syntax::SyntaxNode) -> Checked<Self> {
        let fields = KnownFields::of(block, NODE_KEYS)?;
        Ok(Self {
            span: block.span.clone(),
            name: fields.name("node")?,
            id: fields.text("id")?.unwrap_or_default(),
            address: fields.text("address")?.unwrap_or_default(),
            datacenter: fields.text("datacenter")?,
            meta: fields.map("meta")?,
            tagged_addresses: fields.map("tagged_addresses")?,
        })
    }
}

/// Consul has hundreds of plain settings, so any counts that is not a service's own field. But an
/// unknown block may be a misspelt definition.
fn is_agent_setting(entry: &Entry) -> bool {
    let is_block = |node: &syntax::SyntaxNode| matches!(node.value, Value::Object(_));
    match &entry.node.value {
        Value::List(items) if items.iter().any(is_block) => {
            AGENT_BLOCKS.iter().any(|it| is_key(entry, it))
        }
        Value::Object(_) => AGENT_BLOCKS.iter().any(|it| is_key(entry, it)),
        _ => !SERVICE_KEYS
            .iter()
            .any(|it| is_key(entry, it) && !["datacenter", "partition"].contains(it)),
    }
}

/// Of several `ports`, Consul gives the default one as the service's.
fn service_port(service: &KnownFields) -> Checked<u16> {
    let mut chosen = Vec::from_iter(service.one("port")?);
    for block in service.items("ports") {
        let fields = KnownFields::of(block, &["name", "port", "default"])?;
        if fields.text("default")?.is_some_and(|it| it == "true") {
            chosen.extend(fields.one("port")?);
        }
    }
    match (&chosen[..], service.items("ports").next()) {
        ([only], _) => port(only),
        (_, Some(first)) => Err(first
            .span
            .error("write either `port`, or `ports` of which one has `default = true`")),
        (_, None) => Ok(0),
    }
}

fn port(node: &syntax::SyntaxNode) -> Checked<u16> {
    let port = whole_number(node).and_then(|number| number.try_into().ok());
    port.ok_or_else(|| node.span.error("`port` must be a whole number from 0 to 65535"))
}

fn whole_number(node: &syntax::SyntaxNode) -> Option<u32> {
    let text = match &node.value {
        // Some programs write 80 as `80.0`, which a float prints as `80`.
        Value::Number(number) => number.as_f64().map(|float| float.to_string()),
        _ => text(node).ok(),
    };
    text?.parse().ok()
}

fn weight(block: &syntax::SyntaxNode, status: Health) -> Checked<u32> {
    let weights = KnownFields::of(block, &["passing", "warning"])?;
    let read = |key| {
        let Some(node) = weights.one(key)? else { return Ok(InstanceView::WEIGHT) };
        whole_number(node).ok_or_else(|| node.span.error("a weight must be a whole number"))
    };
    Ok(status.weight(read("passing")?, read("warning")?))
}

fn health(node: &syntax::SyntaxNode) -> Checked<Health> {
    match text(node)?.to_ascii_lowercase().as_str() {
        "passing" => Ok(Health::Passing),
        "warning" => Ok(Health::Warning),
        "critical" => Ok(Health::Critical),
        "maintenance" => Ok(Health::Maintenance),
        _ => Err(node.span.error("`status` must be passing, warning, critical or maintenance")),
    }
}
