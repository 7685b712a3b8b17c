//! Guards hold a run, and what a person approves is what is applied.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Daemon, Reply, Signal, World, task, until_some};

const STATE: &str = "sync-tasks/lb/terraform.tfstate.d/lb/terraform.tfstate";

fn guarded(guard: &str, ids: &[&str]) -> World {
    let world = World::new();
    world.list_web(ids);
    let lb = task("lb").with(&format!("guard {{ {guard} }}"));
    world.config().file_catalog("catalog").task(lb).write();
    world
}

/// Waits for a hold with another id than `old`, checks its reason, and gives its id.
#[track_caller]
fn hold_after(daemon: &Daemon, old: &Value, reason: &str) -> Value {
    let hold = until_some("a new hold", || {
        let status = daemon.status("lb");
        (status["phase"] == "held" && status["hold"]["id"] != *old).then(|| status["hold"].clone())
    });
    assert!(hold["reason"].as_str().unwrap().contains(reason), "{hold}");
    hold["id"].clone()
}

fn decide(daemon: &Daemon, verb: &str, id: &Value) -> Reply {
    daemon.call("POST", &format!("/v1/tasks/lb/{verb}"), json!({ "id": id }))
}

fn sync(daemon: &Daemon) -> Reply {
    daemon.call("POST", "/v1/tasks/lb/sync", Value::Null)
}

fn saved_plan(world: &World) -> PathBuf {
    world.path("sync-tasks/lb/.tfsync/plan")
}

