//! What orders tasks and what starts them: `depends_on`, outputs, `lock` and `ignore_changes`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Config, World, task, until, until_eq};

const AFTER_NET: &str = r#"depends_on = ["net"]"#;

#[test]
fn a_cycle_or_an_unknown_name_is_refused_with_its_position() {
    let world = World::new();
    for (other, complaint) in [("app", "cycle"), ("nope", "nope")] {
        let net = task("net").with(&format!("depends_on = [{other:?}]"));
        world.config().file_catalog("catalog").task(net).task(task("app").with(AFTER_NET)).write();
        world.run(&["validate"]).exits(15).says(complaint).says("tfsync.hcl:");
    }
}

#[test]
fn a_task_waits_for_the_one_that_it_depends_on_to_succeed() {
    let world = World::new();
    world.list_web(&["a"]);
    let app = task("app").with(AFTER_NET);
    world.config().file_catalog("catalog").task(app).task(task("net")).write();
    world.fail("net");
    world.run(&["run"]).fails().says("not run, because task 'net' did not succeed");

    world.heal("net");
    let gate = world.gate("net");
    let daemon = world.start();
    gate.wait_until_reached();
    assert_eq!(daemon.status("app")["waiting_for"], json!(["net"]));
    assert_eq!(world.attempts("app"), 0);
    gate.open();
    daemon.settle("app");

    let gate = world.gate("net");
    world.list_web(&["b"]);
    gate.wait_until_reached();
    assert_eq!(daemon.status("app")["waiting_for"], json!(["net"]));
    assert_eq!(world.attempts("app"), 1);
    gate.open();
    world.expect("app", &["b"]);
}

#[test]
fn tasks_with_one_cron_time_keep_their_order() {
    let world = World::new();
    world.list_web(&["a"]);
    let [app, net] = ["app", "net"].map(|name| {
        task(name)
            .condition("schedule", r#"cron = "*/2 * * * * * *""#)
            .with(r#"module_input "services" { names = ["web"] }"#)
    });
    world.config().file_catalog("catalog").task(app.with(AFTER_NET)).task(net).write();
    let daemon = world.start();
    daemon.settle("app");
    // The change is to come between two cron times, and not between the two runs of one.
    let last_run = || daemon.get("/v1/tasks/app/runs").json["runs"][0]["id"].clone();
    let before = last_run();
    until("a cron time has passed", || last_run() != before);

    let gate = world.gate("net");
    world.list_web(&["b"]);
    gate.wait_until_reached();
    until_eq("the dependent's phase", "queued", || daemon.status("app")["phase"].clone());
    assert_eq!(world.attempts("app"), 1);
    gate.open();
    world.expect("app", &["b"]);
}

fn outputs_reach_dependents(world: &World, config: Config) {
    let net = r#"variable "services" { type = map(object({ id = string })) }
        output "ids" { value = join(",", values(var.services)[*].id) }
        output "login" { value = { password = sensitive("nested-secret") } }
        output "token" {
          value     = "whole-secret"
          sensitive = true
        }"#;
    let app = r#"variable "services" { type = any }
        variable "outputs" { type = any }
        resource "terraform_data" "use" {
          triggers_replace = var.outputs
          provisioner "local-exec" {
            command     = "printf %s \"$SEEN\" >seen"
            environment = { SEEN = jsonencode(var.outputs["net"]) }
          }
        }"#;
    world.write("net/main.tf", net);
    world.write("app/main.tf", app);
    world.list_web(&["a"]);
    let app = task("app")
        .module("./app")
        .services(&["other"])
        .with(AFTER_NET)
        .with(r#"module_input "outputs" {}"#)
        .with(r#"hook "after_apply" { command = ["cat", "sync-tasks/app/seen"] }"#);
    config.file_catalog("catalog").task(app).task(task("net").module("./net")).write();
    let seen = || serde_json::from_str(&world.read("sync-tasks/app/seen")).unwrap_or(Value::Null);

    world.run(&["inspect", "app"]).fails().says("the outputs of task 'net' are not known");
    world.run(&["run"]).succeeds();
    let login = json!({ "password": "nested-secret" });
    assert_eq!(seen(), json!({ "ids": "a", "login": login, "token": "whole-secret" }));
    world.run(&["inspect", "app"]).succeeds().says("No changes");
    for file in fs::read_dir(world.path("sync-tasks/app")).unwrap().map(|it| it.unwrap().path()) {
        if !file.ends_with("seen") && world.read(&file).contains("whole-secret") {
            assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0, "{file:?}");
        }
    }

    let daemon = world.start();
    world.list_web(&["b"]);
    until_eq("the dependent's input", "b", || seen()["ids"].clone());
    daemon.settle("app");
    let runs = daemon.get("/v1/tasks/app/runs").expect(200);
    let id = runs["runs"][0]["id"].as_str().unwrap();
    let shown = daemon.get(&format!("/v1/tasks/app/runs/{id}")).text + &daemon.log();
    assert!(shown.contains("password"), "the hook's output is missing: {shown}");
    assert!(!shown.contains("whole-secret") && !shown.contains("nested-secret"), "{shown}");
}

#[test]
fn a_changed_output_runs_the_dependents_and_sensitive_ones_are_masked() {
    let world = World::new();
    outputs_reach_dependents(&world, world.config());
}

#[test]
fn outputs_work_on_opentofu_too() {
    let world = World::new();
    outputs_reach_dependents(&world, world.config().opentofu());
}

#[test]
fn tasks_with_one_lock_never_overlap() {
    let world = World::new();
    world.list_web(&["a"]);
    let [one, two] = ["one", "two"].map(|name| task(name).with(r#"lock = "firewall""#));
    world.config().file_catalog("catalog").task(one).task(two).task(task("free")).write();
    let gates = [world.gate("one"), world.gate("two")];
    let daemon = world.start();
    until("one has the lock", || gates.iter().any(|gate| gate.is_reached()));
    daemon.settle("free");
    let waiting = if gates[0].is_reached() { "two" } else { "one" };
    assert_eq!(daemon.status(waiting)["phase"], "queued");
    drop(gates);
    world.expect(waiting, &["a"]);
}

#[test]
fn an_ignored_change_starts_no_run_but_reaches_the_next() {
    let world = World::new();
    let list = |build: &str, port: u16| {
        world.list_services(json!([{ "name": "web", "port": port, "meta": { "build": build } }]));
    };
    list("1", 80);
    let lb =
        task("lb").condition("services", r#"names = ["web"], ignore_changes = ["meta.build"]"#);
    world.config().file_catalog("catalog").task(lb).task(task("witness")).write();
    let daemon = world.start();
    daemon.settle("lb");
    daemon.settle("witness");

    list("2", 80);
    until_eq("the witness's runs", 2, || world.runs("witness"));
    list("2", 81);
    until_eq("the runs", 2, || world.runs("lb"));
    let seen = world.seen("lb");
    let instance = seen["services"].as_object().unwrap().values().next().unwrap();
    assert_eq!((&instance["port"], &instance["meta"]["build"]), (&json!(81), &json!("2")));
}
