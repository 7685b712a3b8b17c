//! Hooks: what they are given, what they can stop, and how they end.

use serde_json::Value;

use crate::support::{Listener, Outcome, TaskText, World, task, until, until_some};

fn shell(event: &str, script: &str) -> String {
    format!("hook {event:?} {{ command = [\"sh\", \"-c\", {script:?}] }}")
}

fn world_with(task: TaskText) -> World {
    let world = World::new();
    world.list_web(&["a"]);
    world.config().file_catalog("catalog").task(task).write();
    world
}

#[test]
fn before_apply_reads_the_plan_and_can_veto_it_and_after_apply_follows_an_apply() {
    let policy = "cat >plan.json; test -e allowed || { echo not today; exit 1; }";
    let world = world_with(
        task("lb")
            .with(&shell("before_apply", policy))
            .with(&shell("after_apply", "test -e records/$TFSYNC_TASK/1.json && cat >after.json")),
    );
    world.run(&["run"]).fails().says("before_apply").says("not today");
    let plan: Value = serde_json::from_str(&world.read("plan.json")).unwrap();
    assert_eq!(plan["resource_changes"][0]["address"], "module.lb.terraform_data.record");
    assert_eq!((world.attempts("lb"), world.read("after.json")), (0, String::new()));

    world.write("allowed", "");
    world.run(&["run"]).succeeds();
    let event: Value = serde_json::from_str(&world.read("after.json")).unwrap();
    assert_eq!([&event["event"], &event["task"]], ["after_apply", "lb"]);
    assert_eq!(event["changes"]["add"], 1);
}

#[test]
fn webhooks_tell_of_failures_and_holds_but_never_carry_the_plan() {
    let world = World::new();
    let listener = Listener::start(&world, "webhook");
    let hook = |event: &str, port: u16| {
        format!("hook {event:?} {{ url = \"http://127.0.0.1:{port}/key-in-the-url\" }}")
    };
    let fails = task("fails").with(&hook("on_failure", listener.port));
    let asked = task("asked").with(&hook("before_apply", listener.port));
    let held =
        task("held").with("guard { min_instances = 2 }").with(&hook("on_hold", listener.port));
    let unheard = task("unheard").with(&hook("before_apply", world.port("closed")));
    world.config().file_catalog("catalog").task(fails).task(asked).task(held).task(unheard).write();
    world.list_web(&["only-in-the-plan"]);
    world.fail("fails");
    let outcome = world.run(&["run"]).fails().says("cannot reach its URL");
    assert!(!outcome.output().contains("key-in-the-url"));
    assert_eq!((world.runs("asked"), world.attempts("unheard")), (1, 0));

    let mut told = Vec::new();
    for body in listener.bodies() {
        assert!(!body.contains("resource_changes") && !body.contains("will be created"), "{body}");
        let event: Value = serde_json::from_str(&body).unwrap();
        told.push(["task", "event"].map(|key| event[key].as_str().unwrap().to_owned()));
    }
    told.sort();
    assert_eq!(told, [["asked", "before_apply"], ["fails", "on_failure"], ["held", "on_hold"]]);
}

#[test]
fn a_hook_that_times_out_fails_the_run_and_leaves_no_process() {
    let hook = r#"hook "after_apply" {
        command = ["sh", "-c", "sleep 600 & echo $! >child; wait"]
        timeout = "2s"
    }"#;
    let world = world_with(task("lb").with(hook));
    // On a busy machine, the time can be up before the hook has started its child.
    let child: u32 = until_some("the hook has had a child", || {
        world.run(&["run"]).fails().says("the after_apply hook timed out after 2s");
        world.read("child").trim().parse().ok()
    });
    until("the hook's child has ended", || {
        let ps = Outcome::of(world.command("ps").args(["-o", "stat=", "-p", &child.to_string()]));
        matches!(ps.stdout.trim().chars().next(), None | Some('Z'))
    });
}
