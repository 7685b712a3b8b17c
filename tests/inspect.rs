//! `inspect` prints true plans, and touches nothing.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::support::{Consul, World, task};

/// Depends on each path that a module can see, and writes beside and above its directory.
const USES_PATHS: &str = r#"
variable "services" {}
resource "local_file" "members" {
  for_each = toset(["members", "../above", "${path.cwd}/absolute"])
  filename = each.key
  content  = join(" ", concat([path.module, path.root], keys(var.services)))
}
"#;

fn files(world: &World) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(world.path("sync-tasks")).into_iter().flatten();
    let content = |path: PathBuf| (path.clone(), std::fs::read(path).unwrap_or_default());
    entries.map(|entry| content(entry.into_path())).collect()
}

#[test]
fn before_the_first_apply_it_leaves_no_directory_and_no_state() {
    let world = World::new();
    let consul = Consul::start(&world);
    let off = task("off").with("enabled = false");
    world.config().consul(&consul).task(task("lb")).task(off).write();

    let outcome = world.run(&["start", "-inspect"]).succeeds();
    assert!(
        outcome.stdout.contains("module.lb.terraform_data.record will be created"),
        "{outcome:?}"
    );
    assert!(outcome.stdout.contains("'off' is disabled"), "{outcome:?}");
    assert!(!world.path("sync-tasks").exists());
    assert_eq!(consul.http.get("/v1/kv/?keys").json, serde_json::json!([]));
}

#[test]
fn it_agrees_with_apply_and_changes_no_file() {
    for backend in ["", r#"backend "local" {}"#] {
        let world = World::new().with_local_provider();
        let consul = Consul::start(&world);
        world.write("paths/main.tf", USES_PATHS);
        let configure = |description: &str| {
            let lb = task("lb").module("./paths").with(&format!("description = {description:?}"));
            world.config().consul(&consul).driver(backend).task(lb).write();
        };
        configure("as applied");
        world.run(&["run"]).succeeds();
        let before = files(&world);

        // The first can be planned in the task's directory; the second needs a stand-in for it.
        for description in ["as applied", "another root module"] {
            configure(description);
            world.run(&["inspect", "lb"]).succeeds().says("No changes.");
            consul.register("web", "a");
            world.run(&["inspect"]).succeeds().says("3 to add, 0 to change, 3 to destroy");
            consul.deregister("a");
        }
        assert!(files(&world) == before, "inspect changed the working directory");
    }
}

#[test]
fn one_failure_hides_no_other_plan() {
    let world = World::new();
    let consul = Consul::start(&world);
    world.config().consul(&consul).task(task("lost").module("./nowhere")).task(task("lb")).write();

    let outcome = world.run(&["start", "-inspect-task", "lost", "-inspect-task=lb"]).exits(11);
    assert!(outcome.stdout.contains("module.lb.terraform_data.record"), "{outcome:?}");
}

#[test]
fn a_task_may_have_the_name_of_the_default_workspace() {
    let world = World::new();
    world.write("catalog.json", "{}");
    world.config().file_catalog("catalog.json").task(task("default")).write();
    world.run(&["run"]).succeeds();

    let described = task("default").with(r#"description = "another root module""#);
    world.config().file_catalog("catalog.json").task(described).write();
    world.run(&["inspect"]).succeeds().says("No changes.");
}
