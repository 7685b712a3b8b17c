//! Written histories. `World` checks its promises in each, so they assert only what is particular.

use jiff::Timestamp;

use super::expected::CallResult;
use super::history::Call::{self, Approve, Create, Delete, Destroy, Disable, Enable, Reload};
use super::history::Step::{
    self, Ask, Catalog, Crash, FailApply, KillTerraform, Settle, Stop, Wait, Write,
};
use super::history::{Definition, Name};
use super::process;
use super::world::World;
use crate::task::{Digest, Machine};

const A: Definition = Definition::of("a");
const GUARDED: Definition = Definition { guarded: true, ..A };

fn web(instances: &[Name]) -> Step {
    Catalog("web", instances.to_vec())
}

fn after(steps: &[Step]) -> World {
    let mut world = World::new(0);
    world.steps(steps).unwrap();
    world
}

fn reply(world: &mut World, command: Call) -> CallResult {
    let module = world.around.module.clone();
    world
        .with_daemon(async |daemon| process::ask(daemon, &command, &module).await.0)
        .unwrap()
        .unwrap()
}

fn pool(world: &World) -> Vec<String> {
    world.device("a").into_keys().collect()
}

#[test]
fn a_crash_at_each_await_of_each_change_loses_nothing() {
    let b = Definition::of("b");
    let changes = [
        vec![web(&["2", "3"])],
        vec![Ask(Create { definition: b, now: true })],
        vec![Ask(Create { definition: b, now: false }), web(&["3"])],
        vec![Ask(Disable("a")), web(&["3"]), Ask(Enable { task: "a", now: true })],
        vec![Ask(Delete("a")), Ask(Create { definition: A, now: true }), Ask(Delete("a"))],
        vec![Ask(Destroy("a"))],
        vec![web(&[]), Wait { seconds: 30 }, Ask(Approve("a"))],
        vec![Write(vec![Definition { edition: 1, ..A }, b]), Ask(Reload)],
    ];
    for change in changes {
        for awaits in 0.. {
            let mut world = after(&[web(&["1", "2"]), Write(vec![GUARDED]), Settle, Crash(awaits)]);
            let checked = world.steps(&change).and_then(|()| world.steps(&[Wait { seconds: 60 }]));
            let has_crashed = world.around.faults.crash_in(None).is_none();
            // The catalog changes back, so only the store can tell that the task is due.
            let checked = checked.and_then(|()| world.steps(&[web(&["1", "2"])]));
            if let Err(fault) = checked.and_then(|()| world.finish()) {
                panic!("{fault}\nwith a crash at await {awaits} of {change:?}");
            }
            if !has_crashed {
                assert!(awaits > 10, "{change:?} has only {awaits} awaits");
                break;
            }
        }
    }
}

#[test]
fn a_lost_state_is_held_and_the_device_notices_if_a_person_approves_all_the_same() {
    let mut world = after(&[web(&["1"]), Write(vec![A]), Settle]);
    world.around.terraform.infrastructure().of("a").state = None;
    world.steps(&[web(&["1", "2"]), Wait { seconds: 600 }]).unwrap();
    assert_eq!(world.applies("a"), 1);
    assert_eq!(world.steps(&[Ask(Approve("a"))]).unwrap_err(), "task a: web-1 was made twice");
}

#[test]
fn a_state_is_missed_after_a_first_apply_that_failed_and_after_an_empty_plan() {
    let half_failed = [
        web(&["1", "2"]),
        FailApply(1),
        Write(vec![A]),
        Wait { seconds: 1 },
        Ask(Disable("a")),
        Wait { seconds: 60 },
    ];
    let mut world = after(&half_failed);
    assert_eq!(pool(&world), ["web-1"]);
    world.damage_state("a", true);
    world.steps(&[web(&[]), Ask(Enable { task: "a", now: false }), Wait { seconds: 60 }]).unwrap();
    world.steps(&[web(&["1"]), Wait { seconds: 60 }]).unwrap();
    assert_eq!(world.applies("a"), 1);
    world.finish().unwrap();
}

