//! Each run is checked against what was applied, so that nothing is built twice, forgotten, or
//! destroyed by a slip.

mod edits;
#[cfg(target_os = "linux")]
mod kills;
mod mismatch;
mod orphans;
mod owners;

use serde_json::{Value, json};

use crate::support::{Config, Daemon, Outcome, TaskText, World, until_some};

/// A configuration with the file catalog and the local backend.
fn config<'a>(world: &'a World, tasks: &[TaskText]) -> Config<'a> {
    tasks.iter().cloned().fold(world.config().file_catalog("catalog"), Config::task)
}

/// A daemon whose tasks have applied these instances of `web`.
fn serving(ids: &[&str], task: TaskText) -> (World, Daemon) {
    let world = World::with_pool();
    world.list_web(ids);
    config(&world, &[task]).write();
    let daemon = world.start();
    daemon.settle("lb");
    (world, daemon)
}

#[track_caller]
fn reload(world: &World, daemon: &Daemon, tasks: &[TaskText]) {
    config(world, tasks).write();
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
}

#[track_caller]
fn sync(daemon: &Daemon, task: &str, status: u16) {
    daemon.call("POST", &format!("/v1/tasks/{task}/sync"), Value::Null).expect(status);
}

#[track_caller]
fn approve(daemon: &Daemon, task: &str) {
    let id = json!({ "id": daemon.status(task)["hold"]["id"] });
    daemon.call("POST", &format!("/v1/tasks/{task}/approve"), id).expect(200);
}

/// Waits until the task is held, and checks that the reason has each of `parts`.
#[track_caller]
pub fn expect_hold(daemon: &Daemon, task: &str, parts: &[&str]) {
    let reason = until_some(&format!("{task} is held"), || {
        let status = daemon.status(task);
        status["hold"]["reason"].as_str().filter(|_| status["phase"] == "held").map(str::to_owned)
    });
    assert!(parts.iter().all(|part| reason.contains(part)), "{reason}");
}

fn task_command(world: &World, args: &[&str]) -> Outcome {
    world.run(&[&["task"], args].concat())
}

fn newest_run(daemon: &Daemon, task: &str) -> Value {
    daemon.get(&format!("/v1/tasks/{task}/runs")).expect(200)["runs"][0].take()
}
