//! What the cluster keeps in Consul, and what it must not.

use serde_json::{Value, json};

use super::{Lab, recorded_runs};
use crate::support::{Consul, Daemon, Signal, TaskText, World, task, until_eq, until_some};

fn tasks() -> [TaskText; 2] {
    [task("disabled"), task("held").with(r#"guard { approval = "always" }"#)]
}

fn create(daemon: &Daemon, name: &str) {
    let condition = json!({ "services": { "names": ["web"] } });
    let task = json!({ "name": name, "module": "./module", "condition": condition });
    daemon.call("POST", "/v1/tasks?run=now", json!({ "task": task })).expect(201);
}

/// Waits until `held` has a hold with another id than `old`, and gives its id.
fn hold_after(daemon: &Daemon, old: &Value) -> Value {
    until_some("a new hold", || {
        Some(daemon.status("held")["hold"]["id"].take()).filter(|id| id.is_string() && id != old)
    })
}

/// Leaves a task of each kind, and gives the hold's id.
fn change_through_the_api(daemon: &Daemon) -> Value {
    daemon.settle("disabled");
    daemon.call("PATCH", "/v1/tasks/disabled", json!({ "enabled": false })).expect(200);
    create(daemon, "created");
    create(daemon, "deleted");
    daemon.call("DELETE", "/v1/tasks/deleted", Value::Null).expect(202);
    until_eq("the deleted task's code", 404, || daemon.get("/v1/tasks/deleted").status);
    hold_after(daemon, &Value::Null)
}

/// Checks that `heir` goes on from [`change_through_the_api`].
fn expect_inherited(lab: &Lab, heir: &Daemon, old_hold: &Value) {
    lab.converge(heir, &["created"], &["w1"]);
    assert_eq!(recorded_runs(heir, "disabled"), 1);
    let hold = hold_after(heir, old_hold);
    let approve = |id| heir.call("POST", "/v1/tasks/held/approve", json!({ "id": id }));
    approve(old_hold).expect(409);
    assert_eq!(lab.world.attempts("held"), 0);
    approve(&hold).expect(200);
    assert_eq!(lab.world.runs("held"), 1);

    lab.consul.register("web", "w2");
    lab.converge(heir, &["created"], &["w1", "w2"]);
    heir.get("/v1/tasks/deleted").expect(404);
    assert_eq!(heir.status("disabled")["enabled"], false);
    assert_eq!(["disabled", "deleted"].map(|task| lab.world.attempts(task)), [1, 1]);
}

#[test]
fn created_disabled_deleted_and_held_tasks_survive_their_owners_death() {
    let lab = Lab::new();
    let a = lab.join("a", &tasks());
    let hold = change_through_the_api(&a);
    a.signal(Signal::KILL);

    let b = lab.join("b", &tasks());
    for task in ["created", "disabled", "held"] {
        lab.expect_owner(task, "b");
    }
    expect_inherited(&lab, &b, &hold);
}

#[test]
fn moving_from_one_machine_to_a_cluster_keeps_what_was_stored() {
    let lab = Lab::new();
    lab.config(&tasks()).text(r#"working_dir = "a""#).write();
    let mut alone = lab.world.start();
    let hold = change_through_the_api(&alone);
    assert_eq!(alone.stop(), 0);

    // `b` has never seen the store of `a`, so what it knows has come through Consul.
    let mut a = lab.join("a", &tasks());
    a.settle("created");
    let hold = hold_after(&a, &hold);
    assert_eq!(a.stop(), 0);
    expect_inherited(&lab, &lab.join("b", &tasks()), &hold);
}

/// Those that the manual gives, and the catalog's.
fn acl_rules() -> String {
    let mut blocks = include_str!("../../docs/cluster.md").split("```hcl\n");
    let block = blocks.find(|block| block.starts_with("key_prefix")).unwrap();
    let catalog = r#"service "web" { policy = "read" }
        node_prefix "" { policy = "read" }"#;
    block.split_once("```").unwrap().0.to_owned() + catalog
}

#[test]
fn the_manuals_acl_rules_suffice_and_no_secret_is_written_under_the_clusters_prefix() {
    let world = World::new().with_local_provider();
    let (consul, token) = Consul::for_cluster_with_token(&world, &acl_rules());
    world.set_env("CONSUL_HTTP_TOKEN", &token);
    let lab = Lab { consul, world };
    let source = r#"variable "services" { type = any }
        variable "password" { type = string }
        resource "terraform_data" "use" {
          input = var.password
          provisioner "local-exec" { command = "echo \"$VALUE\" ${var.password}" }
        }
        output "login" {
          value     = "hush-output"
          sensitive = true
        }"#;
    lab.world.write("source/main.tf", source);
    lab.world.write("sink/main.tf", "variable \"services\" {}\nvariable \"outputs\" {}");
    lab.world.write("secret.tfvars", r#"password = "hush-variable""#);
    lab.world.set_env("VALUE_FOR_TASK", "hush-template");
    let provider = r#"terraform_provider "local" {
        task_env { VALUE = "{{ env `VALUE_FOR_TASK` }}" }
    }"#;
    let [source, held] = ["source", "held"].map(|name| {
        let task = task(name).module("./source").with(r#"providers = ["local"]"#);
        task.with(r#"variable_files = ["secret.tfvars"]"#)
    });
    let held = held.with(r#"guard { approval = "always" }"#);
    let sink = task("sink").module("./sink").with(r#"depends_on = ["source"]"#);
    let tasks = [source, held, sink.with(r#"module_input "outputs" {}"#)];
    lab.config(&tasks).text(provider).write_member("a");
    let mut a = lab.world.start_member("a");
    a.settle("sink");
    hold_after(&a, &Value::Null);

    let live = lab.consul.entries(Consul::CLUSTER);
    assert_eq!(a.stop(), 0);
    let kept = lab.consul.entries(Consul::CLUSTER);
    assert!(kept.iter().any(|entry| entry.value.contains("Apply complete")), "{kept:#?}");
    for entry in live.iter().chain(&kept) {
        assert!(!entry.value.contains("hush-") && !entry.value.contains(&token), "{entry:?}");
    }
}
