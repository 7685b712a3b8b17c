//! The daemon and `run`: what runs when, and how each ends.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Consul, World, task, tools, until, until_eq};

fn with_web() -> (World, Consul) {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register("web", "a");
    (world, consul)
}

#[test]
fn run_tries_every_task_and_fails_if_one_did() {
    let (world, consul) = with_web();
    world.config().consul(&consul).task(task("broken")).task(task("lb")).write();
    world.fail("broken");

    let outcome = world.run(&["start", "-once"]).exits(11);
    outcome.says("the recorder was told to fail").says("1 of 2 tasks did not succeed: broken");
    world.expect("lb", &["a"]);
    assert_eq!(world.attempts("broken"), 1);
}

#[test]
fn run_takes_the_named_tasks_and_leaves_out_disabled_ones() {
    let (world, consul) = with_web();
    let off = task("off").with("enabled = false");
    world.config().consul(&consul).task(task("one")).task(task("two")).task(off).write();

    world.run(&["run", "two"]).succeeds();
    assert_eq!((world.runs("one"), world.runs("two")), (0, 1));
    world.run(&["run", "twe"]).exits(15).says("the nearest is 'two'");
    world.run(&["run", "off"]).exits(11).says("is disabled");
    world.run(&["run"]).succeeds();
    assert_eq!((world.runs("one"), world.runs("off")), (1, 0));
}

#[test]
fn run_applies_even_when_the_catalog_has_not_changed() {
    let world = World::new().with_local_provider();
    let consul = Consul::start(&world);
    let module = r#"variable "services" {}
        resource "local_file" "x" {
          filename = "made"
          content  = "x"
        }"#;
    world.write("file/main.tf", module);
    world.config().consul(&consul).task(task("lb").module("./file")).write();
    world.run(&["run"]).succeeds();

    world.remove("sync-tasks/lb/made");
    world.run(&["run"]).succeeds();
    assert_eq!(world.read("sync-tasks/lb/made"), "x");
}

#[test]
fn run_fails_without_consul_and_the_daemon_waits_for_it() {
    let (world, mut consul) = with_web();
    world.config().consul(&consul).task(task("lb")).write();
    consul.stop();
    world.run(&["run"]).exits(11).says(&consul.address());

    let daemon = world.start();
    until("the task is stale", || daemon.status("lb")["stale"].is_object());
    assert_eq!(daemon.status("lb")["status"], "unknown");
    consul.restart();
    consul.register("web", "b");
    world.expect("lb", &["b"]);
}

#[test]
fn changes_during_a_run_give_exactly_one_more() {
    let (world, consul) = with_web();
    world.config().consul(&consul).task(task("lb")).task(task("witness")).write();
    let gate = world.gate("lb");
    let daemon = world.start();
    gate.wait_until_reached();

    consul.register("web", "b");
    consul.register("web", "c");
    world.expect("witness", &["a", "b", "c"]);
    gate.open();
    world.expect("lb", &["a", "b", "c"]);
    daemon.settle("lb");
    assert_eq!(world.attempts("lb"), 2);
}

#[test]
fn a_change_waits_out_the_buffer_period_but_the_first_run_does_not() {
    let (world, consul) = with_web();
    let quick = task("quick").with("buffer_period { enabled = false }");
    world.config().consul(&consul).buffer("1h", "1h").task(task("slow")).task(quick).write();
    let daemon = world.start();
    daemon.settle("slow");

    consul.register("web", "b");
    world.expect("quick", &["a", "b"]);
    assert_eq!(daemon.status("slow")["phase"], "buffering");
    assert_eq!(world.runs("slow"), 1);
}

