//! Kubernetes behind the suite's interface.

use std::sync::Arc;

use super::catalogs::Catalog;
use crate::support::{Fault, Kubernetes, Relay, World};

const DEFAULT: &str = "api/v1/namespaces/default";

pub struct OnKubernetes(Kubernetes, Arc<Relay>);

impl Catalog for OnKubernetes {
    fn start(world: &World) -> Self {
        let cluster = Kubernetes::start(world);
        let relay = Relay::start(world.port("kubernetes-relay"), cluster.port());
        cluster.write_kubeconfig("relayed", relay.port());
        Self(cluster, relay)
    }

    fn block(&self) -> String {
        r#"catalog "kubernetes" { kubeconfig = "relayed" }"#.to_owned()
    }

    fn set(&mut self, service: &str, instances: &[(&str, bool)]) {
        self.0.endpoints(service, instances);
        match instances {
            [] => self.0.delete(&format!("{DEFAULT}/services/{service}")),
            _ => self.0.service(service),
        }
    }

    fn set_key(&mut self, folder: &str, key: &str, value: Option<&str>) {
        match value {
            Some(value) => self.0.config_map(folder, &[(key, value)]),
            None => self.0.delete(&format!("{DEFAULT}/configmaps/{folder}")),
        }
    }

    fn set_node(&mut self, name: &str, is_present: bool) {
        match is_present {
            true => self.0.node(name),
            false => self.0.delete(&format!("api/v1/nodes/{name}")),
        }
    }

    fn cause(&mut self, fault: Fault) {
        self.1.cause(fault);
    }

    fn heal(&mut self) {
        self.1.heal();
    }
}
