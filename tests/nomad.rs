//! What is particular to Nomad as a catalog. `conformance` has what it shares with the others.

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};

use crate::conformance::{expect_addresses, expect_fresh, expect_stale};
use crate::support::{Fault, Nomad, Relay, TaskText, World, task, until};

const A: &str = "192.0.2.1";
const B: &str = "192.0.2.2";

fn web(name: &str, options: &str) -> TaskText {
    task(name).condition("services", &format!("names = [\"web\"]\n{options}"))
}

#[test]
fn instances_arrive_whatever_their_checks_by_namespace_and_datacenter_and_over_tls() {
    let world = World::new();
    let nomad = Nomad::start(&world);
    nomad.create_namespace("team");
    // Nothing listens on the job's port.
    let second = 1_000_000_000;
    let check = json!([{ "Type": "tcp", "Interval": second, "Timeout": second }]);
    let one = nomad.run_with("default", "web", "127.0.0.1", check);
    nomad.run("team", "web", B);
    let text = |field: &str| one[field].as_str().unwrap();
    until("the check has failed", || {
        let path = format!("/v1/client/allocation/{}/checks", text("AllocID"));
        nomad.http.get(&path).text.contains("failure")
    });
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
        "address": "127.0.0.1", "port": one["Port"], "tags": ["blue", "v1"],
        "meta": { "alloc_id": one["AllocID"], "job_id": one["JobID"] },
        "node": one["NodeID"], "node_id": one["NodeID"], "node_address": "",
        "node_datacenter": "dc1", "node_tagged_addresses": {}, "node_meta": {},
        "cts_user_defined_meta": {},
    }});
    assert_eq!(world.seen("plain")["services"], expected);
    expect_addresses(&world, "all", &["127.0.0.1", B]);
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
    expect_addresses(&world, "lb", &[B]);
    assert_eq!(world.attempts("lb"), 2);
    nomad.run("default", "web", A);
    expect_addresses(&world, "lb", &[A, B]);
}
