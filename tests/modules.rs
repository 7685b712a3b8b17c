//! The modules of `modules/`, and the starter module.

#[cfg(feature = "slow-tests")]
mod aws;
pub mod balancers;
#[cfg(feature = "slow-tests")]
mod dns;
mod files;
#[cfg(feature = "slow-tests")]
mod reloads;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Outcome, TaskText, World, task, tools};

fn module_dir(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("modules").join(name)
}

/// A task, named after the module, that gives it every service.
fn builtin(name: &str, arguments: &str) -> TaskText {
    task(name)
        .module(&format!("builtin:{name}"))
        .condition("services", r#"regexp = ".*""#)
        .with(&format!("arguments = {{\n{arguments}\n}}"))
}

/// An instance of `web` on loopback, whose id is its namespace.
fn web_in(namespace: &str, port: u16) -> Value {
    let mut web = instance("web", namespace, "127.0.0.1", port);
    web["namespace"] = json!(namespace);
    web
}

fn instance(name: &str, id: &str, address: &str, port: u16) -> Value {
    json!({ "name": name, "id": id, "address": address, "port": port })
}

/// Applies a module with plain Terraform, in a directory of its name, and returns the file it wrote.
fn write_with_terraform(world: &World, name: &str, services: &Value, check: &str) -> String {
    let module = json!({
        "source": module_dir(name), "services": "${var.services}", "path": "../written",
        "check_command": check,
    });
    let root = json!({ "variable": { "services": {} }, "module": { name: module } });
    world.write(format!("{name}/main.tf.json"), root.to_string());
    let values = json!({ "services": services });
    world.write(format!("{name}/terraform.tfvars.json"), values.to_string());
    for args in [&["init"][..], &["apply", "-auto-approve"]] {
        let mut terraform = world.command(tools::TERRAFORM.path());
        Outcome::of(terraform.current_dir(world.path(name)).args(args)).succeeds();
    }
    world.read("written")
}

fn example(name: &str) -> String {
    let readme = fs::read_to_string(module_dir(name).join("README.md")).unwrap();
    readme.split("```hcl\n").nth(1).unwrap().split("```").next().unwrap().to_owned()
}

#[test]
fn each_readme_has_a_valid_example_and_names_every_variable() {
    let world = World::new();
    for name in ["aws-target-group", "dns", "haproxy", "nginx", "prometheus"] {
        world.write("tfsync.hcl", example(name));
        world.run(&["validate"]).succeeds().says("1 task, 0 warnings");

        let readme = fs::read_to_string(module_dir(name).join("README.md")).unwrap();
        for file in fs::read_dir(module_dir(name)).unwrap() {
            let text = fs::read_to_string(file.unwrap().path()).unwrap();
            for rest in text.lines().filter_map(|line| line.strip_prefix("variable \"")) {
                let variable = rest.split('"').next().unwrap();
                assert!(readme.contains(&format!("`{variable}`")), "{name} lacks {variable}");
            }
        }
    }
}

#[test]
fn the_examples_that_need_no_provider_plan() {
    let world = World::new();
    world.list_services(json!([instance("web", "web-1", "127.0.0.1", 80)]));
    let examples = ["haproxy", "nginx", "prometheus"].map(example).concat();
    world.config().file_catalog("catalog").text(examples).write();
    let plans = world.run(&["inspect"]).succeeds().stdout;
    assert_eq!(plans.matches(r#""127.0.0.1:80""#).count(), 3, "{plans}");
}

#[test]
fn an_unknown_built_in_module_or_a_version_of_one_is_a_configuration_error() {
    let world = World::new();
    let pinned = builtin("nginx", "").with(r#"version = "1.0""#);
    world.config().task(task("lb").module("builtin:haproxi")).task(pinned).write();
    let outcome = world.run(&["validate"]).exits(15);
    outcome.says("did you mean `haproxy`?").says("remove the task's `version`");
}

#[test]
fn a_new_module_runs_and_is_never_overwritten() {
    let world = World::new();
    world.run(&["module", "new", "mine"]).succeeds().says(r#"module = "./mine""#);
    world.list_services(json!([instance("web", "web-1", "127.0.0.1", 80)]));
    let mine = task("mine").module("./mine").with(r#"module_input "consul-kv" { path = "a" }"#);
    world.config().file_catalog("catalog").task(mine).write();
    world.run(&["run"]).succeeds();
    let state = world.read("sync-tasks/mine/terraform.tfstate.d/mine/terraform.tfstate");
    assert!(state.contains("web-1.local.dc1"), "{state}");

    world.write("mine/main.tf", "# edited");
    world.run(&["module", "new", "mine"]).fails().says("mine is not empty");
    assert_eq!(world.read("mine/main.tf"), "# edited");
}
