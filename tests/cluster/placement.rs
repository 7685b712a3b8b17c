//! Who owns which task, and when that changes.

use serde_json::json;

use super::{Lab, recorded_runs};
use crate::support::{Signal, task, until, until_eq};

/// Enough that each of `a`, `b` and `c` gets some.
const TASKS: [&str; 6] = ["t0", "t1", "t2", "t3", "t4", "t5"];

#[test]
fn a_join_or_a_stop_moves_only_that_members_share_and_applies_nothing() {
    let (lab, tasks) = (Lab::new(), TASKS.map(task));
    let [a, _b] = ["a", "b"].map(|id| lab.join(id, &tasks));
    lab.converge(&a, &TASKS, &["w1"]);
    // A task that has applied a change since the last join is where it belongs.
    lab.consul.register("web", "w2");
    lab.converge(&a, &TASKS, &["w1", "w2"]);
    let before = lab.consul.expect_owners(TASKS.len(), &["a", "b"]);
    let runs = || TASKS.map(|task| recorded_runs(&a, task));
    let runs_before = runs();

    let mut c = lab.join("c", &tasks);
    lab.consul.expect_owners(TASKS.len(), &["a", "b", "c"]);
    lab.converge(&c, &TASKS, &["w1", "w2"]);
    for (task, owner) in lab.consul.expect_owners(TASKS.len(), &["a", "b", "c"]) {
        assert!(owner == "c" || owner == before[&task], "{task} went to {owner}");
    }

    assert_eq!(c.stop(), 0);
    assert_eq!(lab.consul.expect_owners(TASKS.len(), &["a", "b"]), before);
    lab.converge(&a, &TASKS, &["w1", "w2"]);
    assert_eq!(runs(), runs_before);
}

#[test]
fn a_task_moves_only_between_runs() {
    let (lab, tasks) = (Lab::new(), ["busy", "idle"].map(task));
    let gate = lab.world.gate("busy");
    let mut a = lab.join("a", &tasks);
    gate.wait_until_reached();
    a.settle("idle");

    let b = lab.join("b", &tasks);
    a.signal(Signal::TERM);
    lab.expect_owner("idle", "b");
    lab.consul.register("web", "w2");
    lab.world.expect("idle", &["w1", "w2"]);
    assert_eq!(lab.consul.owners()["busy"], "a");
    assert_eq!(lab.world.attempts("busy"), 1);

    gate.open();
    assert_eq!(a.wait(), 0);
    lab.converge(&b, &["busy"], &["w1", "w2"]);
    assert_eq!([lab.world.attempts("busy"), lab.world.runs("busy")], [2, 2]);
}

#[test]
fn locks_and_dependencies_hold_across_members() {
    let lab = Lab::new();
    let tasks = TASKS.map(|name| match name {
        "t0" => task(name),
        "t1" | "t2" => task(name).with(r#"depends_on = ["t0"]"#),
        _ => task(name).with(r#"lock = "firewall""#),
    });
    let (dependents, locked) = (&TASKS[1..3], &TASKS[3..]);
    let members = ["a", "b", "c"].map(|id| lab.join(id, &tasks));
    lab.converge(&members[0], &TASKS, &["w1"]);

    let first = lab.world.gate("t0");
    let gates = Vec::from_iter(locked.iter().map(|task| lab.world.gate(task)));
    lab.consul.register("web", "w2");
    first.wait_until_reached();
    until("one has the lock", || gates.iter().any(|gate| gate.is_reached()));
    for member in &members {
        for task in dependents {
            until_eq("what it waits for", json!(["t0"]), || {
                member.status(task)["waiting_for"].take()
            });
        }
        until_eq("how many wait for the lock", 2, || {
            locked.iter().filter(|task| member.status(task)["phase"] == "queued").count()
        });
    }
    let attempts = |tasks: &[&str]| tasks.iter().map(|it| lab.world.attempts(it)).sum::<usize>();
    assert_eq!([attempts(dependents), attempts(locked)], [2, 4]);
    drop((first, gates));
    lab.converge(&members[1], &TASKS, &["w1", "w2"]);
}

#[test]
fn a_single_run_is_refused_while_a_member_owns_the_task() {
    let (lab, tasks) = (Lab::new(), [task("lb")]);
    let mut a = lab.join("a", &tasks);
    lab.converge(&a, &["lb"], &["w1"]);
    lab.config(&tasks).write_member("once");
    let run = || lab.world.run(&["run", "-config-file=once.hcl"]);
    run().fails().says("is running these tasks");

    assert_eq!(a.stop(), 0);
    lab.consul.register("web", "w2");
    run().succeeds();
    assert_eq!(lab.world.ids("lb").unwrap(), ["w1", "w2"]);
    assert!(lab.consul.owners().is_empty());
}
