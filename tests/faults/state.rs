//! State that is locked, cannot be written, or is lost.

use std::process::Command;

use serde_json::Value;

use super::{CONSUL, KEY, LOCAL, TASK_DIR, applied, converges, shown, start};
use crate::support::{Consul, Daemon, Outcome, World, tools, until};

const FILE: &str = "sync-tasks/lb/terraform.tfstate.d/lb/terraform.tfstate";
const UNSAVED: &str = "sync-tasks/lb/errored.tfstate";

/// Terraform, as a person would run it in the task's directory.
fn terraform(world: &World, args: &[&str]) -> Command {
    let mut command = world.command(tools::TERRAFORM.path());
    command.current_dir(world.path(TASK_DIR)).args(args);
    command
}

fn pull_state(world: &World) -> String {
    Outcome::of(&mut terraform(world, &["state", "pull"])).succeeds().stdout
}

fn expect_hold(world: &World, daemon: &Daemon) {
    let hold = shown(daemon, "hold");
    assert!(hold["reason"].as_str().unwrap().contains("its state is gone"), "{hold}");
    assert_eq!(world.attempts("lb"), 1);
}

fn a_run_clears_the_hold(world: &World, daemon: &Daemon) {
    let port = format!("-http-addr={}", daemon.http.url(""));
    world.run(&["task", "run", &port, "lb"]).succeeds();
    converges(world, daemon, &["a", "b"]);
    assert_eq!(daemon.status("lb")["hold"], Value::Null);
}

#[test]
fn a_lock_that_someone_else_holds_is_reported_and_not_forced() {
    let (world, consul, daemon) = applied(CONSUL);
    let gate = world.gate("lb");
    let args = ["apply", "-auto-approve", "-replace=module.lb.terraform_data.record"];
    let mut by_hand = world.spawn("by-hand", &mut terraform(&world, &args));
    gate.wait_until_reached();
    let lock = consul.get_kv(&format!("{KEY}/.lockinfo")).unwrap();
    let holder: Value = serde_json::from_str(&lock).unwrap();

    consul.register("web", "b");
    for part in ["Who", "ID"] {
        daemon.expect_log(holder[part].as_str().unwrap());
    }
    until("it is tried again", || daemon.log().matches("never forces a lock").count() > 1);
    assert_eq!(consul.get_kv(&format!("{KEY}/.lockinfo")), Some(lock));
    gate.open();
    assert_eq!(by_hand.wait(), 0);
    converges(&world, &daemon, &["a", "b"]);
}

#[test]
fn state_that_the_backend_did_not_take_is_saved_and_nothing_is_built_twice() {
    let world = World::new();
    let [mut consul] = Consul::servers(&world);
    let daemon = start(&world, &consul, CONSUL);
    let gate = world.gate("lb");
    consul.register("web", "b");
    gate.wait_until_reached();
    consul.stop();
    gate.open();
    daemon.expect_log("an earlier apply could not write its state");
    assert!(world.path(UNSAVED).exists());

    consul.restart();
    converges(&world, &daemon, &["a", "b"]);
    assert_eq!(world.attempts("lb"), 2);
    assert!(!world.path(UNSAVED).exists());
}

#[test]
fn unsaved_state_never_replaces_a_later_one() {
    let (world, consul, daemon) = applied(CONSUL);
    let old = pull_state(&world);
    consul.register("web", "b");
    converges(&world, &daemon, &["a", "b"]);
    let new = consul.get_kv(KEY);

    world.write(UNSAVED, old);
    consul.register("web", "c");
    daemon.expect_log("an earlier apply could not write its state");
    daemon.expect_log("newer state");
    assert_eq!((consul.get_kv(KEY), world.attempts("lb")), (new, 2));
    world.remove(UNSAVED);
    converges(&world, &daemon, &["a", "b", "c"]);
}

#[test]
fn a_removed_task_directory_is_rebuilt_when_the_state_is_elsewhere() {
    let (world, consul, daemon) = applied(CONSUL);
    world.remove(TASK_DIR);
    consul.register("web", "b");
    converges(&world, &daemon, &["a", "b"]);
    assert!(!daemon.log().contains("task failed"), "{}", daemon.log());
}

#[test]
fn a_task_directory_removed_with_its_state_is_a_hold_until_the_state_is_back() {
    let (world, consul, daemon) = applied(LOCAL);
    let state = world.read(FILE);
    world.remove(TASK_DIR);
    consul.register("web", "b");
    expect_hold(&world, &daemon);
    world.write(FILE, state);
    a_run_clears_the_hold(&world, &daemon);
}

#[test]
fn a_deleted_state_key_is_a_hold_until_it_is_back() {
    let (world, consul, daemon) = applied(CONSUL);
    let state = pull_state(&world);
    consul.delete_kv(KEY);
    consul.register("web", "b");
    expect_hold(&world, &daemon);
    Outcome::with_stdin(&mut terraform(&world, &["state", "push", "-"]), &state).succeeds();
    a_run_clears_the_hold(&world, &daemon);
}

#[test]
fn a_removed_working_directory_is_taken_again_and_nothing_is_forgotten() {
    let (world, consul, mut daemon) = applied(CONSUL);
    world.remove("sync-tasks");
    consul.register("web", "b");
    converges(&world, &daemon, &["a", "b"]);
    world.run(&["run"]).fails().says("another tfsync");

    assert_eq!(daemon.stop(), 0);
    let daemon = world.start();
    daemon.settle("lb");
    assert!(daemon.get("/v1/tasks/lb/runs").text.matches("start_time").count() >= 2);
    assert_eq!(world.attempts("lb"), 2);
}
