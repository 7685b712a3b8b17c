//! What a released tfsync stored opens whole, and the upgrade changes no infrastructure.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Config, Consul, Daemon, World, until, until_eq};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");
/// How many applies each task has had in the fixtures.
const APPLIES: [(&str, usize); 6] =
    [("plain", 2), ("sink", 2), ("created", 2), ("disabled", 1), ("held", 1), ("waiting", 0)];

fn fixture(name: &str) -> String {
    std::fs::read_to_string(Path::new(FIXTURES).join(name)).unwrap()
}

fn configured(world: &World) -> Config<'_> {
    for file in ["catalog.json", "pool/main.tf", "sink/main.tf", "vm/main.tf"] {
        world.write(file, fixture(file));
    }
    world.config().text(fixture("tasks.hcl"))
}

fn applies(daemon: &Daemon, task: &str) -> usize {
    let runs = daemon.get(&format!("/v1/tasks/{task}/runs")).json["runs"].take();
    runs.as_array().into_iter().flatten().filter(|run| run["result"] == "applied").count()
}

/// `states` gives the text of every Terraform state, which must still be `before`.
fn expect_nothing_lost_or_applied(
    daemon: &Daemon,
    before: &[String],
    states: impl Fn() -> Vec<String>,
) {
    until("every task has had its first run", || daemon.get("/v1/ready").status == 200);
    ["plain", "sink", "created"].into_iter().for_each(|task| daemon.settle(task));
    for machine in daemon.expect_machines("vm", 2) {
        assert!(before.concat().contains(machine["instance_id"].as_str().unwrap()), "{machine}");
    }
    until_eq("the phase of held", "held", || daemon.status("held")["phase"].take());
    assert_eq!(daemon.status("disabled")["enabled"], false);
    assert_eq!(APPLIES.map(|(task, _)| (task, applies(daemon, task))), APPLIES);
    assert_eq!(states(), before);
}

fn expect_everyday_work(world: &World, daemon: &Daemon) {
    let web = |id| json!({ "name": "web", "id": id, "address": "192.0.2.9", "port": 80 });
    let next = world.write("next.json", json!({ "services": [web("w8"), web("w9")] }).to_string());
    std::fs::rename(next, world.path("catalog.json")).unwrap();
    for (task, before) in APPLIES.into_iter().filter(|(task, _)| *task != "disabled") {
        until_eq(&format!("the applies of {task}"), before + 1, || applies(daemon, task));
    }
    daemon.call("PATCH", "/v1/machine-sets/vm", json!({ "replicas": 1 })).expect(200);
    daemon.expect_machines("vm", 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_machines_own_store_of_format_1_is_upgraded() {
    // The digest of an apply covers the task's directory, so this must be the fixture's.
    let world = World::at("/tmp/tfsync-format-1");
    configured(&world).write();
    let files: BTreeMap<String, Value> = serde_json::from_str(&fixture("states.json")).unwrap();
    files.iter().for_each(|(path, state)| _ = world.write(path, state.to_string()));
    let store = rusqlite::Connection::open(world.path("sync-tasks/tfsync.db")).unwrap();
    store.execute_batch(&fixture("store.sql")).unwrap();
    let format = || store.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0)).unwrap();
    let states = || Vec::from_iter(files.keys().map(|path| world.read(path)));
    let before = states();

    world.run(&["inspect", "plain"]).succeeds().says("No changes.");
    assert_eq!(1, format(), "a command that only reads has upgraded the store");

    let daemon = world.start();
    // The check after a start is the run that would apply, if Terraform found a change.
    for task in ["plain", "sink", "created"] {
        let newest = || daemon.get(&format!("/v1/tasks/{task}/runs")).json["runs"][0].take();
        until_eq("the newest run", "check", || newest()["trigger"].take());
    }
    expect_nothing_lost_or_applied(&daemon, &before, states);
    assert!(fixture("store.sql").contains(daemon.status("held")["hold"]["id"].as_str().unwrap()));
    assert_eq!(2, format());
    expect_everyday_work(&world, &daemon);
}

#[test]
fn a_clusters_store_of_format_1_is_upgraded_once_no_older_member_lives() {
    let world = World::new();
    let consul = Consul::for_cluster(&world);
    for entry in serde_json::from_str::<Vec<Value>>(&fixture("consul-kv.json")).unwrap() {
        let value = BASE64_STANDARD.decode(entry["value"].as_str().unwrap()).unwrap();
        consul.put_kv(entry["key"].as_str().unwrap(), value);
    }
    configured(&world).consul(&consul).write_member("a");
    let values =
        |prefix: &str| Vec::from_iter(consul.entries(prefix).into_iter().map(|it| it.value));
    let states = || values("consul-terraform-sync/terraform-env:");
    let (before, stored) = (states(), values(Consul::CLUSTER));

    // This is the key that a member of 838e6a8 holds while it lives.
    let session = consul.put("/v1/session/create", json!({}))["ID"].take();
    let (session, key) =
        (session.as_str().unwrap(), format!("{}/live/members/old", Consul::CLUSTER));
    consul.put(&format!("/v1/kv/{key}?acquire={session}"), json!({ "format": 1, "id": "old" }));
    world.run(&["start", "-config-file=a.hcl"]).exits(11).says("older tfsync are running: \"old\"");
    consul.delete_kv(&key);
    assert_eq!(values(Consul::CLUSTER), stored);

    let daemon = world.start_member("a");
    consul.expect_owners(APPLIES.len(), &["a"]);
    expect_nothing_lost_or_applied(&daemon, &before, states);
    // Format 1 had only the keys of the inputs. Their values and the state's resources are filled in.
    assert_eq!(values(&format!("{}/tasks/objects/plain/", Consul::CLUSTER)).len(), 3);
    expect_everyday_work(&world, &daemon);
}
