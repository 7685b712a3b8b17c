//! Slips that must neither destroy a machine nor make one twice.

use serde_json::{Value, json};

use crate::support::{Consul, Daemon, World, machine_set, until, until_some};

fn world() -> World {
    let world = World::new();
    world.write_machine_module("vm");
    world.list_web(&[]);
    world
}

fn write(world: &World, replicas: usize) {
    let set = machine_set("w", replicas, "catalog = []\nretry { max = \"1s\" }");
    world.config().file_catalog("catalog").text(set).write();
}

/// Nothing shows that a set has decided to do nothing, so it is given one more machine. Checks that
/// the old ones are still there, and that none was ever destroyed.
#[track_caller]
fn grows_by_one(world: &World, daemon: &Daemon, before: &[Value]) -> Vec<Value> {
    write(world, before.len() + 1);
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
    let after = daemon.expect_machines("w", before.len() + 1);
    assert!(before.iter().all(|old| after.iter().any(|it| it["id"] == old["id"])), "{after:?}");
    assert_eq!((world.instances().len(), world.read("destroyed")), (after.len(), String::new()));
    after
}

fn hold(daemon: &Daemon) -> Value {
    until_some("the set is held", || {
        Some(daemon.get("/v1/machine-sets").json["machine_sets"][0]["hold"].take())
            .filter(Value::is_object)
    })
}

#[test]
fn a_module_that_writes_beside_itself_replaces_nothing_but_an_edit_of_a_template_does() {
    let world = world();
    world.write("vm/boot.tpl", "1");
    world.write("vm/last-build", "none");
    let image = r#"resource "terraform_data" "image" {
        provisioner "local-exec" {
          command = "cd ${path.module}; echo ${var.machine.nonce} | tee last-build >${var.machine.nonce}.iso"
        }
    }"#;
    world.write("vm/image.tf", image);
    write(&world, 2);
    let mut daemon = world.start();
    let machines = grows_by_one(&world, &daemon, &daemon.expect_machines("w", 2));
    assert_eq!(daemon.stop(), 0);
    // As in a cluster member's fresh directory, or a checkout that has been moved.
    world.remove("sync-tasks/.modules");
    let daemon = world.start();
    grows_by_one(&world, &daemon, &machines);

    world.write("vm/boot.tpl", "2");
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
    until("a machine is replaced", || !world.read("destroyed").is_empty());
}

#[test]
fn a_module_that_is_away_at_a_reload_in_whole_or_in_part_replaces_nothing() {
    let world = world();
    world.write("vm/versions.tf", "terraform {}\n");
    write(&world, 1);
    let daemon = world.start();
    let mut machines = daemon.expect_machines("w", 1);
    for (away, has_successor) in [("vm", false), ("vm/main.tf", true)] {
        std::fs::rename(world.path(away), world.path("aside")).unwrap();
        daemon.call("POST", "/v1/reload", Value::Null).expect(200);
        if has_successor {
            until("the successor fails", || {
                daemon.machines("w").iter().any(|it| it["failed"] == true)
            });
        }
        std::fs::rename(world.path("aside"), world.path(away)).unwrap();
        daemon.expect_machines("w", machines.len());
        machines = grows_by_one(&world, &daemon, &machines);
    }
}

#[test]
fn a_module_that_is_mended_while_its_machines_retry_replaces_nothing() {
    let world = world();
    world.write("vm/typo.tf", "resource {");
    write(&world, 2);
    let daemon = world.start();
    until("both fail", || {
        daemon.machines("w").iter().filter(|it| it["failed"] == true).count() == 2
    });
    let failed = daemon.machines("w");
    world.remove("vm/typo.tf");
    daemon.expect_machines("w", 2);
    grows_by_one(&world, &daemon, &failed);
}

#[test]
fn a_set_whose_store_is_lost_is_held_until_its_machines_are_taken_back() {
    let world = world();
    let consul = Consul::start(&world);
    let write = |replicas| {
        let set = machine_set("w", replicas, "catalog = []");
        world.config().consul(&consul).text(set).task(crate::support::task("lb")).write();
    };
    write(2);
    let mut daemon = world.start();
    let identities = |daemon: &Daemon| {
        let mut all = Vec::from_iter(
            daemon
                .expect_machines("w", 2)
                .iter()
                .map(|it| format!("{} {} {}", it["id"], it["nonce"], it["instance_id"])),
        );
        all.sort();
        all
    };
    let before = identities(&daemon);
    for is_truncated in [true, false] {
        assert_eq!(daemon.stop(), 0);
        if is_truncated {
            drop(world.write("sync-tasks/tfsync.db", ""))
        } else {
            world.remove("sync-tasks")
        }
        world.run(&["inspect", "-detailed-exitcode"]).exits(3).says("2 states with resources");
        daemon = world.start();
        let hold = hold(&daemon);
        daemon.settle("lb");
        assert_eq!(world.instances().len(), 2);
        daemon.call("POST", "/v1/machine-sets/w/approve", json!({ "id": hold["id"] })).expect(200);
        assert_eq!(identities(&daemon), before);
    }
    write(0);
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
    daemon.expect_machines("w", 0);
    assert!(world.instances().is_empty());
}

