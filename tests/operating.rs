//! Steering a running daemon, by command and by route.

mod reload;
mod systemd;

use std::io::{Write, pipe};

use serde_json::{Value, json};

use crate::support::{
    Config, Daemon, Outcome, Process, Signal, World, task, until, until_eq, until_some,
};

const ALWAYS: &str = r#"guard { approval = "always" }"#;

/// Its file catalog has the instance `a`, and its commands reach its daemon.
fn world() -> World {
    let world = World::new();
    catalog(&world, "catalog.json", &["a"]);
    world
}

fn config(world: &World) -> Config<'_> {
    world.config().file_catalog("catalog.json")
}

fn catalog(world: &World, file: &str, ids: &[&str]) {
    let services: Vec<_> = ids.iter().map(|id| json!({"name": "web", "id": id})).collect();
    let draft = world.write("draft", json!({"services": services}).to_string());
    std::fs::rename(draft, world.path(file)).unwrap();
}

fn post(daemon: &Daemon, path: &str, status: u16) -> Value {
    daemon.call("POST", path, Value::Null).expect(status)
}

/// Waits for a hold other than `old`, and gives its id.
fn next_hold(daemon: &Daemon, task: &str, old: &str) -> String {
    until_some("a new hold", || {
        daemon.status(task)["hold"]["id"].as_str().filter(|id| *id != old).map(str::to_owned)
    })
}

#[test]
fn sync_skips_the_buffer_period_and_fails_if_any_task_is_not_applied() {
    let world = world();
    let tasks = config(&world).task(task("lb")).task(task("off").with("enabled = false"));
    tasks.task(task("held").with(ALWAYS)).task(task("bad")).buffer("1h", "2h").write();
    world.fail("bad");
    let daemon = world.start();
    world.run(&["task", "sync", "lb"]).succeeds();

    catalog(&world, "catalog.json", &["a", "b"]);
    let outcome = world.run(&["task", "sync", "off", "held", "bad", "lb", "-json"]).exits(11);
    assert_eq!(world.ids("lb").unwrap(), ["a", "b"]);
    let results: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(
        ["lb", "off", "held", "bad"].map(|name| results[name]["synced"] == true),
        [true, false, false, false]
    );
    outcome.says("3 of 4").says("off: 409").says("held: 409").says("bad: 500");
    post(&daemon, "/v1/tasks/nobody/sync", 404);
}

#[test]
fn a_cancelled_run_fails_and_is_retried() {
    let world = world();
    config(&world).task(task("lb")).write();
    let gate = world.gate("lb");
    let daemon = world.start();
    gate.wait_until_reached();
    world.run(&["task", "cancel", "lb"]).succeeds();
    until("the run fails", || daemon.status("lb")["events"][0]["success"] == false);
    gate.open();
    daemon.settle("lb");
    world.expect("lb", &["a"]);
    post(&daemon, "/v1/tasks/lb/cancel", 409);
}

