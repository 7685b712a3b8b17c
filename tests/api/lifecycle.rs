//! Creating, enabling and disabling tasks, and what a restart keeps of it.

use serde_json::json;

use super::{config, create, posted, register, switch};
use crate::support::{Reply, Signal, World, task};

#[test]
fn what_the_api_acknowledged_survives_sigkill() {
    let world = World::new();
    config(&world).task(task("off").with("enabled = false")).write();
    let mut daemon = world.start();
    create(&daemon, "new", "?run=now").expect(201);
    assert_eq!(world.runs("new"), 1);
    assert!(create(&daemon, "new", "").expect(400).to_string().contains("already exists"));
    switch(&daemon, "new", false).expect(200);
    switch(&daemon, "off?run=NOW", true).expect(200);
    assert_eq!(world.runs("off"), 1);
    daemon.signal(Signal::KILL);
    daemon.wait();

    let daemon = world.start();
    assert_eq!(daemon.status("off")["enabled"], true);
    assert_eq!(daemon.status("new")["enabled"], false);
    assert_eq!(daemon.status("new")["status"], "successful");
}

#[test]
fn enabling_applies_what_was_missed() {
    let world = World::new();
    config(&world).task(task("lb")).write();
    let daemon = world.start();
    daemon.settle("lb");
    switch(&daemon, "lb", false).expect(200);
    register(&world, &["b"]);
    assert_eq!(
        switch(&daemon, "lb?run=inspect", true).expect(200)["inspect"]["changes_present"],
        true
    );
    assert_eq!((world.runs("lb"), &daemon.status("lb")["enabled"]), (1, &json!(false)));

    let as_cts_sends_it = daemon.http.request("PATCH", "/v1/tasks/lb").body(r#"{"Enabled":true}"#);
    assert_eq!(Reply::to(as_cts_sends_it).expect(200), json!({}));
    world.expect("lb", &["b"]);
}

#[test]
fn a_run_with_the_digest_of_an_inspection_is_refused_once_the_catalog_has_moved() {
    let world = World::new();
    config(&world).write();
    let daemon = world.start();
    let inspected = create(&daemon, "new", "?run=inspect").expect(200);
    assert!(inspected["run"]["plan"].as_str().unwrap().contains("terraform_data.record"));
    assert_eq!(inspected["task"].get("description"), None);
    let confirmed = format!("?run=now&digest={}", inspected["run"]["digest"].as_str().unwrap());

    register(&world, &["b"]);
    create(&daemon, "new", &confirmed).expect(409);
    daemon.get("/v1/tasks/new").expect(404);
    register(&world, &["a"]);
    create(&daemon, "new", &confirmed).expect(201);
    switch(&daemon, "new", false).expect(200);
    register(&world, &["b"]);
    switch(&daemon, &format!("new{confirmed}"), true).expect(409);
    assert_eq!((world.attempts("new"), &daemon.status("new")["enabled"]), (1, &json!(false)));
}

#[test]
fn a_task_whose_first_run_fails_is_not_created() {
    let world = World::new();
    config(&world).write();
    let daemon = world.start();
    world.fail("new");
    assert!(create(&daemon, "new", "?run=now").expect(500).to_string().contains("told to fail"));
    daemon.get("/v1/tasks/new").expect(404);
    let no_module = posted("new", json!({ "module": "./none" }));
    daemon.call("POST", "/v1/tasks?run=inspect", no_module).expect(400);
}
