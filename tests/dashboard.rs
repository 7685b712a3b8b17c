//! The dashboard, in a real browser.

use serde_json::{Value, json};

use crate::support::{Browser, World, machine_set, task, until_eq};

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
    assert_eq!(browser.eval("document.getElementById('pages').checkVisibility()"), false);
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

#[test]
fn an_operator_scales_approves_and_removes_among_many_machines() {
    let world = World::new();
    world.write_machine_module("vm");
    let web = machine_set("web", 1, "catalog = []\nguard { approval = \"destroy\" }");
    // No host supports containers, so these wait, and run no Terraform.
    let pods = machine_set("pods", 49, "catalog = []\nhost_set = \"web\"");
    world.list_web(&[]);
    world.config().file_catalog("catalog").text(web).text(pods).write();
    let daemon = world.start();
    let first = daemon.expect_machines("web", 1).remove(0);
    let id = first["id"].as_str().unwrap();
    let row = format!("[data-machine={id}]");
    let browser = Browser::open(&world, &daemon.http.url("/ui"));
    browser.expect("#machine-count", "50 machines");
    browser.expect("#machines tr:first-child", "waiting for a host");
    browser.press("/provisioned");
    browser.expect("#machine-count", "1 of 50");
    browser.expect(&row, first["instance_id"].as_str().unwrap());

    // No event tells of a report.
    let password = world.module_inputs(&first)["password"].as_str().unwrap().to_owned();
    let report = json!({ "status": "provisioned", "message": MARKUP });
    let path = format!("/v1/machines/{id}/status");
    let as_machine = daemon.http.with_header("Authorization", &format!("Bearer {password}"));
    as_machine.call("PUT", &path, report).expect(200);
    browser.expect(&row, MARKUP);
    assert_eq!(browser.eval("document.querySelectorAll('main img').length"), 0);

    // Enter alone confirms no removal.
    browser.click(&format!("{row} [data-key=remove]"));
    browser.expect("dialog", id);
    browser.press(Browser::ENTER);
    browser.click(&format!("{row} [data-key=remove]"));
    assert_eq!(daemon.machines("web")[0]["life"], "alive");
    browser.click("[data-key=confirm]");
    until_eq("its row", Value::Null, || browser.eval(&format!("document.querySelector({row:?})")));
    let second = daemon.expect_machines("web", 1).remove(0);

    browser.click("[data-key='scale:web']");
    browser.press("0");
    browser.expect("dialog", "1 machine fewer");
    browser.press(Browser::ENTER);
    browser.expect("#to-machines", "1 held");
    browser.click("[data-key='review:web']");
    browser.expect("dialog", &format!("destroy {}", second["id"].as_str().unwrap()));

    // A hold that has ended cannot be approved, and the question says so.
    let scale = |to: usize| daemon.call("PATCH", "/v1/machine-sets/web", json!({ "replicas": to }));
    scale(1).expect(200);
    browser.click("[data-key=confirm]");
    browser.expect("dialog [role=alert]", "is not held");
    scale(0).expect(200);
    browser.click("[data-key=confirm]");
    browser.expect("#machine-count", "0 of 49");
    assert!(world.instances().is_empty());

    browser.click("#to-tasks");
    browser.expect("#detail", "There are no tasks");
}
