//! A module with a resource for each instance, and the device that it fills. The device shows what
//! was left behind, and what was made more than once.

use std::collections::BTreeSet;
use std::fs;

use super::{TaskText, World, task, until_eq};

const VARIABLES: &str = r#"
variable "services" { type = any }
variable "is_on" { default = true }
variable "hangs" { default = false }
variable "note" { default = "" }
"#;

/// A task that gives the service `web` to the pool module.
pub fn pool_task(name: &str) -> TaskText {
    task(name).module("./pool").with(r#"retry { max = "1s" }"#)
}

impl World {
    /// A world with the pool module in `pool/`. Its resources are all in `pool/main.tf`.
    pub fn with_pool() -> Self {
        let world = Self::new().with_local_provider();
        world.write("pool/variables.tf", VARIABLES);
        world.write_pool_resources();
        world
    }

    pub fn write_pool_resources(&self) {
        let text = include_str!("pool.tf").replace("WORLD", &self.dir().to_string_lossy());
        self.write("pool/main.tf", text);
    }

    /// The sorted ids on the device of the task whose state has this name.
    pub fn device(&self, name: &str) -> Vec<String> {
        let files = fs::read_dir(self.path(format!("device/{name}"))).into_iter().flatten();
        let ids = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        Vec::from_iter(BTreeSet::from_iter(ids))
    }

    /// How many times an id was created that had been created before.
    pub fn duplicates(&self, name: &str) -> usize {
        let created = self.read(format!("device/{name}.created"));
        created.lines().count() - BTreeSet::from_iter(created.lines()).len()
    }

    /// Waits until the device has exactly these ids, and checks that none was made twice.
    #[track_caller]
    pub fn expect_device(&self, name: &str, ids: &[&str]) {
        until_eq(&format!("the device of {name}"), ids.to_vec(), || self.device(name));
        assert_eq!(self.duplicates(name), 0, "on the device of {name}");
    }
}
