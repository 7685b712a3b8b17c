//! Configurations that differ, and those that a cluster cannot run.

use super::Lab;
use crate::support::{Daemon, TaskText, task, until_eq};

const TASKS: [&str; 2] = ["t0", "t1"];

fn watching(service: &str) -> [TaskText; 2] {
    TASKS.map(|name| task(name).services(&[service]))
}

#[track_caller]
fn expect_difference(member: &Daemon, differ: bool) {
    until_eq("whether configurations differ", differ, || {
        member.get("/v1/status/cluster").json["configurations_differ"].take()
    });
}

#[test]
fn a_rolling_change_never_goes_back_to_the_old_configuration() {
    let lab = Lab::new();
    lab.consul.register("api", "p1");
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|id| lab.join(id, &watching("web")));
    lab.converge(&a, &TASKS, &["w1"]);
    expect_difference(&a, false);

    assert_eq!(b.stop(), 0);
    let b = lab.join("b", &watching("api"));
    lab.consul.expect_owners(TASKS.len(), &["b"]);
    lab.converge(&b, &TASKS, &["p1"]);
    expect_difference(&a, true);
    expect_difference(&b, true);

    // Only the old configuration would apply the first of these.
    lab.consul.register("web", "w2");
    lab.consul.register("api", "p2");
    lab.converge(&b, &TASKS, &["p1", "p2"]);

    // A member that restarts with the old configuration does not make it the newest.
    assert_eq!(c.stop(), 0);
    let mut c = lab.world.start_member("c");
    expect_difference(&c, true);
    assert_eq!(c.stop(), 0);

    assert_eq!(a.stop(), 0);
    let a = lab.join("a", &watching("api"));
    expect_difference(&b, false);
    lab.converge(&a, &TASKS, &["p1", "p2"]);
    assert_eq!(TASKS.map(|task| lab.world.attempts(task)), [3, 3]);
}

#[test]
fn the_local_backend_is_refused() {
    let lab = Lab::new();
    lab.config(&[task("lb")]).driver(r#"backend "local" {}"#).write_member("a");
    for command in ["validate", "start", "run"] {
        lab.world.run(&[command, "-config-file=a.hcl"]).exits(15).says("local");
    }
    assert!(lab.consul.entries("").is_empty());
}
