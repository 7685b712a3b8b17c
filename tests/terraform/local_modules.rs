//! A local module reaches what lies around it.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{config, expect_no_changes, seen, shows, start};
use crate::support::{Hcp, World, task, until};

const SERVICES: &str = "variable \"services\" {}\n";

fn says(text: &str) -> String {
    format!("output \"says\" {{ value = {text:?} }}\n")
}

/// A module that shows its own path, what `called` says, and the file `read`.
fn caller(world: &World, called: &str, read: &str) -> String {
    let shown = shows(
        world,
        &format!("[path.module, module.called.says, file(\"${{path.module}}/{read}\")]"),
    );
    format!("{SERVICES}module \"called\" {{ source = {called:?} }}\n{shown}")
}

#[test]
fn a_module_that_comes_to_call_its_sibling_keeps_its_path_and_follows_edits_of_it() {
    let world = start();
    let dir = "all #1 50%/modules";
    world.write(format!("{dir}/pool/main.tf"), shows(&world, "path.module") + SERVICES);
    config(&world, task("lb").module(&format!("./{dir}/pool"))).write();
    let daemon = world.start();
    until("it has applied", || seen(&world) == ".terraform/modules/lb");

    world.write(format!("{dir}/pool/main.tf"), caller(&world, "../common", "../../note"));
    for (said, note) in [("first", "one"), ("second", "one"), ("second", "two")] {
        world.write(format!("{dir}/common/main.tf"), says(said));
        world.write(format!("{dir}/../note"), note);
        assert_eq!(daemon.call("POST", "/v1/reload", json!({})).status, 200);
        until("the edit is applied", || {
            seen(&world) == json!([".terraform/modules/lb", said, note])
        });
        daemon.settle("lb");
    }
    drop(daemon);
    expect_no_changes(&world);
}

#[test]
fn a_module_may_reach_far_or_call_one_that_has_the_tasks_name_with_either_driver() {
    for (called, read) in [("../lb", "../note"), ("../../../far", "../../providers")] {
        for is_remote in [false, true] {
            let world = start();
            let hcp = is_remote.then(|| Hcp::start(&world));
            world.write("a/b/pool/main.tf", caller(&world, called, read));
            world.write(format!("a/b/pool/{called}/main.tf"), says("reached"));
            world.write(format!("a/b/pool/{read}"), "read");
            let config = config(&world, task("lb").module("./a/b/pool"));
            if let Some(hcp) = &hcp { config.hcp(hcp) } else { config }.write();
            world.run(&["inspect"]).succeeds().says("reached");
            world.run(&["run"]).succeeds();
            assert_eq!(seen(&world).as_array().unwrap()[1..], ["reached", "read"], "{called}");
        }
    }
}

#[test]
fn a_module_behind_a_link_that_moves_calls_the_modules_of_its_new_release() {
    let world = start();
    config(&world, task("lb").module("./current/pool")).write();
    for release in ["first", "second"] {
        world.write(format!("{release}/pool/main.tf"), caller(&world, "./inner", "../note"));
        world.write(format!("{release}/pool/inner/main.tf"), says(release));
        world.write(format!("{release}/note"), release);
        _ = std::fs::remove_file(world.path("current"));
        symlink(release, world.path("current")).unwrap();
        world.run(&["run"]).succeeds();
        assert_eq!(seen(&world), json!([".terraform/modules/lb", release, release]));
    }
}

#[test]
fn a_root_is_refused_as_a_module_unless_the_task_already_has_a_state() {
    let world = start();
    world.write("infra/main.tf", shows(&world, "1") + SERVICES);
    let backend = "terraform {\n  backend \"local\" {}\n}\n";
    world.write("infra/backend.tf", backend);
    config(&world, task("lb").module("./infra")).write();
    for command in ["inspect", "run", "run"] {
        world.run(&[command]).fails().says("write `root` in place of `module`");
    }
    assert!(!world.path("seen").exists());

    world.remove("infra/backend.tf");
    world.run(&["run"]).succeeds();
    world.write("infra/backend.tf", backend);
    world.remove("sync-tasks/lb/.terraform");
    world.run(&["run"]).succeeds().says("the module has a backend of its own, which is ignored");
}

#[test]
fn only_a_live_path_to_something_far_in_the_repository_moves_the_module() {
    let world = start();
    world.write("far.txt", "");
    config(&world, task("lb").module("./a/b/pool")).write();
    let comment = "# was: file(\"${path.module}/../../../far.txt\")\n";
    for (expression, expected) in [
        (
            r#"fileexists("${path.module}/../../../terraform.tfvars")"#,
            json!([".terraform/modules/lb", true]),
        ),
        (
            r#"fileset(path.module, "../../../*.txt")"#,
            json!([".terraform/modules/lb/a/b/pool", ["../../../far.txt"]]),
        ),
    ] {
        let shown = shows(&world, &format!("[path.module, {expression}]"));
        world.write("a/b/pool/main.tf", format!("{comment}{SERVICES}{shown}"));
        world.run(&["run"]).succeeds();
        assert_eq!(seen(&world), expected);
    }
}

#[test]
fn a_module_goes_on_writing_beside_itself_where_a_provider_has_made_that_directory() {
    let world = start();
    let file = r#"resource "local_file" "hosts" {
        filename = "${path.module}/../out/hosts"
        content  = length(var.services)
    }"#;
    world.write("modules/pool/main.tf", format!("{SERVICES}{file}\n"));
    config(&world, task("lb").module("./modules/pool")).write();
    world.run(&["run"]).fails();
    world.write("modules/out/hosts", "");
    world.run(&["run"]).succeeds();
    assert_eq!(world.read("modules/out/hosts"), "1");
}
