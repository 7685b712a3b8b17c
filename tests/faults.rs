//! Faults on real processes. Each test ends with the infrastructure equal to the catalog.

#![cfg(target_os = "linux")]

mod applies;
mod catalog;
mod disk;
mod signals;
mod state;

use serde_json::Value;

use crate::support::{Consul, Daemon, TaskText, World, task, until, until_some};

/// The `driver` block's text for each backend.
const CONSUL: &str = "";
const LOCAL: &str = r#"backend "local" {}"#;

const KEY: &str = "consul-terraform-sync/terraform-env:lb";
const TASK_DIR: &str = "sync-tasks/lb";

fn lb() -> TaskText {
    task("lb").with(r#"retry { max = "1s" }"#)
}

/// A daemon whose task `lb` has applied the instance `a`.
fn applied(backend: &str) -> (World, Consul, Daemon) {
    let world = World::new();
    let consul = Consul::start(&world);
    let daemon = start(&world, &consul, backend);
    (world, consul, daemon)
}

fn start(world: &World, consul: &Consul, backend: &str) -> Daemon {
    consul.register("web", "a");
    world.config().consul(consul).driver(backend).task(lb()).write();
    let daemon = world.start();
    converges(world, &daemon, &["a"]);
    daemon
}

#[track_caller]
fn converges(world: &World, daemon: &Daemon, ids: &[&str]) {
    world.expect("lb", ids);
    daemon.settle("lb");
}

/// Waits until the task's status has `key`, and gives its value.
#[track_caller]
fn shown(daemon: &Daemon, key: &str) -> Value {
    until_some(&format!("the status has {key}"), || {
        Some(daemon.status("lb")[key].take()).filter(|value| !value.is_null())
    })
}

/// Waits until no process works in the task's directory or the recorder's.
#[track_caller]
fn expect_no_orphan(world: &World) {
    let places = [world.path(TASK_DIR), world.path("records/lb")];
    until("the apply's processes have ended", || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let mut dirs = processes.filter_map(|process| process.path().join("cwd").read_link().ok());
        !dirs.any(|dir| places.contains(&dir))
    });
}
