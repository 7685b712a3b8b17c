//! What every catalog must do, in the same steps for each, through the daemon and real Terraform.

mod catalogs;
#[cfg(feature = "kubernetes")]
mod kubernetes;

use serde_json::{Value, json};

use self::catalogs::{Catalog, Files, OnConsul, OnNomad};
use crate::support::{Daemon, Fault, World, task, until, until_eq};

const A: &str = "192.0.2.1";
const B: &str = "192.0.2.2";
const C: &str = "192.0.2.3";

#[test]
fn consul() {
    conforms::<OnConsul>();
}

#[test]
fn files() {
    conforms::<Files>();
}

#[cfg(feature = "kubernetes")]
#[test]
fn kubernetes() {
    conforms::<kubernetes::OnKubernetes>();
}

#[test]
fn nomad() {
    conforms::<OnNomad>();
}

fn conforms<T: Catalog>() {
    let world = World::new();
    let mut catalog = T::start(&world);
    catalog.set("web", &[(A, true)]);
    let mut config = world
        .config()
        .driver(r#"backend "local" {}"#)
        .text(r#"log_level = "DEBUG""#)
        .text(catalog.block())
        .task(task("lb"))
        .task(task("pattern").condition("services", r#"regexp = "^api-""#))
        .task(task("names").condition("catalog-services", r#"regexp = "^api-""#))
        .task(
            task("buffered")
                .services(&["db"])
                .with(r#"buffer_period { enabled = true, min = "1h", max = "1h" }"#),
        );
    if T::HAS_KEYS_AND_NODES {
        world.write_recorder_of_nodes("with-nodes");
        config = config
            .task(task("keys").condition("consul-kv", r#"path = "lb/mode""#))
            .task(task("nodes").condition("nodes", "").module("./with-nodes"));
    }
    config.write();
    let daemon = world.start();
    world.set_env("CTS_ADDRESS", daemon.http.url(""));

    instances_come_fail_and_go(&world, &daemon, &mut catalog);
    patterns_follow_services(&world, &mut catalog);
    if T::HAS_KEYS_AND_NODES {
        keys_and_nodes_are_followed(&world, &mut catalog);
    }
    sync_is_a_barrier(&world, &mut catalog);
    faults_apply_nothing_and_heal(&world, &daemon, &mut catalog);
}

fn instances_come_fail_and_go<T: Catalog>(world: &World, daemon: &Daemon, catalog: &mut T) {
    expect_addresses(world, "lb", &[A]);
    catalog.set("web", &[(A, true), (B, true)]);
    expect_addresses(world, "lb", &[A, B]);
    if T::HAS_HEALTH {
        catalog.set("web", &[(A, false), (B, true)]);
        expect_addresses(world, "lb", &[B]);
        daemon.settle("lb");
        let attempts = world.attempts("lb");
        catalog.set("web", &[(A, false), (B, true), (C, false)]);
        let reported = |address: &str| {
            let parts = ["instance left out", address, "its status is critical"];
            daemon.log().lines().filter(|line| parts.iter().all(|it| line.contains(it))).count()
        };
        until("the new failing instance is logged", || reported(C) > 0);
        daemon.settle("lb");
        assert_eq!((reported(A), world.attempts("lb")), (1, attempts));
    }
    catalog.set("web", &[(A, true)]);
    expect_addresses(world, "lb", &[A]);
    catalog.set("web", &[]);
    expect_addresses(world, "lb", &[]);
}

fn patterns_follow_services(world: &World, catalog: &mut impl Catalog) {
    let expect = |addresses: &[&str], names: &[&str]| {
        expect_addresses(world, "pattern", addresses);
        until_eq("the names of services", json!(names), || {
            let seen = world.seen("names");
            seen["catalog_services"]
                .as_object()
                .map_or(Value::Null, |all| all.keys().cloned().collect())
        });
    };
    expect(&[], &[]);
    catalog.set("api-a", &[("192.0.2.11", true)]);
    catalog.set("api-b", &[("192.0.2.12", true)]);
    catalog.set("other", &[("192.0.2.13", true)]);
    expect(&["192.0.2.11", "192.0.2.12"], &["api-a", "api-b"]);
    catalog.set("api-a", &[]);
    expect(&["192.0.2.12"], &["api-b"]);
}

fn keys_and_nodes_are_followed(world: &World, catalog: &mut impl Catalog) {
    for (value, pairs) in [(Some("on"), json!({ "lb/mode": "on" })), (None, json!({}))] {
        catalog.set_key("lb", "mode", value);
        catalog.set_node("rack-1", value.is_some());
        until_eq("the keys", pairs, || world.seen("keys")["consul_kv"].clone());
        until_eq("the node's presence", Some(value.is_some()), || {
            let seen = world.seen("nodes");
            Some(seen["nodes"].as_object()?.values().any(|node| node["name"] == "rack-1"))
        });
    }
}

/// Nothing but `task sync` runs this task within the hour, and nothing is waited for after it.
fn sync_is_a_barrier(world: &World, catalog: &mut impl Catalog) {
    expect_addresses(world, "buffered", &[]);
    for address in ["192.0.2.21", "192.0.2.22"] {
        catalog.set("db", &[(address, true)]);
        world.run(&["task", "sync", "buffered"]).succeeds();
        assert_eq!(addresses(world, "buffered").unwrap(), [address]);
    }
}

fn faults_apply_nothing_and_heal(world: &World, daemon: &Daemon, catalog: &mut impl Catalog) {
    catalog.set("web", &[(A, true)]);
    expect_addresses(world, "lb", &[A]);
    for (fault, address) in [(Fault::Refuse, B), (Fault::Reset, C), (Fault::Stall, A)] {
        daemon.settle("lb");
        let attempts = world.attempts("lb");
        catalog.cause(fault);
        catalog.set("web", &[(address, true)]);
        expect_stale(daemon, "lb", "");
        if fault == Fault::Refuse {
            world.run(&["task", "sync", "lb"]).fails();
        }
        assert_eq!(world.attempts("lb"), attempts, "{fault:?} caused an apply");

        catalog.heal();
        expect_addresses(world, "lb", &[address]);
        expect_fresh(daemon, "lb");
        assert_eq!(world.attempts("lb"), attempts + 1, "the end of {fault:?} caused a stray apply");
    }
}

#[test]
fn one_of_two_joined_catalogs_goes_stale_while_the_other_goes_on() {
    let world = World::new();
    let (mut consul, mut nomad) = (OnConsul::start(&world), OnNomad::start(&world));
    consul.set("web", &[(A, true)]);
    nomad.set("web", &[(B, true)]);
    let both = "names = [\"web\"]\ncatalog = [\"consul\", \"nomad\"]";
    world
        .config()
        .driver(r#"backend "local" {}"#)
        .text(consul.block())
        .text(nomad.block())
        .task(task("lb").condition("services", both))
        .write();
    let daemon = world.start();
    expect_addresses(&world, "lb", &[A, B]);

    nomad.cause(Fault::Refuse);
    nomad.set("web", &[]);
    expect_stale(&daemon, "lb", "cannot reach Nomad");
    consul.set("web", &[(A, true), (C, true)]);
    expect_addresses(&world, "lb", &[A, B, C]);
    expect_stale(&daemon, "lb", "cannot reach Nomad");

    nomad.heal();
    expect_addresses(&world, "lb", &[A, C]);
    expect_fresh(&daemon, "lb");
}

/// Writes a recorder to `dir` that records `var.nodes` instead of the rest.
/// Of the last run's instances, sorted. Unlike ids, they are the same in every catalog.
fn addresses(world: &World, task: &str) -> Option<Vec<String>> {
    let seen = world.seen(task);
    let instances = seen["services"].as_object()?.values();
    let mut all: Vec<_> =
        instances.map(|one| one["address"].as_str().unwrap().to_owned()).collect();
    all.sort();
    Some(all)
}

#[track_caller]
pub fn expect_addresses(world: &World, task: &str, sorted: &[&str]) {
    let sorted = sorted.iter().map(ToString::to_string).collect();
    until_eq(&format!("what {task} applied"), Some(sorted), || addresses(world, task));
}

#[track_caller]
pub fn expect_stale(daemon: &Daemon, task: &str, why: &str) {
    until(&format!("{task} is stale with {why:?}"), || {
        daemon.status(task)["stale"]["reason"].as_str().is_some_and(|reason| reason.contains(why))
    });
}

#[track_caller]
pub fn expect_fresh(daemon: &Daemon, task: &str) {
    until(&format!("{task} is no longer stale"), || {
        let status = daemon.status(task);
        status.is_object() && status["stale"].is_null()
    });
}
