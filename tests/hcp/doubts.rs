//! Answers that leave something out or are not understood. None of them is taken for "safe".

use serde_json::json;

use super::{config, start, statuses};
use crate::support::hcp::Fault;
use crate::support::{task, until_eq, until_some};

const ALWAYS: usize = usize::MAX;
const SUMMARY: &[&str] =
    &["has-changes", "resource-additions", "resource-changes", "resource-destructions"];

#[test]
fn a_plan_that_cannot_be_judged_is_not_applied() {
    let (world, hcp) = start();
    let hook = r#"hook "before_apply" { command = ["sh", "-c", "cat >>seen; test ! -e veto"] }"#;
    config(&world, &hcp).task(task("lb").with("guard { max_destroy = 0 }").with(hook)).write();
    let refuses = |faults: &[(&str, Fault)], command: &str, why: &str| {
        faults.iter().for_each(|(pattern, fault)| hcp.inject(pattern, *fault, ALWAYS));
        world.run(&[command]).fails().says(why);
        assert_eq!(world.attempts("lb"), 0, "{why}");
        hcp.heal();
    };
    let silent =
        [("GET runs/*", Fault::Without(SUMMARY)), ("GET plans/*", Fault::Without(SUMMARY))];
    refuses(&silent, "inspect", "does not say what it destroys");
    refuses(&[("POST runs", Fault::Without(&["auto-apply"]))], "run", "before a guard or a hook");
    refuses(&[("GET plans/*", Fault::With("status", "pending"))], "run", "cannot be judged");
    refuses(&[("GET plans/*/json-output", Fault::Unavailable(200))], "run", "is not a plan");
    assert_eq!(world.read("seen"), "");

    // A policy stops this run, and an override would let it go on.
    hcp.add_failing_policy("lb");
    refuses(&silent, "run", "does not say what it destroys");
    world.write("veto", "");
    let no_word = Fault::Without(&["has-changes", "resource-additions"]);
    refuses(&[("GET runs/*", no_word), ("GET plans/*", no_word)], "run", "before_apply");
    assert!(world.read("seen").contains("resource_changes"));
}

#[test]
fn an_unknown_status_approves_no_hold() {
    let (world, hcp) = start();
    config(&world, &hcp).task(task("lb").with(r#"guard { approval = "always" }"#)).write();
    let daemon = world.start();
    let hold = || daemon.status("lb")["hold"]["id"].as_str().map(str::to_owned);
    let id = until_some("the task is held", hold);
    hcp.inject("GET runs/*", Fault::UnknownStatus, 4);
    until_eq("the number of faults left", 0, || hcp.faults_left());
    assert_eq!((hold(), statuses(&hcp, "lb")), (Some(id), vec!["planned".to_owned()]));
}

#[test]
fn what_the_service_does_not_show_or_do_is_not_assumed() {
    let (world, hcp) = start();
    hcp.add_workspace("lb", json!({ "auto-apply": true, "tag-names": ["frozen"] }));
    config(&world, &hcp)
        .driver(r#"workspaces { tags_denylist = ["frozen"] }"#)
        .task(task("lb"))
        .write();
    hcp.inject("GET organizations/*/workspaces/*", Fault::Without(&["tag-names"]), ALWAYS);
    world.run(&["run"]).fails().says("does not show its tags");
    assert!(hcp.runs("lb").is_empty());
    hcp.heal();

    // The token may not read the state. That there is one is noted all the same, and so is its loss.
    config(&world, &hcp).task(task("lb")).write();
    hcp.inject("GET workspaces/*/current-state-version", Fault::NotPermitted, ALWAYS);
    hcp.inject("GET workspaces/*/current-state-version-outputs", Fault::NotPermitted, ALWAYS);
    world.run(&["run"]).succeeds();
    let app = task("app").with(r#"depends_on = ["lb"]"#).with(r#"module_input "outputs" {}"#);
    config(&world, &hcp).task(task("lb")).task(app).write();
    world.run(&["inspect", "app"]).fails().says("cannot read the outputs of the workspace lb");
    config(&world, &hcp).driver(r#"workspaces { prefix = "new-" }"#).task(task("lb")).write();
    world.run(&["run"]).fails().says("its state is gone");

    world.list_web(&["b"]);
    hcp.skip_applies("lb");
    config(&world, &hcp).task(task("lb")).write();
    world.run(&["run"]).fails().says("ended without applying its plan");
    assert_eq!(world.ids("lb").unwrap(), ["a"]);
}
