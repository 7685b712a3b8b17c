//! `empty_ttl` against each real catalog: what keeps a machine, and what lets it go.
//!
//! The oldest of the empty machines goes first. So when a younger one goes, the older were not empty.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Config, Consul, Daemon, World, machine_set, until, until_eq};

/// Starts a set that may shrink to one machine, and gives its machines, oldest first.
fn start<const N: usize>(world: &World, config: Config) -> (Daemon, [Value; N]) {
    world.write_machine_module("vm");
    let rules = "empty_ttl = \"500ms\"\n min_replicas = 1\n ignore_services = [\"exporter\"]";
    config.driver(r#"backend "local" {}"#).text(machine_set("pool", N, rules)).write();
    let daemon = world.start();
    let machines = daemon.expect_machines("pool", N).try_into().unwrap();
    (daemon, machines)
}

/// Waits until exactly these machines and their instances are left, each in its condition.
#[track_caller]
fn expect_left(world: &World, daemon: &Daemon, wanted: &[(&Value, &str)]) {
    let left = wanted.iter().map(|(machine, condition)| json!([machine["id"], "alive", condition]));
    until_eq("the set", Vec::from_iter(left), || {
        let show = |it: &Value| json!([it["id"], it["life"], it["node_condition"]]);
        Vec::from_iter(daemon.machines("pool").iter().map(show))
    });
    let instances = wanted.iter().map(|(it, _)| it["instance_id"].as_str().unwrap().to_owned());
    assert_eq!(world.instances(), BTreeSet::from_iter(instances));
}

#[track_caller]
fn expect_stale(daemon: &Daemon, reason: &str) {
    let stale =
        || daemon.get("/v1/machine-sets/pool").json["machine_set"]["stale"]["reason"].clone();
    until_eq("why the set is stale", reason, || match stale() {
        Value::String(it) if it.contains(reason) => reason.to_owned(),
        other => other.to_string(),
    });
}

/// In one request, so that the node is at no time without the service. It has no check.
fn run_on(consul: &Consul, machine: &Value, service: &str) {
    let meta = json!({ "provider_id": machine["instance_id"] });
    let fields = json!({ "Node": machine["id"], "NodeMeta": meta, "Check": null });
    consul.register_with(service, service, fields);
}

fn stop_on(consul: &Consul, machine: &Value, service: &str) {
    consul.put("/v1/catalog/deregister", json!({ "Node": machine["id"], "ServiceID": service }));
}

#[test]
fn in_consul_any_service_but_an_agent_keeps_a_machine_and_min_replicas_keeps_the_last() {
    let world = World::new();
    let consul = Consul::client(&world);
    let (daemon, [unchecked, failing, idle]) = start(&world, world.config().consul(&consul));
    // Tasks skip a service of this name.
    run_on(&consul, &unchecked, "/web");
    run_on(&consul, &failing, "web");
    consul.register_with(
        "web",
        "web",
        json!({ "Node": failing["id"], "SkipNodeUpdate": true, "Check": { "Status": "critical" } }),
    );
    run_on(&consul, &idle, "nomad-client");
    run_on(&consul, &idle, "Exporter");
    expect_left(&world, &daemon, &[(&unchecked, "joined"), (&failing, "joined")]);

    stop_on(&consul, &unchecked, "/web");
    stop_on(&consul, &failing, "web");
    expect_left(&world, &daemon, &[(&failing, "empty")]);
    run_on(&consul, &failing, "db");
    expect_left(&world, &daemon, &[(&failing, "joined")]);
}

#[test]
fn a_service_that_the_token_cannot_see_never_makes_its_node_look_empty() {
    const NODES: &str = r#"node_prefix "" { policy = "read" }"#;
    const SERVICES: &str = r#"service_prefix "" { policy = "read" }"#;
    const ACL: &str = r#"acl = "read""#;
    const NO_DB: &str = r#"service "db" { policy = "deny" }"#;

    let world = World::new();
    let consul = Consul::client_with(&world, "", "", Some("management-token"));
    until("ACLs are ready", || consul.http.get("/v1/acl/policies").status == 200);
    // Through a role, which is the longest way to a rule.
    let policy = consul.put("/v1/acl/policy", json!({ "Name": "sight" }));
    consul.put("/v1/acl/role", json!({ "Name": "tfsync", "Policies": [{ "Name": "sight" }] }));
    let token = consul.put("/v1/acl/token", json!({ "Roles": [{ "Name": "tfsync" }] }));
    let allow_only = |rules: &[&str]| {
        let path = format!("/v1/acl/policy/{}", policy["ID"].as_str().unwrap());
        consul.put(&path, json!({ "Name": "sight", "Rules": rules.join("\n") }));
        // A change to any node has tfsync look again.
        let meta = json!({ "round": fastrand::u64(..).to_string() });
        consul.register_with("web", "web", json!({ "NodeMeta": meta }));
    };
    allow_only(&[NODES, SERVICES, ACL]);
    let config = world.config().consul_with(&consul, &format!("token = {}", token["SecretID"]));
    let (daemon, [db, web]) = start(&world, config);
    run_on(&consul, &db, "db");
    run_on(&consul, &web, "web");
    let both = [(&db, "joined"), (&web, "joined")];
    expect_left(&world, &daemon, &both);

    for (rules, reason) in [
        (&[NODES, SERVICES, ACL, NO_DB][..], r#"policy "sight" denies some"#),
        (&[NODES, r#"service "web" { policy = "read" }"#, ACL], "may not read them all"),
        (&[SERVICES, ACL], "the token lacks node:read"),
        (&[NODES, SERVICES, NO_DB], r#"a token with `acl = "read"`"#),
    ] {
        allow_only(rules);
        expect_stale(&daemon, reason);
        expect_left(&world, &daemon, &both);
    }

    stop_on(&consul, &web, "web");
    allow_only(&[NODES, SERVICES, ACL]);
    expect_left(&world, &daemon, &[(&db, "joined")]);
}

#[test]
fn in_files_a_service_keeps_a_machine_and_a_broken_file_empties_none() {
    let world = World::new();
    world.list_web(&[]);
    let (daemon, machines) = start(&world, world.config().file_catalog("catalog"));
    let [first, second, idle] = &machines;
    let on = |machine: &Value, name| {
        let node = machine["id"].as_str().unwrap().to_uppercase();
        json!({ "name": name, "node": node, "status": "critical" })
    };
    world.list_services(json!([on(first, "web"), on(second, "web"), on(idle, "exporter")]));
    let node =
        |it: &Value| json!({ "name": it["id"], "meta": { "provider_id": it["instance_id"] } });
    let nodes = json!({ "nodes": Value::from_iter(machines.iter().map(node)) });
    world.write("catalog/nodes.json", nodes.to_string());
    let both = [(first, "joined"), (second, "joined")];
    expect_left(&world, &daemon, &both);

    world.write("catalog/services.json", r#"{"services": ["#);
    expect_stale(&daemon, "services.json");
    expect_left(&world, &daemon, &both);

    world.list_services(json!([]));
    expect_left(&world, &daemon, &[(second, "empty")]);
}

#[cfg(all(feature = "kubernetes", feature = "slow-tests"))]
#[test]
fn in_kubernetes_a_pod_keeps_a_machine_unless_it_has_ended_or_comes_with_the_node() {
    use crate::support::{Kubernetes, Reply};

    const PODS: &str = "api/v1/namespaces/kube-public/pods";
    let world = World::new();
    let cluster = Kubernetes::start(&world);
    let catalog = "catalog \"kubernetes\" {\n  kubeconfig = \"kubeconfig\"\n}";
    let (daemon, machines) = start(&world, world.config().text(catalog));
    let [web, job, idle] = &machines;

    // No controller runs that would make it.
    let account = json!({ "metadata": { "name": "default" } });
    cluster.put("api/v1/namespaces/kube-public/serviceaccounts", account);
    let pod = |machine: &Value, metadata: Value| {
        let containers = json!([{ "name": "main", "image": "none" }]);
        let spec = json!({ "nodeName": machine["id"], "containers": containers });
        cluster.put(PODS, json!({ "metadata": metadata, "spec": spec }));
    };
    let owned = |name: &str, kind: &str| {
        let owner = json!({
            "apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true,
        });
        json!({ "name": name, "ownerReferences": [owner] })
    };
    pod(web, owned("web", "ReplicaSet"));
    pod(job, json!({ "name": "job" }));
    pod(idle, owned("logs", "DaemonSet"));
    pod(idle, json!({ "name": "static", "annotations": { "kubernetes.io/config.mirror": "1f" } }));
    // With no kubelet, it stays as a terminating pod.
    cluster.delete(&format!("{PODS}/web"));
    for machine in &machines {
        let spec = json!({ "providerID": machine["instance_id"] });
        cluster.put("api/v1/nodes", json!({ "metadata": { "name": machine["id"] }, "spec": spec }));
    }
    expect_left(&world, &daemon, &[(web, "joined"), (job, "joined")]);

    let request = cluster.request("PATCH", &format!("{PODS}/job/status"));
    let request = request.header("Content-Type", "application/merge-patch+json");
    Reply::to(request.body(r#"{"status": {"phase": "Succeeded"}}"#)).expect(200);
    expect_left(&world, &daemon, &[(web, "joined")]);

    cluster.delete(&format!("{PODS}/web?gracePeriodSeconds=0"));
    expect_left(&world, &daemon, &[(web, "empty")]);
}
