//! One input from several catalogs.

use serde_json::{Value, json};

use crate::support::{Consul, World, task};

const SHOWS_KEYS: &str = r#"
variable "services" {}
variable "nodes" {}
resource "terraform_data" "each" {
  for_each = merge(var.services, var.nodes)
  input    = try(each.value.provider_id, "")
}
"#;

#[test]
fn equal_names_do_not_collide_in_a_run_a_snapshot_or_the_api() {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register_with("web", "a", json!({ "NodeMeta": { "pool": "x", "provider_id": "vm-1" } }));
    let files = json!({
        "service": { "name": "web", "id": "a", "node": "n1" },
        "nodes": [{ "name": "n1", "meta": { "pool": "x" } }, { "name": "other" }],
    });
    world.write("catalog.json", files.to_string());
    world.write("keys/main.tf", SHOWS_KEYS);
    let both = r#"catalog = ["consul", "file"]"#;
    let lb = task("lb")
        .module("./keys")
        .condition("nodes", &format!("{both}, node_meta {{ pool = \"x\" }}"));
    let lb = lb.with(&format!(r#"module_input "services" {{ {both}, names = ["web"] }}"#));
    world.config().consul(&consul).file_catalog("catalog.json").task(lb).write();

    world.write("saved.json", world.run(&["catalog", "export"]).succeeds().stdout);
    let mut plan = world.run(&["inspect", "-catalog-snapshot=saved.json"]).succeeds();
    for key in ["a.n1.dc1", "a.n1.dc1@file", "n1.dc1", "n1.dc1@file"] {
        plan = plan.says(&format!("each[{key:?}] will be created"));
    }
    plan.says("4 to add").says("vm-1");

    let daemon = world.start();
    daemon.settle("lb");
    let mut shown: Value = daemon.get("/v1/tasks/lb").json["task"].take();
    assert_eq!(
        shown["condition"]["nodes"]["from"]["file"],
        json!({ "node_meta": { "pool": "x" } })
    );
    shown["name"] = json!("copy");
    let copy = daemon.call("POST", "/v1/tasks", json!({ "task": shown })).expect(201);
    assert_eq!(copy["task"]["condition"], shown["condition"]);
}