#[test]
fn a_machine_whose_node_the_token_cannot_see_is_kept_until_the_token_can_tell() {
    let world = world();
    let rules = |nodes: &str| {
        format!(
            "key_prefix \"\" {{ policy = \"write\" }}\nsession_prefix \"\" {{ policy = \"write\" }}\n{nodes} {{ policy = \"read\" }}"
        )
    };
    let (consul, token) = Consul::for_cluster_with_token(&world, &rules("node \"seen\""));
    consul.put("/v1/catalog/register", json!({ "Node": "seen", "Address": "127.0.0.9" }));
    let set = machine_set("w", 1, r#"join_timeout = "1s""#);
    world.config().consul_with(&consul, &format!("token = {token:?}")).text(set).write();
    let daemon = world.start();
    let machine = daemon.expect_machines("w", 1).remove(0);
    until("it has been spared twice", || daemon.log().matches("may only be hidden").count() > 1);
    assert!(daemon.machines("w")[0]["message"].as_str().unwrap().contains("lacks node:read"));
    assert_eq!(world.read("destroyed"), "");

    let policies = consul.http.get("/v1/acl/policies").expect(200);
    let policy = policies.as_array().unwrap().iter().find(|it| it["Name"] == "member").unwrap();
    let path = format!("/v1/acl/policy/{}", policy["ID"].as_str().unwrap());
    consul.put(&path, json!({ "Name": "member", "Rules": rules("node_prefix \"\"") }));
    until("it is retired", || {
        world.read("destroyed").contains(machine["instance_id"].as_str().unwrap())
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_machine_whose_terraform_was_killed_stays_listed_while_its_instance_may_live() {
    use rustix::process::{Pid, kill_process_group};

    use crate::support::{Signal, proc};

    let world = world();
    world.write("gate", "");
    write(&world, 1);
    let daemon = world.start();
    until("the instance exists", || !world.instances().is_empty());
    world.write("broken", "");
    let terraform = proc::children(daemon.process.id())[0];
    kill_process_group(Pid::from_raw(terraform.cast_signed()).unwrap(), Signal::KILL).unwrap();
    world.remove("gate");
    daemon.call("PATCH", "/v1/machine-sets/w", json!({ "replicas": 0 })).expect(200);
    let message = || daemon.machines("w")[0]["message"].to_string();
    until("it stays, and says why", || {
        message().contains("may exist that Terraform does not know")
    });

    world.remove("broken");
    daemon.expect_machines("w", 0);
    assert!(world.instances().is_empty());
}

#[test]
fn a_store_from_an_older_backup_holds_the_set_until_its_later_machines_are_taken_back() {
    let world = world();
    write(&world, 1);
    world.run(&["run"]).succeeds();
    std::fs::copy(world.path("sync-tasks/tfsync.db"), world.path("backup.db")).unwrap();
    write(&world, 2);
    world.run(&["run"]).succeeds();
    std::fs::copy(world.path("backup.db"), world.path("sync-tasks/tfsync.db")).unwrap();
    let daemon = world.start();
    let id = json!({ "id": hold(&daemon)["id"] });
    daemon.call("POST", "/v1/machine-sets/w/approve", id).expect(200);
    grows_by_one(&world, &daemon, &daemon.expect_machines("w", 2));
}

#[test]
fn a_machine_is_not_destroyed_while_its_resources_are_away_from_the_module() {
    let world = world();
    write(&world, 2);
    let daemon = world.start();
    daemon.expect_machines("w", 2);
    let whole = world.read("vm/main.tf");
    world.write("vm/main.tf", whole.split_once("resource \"").unwrap().0);
    daemon.call("PATCH", "/v1/machine-sets/w", json!({ "replicas": 1 })).expect(200);
    until("the destroy is refused", || {
        json!(daemon.machines("w")).to_string().contains("files back")
    });
    world.write("vm/main.tf", whole);
    daemon.expect_machines("w", 1);
    assert_eq!(world.instances().len(), 1);
}
