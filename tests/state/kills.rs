//! A Terraform that is killed after it has made something, and before it has saved its state.

use rustix::process::{Pid, kill_process_group};
use serde_json::json;

use super::{config, newest_run, serving};
use crate::support::{Daemon, Signal, TaskText, World, pool_task, proc, until};

const FILE: &str = "sync-tasks/lb/terraform.tfstate.d/lb/terraform.tfstate";
const MEMBER: &str = "module.lb.local_file.member[\"b";

fn hanging() -> TaskText {
    pool_task("lb").with("arguments = { hangs = true }")
}

/// Gives the Terraform that has added `b` and hangs. Its state is as it was before, as in a remote
/// backend, which Terraform writes to only now and then. The catalog no longer has `b`.
fn hang_after_adding_b(world: &World, daemon: &Daemon) -> Pid {
    let state = world.read(FILE);
    world.write("hang", "");
    world.list_web(&["a", "b"]);
    until("the apply hangs", || world.path("hanging").exists());
    world.list_web(&["a"]);
    until("the catalog's change is seen", || {
        daemon.get("/metrics").text.contains("instances{task=\"lb\"} 1")
    });
    let terraform = Pid::from_raw(proc::children(daemon.process.id())[0].cast_signed()).unwrap();
    kill_process_group(terraform, Signal::STOP).unwrap();
    world.write(FILE, state);
    world.remove("hang");
    terraform
}

fn unaccounted(daemon: &Daemon) -> Vec<String> {
    let runs = daemon.get("/v1/tasks/lb/runs").expect(200)["runs"].take();
    let names =
        runs.as_array().unwrap().iter().flat_map(|run| run["unaccounted"].as_array()).flatten();
    names.map(|name| name.as_str().unwrap().to_owned()).collect()
}

fn expect_recovery(world: &World, daemon: &Daemon) {
    until("b is gone", || world.device("lb") == ["a"]);
    daemon.settle("lb");
    let named = unaccounted(daemon);
    assert!(matches!(&named[..], [one] if one.starts_with(MEMBER)), "{named:?}");
    assert_eq!(newest_run(daemon, "lb")["inputs"], json!({}));
}

#[test]
fn what_a_killed_terraform_made_is_named_adopted_and_removed() {
    let (world, daemon) = serving(&["a"], hanging());
    kill_process_group(hang_after_adding_b(&world, &daemon), Signal::KILL).unwrap();
    expect_recovery(&world, &daemon);
}

#[test]
fn the_same_holds_when_tfsync_dies_with_it() {
    let (world, mut daemon) = serving(&["a"], hanging());
    let terraform = hang_after_adding_b(&world, &daemon);
    daemon.signal(Signal::STOP);
    kill_process_group(terraform, Signal::KILL).unwrap();
    daemon.signal(Signal::KILL);
    daemon.wait();
    world.write(FILE, "");
    config(&world, &[hanging()]).write();
    expect_recovery(&world, &world.start());
}
