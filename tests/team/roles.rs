//! Who may do what, and about which tasks.

use serde_json::{Value, json};

use super::{freeze, holder, token, trail};
use crate::support::{Daemon, Http, World, machine_set, task};

const ROLES: [&str; 4] = ["viewer", "operator", "approver", "admin"];

/// The least role for each route that is no plain `GET`. A new route must be added here on purpose.
fn least_role(method: &str, route: &str) -> &'static str {
    match (method, route.trim_start_matches("/v1/")) {
        ("GET", "audit") => "admin",
        ("GET", _) => "viewer",
        ("PATCH", "tasks/{name}")
        | ("POST", "tasks/{name}/run" | "tasks/{name}/sync" | "tasks/{name}/cancel") => "operator",
        ("POST", "tasks/{name}/approve" | "tasks/{name}/reject" | "tasks/{name}/restore") => {
            "approver"
        }
        ("POST", "machine-sets/{name}/approve" | "freezes") | ("DELETE", "freezes/{id}") => {
            "approver"
        }
        ("POST", "tasks" | "reload") | ("DELETE", "tasks/{name}" | "machines/{id}") => "admin",
        ("PATCH", "machine-sets/{name}") => "admin",
        other => panic!("no role is decided for {other:?}"),
    }
}

/// Each method and route that needs a role.
fn routes(client: &Http) -> Vec<(String, String)> {
    let document = client.get("/v1/openapi.json").expect(200);
    let all = document["paths"].as_object().unwrap().iter().flat_map(|(route, operations)| {
        let guarded =
            operations.as_object().unwrap().iter().filter(|(_, it)| !it["x-role"].is_null());
        guarded.map(|(method, _)| (method.to_uppercase(), route.clone()))
    });
    all.collect()
}

/// The status alone, since some answers are endless.
fn status(client: &Http, method: &str, path: &str) -> u16 {
    client.request(method, path).send().unwrap().status().as_u16()
}

#[test]
fn every_route_is_open_to_its_role_and_those_above_and_to_no_other() {
    let world = World::new();
    world.list_web(&[]);
    world
        .config()
        .file_catalog("catalog")
        .text(ROLES.map(|it| token(&world, it, it, "")).concat())
        .write();
    let daemon = world.start();
    let all = routes(&holder(&daemon, "viewer"));
    assert!(all.len() > 30);
    for (method, route) in all {
        let (path, least) =
            (route.replace("{name}", "none").replace("{id}", "none"), least_role(&method, &route));
        assert_eq!(status(&holder(&daemon, "nobody"), &method, &path), 401, "{method} {route}");
        for (rank, role) in ROLES.into_iter().enumerate() {
            let answer = status(&holder(&daemon, role), &method, &path);
            let is_enough = ROLES[..=rank].contains(&least);
            assert_eq!(
                (answer == 401, answer == 403),
                (false, !is_enough),
                "{method} {route} as {role}"
            );
        }
    }
}

