//! The dashboard, in a real browser.

mod controls;
mod machines;
mod views;

use serde_json::{Value, json};

use crate::support::{Browser, Daemon, TaskText, World, task};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn opened(world: &World, tasks: impl IntoIterator<Item = TaskText>) -> (Daemon, Browser) {
    tasks
        .into_iter()
        .fold(world.config().file_catalog("catalog"), |config, it| config.task(it))
        .write();
    let daemon = world.start();
    let browser = Browser::open(world, &daemon.http.url("/ui"));
    (daemon, browser)
}

#[track_caller]
fn sync(daemon: &Daemon, status: u16) {
    daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(status);
}

#[test]
fn an_operator_reviews_a_hold_approves_what_was_shown_and_watches_the_run() {
    let world = World::new();
    world.list_web(&["a"]);
    let lb = task("lb").with(r#"guard { approval = "always" }"#);
    let idle = task("idle").with("enabled = false");
    world.config().file_catalog("catalog").task(idle).task(lb).write();
    let daemon = world.start();
    sync(&daemon, 409);
    let browser = Browser::open(&world, &daemon.http.url("/ui"));
    browser.expect("#tasks li:first-child", "held");
    browser.click("[data-task=lb]");
    browser.expect("#hold .add", "terraform_data");

    // A newer plan does not slip under the button.
    world.list_web(&["a", MARKUP]);
    browser.expect("#hold", "A newer plan");
    assert_eq!(browser.eval("document.querySelector('[data-key=approve]')"), Value::Null);
    browser.click("[data-key=review]");
    let gate = world.gate("lb");
    browser.click("[data-key=approve]");
    browser.expect("#output", "Provisioning with 'local-exec'");
    assert_eq!(world.runs("lb"), 0);
    gate.open();
    world.expect("lb", &["a", MARKUP]);
    browser.expect("#run", "Apply complete");
    browser.expect("#run .keys", MARKUP);
    assert_eq!(browser.eval("document.querySelectorAll('main img').length"), 0);

    world.list_web(&["a"]);
    browser.click("[data-key=review]");
    browser.click("[data-key=reject]");
    browser.expect("#run", "rejected");
    browser.click("[data-key=inspect]");
    browser.expect("#inspection", "1 to destroy");
    assert_eq!(world.runs("lb"), 1);

    let on = |id: &str, node: &str| json!({ "name": "web", "id": id, "node": node });
    world.list_services(json!([on("a.b", "c"), on("a", "b.c")]));
    browser.expect("main", "Skipped a.b.c.dc1 (key)");
}

#[test]
fn a_thousand_tasks_work_by_keyboard_behind_a_token_and_across_a_restart() {
    let world = World::new();
    world.list_web(&["a"]);
    let config = world.config().file_catalog("catalog").text(r#"api_token = "open-sesame-0123""#);
    let tasks = (0..1000).map(|n| task(&format!("t{n}")).with("enabled = false"));
    tasks.fold(config, |config, task| config.task(task)).write();
    let mut daemon = world.start();
    let page = daemon.get("/ui");
    assert!(page.status == 200 && page.text.contains("<html"), "{page:?}");
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    daemon.get("/v1/events").expect(401);
    daemon.get("/v1/tasks/t0/output").expect(401);

    let browser = Browser::open(&world, &daemon.http.url("/ui/"));
    browser.expect("#login", "API token");
    browser.press(&format!("wrong{}", Browser::ENTER));
    browser.expect("#login", "not accepted");
    browser.press(&format!("open-sesame-0123{}", Browser::ENTER));
    browser.expect("#count", "1000 tasks");
    browser.expect_none("#to-machines");
    browser.press("/t99");
    browser.expect("#count", "11 of 1000");
    browser.press(&[Browser::DOWN, Browser::DOWN, Browser::ENTER].concat());
    browser.expect("#detail h2", "t990");

    browser.click("[data-key=enable]");
    world.expect("t990", &["a"]);
    browser.expect("[data-task=t990]", "healthy");
    browser.expect("[data-key=enable][aria-disabled=true]:focus", "Enable");
    browser.click("[data-key=run]");
    browser.expect("#run", "asked for");

    daemon.stop();
    browser.expect("#connection", "Connection lost");
    let _daemon = world.start();
    browser.expect("#connection", "Live");
    browser.click("[data-key=disable]");
    browser.expect("#about", "disabled");
}
