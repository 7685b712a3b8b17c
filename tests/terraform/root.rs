//! `root`: a root module that people have applied, and go on using.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;
use walkdir::WalkDir;

use super::{by_hand, config, expect_no_changes, seen, shows, start};
use crate::support::{Consul, TaskText, World, task, until};

/// The balancer adds a line to `built` each time it is made, and each member is a file in `device/`.
const ROOT: &str = r#"
terraform {
  required_providers {
    local = { source = "registry.terraform.io/hashicorp/local" }
  }
}
variable "env" { default = "dev" }
variable "members" { type = set(string) }
module "names" { source = "../names" }
resource "terraform_data" "balancer" {
  triggers_replace = [var.env, module.names.path, abspath(path.root), terraform.workspace]
  provisioner "local-exec" { command = "echo ${var.env} >> ../built" }
}
resource "local_file" "member" {
  for_each = var.members
  filename = "../device/lb/${each.key}"
  content  = ""
}
output "vip" { value = "192.0.2.100" }
"#;

pub fn write_root(world: &World, backend: &str) {
    world.write("infra/main.tf", format!("{ROOT}terraform {{\n{backend}\n}}\n"));
    world.write("infra/terraform.tfvars", "env = \"prod\"\nmembers = [\"a\"]\n");
    world.write("names/main.tf", "output \"path\" { value = path.module }\n");
}

pub fn root_task() -> TaskText {
    let inputs = r#"inputs = { members = "[for s in services : s.id]" }"#;
    task("lb").root("./infra").with(inputs).with(r#"retry { max = "1s" }"#)
}

/// Every file in the root but its local state.
pub fn files(world: &World) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths =
        WalkDir::new(world.path("infra")).into_iter().map(|entry| entry.unwrap().into_path());
    let is_state = |path: &PathBuf| path.to_string_lossy().contains("infra/terraform.tfstate");
    paths
        .filter(|it| !is_state(it))
        .map(|it| (it.clone(), std::fs::read(it).unwrap_or_default()))
        .collect()
}

/// A world whose root a person has applied, with its state in a local file.
fn applied() -> World {
    let world = start();
    write_root(&world, "");
    by_hand(&world, "infra", &["init"]);
    by_hand(&world, "infra", &["apply", "-auto-approve"]);
    world
}

