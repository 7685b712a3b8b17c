//! A command on a parent covers its children.

use serde_json::{Value, json};

use super::{configure, expect_tasks, list, parent, post, started};
use crate::support::{Consul, World, pool_task, until};

#[test]
fn a_parent_is_disabled_inspected_enabled_run_and_destroyed_with_its_children() {
    let (world, daemon) = started(parent(), &["1a", "2a"]);
    daemon.call("DELETE", "/v1/tasks/pool-app1?destroy=true", Value::Null).expect(409);
    world.run(&["task", "disable", "pool"]).succeeds();
    list(&world, &["1a", "1b", "3a"]);
    expect_tasks(&daemon, &["pool", "pool-app1", "pool-app2", "pool-app3"]);
    post(&daemon, "tasks/pool-app3/sync", 409);
    assert_eq!((world.device("pool-app1").len(), world.device("pool-app3").len()), (1, 0));

    let enabled = world.run(&["task", "enable", "-auto-approve", "pool"]).succeeds();
    enabled.says("'pool-app3' is new").says("'pool-app2' has lost its services");
    assert_eq!(["pool-app1", "pool-app2", "pool-app3"].map(|it| world.device(it).len()), [2, 0, 1]);

    world.remove("device/pool-app1/1a");
    world.remove("device/pool-app3/3a");
    assert_eq!(post(&daemon, "tasks/pool/run", 200)["run"]["changes"]["add"], 2);
    world.run(&["task", "delete", "-destroy", "-auto-approve", "pool-app2"]).succeeds();
    expect_tasks(&daemon, &["pool", "pool-app1", "pool-app3"]);
    world.run(&["task", "delete", "-destroy", "-auto-approve", "pool"]).succeeds();
    expect_tasks(&daemon, &[]);
    assert_eq!(["pool-app1", "pool-app3"].map(|it| world.device(it).len()), [0, 0]);
}

#[test]
fn a_parent_is_created_through_the_api_and_deleted_with_its_children() {
    let world = World::with_pool();
    list(&world, &["1a", "2a"]);
    configure(&world, []);
    let mut daemon = world.start();
    let task = json!({ "task": {
        "name": "pool", "module": "./pool", "for_each": "service", "arguments": { "note": "${each.name}" },
        "condition": { "services": { "regexp": "^app" } },
    } });
    let plan =
        daemon.call("POST", "/v1/tasks?run=inspect", task.clone()).expect(200)["run"].clone();
    let confirmed = format!("/v1/tasks?run=now&digest={}", plan["digest"].as_str().unwrap());
    daemon.call("POST", &confirmed, task).expect(201);
    assert_eq!(world.read("device/pool-app2/2a"), "app2");

    daemon.stop();
    let daemon = world.start();
    expect_tasks(&daemon, &["pool", "pool-app1", "pool-app2"]);
    daemon.call("DELETE", "/v1/tasks/pool", Value::Null).expect(202);
    expect_tasks(&daemon, &[]);
    assert_eq!(world.device("pool-app1"), ["1a"]);
}

#[test]
fn a_review_shows_the_children_that_a_change_makes_come_and_go_without_a_store() {
    let world = World::with_pool();
    list(&world, &["1a", "2a", "3a"]);
    let of = |regexp: &str| parent().condition("services", &format!("regexp = {regexp:?}"));
    configure(&world, [of("^app[12]")]);
    world.run(&["run", "pool"]).succeeds();
    world.remove("sync-tasks/tfsync.db");
    configure(&world, [of("^app[13]")]);
    let review = world.run(&["inspect"]).succeeds();
    review
        .says("'pool-app3' is new")
        .says("'pool-app2' has lost its services")
        .says("1 to destroy");
    world.run(&["render", "-out=shown", "pool-app3"]).succeeds().says("shown/pool-app3");
}

#[test]
fn what_cannot_work_with_children_or_slices_is_refused_with_the_configuration() {
    let world = World::with_pool();
    let plain = pool_task;
    let taker = plain("dns").with("depends_on = [\"pool\"]\nmodule_input \"outputs\" {}");
    for (tasks, error) in [
        (vec![plain("t").with(r#"for_each = "team""#)], "or \"meta.KEY\""),
        (vec![parent().condition("nodes", "")], "needs a condition on services"),
        (vec![parent().root("./pool")], "a `root` has one state"),
        (
            vec![parent().with(r#"arguments = { note = "${each.key}" }"#)],
            "only `inputs` can have it",
        ),
        (vec![parent(), taker], "cannot take the outputs of `pool`"),
        (vec![plain("t").with("slice_size = 0")], "at least 1"),
        (vec![plain("t").with("slice_size = 5"), plain("t-slice-1")], "could have this name"),
    ] {
        configure(&world, tasks);
        world.run(&["validate"]).fails().says(error);
    }
}

#[test]
fn many_syncs_over_many_services_do_not_use_up_consuls_connections() {
    let world = World::with_pool();
    let consul = Consul::start(&world);
    (0..40).for_each(|it| consul.register(&format!("app{it}"), &format!("{it}a")));
    let by_namespace = pool_task("pool").condition("services", r#"regexp = "^app""#);
    world.config().consul(&consul).task(by_namespace.with(r#"for_each = "namespace""#)).write();
    let daemon = world.start();
    (0..20).for_each(|_| _ = post(&daemon, "tasks/pool/sync", 200));
    consul.register("app0", "late");
    until("a change still arrives", || world.device("pool-default").len() == 41);
    assert!(!daemon.log().contains("the catalog is lost"));
}

#[test]
fn a_parent_is_enabled_although_one_child_cannot_be_planned() {
    let (world, _daemon) = started(parent(), &["1a", "2a"]);
    world.run(&["task", "disable", "pool"]).succeeds();
    world.write("pool/odd.tf", "locals { odd = [for it in var.services : it.id == \"2b\" ? file(\"none\") : \"\"] }\noutput \"odd\" { value = local.odd }\n");
    list(&world, &["1a", "1b", "2a", "2b"]);
    world.run(&["task", "enable", "-auto-approve", "pool"]).says("'pool-app2' would fail");
    world.expect_device("pool-app1", &["1a", "1b"]);
}

#[test]
fn a_task_that_gets_for_each_builds_nothing_twice_even_without_a_store() {
    let world = World::with_pool();
    list(&world, &["1a"]);
    configure(&world, [pool_task("pool").condition("services", r#"regexp = "^app""#)]);
    world.run(&["run"]).succeeds();
    world.remove("sync-tasks/tfsync.db");
    configure(&world, [parent()]);
    world.run(&["run"]).fails().says("has been applied without `for_each`");
    assert!(world.device("pool-app1").is_empty());
}
