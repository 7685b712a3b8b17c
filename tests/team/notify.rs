//! Notifications. A listener on loopback stands in for Slack.

use serde_json::{Value, json};

use super::sync;
use crate::support::{Consul, Listener, World, pool_task, task, until, until_eq};

/// Waits for this many requests, and gives their bodies.
#[track_caller]
fn messages(listener: &Listener, count: usize) -> Vec<Value> {
    until_eq("the messages", count, || listener.bodies().len());
    listener.bodies().iter().map(|it| serde_json::from_str(it).unwrap()).collect()
}

fn first_lines(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|it| it["text"].as_str().unwrap().lines().next().unwrap()).collect()
}

#[test]
fn slack_hears_once_of_a_failure_and_of_its_end_over_a_restart_and_past_a_429() {
    let world = World::new();
    let slack = Listener::start(&world, "slack");
    slack.answer_next("429 Too Many Requests\r\nRetry-After: 1");
    world.write("slack.url", format!("http://127.0.0.1:{}/T0/hidden-part\r\n", slack.port));
    world.list_web(&["a"]);
    world.fail("lb");
    let notify = "log_level = \"debug\"\nnotify \"slack\" { url_file = \"slack.url\" }";
    world
        .config()
        .file_catalog("catalog")
        .text(notify)
        .task(task("lb").with(r#"retry { max = "1s" }"#))
        .write();
    let mut daemon = world.start();
    let link = format!("<{}|", daemon.http.url("/ui#task=lb"));
    assert!(messages(&slack, 2)[1]["text"].as_str().unwrap().contains(&link));
    daemon.stop();

    let (daemon, attempts) = (world.start(), world.attempts("lb"));
    until("more tries", || world.attempts("lb") > attempts + 2);
    world.heal("lb");
    let failed = "tfsync: task 'lb' has failed.";
    assert_eq!(
        first_lines(&messages(&slack, 3)),
        [failed, failed, "tfsync: task 'lb' has recovered."]
    );
    assert!(
        !world.read("tfsync.hcl.log").contains("hidden-part")
            && daemon.log().contains("task failed")
    );
}

#[test]
fn a_webhook_gets_its_headers_and_only_the_events_and_tasks_that_it_asks_for() {
    let world = World::new();
    let hook = Listener::start(&world, "hook");
    world.set_env("HOOK_URL", format!("http://127.0.0.1:{}/", hook.port));
    world.list_web(&["a", "b", "c"]);
    let notify = r#"notify "webhook" {
      url     = "{{ env \"HOOK_URL\" }}"
      headers = { Authorization = "Bearer sesame" }
      events  = ["held", "retained"]
      tasks   = ["lb"]
    }"#;
    let [lb, other] = ["lb", "other"].map(|it| task(it).with("guard { max_shrink_percent = 50 }"));
    world.config().file_catalog("catalog").text(notify).task(lb).task(other).write();
    let daemon = world.start();
    sync(&daemon, 200);
    world.list_web(&["a"]);
    let held = messages(&hook, 1).remove(0);
    assert_eq!(
        json!([held["event"], held["subjects"][0]["name"], held["subjects"][1]]),
        json!(["held", "lb", null])
    );
    assert_eq!(held["subjects"][0]["cause"], daemon.status("lb")["hold"]["reason"]);
    assert!(hook.heads()[0].contains("authorization: bearer sesame"));
}

#[test]
fn an_outage_of_a_catalog_is_one_message_for_all_tasks() {
    let world = World::new();
    let (mut consul, slack) = (Consul::start(&world), Listener::start(&world, "slack"));
    let config = world
        .config()
        .consul(&consul)
        .text(format!("notify \"slack\" {{ url = \"http://127.0.0.1:{}/\" }}", slack.port));
    config
        .driver(r#"backend "local" {}"#)
        .task(task("lb"))
        .task(task("db").services(&["db"]))
        .write();
    let daemon = world.start();
    ["lb", "db"].into_iter().for_each(|it| daemon.settle(it));
    consul.stop();
    messages(&slack, 1);
    consul.restart();
    let expected = [
        "tfsync: catalog 'consul' is stale, so its tasks keep what they have.",
        "tfsync: catalog 'consul' has recovered.",
    ];
    assert_eq!(first_lines(&messages(&slack, 2)), expected);
}

#[test]
fn a_block_that_comes_with_a_reload_hears_what_is_wrong_already_and_a_freeze_is_no_recovery() {
    let world = World::with_pool();
    let hook = Listener::start(&world, "hook");
    world.list_web(&["a", "b", "c"]);
    let config =
        || world.config().file_catalog("catalog").task(pool_task("lb")).task(task("other"));
    world.fail("other");
    config().write();
    let daemon = world.start();
    sync(&daemon, 200);
    daemon.call("POST", "/v1/tasks/other/sync", Value::Null).expect(500);
    config()
        .text(format!("notify \"webhook\" {{ url = \"http://127.0.0.1:{}/\" }}", hook.port))
        .write();
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
    assert_eq!(messages(&hook, 1)[0]["event"], "failed");

    let freeze = |allow: &[&str]| {
        daemon
            .call(
                "POST",
                "/v1/freezes",
                json!({ "tasks": ["lb"], "duration": "1h", "allow": allow }),
            )
            .expect(201)
    };
    freeze(&["removals"]);
    world.remove("device/lb/b");
    world.list_web(&["b", "c"]);
    assert_eq!(messages(&hook, 2)[1]["event"], "held");
    freeze(&[]);
    sync(&daemon, 409);
    world.heal("other");
    daemon.call("POST", "/v1/tasks/other/sync", Value::Null).expect(200);
    let subjects = messages(&hook, 3)[2]["subjects"].take();
    assert_eq!(json!([subjects[0]["name"], subjects[1]]), json!(["other", null]));
}
