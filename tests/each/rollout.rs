//! A changed module or definition reaches one child first.

use serde_json::json;

use super::{configure, list, parent, post, started};
use crate::support::{Daemon, World, until_eq};

const BAD: &str = r#"
resource "terraform_data" "bad" {
  provisioner "local-exec" { command = "echo ${terraform.workspace} >>../../tried; false" }
}
"#;

/// Waits until the rollout has stopped, and gives the number of the child that has stopped it.
fn stopper(daemon: &Daemon) -> char {
    let rollout = || daemon.status("pool")["children"]["rollout"].clone();
    until_eq("the rollout", (json!(0), json!(3), true), || {
        let rollout = rollout();
        (rollout["updated"].clone(), rollout["total"].clone(), rollout["stopped_by"].is_string())
    });
    rollout()["stopped_by"].as_str().unwrap().chars().last().unwrap()
}

/// Gives every service one more instance, and waits until all children but `broken` have it.
fn grow(world: &World, broken: char, letters: &str) {
    let ids = |number: char| Vec::from_iter(letters.chars().map(|it| format!("{number}{it}")));
    let all = Vec::from_iter("123".chars().flat_map(ids));
    list(world, &Vec::from_iter(all.iter().map(String::as_str)));
    for number in "123".chars().filter(|it| *it != broken) {
        until_eq("the device", ids(number), || world.device(&format!("pool-app{number}")));
    }
}

#[test]
fn a_bad_module_breaks_one_child_and_the_others_follow_the_catalog_even_after_a_restart() {
    let (world, mut daemon) = started(parent(), &["1a", "2a", "3a"]);
    world.write("pool/bad.tf", BAD);
    post(&daemon, "reload", 200);
    let broken = stopper(&daemon);
    grow(&world, broken, "ab");
    daemon.stop();
    world.run(&["run"]).fails().says("1 of 3 tasks");
    let daemon = world.start();
    assert_eq!(stopper(&daemon), broken);
    grow(&world, broken, "abc");
    assert!(world.read("tried").lines().all(|it| it.ends_with(broken)));

    // No reload is needed for the fix to reach them all.
    world.write("pool/bad.tf", BAD.replace(">>../../tried; false", ">>../../mended"));
    until_eq("the children that have the fix", 3, || world.read("mended").lines().count());
    daemon.settle("pool");
    assert_eq!(daemon.status("pool")["children"]["rollout"], json!(null));
    assert!("123".chars().all(|it| world.duplicates(&format!("pool-app{it}")) == 0));
}

#[test]
fn a_changed_definition_that_is_held_for_the_first_child_waits_for_its_approval() {
    let with = |note: &str| {
        parent().with(&format!(
            "guard {{ max_destroy = 0 }}\nvariables = {{ note = \"\\\"{note}\\\"\" }}"
        ))
    };
    let (world, daemon) = started(with("old"), &["1a", "2a", "3a"]);
    configure(&world, [with("new")]);
    post(&daemon, "reload", 200);
    let first = stopper(&daemon);
    grow(&world, first, "ab");
    assert!("123".chars().all(|it| world.read(format!("device/pool-app{it}/{it}a")) == "old"));

    // With the first child disabled, another takes its place.
    world.run(&["task", "disable", &format!("pool-app{first}")]).succeeds();
    let held = || daemon.status("pool")["children"]["held"].clone();
    until_eq("the children that are held", json!(2), held);
    let second = daemon.status("pool")["children"]["rollout"]["stopped_by"].clone();
    world.run(&["task", "approve", "-auto-approve", second.as_str().unwrap()]).succeeds();
    until_eq("the rollout", json!(null), || daemon.status("pool")["children"]["rollout"].clone());
    assert_eq!(held(), 2);
}

#[test]
fn a_bad_module_breaks_one_child_in_a_pipeline_that_has_no_store() {
    let (world, mut daemon) = started(parent(), &["1a", "2a", "3a"]);
    daemon.stop();
    world.remove("sync-tasks/tfsync.db");
    world.write("pool/bad.tf", BAD);
    world.run(&["run"]).fails().says("has not come to this task yet");
    assert_eq!(world.read("tried").lines().count(), 1);
    world.write("pool/bad.tf", BAD.replace(">>../../tried; false", ">>../../mended"));
    world.run(&["run"]).succeeds();
    assert_eq!(world.read("mended").lines().count(), 3);
}