#[test]
fn no_more_tasks_run_at_once_than_allowed() {
    let (world, consul) = with_web();
    let config = world.config().consul(&consul).text("max_parallel_tasks = 1");
    config.task(task("one")).task(task("two")).write();
    let gates = [world.gate("one"), world.gate("two")];
    let daemon = world.start();

    until("a task runs", || gates.iter().any(|gate| gate.is_reached()));
    let mut phases = ["one", "two"].map(|name| daemon.status(name)["phase"].to_string());
    phases.sort();
    assert_eq!(phases, [r#""queued""#, r#""running""#]);
    drop(gates);
    world.expect("one", &["a"]);
    world.expect("two", &["a"]);
}

#[test]
fn a_failing_task_stops_no_other_and_heals_by_itself() {
    let (world, consul) = with_web();
    world.config().consul(&consul).task(task("broken")).task(task("lb")).write();
    world.fail("broken");
    let daemon = world.start();

    until_eq("the status", "critical", || daemon.status("broken")["status"].clone());
    let message = daemon.status("broken")["events"][0]["error"]["message"].to_string();
    assert!(message.contains("the recorder was told to fail"), "{message}");
    consul.register("web", "b");
    world.expect("lb", &["a", "b"]);
    world.heal("broken");
    world.expect("broken", &["a", "b"]);
}

#[test]
fn a_module_input_waits_for_the_condition() {
    let (world, consul) = with_web();
    let by_key = task("lb")
        .condition("consul-kv", "path = \"go\"\nuse_as_module_input = false")
        .with(r#"module_input "services" { names = ["web"] }"#);
    world.config().consul(&consul).task(by_key).task(task("witness")).write();
    let daemon = world.start();
    daemon.settle("lb");

    consul.register("web", "b");
    world.expect("witness", &["a", "b"]);
    assert_eq!((daemon.status("lb")["phase"].as_str(), world.attempts("lb")), (Some("idle"), 1));
    consul.put_kv("go", "now");
    world.expect("lb", &["a", "b"]);
    assert_eq!(world.seen("lb")["consul_kv"], serde_json::json!({}));
}

#[test]
fn a_schedule_starts_terraform_only_when_an_input_has_changed() {
    let (world, consul) = with_web();
    let scheduled = task("lb")
        .condition("schedule", r#"cron = "* * * * * * *""#)
        .with(r#"module_input "services" { names = ["web"] }"#);
    world.config().consul(&consul).driver("log = true").task(scheduled).write();
    let daemon = world.start();

    until("two cron times pass", || daemon.status("lb")["events"][2].is_object());
    assert_eq!(daemon.log().matches("running terraform apply").count(), 1);
    consul.register("web", "b");
    world.expect("lb", &["a", "b"]);
}

#[test]
fn a_restart_applies_what_was_missed_and_checks_the_rest() {
    let (world, consul) = with_web();
    world.config().consul(&consul).task(task("lb")).task(task("db").services(&["db"])).write();
    let mut daemon = world.start();
    daemon.settle("lb");
    daemon.settle("db");
    assert_eq!(daemon.stop(), 0);

    consul.register("web", "b");
    let daemon = world.start();
    world.expect("lb", &["a", "b"]);
    until_eq("db's last trigger", "check", || daemon.status("db")["events"][0]["trigger"].clone());
}

#[test]
fn the_check_after_a_restart_gives_way_to_a_change_and_is_made_later() {
    let (world, consul) = with_web();
    // A stand-in for a slow device: while the file `slow` is there, a plan never ends.
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = plan ] && [ -e {slow:?} ] && \
         while sleep 0.1; do nice >{slow:?}.nice; done\n\
         exec {real:?} \"$@\"\n",
        slow = world.path("slow"),
        real = tools::TERRAFORM.path(),
    );
    let shim = world.write("bin/terraform", script);
    std::fs::set_permissions(shim, std::fs::Permissions::from_mode(0o755)).unwrap();
    let config = world.config().terraform_dir(world.path("bin")).text("max_parallel_tasks = 1");
    config.consul(&consul).task(task("db").services(&["db"])).task(task("lb")).write();
    world.run(&["run"]).succeeds();

    world.write("slow", "");
    let daemon = world.start();
    until("a check is under way", || {
        world.read("slow.nice").trim().parse().is_ok_and(|n: i32| n >= 10)
    });
    consul.register("web", "b");
    world.expect("lb", &["a", "b"]);

    world.remove("slow");
    consul.register("web", "c");
    until_eq("db's last trigger", "check", || daemon.status("db")["events"][0]["trigger"].clone());
    assert_eq!(daemon.status("db")["status"], "successful");
}

#[test]
fn a_json_log_has_only_json_lines() {
    let (world, consul) = with_web();
    world.config().consul(&consul).text(r#"log_format = "json""#).task(task("lb")).write();
    world.fail("lb");
    let outcome = world.run(&["run"]).exits(11);

    assert_eq!(outcome.stdout, "");
    let lines = outcome.stderr.lines().map(|line| serde_json::from_str(line).unwrap());
    let lines: Vec<serde_json::Value> = lines.collect();
    assert!(lines.iter().any(|line| line["task_name"] == "lb" && line["level"] == "ERROR"));
}
