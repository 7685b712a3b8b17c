//! A module whose machines are files, and the daemon's view of them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Consul, Daemon, World, until_some};

impl World {
    /// Writes the module into `dir`. It needs no provider.
    pub fn write_machine_module(&self, dir: &str) {
        let text = include_str!("machine.tf").replace("WORLD", &self.dir().to_string_lossy());
        self.write(format!("{dir}/main.tf"), text);
        std::fs::create_dir_all(self.path("vms")).unwrap();
    }

    /// The ids of the instances that exist.
    pub fn instances(&self) -> BTreeSet<String> {
        let files = std::fs::read_dir(self.path("vms")).unwrap();
        files.map(|file| file.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// What the module was given for this machine: `var.machine`, with `password`.
    pub fn module_inputs(&self, machine: &Value) -> Value {
        let file = format!("vms/vm-{}", machine["nonce"].as_str().unwrap());
        serde_json::from_str(&self.read(file)).unwrap()
    }
}

/// A set of the module in `vm/`.
pub fn machine_set(name: &str, replicas: usize, rest: &str) -> String {
    format!("machine_set {name:?} {{\n  module = \"./vm\"\n  replicas = {replicas}\n  {rest}\n}}\n")
}

impl Daemon {
    /// Oldest first.
    pub fn machines(&self, set: &str) -> Vec<Value> {
        let all = self.get("/v1/machines").json["machines"].as_array().cloned();
        all.into_iter().flatten().filter(|machine| machine["set"] == set).collect()
    }

    /// Waits until the set has exactly this many machines, all alive and provisioned.
    #[track_caller]
    pub fn expect_machines(&self, set: &str, count: usize) -> Vec<Value> {
        let is_up = |it: &Value| it["life"] == "alive" && it["instance_id"].is_string();
        until_some(&format!("{set} has {count} machines"), || {
            let is_served = self.get("/v1/machines").status == 200;
            Some(self.machines(set))
                .filter(|it| is_served && it.len() == count && it.iter().all(is_up))
        })
    }
}

impl Consul {
    /// Registers a node of this name for the machine, with these services on it.
    pub fn join(&self, machine: &Value, node: &str, services: &[&str]) {
        let meta = json!({ "provider_id": machine["instance_id"] });
        let mut entry = json!({ "Node": node, "Address": "127.0.0.9", "NodeMeta": meta });
        self.put("/v1/catalog/register", entry.clone());
        for service in services {
            entry["Service"] = json!({ "Service": service });
            self.put("/v1/catalog/register", entry.clone());
        }
    }
}
