//! `for_each`: a task for each service, namespace or value of a meta key.

mod commands;
mod lives;
mod rollout;

use serde_json::{Value, json};

use crate::support::{Daemon, TaskText, World, pool_task, until_eq};

/// The task `pool`, with a child for each service whose name starts with `app`.
fn parent() -> TaskText {
    pool_task("pool").condition("services", r#"regexp = "^app""#).with(r#"for_each = "service""#)
}

/// Makes these the catalog. An id such as `1a` is an instance of the service `app1`.
fn list(world: &World, ids: &[&str]) {
    let instance = |id: &&str| json!({ "name": format!("app{}", &id[..1]), "id": id });
    world.list_services(ids.iter().map(instance).collect());
}

fn configure(world: &World, tasks: impl IntoIterator<Item = TaskText>) {
    tasks
        .into_iter()
        .fold(world.config().file_catalog("catalog"), |all, one| all.task(one))
        .write();
}

fn started(task: TaskText, ids: &[&str]) -> (World, Daemon) {
    let world = World::with_pool();
    list(&world, ids);
    configure(&world, [task]);
    let daemon = world.start();
    post(&daemon, "tasks/pool/sync", 200);
    (world, daemon)
}

#[track_caller]
fn post(daemon: &Daemon, path: &str, status: u16) -> Value {
    daemon.call("POST", &format!("/v1/{path}"), Value::Null).expect(status)
}

#[track_caller]
fn expect_tasks(daemon: &Daemon, names: &[&str]) {
    until_eq("the tasks", names.to_vec(), || {
        Vec::from_iter(daemon.get("/v1/status/tasks").json.as_object().unwrap().keys().cloned())
    });
}