#[test]
fn inputs_that_cannot_be_applied_again_do_not_keep_newer_ones_waiting() {
    let mut world =
        after(&[web(&["1"]), Write(vec![A]), Settle, KillTerraform(1), web(&["1", "2"])]);
    while pool(&world).len() < 2 {
        world.steps(&[Wait { seconds: 1 }]).unwrap();
    }
    let refusals = [FailApply(0), FailApply(0), FailApply(0)];
    world.steps(&[&refusals[..], &[web(&["3"]), Wait { seconds: 120 }]].concat()).unwrap();
    assert_eq!(pool(&world), ["web-2", "web-3"]);
    let runs = world.with_daemon(async |daemon| daemon.runs("a".parse().unwrap()).await.unwrap());
    let last = runs.unwrap().unwrap().remove(0);
    assert_eq!((last.error(), last.unaccounted), (None, vec!["web-2".to_owned()]));
}

#[test]
fn a_task_created_without_a_run_waits_for_its_next_trigger_even_over_a_restart() {
    let create = Ask(Create { definition: A, now: false });
    let mut world = after(&[web(&["1"]), create, Stop, Settle, Ask(Reload), Settle]);
    assert_eq!(world.applies("a"), 0);
    world.steps(&[web(&["2"]), Settle]).unwrap();
    assert_eq!((world.applies("a"), pool(&world)), (1, vec!["web-2".to_owned()]));
}

#[test]
fn a_configured_task_that_was_deleted_created_and_deleted_again_stays_deleted() {
    let create = Ask(Create { definition: A, now: true });
    let steps = [web(&["1"]), Write(vec![A]), Settle, Ask(Delete("a")), Settle, create, Settle];
    let mut world = after(&steps);
    world.steps(&[Ask(Delete("a")), Write(Vec::new()), Stop]).unwrap();
    assert!(world.with_daemon(process::listing).unwrap().unwrap().is_empty());
}

#[test]
fn a_task_with_the_name_of_a_machine_is_refused_and_the_machine_is_kept() {
    let mut world = after(&[]);
    let (set, design) = ("vm".parse().unwrap(), Default::default());
    let machine = Machine::new(&set, "12345678".into(), design, Digest::of(&()), Timestamp::now());
    let store = world.around.store.for_machines();
    world.with_daemon(async |_| store.set_machine(&machine).await.unwrap()).unwrap();
    for has_module in [true, false] {
        let definition = Definition { has_module, ..Definition::of("vm-12345678") };
        assert_eq!(reply(&mut world, Create { definition, now: true }), CallResult::Refused);
    }
    world.steps(&[Write(vec![Definition::of("vm-12345678")])]).unwrap();
    assert_eq!(reply(&mut world, Reload), CallResult::Refused);
    assert_eq!(world.applies("vm-12345678"), 0);
    let machines = world.with_daemon(async |_| store.machines().await.unwrap()).unwrap();
    assert_eq!(machines.unwrap().len(), 1);
}

#[test]
fn what_the_api_created_or_disabled_stays_so_over_a_reload() {
    let create = Ask(Create { definition: Definition::of("b"), now: false });
    let edit = Write(vec![Definition { edition: 1, ..A }]);
    let mut world = after(&[web(&["1"]), Write(vec![A]), Settle, Ask(Disable("a")), create, edit]);
    world.steps(&[Ask(Reload), web(&["2"]), Settle]).unwrap();
    assert_eq!((world.applies("a"), world.applies("b")), (1, 1));
}

#[test]
fn a_deletion_waits_for_the_run_and_meanwhile_the_task_takes_no_command() {
    let mut world = after(&[web(&["1", "2", "3"]), Write(vec![A])]);
    while world.applies("a") == 0 {
        world.steps(&[Wait { seconds: 1 }]).unwrap();
    }
    world.steps(&[Ask(Delete("a"))]).unwrap();
    assert_eq!(reply(&mut world, Delete("a")), CallResult::Acknowledged);
    assert_eq!(reply(&mut world, Disable("a")), CallResult::Refused);
    assert_eq!(reply(&mut world, Create { definition: A, now: false }), CallResult::Refused);
    world.steps(&[Settle]).unwrap();
    assert_eq!((world.applies("a"), pool(&world).len()), (1, 3));
}