#[test]
fn readiness_gives_its_reasons_only_to_a_caller_with_the_token() {
    let world = world();
    let tasks = config(&world).task(task("lb")).task(task("off").with("enabled = false"));
    tasks.text(r#"api_token = "open-sesame-open-sesame""#).write();
    let gate = world.gate("lb");
    let daemon = world.start();
    let bearing = |token| daemon.http.with_header("Authorization", &format!("Bearer {token}"));
    let trusted = bearing("open-sesame-open-sesame");
    for stranger in [daemon.http.clone(), bearing("wrong")] {
        assert_eq!(stranger.get("/v1/ready").expect(503), json!({"ready": false}));
    }
    assert!(trusted.get("/v1/ready").text.contains("task 'lb'"));
    post(&daemon, "/v1/reload", 401);
    gate.open();
    until_eq("readiness", 200, || daemon.get("/v1/ready").status);
    world.write("catalog.json", "{");
    until("it is stale", || trusted.get("/v1/ready").text.contains("task 'lb' is stale"));
}

#[test]
fn approve_never_applies_a_plan_that_it_has_not_shown() {
    let world = world();
    let after = task("after").with(r#"depends_on = ["lb"]"#);
    config(&world).task(task("lb").with(ALWAYS)).task(after).write();
    let daemon = world.start();
    let first = next_hold(&daemon, "lb", "");
    let listed = &daemon.get("/v1/status/tasks").json["lb"]["hold"];
    assert!(listed["changes"]["add"] == 1 && listed["plan"].is_null(), "{listed}");
    until_eq("what it waits for", json!(["lb"]), || daemon.status("after")["waiting_for"].clone());
    world.run(&["task", "list"]).succeeds().says("held: every change").says("waiting for lb");
    world.run(&["task", "status", "lb"]).succeeds().says(&first).says("1 to add");
    Outcome::with_stdin(&mut world.tfsync(&["task", "approve", "lb"]), "no\n").says("stays held");

    let (stdin, mut keyboard) = pipe().unwrap();
    let screen = std::fs::File::create(world.path("approve.log")).unwrap();
    let mut approve =
        Process::spawn(world.tfsync(&["task", "approve", "lb"]).stdin(stdin).stdout(screen));
    let prompts = || world.read("approve.log").matches("Enter a value").count();
    until_eq("the prompts", 1, prompts);
    catalog(&world, "catalog.json", &["b"]);
    let second = next_hold(&daemon, "lb", &first);
    daemon.call("POST", "/v1/tasks/lb/approve", json!({"id": first})).expect(409);
    daemon.call("POST", "/v1/tasks/lb/approve", json!({})).expect(400);
    world.run(&["task", "approve", "lb", "-auto-approve", "-id", &first]).exits(11).says(&second);
    keyboard.write_all(b"yes\n").unwrap();
    until_eq("the prompts", 2, prompts);
    assert!(world.read("approve.log").contains(&format!("replaced by {second}")));
    assert_eq!(world.attempts("lb"), 0);
    keyboard.write_all(b"yes\n").unwrap();
    assert_eq!(approve.wait(), 0);
    assert_eq!(world.ids("lb").unwrap(), ["b"]);
    world.expect("after", &["b"]);
}

#[test]
fn a_rejected_plan_is_not_applied_and_the_next_can_be() {
    let world = world();
    config(&world).task(task("lb").with(ALWAYS)).write();
    world.run(&["run"]).exits(11).says("lb (held: every change");
    let daemon = world.start();
    let first = next_hold(&daemon, "lb", "");
    world.run(&["task", "reject", "lb", "-id=other"]).exits(11).says("409");
    world.run(&["task", "reject", "lb"]).succeeds().says(&first);
    world.run(&["task", "approve", "lb", "-auto-approve"]).exits(11).says("not held");

    catalog(&world, "catalog.json", &["b"]);
    next_hold(&daemon, "lb", &first);
    let outcome = world.run(&["task", "approve", "lb", "-auto-approve", "-json"]).succeeds();
    assert_eq!(serde_json::from_str::<Value>(&outcome.stdout).unwrap()["run"]["result"], "applied");
    assert_eq!((world.runs("lb"), world.ids("lb").unwrap()), (1, vec!["b".to_owned()]));
}

#[test]
fn drift_is_shown_with_the_plan_that_would_undo_it() {
    let world = world();
    world.write("outside", "one");
    let resource = format!(
        "resource \"terraform_data\" \"x\" {{\n  input = file({:?})\n}}",
        world.path("outside")
    );
    world.write("module/outside.tf", resource);
    config(&world).task(task("lb").with(r#"drift { interval = "1s" }"#)).write();
    let daemon = world.start();
    world.expect("lb", &["a"]);
    world.write("outside", "two");
    until_eq("the drift", 1, || daemon.status("lb")["drift"]["changes"]["change"].clone());
    world.run(&["task", "status", "lb"]).succeeds().says("drifted +0 ~1 -0").says("\"two\"");
}

#[test]
fn destroy_shows_its_plan_and_refuses_one_that_is_out_of_date() {
    let world = world();
    config(&world).task(task("lb")).write();
    let daemon = world.start();
    daemon.settle("lb");
    let delete = |query: &str| daemon.call("DELETE", &format!("/v1/tasks/lb?{query}"), Value::Null);
    for query in ["run=inspect", "destroy=yes", "destroy=true&run=later"] {
        delete(query).expect(400);
    }
    let plan = delete("destroy=true&run=inspect").expect(200);
    catalog(&world, "catalog.json", &["b"]);
    post(&daemon, "/v1/tasks/lb/sync", 200);
    delete(&format!("destroy=true&digest={}", plan["inspect"]["digest"].as_str().unwrap()))
        .expect(409);

    let state = || world.read("sync-tasks/lb/terraform.tfstate.d/lb/terraform.tfstate");
    let answer =
        |line| Outcome::with_stdin(&mut world.tfsync(&["task", "delete", "-destroy", "lb"]), line);
    answer("no\n").succeeds().says("1 to destroy");
    assert!(state().contains("terraform_data"));
    answer("yes\n").succeeds();
    assert_eq!(serde_json::from_str::<Value>(&state()).unwrap()["resources"], json!([]));
    until_eq("the task's status", 404, || daemon.get("/v1/tasks/lb").status);
}

#[test]
fn a_created_task_keeps_its_safety_settings_and_shows_no_secret_of_a_hook() {
    let world = world();
    world.write("module/outputs.tf", "variable \"outputs\" {\n  default = {}\n}");
    // A new task can be planned only with outputs that some task already takes.
    let reader = task("reader").with("depends_on = [\"base\"]\nmodule_input \"outputs\" {}");
    config(&world).task(task("base")).task(reader).write();
    let daemon = world.start();
    daemon.settle("reader");
    let settings = format!(
        r#"timeout = "30m"
        lock = "firewall"
        depends_on = ["base"]
        module_input "outputs" {{}}
        retry {{ max = "1m" }}
        drift {{ repair = "true" }}
        guard {{ max_destroy = "3" }}
        hook "after_apply" {{ command = ["touch", "{dir}/hunter1"] }}
        hook "after_apply" {{ command = ["true"] }}
        hook "on_failure" {{ url = "http://127.0.0.1:{port}/hunter2" }}"#,
        dir = world.dir().display(),
        port = world.port("webhook"),
    );
    let new = task("new").condition("services", "names = [\"web\"]\nignore_changes = [\"meta\"]");
    world.write("task.hcl", new.with(&settings).to_string());
    let created = world.run(&["task", "create", "-auto-approve", "-task-file=task.hcl"]).succeeds();
    until("the hook has run", || world.path("hunter1").exists());

    let reply = daemon.get("/v1/tasks/new");
    assert!(!reply.text.contains("hunter") && !created.output().contains("hunter"));
    let mut shown = reply.json["task"].clone();
    let expected = json!({
        "timeout": "30m0s", "lock": "firewall", "depends_on": ["base"],
        "module_input": {"outputs": {}},
        "retry": {"min": "1s", "max": "1m0s"},
        "drift": {"interval": "1h0m0s", "repair": true},
        "guard": {"max_destroy": 3},
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&shown[key], value, "{key}");
    }
    assert_eq!(shown["condition"]["services"]["ignore_changes"], json!(["meta"]));
    assert_eq!(shown["hook"]["after_apply"][0]["command"], json!(["touch", "(hidden)"]));
    shown["name"] = "copy".into();
    assert!(daemon.call("POST", "/v1/tasks", json!({"task": shown})).text.contains("real value"));
    daemon.call("DELETE", "/v1/tasks/base?destroy=true", Value::Null).expect(409);
}

#[test]
fn a_hangup_lets_the_apply_of_run_finish() {
    let world = world();
    config(&world).task(task("lb")).write();
    let gate = world.gate("lb");
    let mut run = world.spawn("run", &mut world.tfsync(&["run"]));
    gate.wait_until_reached();
    run.signal(Signal::HUP);
    until("it is stopping", || world.read("run.log").contains("hung up"));
    gate.open();
    assert_eq!((run.wait(), world.runs("lb")), (0, 1));
}
