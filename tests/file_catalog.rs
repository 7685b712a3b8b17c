//! Tasks on the file catalog, from an edit to an apply.

use serde_json::json;

use crate::support::{World, task, until};

fn web(id: &str) -> String {
    format!("service {{\n  name = \"web\"\n  id = {id:?}\n}}\n")
}

fn world_with_one_task() -> World {
    let world = World::new();
    world.config().file_catalog("catalog").task(task("lb")).write();
    world
}

#[test]
fn every_kind_of_query_is_served_from_files_as_people_save_them() {
    let world = World::new();
    let services = json!({ "Services": [
        { "Name": "web", "ID": "a", "Port": 80, "Tags": ["v1"], "Node": "n" },
        { "Name": "web", "ID": "b", "Status": "critical" },
    ]});
    let utf16 = format!("\u{feff}{services:#}");
    world.write(
        "catalog/web.json",
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let rest = "\u{feff}nodes {\r\n\tname = \"n\"\r\n\taddress = \"192.0.2.1\"\r\n}\r\n\
                kv {\r\n\t\"lb/motd\" = \"a \\\"b\\\" ${c}\"\r\n}\r\n";
    world.write("catalog/rest.hcl", rest);
    let all = task("all")
        .condition("catalog-services", r#"regexp = "^w""#)
        .with(r#"module_input "services" { names = ["web"] }"#)
        .with(r#"module_input "consul-kv" { path = "lb/", recurse = true }"#);
    world.config().file_catalog("catalog").task(all).write();

    world.run(&["run"]).succeeds();
    world.expect("all", &["a"]);
    let seen = world.seen("all");
    assert_eq!(seen["services"]["a.n.dc1"]["address"], "192.0.2.1");
    assert_eq!(seen["catalog_services"], json!({ "web": ["v1"] }));
    assert_eq!(seen["consul_kv"], json!({ "lb/motd": "a \"b\" ${c}" }));
}

#[test]
fn a_half_written_file_is_reported_and_removes_nothing() {
    let world = world_with_one_task();
    world.write("catalog/a.hcl", web("a"));
    let daemon = world.start();
    world.expect("lb", &["a"]);

    world.write("catalog/a.hcl", "\nservice {\n");
    until("the status names the line", || {
        daemon.status("lb")["stale"]["reason"].as_str().is_some_and(|why| why.contains("a.hcl:2"))
    });
    world.write("catalog/b.hcl", web("b"));
    world.expect("lb", &["a", "b"]);
    assert_eq!(world.runs("lb"), 2);

    world.remove("catalog/a.hcl");
    world.expect("lb", &["b"]);
    until("the task is no longer stale", || daemon.status("lb")["stale"].is_null());
}

#[test]
fn run_applies_nothing_from_a_catalog_that_it_cannot_read_in_full() {
    let world = world_with_one_task();
    world.run(&["run"]).fails().says("catalog does not exist");

    world.write("catalog/a.hcl", web("a"));
    world.write("catalog/b.hcl", "service {\n  name = \"web\"\n  prot = 80\n}\n");
    world.run(&["run"]).fails().says("b.hcl:3").says("did you mean `port`?");
    assert_eq!(world.attempts("lb"), 0);
}

#[test]
fn the_daemon_waits_for_a_catalog_that_is_not_there_yet() {
    let world = world_with_one_task();
    let daemon = world.start();
    daemon.expect_log("catalog does not exist");

    world.write("staged/a.hcl", web("a"));
    std::fs::rename(world.path("staged"), world.path("catalog")).unwrap();
    world.expect("lb", &["a"]);
    assert_eq!(world.runs("lb"), 1);
}
