//! The dashboard, in a real browser.

use serde_json::Value;

use crate::support::{Browser, World, task, until_eq};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
fn an_operator_reviews_a_hold_approves_what_was_shown_and_watches_the_run() {
    let world = World::new();
    world.list_web(&["a"]);
    let lb = task("lb").with(r#"guard { approval = "always" }"#);
    let idle = task("idle").with("enabled = false");
    world.config().file_catalog("catalog").task(idle).task(lb).write();
    let daemon = world.start();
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
    browser.click("[data-key=reject]");
    browser.expect("#run", "rejected");
    browser.click("[data-key=inspect]");
    browser.expect("#run", "1 to destroy");
    assert_eq!(world.runs("lb"), 1);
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
    browser.press("/t99");
    browser.expect("#count", "11 of 1000");
    browser.press(&[Browser::DOWN, Browser::DOWN, Browser::ENTER].concat());
    browser.expect("#detail h2", "t990");

    browser.click("[data-key=switch]");
    world.expect("t990", &["a"]);
    browser.expect("[data-task=t990]", "healthy");
    browser.expect("[data-key=switch]:focus", "Disable");
    browser.click("[data-key=run]");
    browser.expect("#run", "asked for");

    daemon.stop();
    browser.expect("#connection", "Connection lost");
    let _daemon = world.start();
    browser.expect("#connection", "Live");
    browser.click("[data-key=switch]");
    until_eq("the button", "Enable", || {
        browser.eval("document.querySelector('[data-key=switch]').textContent")
    });
}
