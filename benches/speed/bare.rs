//! The baseline: Terraform with no tfsync, on a root module as a person would write it.

use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use crate::catalog::Instance;
use crate::figures::seconds;
use crate::rig::{Rig, SERVICES};
use crate::support::tools;

/// A root module with the same module and the same kind of backend as a task.
pub struct Bare<'a> {
    rig: &'a Rig,
    dir: String,
    members: usize,
}

impl<'a> Bare<'a> {
    pub fn new(rig: &'a Rig, name: &str, instances: &[Instance]) -> Self {
        let dir = format!("bare/{name}");
        let backend = json!({ "address": rig.consul.address(), "path": dir, "gzip": true });
        let root = json!({
            "terraform": { "backend": { "consul": backend } },
            "module": { "members": { "source": "../../members", "services": "${var.services}" } },
        });
        rig.world.write(format!("{dir}/main.tf.json"), root.to_string());
        rig.world.write(format!("{dir}/variables.tf"), SERVICES);
        let mut bare = Self { rig, dir, members: 0 };
        bare.give(instances);
        bare
    }

    pub fn init(&self) {
        self.terraform(&["init"]);
    }

    /// Gives the seconds that it took.
    pub fn apply(&self) -> f64 {
        let took = self.terraform(&["apply", "-auto-approve"]);
        assert_eq!(self.rig.members(&self.dir), self.members);
        took
    }

    /// Sets the variable for the next apply.
    pub fn give(&mut self, instances: &[Instance]) {
        let services: Value = instances.iter().map(Instance::variable).collect();
        let file = format!("{}/terraform.tfvars.json", self.dir);
        self.rig.world.write(file, json!({ "services": services }).to_string());
        self.members = instances.len();
    }

    fn terraform(&self, args: &[&str]) -> f64 {
        let mut command = self.rig.world.command(tools::TERRAFORM.path());
        command.current_dir(self.rig.world.path(&self.dir));
        run(command.args(args).args(["-no-color", "-input=false"]))
    }
}

/// The seconds that a command takes to succeed. The harness would poll, and so round them up.
pub fn run(command: &mut Command) -> f64 {
    seconds(|| {
        let output = command.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?} failed:\n{errors}");
    })
}

pub fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}
