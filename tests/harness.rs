//! The harness itself, without tfsync: other tests are only as good as what it reports.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Consul, Http, Outcome, World, tools};

/// A command that applies the recorder by itself, as the task `default`.
fn apply(world: &World, variables: &Value) -> Command {
    world.write("module/terraform.tfvars.json", variables.to_string());
    let mut command = world.command(tools::TERRAFORM.path());
    command.args(["-chdir=module", "apply", "-auto-approve", "-no-color"]);
    command
}

#[test]
fn the_recorder_keeps_any_text_at_any_size() {
    let world = World::new();
    let kv = json!({ "odd": "'\"$(true) ${x} %s \\ \n é", "large": "0123456789".repeat(30_000) });
    Outcome::of(&mut apply(&world, &json!({ "services": {}, "consul_kv": kv }))).succeeds();
    assert!(world.seen("default")["consul_kv"] == kv);
    world.expect("default", &[]);
}

#[test]
fn the_recorder_waits_at_a_gate_and_fails_on_request() {
    let world = World::new();
    let variables = json!({ "services": {} });
    let gate = world.gate("default");
    let mut terraform = world.spawn("terraform", &mut apply(&world, &variables));
    gate.wait_until_reached();
    world.fail("default");
    gate.open();
    assert_eq!(terraform.wait(), 1);

    world.heal("default");
    Outcome::of(&mut apply(&world, &variables)).succeeds();
    assert_eq!((world.attempts("default"), world.runs("default")), (2, 1));
}

#[test]
fn consul_enforces_its_acls_and_restarts_empty() {
    let world = World::new();
    let mut consul = Consul::with_acls(&world, "root");
    consul.register_with("web", "web-1", json!({ "Service": { "Port": 81 } }));
    consul.set_health("web-1", "warning");
    consul.put_kv("a/b", "c");
    let instance = &consul.http.get("/v1/health/service/web").json[0];
    assert_eq!(instance["Service"]["Port"], 81);
    assert_eq!(instance["Checks"][0]["Status"], "warning");
    assert_eq!(consul.get_kv("a/b").as_deref(), Some("c"));
    assert_eq!(Http::new(world.port("consul")).get("/v1/kv/a/b").status, 403);

    consul.restart();
    assert_eq!(consul.get_kv("a/b"), None);
}