#[test]
fn under_run_each_guard_fails_the_task_and_says_why() {
    let world = World::new();
    let guards = [
        ("few", "min_instances = 2", "min_instances is 2"),
        ("shrinks", "max_shrink_percent = 50", "from 3 to 1, and max_shrink_percent is 50"),
        ("destroys", "max_destroy = 0", "max_destroy is 0"),
        ("asks", r#"approval = "destroy""#, "which needs approval"),
    ];
    let config = guards.iter().fold(world.config(), |config, (name, guard, _)| {
        config.task(task(name).with(&format!("guard {{ {guard} }}")))
    });
    config.file_catalog("catalog").write();
    world.list_web(&["a", "b", "c"]);
    world.run(&["run"]).succeeds();

    world.list_web(&["a"]);
    let mut outcome = world.run(&["run"]).fails();
    for (name, _, reason) in guards {
        outcome = outcome.says(reason);
        assert_eq!(world.attempts(name), 1, "{name}");
    }
}

#[test]
fn without_its_store_a_pipeline_still_follows_small_changes_and_holds_large_ones() {
    let world = World::new();
    let each = r#"resource "terraform_data" "each" { for_each = var.services }"#;
    world.write("module/each.tf", each);
    let backend = format!("backend \"local\" {{ workspace_dir = {:?} }}", world.path("states"));
    let lb = task("lb").with("guard { max_shrink_percent = 40 }");
    world.config().file_catalog("catalog").driver(&backend).task(lb).write();
    for ids in [&["a", "b", "c", "d", "e"][..], &["a", "b", "c", "d"]] {
        world.list_web(ids);
        world.run(&["run"]).succeeds();
        world.remove("sync-tasks");
    }
    world.list_web(&["a"]);
    world.run(&["run"]).fails().says("the plan leaves 3 resources fewer");
    assert_eq!(world.runs("lb"), 2);
}

#[test]
fn a_hold_survives_a_kill_and_approval_applies_the_plan_that_was_saved() {
    let world = guarded(r#"approval = "always""#, &["a"]);
    // Each plan makes another stamp, so a second plan could not pass for the first.
    world.write(
        "module/stamp.tf",
        r#"resource "terraform_data" "stamp" { input = "stamp-${plantimestamp()}" }"#,
    );
    let mut daemon = world.start();
    let id = hold_after(&daemon, &Value::Null, "needs approval");
    assert_eq!(fs::metadata(saved_plan(&world)).unwrap().permissions().mode() & 0o777, 0o600);
    let status = daemon.status("lb").to_string();
    let stamp = &status[status.find("stamp-").unwrap()..][.."stamp-2000-01-01T00:00:00Z".len()];

    daemon.signal(Signal::KILL);
    daemon.wait();
    let daemon = world.start();
    assert_eq!(hold_after(&daemon, &Value::Null, "needs approval"), id);
    sync(&daemon).expect(409);
    decide(&daemon, "approve", &json!("another")).expect(409);
    assert_eq!(world.attempts("lb"), 0);

    decide(&daemon, "approve", &id).expect(200);
    assert_eq!(world.ids("lb").unwrap(), ["a"]);
    assert!(world.read(STATE).contains(stamp));
    assert!(!saved_plan(&world).exists());
    decide(&daemon, "approve", &id).expect(409);
}

#[test]
fn a_newer_catalog_replaces_a_hold_and_a_healthy_one_clears_it() {
    let world = guarded("min_instances = 2", &["a", "b"]);
    let daemon = world.start();
    daemon.settle("lb");
    world.list_web(&["a"]);
    let first = hold_after(&daemon, &Value::Null, "min_instances");
    world.list_web(&[]);
    let second = hold_after(&daemon, &first, "has 0 instances");
    decide(&daemon, "approve", &first).expect(409);

    world.list_web(&["a", "b"]);
    daemon.settle("lb");
    assert!(daemon.status("lb")["hold"].is_null() && !saved_plan(&world).exists());
    decide(&daemon, "approve", &second).expect(409);
    assert_eq!(world.attempts("lb"), 1);
}

#[test]
fn a_changed_state_or_module_means_a_new_plan_and_a_new_id() {
    let world = guarded(r#"approval = "destroy""#, &["a"]);
    let daemon = world.start();
    daemon.settle("lb");
    world.list_web(&["b"]);
    let first = hold_after(&daemon, &Value::Null, "needs approval");

    let mut state: Value = serde_json::from_str(&world.read(STATE)).unwrap();
    state["serial"] = json!(100);
    world.write(STATE, state.to_string());
    decide(&daemon, "approve", &first).expect(409);
    let second = hold_after(&daemon, &first, "needs approval");

    world.write("module/more.tf", r#"resource "terraform_data" "more" {}"#);
    decide(&daemon, "approve", &second).expect(409);
    hold_after(&daemon, &second, "needs approval");
    assert_eq!(world.attempts("lb"), 1);
}

#[test]
fn a_plan_is_deleted_when_it_is_rejected_or_its_task_is_deleted() {
    let world = guarded("min_instances = 2", &["a"]);
    let daemon = world.start();
    let id = hold_after(&daemon, &Value::Null, "min_instances");
    decide(&daemon, "reject", &json!("another")).expect(409);
    decide(&daemon, "reject", &id).expect(200);
    assert!(!saved_plan(&world).exists());
    decide(&daemon, "approve", &id).expect(409);

    world.list_web(&["b"]);
    hold_after(&daemon, &id, "min_instances");
    daemon.call("DELETE", "/v1/tasks/lb", Value::Null).expect(202);
    daemon.expect_log("task deleted");
    assert!(!saved_plan(&world).exists());
    assert_eq!(world.attempts("lb"), 0);
}

#[test]
fn lost_state_stays_held_when_the_catalog_changes_back() {
    let world = guarded("", &["a"]);
    let daemon = world.start();
    daemon.settle("lb");
    world.remove("sync-tasks/lb/terraform.tfstate.d");
    world.list_web(&["b"]);
    let first = hold_after(&daemon, &Value::Null, "state is gone");
    world.list_web(&["a"]);
    sync(&daemon).expect(409);
    hold_after(&daemon, &first, "state is gone");
    assert_eq!(world.attempts("lb"), 1);
}

fn reload(daemon: &Daemon) {
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
}

#[test]
fn rejecting_a_plan_does_not_lose_a_newer_change() {
    let world = World::new();
    world.list_web(&["a"]);
    let lb = task("lb").with("guard { min_instances = 2 }");
    world.config().file_catalog("catalog").buffer("1h", "1h").task(lb).write();
    let daemon = world.start();
    let id = hold_after(&daemon, &Value::Null, "min_instances");

    let inspection = daemon.call("PATCH", "/v1/tasks/lb?run=inspect", json!({ "enabled": true }));
    assert!(
        inspection.json["inspect"]["hold"].to_string().contains("min_instances"),
        "{inspection:?}"
    );

    world.list_web(&["a", "b"]);
    until_some("the change is seen", || {
        (daemon.status("lb")["phase"] == "buffering").then_some(())
    });
    assert!(decide(&daemon, "reject", &id).status < 300);
    assert_eq!(daemon.status("lb")["phase"], "buffering");
}

#[test]
fn a_task_that_a_reload_removes_and_brings_back_keeps_its_guard() {
    let world = guarded("max_shrink_percent = 30", &["a", "b", "c"]);
    let daemon = world.start();
    daemon.settle("lb");
    let with_the_task = world.read("tfsync.hcl");
    world.config().file_catalog("catalog").write();
    reload(&daemon);

    world.list_web(&["a"]);
    world.write("tfsync.hcl", with_the_task);
    reload(&daemon);
    assert_eq!(sync(&daemon).status, 409);
    hold_after(&daemon, &Value::Null, "from 3 to 1");
}

#[test]
fn with_the_state_gone_neither_sync_nor_destroy_reports_success() {
    let world = guarded("", &["a"]);
    let daemon = world.start();
    daemon.settle("lb");
    assert_eq!(fs::metadata(world.path(STATE)).unwrap().permissions().mode() & 0o777, 0o600);
    world.remove("sync-tasks/lb");

    assert_eq!(sync(&daemon).status, 409);
    let id = hold_after(&daemon, &Value::Null, "state is gone");
    let refusal = daemon.call("DELETE", "/v1/tasks/lb?destroy=true", Value::Null).expect(409);
    assert!(refusal.to_string().contains("A destroy could miss"), "{refusal}");
    assert_eq!(daemon.status("lb")["enabled"], true);
    assert_eq!(daemon.status("lb")["hold"]["id"], id);
}

#[test]
fn a_reload_neither_rebuilds_a_destroyed_task_nor_runs_one_outside_its_schedule() {
    let world = World::new();
    world.list_web(&["a"]);
    let yearly = task("yearly")
        .condition("schedule", r#"cron = "0 0 1 1 * 2099""#)
        .with(r#"module_input "services" { names = ["web"] }"#);
    world.config().file_catalog("catalog").task(task("lb")).task(yearly).write();
    let daemon = world.start();
    daemon.settle("yearly");
    world.list_web(&["b"]);
    world.expect("lb", &["b"]);
    daemon.call("DELETE", "/v1/tasks/lb?destroy=true", Value::Null).expect(202);
    until_some("it is gone", || daemon.status("lb").is_null().then_some(()));

    reload(&daemon);
    assert_eq!(daemon.status("lb")["enabled"], false);
    assert_eq!(
        (daemon.status("yearly")["phase"].as_str(), world.attempts("yearly")),
        (Some("idle"), 1)
    );
}
