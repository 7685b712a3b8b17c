//! A control does what it said when it was pressed, and the page says what came of it.

use serde_json::{Value, json};

use super::{opened, sync};
use crate::support::{Browser, World, task, until_eq};

#[test]
fn a_pointer_that_rests_on_approve_never_finds_another_plan_under_it() {
    let world = World::new();
    let four = ["a", "b", "c", "d"];
    world.list_web(&four);
    let lb = task("lb").with("guard { min_instances = 4 }\nremoval { protect = false }");
    let (daemon, browser) = opened(&world, [lb]);
    sync(&daemon, 200);
    world.list_web(&four[..3]);
    browser.click("[data-key=review]");
    browser.point_at("[data-key=approve]");
    world.list_web(&four);
    browser.expect("#about", "healthy");
    world.list_web(&[]);
    browser.expect("#hold", "not the one you saw");
    browser.click_in_place();
    browser.expect_none("[data-key=approve]");
    sync(&daemon, 409);
    assert_eq!(world.runs("lb"), 1);

    browser.click("[data-key=review]");
    browser.click("[data-key=disable]");
    browser.expect("#hold", "Enable the task to approve");
    browser.expect_none("[data-key=approve]");
}

#[test]
fn disable_pressed_twice_disables() {
    let world = World::new();
    world.list_web(&["a"]);
    let (daemon, browser) = opened(&world, [task("lb").with(r#"description = "The front door""#)]);
    browser.expect("#about", "The front door");
    browser.point_at("[data-key=disable]");
    browser.click_in_place();
    browser.expect("#about", "disabled");
    browser.expect("[data-key=enable][aria-disabled=false]", "Enable");
    browser.click_in_place();
    browser.click("[data-key=inspect]");
    browser.expect("#inspection", "inspected");
    assert_eq!(
        crate::team::trail(&daemon.http, "", &["action"]),
        json!([["disable"], ["inspect"]])
    );
}

#[test]
fn the_page_works_beside_slow_runs_and_stops_them() {
    let world = World::new();
    world.list_web(&["a"]);
    let names = Vec::from_iter((0..7).map(|it| format!("t{it}")));
    let config = world.config().file_catalog("catalog").text("max_parallel_tasks = 8");
    names.iter().fold(config, |config, it| config.task(task(it))).write();
    let daemon = world.start();
    names.iter().for_each(|it| daemon.settle(it));
    let browser = Browser::open(&world, &daemon.http.url("/ui"));
    // Only an apply that replaces the recorder passes its gate.
    let gates = Vec::from_iter(names.iter().map(|it| world.gate(it)));
    world.list_web(&["a", "b"]);
    gates.iter().for_each(|it| it.wait_until_reached());
    for name in &names {
        browser.click(&format!("[data-task={name}]"));
        browser.expect("#head h2", name);
        browser.expect("#output", "local-exec");
        if name != "t6" {
            browser.click("[data-key=run]");
        }
    }
    browser.click("[data-key=stop-and-disable]");
    browser.click("[data-key=confirm]");
    browser.expect("#run", "failed");
    browser.expect("#about", "disabled");
    assert_eq!(world.ids("t6").unwrap(), ["a"]);
}

#[test]
fn stop_interrupts_no_other_run_than_it_asked_about() {
    let world = World::new();
    world.list_web(&["a"]);
    let gate = world.gate("lb");
    let (_daemon, browser) = opened(&world, [task("lb")]);
    browser.click("[data-key=stop]");
    gate.open();
    world.expect("lb", &["a"]);
    let gate = world.gate("lb");
    world.list_web(&["a", "b"]);
    gate.wait_until_reached();
    browser.click("[data-key=confirm]");
    browser.expect("dialog [role=alert]", "another has begun");
}

#[test]
fn an_inspection_is_out_of_date_once_any_input_changes() {
    let world = World::new();
    world.list_web(&["a"]);
    world.write("catalog/kv.hcl", "kv { size = 1 }");
    let lb = task("lb").with("enabled = false\nmodule_input \"consul-kv\" { path = \"size\" }");
    let (_daemon, browser) = opened(&world, [lb]);
    browser.expect("#pool", "1 to add");
    browser.click("[data-key=inspect]");
    browser.expect("#inspection", "What a run would do");
    world.write("catalog/kv.hcl", "kv { size = 2 }");
    browser.expect("#inspection", "out of date");
}

#[test]
fn an_inspection_and_an_error_do_not_outlive_what_they_were_about() {
    let world = World::new();
    world.list_web(&["a"]);
    let (daemon, browser) = opened(&world, [task("lb").with(r#"retry { max = "1s" }"#)]);
    sync(&daemon, 200);
    browser.expect("#run", "applied");
    browser.click("[data-key=inspect]");
    browser.expect("#inspection", "Nothing to change");
    world.fail("lb");
    world.list_web(&["a", "b"]);
    browser.expect("#run", "failed");
    browser.expect("#inspection", "out of date");
    browser.expect_none("#inspection h3");
    browser.press("/failing");
    browser.expect("#count", "1 task");
    browser.expect("[data-task=lb]", "failing");

    // An error that is being read stays where it is, and has an address.
    browser.resize(1400, 500);
    let scroll = "document.querySelector('#run pre')?.scrollTop";
    until_eq("the run is pinned", json!(true), || {
        browser.eval(
            "document.querySelector('#run pre')?.scrollTo(0, 20), location.hash.includes('run=')",
        )
    });
    browser.expect("#run", "not the latest run");
    assert_eq!(browser.eval(scroll), 20);

    world.heal("lb");
    sync(&daemon, 200);
    let module = world.read("module/main.tf");
    world.write("module/main.tf", "not Terraform {");
    browser.expect("#about", "healthy");
    browser.click("[data-key=inspect]");
    browser.expect("#notice", "Inspect: ");
    world.write("module/main.tf", module);
    daemon.call("POST", "/v1/tasks/lb/run", Value::Null).expect(200);
    browser.expect_none("#notice .note");
}

#[test]
fn each_role_has_its_own_buttons_and_an_approver_freezes_and_releases() {
    let world = World::new();
    world.list_web(&["a", "b"]);
    let tokens = ["viewer", "approver", "admin"].map(|it| crate::team::token(&world, it, it, ""));
    world.config().file_catalog("catalog").text(tokens.concat()).task(task("lb")).write();
    let daemon = world.start();
    world.expect("lb", &["a", "b"]);
    world.list_web(&[]);
    let browser = Browser::open(&world, &daemon.http.url("/ui"));
    let log_in = |name: &str| {
        browser.eval("sessionStorage.clear()");
        browser.reload();
        browser.expect("#login", "API token");
        browser.press(&format!("token-of-{name}{}", Browser::ENTER));
        browser.expect("#caller", name);
    };
    log_in("viewer");
    browser.expect("#notes", "It retains 2 instances");
    browser.expect("#instances", "retained");
    browser.expect_none("#detail button:not(.bar), #to-audit");

    log_in("approver");
    browser.click("#to-freezes");
    browser.click("[data-key=freeze]");
    browser.click("[data-key=confirm]");
    browser.expect("#listing", "approver");
    browser.click("#to-tasks");
    browser.expect("#notes", "Frozen until");
    browser.expect_none("[data-key=release], #to-audit");
    browser.click("#to-freezes");
    browser.click("[data-key^=lift]");
    browser.click("[data-key=confirm]");
    browser.expect("#listing", "No freeze");
    browser.click("#to-tasks");
    browser.click("[data-key=release]");
    browser.click("[data-key=confirm]");
    world.expect("lb", &[]);

    log_in("admin");
    browser.click("#to-audit");
    browser.expect("#listing", "unfreeze");
}
