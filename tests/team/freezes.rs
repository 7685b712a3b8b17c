//! Freezes.

use serde_json::{Value, json};

use super::{freeze, sync};
use crate::support::{Daemon, TaskText, World, machine_set, pool_task, task, until, until_eq};

fn started(task: TaskText, ids: &[&str]) -> (World, Daemon) {
    let world = World::with_pool();
    world.list_web(ids);
    world.config().file_catalog("catalog").task(task).write();
    let daemon = world.start();
    sync(&daemon, 200);
    (world, daemon)
}

fn notes(world: &World) -> Vec<String> {
    world.device("lb").iter().map(|id| world.read(format!("device/lb/{id}"))).collect()
}

#[test]
fn a_frozen_task_changes_nothing_whoever_asks_even_after_a_restart_and_then_applies_what_is_due() {
    let (world, mut daemon) = started(pool_task("lb"), &["a", "b"]);
    let begun = world.run(&["freeze", "l*", "-for=1h", "-reason=year end", "-json"]).succeeds();
    let id = serde_json::from_str::<Value>(&begun.output()).unwrap()["freeze"]["id"].take();
    sync(&daemon, 200);
    world.list_web(&["b", "c"]);
    assert_eq!(sync(&daemon, 409)["error"]["code"], "frozen");
    for (method, path) in [("POST", "/v1/tasks/lb/run"), ("DELETE", "/v1/tasks/lb?destroy=true")] {
        assert_eq!(daemon.call(method, path, Value::Null).expect(409)["error"]["code"], "frozen");
    }
    let new = json!({ "task": { "name": "l2", "module": "./pool", "condition": { "services": { "names": ["web"] } } } });
    daemon.call("POST", "/v1/tasks?run=now", new).expect(409);
    daemon.stop();
    world.run(&["run"]).fails().says("year end");

    let daemon = world.start();
    sync(&daemon, 409);
    let status = daemon.status("lb");
    let (frozen, waiting) = (&status["frozen"], &status["frozen"]["waiting"]["services"]);
    assert_eq!(
        json!([status["status"], status["enabled"], frozen["reason"]]),
        json!(["successful", true, "year end"])
    );
    assert_eq!([&waiting["added"]["count"], &waiting["removed"]["count"]], [1, 1]);
    daemon.get("/v1/ready").expect(200);
    assert_eq!(
        (world.device("lb"), world.device("l2").len()),
        (vec!["a".to_owned(), "b".to_owned()], 0)
    );

    world.run(&["unfreeze", id.as_str().unwrap()]).succeeds();
    world.expect_device("lb", &["b", "c"]);
}

#[test]
fn a_removal_takes_no_new_instance_and_no_edit_along_even_after_a_restart() {
    let with = |note: &str| pool_task("lb").with(&format!("arguments = {{ note = {note:?} }}"));
    let (world, mut daemon) = started(with("old"), &["a", "b", "c"]);
    let path = freeze(&daemon.http, &["removals"]);
    world.write(
        "pool/more.tf",
        format!(
            "resource \"local_file\" \"more\" {{\n filename = {:?}\n content = \"new\"\n}}\n",
            world.path("device/lb/x")
        ),
    );
    world.config().file_catalog("catalog").task(with("new")).write();
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
    world.list_web(&["b", "c", "d"]);
    world.expect_device("lb", &["b", "c"]);
    sync(&daemon, 409);
    daemon.stop();

    world.list_web(&["c", "d"]);
    let daemon = world.start();
    world.expect_device("lb", &["c"]);
    assert_eq!(notes(&world), ["old"]);
    daemon.call("DELETE", &path, Value::Null).expect(200);
    until_eq("the notes", vec!["new"; 3], || notes(&world));
}

#[test]
fn a_pool_whose_instances_are_all_replaced_during_a_freeze_is_not_emptied() {
    let (world, daemon) = started(pool_task("lb"), &["a", "b"]);
    let path = freeze(&daemon.http, &["removals"]);
    world.list_web(&["c", "d"]);
    sync(&daemon, 409);
    assert_eq!(
        (world.device("lb").len(), &daemon.status("lb")["retained"]["count"]),
        (2, &json!(2))
    );
    daemon.call("DELETE", &path, Value::Null).expect(200);
    world.expect_device("lb", &["c", "d"]);
}

#[test]
fn a_narrower_query_removes_nothing_during_a_freeze() {
    let both = pool_task("lb").services(&["web", "db"]);
    let (world, daemon) = started(both, &[]);
    let list = |ids: &[(&str, &str)]| {
        world
            .list_services(ids.iter().map(|(name, id)| json!({ "name": name, "id": id })).collect())
    };
    list(&[("web", "a"), ("web", "b"), ("web", "c"), ("db", "x")]);
    sync(&daemon, 200);
    let path = freeze(&daemon.http, &["removals"]);
    world.config().file_catalog("catalog").task(pool_task("lb")).write();
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
    list(&[("web", "b"), ("web", "c"), ("db", "x")]);
    world.expect_device("lb", &["b", "c", "x"]);
    daemon.call("DELETE", &path, Value::Null).expect(200);
    world.expect_device("lb", &["b", "c"]);
}

#[test]
fn a_removal_that_would_undo_drift_waits_and_says_why() {
    let (world, daemon) = started(pool_task("lb"), &["a", "b", "c"]);
    freeze(&daemon.http, &["removals"]);
    world.remove("device/lb/b");
    world.list_web(&["b", "c"]);
    assert!(sync(&daemon, 409).to_string().contains("undoing drift"));
    until("the status says why", || daemon.status("lb")["frozen"]["obstacle"].is_string());
    assert_eq!(world.device("lb"), ["a", "c"]);
    assert_eq!(daemon.status("lb")["frozen"]["waiting"]["services"]["removed"]["count"], 1);
}

