//! `warm_providers`, with the provider `local`, whose processes are found in `/proc`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, kill_process};
use serde_json::json;

use super::USES_LOCAL;
use crate::support::{Config, Daemon, Signal, World, task, tools, until, until_eq};

fn world() -> World {
    let world = World::new().with_local_provider();
    world.write("module/local.tf", USES_LOCAL);
    world.list_web(&["1"]);
    world
}

fn config(world: &World) -> Config<'_> {
    world.config().file_catalog("catalog").driver("warm_providers = true")
}

/// The providers that run in the task's directory.
fn servers(world: &World, task: &str) -> Vec<i32> {
    let dir = world.path("sync-tasks").join(task);
    let id = |entry: fs::DirEntry| {
        let link = |name| fs::read_link(entry.path().join(name)).ok();
        let is_ours = link("cwd")? == dir && link("exe")?.to_str()?.contains("terraform-provider");
        entry.file_name().to_str()?.parse().ok().filter(|_| is_ours)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(id).collect()
}

/// Has the task `lb` apply a change, and gives the providers that stay.
fn change(world: &World, daemon: &Daemon, id: &str) -> Vec<i32> {
    world.list_web(&[id]);
    world.expect("lb", &[id]);
    daemon.settle("lb");
    assert_eq!(world.read("sync-tasks/lb/ids.txt"), id);
    servers(world, "lb")
}

fn none_is_left(world: &World) {
    until_eq("the providers left", [0; 0], || servers(world, "lb"));
}

#[test]
fn a_provider_is_kept_until_it_dies_or_its_environment_changes() {
    let world = world();
    let write = |value: &str| {
        let provider = format!(r#"terraform_provider "local" {{ task_env {{ A = "{value}" }} }}"#);
        // With a guard, each run is a saved plan.
        let lb = task("lb").with(r#"providers = ["local"]"#).with("guard { max_destroy = 9 }");
        config(&world).text(provider).task(lb).write();
    };
    write("old");
    let mut daemon = world.start();
    let first = change(&world, &daemon, "1");
    assert_eq!(first.len(), 1);
    assert_eq!(change(&world, &daemon, "2"), first);
    assert!(world.read("sync-tasks/lb/.terraform.lock.hcl").contains("h1:"));

    kill_process(Pid::from_raw(first[0]).unwrap(), Signal::KILL).unwrap();
    none_is_left(&world);
    let second = change(&world, &daemon, "3");
    assert_eq!(second.len(), 1);

    write("new");
    daemon.call("POST", "/v1/reload", json!(null)).expect(200);
    let [third] = change(&world, &daemon, "4")[..] else { panic!("there is not just one") };
    assert!(world.read(format!("/proc/{third}/environ")).contains("A=new"));

    // Terraform would not notice this of an attached provider.
    world.write(
        "module/local.tf",
        USES_LOCAL.replace("local\" }", "local\", version = \"1.0.0\" }"),
    );
    world.list_web(&["5"]);
    daemon.expect_log("init failed");
    none_is_left(&world);
    daemon.stop();
}

#[test]
fn opentofu_attaches_too_and_a_provider_that_the_module_configures_stays_cold() {
    let world = world();
    world.write_recorder("aliased");
    world
        .write("aliased/local.tf", format!("{USES_LOCAL}provider \"local\" {{ alias = \"b\" }}\n"));
    config(&world).opentofu().task(task("lb")).task(task("own").module("./aliased")).write();
    let mut daemon = world.start();
    let first = change(&world, &daemon, "1");
    assert_eq!((change(&world, &daemon, "2"), 1), (first.clone(), first.len()));
    world.expect("own", &["2"]);
    daemon.settle("own");
    assert_eq!(servers(&world, "own"), [0; 0]);
    daemon.stop();
    none_is_left(&world);
}

#[test]
fn no_provider_outlives_a_cancelled_run_or_a_killed_tfsync() {
    let world = world();
    config(&world).task(task("lb")).write();
    let daemon = world.start();
    let first = change(&world, &daemon, "1");
    let gate = world.gate("lb");
    world.list_web(&["2"]);
    gate.wait_until_reached();
    daemon.call("POST", "/v1/tasks/lb/cancel", json!(null));
    until("the provider ends", || !servers(&world, "lb").contains(&first[0]));
    gate.open();
    change(&world, &daemon, "2");

    let gate = world.gate("lb");
    world.list_web(&["3"]);
    gate.wait_until_reached();
    assert_eq!(servers(&world, "lb").len(), 1);
    daemon.signal(Signal::KILL);
    none_is_left(&world);
}

#[test]
fn a_provider_that_only_terraform_can_start_runs_cold() {
    let world = world();
    let mut files = walkdir::WalkDir::new(tools::provider_mirror()).into_iter().flatten();
    let real = files.find(|it| it.file_type().is_file()).unwrap().into_path();
    let path = world.path("fussy").join(real.strip_prefix(tools::provider_mirror()).unwrap());
    let script = format!("#!/bin/sh\n[ -n \"$PLUGIN_CLIENT_CERT\" ] && exec {real:?}\n");
    fs::set_permissions(world.write(path, script), Permissions::from_mode(0o755)).unwrap();
    world.take_providers_from(&world.path("fussy"));
    config(&world).task(task("lb")).write();
    world.run(&["run"]).succeeds().says("cannot keep the task's providers warm");
    assert_eq!(world.read("sync-tasks/lb/ids.txt"), "1");
}
