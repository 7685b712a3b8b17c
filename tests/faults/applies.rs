//! Applies that fail half-way, or hang.

use serde_json::Value;

use super::{CONSUL, KEY, applied, converges, expect_no_orphan, lb, shown};
use crate::support::{Consul, World, task, until};

#[test]
fn a_half_failed_apply_is_retried_even_when_the_catalog_changes_back() {
    let (world, consul, daemon) = applied(CONSUL);
    world.fail("lb");
    consul.register("web", "b");
    shown(&daemon, "next_retry").as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_ne!(shown(&daemon, "status"), "successful");

    consul.deregister("b");
    until("the old catalog is tried", || {
        !world.read("sync-tasks/lb/terraform.tfvars").contains("\"b\"")
    });
    world.heal("lb");
    converges(&world, &daemon, &["a"]);
    // The failed apply destroyed what the first one built.
    assert_eq!(world.runs("lb"), 2);
    assert_eq!(daemon.status("lb")["next_retry"], Value::Null);
}

#[test]
fn a_hung_apply_times_out_and_leaves_no_process() {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register("web", "a");
    let hanging = task("lb").with("timeout = \"10s\"\nretry { min = \"1h\", max = \"1h\" }");
    world.config().consul(&consul).task(hanging).write();
    let gate = world.gate("lb");
    let mut daemon = world.start();
    daemon.expect_log("timed out after 10s");
    shown(&daemon, "next_retry");
    expect_no_orphan(&world);
    assert_eq!(daemon.stop(), 0);

    gate.open();
    world.config().consul(&consul).task(lb()).write();
    converges(&world, &world.start(), &["a"]);
}

#[test]
fn a_cancelled_apply_leaves_no_process_and_no_lock() {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register("web", "a");
    let patient = task("lb").with("retry { min = \"1h\", max = \"1h\" }");
    world.config().consul(&consul).task(patient).write();
    let gate = world.gate("lb");
    let daemon = world.start();
    gate.wait_until_reached();

    let reply = daemon.call("POST", "/v1/tasks/lb/cancel", Value::Null);
    assert_eq!(reply.status / 100, 2, "{}", reply.text);
    daemon.expect_log("cancelled: terraform apply was interrupted");
    expect_no_orphan(&world);
    let lock = consul.http.get(&format!("/v1/kv/{KEY}/.lock"));
    assert_eq!(lock.json[0]["Session"], Value::Null);
    gate.open();
    daemon.call("POST", "/v1/tasks/lb/run", Value::Null);
    converges(&world, &daemon, &["a"]);
}
