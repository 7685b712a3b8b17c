//! The HTTP API, as its clients see it.

mod access;
mod lifecycle;
mod replies;
mod running;

use serde_json::{Value, json};

use crate::support::{Config, Daemon, Reply, World};

/// Makes these the instances of `web`, in one step.
fn register(world: &World, ids: &[&str]) {
    let services: Vec<_> = ids.iter().map(|id| json!({ "name": "web", "id": id })).collect();
    let next = world.write("next", json!({ "services": services }).to_string());
    std::fs::rename(next, world.path("catalog.json")).unwrap();
}

/// With a file catalog that holds the instance `a`.
fn config(world: &World) -> Config<'_> {
    register(world, &["a"]);
    world.config().file_catalog("catalog.json")
}

/// A request for a task on `web`, with the keys of `more`.
fn posted(name: &str, more: Value) -> Value {
    let condition = json!({ "services": { "names": ["web"] } });
    let mut task = json!({ "name": name, "module": "./module", "condition": condition });
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({ "task": task })
}

fn create(daemon: &Daemon, name: &str, query: &str) -> Reply {
    daemon.call("POST", &format!("/v1/tasks{query}"), posted(name, json!({})))
}

fn switch(daemon: &Daemon, name_and_query: &str, enabled: bool) -> Reply {
    daemon.call("PATCH", &format!("/v1/tasks/{name_and_query}"), json!({ "enabled": enabled }))
}
