//! Made-up instances of an ordinary size, each with a check, and their way into Consul.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rig::Rig;
use crate::wire;

/// Instances with consecutive numbers share a node.
pub const PER_NODE: usize = 10;
/// The most that Consul takes in one transaction.
const OPERATIONS: usize = 64;

pub struct Instance {
    service: String,
    number: usize,
}

impl Instance {
    /// No two instances in a catalog may have the same number.
    pub fn new(service: &str, number: usize) -> Self {
        Self { service: service.to_owned(), number }
    }

    /// The operation that sets its check.
    pub fn health(&self, status: &str) -> Value {
        self.check(&format!("service:{}", self.id()), &self.id(), status)
    }

    /// The operation that sets its node's check.
    pub fn node_health(&self, status: &str) -> Value {
        self.check("node", "", status)
    }

    /// Its key and value in a module's `services`.
    pub fn variable(&self) -> (String, Value) {
        let value = json!({
            "id": self.id(), "name": self.service, "kind": "", "namespace": "", "status": "passing",
            "address": self.address(), "port": self.port(), "tags": tags(), "meta": self.meta(),
            "node": self.node(), "node_id": "", "node_address": self.address(),
            "node_datacenter": "dc1", "node_tagged_addresses": { "lan": self.address() },
            "node_meta": self.node_meta(), "cts_user_defined_meta": {},
        });
        (format!("{}.{}.dc1", self.id(), self.node()), value)
    }

    fn registration(&self) -> [Value; 2] {
        let service = json!({
            "ID": self.id(), "Service": self.service, "Address": self.address(),
            "Port": self.port(), "Tags": tags(), "Meta": self.meta(),
        });
        let set = json!({ "Verb": "set", "Node": self.node(), "Service": service });
        [json!({ "Service": set }), self.health("passing")]
    }

    fn node_registration(&self) -> [Value; 2] {
        let node = json!({
            "Node": self.node(), "Address": self.address(), "Datacenter": "dc1",
            "TaggedAddresses": { "lan": self.address() }, "Meta": self.node_meta(),
        });
        [json!({ "Node": { "Verb": "set", "Node": node } }), self.node_health("passing")]
    }

    fn check(&self, id: &str, service: &str, status: &str) -> Value {
        let check = json!({
            "Node": self.node(), "CheckID": id, "Name": "up", "ServiceID": service, "Status": status,
        });
        json!({ "Check": { "Verb": "set", "Check": check } })
    }

    fn id(&self) -> String {
        format!("{}-{}", self.service, self.number)
    }

    fn node(&self) -> String {
        format!("node-{}", self.number / PER_NODE)
    }

    /// In the range that is set aside for benchmarks. Nothing connects to it.
    pub fn address(&self) -> String {
        let node = self.number / PER_NODE;
        format!("198.18.{}.{}", node / 256, node % 256)
    }

    fn port(&self) -> usize {
        20_000 + self.number % PER_NODE
    }

    fn meta(&self) -> Value {
        let build = format!("{:08x}", self.number);
        json!({ "version": "2.14.1", "team": "storefront", "build": build })
    }

    fn node_meta(&self) -> Value {
        json!({ "zone": format!("zone-{}", self.number / PER_NODE % 3), "class": "general" })
    }
}

fn tags() -> Value {
    json!(["http", "production", "v2"])
}

/// `each` instances of every service, numbered from zero.
pub fn instances(services: &[String], each: usize) -> Vec<Instance> {
    (0..services.len() * each)
        .map(|number| Instance::new(&services[number / each], number))
        .collect()
}

impl Rig {
    /// Registers the instances and their nodes. Gives the time of Consul's last acknowledgement.
    pub fn register(&self, instances: &[Instance]) -> f64 {
        let nodes: BTreeMap<_, _> = instances.iter().map(|it| (it.number / PER_NODE, it)).collect();
        let nodes = nodes.into_values().flat_map(Instance::node_registration);
        self.transact(nodes.chain(instances.iter().flat_map(Instance::registration)))
    }

    /// Gives the time of Consul's last acknowledgement.
    pub fn transact(&self, operations: impl IntoIterator<Item = Value>) -> f64 {
        let (mut operations, mut acknowledged) = (operations.into_iter().peekable(), None);
        while operations.peek().is_some() {
            let batch: Value = operations.by_ref().take(OPERATIONS).collect();
            let exchange = wire::send(self.consul_port(), "PUT", "/v1/txn", &batch.to_string());
            acknowledged = Some(exchange.answered);
        }
        acknowledged.unwrap()
    }
}
