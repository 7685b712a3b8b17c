//! Each catalog behind the one interface that the suite drives. Servers are real, behind a relay.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::{Consul, Fault, Nomad, Relay, World};

pub trait Catalog {
    const HAS_HEALTH: bool = true;
    const HAS_KEYS_AND_NODES: bool = true;

    fn start(world: &World) -> Self;
    /// For tfsync's configuration.
    fn block(&self) -> String;
    /// Makes these addresses, each healthy or not, the service's instances. None removes it.
    fn set(&mut self, service: &str, instances: &[(&str, bool)]);
    fn set_key(&mut self, folder: &str, key: &str, value: Option<&str>);
    fn set_node(&mut self, name: &str, is_present: bool);
    fn cause(&mut self, fault: Fault);
    fn heal(&mut self);
}

fn status(is_healthy: bool) -> &'static str {
    if is_healthy { "passing" } else { "critical" }
}

/// The values of `field` in a list.
fn each(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|one| one[field].as_str().unwrap().to_owned()).collect()
}

pub struct OnConsul(Consul, Arc<Relay>);

impl Catalog for OnConsul {
    fn start(world: &World) -> Self {
        Self(Consul::client(world), Relay::start(world.port("consul-relay"), world.port("consul")))
    }

    fn block(&self) -> String {
        format!("consul {{ address = \"127.0.0.1:{}\" }}", self.1.port())
    }

    fn set(&mut self, service: &str, instances: &[(&str, bool)]) {
        let before = self.0.http.get(&format!("/v1/catalog/service/{service}")).expect(200);
        for &(address, is_healthy) in instances {
            let check = json!({ "Status": status(is_healthy) });
            let fields = json!({ "Service": { "Address": address }, "Check": check });
            self.0.register_with(service, address, fields);
        }
        for id in each(&before, "ServiceID") {
            if instances.iter().all(|(address, _)| *address != id) {
                self.0.deregister(&id);
            }
        }
    }

    fn set_key(&mut self, folder: &str, key: &str, value: Option<&str>) {
        match value {
            Some(value) => self.0.put_kv(&format!("{folder}/{key}"), value),
            None => self.0.delete_kv(&format!("{folder}/{key}")),
        }
    }

    fn set_node(&mut self, name: &str, is_present: bool) {
        let path = if is_present { "/v1/catalog/register" } else { "/v1/catalog/deregister" };
        self.0.put(path, json!({ "Node": name, "Address": "192.0.2.100" }));
    }

    fn cause(&mut self, fault: Fault) {
        self.1.cause(fault);
    }

    fn heal(&mut self) {
        self.1.heal();
    }
}

pub struct OnNomad(Nomad, Arc<Relay>);

impl Catalog for OnNomad {
    /// Nomad would send checks to the suite's addresses, which are not loopback. `nomad` tests them.
    const HAS_HEALTH: bool = false;
    const HAS_KEYS_AND_NODES: bool = false;

    fn start(world: &World) -> Self {
        Self(Nomad::start(world), Relay::start(world.port("nomad-relay"), world.port("nomad")))
    }

    fn block(&self) -> String {
        Nomad::block(self.1.port(), "")
    }

    fn set(&mut self, service: &str, instances: &[(&str, bool)]) {
        let before = self.0.http.get(&format!("/v1/service/{service}")).expect(200);
        for (address, _) in instances {
            self.0.run("default", service, address);
        }
        for old in each(&before, "Address") {
            if instances.iter().all(|(address, _)| *address != old) {
                self.0.stop("default", service, &old);
            }
        }
    }

    fn set_key(&mut self, _: &str, _: &str, _: Option<&str>) {
        panic!("Nomad serves no keys");
    }

    fn set_node(&mut self, _: &str, _: bool) {
        panic!("Nomad serves no nodes");
    }

    fn cause(&mut self, fault: Fault) {
        self.1.cause(fault);
    }

    fn heal(&mut self) {
        self.1.heal();
    }
}

/// One file. For the three faults it is missing, cut short, or blank.
pub struct Files {
    world: World,
    services: BTreeMap<String, Vec<Value>>,
    keys: BTreeMap<String, String>,
    nodes: BTreeSet<String>,
    fault: Option<Fault>,
}

impl Files {
    fn write(&self) {
        let services: Vec<_> = self.services.values().flatten().collect();
        let nodes: Vec<_> = self.nodes.iter().map(|name| json!({ "name": name })).collect();
        let text = json!({ "services": services, "nodes": nodes, "kv": self.keys }).to_string();
        let file = self.world.path("catalog.json");
        let length = match self.fault {
            None => text.len(),
            Some(Fault::Reset) => text.len() / 2,
            Some(Fault::Stall) => 0,
            Some(Fault::Refuse) => return drop(fs::remove_file(file)),
        };
        fs::rename(self.world.write("catalog.next", &text[..length]), file).unwrap();
    }
}

impl Catalog for Files {
    fn start(world: &World) -> Self {
        let (services, keys, nodes, fault) = Default::default();
        Self { world: world.clone(), services, keys, nodes, fault }
    }

    fn block(&self) -> String {
        r#"catalog "file" { path = "catalog.json" }"#.to_owned()
    }

    fn set(&mut self, service: &str, instances: &[(&str, bool)]) {
        let definitions = instances.iter().map(|&(address, is_healthy)| {
            json!({ "name": service, "id": address, "address": address, "status": status(is_healthy) })
        });
        self.services.insert(service.to_owned(), definitions.collect());
        self.write();
    }

    fn set_key(&mut self, folder: &str, key: &str, value: Option<&str>) {
        match value {
            Some(value) => self.keys.insert(format!("{folder}/{key}"), value.to_owned()),
            None => self.keys.remove(&format!("{folder}/{key}")),
        };
        self.write();
    }

    fn set_node(&mut self, name: &str, is_present: bool) {
        self.nodes.retain(|node| node != name);
        self.nodes.extend(is_present.then(|| name.to_owned()));
        self.write();
    }

    fn cause(&mut self, fault: Fault) {
        self.fault = Some(fault);
        self.write();
    }

    fn heal(&mut self) {
        self.fault = None;
        self.write();
    }
}
