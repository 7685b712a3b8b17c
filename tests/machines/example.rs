//! `examples/machines` as it is shipped, but for its ports and times. Its agents are real.
//!
//! An agent takes its address from a random nonce, so it shares its ports with no other test.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::examples::copy_of;
use crate::support::{Consul, Daemon, Outcome, Signal, World, proc, tools, until, until_eq};

const CONFIG: &str = "machines/tfsync.hcl";

/// Notes each agent, and kills its process group when the test lets go of `tether`. The agents
/// leave tfsync's session, so nothing else would end them when the test fails or is killed.
const CONSUL: &str = r#"
[ "$1" = agent ] && echo $$ >>"$world/agents" && { (flock -s "$world/tether" true; kill -KILL 0) & }"#;
/// A provision asks its agent whether it has joined, so this holds it after the agent has started.
const CURL: &str = r#"flock -s "$world/gate" true"#;

/// Puts a script on `PATH` that runs `first`, and then the real program.
fn wrap(world: &World, real: &Path, first: &str) {
    let script = format!("#!/bin/sh\nworld={:?}\n{first}\nexec {real:?} \"$@\"\n", world.dir());
    let path = world.write(world.path("bin").join(real.file_name().unwrap()), script);
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

fn hold(world: &World, name: &str) -> File {
    let file = File::create(world.path(name)).unwrap();
    file.lock().unwrap();
    file
}

#[track_caller]
fn edit(world: &World, old: &str, new: &str) {
    let text = world.read(CONFIG);
    assert_eq!(text.matches(old).count(), 1, "{old:?} in {CONFIG}");
    world.write(CONFIG, text.replace(old, new));
}

fn start(world: &World) -> Daemon {
    world.launch_through(&["env", "--chdir=machines"], "tfsync.hcl", &[])
}

#[track_caller]
fn reload_with(world: &World, daemon: &Daemon, old: &str, new: &str) {
    edit(world, old, new);
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
}

#[track_caller]
fn scale(daemon: &Daemon, replicas: usize) {
    daemon.call("PATCH", "/v1/machine-sets/web", json!({ "replicas": replicas })).expect(200);
}

/// The process id of every agent that has ever been started.
fn started(world: &World) -> Vec<u32> {
    world.read("agents").lines().map(|line| line.parse().unwrap()).collect()
}

/// The names of the nodes that have a provider id.
fn nodes(consul: &Consul) -> BTreeSet<String> {
    let nodes = consul.http.get("/v1/catalog/nodes").json;
    let nodes = nodes.as_array().unwrap().iter().filter(|it| it["Meta"]["provider_id"].is_string());
    nodes.map(|node| node["Node"].as_str().unwrap().to_owned()).collect()
}

fn ids(machines: &[Value]) -> BTreeSet<String> {
    machines.iter().map(|machine| machine["id"].as_str().unwrap().to_owned()).collect()
}

fn address(machine: &Value) -> String {
    format!("{}:8500", machine["hardware"]["address"].as_str().unwrap())
}

/// Waits until the machines, their reports, the agents, the catalog and HAProxy's file all agree.
#[track_caller]
fn expect_in_step(world: &World, consul: &Consul, daemon: &Daemon, count: usize) -> Vec<Value> {
    let machines = daemon.expect_machines("web", count);
    until_eq("each machine", vec![json!(["ready", "joined"]); count], || {
        let show = |it: &Value| json!([it["status"], it["node_condition"]]);
        Vec::from_iter(daemon.machines("web").iter().map(show))
    });
    until_eq("the catalog", ids(&machines), || nodes(consul));
    until_eq("the backend", BTreeSet::from_iter(machines.iter().map(address)), || {
        let backends = world.read("machines/out/backends.cfg");
        let servers = backends.lines().filter_map(|line| line.trim().strip_prefix("server "));
        BTreeSet::from_iter(servers.map(|line| line.split(' ').nth(1).unwrap().to_owned()))
    });
    let running = started(world).into_iter().filter(|it| proc::status(*it, "VmRSS:").is_some());
    assert_eq!(running.count(), count, "running agents");
    machines
}

/// Waits for a hold that has this under `key`.
fn approve(daemon: &Daemon, key: &str, expected: Value) {
    let hold = || daemon.get("/v1/machine-sets/web").json["machine_set"]["hold"].take();
    until_eq("the hold", expected, || hold()[key].take());
    daemon.call("POST", "/v1/machine-sets/web/approve", json!({ "id": hold()["id"] })).expect(200);
}

#[test]
fn the_example_scales_survives_a_kill_in_mid_provision_empties_expires_and_cleans_up() {
    let world = copy_of("machines");
    let consul = Consul::start(&world);
    let _tether = hold(&world, "tether");
    wrap(&world, &tools::CONSUL.path(), CONSUL);
    wrap(&world, &tools::debian("curl", "curl"), CURL);
    let (bin, terraform) = (world.path("bin"), tools::TERRAFORM.dir());
    world.set_env("PATH", format!("{}:{}:/usr/bin:/bin", bin.display(), terraform.display()));
    edit(&world, "consul {", &format!("port = {}\nconsul {{", world.port("tfsync.hcl")));
    edit(&world, "127.0.0.1:8500", &consul.address());
    edit(&world, ":8301", &format!(":{}", world.port("consul-serf")));
    edit(&world, r#"ttl = "5m""#, r#"ttl = "1h""#);
    let mut daemon = start(&world);
    let first = expect_in_step(&world, &consul, &daemon, 2);

    // tfsync is killed when the third agent has joined, and Terraform has yet to hear of it.
    let gate = hold(&world, "gate");
    scale(&daemon, 3);
    until("the third agent has joined", || nodes(&consul).len() == 3);
    let third = daemon.machines("web").remove(2);
    assert_eq!(third["status"], "provisioning");
    daemon.signal(Signal::KILL);
    daemon.wait();
    let id = third["id"].as_str().unwrap();
    let state = format!("machines/sync-tasks/machines.d/{id}/terraform.tfstate.d/{id}");
    until("the apply has been cut short", || {
        world.read(format!("{state}/terraform.tfstate")).contains("tainted")
    });
    drop(gate);
    let daemon = start(&world);
    let three = expect_in_step(&world, &consul, &daemon, 3);
    assert_eq!((ids(&three[..2]), started(&world).len()), (ids(&first), 3));

    // The one in the middle, which is neither the oldest nor the newest.
    reload_with(&world, &daemon, r#""20s""#, r#""1s""#);
    let mut deregister = world.command(tools::CONSUL.path());
    deregister.args(["services", "deregister", "-id=web", "-http-addr", &address(&three[1])]);
    Outcome::of(&mut deregister).succeeds();
    let two = expect_in_step(&world, &consul, &daemon, 2);
    assert_eq!((&two[0]["id"], &two[1]["id"]), (&three[0]["id"], &three[2]["id"]));
    reload_with(&world, &daemon, r#"empty_ttl    = "1s""#, r#"empty_ttl = "1h""#);

    // Every machine is past this `ttl`. The guard lets the roll go one step at a time.
    let hurried = r#" ttl = "1s" guard { approval = "always" }"#;
    reload_with(&world, &daemon, r#" ttl = "1h""#, hurried);
    approve(&daemon, "replace", json!([two[0]["id"]]));
    approve(&daemon, "retire", json!([{ "id": two[0]["id"], "reason": "expired" }]));
    until("the oldest is retired", || {
        daemon.machines("web").iter().all(|it| it["id"] != two[0]["id"] || it["life"] != "alive")
    });
    assert_eq!(started(&world).len(), 4);
    reload_with(&world, &daemon, hurried, r#" ttl = "1h""#);
    let renewed = expect_in_step(&world, &consul, &daemon, 2);
    assert_eq!((&renewed[0]["id"], &renewed[1]["replaces"]), (&two[1]["id"], &two[0]["id"]));

    scale(&daemon, 0);
    expect_in_step(&world, &consul, &daemon, 0);
    assert_eq!(fs::read_dir(world.path("machines/out/agents")).unwrap().count(), 0);
    assert_eq!(started(&world).len(), 4);
}
