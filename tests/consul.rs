//! Consul as a catalog, through a client agent: what a module is given, and what runs it.

mod acls;
mod connection;

use serde_json::{Value, json};

use crate::support::{Config, Consul, TaskText, World, task, until_eq};

/// State is local, so that it is not subject to the faults that these tests cause.
fn config(world: &World) -> Config<'_> {
    world.config().driver(r#"backend "local" {}"#)
}

fn by_regexp(name: &str, regexp: &str) -> TaskText {
    task(name).condition("services", &format!("regexp = {regexp:?}"))
}

fn by_key(name: &str, path: &str, recurse: bool) -> TaskText {
    task(name).condition("consul-kv", &format!("path = {path:?}\nrecurse = {recurse}"))
}

#[track_caller]
fn expect_variable(world: &World, task: &str, variable: &str, value: Value) {
    until_eq(&format!("{variable} of {task}"), value, || world.seen(task)[variable].clone());
}

#[test]
fn a_module_gets_every_attribute_of_an_instance() {
    let world = World::new();
    let consul = Consul::client(&world);
    let node_id = "11111111-2222-3333-4444-555555555555";
    let full = json!({
        "Node": "n2", "ID": node_id, "Address": "192.0.2.2",
        "TaggedAddresses": { "wan": "198.51.100.2" }, "NodeMeta": { "rack": "r1" },
        "Service": {
            "Address": "192.0.2.9", "Port": 8080, "Tags": ["b", "a", "B", "a"], "Meta": { "v": "1" },
        },
    });
    consul.register_with("web", "full", full);
    let bare = json!({ "Service": { "Port": 0 }, "Check": null });
    consul.register_with("odd name?#%", "bare", bare);
    config(&world).consul(&consul).task(task("lb").services(&["web", "odd name?#%"])).write();

    world.run(&["run"]).succeeds();
    let expected = json!({
        "full.n2.dc1": {
            "id": "full", "name": "web", "kind": "", "namespace": "", "status": "passing",
            "address": "192.0.2.9", "port": 8080, "tags": ["B", "a", "a", "b"], "meta": { "v": "1" },
            "node": "n2", "node_id": node_id, "node_address": "192.0.2.2", "node_datacenter": "dc1",
            "node_tagged_addresses": { "wan": "198.51.100.2" }, "node_meta": { "rack": "r1" },
            "cts_user_defined_meta": {},
        },
        "bare.n1.dc1": {
            "id": "bare", "name": "odd name?#%", "kind": "", "namespace": "", "status": "passing",
            "address": "192.0.2.1", "port": 0, "tags": [], "meta": {},
            "node": "n1", "node_id": "", "node_address": "192.0.2.1", "node_datacenter": "dc1",
            "node_tagged_addresses": {}, "node_meta": {}, "cts_user_defined_meta": {},
        },
    });
    assert_eq!(world.seen("lb")["services"], expected);
}

