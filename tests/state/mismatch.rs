//! A state that is gone, older or of another lineage, and the copy that mends it.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::{approve, config, expect_hold, newest_run, serving, sync, task_command};
use crate::support::{Consul, Outcome, World, pool_task, tools};

const FILE: &str = "sync-tasks/lb/terraform.tfstate.d/lb/terraform.tfstate";
const COPY: &str = "sync-tasks/.states/lb.tfstate";

fn key(task: &str) -> String {
    format!("consul-terraform-sync/terraform-env:{task}")
}

#[test]
fn one_command_restores_the_states_that_consul_lost_or_took_back() {
    let world = World::with_pool();
    let consul = Consul::start(&world);
    consul.register("web", "a");
    let tasks = ["lost", "older", "sound"];
    tasks.iter().fold(world.config().consul(&consul), |all, it| all.task(pool_task(it))).write();
    let daemon = world.start();
    tasks.iter().for_each(|task| daemon.settle(task));
    let snapshot = consul.entries(&key("older")).remove(0).value;
    consul.register("web", "b");
    tasks.iter().for_each(|task| sync(&daemon, task, 200));

    consul.delete_kv(&key("lost"));
    consul.put_kv(&key("older"), snapshot);
    sync(&daemon, "older", 409);
    consul.deregister("b");
    expect_hold(&daemon, "lost", &["its state is gone", "with 2 resources", "found none"]);
    expect_hold(&daemon, "older", &["is older", "with 1 resource.", "task restore older"]);
    assert_eq!([world.device("lost"), world.device("older")], [["a", "b"]; 2]);

    let restored = task_command(&world, &["restore", "-all"]).succeeds().stdout;
    assert_eq!(restored.matches("has its state back").count(), 2, "{restored}");
    tasks.iter().for_each(|task| world.expect_device(task, &["a"]));
    task_command(&world, &["restore", "sound"]).fails().says("nothing to restore");
}

#[test]
fn an_empty_plan_does_not_erase_the_memory_of_a_lost_state() {
    let (world, daemon) = serving(&["a"], pool_task("lb"));
    assert_eq!(world.path(COPY).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    world.remove(FILE);
    world.list_web(&[]);
    expect_hold(&daemon, "lb", &["its state is gone"]);
    world.list_web(&["a", "b"]);
    sync(&daemon, "lb", 409);
    world.expect_device("lb", &["a"]);

    // To start afresh is a person's choice, and the old copy is kept for them.
    approve(&daemon, "lb");
    assert_eq!((world.device("lb").len(), world.duplicates("lb")), (2, 1));
    assert_eq!(std::fs::read_dir(world.path("sync-tasks/.states")).unwrap().count(), 2);
    sync(&daemon, "lb", 200);
}

#[test]
fn a_persons_own_apply_is_no_fault_and_a_hand_made_restore_ends_a_hold() {
    let (world, daemon) = serving(&["a"], pool_task("lb"));
    let mut by_hand = world.command(tools::TERRAFORM.path());
    by_hand.current_dir(world.path("sync-tasks/lb"));
    Outcome::of(by_hand.args(["apply", "-auto-approve", "-var=services={}"])).succeeds();
    world.list_web(&["b"]);
    sync(&daemon, "lb", 200);

    let state = world.read(FILE);
    world.write(FILE, state.replace("\"lineage\": \"", "\"lineage\": \"0").replace("/b\"", "/c\""));
    sync(&daemon, "lb", 409);
    expect_hold(&daemon, "lb", &["replaced by another"]);
    world.write(FILE, state);
    sync(&daemon, "lb", 200);
    assert_eq!(daemon.status("lb")["hold"], Value::Null);
}

#[test]
fn a_loss_while_the_daemon_is_stopped_is_held_even_if_the_store_is_lost_too() {
    let (world, mut daemon) = serving(&["a"], pool_task("lb").with("drift { repair = false }"));
    for lost in [FILE, "sync-tasks/tfsync.db"] {
        assert_eq!(daemon.stop(), 0);
        world.remove(lost);
        daemon = world.start();
        expect_hold(&daemon, "lb", &["its state is gone"]);
    }
    task_command(&world, &["restore", "lb"]).succeeds();
    world.expect_device("lb", &["a"]);
}

#[test]
fn local_state_that_was_cut_short_is_restored_unasked() {
    let (world, daemon) = serving(&["a"], pool_task("lb"));
    for (length, ids) in [(0, &["a", "b"][..]), (200, &["b"])] {
        world.write(FILE, &world.read(FILE)[..length]);
        world.list_web(ids);
        sync(&daemon, "lb", 200);
        world.expect_device("lb", ids);
    }
    assert_eq!(daemon.log().matches("the local state was cut short").count(), 2);
}

#[test]
fn a_return_to_an_earlier_backend_is_held_and_an_ordinary_run_is_one_process() {
    let world = World::with_pool();
    let consul = Consul::start(&world);
    let run_on = |backend: &str, id: &str| {
        consul.register("web", id);
        world.config().consul(&consul).driver(backend).task(pool_task("lb")).write();
        world.run(&["run"])
    };
    run_on("", "a").succeeds();
    run_on(r#"backend "local" {}"#, "b").succeeds();
    run_on("", "c").fails().says("is older");

    let daemon = world.start();
    task_command(&world, &["restore", "lb"]).succeeds();
    consul.register("web", "d");
    sync(&daemon, "lb", 200);
    world.expect_device("lb", &["a", "b", "c", "d"]);
    let id = newest_run(&daemon, "lb")["id"].take();
    let run = daemon.get(&format!("/v1/tasks/lb/runs/{}", id.as_str().unwrap())).expect(200);
    assert_eq!(run["run"]["output"].as_str().unwrap().matches("$ terraform").count(), 1, "{run}");
}

#[test]
fn an_inspection_shows_the_hold_and_no_change_for_a_signature_alone() {
    let world = World::with_pool();
    world.list_web(&["a"]);
    config(&world, &[pool_task("lb")]).write();
    let mut daemon = world.start();
    daemon.settle("lb");
    assert_eq!(daemon.stop(), 0);
    world.run(&["inspect", "-detailed-exitcode"]).exits(0).says("No changes");
    world.remove(FILE);
    world.run(&["inspect", "-detailed-exitcode"]).exits(3).says("its state is gone");
}

#[test]
fn restore_all_covers_a_task_that_is_not_held_yet_and_a_power_cut_needs_no_restore() {
    let (world, daemon) = super::serving(&["a"], pool_task("lb"));
    let state = "sync-tasks/lb/terraform.tfstate.d/lb/terraform.tfstate";
    task_command(&world, &["restore", "-all"]).succeeds().says("nothing to restore");
    world.remove(state);
    task_command(&world, &["restore", "-all"]).succeeds().says("'lb' has its state back");
    world.write(state, [0; 100]);
    world.list_web(&["a", "b"]);
    super::sync(&daemon, "lb", 200);
    world.expect_device("lb", &["a", "b"]);
}
