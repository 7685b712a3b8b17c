//! Roles, the audit trail, freezes and notifications.

mod audit;
mod commands;
mod freezes;
mod notify;
mod roles;

use serde_json::{Value, json};

use crate::support::{Daemon, Http, World};

/// Writes the holder's token file, as an editor on Windows would, and gives their block.
pub fn token(world: &World, name: &str, role: &str, rest: &str) -> String {
    world.write(format!("{name}.token"), format!("\u{feff}token-of-{name}\r\n"));
    format!("token {name:?} {{\n  file = \"{name}.token\"\n  role = {role:?}\n  {rest}\n}}\n")
}

pub fn holder(daemon: &Daemon, name: &str) -> Http {
    daemon.http.without_headers().with_header("Authorization", &format!("Bearer token-of-{name}"))
}

/// Freezes all tasks for an hour, and gives the freeze's path.
#[track_caller]
pub fn freeze(client: &Http, allow: &[&str]) -> String {
    let body = json!({ "tasks": ["*"], "duration": "1h", "reason": "year end", "allow": allow });
    format!(
        "/v1/freezes/{}",
        client.call("POST", "/v1/freezes", body).expect(201)["freeze"]["id"].as_str().unwrap()
    )
}

/// These fields of each entry, oldest first.
#[track_caller]
pub fn trail(client: &Http, query: &str, fields: &[&str]) -> Value {
    let entries = client.get(&format!("/v1/audit?{query}")).expect(200)["entries"].take();
    let row = |entry: &Value| Value::from_iter(fields.iter().map(|it| entry[it].clone()));
    entries.as_array().unwrap().iter().rev().map(row).collect()
}

#[track_caller]
fn sync(daemon: &Daemon, status: u16) -> Value {
    daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(status)
}