fn two_teams(world: &World) -> Daemon {
    world.write_machine_module("vm");
    world.list_web(&["a"]);
    let tokens = token(world, "shop", "admin", r#"tasks = ["shop-*", "kids"]"#)
        + &token(world, "root", "admin", "");
    let sets = machine_set("shop-vms", 1, "") + &machine_set("bank-vms", 1, "");
    let config = world.config().file_catalog("catalog").text(tokens).text(sets);
    config
        .task(task("shop-lb"))
        .task(task("bank-lb"))
        .task(task("kids").with(r#"for_each = "service""#))
        .write();
    let mut daemon = world.start();
    daemon.http = holder(&daemon, "root");
    ["shop-lb", "bank-lb", "kids"].into_iter().for_each(|it| daemon.settle(it));
    daemon
}

#[test]
fn a_limited_token_sees_and_touches_nothing_of_other_tasks_on_any_route() {
    let world = World::new();
    let mut daemon = two_teams(&world);
    let machine =
        daemon.expect_machines("bank-vms", 1).remove(0)["id"].as_str().unwrap().to_owned();
    let root = daemon.http.clone();
    daemon.http = holder(&daemon, "shop");
    let shop = daemon.http.clone();
    let events = daemon.events("/v1/events");
    root.call("POST", "/v1/tasks/bank-lb/run", Value::Null).expect(200);
    shop.call("POST", "/v1/tasks/kids-web/run", Value::Null).expect(200);
    let seen = Vec::from_iter(
        events.take_while(|(kind, data)| kind != "run" || data["task_name"] != "kids-web"),
    );
    assert!(!format!("{seen:?}").contains("bank"), "{seen:?}");

    let theirs = root
        .call("POST", "/v1/freezes", json!({ "tasks": ["bank-*", "shop-lb"], "duration": "1h" }))
        .expect(201);
    for (method, route) in routes(&shop) {
        let name = if route.contains("machine") { "bank-vms" } else { "bank-lb" };
        let id = if route.contains("freezes") {
            theirs["freeze"]["id"].as_str().unwrap()
        } else {
            &machine
        };
        let path = route.replace("{name}", name).replace("{id}", id);
        if path != route || method != "GET" {
            let body = json!({ "tasks": ["*"], "task": { "name": "bank-new" } });
            assert!(
                [403, 404].contains(&shop.call(&method, &path, body).status),
                "{method} {route}"
            );
        } else if !["/v1/events", "/v1/audit"].contains(&&*route) {
            assert!(!shop.get(&path).text.contains("bank"), "{route}");
        }
    }
    let visible = ["/v1/audit", "/v1/freezes", "/metrics"].map(|it| shop.get(it).text);
    assert!(
        !visible[0].contains("bank")
            && visible[0].contains("kids-web")
            && visible[1].contains("shop-lb")
    );
    assert!(
        visible[2].contains(r#"tfsync_runs_total{task="shop-lb",result="applied"} 1"#)
            && visible[2].contains("shop-vms")
    );
    assert_eq!(shop.get("/v1/status").json["task_summary"]["enabled"]["true"], 3);
    root.get("/metrics")
        .text
        .find(r#"tfsync_runs_total{task="bank-lb",result="applied"} 2"#)
        .unwrap();
    shop.call("POST", "/v1/freezes", json!({ "tasks": ["shop-l*", "kids-web"], "duration": "1h" }))
        .expect(201);
}

#[test]
fn a_token_changes_with_its_file_or_at_a_reload_and_its_streams_end() {
    let world = World::new();
    world.list_web(&[]);
    let configure = |role| {
        let tokens = token(&world, "root", "admin", "") + &token(&world, "eve", role, "");
        world.config().file_catalog("catalog").text(tokens).write();
    };
    configure("viewer");
    let mut daemon = world.start();
    let (root, eve, next) =
        (holder(&daemon, "root"), holder(&daemon, "eve"), holder(&daemon, "next"));
    eve.call("POST", "/v1/freezes", Value::Null).expect(403);
    configure("approver");
    root.call("POST", "/v1/reload", Value::Null).expect(200);
    freeze(&eve, &[]);

    daemon.http = eve.clone();
    let mut events = daemon.events("/v1/events");
    events.find(|(kind, _)| kind == "ready").unwrap();
    world.write("eve.token", "token-of-next");
    assert_eq!([&eve, &next].map(|it| it.get("/v1/tasks").status), [401, 200]);
    events.for_each(drop);

    // Neither an empty file, nor a copy of a greater token, opens anything.
    for (text, given) in [("", "Bearer "), ("token-of-root", "Bearer token-of-root")] {
        world.write("eve.token", text);
        root.without_headers().with_header("Authorization", given).get("/v1/tasks").expect(401);
    }
    world.run(&["validate"]).fails().says("the same token as");
}

#[test]
fn the_token_of_whoever_starts_the_daemon_is_no_admins() {
    let world = World::new();
    world.list_web(&[]);
    world.config().file_catalog("catalog").text(token(&world, "eve", "viewer", "")).write();
    world.set_env("TFSYNC_TOKEN", "token-of-eve");
    holder(&world.start(), "eve").get("/v1/audit").expect(403);
}

#[test]
fn the_trail_of_a_task_has_its_freezes_and_the_commands_for_its_family() {
    let world = World::new();
    let daemon = two_teams(&world);
    let shop = holder(&daemon, "shop");
    let begun = shop
        .call("POST", "/v1/freezes", json!({ "tasks": ["shop-*"], "duration": "1h" }))
        .expect(201);
    shop.call(
        "DELETE",
        &format!("/v1/freezes/{}", begun["freeze"]["id"].as_str().unwrap()),
        Value::Null,
    )
    .expect(200);
    shop.call("POST", "/v1/tasks/kids-web/run", Value::Null).expect(200);
    shop.call("PATCH", "/v1/machine-sets/shop-vms", json!({ "replicas": 2 })).expect(200);
    assert_eq!(trail(&shop, "task=shop-lb", &["action"]), json!([["freeze"], ["unfreeze"]]));
    assert_eq!(trail(&shop, "task=kids&action=run", &["task"]), json!([["kids-web"]]));
    assert_eq!(trail(&shop, "action=scale", &["replicas"]), json!([[2]]));
}
