//! How long the reconciler takes over a large set, by the daemon's own clock.

use serde_json::{Value, json};

use crate::figures::{Bench, median, percentile};
use crate::rig::Rig;
use crate::shim::Shim;
use crate::support::{Daemon, machine_set, until_eq};

const METRIC: &str = "tfsync_machines_plan_duration_seconds ";
/// Every rule is weighed for every machine, and none comes due.
const RULES: &str = "ttl = \"24h\"\n empty_ttl = \"24h\"";

pub fn planning(bench: &mut Bench) {
    let (count, samples) = (bench.size(1000, 20), bench.size(21, 3));
    println!("  {count} machines, provisioned by a stand-in for Terraform");
    let rig = Rig::new();
    let shim = Shim::stand_in(&rig.world);
    rig.world.write_machine_module("vm");
    let config = rig.config([]).driver(r#"backend "local" {}"#).terraform_dir(shim.dir());
    config.text(machine_set("pool", count, RULES)).write();
    let daemon = rig.world.start();
    shim.wait_for_applies(count);
    let machines = daemon.expect_machines("pool", count);
    rig.transact(machines.iter().flat_map(registration));
    expect_nodes(&daemon, "joined", count);

    let times = Vec::from_iter(machines.iter().zip(1..=samples).map(|(machine, emptied)| {
        rig.consul
            .put("/v1/catalog/deregister", json!({ "Node": machine["id"], "ServiceID": "web" }));
        expect_nodes(&daemon, "empty", emptied);
        let metrics = daemon.get("/metrics").text;
        let seconds = metrics.lines().find_map(|line| line.strip_prefix(METRIC)).unwrap();
        seconds.parse::<f64>().unwrap() * 1000.0
    }));
    assert!(times.iter().all(|time| *time > 0.0), "the daemon has timed no plan");
    assert_eq!(shim.applies(), count, "a machine was made again");
    bench.at_most(
        &format!("matching and planning: median of {samples}"),
        median(&times),
        "ms",
        10.0,
    );
    bench.show("matching and planning: worst", percentile(&times, 100), "ms");
}

/// The operations that give the machine a node, with one service.
fn registration(machine: &Value) -> [Value; 2] {
    let meta = json!({ "provider_id": machine["instance_id"] });
    let node = json!({ "Node": machine["id"], "Address": "198.18.0.1", "Meta": meta });
    let service = json!({ "ID": "web", "Service": "web" });
    [
        json!({ "Node": { "Verb": "set", "Node": node } }),
        json!({ "Service": { "Verb": "set", "Node": machine["id"], "Service": service } }),
    ]
}

fn expect_nodes(daemon: &Daemon, condition: &str, count: usize) {
    until_eq(&format!("the number of nodes that are {condition}"), count, || {
        daemon.machines("pool").iter().filter(|it| it["node_condition"] == condition).count()
    });
}
