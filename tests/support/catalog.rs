//! A file catalog, in `catalog/`, of the service `web`.

use std::fs;

use serde_json::{Value, json};

use super::World;

impl World {
    /// Makes these the instances of `web`.
    pub fn list_web(&self, ids: &[&str]) {
        self.list_services(ids.iter().map(|id| json!({ "name": "web", "id": id })).collect());
    }

    /// Replaces the catalog, in one step, with a list of service definitions.
    pub fn list_services(&self, services: Value) {
        fs::create_dir_all(self.path("catalog")).unwrap();
        let aside = self.write("catalog.next", json!({ "services": services }).to_string());
        fs::rename(aside, self.path("catalog/services.json")).unwrap();
    }
}