#[test]
fn tfsync_and_people_take_turns_in_a_root_with_its_own_backend_and_workspace() {
    let world = start();
    let consul = Consul::start(&world);
    write_root(&world, &format!("backend \"consul\" {{ address = {:?} }}", consul.address()));
    by_hand(&world, "infra", &["init", "-backend-config=path=infra"]);
    by_hand(&world, "infra", &["workspace", "new", "prod"]);
    by_hand(&world, "infra", &["apply", "-auto-approve"]);
    config(&world, root_task().with(r#"workspace = "prod""#)).write();
    let before = files(&world);
    // An inspection goes through while somebody has the state locked. The flags mark a lock.
    let session = consul.put("/v1/session/create", json!({ "LockDelay": "0s" }))["ID"].clone();
    let lock = format!(
        "/v1/kv/infra-env:prod/.lock?flags=3304740253564472344&acquire={}",
        session.as_str().unwrap()
    );
    assert_eq!(consul.put(&lock, json!("")), true);
    expect_no_changes(&world);
    consul.put(&lock.replace("acquire", "release"), json!(""));

    world.list_web(&["a", "b"]);
    let daemon = world.start();
    world.expect_device("lb", &["a", "b"]);
    daemon.settle("lb");
    assert_eq!(files(&world), before);

    world.run(&["render", "-out=shown"]).succeeds();
    let given = "-var-file=../shown/lb/terraform.tfvars";
    by_hand(&world, "infra", &["plan", "-detailed-exitcode", given]);
    world.write("infra/more.tf", "resource \"terraform_data\" \"more\" {}\n");
    by_hand(&world, "infra", &["apply", "-auto-approve", given]);
    by_hand(&world, "infra", &["workspace", "select", "default"]);
    world.list_web(&["b", "c"]);
    world.expect_device("lb", &["b", "c"]);
    assert_eq!(world.read("built"), "prod\n");
}

#[test]
fn a_fresh_checkout_with_no_lock_file_gains_only_its_state_with_terraform_and_opentofu() {
    for is_tofu in [false, true] {
        let world = start();
        write_root(&world, "");
        world.write("prod.tfvars", "env = \"east\"\nmembers = [\"by hand\"]\n");
        let lb = root_task().with("variable_files = [\"prod.tfvars\"]\nguard { max_destroy = 5 }");
        let config = config(&world, lb);
        if is_tofu { config.opentofu() } else { config }.write();
        let before = files(&world);
        let plan = world.run(&["inspect"]).succeeds().says("2 to add").output();
        assert!(
            !plan.contains("overrides") && !world.path("infra/terraform.tfstate").exists(),
            "{plan}"
        );
        world.run(&["run"]).succeeds();
        assert_eq!((world.device("lb"), world.read("built")), (vec!["a".into()], "east\n".into()));
        expect_no_changes(&world);
        assert_eq!(files(&world), before);
    }
}

#[test]
fn a_root_moves_and_imports_resources_and_gives_its_outputs_to_other_tasks() {
    let world = applied();
    let more = "moved {\nfrom = terraform_data.balancer\nto = terraform_data.front\n}\n\
                import {\nto = terraform_data.old\nid = \"old\"\n}\nresource \"terraform_data\" \"old\" {}\n";
    world.write(
        "infra/main.tf",
        world.read("infra/main.tf").replace("\"balancer\"", "\"front\"") + more,
    );
    world.write("dns/main.tf", shows(&world, "var.address") + "variable \"address\" {}\n");
    let dns = task("dns").module("./dns").with(r#"inputs = { address = "outputs.lb.vip" }"#);
    config(&world, root_task())
        .task(dns.with("depends_on = [\"lb\"]\nmodule_input \"outputs\" {}"))
        .write();
    world.run(&["inspect"]).succeeds().says("1 to import").says("192.0.2.100");
    world.run(&["run"]).succeeds();
    assert_eq!((seen(&world), world.read("built")), (json!("192.0.2.100"), "prod\n".into()));
    assert!(by_hand(&world, "infra", &["state", "list"]).contains("terraform_data.old"));
}

#[test]
fn a_root_has_guards_drift_checks_and_a_state_that_can_be_restored() {
    let world = applied();
    let drift = r#"drift { interval = "1s" repair = true }"#;
    config(&world, root_task().with("guard { max_destroy = 0 }").with(drift)).write();
    let daemon = world.start();
    daemon.settle("lb");
    world.remove("device/lb/a");
    world.expect_device("lb", &["a"]);

    world.list_web(&["b"]);
    until("the guard holds it", || daemon.status("lb")["phase"] == "held");
    world.run(&["task", "approve", "-auto-approve", "lb"]).succeeds();
    world.expect_device("lb", &["b"]);
    drop(daemon);

    config(&world, root_task()).write();
    world.remove("infra/terraform.tfstate");
    world.run(&["run"]).fails().says("its state is gone");
    let daemon = world.start();
    world.run(&["task", "restore", "lb"]).succeeds();
    world.list_web(&["b", "c"]);
    world.expect_device("lb", &["b", "c"]);
    assert_eq!(world.read("built"), "prod\n");

    daemon.settle("lb");
    world.config().file_catalog("catalog").write();
    assert_eq!(daemon.call("POST", "/v1/reload", json!({})).status, 200);
    world.run(&["task", "delete", "-destroy", "-auto-approve", "lb"]).succeeds();
    world.expect_device("lb", &[]);
}

#[test]
fn a_reload_finds_an_edit_of_any_file_that_the_root_or_its_inputs_read() {
    let world = start();
    let shown = shows(&world, r#"[var.note, file("${path.module}/${var.env}.txt")]"#);
    world.write(
        "infra/main.tf",
        shown + "variable \"note\" {}\nvariable \"env\" { default = \"prod\" }\n",
    );
    world.write("infra/note.txt", "one");
    world.write("infra/prod.txt", "first");
    config(&world, task("lb").root("./infra").with(r#"inputs = { note = "file(\"note.txt\")" }"#))
        .write();
    let daemon = world.start();
    until("it has applied", || seen(&world) == json!(["one", "first"]));
    for (file, text, expected) in
        [("prod", "second", ["one", "second"]), ("note", "two", ["two", "second"])]
    {
        daemon.settle("lb");
        world.write(format!("infra/{file}.txt"), text);
        assert_eq!(daemon.call("POST", "/v1/reload", json!({})).status, 200);
        until("the edit is applied", || seen(&world) == json!(expected));
    }
}

#[test]
fn what_an_input_computes_from_a_secret_is_masked_and_the_rest_is_not() {
    let world = start();
    world.write(
        "infra/main.tf",
        "variable \"a\" {}\nresource \"terraform_data\" \"a\" { input = var.a }\n",
    );
    let inputs = r#"inputs = { a = "[{ login = upper(var.db_password), zone = upper(\"in-clear\") }]" }
                    variable_files = ["secret.tfvars"]"#;
    world.write("secret.tfvars", "db_password = \"hunter2secret\"\n");
    config(&world, task("lb").root("./infra").with(inputs)).write();
    let plan = world.run(&["inspect"]).succeeds().says("IN-CLEAR").output();
    assert!(!plan.contains("HUNTER2SECRET"), "{plan}");
}
