//! One member keeps the machines, and any member answers for them.

use serde_json::{Value, json};

use crate::support::{Consul, Http, Signal, World, machine_set, until, until_eq};

const TOKEN: &str = "shared-by-the-members";

#[test]
fn any_member_answers_and_a_survivor_finishes_what_the_first_owner_began() {
    let world = World::new();
    let consul = Consul::for_cluster(&world);
    world.write_machine_module("vm");
    let [a, b] = ["a", "b"].map(|id| {
        let config = world.config().consul(&consul).text(format!("api_token = {TOKEN:?}"));
        config.text(machine_set("s", 1, "retry { max = \"1s\" }")).write_member(id);
        let mut member = world.start_with(&format!("{id}.hcl"), &[]);
        member.http = member.http.with_header("Authorization", &format!("Bearer {TOKEN}"));
        member.expect_machines("s", 1);
        member
    });
    let owner = || b.get("/v1/status/cluster").json["machines_owner"].clone();
    assert_eq!(owner(), "a");
    assert!(!b.get("/metrics").text.contains("tfsync_machines"));

    let first = b.machines("s").remove(0);
    let report = |password: &Value| {
        let bearer = format!("Bearer {}", password.as_str().unwrap());
        let path = format!("/v1/machines/{}/status", first["id"].as_str().unwrap());
        let machine = Http::new(world.port("b.hcl")).with_header("Authorization", &bearer);
        machine.call("PUT", &path, json!({ "status": "up" })).status
    };
    let password = &world.module_inputs(&first)["password"];
    assert_eq!(
        [report(password), report(&json!("0".repeat(64))), report(&json!(TOKEN))],
        [200, 401, 401]
    );

    until_eq("the members", vec!["a".to_owned(), "b".to_owned()], || a.members());
    let mut events = b.events("/v1/events?set=s");
    assert_eq!(events.next().unwrap().0, "ready");
    world.write("gate", "");
    b.call("PATCH", "/v1/machine-sets/s", json!({ "replicas": 2 })).expect(200);
    let (_, second) = events.next().unwrap();
    until("the second instance is being made", || {
        !world.read(format!("vms/vm-{}", second["nonce"].as_str().unwrap())).is_empty()
    });
    assert_eq!(
        world.module_inputs(&second)["api_addresses"],
        json!([a.http.url(""), b.http.url("")])
    );
    a.signal(Signal::KILL);
    std::fs::remove_file(world.path("gate")).unwrap();

    until_eq("the machines' owner", json!("b"), owner);
    let machines = b.expect_machines("s", 2);
    assert_eq!([&machines[0]["id"], &machines[1]["id"]], [&first["id"], &second["id"]]);
    assert_eq!(machines[0]["status"], "up");
    assert_eq!((world.instances().len(), report(password)), (2, 200));
    b.call("PATCH", "/v1/machine-sets/s", json!({ "replicas": 0 })).expect(200);
    b.expect_machines("s", 0);
    assert_eq!(world.instances().len(), 0);
}
