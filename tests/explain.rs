//! `explain`, a task's instances, and what a run says of them.

use serde_json::{Value, json};

use crate::support::{Consul, Daemon, World, machine_set, task, until, until_eq};

/// Waits until the one match for `text` has this state and these words in its reason.
#[track_caller]
fn expect(daemon: &Daemon, text: &str, state: &str, words: &str) -> Value {
    let found = || daemon.get(&format!("/v1/explain?q={text}")).json["matches"][0].clone();
    let wanted = json!([state, words]);
    until_eq(&format!("the state of {text}"), wanted.clone(), || {
        let it = found();
        let has_words = it["reason"].as_str().is_some_and(|it| it.contains(words));
        if it["state"] == state && has_words { wanted.clone() } else { it }
    });
    found()
}

fn changes(found: &Value) -> Value {
    found["history"].as_array().unwrap().iter().map(|it| it["change"].clone()).collect()
}

#[track_caller]
fn sync(daemon: &Daemon, status: u16) {
    daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(status);
}

#[test]
fn a_failed_check_is_explained_with_its_masked_output_which_starts_no_run() {
    let world = World::new();
    let consul = Consul::start(&world);
    let check = |status: &str, output: &str| {
        let fields = json!({ "Service": { "Address": "10.0.2.1" }, "Check": { "Status": status, "Output": output } });
        consul.register_with("web", "a", fields);
    };
    check("passing", "");
    ["b", "c"].into_iter().for_each(|id| consul.register("web", id));
    world
        .config()
        .consul(&consul)
        .text(r#"api_token = "open-sesame-0123""#)
        .task(task("lb"))
        .write();
    let start = || {
        let mut daemon = world.start();
        daemon.http = daemon.http.with_header("Authorization", "Bearer open-sesame-0123");
        sync(&daemon, 200);
        daemon
    };
    let mut daemon = start();
    assert!(expect(&daemon, "10.0.2.1:80", "applied", "passing")["since"].is_string());

    check("critical", "connection refused");
    world.expect("lb", &["b", "c"]);
    daemon.expect_log("instance removed: task_name=lb key=a.n1.dc1 address=10.0.2.1");
    check("critical", "denied \u{1b}[31m for open-sesame-0123 with password=sesame-too");
    let found = expect(&daemon, "10.0.2.1", "excluded", "denied").to_string();
    assert!(!found.contains("sesame") && !found.contains("u001b"), "{found}");
    sync(&daemon, 200);
    assert_eq!(world.runs("lb"), 2);

    consul.set_health("b", "warning");
    expect(&daemon, "b", "excluded", "`statuses` leaves out");
    consul.deregister("a");
    daemon.stop();
    let daemon = start();
    let found = expect(&daemon, "10.0.2.1", "excluded", "deregistered");
    assert_eq!(changes(&found), json!(["removed", "added"]));
    world.set_env("TFSYNC_TOKEN", "open-sesame-0123");
    world.run(&["explain", "10.0.2.1"]).succeeds().says("connection refused");
    world.run(&["explain", "10.0.2"]).succeeds().says("No task has or has had");
    world.run(&["task", "instances", "lb"]).succeeds().says("c.n1.dc1");
}

#[test]
fn a_change_that_waits_says_what_for() {
    let world = World::new();
    world.list_web(&["a", "b"]);
    let lb = task("lb").with(r#"guard { max_shrink_percent = 50 }"#);
    world.config().file_catalog("catalog").buffer("1h", "2h").task(lb).write();
    let daemon = world.start();
    sync(&daemon, 200);
    world.list_web(&["a", "b", "c"]);
    expect(&daemon, "c", "adding", "buffer period");
    assert_eq!(
        daemon.status("lb")["pool"],
        json!({ "applied": 2, "adding": 1, "removing": 0, "changing": 0 })
    );

    world.fail("lb");
    sync(&daemon, 500);
    expect(&daemon, "c", "adding", "last run failed");
    world.heal("lb");
    sync(&daemon, 200);
    world.list_web(&["a"]);
    sync(&daemon, 409);
    expect(&daemon, "c", "removing", "is held");
    daemon.call("POST", "/v1/freezes", json!({ "tasks": ["lb"], "duration": "1h" })).expect(201);
    expect(&daemon, "c", "removing", "is frozen");
    daemon.call("PATCH", "/v1/tasks/lb", json!({ "enabled": false })).expect(200);
    expect(&daemon, "c", "removing", "is disabled");
}

#[test]
fn what_an_apply_that_failed_may_have_done_is_not_denied() {
    let world = World::new();
    world.list_web(&["a", "b"]);
    world.config().file_catalog("catalog").task(task("lb")).write();
    let daemon = world.start();
    sync(&daemon, 200);
    world.fail("lb");
    world.list_web(&["a", "c"]);
    sync(&daemon, 500);
    daemon.call("PATCH", "/v1/tasks/lb", json!({ "enabled": false })).expect(200);
    world.list_web(&["a", "b"]);
    expect(&daemon, "b", "adding", "may have removed it");
    expect(&daemon, "c", "removing", "may have added it");
    world.run(&["explain", "a"]).succeeds().says("may have made some of its changes");
    daemon.get("/v1/explain?task=other").expect(404);
}

#[test]
fn instances_whose_values_are_not_stored_are_explained_after_a_restart() {
    let world = World::new();
    let list = |ports: &[(&str, u16)]| {
        let one = |(id, port): &(&str, u16)| json!({ "name": "web", "id": id, "address": format!("10.0.7.{id}"), "port": port, "meta": { "api_token": "a-long-secret" } });
        world.list_services(ports.iter().map(one).collect());
    };
    list(&[("1", 80), ("2", 80), ("3", 80)]);
    world.config().file_catalog("catalog").task(task("lb")).write();
    let mut daemon = world.start();
    sync(&daemon, 200);
    daemon.call("POST", "/v1/freezes", json!({ "tasks": ["lb"], "duration": "1h" })).expect(201);
    daemon.stop();
    list(&[("1", 81), ("3", 80)]);
    let daemon = world.start();
    expect(&daemon, "10.0.7.1", "applied", "with other values");
    expect(&daemon, "10.0.7.2", "removing", "is frozen");
    expect(&daemon, "10.0.7.3", "applied", "has not changed");
    assert_eq!(
        daemon.status("lb")["pool"],
        json!({ "applied": 3, "adding": 0, "removing": 1, "changing": 1 })
    );
}

#[test]
fn an_old_address_is_explained_by_why_it_left() {
    let world = World::new();
    let list = |address: &str, status: &str| {
        world.list_services(json!([{ "name": "web", "id": "a", "address": address, "status": status }, { "name": "web" }]))
    };
    list("10.0.3.1", "passing");
    world.config().file_catalog("catalog").task(task("lb")).write();
    let daemon = world.start();
    for (address, status) in
        [("10.0.3.1", "passing"), ("10.0.3.1", "critical"), ("10.0.3.2", "passing")]
    {
        list(address, status);
        sync(&daemon, 200);
    }
    expect(&daemon, "10.0.3.1", "excluded", "critical; it has come back with another address");
}

#[test]
fn what_is_damped_or_retained_says_so() {
    let world = World::new();
    world.list_web(&["a", "b", "c"]);
    let slow = task("slow").with(r#"removal { delay = "1h" }"#);
    world.config().file_catalog("catalog").task(task("lb")).task(slow).write();
    let daemon = world.start();
    ["lb", "slow"].into_iter().for_each(|it| daemon.settle(it));
    world.list_web(&["a", "c"]);
    expect(&daemon, "b&task=slow", "removing", "damped");
    expect(&daemon, "b&task=lb", "excluded", "deregistered");
    world.list_web(&[]);
    expect(&daemon, "a&task=lb", "retained", "it is retained");
}

#[test]
fn a_run_has_addresses_and_values_and_the_journal_outlives_it() {
    let world = World::new();
    let list = |port: usize, more: usize| {
        let others = (0..more).map(|it| json!({ "name": "web", "id": format!("w{it}") }));
        let one = json!({ "name": "web", "id": "a", "address": "10.0.0.1", "port": port });
        world.list_services(others.chain([one]).collect());
    };
    list(80, 150);
    world.config().file_catalog("catalog").task(task("lb")).write();
    let daemon = world.start();
    sync(&daemon, 200);
    let newest = || {
        let id = daemon.get("/v1/tasks/lb/runs").json["runs"][0]["id"].take();
        daemon.get(&format!("/v1/tasks/lb/runs/{}", id.as_str().unwrap())).json["run"].take()
    };
    let first = newest();
    assert_eq!(first["inputs"]["services"]["added"]["keys"].as_array().unwrap().len(), 151);

    list(81, 149);
    sync(&daemon, 200);
    let entries = newest()["entries"].take();
    let changed = entries.as_array().unwrap().iter().find(|it| it["change"] == "changed").unwrap();
    assert_eq!(
        [&changed["instance"]["address"], &changed["values"]],
        [&json!("10.0.0.1"), &json!([{ "field": "port", "old": "80", "new": "81" }])]
    );

    for _ in 0..50 {
        daemon.call("POST", "/v1/tasks/lb/run", Value::Null).expect(200);
    }
    daemon.get(&format!("/v1/tasks/lb/runs/{}", first["id"].as_str().unwrap())).expect(404);
    assert_eq!(
        changes(&expect(&daemon, "w149", "excluded", "deregistered")),
        json!(["removed", "added"])
    );
}

#[test]
fn any_member_explains_the_tasks_of_all_also_after_a_handover() {
    let world = World::new();
    let consul = Consul::for_cluster(&world);
    ["x", "y"].into_iter().for_each(|id| consul.register("web", id));
    let names = ["t0", "t1", "t2", "t3"];
    let [mut a, b] = ["a", "b"].map(|id| {
        names
            .iter()
            .fold(world.config().consul(&consul), |config, it| config.task(task(it)))
            .write_member(id);
        world.start_member(id)
    });
    consul.expect_owners(4, &["a", "b"]);
    names.iter().for_each(|it| world.expect(it, &["x", "y"]));
    consul.deregister("y");
    let histories = || {
        let matches = b.get("/v1/explain?q=y").json["matches"].take();
        Value::from_iter(matches.as_array().into_iter().flatten().map(changes))
    };
    let expected = Value::from(vec![json!(["removed", "added"]); 4]);
    until_eq("the histories", expected.clone(), histories);
    a.stop();
    consul.expect_owners(4, &["b"]);
    until_eq("the histories", expected, histories);
}

#[test]
fn a_catalog_that_only_sets_read_is_stale_in_the_metric_and_the_stream() {
    let world = World::new();
    let mut consul = Consul::start(&world);
    world.write_machine_module("vm");
    world
        .config()
        .consul(&consul)
        .driver(r#"backend "local" {}"#)
        .text(machine_set("s", 1, ""))
        .write();
    let daemon = world.start();
    daemon.expect_machines("s", 1);
    let mut events = daemon.events("/v1/events");
    consul.stop();
    assert!(
        events.any(|(kind, data)| kind == "catalogs" && data["catalogs"][0]["stale"].is_object())
    );
    until("the metric shows it", || {
        let metrics = daemon.get("/metrics").text;
        let line = metrics.lines().find(|it| it.starts_with("tfsync_catalog_stale_seconds{"));
        line.and_then(|it| it.rsplit(' ').next()?.parse::<f64>().ok()).is_some_and(|it| it > 0.0)
    });
}