#[test]
fn a_hold_from_before_the_freeze_cannot_take_a_repair_along_with_its_removal() {
    let (world, daemon) =
        started(pool_task("lb").with("guard { max_destroy = 0 }"), &["a", "b", "c"]);
    world.remove("device/lb/b");
    world.list_web(&["b", "c"]);
    sync(&daemon, 409);
    freeze(&daemon.http, &["removals"]);
    daemon
        .call("POST", "/v1/tasks/lb/approve", json!({ "id": daemon.status("lb")["hold"]["id"] }))
        .expect(409);
    assert_eq!(world.device("lb"), ["a", "c"]);
}

#[test]
fn a_removal_deletes_nothing_that_would_go_without_it() {
    let world = World::with_pool();
    world.write("list/x", "");
    let (list, device) = (world.path("list"), world.path("device/lb").display().to_string());
    world.write("pool/more.tf", format!("resource \"local_file\" \"more\" {{\n for_each = fileset({list:?}, \"*\")\n filename = \"{device}/${{each.key}}\"\n content = \"\"\n}}\n"));
    world.list_web(&["a", "b"]);
    world.config().file_catalog("catalog").task(pool_task("lb")).write();
    let daemon = world.start();
    sync(&daemon, 200);
    freeze(&daemon.http, &["removals"]);
    world.remove("list/x");
    world.list_web(&["b"]);
    sync(&daemon, 409);
    assert_eq!(world.device("lb"), ["a", "b", "x"]);
}

#[test]
fn a_task_that_has_failed_holds_back_no_other_once_it_is_frozen() {
    let world = World::new();
    world.fail("first");
    world.list_web(&["a"]);
    world
        .config()
        .file_catalog("catalog")
        .task(task("first"))
        .task(task("lb").with(r#"depends_on = ["first"]"#))
        .write();
    let daemon = world.start();
    let refusal = sync(&daemon, 500)["error"]["message"].take();
    assert!(
        refusal
            .as_str()
            .unwrap()
            .ends_with("the dependency 'first' has failed; see `tfsync task status first`"),
        "{refusal}"
    );
    daemon.call("POST", "/v1/freezes", json!({ "tasks": ["first"], "duration": "1h" })).expect(201);
    world.expect("lb", &["a"]);
}

#[test]
fn a_removal_from_one_shared_resource_goes_through_and_is_tried_again_if_it_fails() {
    let (world, daemon) = started(task("lb").with(r#"retry { max = "1s" }"#), &["a", "b"]);
    freeze(&daemon.http, &["removals"]);
    world.fail("lb");
    world.list_web(&["b", "c"]);
    sync(&daemon, 500);
    world.heal("lb");
    world.expect("lb", &["b"]);
}

#[test]
fn a_freeze_ends_by_itself_and_a_scheduled_one_can_be_lifted() {
    let (world, daemon) = started(pool_task("lb"), &["a"]);
    daemon.call("POST", "/v1/freezes", json!({ "tasks": ["lb"], "duration": "3s" })).expect(201);
    world.list_web(&["a", "b"]);
    world.expect_device("lb", &["a", "b"]);

    let always = "freeze {\n cron = \"@yearly\"\n duration = \"9000h\"\n reason = \"for good\"\n}";
    world.config().file_catalog("catalog").task(pool_task("lb")).text(always).write();
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
    world.list_web(&["a", "b", "c"]);
    assert!(sync(&daemon, 409).to_string().contains("for good"));
    world.run(&["freeze"]).succeeds().says("for good");
    world.run(&["unfreeze", daemon.status("lb")["frozen"]["id"].as_str().unwrap()]).succeeds();
    world.expect_device("lb", &["a", "b", "c"]);
}

#[test]
fn a_hold_cannot_be_approved_during_a_freeze_and_is_still_there_afterwards() {
    let (world, daemon) = started(pool_task("lb").with("guard { max_destroy = 0 }"), &["a", "b"]);
    world.list_web(&["a"]);
    sync(&daemon, 409);
    let (choice, path) =
        (json!({ "id": daemon.status("lb")["hold"]["id"] }), freeze(&daemon.http, &[]));
    assert_eq!(
        daemon.call("POST", "/v1/tasks/lb/approve", choice.clone()).expect(409)["error"]["code"],
        "frozen"
    );
    daemon.call("DELETE", &path, Value::Null).expect(200);
    daemon.call("POST", "/v1/tasks/lb/approve", choice).expect(200);
    assert_eq!(world.device("lb"), ["a"]);
}

#[test]
fn machines_are_neither_made_nor_destroyed_during_a_freeze() {
    let world = World::new();
    world.write_machine_module("vm");
    world.list_web(&[]);
    world.config().file_catalog("catalog").text(machine_set("s", 1, "")).write();
    let daemon = world.start();
    let (old, instances) = (daemon.expect_machines("s", 1).remove(0), world.instances());
    let path = freeze(&daemon.http, &["removals"]);
    daemon
        .call("DELETE", &format!("/v1/machines/{}", old["id"].as_str().unwrap()), Value::Null)
        .expect(202);
    let set = daemon.call("PATCH", "/v1/machine-sets/s", json!({ "replicas": 2 })).expect(200);
    assert_eq!(set["machine_set"]["frozen"]["waiting"]["create"], 2);
    assert!(daemon.machines("s")[0]["message"].as_str().unwrap().contains("year end"));
    assert_eq!(world.instances(), instances);
    daemon.call("DELETE", &path, Value::Null).expect(200);
    daemon.expect_machines("s", 2);
    assert!(world.instances().is_disjoint(&instances));
}
