//! Worked examples.

use super::*;

#[test]
fn the_unprovisioned_go_first_then_the_failed_the_empty_the_missing_and_the_oldest() {
    let mut world = FleetModel::settled(5, 0);
    world.set(HOSTS).replicas = 6;
    world.round(HOSTS);
    let [oldest, _, missing, empty, failed, new] = world.ids(HOSTS).try_into().unwrap();
    world.nodes.remove(&missing);
    world.occupied.remove(&empty);
    let report = crate::task::OwnReport { status: "error".to_owned(), message: String::new() };
    world.machines.get_mut(&failed).unwrap().own_report = Some(report);
    world.set(HOSTS).replicas = 1;
    world.round(HOSTS);
    assert_eq!(
        world.retired,
        [new, failed, empty, missing, oldest].map(|id| (id, Reason::Surplus))
    );
}

#[test]
fn an_expired_machine_stays_until_its_successor_has_joined() {
    let mut world = FleetModel::settled(2, 0);
    world.set(HOSTS).ttl = Some(60 * MINUTE);
    assert_eq!(world.plan_at(world.now).next, Some(world.now + 60 * MINUTE));
    world.wait(60 * MINUTE);
    world.round(HOSTS);
    let [first, second, dud] = world.ids(HOSTS).try_into().unwrap();
    world.finish(&dud, true);
    let waits = world.plan(HOSTS).waits;
    assert_eq!(waits[&first], format!("waiting for its successor {dud} to join"));
    assert!(waits[&second].starts_with("waiting for its turn"));

    world.wait(15 * MINUTE);
    world.settle();
    let expected =
        [(dud, Reason::NeverJoined), (first, Reason::Expired), (second, Reason::Expired)];
    assert_eq!((world.ids(HOSTS).len(), world.retired), (2, expected.into()));
}

#[test]
fn a_machine_that_works_outlasts_a_successor_that_has_failed_or_is_not_needed() {
    let mut world = FleetModel::settled(1, 0);
    world.sets[HOSTS].edition = 1;
    world.round(HOSTS);
    let [old, new] = world.ids(HOSTS).try_into().unwrap();
    world.finish(&new, true);
    world.nodes.insert(new.clone(), 1);
    let report = crate::task::OwnReport { status: "failed".to_owned(), message: String::new() };
    world.machines.get_mut(&new).unwrap().own_report = Some(report);
    assert!(world.plan(HOSTS).waits[&old].ends_with("which has failed"));

    world.machines.get_mut(&new).unwrap().own_report = None;
    world.sets[HOSTS].edition = 0;
    world.settle();
    assert_eq!(world.retired, [(new, Reason::Unneeded)]);
}

#[test]
fn time_in_which_the_catalog_was_stale_counts_against_no_machine() {
    let mut world = FleetModel::settled(2, 0);
    world.set(HOSTS).empty_ttl = Some(15 * MINUTE);
    let [lost, empty] = world.ids(HOSTS).try_into().unwrap();
    world.nodes.remove(&lost);
    world.occupied.remove(&empty);
    for is_fresh in [true, false, true] {
        world.sets[HOSTS].is_fresh = is_fresh;
        world.wait(14 * MINUTE);
        assert!(!world.round(HOSTS));
    }
    world.wait(MINUTE);
    world.settle();
    assert_eq!(world.retired, [(empty, Reason::Empty), (lost, Reason::NodeLost)]);
}

#[test]
fn a_container_goes_to_the_least_loaded_host_that_supports_it_or_says_why_not() {
    let mut world = FleetModel::settled(0, 4);
    let waits = world.plan(CONTAINERS).waits;
    let why =
        "waiting for a host: no machine of 'metal' has reported support for \"lxd\" containers";
    assert_eq!(Vec::from_iter(waits.values()), [why; 4]);

    world.set(HOSTS).replicas = 3;
    world.round(HOSTS);
    let hosts = world.ids(HOSTS);
    hosts.iter().for_each(|host| world.finish(host, true));
    let unable = world.machines.get_mut(&hosts[0]).unwrap().provision.as_mut().unwrap();
    unable.supported_containers.retain(|kind| kind != "lxd");
    world.settle();
    assert_eq!(Vec::from_iter(hosts.iter().map(|host| world.containers_on(host))), [0, 2, 2]);
}

#[test]
fn each_guard_holds_retirements_until_exactly_those_are_approved() {
    let none = Guard::default();
    for (guard, why) in [
        (Guard { min_instances: Some(3), ..none }, "from 4 to 2 machines, and min_instances is 3"),
        (Guard { max_shrink_percent: Some(25), ..none }, "and max_shrink_percent is 25"),
        (Guard { max_destroy: Some(1), ..none }, "2 of its machines would be retired, and max"),
        (Guard { approval: Approval::Destroy, ..none }, "retired, which needs approval"),
    ] {
        let mut world = FleetModel::settled(4, 0);
        (world.set(HOSTS).guard, world.set(HOSTS).replicas) = (guard, 3);
        assert_eq!(world.plan(HOSTS).hold.is_some(), guard.approval == Approval::Destroy);
        world.set(HOSTS).replicas = 2;
        assert!(world.plan(HOSTS).hold.unwrap().reason.contains(why), "{why}");

        world.approve(HOSTS);
        world.set(HOSTS).replicas = 1;
        world.settle();
        assert_eq!(world.retired, [], "an approval is not for another plan");
        world.approve(HOSTS);
        world.settle();
        assert_eq!(world.ids(HOSTS).len(), 1);
    }
}
