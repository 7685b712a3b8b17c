//! What is particular to Nomad as a catalog. `conformance` has what it shares with the others.

use std::net::SocketAddr;

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::conformance::{expect_addresses, expect_fresh, expect_stale};
use crate::support::{Fault, Nomad, Relay, TaskText, World, task, until, until_eq, until_some};

const A: &str = "192.0.2.1";
const B: &str = "192.0.2.2";

fn web(name: &str, options: &str) -> TaskText {
    task(name).condition("services", &format!("names = [\"web\"]\n{options}"))
}

#[test]
fn instances_arrive_by_namespace_and_datacenter_and_over_tls() {
    let world = World::new();
    let nomad = Nomad::start(&world);
    nomad.create_namespace("team");
    let one = nomad.run("default", "web", A);
    nomad.run("team", "web", B);
    let text = |field: &str| one[field].as_str().unwrap();
    let names = |name, datacenter: &str| {
        let options = format!("regexp = \".*\"\ndatacenter = {datacenter:?}");
        task(name).condition("catalog-services", &options)
    };
    world
        .config()
        .text(Nomad::block(nomad.port(), ""))
        .task(web("plain", ""))
        .task(web("all", "namespace = \"*\"\ndatacenter = \"dc1\""))
        .task(names("here", "dc1"))
        .task(names("elsewhere", "dc2"))
        .write();
    world.run(&["run"]).succeeds();
    let expected = json!({ format!("{}.{}.default.dc1@nomad", text("ID"), text("NodeID")): {
        "id": one["ID"], "name": "web", "kind": "", "namespace": "default", "status": "passing",
        "address": A, "port": one["Port"], "tags": ["blue", "v1"],
        "meta": { "alloc_id": one["AllocID"], "job_id": one["JobID"] },
        "node": one["NodeID"], "node_id": one["NodeID"], "node_address": "",
        "node_datacenter": "dc1", "node_tagged_addresses": {}, "node_meta": {},
        "cts_user_defined_meta": {},
    }});
    assert_eq!(world.seen("plain")["services"], expected);
    expect_addresses(&world, "all", &[A, B]);
    assert_eq!(world.seen("here")["catalog_services"], json!({ "web": ["blue", "v1"] }));
    assert_eq!(world.seen("elsewhere")["catalog_services"], json!({}));

    // Another deployment begins here, or its task would look like one of these renamed.
    world.remove("sync-tasks");
    let run = |block: String| {
        world.config().text(block).task(task("lb")).write();
        world.run(&["run"])
    };
    run(Nomad::block(nomad.port(), r#"namespace = "taem""#)).fails().says("no namespace");
    run(Nomad::block(nomad.port(), r#"region = "mars""#)).fails().says("No path to region");

    write_certificates(&world);
    nomad.switch_to_tls(
        "verify_https_client = true\n\
         ca_file = \"ca.pem\"\ncert_file = \"server.pem\"\nkey_file = \"server.key\"",
    );
    world.set_env("NOMAD_ADDR", format!("https://127.0.0.1:{}", nomad.port()));
    world.set_env("NOMAD_NAMESPACE", "team");
    let over_tls = |tls: &[&str]| {
        let tls = tls.join("\n");
        run(format!("catalog \"nomad\" {{\ntls {{\nserver_name = \"server.test\"\n{tls}\n}}\n}}"))
    };
    let (ca, identity) = (r#"ca_cert = "ca.pem""#, "cert = \"client.pem\"\nkey = \"client.key\"");
    over_tls(&[identity]).fails().says("invalid peer certificate");
    over_tls(&[ca]).fails().says("cannot reach Nomad");
    assert_eq!(world.attempts("lb"), 0);
    over_tls(&[ca, identity]).succeeds();
    expect_addresses(&world, "lb", &[B]);
}

fn write_certificates(world: &World) {
    let key = KeyPair::generate().unwrap();
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    world.write("ca.pem", ca.self_signed(&key).unwrap().pem());
    let issuer = Issuer::new(ca, key);
    for name in ["server", "client"] {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([format!("{name}.test")]).unwrap();
        world.write(format!("{name}.pem"), params.signed_by(&key, &issuer).unwrap().pem());
        world.write(format!("{name}.key"), key.serialize_pem());
    }
}

#[test]
fn what_the_token_may_no_longer_read_is_not_taken_to_be_gone() {
    let world = World::new();
    let nomad = Nomad::with_acls(&world);
    nomad.create_namespace("team");
    nomad.run("default", "web", A);
    nomad.run("team", "web", B);
    let allow = |namespaces: &[&str]| {
        let rule = |name| format!("namespace {name:?} {{ capabilities = [\"read-job\"] }}\n");
        let rules: String = namespaces.iter().map(rule).collect();
        nomad.call("POST", "/v1/acl/policy/sync", json!({ "Name": "sync", "Rules": rules }));
    };
    allow(&["other"]);
    let token =
        nomad.call("POST", "/v1/acl/token", json!({ "Type": "client", "Policies": ["sync"] }));
    let [secret, accessor] = ["SecretID", "AccessorID"].map(|key| token[key].as_str().unwrap());
    world.set_env("NOMAD_TOKEN", secret);
    let leak =
        format!("variable \"services\" {{}}\nlocals {{ n = tonumber(\"leak {secret}\") }}\n");
    world.write("leaky/main.tf", leak);
    world
        .config()
        .text(Nomad::block(nomad.port(), ""))
        .task(web("all", r#"namespace = "*""#))
        .task(web("team", r#"namespace = "team""#))
        .task(task("leaky").module("./leaky"))
        .write();
    let daemon = world.start();
    let tasks = ["all", "team"];
    tasks.iter().for_each(|task| expect_stale(&daemon, task, "read-job"));
    assert_eq!(tasks.map(|task| world.attempts(task)), [0, 0]);

    allow(&["default", "team"]);
    expect_addresses(&world, "all", &[A, B]);
    expect_addresses(&world, "team", &[B]);

    allow(&["default"]);
    tasks.iter().for_each(|task| expect_stale(&daemon, task, r#"the namespace "team""#));
    assert_eq!(tasks.map(|task| world.attempts(task)), [1, 1]);

    nomad.stop("team", "web", B);
    allow(&["default", "team"]);
    expect_addresses(&world, "all", &[A]);
    expect_addresses(&world, "team", &[]);
    expect_fresh(&daemon, "all");

    nomad.call("DELETE", &format!("/v1/acl/token/{accessor}"), Value::Null);
    expect_stale(&daemon, "all", "deleted");
    assert_eq!(world.attempts("all"), 2);
    daemon.expect_log("\"leak ");
    assert!(!daemon.log().contains(secret));
}

#[test]
fn a_cluster_without_a_leader_applies_nothing_and_a_lower_index_is_followed() {
    let world = World::new();
    let nomad = Nomad::start(&world);
    (0..50).for_each(|n| nomad.create_namespace(&format!("raises-the-index-{n}")));
    nomad.run("default", "web", A);
    let relay = Relay::start(world.port("relay"), nomad.port());
    world.config().text(Nomad::block(relay.port(), "")).task(task("lb")).write();
    let daemon = world.start();
    expect_addresses(&world, "lb", &[A]);

    // On its way out the agent deregisters its jobs, which would rightly be applied.
    relay.cause(Fault::Refuse);
    drop(nomad);
    world.remove("nomad-data");
    let nomad = Nomad::without_leader(&world);
    relay.heal();
    expect_stale(&daemon, "lb", "Nomad has no leader");

    relay.cause(Fault::Refuse);
    drop(nomad);
    world.remove("nomad-data");
    let nomad = Nomad::start(&world);
    nomad.run("default", "web", B);
    relay.heal();
    expect_addresses(&world, "lb", &[A, B]);
    world.run(&["task", "approve", "-auto-approve", "lb"]).succeeds().says("has lost its data");
    expect_addresses(&world, "lb", &[B]);
    assert_eq!(world.attempts("lb"), 3);
    nomad.run("default", "web", A);
    expect_addresses(&world, "lb", &[A, B]);
}

/// A service with the check `up`, which passes while something listens on the port `port`.
fn checked(world: &World, name: &str, port: &str, seconds: u64) -> Value {
    let second = 1_000_000_000_u64;
    let check =
        json!({ "Name": "up", "Type": "tcp", "Interval": seconds * second, "Timeout": second });
    json!({
        "Name": name, "Provider": "nomad", "Address": "127.0.0.1",
        "PortLabel": world.port(port).to_string(), "Checks": [check],
    })
}

/// It accepts nothing, so its backlog must hold a connection for each check of the test.
fn listen(world: &World, port: &str) -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], world.port(port))).into()).unwrap();
    socket.listen(1024).unwrap();
    socket
}

fn unchecked(name: &str) -> Value {
    json!({ "Name": name, "Provider": "nomad", "Address": A, "PortLabel": "http" })
}

/// Waits until the job's checks have these statuses, in sorted order.
#[track_caller]
fn expect_checks(nomad: &Nomad, job: &str, statuses: &[&str]) {
    until_eq(&format!("the checks of {job}"), json!(statuses), || {
        let all = nomad.http.get(&format!("/v1/job/{job}/allocations")).json;
        let path = format!("/v1/client/allocation/{}/checks", all[0]["ID"].as_str().unwrap_or("-"));
        let results = nomad.http.get(&path).json;
        let results = results.as_object().into_iter().flat_map(|all| all.values());
        let mut statuses = Vec::from_iter(results.map(|it| it["Status"].as_str()));
        statuses.sort();
        json!(statuses)
    });
}

/// The instances of the task's last run as `JOB/SERVICE`, sorted.
fn pool(world: &World, task: &str) -> Value {
    let seen = world.seen(task);
    let Some(instances) = seen["services"].as_object() else { return Value::Null };
    let name =
        |it: &Value| [&it["meta"]["job_id"], &it["name"]].map(|it| it.as_str().unwrap()).join("/");
    let mut all = Vec::from_iter(instances.values().map(name));
    all.sort();
    json!(all)
}

#[track_caller]
fn expect_pool(world: &World, task: &str, sorted: &[&str]) {
    until_eq(&format!("what {task} applied"), json!(sorted), || pool(world, task));
}

#[test]
fn an_instance_is_in_the_pool_while_its_own_checks_pass() {
    let world = World::new();
    let nomad = Nomad::start(&world);
    let everything = |name| task(name).condition("services", r#"regexp = ".*""#);
    world
        .config()
        .text(r#"log_level = "DEBUG""#)
        .text(Nomad::block(nomad.port(), ""))
        .task(everything("lb"))
        .task(
            everything("buffered")
                .with(r#"buffer_period { enabled = true, min = "1h", max = "1h" }"#),
        )
        .write();
    let daemon = world.start();
    expect_pool(&world, "buffered", &[]);

    // Nomad runs a check first after half of its interval, so that of `slow` stays pending.
    let _listener = listen(&world, "slow");
    nomad.submit("default", "slow", json!({ "Services": [checked(&world, "web", "slow", 3600)] }));
    // Nomad runs the check of `web` and `alias` once, and leaves the variable in a task's result.
    let mut fields = json!({
        "Services": [checked(&world, "web", "web", 1), checked(&world, "alias", "web", 1), unchecked("plain")],
        "Tasks": [Nomad::task()],
    });
    fields["Tasks"][0]["Services"] = json!([checked(&world, "${NOMAD_TASK_NAME}-api", "api", 1)]);
    // A task's service cannot name its port by number.
    fields["Tasks"][0]["Services"][0]["PortLabel"] = json!("api");
    let ports = json!([{ "Label": "api", "Value": world.port("api") }]);
    fields["Networks"] = json!([{ "DynamicPorts": [{ "Label": "http" }], "ReservedPorts": ports }]);
    nomad.submit("default", "j", fields);
    expect_checks(&nomad, "slow", &["pending"]);
    expect_checks(&nomad, "j", &["failure", "failure"]);
    expect_pool(&world, "lb", &["j/plain"]);
    daemon.expect_log("its status is critical (checks: up)");
    daemon.expect_log("its status is critical (checks: up (pending))");
    assert!(world.history("lb").iter().all(|run| !run.to_string().contains("127.0.0.1")));

    let web = listen(&world, "web");
    expect_pool(&world, "lb", &["j/alias", "j/plain", "j/web"]);
    drop(web);
    expect_checks(&nomad, "j", &["failure", "failure"]);
    let _listener = listen(&world, "api");
    expect_checks(&nomad, "j", &["failure", "success"]);
    world
        .run(&["task", "sync", &format!("-http-addr={}", daemon.http.url("")), "buffered"])
        .succeeds();
    assert_eq!(pool(&world, "buffered"), json!(["j/plain", "j/t-api"]));
}

#[test]
fn a_client_that_hangs_changes_nothing_even_over_a_restart_and_stops_nothing_else() {
    let world = World::new();
    let (nomad, far) = Nomad::with_far_client(&world);
    let _listener = listen(&world, "good");
    let submit = |job, datacenter, service| {
        let constraint =
            json!({ "LTarget": "${node.datacenter}", "Operand": "=", "RTarget": datacenter });
        nomad.submit("default", job, json!({ "Services": [service], "Constraints": [constraint] }));
    };
    submit("good", "far", checked(&world, "web", "good", 1));
    submit("bad", "far", checked(&world, "web", "bad", 1));
    submit("near", "dc1", checked(&world, "api", "near", 1));
    expect_checks(&nomad, "good", &["success"]);
    expect_checks(&nomad, "bad", &["failure"]);
    let lb = task("lb").services(&["web", "api"]);
    world.config().text(Nomad::block(nomad.port(), "")).task(lb).write();
    let mut daemon = world.start();
    expect_pool(&world, "lb", &["good/web"]);

    far.freeze(true);
    daemon.expect_log("cannot read checks from Nomad");
    let near = listen(&world, "near");
    expect_pool(&world, "lb", &["good/web", "near/api"]);
    daemon.settle("lb");
    daemon.stop();

    drop(near);
    expect_checks(&nomad, "near", &["failure"]);
    let daemon = world.start();
    expect_pool(&world, "lb", &["good/web"]);
    assert_eq!(daemon.status("lb")["skipped"][0]["field"], "status");
    submit("new", "dc1", unchecked("web"));
    expect_pool(&world, "lb", &["good/web", "new/web"]);

    let _listener = listen(&world, "bad");
    far.freeze(false);
    expect_pool(&world, "lb", &["bad/web", "good/web", "new/web"]);
    until("nothing is skipped", || daemon.status("lb")["skipped"][0].is_null());
    assert_eq!(world.runs("lb"), 5);

    // As root, a client leaves mounts behind unless its allocations are collected.
    for job in ["good", "bad"] {
        nomad.call("DELETE", &format!("/v1/job/{job}"), Value::Null);
    }
    until("the far client has no allocations", || {
        far.http.get("/v1/client/gc");
        world.path("far-data/alloc").read_dir().unwrap().next().is_none()
    });
}

#[test]
fn read_job_is_enough_for_checks_and_a_token_without_it_keeps_its_pool() {
    let world = World::new();
    let nomad = Nomad::with_acls(&world);
    // A workload's identity may list services without any policy.
    let mut with_identity = Nomad::task();
    with_identity["Identity"] = json!({ "Name": "default", "Env": true });
    let script = format!("echo $NOMAD_TOKEN >{}; exec sleep 600", world.path("identity").display());
    with_identity["Config"] = json!({ "command": "/bin/sh", "args": ["-c", script] });
    nomad.submit("default", "holder", json!({ "Tasks": [with_identity] }));
    nomad.submit("default", "bad", json!({ "Services": [checked(&world, "web", "bad", 1)] }));
    nomad.run("default", "web", A);
    expect_checks(&nomad, "bad", &["failure"]);
    let identity = until_some("the task has written its token", || {
        Some(std::fs::read_to_string(world.path("identity")).ok()?.strip_suffix('\n')?.to_owned())
    });
    world.config().text(Nomad::block(nomad.port(), "")).task(task("lb")).write();
    world.set_env("NOMAD_TOKEN", identity);
    world.run(&["run"]).succeeds().says("may not read checks");
    expect_addresses(&world, "lb", &["127.0.0.1", A]);

    let rules = r#"namespace "default" { capabilities = ["read-job"] }"#;
    let job = json!({ "Namespace": "default", "JobID": "holder" });
    nomad.call(
        "POST",
        "/v1/acl/policy/sync",
        json!({ "Name": "sync", "Rules": rules, "JobACL": job }),
    );
    world.run(&["run"]).succeeds();
    expect_addresses(&world, "lb", &[A]);
}
