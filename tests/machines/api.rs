//! Machines in the API, the event stream and the metrics.

use serde_json::{Value, json};

use crate::support::{Daemon, Http, Reply, World, machine_set, until, until_some};

const TOKEN: &str = "the-operator's-token";

fn start(world: &World, sets: &[String]) -> Daemon {
    world.write_machine_module("vm");
    world.list_web(&[]);
    let config = world.config().file_catalog("catalog").text(format!("api_token = {TOKEN:?}"));
    config.text(sets.join("\n")).write();
    let mut daemon = world.start();
    daemon.http = daemon.http.with_header("Authorization", &format!("Bearer {TOKEN}"));
    daemon
}

fn path(machine: &Value, rest: &str) -> String {
    format!("/v1/machines/{}{rest}", machine["id"].as_str().unwrap())
}

#[test]
fn a_machine_has_no_instance_until_it_is_provisioned_and_can_be_removed_or_abandoned() {
    let world = World::new();
    world.write("broken", "");
    let rest = "constraints = { cores = 2 }\n retry { max = \"1s\" }";
    let daemon = start(&world, &[machine_set("s", 1, rest)]);
    daemon.expect_metric(r#"tfsync_machines_failed{set="s"} 1"#);
    let machine = daemon.machines("s").remove(0);
    assert!(machine["message"].as_str().unwrap().contains("no capacity"), "{machine}");
    assert!(daemon.get(&path(&machine, "/instance")).text.contains("is not provisioned"));

    std::fs::remove_file(world.path("broken")).unwrap();
    let machine = daemon.expect_machines("s", 1).remove(0);
    let instance = daemon.get(&path(&machine, "/instance")).expect(200);
    assert_eq!(instance["instance_id"], machine["instance_id"]);
    assert_eq!(instance["hardware"], json!({ "cores": 2 }));
    daemon.expect_metric(r#"tfsync_machine_nodes{set="s",condition="no_node"} 1"#);

    let delete = |query| daemon.call("DELETE", &path(&machine, query), Value::Null);
    delete("?abandon=true").expect(409);
    world.write("stuck", "");
    delete("").expect(202);
    let shown = daemon.get(&path(&machine, "")).expect(200);
    assert_eq!([&shown["machine"]["life"], &shown["machine"]["reason"]], ["dying", "removed"]);
    daemon.expect_metric(r#"tfsync_machines{set="s",life="dying"} 1"#);
    until("it is abandoned between two tries", || delete("?abandon=true").status == 202);
    daemon.get(&path(&machine, "")).expect(404);
    daemon.expect_machines("s", 1);
    assert_eq!(world.instances().len(), 2);
}

#[test]
fn a_password_lets_its_machine_report_and_do_nothing_else() {
    let world = World::new();
    let daemon = start(&world, &[machine_set("s", 2, "")]);
    let [own, other] = daemon.expect_machines("s", 2).try_into().unwrap();
    let password = world.module_inputs(&own)["password"].as_str().unwrap().to_owned();
    let anybody = Http::new(world.port("tfsync.hcl"));
    let machine = anybody.with_header("Authorization", &format!("Bearer {password}"));
    let report = json!({ "status": "error", "message": format!("<disk> {password}") });

    machine.call("PUT", &path(&own, "/status"), report.clone()).expect(200);
    let shown = daemon.machines("s").remove(0);
    assert_eq!([&shown["status"], &shown["message"]], ["error", "<disk> (sensitive)"]);
    assert_eq!(shown["failed"], true);
    let basic = anybody.request("PUT", &path(&own, "/status")).basic_auth("", Some(&password));
    Reply::to(basic.json(&json!({ "status": "up" }))).expect(200);

    for (body, status) in [
        (json!({ "status": "up", "instance_id": own["instance_id"] }), 200),
        (json!({ "status": "up", "instance_id": "another" }), 409),
        (json!({ "status": "two words" }), 400),
        (json!({ "status": "up", "message": "m".repeat(5000) }), 400),
        (json!({ "status": "up", "life": "dead" }), 400),
    ] {
        machine.call("PUT", &path(&own, "/status"), body).expect(status);
    }
    for (client, method, path) in [
        (&machine, "PUT", path(&other, "/status")),
        (&machine, "PUT", "/v1/machines/s-00000000/status".to_owned()),
        (&machine, "GET", path(&own, "")),
        (&machine, "DELETE", path(&own, "")),
        (&machine, "GET", "/v1/tasks".to_owned()),
        (&anybody, "PUT", path(&own, "/status")),
        (&daemon.http, "PUT", path(&own, "/status")),
    ] {
        assert_eq!(client.call(method, &path, report.clone()).status, 401, "{method} {path}");
    }
    assert!(!(daemon.log() + &daemon.get("/v1/machines").text).contains(&password));
}

#[test]
fn lists_and_streams_are_filtered_by_set_host_and_container_type() {
    let world = World::new();
    let metal = machine_set("metal", 1, r#"arguments = { containers = ["lxd"] }"#);
    let daemon = start(&world, &[metal, machine_set("box", 0, r#"host_set = "metal""#)]);
    let host = daemon.expect_machines("metal", 1)[0]["id"].as_str().unwrap().to_owned();
    let filters = ["set=box".to_owned(), format!("host={host}"), "container_type=lxd".to_owned()];
    let streams = filters.each_ref().map(|it| daemon.events(&format!("/v1/events?{it}")));
    let mut of_hosts = daemon.events("/v1/events?set=metal");

    let scale = |set, body| daemon.call("PATCH", &format!("/v1/machine-sets/{set}"), body);
    for body in [json!({}), json!({ "replicas": -1 }), json!({ "replicas": 10_001 })] {
        scale("box", body).expect(400);
    }
    scale("none", json!({ "replicas": 1 })).expect(404);
    assert_eq!(scale("box", json!({ "replicas": 1 })).expect(200)["machine_set"]["replicas"], 1);
    let container = daemon.expect_machines("box", 1).remove(0);
    for filter in &filters {
        let listed = daemon.get(&format!("/v1/machines?{filter}")).expect(200);
        assert_eq!(listed["machines"].as_array().unwrap().len(), 1, "{filter}");
        assert_eq!(listed["machines"][0]["id"], container["id"]);
    }

    scale("box", json!({ "replicas": 0 })).expect(200);
    for mut stream in streams {
        assert_eq!(stream.next().unwrap().0, "ready");
        let mut lives = Vec::new();
        while lives.last().is_none_or(|life| life != "dead") {
            let (kind, machine) = stream.next().unwrap();
            assert_eq!((&*kind, &machine["id"]), ("machine", &container["id"]));
            lives.push(machine["life"].clone());
        }
        lives.dedup();
        assert_eq!(lives, ["alive", "dying", "dead"]);
    }
    scale("metal", json!({ "replicas": 0 })).expect(200);
    assert_eq!(of_hosts.nth(1).unwrap().1["id"], host);

    world.write("catalog/broken.hcl", "service {");
    let reasons =
        until_some("it is not ready", || daemon.get("/v1/ready").json.get("reasons").cloned());
    assert!(reasons.to_string().contains("is stale"), "{reasons}");
}