#[test]
fn only_passing_instances_arrive_unless_the_filter_speaks_of_status() {
    let world = World::new();
    let consul = Consul::client(&world);
    let statuses = ["passing", "warning", "critical"];
    for status in statuses {
        let fields = json!({ "Service": { "Tags": ["v1"] }, "Check": { "Status": status } });
        consul.register_with("web", status, fields);
    }
    let check = json!({ "CheckID": "_service_maintenance:maintenance", "Status": "critical" });
    consul.register_with("web", "maintenance", json!({ "Check": check }));
    consul.register_with("web", "untagged", json!({}));
    let filtered = |name, select, filter: &str| {
        task(name).condition("services", &format!("{select}\nfilter = {filter:?}"))
    };
    config(&world)
        .consul(&consul)
        .task(filtered("tagged", r#"names = ["web"]"#, "v1 in Service.Tags"))
        .task(filtered("any", r#"regexp = "^web$""#, r#"Checks.Status != "none""#))
        .write();

    world.run(&["run"]).succeeds();
    world.expect("tagged", &["passing"]);
    let any = &world.seen("any")["services"];
    for status in statuses.into_iter().chain(["maintenance"]) {
        assert_eq!(any[format!("{status}.n1.dc1")]["status"], status);
    }
}

#[test]
fn a_filter_that_consul_refuses_fails_the_task_and_is_named() {
    let world = World::new();
    let consul = Consul::client(&world);
    let lb = task("lb").condition("services", "names = [\"web\"]\nfilter = \"Nonsense == 1\"");
    config(&world).consul(&consul).task(lb).write();
    world.run(&["run"]).fails().says("Nonsense == 1").says(r#"Selector "Nonsense" is not valid"#);
    assert_eq!(world.attempts("lb"), 0);
}

#[test]
fn a_regexp_follows_health_and_services_that_come_and_go() {
    let world = World::new();
    let consul = Consul::client(&world);
    consul.register("web-a", "a");
    consul.register("db", "db");
    config(&world).consul(&consul).task(by_regexp("lb", "^web-")).write();
    let _daemon = world.start();
    world.expect("lb", &["a"]);

    consul.register("web-b", "b");
    world.expect("lb", &["a", "b"]);
    consul.set_health("a", "critical");
    world.expect("lb", &["b"]);
    consul.deregister("b");
    world.expect("lb", &[]);
}

#[test]
fn a_change_that_the_module_cannot_see_runs_nothing() {
    let world = World::new();
    let consul = Consul::client(&world);
    consul.register("web", "a");
    config(&world).consul(&consul).task(task("lb")).write();
    let daemon = world.start();
    world.expect("lb", &["a"]);
    daemon.settle("lb");

    consul.register_with("web", "a", json!({ "Check": { "Output": "200 OK in 3 ms" } }));
    let weights = json!({ "Service": { "Weights": { "Passing": 7, "Warning": 1 } } });
    consul.register_with("web", "a", weights);
    consul.register("web", "b");
    world.expect("lb", &["a", "b"]);
    daemon.settle("lb");
    assert_eq!(daemon.status("lb")["events"].as_array().unwrap().len(), 2);
}

#[test]
fn catalog_services_gives_matching_names_with_their_tags_whatever_their_health() {
    let world = World::new();
    let consul = Consul::client(&world);
    let register = |service, id, tags: &[&str]| {
        let fields = json!({
            "Node": "n2", "NodeMeta": { "zone": "a&b" },
            "Service": { "Tags": tags }, "Check": { "Status": "critical" },
        });
        consul.register_with(service, id, fields);
    };
    register("web", "web-1", &["z", "m"]);
    register("web", "web-2", &["m", "a"]);
    register("db", "db", &[]);
    consul.register("web-elsewhere", "other");
    let condition = "regexp = \"^web\"\nnode_meta = { zone = \"a&b\" }";
    config(&world).consul(&consul).task(task("t").condition("catalog-services", condition)).write();
    let _daemon = world.start();
    expect_variable(&world, "t", "catalog_services", json!({ "web": ["a", "m", "z"] }));

    register("web2", "web2", &[]);
    expect_variable(&world, "t", "catalog_services", json!({ "web": ["a", "m", "z"], "web2": [] }));
}

#[test]
fn keys_arrive_singly_or_by_prefix_and_a_missing_one_is_empty() {
    let world = World::new();
    let consul = Consul::client(&world);
    for (key, value) in [("d/", ""), ("d/a", "1"), ("dx", "2"), ("e", "3")] {
        consul.put_kv(key, value);
    }
    config(&world)
        .consul(&consul)
        .task(by_key("tree", "/d", true))
        .task(by_key("one", "a b/?#%41+é", false))
        .write();
    let _daemon = world.start();
    expect_variable(&world, "tree", "consul_kv", json!({ "d/": "", "d/a": "1", "dx": "2" }));
    expect_variable(&world, "one", "consul_kv", json!({}));

    consul.put_kv("a%20b/%3F%23%2541%2B%C3%A9", "{\"a\": \"${b}\"}\n");
    consul.delete_kv("d/a");
    expect_variable(&world, "one", "consul_kv", json!({ "a b/?#%41+é": "{\"a\": \"${b}\"}\n" }));
    expect_variable(&world, "tree", "consul_kv", json!({ "d/": "", "dx": "2" }));
}

#[test]
fn a_restart_with_a_lower_index_is_ridden_out_and_logged_once() {
    let world = World::new();
    let mut consul = Consul::client(&world);
    (0..100).for_each(|n| consul.put_kv("raises-the-index", n.to_string()));
    consul.register("web", "before");
    config(&world).consul(&consul).task(task("lb").services(&["web", "api", "db"])).write();
    let daemon = world.start();
    world.expect("lb", &["before"]);
    daemon.settle("lb");

    consul.stop();
    daemon.expect_log("the catalog is lost");
    assert_eq!(world.attempts("lb"), 1);
    consul.restart();
    consul.register("web", "after");
    world.expect("lb", &["after", "before"]);
    daemon.expect_log("the catalog is back");
    for line in ["the catalog is lost", "the catalog is back"] {
        assert_eq!(daemon.log().matches(line).count(), 1, "{line}");
    }
}

#[test]
fn more_services_than_connections_are_all_followed() {
    let world = World::new();
    let consul = Consul::client(&world);
    let names: Vec<String> = (0..300).map(|n| format!("s{n}")).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    names.iter().for_each(|name| consul.register(name, name));
    config(&world).consul(&consul).task(task("lb").services(&names)).write();
    let daemon = world.start();
    world.expect("lb", &names);

    // Whichever services have a blocking query of their own, a hundred others do not.
    names[200..].iter().for_each(|id| consul.set_health(id, "warning"));
    world.expect("lb", &names[..200]);
    names[100..200].iter().for_each(|id| consul.deregister(id));
    world.expect("lb", &names[..100]);
    let check = json!({ "CheckID": "disk", "Name": "disk", "Status": "critical" });
    let node = json!({ "Node": "n1", "Address": "192.0.2.1", "Check": check });
    consul.put("/v1/catalog/register", node);
    world.expect("lb", &[]);
    assert!(!daemon.log().contains("the catalog is lost"));
}
