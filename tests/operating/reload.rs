//! Reading the configuration again.

use super::{ALWAYS, catalog, config, next_hold, post, world};
use crate::support::{Daemon, Signal, task, until_eq};

/// The runs that a reload has caused, once all that is due has been done.
fn reload_runs(daemon: &Daemon, task: &str) -> usize {
    post(daemon, &format!("/v1/tasks/{task}/sync"), 200);
    let runs = daemon.get(&format!("/v1/tasks/{task}/runs")).expect(200);
    runs["runs"].as_array().unwrap().iter().filter(|run| run["trigger"] == "reload").count()
}

#[test]
fn a_hangup_runs_only_what_was_added_or_changed() {
    let world = world();
    // With the same query, `added` would be held as `gone` renamed.
    let gone = task("gone").services(&["db"]);
    config(&world).task(task("same")).task(task("changed")).task(gone).write();
    let daemon = world.start();
    world.run(&["task", "sync", "same", "changed", "gone"]).succeeds();

    let changed = task("changed")
        .condition("services", "names = [\"web\"]\ncts_user_defined_meta = { edited = \"yes\" }");
    config(&world).task(task("same")).task(changed).task(task("added")).write();
    daemon.signal(Signal::HUP);
    until_eq("the runs of the changed task", 2, || world.runs("changed"));
    world.expect("added", &["a"]);
    until_eq("the removed task is an orphan", true, || {
        daemon.status("gone")["orphaned"].is_object()
    });
    assert_eq!(["same", "changed"].map(|task| reload_runs(&daemon, task)), [0, 1]);
}

#[test]
fn a_changed_catalog_or_guard_takes_effect() {
    let world = world();
    config(&world).task(task("lb").with(ALWAYS)).write();
    let daemon = world.start();
    next_hold(&daemon, "lb", "");
    config(&world).task(task("lb")).write();
    post(&daemon, "/v1/reload", 200);
    world.expect("lb", &["a"]);

    catalog(&world, "other.json", &["b"]);
    world.config().file_catalog("other.json").task(task("lb")).write();
    post(&daemon, "/v1/reload", 200);
    world.expect("lb", &["b"]);
    catalog(&world, "other.json", &["c"]);
    world.expect("lb", &["c"]);
}

#[test]
fn a_bad_file_changes_nothing() {
    let world = world();
    config(&world).task(task("lb")).write();
    let daemon = world.start();
    config(&world).task(task("new").with("colour = 1").with("flavour = 2")).write();
    let errors = post(&daemon, "/v1/reload", 400).to_string();
    assert!(errors.contains("colour") && errors.contains("flavour"), "{errors}");
    daemon.signal(Signal::HUP);
    until_eq("the refusals", 2, || daemon.log().matches("cannot reload").count());
    catalog(&world, "catalog.json", &["b"]);
    world.expect("lb", &["b"]);
    daemon.get("/v1/tasks/new").expect(404);
}
