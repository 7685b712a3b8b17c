//! tfsync is stopped or killed in the middle of an apply.

use super::{CONSUL, LOCAL, applied, converges, expect_no_orphan};
use crate::support::{Consul, Daemon, Gate, Signal, World, until};

fn in_mid_apply(backend: &str) -> (World, Consul, Daemon, Gate) {
    let (world, consul, daemon) = applied(backend);
    let gate = world.gate("lb");
    consul.register("web", "b");
    gate.wait_until_reached();
    (world, consul, daemon, gate)
}

fn ask_to_stop(daemon: &Daemon) {
    let before = daemon.log().len();
    daemon.signal(Signal::TERM);
    until("the signal is logged", || daemon.log().len() > before);
}

fn the_next_start_meets_no_lock(world: &World) {
    let daemon = world.start();
    converges(world, &daemon, &["a", "b"]);
    assert!(!daemon.log().contains("task failed"), "{}", daemon.log());
}

#[test]
fn a_stop_lets_the_apply_finish() {
    let (world, _consul, mut daemon, gate) = in_mid_apply(CONSUL);
    ask_to_stop(&daemon);
    gate.open();
    assert_eq!(daemon.wait(), 0);
    assert_eq!(world.ids("lb").unwrap(), ["a", "b"]);
}

#[test]
fn a_second_signal_interrupts_the_apply() {
    let (world, _consul, mut daemon, gate) = in_mid_apply(CONSUL);
    ask_to_stop(&daemon);
    daemon.signal(Signal::INT);
    daemon.wait();
    expect_no_orphan(&world);
    assert_eq!(world.runs("lb"), 1);
    gate.open();
    the_next_start_meets_no_lock(&world);
}

#[test]
fn a_kill_in_mid_apply_leaves_no_lock_with_either_backend() {
    for backend in [CONSUL, LOCAL] {
        let (world, _consul, mut daemon, gate) = in_mid_apply(backend);
        daemon.signal(Signal::KILL);
        daemon.wait();
        // At once, while the orphaned Terraform may still be unlocking.
        let daemon = world.start();
        until("the new daemon applies", || world.attempts("lb") == 3);
        gate.open();
        converges(&world, &daemon, &["a", "b"]);
        assert!(!daemon.log().contains("task failed"), "{}", daemon.log());
        expect_no_orphan(&world);
    }
}
