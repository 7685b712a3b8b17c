//! The stream of server-sent events.

use serde_json::{Value, json};

use crate::support::{World, task, until};

#[test]
fn the_stream_gives_every_task_then_only_changes_and_ends_with_the_daemon() {
    let world = World::new();
    world.list_web(&["a"]);
    let [lb, idle] = ["lb", "idle"].map(|name| task(name).with("enabled = false"));
    let idle = idle.services(&["db"]);
    world.config().file_catalog("catalog").task(lb).task(idle).write();
    let mut daemon = world.start();
    until("the catalog has answered for both tasks", || {
        daemon.events("/v1/events").take(2).all(|(_, task)| task["instances"].is_number())
    });
    let mut stream = daemon.events("/v1/events");
    let first: Vec<_> = stream.by_ref().take(4).map(|(kind, _)| kind).collect();
    assert_eq!(first, ["task", "task", "catalogs", "ready"]);

    daemon.call("PATCH", "/v1/tasks/lb", json!({ "enabled": true })).expect(200);
    let (_, ended) = stream.find(|(kind, _)| kind == "run").unwrap();
    assert_eq!([&ended["task_name"], &ended["run"]["result"]], ["lb", "applied"]);

    daemon.call("DELETE", "/v1/tasks/lb", Value::Null).expect(202);
    for (_, data) in stream.by_ref().take_while(|(kind, _)| kind != "removed") {
        assert_eq!(data["task_name"], "lb");
    }
    assert_eq!(daemon.stop(), 0);
    assert_eq!(stream.next(), None);
}

#[test]
fn streams_are_limited_and_leave_room_for_commands() {
    let world = World::new();
    world.list_web(&[]);
    world.config().file_catalog("catalog").task(task("lb").with("enabled = false")).write();
    let daemon = world.start();
    let open: Vec<_> = (0..64).map(|_| daemon.events("/v1/events")).collect();
    daemon.get("/v1/events").expect(503);
    daemon.get("/v1/status").expect(200);
    drop(open);
    until("a stream is free", || {
        daemon.http.request("GET", "/v1/events").send().unwrap().status() == 200
    });
}
