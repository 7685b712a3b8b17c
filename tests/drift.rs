//! The periodic plan that reports or repairs what was changed outside Terraform.

use serde_json::Value;

use crate::support::{Listener, World, task, until, until_eq};

/// Its module keeps the instances' ids in the file `out`.
fn world_with_a_file() -> World {
    let world = World::new().with_local_provider();
    let module = format!(
        r#"variable "services" {{ type = map(object({{ id = string }})) }}
        resource "local_file" "out" {{
          filename = {:?}
          content  = join(",", values(var.services)[*].id)
        }}"#,
        world.path("out")
    );
    world.write("file/main.tf", module);
    world.list_web(&["a"]);
    world
}

#[test]
fn drift_is_reported_and_left_alone_until_it_is_gone_even_over_a_restart() {
    let world = world_with_a_file();
    let listener = Listener::start(&world, "webhook");
    let hook = format!("hook \"on_drift\" {{ url = \"http://127.0.0.1:{}\" }}", listener.port);
    let lb = task("lb").module("./file").with(r#"drift { interval = "200ms" }"#).with(&hook);
    world.config().file_catalog("catalog").task(lb).write();
    let mut daemon = world.start();
    daemon.expect_log("task completed");

    world.write("out", "edited");
    until("drift is shown", || daemon.status("lb")["drift"].is_object());
    until("the webhook is called", || !listener.bodies().is_empty());
    let body = listener.bodies().remove(0);
    assert_eq!(serde_json::from_str::<Value>(&body).unwrap()["event"], "on_drift");
    assert!(!body.contains("local_file"), "{body}");
    assert_eq!(daemon.stop(), 0);

    // The check after a start reports it once more, and the periodic checks go on from there.
    let daemon = world.start();
    until("drift is shown again", || daemon.status("lb")["drift"].is_object());
    assert_eq!(world.read("out"), "edited");

    world.write("out", "a");
    until("drift is no longer shown", || daemon.status("lb")["drift"].is_null());
    until_eq("the webhook's calls", 2, || listener.bodies().len());
}

#[test]
fn a_repair_restores_what_was_applied_and_not_what_waits_for_a_cron_time() {
    let world = world_with_a_file();
    let lb = task("lb")
        .module("./file")
        .condition("schedule", r#"cron = "0 0 0 1 1 * 2099""#)
        .with(r#"module_input "services" { names = ["web"] }"#)
        .with(r#"drift { interval = "200ms", repair = true }"#);
    world.config().file_catalog("catalog").task(lb).write();
    let daemon = world.start();
    daemon.expect_log("task completed");

    world.list_web(&["b"]);
    // An inspection reads the catalog, so the daemon has seen the change.
    let enable = serde_json::json!({ "enabled": true });
    let inspection = daemon.call("PATCH", "/v1/tasks/lb?run=inspect", enable).expect(200);
    assert_eq!(inspection["inspect"]["changes_present"], true);
    assert!(!daemon.log().contains("drift found"));

    world.write("out", "edited");
    until_eq("the file", "a", || world.read("out"));
    daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(200);
    assert_eq!(world.read("out"), "b");
}
