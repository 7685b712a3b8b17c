//! Tasks that are renamed or removed.

use serde_json::{Value, json};

use super::{config, expect_hold, reload, serving, sync, task_command};
use crate::support::{World, pool_task, until};

fn moved(name: &str, from: &str) -> crate::support::TaskText {
    pool_task(name).with(&format!("moved_from = {from:?}"))
}

#[test]
fn a_rename_is_held_with_a_hint_and_moved_from_recreates_nothing() {
    let (world, mut daemon) = serving(&["a"], pool_task("lb"));
    reload(&world, &daemon, &[pool_task("edge")]);
    expect_hold(&daemon, "edge", &[r#"moved_from = "lb""#, "task delete -destroy lb"]);
    assert_eq!(daemon.status("lb")["orphaned"]["resources"], 1);

    // It keeps its state over a second rename, and once the key has been taken out.
    let steps = [moved("edge", "lb"), moved("front", "edge"), pool_task("front")];
    for (task, (name, id)) in steps.into_iter().zip([("edge", "b"), ("front", "c"), ("front", "d")])
    {
        reload(&world, &daemon, &[task]);
        world.list_web(&["a", id]);
        sync(&daemon, name, 200);
        world.expect_device("lb", &["a", id]);
        assert_eq!(daemon.get("/v1/tasks").json["tasks"].as_array().unwrap().len(), 1);
    }
    let former = daemon.get("/v1/explain?q=b").expect(200)["matches"][0].take();
    assert_eq!(former["history"].as_array().map(Vec::len), Some(2), "{former}");
    assert_eq!(daemon.stop(), 0);
    world.run(&["run"]).succeeds();
    world.expect_device("lb", &["a", "d"]);
    assert!(!world.path("device/edge").exists() && !world.path("device/front").exists());

    config(&world, &[pool_task("lb"), pool_task("front")]).write();
    world.run(&["run"]).fails().says("task 'front' was renamed and still has the state of 'lb'");
    config(&world, &[pool_task("lb"), moved("front", "lb")]).write();
    world.run(&["validate"]).fails().says("would share the state of `lb`");
}

#[test]
fn a_renamed_task_is_protected_from_its_first_run() {
    let (world, mut daemon) = serving(&["a", "b"], pool_task("lb"));
    world.list_web(&[]);
    sync(&daemon, "lb", 409);
    reload(&world, &daemon, &[moved("edge", "lb")]);
    sync(&daemon, "edge", 409);
    world.expect_device("lb", &["a", "b"]);

    reload(&world, &daemon, &[pool_task("other").services(&["db"])]);
    let condition = json!({ "services": { "names": ["web"] } });
    let task =
        json!({ "name": "made", "module": "./pool", "moved_from": "edge", "condition": condition });
    daemon.call("POST", "/v1/tasks?run=now", json!({ "task": task })).expect(201);
    world.expect_device("lb", &["a", "b"]);

    assert_eq!(daemon.stop(), 0);
    config(&world, &[moved("made", "edge")]).write();
    world.run(&["run"]).fails().says("retain");
    // By its last name, by its first name, and back to its first name.
    for task in [moved("front", "made"), moved("last", "lb"), pool_task("lb")] {
        config(&world, &[task]).write();
        world.run(&["run"]).fails().says("retain");
    }
    world.expect_device("lb", &["a", "b"]);
}

#[test]
fn a_renamed_task_waits_for_the_last_run_under_its_old_name() {
    let hanging = |task: crate::support::TaskText| task.with("arguments = { hangs = true }");
    let (world, daemon) = serving(&["a"], hanging(pool_task("lb")));
    world.write("hang", "");
    world.list_web(&["a", "b"]);
    until("the apply hangs", || world.path("hanging").exists());
    reload(&world, &daemon, &[hanging(moved("edge", "lb"))]);
    world.list_web(&["b", "c"]);
    assert_eq!(daemon.status("edge")["phase"], "queued");
    world.remove("hang");
    sync(&daemon, "edge", 200);
    world.expect_device("lb", &["b", "c"]);
}

#[test]
fn a_removed_task_stays_listed_over_a_restart_and_can_be_destroyed_without_its_variable_file() {
    let world = World::with_pool();
    world.list_web(&["a"]);
    world.write("lb.tfvars", r#"note = "from the file""#);
    let tasks = [
        pool_task("lb").with(r#"variable_files = ["lb.tfvars"]"#),
        pool_task("kept"),
        pool_task("idle").services(&["none"]),
    ];
    config(&world, &tasks).write();
    world.run(&["run"]).succeeds();
    world.remove("lb.tfvars");
    config(&world, &[pool_task("edge")]).write();
    let report = world.run(&["inspect", "-format=json"]).succeeds().stdout;
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["orphaned"], json!(["kept", "lb"]));

    let daemon = world.start();
    expect_hold(&daemon, "edge", &["moved_from"]);
    task_command(&world, &["list"]).succeeds().says("orphaned with 1 resource");
    daemon.expect_metric("tfsync_orphaned_tasks 2");
    task_command(&world, &["run", "lb"]).fails().says("no longer in the configuration");
    task_command(&world, &["delete", "-destroy", "-auto-approve", "lb"])
        .succeeds()
        .says("1 to destroy");
    task_command(&world, &["delete", "-auto-approve", "kept"]).succeeds();
    // With no orphan left to resemble, the new task goes on by itself.
    world.expect_device("edge", &["a"]);
    assert_eq!((world.device("lb").len(), world.device("kept").len()), (0, 1));
    assert_eq!((daemon.status("lb"), daemon.status("kept")), (Value::Null, Value::Null));
    assert!(!world.path("sync-tasks/.states/lb.tfstate").exists());
}

#[test]
fn an_inspection_against_a_base_needs_no_store() {
    let world = World::with_pool();
    world.list_web(&["a"]);
    let guarded = pool_task("dns").services(&["dns"]).with("guard { max_destroy = 3 }");
    let of_db = pool_task("db").services(&["db"]);
    config(&world, &[pool_task("lb"), guarded, of_db.clone()]).write_to("base/tfsync.hcl");
    config(
        &world,
        &[pool_task("edge"), pool_task("dns").services(&["dns"]), of_db.with("enabled = false")],
    )
    .write();

    let inspect =
        |format: &str| world.run(&["inspect", "-base=base", "-detailed-exitcode", format]).exits(3);
    let report: Value = serde_json::from_str(&inspect("-format=json").stdout).unwrap();
    assert_eq!(report["removed"], json!(["lb"]));
    assert!(
        report["tasks"][0]["hold"].as_str().unwrap().contains(r#"moved_from = "lb""#),
        "{report}"
    );
    for format in ["-format=text", "-format=markdown"] {
        inspect(format).says("removed").says("newly disabled").says("has lost its guard");
    }
    assert!(!world.path("sync-tasks").exists());
}

#[test]
fn moved_from_does_not_make_a_task_forget_a_state_of_its_own() {
    let world = World::with_pool();
    world.list_web(&["a"]);
    for tasks in [vec![pool_task("edge")], vec![pool_task("edge"), pool_task("lb")]] {
        config(&world, &tasks).write();
        world.run(&["run", if tasks.len() == 1 { "edge" } else { "lb" }]).succeeds();
    }
    config(&world, &[moved("edge", "lb")]).write();
    world.run(&["run"]).fails().says("has been replaced by another");
    config(&world, &[moved("other", "typo").services(&["db"])]).write();
    world.run(&["run"]).succeeds().says("`moved_from` names no state");
}

#[test]
fn an_orphan_is_not_destroyed_without_its_module() {
    let (world, daemon) = serving(&["a"], pool_task("lb"));
    reload(&world, &daemon, &[]);
    for (away, why) in [("pool/main.tf", "put its files back"), ("pool", "/pool is gone")] {
        world.remove(away);
        let reply = daemon.call("DELETE", "/v1/tasks/lb?destroy=true", Value::Null).expect(409);
        assert!(reply.to_string().contains(why), "{reply}");
    }
    world.expect_device("lb", &["a"]);
}
