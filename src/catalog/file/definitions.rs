//! What one file defines: services in Consul's service-definition form, nodes and keys.

use super::fields::{Checked, Fields, entries, text};
use crate::config::syntax::{self, Span, Value};
use crate::task::{Health, Instance, StringMap};

const MAX_KEY_BYTES: usize = 1024;

/// `check` and `checks` are Consul's, and mean nothing here.
const FILE_KEYS: &[&str] = &["service", "services", "nodes", "kv", "check", "checks"];
const NODE_KEYS: &[&str] = &["name", "id", "address", "datacenter", "meta", "tagged_addresses"];
#[rustfmt::skip]
const SERVICE_KEYS: &[&str] = &[
    "name", "id", "kind", "address", "port", "tags", "meta", "namespace", "status", "node", "datacenter",
    // The rest of Consul's definition, which no module can see.
    "check", "checks", "connect", "enable_tag_override", "locality", "partition", "ports", "proxy",
    "proxy_destination", "socket_path", "tagged_addresses", "token", "weights",
];

pub struct Definitions {
    pub services: Vec<Service>,
    pub nodes: Vec<Node>,
    pub pairs: Vec<Pair>,
}

pub struct Service {
    pub span: Span,
    /// Without what comes from the node, which another file may define.
    pub instance: Instance,
    pub datacenter: Option<String>,
}

pub struct Node {
    pub span: Span,
    pub name: String,
    pub id: String,
    pub address: String,
    pub datacenter: Option<String>,
    pub meta: StringMap,
    pub tagged_addresses: StringMap,
}

pub struct Pair {
    pub span: Span,
    pub key: String,
    pub value: String,
}

impl Definitions {
    pub fn read(root: &syntax::Node) -> Checked<Self> {
        let file = Fields::of(root, FILE_KEYS)?;
        let services = file.items("service").chain(file.items("services"));
        let mut definitions = Self {
            services: services.map(Service::read).collect::<Checked<_>>()?,
            nodes: file.items("nodes").map(Node::read).collect::<Checked<_>>()?,
            pairs: Vec::new(),
        };
        file.items("kv").try_for_each(|block| definitions.add_pairs("", block))?;
        Ok(definitions)
    }

    /// A nested map is a folder.
    fn add_pairs(&mut self, folder: &str, block: &syntax::Node) -> Checked<()> {
        for entry in entries(block)? {
            let span = entry.key_span.clone();
            let key = format!("{folder}{}", entry.key.strip_prefix('/').unwrap_or(&entry.key));
            if key.is_empty() || key.len() > MAX_KEY_BYTES {
                return Err(span.error(format!("a key must have 1 to {MAX_KEY_BYTES} bytes")));
            }
            if let Value::Object(_) = entry.node.value {
                self.add_pairs(&format!("{}/", key.trim_end_matches('/')), &entry.node)?;
            } else {
                self.pairs.push(Pair { span, key, value: text(&entry.node)? });
            }
        }
        Ok(())
    }
}

impl Service {
    fn read(block: &syntax::Node) -> Checked<Self> {
        let fields = Fields::of(block, SERVICE_KEYS)?;
        let name = fields.name("service")?;
        let mut tags = fields.items("tags").map(text).collect::<Checked<Vec<_>>>()?;
        tags.sort();
        let instance = Instance {
            id: fields.text("id")?.unwrap_or_else(|| name.clone()),
            name,
            kind: fields.text("kind")?.unwrap_or_default(),
            address: fields.text("address")?.unwrap_or_default(),
            port: fields.one("port")?.map(port).transpose()?.unwrap_or_default().into(),
            meta: fields.map("meta")?.into(),
            tags,
            namespace: fields.text("namespace")?.unwrap_or_default(),
            status: fields.one("status")?.map(health).transpose()?.unwrap_or_default(),
            node: fields.text("node")?.unwrap_or_else(|| "local".to_owned()),
            ..Instance::default()
        };
        Ok(Self { span: block.span.clone(), instance, datacenter: fields.text("datacenter")? })
    }
}

impl Node {
    fn read(block: &syntax::Node) -> Checked<Self> {
        let fields = Fields::of(block, NODE_KEYS)?;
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

fn port(node: &syntax::Node) -> Checked<u16> {
    let text = match &node.value {
        // Some programs write 80 as `80.0`, which a float prints as `80`.
        Value::Number(number) => number.as_f64().map(|float| float.to_string()),
        _ => text(node).ok(),
    };
    let port = text.and_then(|text| text.parse().ok());
    port.ok_or_else(|| node.span.error("`port` must be a whole number from 0 to 65535"))
}

fn health(node: &syntax::Node) -> Checked<Health> {
    match text(node)?.to_ascii_lowercase().as_str() {
        "passing" => Ok(Health::Passing),
        "warning" => Ok(Health::Warning),
        "critical" => Ok(Health::Critical),
        "maintenance" => Ok(Health::Maintenance),
        _ => Err(node.span.error("`status` must be passing, warning, critical or maintenance")),
    }
}
