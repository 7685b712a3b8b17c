//! Runs that wait in the service for a person.

use serde_json::{Value, json};

use super::{config, start, statuses};
use crate::support::{Daemon, Hcp, task, until, until_eq, until_some};

/// Waits until the task is held on a run other than `old`, and gives that run's id.
#[track_caller]
fn held_run(daemon: &Daemon, hcp: &Hcp, old: &str) -> String {
    until_some("a hold with the link of a new run", || {
        let run = hcp.runs("lb").pop()?["id"].as_str()?.to_owned();
        let status = daemon.status("lb");
        let is_held = status["phase"] == "held" && status["hold"]["url"] == hcp.link("lb", &run);
        (is_held && run != old).then_some(run)
    })
}

#[test]
fn manual_apply_is_a_hold_that_can_be_decided_on_either_side() {
    let (world, hcp) = start();
    hcp.add_workspace("lb", json!({ "auto-apply": false }));
    config(&world, &hcp).task(task("lb")).write();
    let daemon = world.start();
    let first = held_run(&daemon, &hcp, "");

    world.list_web(&["b"]);
    let second = held_run(&daemon, &hcp, &first);
    assert_eq!(statuses(&hcp, "lb"), ["discarded", "planned"]);
    assert_eq!(world.attempts("lb"), 0);
    hcp.decide(&second, "apply");
    daemon.settle("lb");
    assert_eq!(world.ids("lb").unwrap(), ["b"]);

    world.list_web(&["c"]);
    let third = held_run(&daemon, &hcp, &second);
    hcp.decide(&third, "discard");
    until("the hold is gone", || daemon.status("lb")["hold"].is_null());

    world.list_web(&["d"]);
    held_run(&daemon, &hcp, &third);
    let id = daemon.status("lb")["hold"]["id"].clone();
    daemon.call("POST", "/v1/tasks/lb/approve", json!({ "id": id })).expect(200);
    assert_eq!(world.ids("lb").unwrap(), ["d"]);
    assert_eq!(statuses(&hcp, "lb"), ["discarded", "applied", "discarded", "applied"]);
    assert_eq!(hcp.workspace("lb")["auto-apply"], false);
}

#[test]
fn a_failed_policy_is_a_hold_until_it_is_overridden_in_the_service() {
    let (world, hcp) = start();
    hcp.add_workspace("lb", json!({ "auto-apply": true }));
    hcp.add_failing_policy("lb");
    config(&world, &hcp).task(task("lb")).write();
    world.run(&["inspect"]).succeeds().says("1 to add");

    let daemon = world.start();
    let run = held_run(&daemon, &hcp, "");
    let hold = daemon.status("lb")["hold"].clone();
    assert!(hold["reason"].as_str().unwrap().contains("polic"), "{hold}");
    assert_eq!(world.attempts("lb"), 0);

    hcp.decide(&run, "override");
    world.expect("lb", &["a"]);
    daemon.settle("lb");
    assert_eq!(statuses(&hcp, "lb"), ["applied"]);

    // Nothing of a deleted task is left to block the workspace, or to be confirmed by mistake.
    world.list_web(&["b"]);
    held_run(&daemon, &hcp, &run);
    daemon.call("DELETE", "/v1/tasks/lb", Value::Null).expect(202);
    until_eq("the runs", ["applied", "discarded"], || statuses(&hcp, "lb"));
}
