//! A state that is another task's, and states that only look so.

use serde_json::{Value, json};

use super::{approve, expect_hold, reload, serving, sync};
use crate::support::{Consul, TaskText, World, pool_task};

fn lab() -> (World, Consul) {
    let world = World::with_pool();
    let consul = Consul::start(&world);
    consul.register("web", "a");
    consul.register("db", "d");
    (world, consul)
}

fn write(world: &World, consul: &Consul, dir: &str, task: TaskText) -> String {
    let file = format!("{dir}.hcl");
    world.config().consul(consul).text(format!("working_dir = {dir:?}")).task(task).write_to(&file);
    file
}

#[test]
fn a_second_daemon_with_a_task_of_the_same_name_is_held_and_cannot_destroy() {
    let (world, consul) = lab();
    let mut first = world.start_with(&write(&world, &consul, "first", pool_task("lb")), &[]);
    first.settle("lb");
    let edited = pool_task("lb").with(r#"arguments = { note = "second" }"#);
    let second = world.start_with(&write(&world, &consul, "second", edited), &[]);
    expect_hold(&second, "lb", &["is another's", "/first, which is still running", "another name"]);
    second.call("DELETE", "/v1/tasks/lb?destroy=true", Value::Null).expect(409);
    let job = format!("-config-file={}", write(&world, &consul, "job", pool_task("lb")));
    world.run(&["inspect", "-detailed-exitcode", &job]).exits(0);
    world.run(&["run", &job]).fails().says("which is still running");
    consul.register("web", "b");
    sync(&first, "lb", 200);
    world.expect_device("lb", &["a", "b"]);

    // It was a replacement after all.
    assert_eq!(first.stop(), 0);
    sync(&second, "lb", 200);
    assert_eq!(world.read("device/lb/a"), "second");
}

#[test]
fn jobs_in_fresh_directories_run_unattended_unless_the_task_is_another_or_loses_its_module() {
    let (world, consul) = lab();
    let job = |dir: &str, task| {
        world.run(&["run", &format!("-config-file={}", write(&world, &consul, dir, task))])
    };
    job("job-1", pool_task("lb")).succeeds();
    consul.register("web", "b");
    consul.deregister("a");
    job("job-2", pool_task("lb").with(r#"arguments = { note = "edited" }"#)).succeeds();
    world.expect_device("lb", &["b"]);

    job("job-3", pool_task("lb").services(&["db"])).fails().says("watches service web");
    world.remove("pool/main.tf");
    job("job-4", pool_task("lb")).fails().says("deletes 1 of its 1 resource");
    world.write_pool_resources();
    consul.deregister("b");
    job("job-5", pool_task("lb").with(r#"arguments = { note = "edited" }"#)).succeeds();
    world.expect_device("lb", &[]);
}

#[test]
fn a_different_task_under_a_name_that_was_used_before_is_held() {
    let (world, daemon) = serving(&["a"], pool_task("lb"));
    reload(&world, &daemon, &[]);
    daemon.call("DELETE", "/v1/tasks/lb", Value::Null).expect(202);
    let condition = json!({ "services": { "names": ["db"] } });
    let task = json!({ "task": { "name": "lb", "module": "./pool", "condition": condition } });
    daemon.call("POST", "/v1/tasks?run=now", task).expect(201);
    expect_hold(&daemon, "lb", &["is another's"]);
    world.expect_device("lb", &["a"]);
    approve(&daemon, "lb");
    world.expect_device("lb", &[]);
}

#[test]
fn a_fresh_job_with_a_harmless_edit_may_scale_in() {
    let (world, consul) = lab();
    let job = |dir: &str| {
        world.run(&[
            "run",
            &format!("-config-file={}", write(&world, &consul, dir, pool_task("lb"))),
        ])
    };
    ["b", "c"].iter().for_each(|id| consul.register("web", id));
    job("job-1").succeeds();
    ["b", "c"].iter().for_each(|id| consul.deregister(id));
    world.write("pool/notes.tf", "# A comment.");
    job("job-2").succeeds();
    world.expect_device("lb", &["a"]);
}

#[test]
fn a_fresh_job_whose_moved_from_misses_the_state_builds_nothing_twice() {
    let (world, consul) = lab();
    let job = |dir: &str, task| {
        world.run(&["run", &format!("-config-file={}", write(&world, &consul, dir, task))])
    };
    let moved = |name, from| pool_task(name).with(&format!("moved_from = {from:?}"));
    job("job-1", pool_task("lb")).succeeds();
    job("job-2", moved("edge", "lb")).succeeds();
    job("job-3", moved("front", "edge")).fails().says("the state 'lb' could be this task's");
    assert!(!world.path("device/edge").exists());
    job("job-4", moved("front", "lb")).succeeds();
    world.expect_device("lb", &["a"]);

    // This backend never had the old task, and its other states are not like it.
    job("job-5", moved("data", "db").services(&["db"])).succeeds();
    world.expect_device("db", &["d"]);
}

#[test]
fn a_wrong_moved_from_is_held_for_a_state_whose_name_begins_with_another_tasks() {
    let (world, consul) = lab();
    let first = write(&world, &consul, "first", pool_task("lb-outer"));
    world.run(&["run", &format!("-config-file={first}")]).succeeds();
    let fresh = world.config().consul(&consul).task(pool_task("lb").services(&["db"]));
    fresh.task(pool_task("front").with(r#"moved_from = "edge""#)).write();
    world.run(&["run"]).fails().says("the state 'lb-outer' could be this task's");
    world.expect_device("lb", &["d"]);
    assert!(!world.path("device/front").exists());
}

#[test]
fn a_wrong_moved_from_is_held_for_a_state_that_is_all_in_later_slices() {
    let (world, consul) = lab();
    let job = |dir: &str, task: TaskText| {
        let file = write(&world, &consul, dir, task.with("slice_size = 1"));
        world.run(&["run", &format!("-config-file={file}")])
    };
    job("first", pool_task("lb")).succeeds();
    consul.register_with("web", "b", json!({ "Service": { "Port": 81 } }));
    job("first", pool_task("lb")).succeeds();
    consul.deregister("a");
    job("first", pool_task("lb")).succeeds();
    let front = pool_task("front").with(r#"moved_from = "edge""#);
    job("fresh", front).fails().says("the state 'lb-slice-1' could be this task's");
}
