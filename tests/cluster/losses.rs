//! A Consul that loses its data or an agent, and a member that leaves its cluster.

use serde_json::{Value, json};

use super::Lab;
use crate::state::expect_hold;
use crate::support::{Consul, Daemon, World, machine_set, pool_task, task, until};

/// Two members with a task that is applied, one that is disabled, one that was created, and a machine.
fn busy_cluster(world: &World, consul: &Consul) -> [Daemon; 2] {
    world.write_machine_module("vm");
    consul.register("web", "a");
    let members = ["a", "b"].map(|id| {
        let config = world.config().consul(consul).task(pool_task("lb")).task(pool_task("off"));
        config.text(machine_set("w", 1, "catalog = []")).write_member(id);
        world.start_member(id)
    });
    let condition = json!({ "services": { "names": ["web"] } });
    let created = json!({ "task": { "name": "made", "module": "./pool", "condition": condition } });
    members[0].call("POST", "/v1/tasks?run=now", created).expect(201);
    ["lb", "off", "made"].iter().for_each(|task| members[1].settle(task));
    members[0].call("PATCH", "/v1/tasks/off", json!({ "enabled": false })).expect(200);
    members[0].expect_machines("w", 1);
    members
}

fn expect_nothing_forgotten(world: &World, member: &Daemon) {
    member.expect_log("Consul has lost the cluster's store");
    for task in ["lb", "made"] {
        expect_hold(member, task, &["its state is gone"]);
    }
    assert_eq!(member.status("off")["enabled"], false);
    member.expect_machines("w", 1);
    assert_eq!(world.instances().len(), 1);
    until("both members are back", || member.members().len() == 2);
    ["lb", "off", "made"].iter().for_each(|task| world.expect_device(task, &["a"]));
}

#[test]
fn members_write_back_what_consul_lost_and_hold_what_has_no_state() {
    let world = World::with_pool();
    let mut consul = Consul::for_cluster(&world);
    let [a, b] = busy_cluster(&world, &consul);
    consul.stop();
    consul.restart();
    consul.register("web", "a");
    expect_nothing_forgotten(&world, &b);

    // Each task goes back to the member that has the copy of its state.
    let address = format!("-http-addr={}", a.http.url(""));
    until("both are restored", || {
        world.run(&["task", "restore", &address, "-all"]);
        ["lb", "made"].iter().all(|task| a.status(task)["status"] == "successful")
    });
    consul.register("web", "b");
    world.expect_device("lb", &["a", "b"]);
    // The machine's state comes back from its copy when it is needed.
    a.call("PATCH", "/v1/machine-sets/w", json!({ "replicas": 0 })).expect(200);
    a.expect_machines("w", 0);
    assert!(world.instances().is_empty());
}

#[test]
fn keys_that_are_deleted_under_living_sessions_are_written_back_too() {
    let world = World::with_pool();
    let consul = Consul::for_cluster(&world);
    let [a, _b] = busy_cluster(&world, &consul);
    consul.http.call("DELETE", "/v1/kv/consul-terraform-sync?recurse", Value::Null).expect(200);
    expect_nothing_forgotten(&world, &a);
}

#[test]
fn a_member_that_starts_on_an_empty_consul_holds_its_tasks_and_sets() {
    let world = World::with_pool();
    let mut consul = Consul::for_cluster(&world);
    busy_cluster(&world, &consul).iter_mut().for_each(|member| assert_eq!(member.stop(), 0));
    consul.stop();
    consul.restart();
    consul.register("web", "a");
    let member = world.start_member("b");
    ["lb", "off"].iter().for_each(|task| expect_hold(&member, task, &["its state is gone"]));
    until("the set is held", || {
        member.get("/v1/machine-sets").json["machine_sets"][0]["hold"].is_object()
    });
    assert_eq!(world.instances().len(), 1);
}

#[test]
fn an_orphan_is_destroyed_through_any_member_and_leaves_every_list() {
    let world = World::with_pool();
    let consul = Consul::for_cluster(&world);
    consul.register("web", "a");
    let members = ["a", "b"].map(|id| {
        world.config().consul(&consul).task(pool_task("lb")).write_member(id);
        world.start_member(id)
    });
    members[0].settle("lb");
    for (id, member) in ["a", "b"].iter().zip(&members) {
        world.config().consul(&consul).write_member(id);
        member.call("POST", "/v1/reload", Value::Null).expect(200);
    }
    until("both list it", || members.iter().all(|it| it.status("lb")["orphaned"].is_object()));
    members[1].call("DELETE", "/v1/tasks/lb?destroy=true", Value::Null).expect(202);
    world.expect_device("lb", &[]);
    until("neither lists it", || members.iter().all(|it| it.status("lb").is_null()));
}

#[test]
fn a_new_owner_waits_for_an_apply_whose_agent_was_deregistered() {
    let world = World::new();
    let (mut agent, server) = Consul::client_and_server(&world);
    server.register("web", "w1");
    world.config().consul(&agent).task(task("lb")).write_member("a");
    let a = world.start_member("a");
    a.settle("lb");
    let gate = world.gate("lb");
    server.register("web", "w2");
    gate.wait_until_reached();
    world.config().consul(&server).task(task("lb")).write_member("b");
    let b = world.start_member("b");

    agent.stop();
    server.put("/v1/catalog/deregister", json!({ "Node": "client" }));
    server.deregister("w1");
    b.expect_log("last owner may still be applying");
    a.expect_log("was interrupted");
    assert_eq!((&b.status("lb")["phase"], world.attempts("lb")), (&"queued".into(), 2));
    gate.open();
    world.expect("lb", &["w2"]);
}

#[test]
fn a_store_that_was_in_a_cluster_is_not_used_alone() {
    let lab = Lab::new();
    assert_eq!(lab.join("a", &[task("lb")]).stop(), 0);
    lab.config(&[task("lb")]).text(r#"working_dir = "a""#).write();
    lab.world.run(&["start"]).fails().says("Put `high_availability` back");
    lab.world.remove("a/tfsync.db");
    lab.world.run(&["run"]).succeeds();
    lab.world.expect("lb", &["w1"]);
}
