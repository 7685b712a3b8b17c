//! The audit trail.

use serde_json::{Value, json};

use super::{holder, token, trail};
use crate::support::{World, task, until_some};

#[test]
fn each_command_is_on_record_with_who_what_and_why_after_its_task_and_its_daemon_are_gone() {
    let world = World::new();
    world.list_web(&["a"]);
    let tokens = [("shop", "approver"), ("watcher", "viewer"), ("root", "admin")]
        .map(|(name, role)| token(&world, name, role, ""));
    world
        .config()
        .file_catalog("catalog")
        .text(tokens.concat())
        .task(task("lb").with(r#"guard { approval = "always" }"#))
        .write();
    let mut daemon = world.start();
    let [shop, watcher, root] = ["shop", "watcher", "root"].map(|it| holder(&daemon, it));
    let hold = until_some("a hold", || {
        root.get("/v1/status/tasks/lb").json["lb"]["hold"]["id"].as_str().map(str::to_owned)
    });
    for (client, id, status) in [
        (&daemon.http, &*hold, 401),
        (&watcher, &hold, 403),
        (&shop, "old", 409),
        (&shop, &hold, 200),
    ] {
        client
            .call("POST", "/v1/tasks/lb/approve", json!({ "id": id, "reason": "CHG-7" }))
            .expect(status);
    }
    assert_eq!(root.get("/v1/tasks/lb/runs").json["runs"][0]["actor"], "shop");
    world
        .run(&["task", "disable", "-token-file=shop.token", "-reason=not token-of-root", "lb"])
        .succeeds();
    root.call("DELETE", "/v1/tasks/lb", Value::Null).expect(202);
    daemon.expect_log("actor=shop action=approve task=lb hold=old reason=CHG-7");
    daemon.process.signal(rustix::process::Signal::KILL);
    daemon.wait();

    let _daemon = world.start();
    let expected = json!([
        ["anonymous", "approve", "lb", null, null, false, 401],
        ["watcher", "approve", "lb", hold, "CHG-7", false, 403],
        ["shop", "approve", "lb", "old", "CHG-7", true, 409],
        ["shop", "approve", "lb", hold, "CHG-7", true, 200],
        ["shop", "disable", "lb", null, "not (sensitive)", true, 200],
        ["root", "delete", "lb", null, null, true, 202],
    ]);
    assert_eq!(
        trail(&root, "", &["actor", "action", "task", "hold", "reason", "allowed", "status"]),
        expected
    );
    assert_eq!(
        trail(&root, "actor=shop&task=l*&limit=1", &["action", "address"]),
        json!([["disable", "127.0.0.1"]])
    );
    let listed = world
        .run(&["audit", "-token-file=root.token", "-refused", "-since=1h"])
        .succeeds()
        .says("watcher");
    assert!(!listed.output().contains("shop"));
}

#[test]
fn a_run_that_follows_a_command_names_who_gave_it_and_the_next_does_not() {
    let world = World::new();
    world.list_web(&["a"]);
    let configure = |task| {
        world
            .config()
            .file_catalog("catalog")
            .text(token(&world, "root", "admin", ""))
            .task(task)
            .write()
    };
    configure(task("lb").with("enabled = false"));
    let mut daemon = world.start();
    daemon.http = holder(&daemon, "root");
    daemon.call("PATCH", "/v1/tasks/lb", json!({ "enabled": true })).expect(200);
    world.expect("lb", &["a"]);
    world.list_web(&["a", "b"]);
    world.expect("lb", &["a", "b"]);
    daemon.settle("lb");
    let runs = daemon.get("/v1/tasks/lb/runs").expect(200)["runs"].take();
    assert_eq!([&runs[1]["actor"], &runs[0]["actor"]], [&json!("root"), &Value::Null]);
}
