//! No fault empties a pool, and ordinary changes go on meanwhile. The rules themselves are tested
//! beside their code.

use serde_json::{Value, json};

use crate::support::{Consul, Daemon, Reply, TaskText, World, task, until, until_some};

fn sync(daemon: &Daemon, query: &str) -> Reply {
    daemon.call("POST", &format!("/v1/tasks/lb/sync{query}"), Value::Null)
}

#[track_caller]
fn retained(daemon: &Daemon, reason: &str) -> Value {
    until_some(&format!("lb retains instances for {reason:?}"), || {
        let retained = daemon.status("lb")["retained"].take();
        retained["reason"].as_str().is_some_and(|it| it.contains(reason)).then_some(retained)
    })
}

fn serving(world: &World, lb: TaskText) -> Daemon {
    world.config().file_catalog("catalog").task(lb).write();
    let daemon = world.start();
    daemon.settle("lb");
    daemon
}

#[test]
fn a_bad_check_empties_no_pool_over_a_restart_and_blocks_no_other_service() {
    let world = World::new();
    let consul = Consul::client(&world);
    ["a", "b"].iter().for_each(|id| consul.register("web", id));
    let lb = task("lb").services(&["web", "api"]);
    world.config().consul(&consul).buffer("1h", "1h").task(lb).write();
    let mut daemon = world.start();
    daemon.settle("lb");

    ["a", "b"].iter().for_each(|id| consul.set_health(id, "critical"));
    consul.register("api", "x");
    sync(&daemon, "?service=api").expect(200);
    world.expect("lb", &["a", "b", "x"]);
    assert!(sync(&daemon, "").expect(409).to_string().contains("retains 2 instances"));
    world.run(&["task", "sync", "-service=web", "lb"]).fails().says("fails its checks");
    sync(&daemon, "?service=wbe").expect(400);
    let before = retained(&daemon, "fails its checks");
    assert_eq!(
        (&before["instances"], &before["until"]),
        (&json!(["a.n1.dc1", "b.n1.dc1"]), &Value::Null)
    );
    daemon.expect_metric(r#"tfsync_task_retained{task="lb"} 2"#);
    daemon.expect_log("instances retained");
    world.run(&["task", "list"]).succeeds().says("retains 2 instances");
    world.run(&["inspect", "-detailed-exitcode"]).exits(3).says("Task 'lb' retains 2 instances");

    assert_eq!(daemon.stop(), 0);
    world.run(&["run"]).fails().says("retains 2 instances");
    let daemon = world.start();
    assert_eq!(retained(&daemon, "fails its checks"), before);
    daemon.call("POST", "/v1/tasks/lb/approve", json!({ "id": "another" })).expect(409);
    world.run(&["task", "approve", "-auto-approve", "lb"]).succeeds().says("a.n1.dc1");
    world.expect("lb", &["x"]);
    sync(&daemon, "").expect(200);
}

#[test]
fn waits_end_by_themselves_and_sync_skips_a_delay() {
    let world = World::new();
    world.list_web(&["a", "b", "c"]);
    let daemon = serving(&world, task("lb").with(r#"removal { delay = "1h" }"#));
    world.list_web(&["b", "c", "d"]);
    world.expect("lb", &["a", "b", "c", "d"]);
    sync(&daemon, "").expect(200);
    world.expect("lb", &["b", "c", "d"]);

    world
        .config()
        .file_catalog("catalog")
        .text(r#"removal { grace = "2s" }"#)
        .task(task("lb"))
        .write();
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
    world.list_web(&[]);
    world.expect("lb", &[]);
    daemon.expect_log("went at once");
}

#[test]
fn a_consul_that_has_lost_its_data_takes_nothing_away_whether_tfsync_runs_or_not() {
    let world = World::new();
    let mut consul = Consul::start(&world);
    let fill = |consul: &Consul| {
        (0..30).for_each(|n| consul.put_kv("noise", n.to_string()));
        consul.register("web", "a");
        consul.put_kv("mode", "on");
    };
    fill(&consul);
    let lb = task("lb").with(r#"module_input "consul-kv" { path = "mode" }"#);
    let config = world.config().consul(&consul).driver(r#"backend "local" {}"#);
    config.task(lb.with(r#"removal { grace = "1s" }"#)).write();
    let mut daemon = world.start();
    daemon.settle("lb");
    for is_stopped in [false, true] {
        if is_stopped {
            assert_eq!(daemon.stop(), 0);
        }
        consul.restart();
        if is_stopped {
            daemon = world.start();
        }
        until("both wait for a person", || {
            let retained = retained(&daemon, "has lost its data");
            retained["count"] == 2 && retained["until"].is_null()
        });
        sync(&daemon, "").expect(409);
        fill(&consul);
        sync(&daemon, "").expect(200);
    }
    assert!(world.history("lb").iter().all(|seen| seen["consul_kv"]["mode"] == "on"));
    assert!(world.history("lb").iter().all(|seen| seen["services"] != json!({})));
    consul.deregister("a");
    world.expect("lb", &[]);
}

#[test]
fn a_directory_without_files_and_a_misspelt_namespace_wait_for_a_person() {
    let world = World::new();
    world.list_web(&["a"]);
    let daemon = serving(&world, task("lb"));
    world.remove("catalog/services.json");
    retained(&daemon, "has lost its data");
    world.list_web(&["a"]);
    sync(&daemon, "").expect(200);

    let misspelt = task("lb").condition("services", "names = [\"web\"]\nnamespace = \"defualt\"");
    world.config().file_catalog("catalog").task(misspelt).write();
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
    sync(&daemon, "").expect(409);
    world.expect("lb", &["a"]);
}

#[test]
fn a_catalog_that_is_pointed_at_other_data_empties_no_pool() {
    let world = World::new();
    world.list_web(&["a"]);
    world.write("staging/db.json", r#"{"service": {"name": "db"}}"#);
    world.write("copy/web.json", world.read("catalog/services.json"));
    let daemon = serving(&world, task("lb"));
    for (dir, status) in [("staging", 409), ("copy", 200)] {
        world.config().file_catalog(dir).task(task("lb")).write();
        daemon.call("POST", "/v1/reload", Value::Null).expect(200);
        sync(&daemon, "").expect(status);
        world.expect("lb", &["a"]);
    }
}

#[test]
fn what_the_token_cannot_see_after_a_restart_stays() {
    let world = World::new();
    let consul = Consul::with_acls(&world, "root");
    let rules = |node: &str| {
        let rules = format!(
            "service_prefix \"\" {{ policy = \"read\" }}\nnode_prefix {node:?} {{ policy = \"read\" }}"
        );
        json!({ "Name": "reader", "Rules": rules })
    };
    let policy = consul.put("/v1/acl/policy", rules("n"))["ID"].take();
    let token = consul.put("/v1/acl/token", json!({ "Policies": [{ "ID": policy }] }));
    let grant =
        |node| consul.put(&format!("/v1/acl/policy/{}", policy.as_str().unwrap()), rules(node));
    consul.register("web", "a");
    consul.register_with("web", "b", json!({ "Node": "n2" }));
    let config = world.config().consul_with(&consul, &format!("token = {}", token["SecretID"]));
    config.driver(r#"backend "local" {}"#).task(task("lb")).write();
    world.run(&["run"]).succeeds();

    grant("n1");
    consul.register("web", "c");
    let daemon = world.start();
    retained(&daemon, "node:read");
    world.expect("lb", &["a", "b", "c"]);
    sync(&daemon, "").expect(503);
    grant("n");
    until("the task is sound again", || daemon.status("lb")["conditions"] == json!([]));
    assert_eq!(world.runs("lb"), 2);
}

#[test]
fn a_new_owner_goes_on_with_the_same_wait() {
    let world = World::new();
    let consul = Consul::for_cluster(&world);
    ["a", "b"].iter().for_each(|id| consul.register("web", id));
    for id in ["one", "two"] {
        world.config().consul(&consul).task(task("lb")).write_member(id);
    }
    let mut one = world.start_member("one");
    one.settle("lb");
    consul.put("/v1/catalog/deregister", json!({ "Node": "n1" }));
    let before = retained(&one, "went at once");
    let two = world.start_member("two");
    assert_eq!(one.stop(), 0);
    consul.expect_owners(1, &["two"]);
    assert_eq!(retained(&two, "went at once"), before);
    assert_eq!(world.runs("lb"), 1);
}

#[test]
fn a_pool_below_its_minimum_may_grow_and_a_hold_that_is_replaced_notifies_once() {
    let world = World::new();
    world.list_web(&["a", "b", "c", "d"]);
    let hook = r#"hook "on_hold" { command = ["sh", "-c", "echo >>told"] }"#;
    let mut daemon = serving(&world, task("lb").with("guard { min_instances = 4 }").with(hook));
    let decide = |daemon: &Daemon, verb: &str| {
        let id = json!({ "id": daemon.status("lb")["hold"]["id"] });
        daemon.call("POST", &format!("/v1/tasks/lb/{verb}"), id).expect(200);
    };
    for ids in [&["a", "b", "c"][..], &["a", "b"], &["a"]] {
        world.list_web(ids);
        sync(&daemon, "").expect(409);
    }
    decide(&daemon, "approve");
    world.list_web(&["a", "e"]);
    sync(&daemon, "").expect(200);
    world.list_web(&["e", "f", "g"]);
    sync(&daemon, "").expect(409);
    decide(&daemon, "reject");
    daemon.expect_metric(r#"tfsync_task_rejected{task="lb"} 1"#);
    world.run(&["task", "list"]).succeeds().says("rejected");
    assert_eq!(daemon.stop(), 0);
    assert_eq!(world.read("told"), "\n\n");
}

#[test]
fn statuses_go_by_the_worst_check_and_attributes_come_only_when_asked_for() {
    let world = World::new();
    let consul = Consul::client(&world);
    for status in ["passing", "warning", "critical"] {
        let weights = json!({ "Weights": { "Passing": 10, "Warning": 2 } });
        consul.register_with(
            "web",
            status,
            json!({ "Service": weights, "Check": { "Status": status } }),
        );
    }
    let module =
        "variable \"services\" {}\nresource \"terraform_data\" \"seen\" { input = var.services }";
    world.write("any/main.tf", module);
    let asking = |name, keys: &str| {
        task(name)
            .module("./any")
            .condition("services", &format!("names = [\"web\", \"api\"]\n{keys}"))
    };
    let all = r#"statuses = ["passing", "warning"]
        attributes = ["weight", "checks", "annotations"]"#;
    let config = world.config().consul(&consul).driver(r#"backend "local" {}"#);
    let trap = asking("trap", r#"filter = "Checks.Status != \"critical\"""#);
    config.task(asking("rich", all)).task(asking("plain", "")).task(trap).write();
    world.run(&["run"]).succeeds().says(r#"write `statuses = ["passing", "warning"]`"#);
    let seen = |name: &str| {
        let state =
            world.read(format!("sync-tasks/{name}/terraform.tfstate.d/{name}/terraform.tfstate"));
        let mut state: Value = serde_json::from_str(&state).unwrap();
        state["resources"][0]["instances"][0]["attributes"]["input"]["value"].take()
    };
    let (rich, plain) = (seen("rich"), seen("plain"));
    assert_eq!(rich.as_object().unwrap().len(), 2);
    let (passing, warning) = (&rich["passing.n1.dc1"], &rich["warning.n1.dc1"]);
    assert_eq!((&passing["weight"], &warning["weight"]), (&json!(10), &json!(2)));
    assert!(warning["checks"].as_object().unwrap().values().eq(["warning"]), "{warning}");
    assert_eq!(warning["annotations"], json!({}));
    assert_eq!(plain["passing.n1.dc1"].as_object().unwrap().len(), 16);
}

#[test]
fn entries_whose_values_are_not_stored_are_retained_or_held_after_a_restart() {
    let world = World::new();
    let list = |status: &str| {
        let web = |id| json!({ "name": "web", "id": id, "status": status, "meta": { "token": "hunter2-secret" } });
        world.list_services(json!([web("a"), web("b"), { "name": "api", "id": "x" }]));
    };
    list("passing");
    world.write("catalog/keys.json", json!({ "kv": { "password": "hunter2-secret" } }).to_string());
    let keys = task("keys").condition("consul-kv", r#"path = "password""#);
    let lb = task("lb").services(&["web", "api"]);
    world.config().file_catalog("catalog").task(lb).task(keys).write();
    world.run(&["run"]).succeeds();

    list("critical");
    world.run(&["run"]).fails().says("retains 2 instances");
    world.expect("lb", &["a", "b", "x"]);
    ["services", "keys"].iter().for_each(|file| world.remove(format!("catalog/{file}.json")));
    for _ in 0..2 {
        world.run(&["run"]).fails().says("2 of 2 tasks").says("consul_kv/password");
    }
    assert_eq!(world.runs("keys"), 1);
    world.expect("lb", &["a", "b", "x"]);
}

#[test]
fn what_an_apply_that_failed_may_have_added_is_protected_too() {
    let world = World::new();
    world.list_web(&["a", "b"]);
    let daemon = serving(&world, task("lb"));
    world.fail("lb");
    world.list_web(&["c", "d"]);
    sync(&daemon, "").expect(500);
    let failing = |id| json!({ "name": "web", "id": id, "status": "critical" });
    world.list_services(json!([failing("c"), failing("d")]));
    retained(&daemon, "fails its checks");
    world.heal("lb");
    world.expect("lb", &["c", "d"]);
}
