//! A service that is slow, broken or unwilling, and a tfsync that dies in mid-run.

use super::{config, start, statuses};
use crate::support::hcp::{Fault, TOKEN};
use crate::support::{Signal, task, until_eq};

#[test]
fn passing_faults_neither_fail_a_run_nor_double_it() {
    let (world, hcp) = start();
    config(&world, &hcp).task(task("lb")).write();
    hcp.inject("GET organizations/*/workspaces/*", Fault::RateLimit, 2);
    hcp.inject("POST workspaces/*/configuration-versions", Fault::RateLimit, 1);
    hcp.inject("GET configuration-versions/*", Fault::Unavailable(503), 1);
    hcp.inject("POST runs", Fault::LostReply, 1);
    hcp.inject("GET runs/*", Fault::Unavailable(502), 1);
    hcp.inject("GET runs/*", Fault::UnknownStatus, 2);
    let gate = world.gate("lb");
    let mut run = world.spawn("run", &mut world.tfsync(&["run"]));
    until_eq("the number of faults left", 0, || hcp.faults_left());
    gate.open();
    assert_eq!(run.wait(), 0);
    assert_eq!(statuses(&hcp, "lb"), ["applied"]);

    // This time the request did not arrive, so it has to be made again.
    world.list_web(&["b"]);
    hcp.inject("POST runs", Fault::Unavailable(503), 1);
    world.run(&["run"]).succeeds();
    assert_eq!(statuses(&hcp, "lb"), ["applied", "applied"]);
    assert_eq!(world.ids("lb").unwrap(), ["b"]);
}

#[test]
fn a_refused_token_or_a_missing_permission_is_explained_without_the_token() {
    let (world, hcp) = start();
    config(&world, &hcp).task(task("lb")).write();
    for pattern in ["POST organizations/*/workspaces", "POST runs"] {
        hcp.inject(pattern, Fault::NotPermitted, usize::MAX);
        let outcome = world.run(&["run"]).fails().says("permi");
        assert!(!outcome.output().contains(TOKEN), "{outcome:?}");
        hcp.heal();
    }

    world.set_env("TFC_TOKEN", "revoked.atlasv1.value");
    let outcome = world.run(&["run"]).fails().says("token");
    assert!(!outcome.output().contains("revoked.atlasv1"), "{outcome:?}");
    assert!(hcp.runs("lb").is_empty());
}

#[test]
fn after_a_kill_the_same_run_is_followed_to_its_end() {
    let (world, hcp) = start();
    config(&world, &hcp).task(task("lb")).write();
    let gate = world.gate("lb");
    let mut daemon = world.start();
    gate.wait_until_reached();
    daemon.signal(Signal::KILL);
    daemon.wait();

    let link = hcp.link("lb", &hcp.expect_run("lb", "applying"));
    let daemon = world.start();
    daemon.expect_log(&link);
    gate.open();
    daemon.settle("lb");
    assert_eq!(statuses(&hcp, "lb"), ["applied"]);
    assert_eq!(world.attempts("lb"), 1);
}
