//! A module on a branch stays at one commit until the configuration is read again.

use serde_json::json;

use super::{config, seen, shows, start};
use crate::support::{Outcome, World, task, until};

/// Commits a module that shows `text` and the instances. Gives the commit.
fn commit(world: &World, text: &str) -> String {
    let shown = shows(world, &format!("[{text:?}, length(var.services)]"));
    world.write("repo/lb/main.tf", shown + "variable \"services\" {}\n");
    let git = |args: &[&str]| {
        let mut git = world.command("git");
        git.args(["-C", "repo", "-c", "user.name=t", "-c", "user.email=t@example.com"]);
        Outcome::of(git.args(args)).succeeds().stdout
    };
    git(&["init", "-b", "main"]);
    git(&["add", "."]);
    git(&["commit", "-m", text]);
    git(&["rev-parse", "HEAD"]).trim().to_owned()
}

fn source(world: &World) -> String {
    format!("git::file://{}//lb?ref=main&depth=1", world.path("repo").display())
}

#[test]
fn a_daemon_inspects_and_applies_the_recorded_commit_until_a_reload() {
    let world = start();
    commit(&world, "first");
    config(&world, task("lb").module(&source(&world))).write();
    let mut daemon = world.start();
    daemon.settle("lb");
    let second = commit(&world, "second");
    world.run(&["inspect", "-detailed-exitcode"]).succeeds();

    // The commit is in the store, so neither a restart nor a new directory moves it.
    assert_eq!(daemon.stop(), 0);
    world.remove("sync-tasks/lb/.terraform");
    world.list_web(&["a", "b"]);
    let daemon = world.start();
    until("the change is applied", || seen(&world) == json!(["first", 2]));

    assert_eq!(daemon.call("POST", "/v1/reload", json!({})).status, 200);
    until("the new commit is applied", || seen(&world) == json!(["second", 2]));
    daemon.settle("lb");
    assert!(daemon.get("/v1/tasks/lb/runs").json.to_string().contains(&second));

    world.remove("repo");
    assert_eq!(daemon.call("POST", "/v1/reload", json!({})).status, 200);
    daemon.expect_log("cannot look for a newer commit");
    world.list_web(&["a", "b", "c"]);
    until("the change is applied", || seen(&world) == json!(["second", 3]));
}

#[test]
fn inspect_and_run_both_take_the_newest_commit() {
    let world = start();
    config(&world, task("lb").module(&source(&world))).write();
    for text in ["first", "second"] {
        commit(&world, text);
        world.run(&["inspect"]).succeeds().says(text);
        world.run(&["run"]).succeeds();
        assert_eq!(seen(&world), json!([text, 1]));
    }
}

#[test]
fn an_inspection_uses_the_download_of_a_module_that_a_local_one_calls() {
    let world = start();
    commit(&world, "first");
    let call = format!(
        "module \"inner\" {{\nsource = {:?}\nservices = var.services\n}}\n",
        source(&world)
    );
    world.write("outer/main.tf", call + "variable \"services\" {}\n");
    config(&world, task("lb").module("./outer")).write();
    world.run(&["run"]).succeeds();
    commit(&world, "second");
    // Another description has the inspection use a stand-in for the task's directory.
    config(&world, task("lb").module("./outer").with(r#"description = "new""#)).write();
    world.run(&["inspect", "-detailed-exitcode"]).succeeds();
}
