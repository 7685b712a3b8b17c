//! How children come and go.

use serde_json::{Value, json};

use super::{configure, expect_tasks, list, parent, post, started};
use crate::support::{Consul, Gate, World, pool_task, task, until};

#[test]
fn a_child_comes_with_its_service_and_is_destroyed_when_that_has_been_gone_long_enough() {
    let (world, mut daemon) = started(parent(), &["1a", "2a", "3a"]);
    assert_eq!(daemon.status("pool-app1")["parent"], "pool");
    list(&world, &["1a", "3a", "4a"]);
    world.expect_device("pool-app4", &["4a"]);
    world.expect_device("pool-app2", &[]);
    daemon.settle("pool");
    assert_eq!(daemon.status("pool-app2")["orphaned"]["destroy_at"], Value::Null);
    assert_eq!(
        daemon.status("pool")["children"],
        json!({ "count": 4, "failing": 0, "held": 0, "orphaned": 1 })
    );
    assert_eq!(daemon.get("/v1/tasks/pool-app1/runs").json["runs"].as_array().unwrap().len(), 1);
    daemon.stop();

    let failing = json!({ "name": "app1", "id": "1a", "status": "critical" });
    world.list_services(json!([failing, { "name": "app4", "id": "4a" }]));
    configure(&world, [parent().with(r#"removal { destroy_after = "1s" }"#)]);
    let daemon = world.start();
    expect_tasks(&daemon, &["pool", "pool-app1", "pool-app4"]);
    world.expect_device("pool-app3", &[]);
    list(&world, &["1a", "2b", "4a"]);
    world.expect_device("pool-app2", &["2b"]);
}

#[test]
fn a_catalog_that_has_lost_its_data_has_no_child_destroyed_even_without_protection() {
    let world = World::with_pool();
    let mut consul = Consul::start(&world);
    (0..30).for_each(|it| consul.put_kv("index", it.to_string()));
    consul.register("app1", "1a");
    let task = parent().with("removal {\nprotect = false\ndestroy_after = \"1s\"\n}");
    world.config().consul(&consul).driver(r#"backend "local" {}"#).task(task).write();
    let daemon = world.start();
    world.expect_device("pool-app1", &["1a"]);
    consul.stop();
    consul.restart();
    world.expect_device("pool-app1", &[]);
    post(&daemon, "tasks/pool/sync", 200);
    assert_eq!(
        daemon.status("pool-app1")["orphaned"],
        json!({ "resources": null, "applied_at": null })
    );
}

#[test]
fn any_text_is_a_key_and_a_clash_of_names_fails_one_child() {
    let world = World::with_pool();
    let team = |id: &str, team: &str| json!({ "name": "app1", "id": id, "meta": { "team": team } });
    let odd = "../${a}\"b";
    world.list_services(json!([
        team("a", "shop"),
        team("b", odd),
        team("c", "taken"),
        team("d", "")
    ]));
    let by_team = pool_task("pool").services(&["app1"]).with(r#"for_each = "meta.team""#);
    let inputs = r#"inputs = { services = "services", note = "\"${each.key} ${each.name}\"" }"#;
    configure(&world, [by_team.with(inputs), pool_task("pool-taken").services(&["other"])]);
    world.run(&["run"]).fails().says("'pool-taken' cannot be its child").says("1 of 4 tasks");
    assert_eq!(world.read("device/pool-shop/a"), "shop shop");
    assert!(world.device("pool-taken").is_empty());

    let daemon = world.start();
    post(&daemon, "tasks/pool/sync", 409);
    let statuses = daemon.get("/v1/status/tasks").json;
    let name = statuses.as_object().unwrap().keys().find(|it| it.contains("--")).unwrap();
    assert_eq!(world.read(format!("device/{name}/b")), format!("{odd} {}", &name["pool-".len()..]));
    assert_eq!(statuses["pool"]["status"], "errored");
}

#[test]
fn to_add_or_remove_the_key_or_to_rename_the_parent_builds_nothing_twice() {
    let world = World::with_pool();
    list(&world, &["1a", "2a"]);
    let whole = |name| pool_task(name).condition("services", r#"regexp = "^app""#);
    let each = |name| whole(name).with(r#"for_each = "service""#);
    configure(&world, [parent()]);
    world.run(&["run"]).succeeds();
    for (task, reason) in
        [(whole("pool"), "whose resources still exist"), (each("lb"), "`moved_from = \"pool\"`")]
    {
        configure(&world, [task]);
        world.run(&["run"]).fails().says(reason);
    }
    configure(
        &world,
        [
            each("lb").with(r#"moved_from = "pool""#),
            whole("all").services(&["app1"]).module("./module"),
        ],
    );
    list(&world, &["1a", "1b", "2a"]);
    world.run(&["run"]).succeeds();
    world.expect_device("pool-app1", &["1a", "1b"]);
    configure(&world, [each("all")]);
    world.run(&["run"]).fails().says("has been applied without `for_each`");
    assert!(["lb-app1", "pool", "all-app1"].iter().all(|it| world.device(it).is_empty()));
}

#[test]
fn a_task_that_depends_on_a_parent_waits_for_all_its_children() {
    let world = World::new();
    list(&world, &["1a"]);
    let dependent = task("after").services(&["app1"]).with(r#"depends_on = ["pool"]"#);
    configure(&world, [parent().module("./module"), dependent]);
    let (first, daemon) = (world.gate("pool-app1"), world.start());
    let waits = |gate: Gate, attempts: usize| {
        until("it waits", || daemon.status("after")["waiting_for"] == json!(["pool"]));
        gate.wait_until_reached();
        assert_eq!(world.attempts("after"), attempts);
    };
    waits(first, 0);
    world.expect("after", &["1a"]);

    let second = world.gate("pool-app2");
    list(&world, &["1a", "2a"]);
    second.wait_until_reached();
    list(&world, &["1a", "1b", "2a"]);
    waits(second, 1);
    world.expect("after", &["1a", "1b"]);
}
