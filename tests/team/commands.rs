//! The command line's patterns, and its words for a team.

use crate::support::{World, task};

#[test]
fn task_commands_take_patterns_and_several_names() {
    let world = World::new();
    world.list_web(&["a"]);
    let names = ["bank", "shop-a", "shop-b"];
    names
        .into_iter()
        .fold(world.config().file_catalog("catalog"), |all, it| all.task(task(it)))
        .write();
    let daemon = world.start();
    world.run(&["task", "sync", "*"]).succeeds().says("'bank' is in sync");
    let enabled = || names.map(|it| daemon.status(it)["enabled"] == true);

    world.run(&["task", "disable", "bank", "shpo-*"]).fails().says("No task matches");
    assert_eq!(enabled(), [true; 3]);
    world.run(&["task", "disable", "shop-*"]).succeeds();
    assert_eq!(enabled(), [true, false, false]);
    world.run(&["task", "run", "*"]).succeeds().says("'bank' is applied");
    world
        .run(&["task", "enable", "-auto-approve", "none", "shop-b"])
        .fails()
        .says("enable 1 of 2 tasks");
    assert_eq!(enabled(), [true, false, true]);
    assert!(
        !world
            .run(&["task", "status", "shop-*"])
            .succeeds()
            .says("shop-b")
            .output()
            .contains("bank")
    );
    world.run(&["task", "approve", "-auto-approve", "*"]).succeeds().says("nothing to approve");

    world.config().file_catalog("catalog").task(task("new").services(&["db"])).write();
    world.run(&["reload", "-reason=CHG-8"]).succeeds();
    world.expect("new", &[]);
    world.run(&["audit", "-action=reload"]).succeeds().says("CHG-8");
}

#[test]
fn terraforms_words_point_to_the_commands_that_are_meant() {
    let world = World::new();
    world.run(&["plan"]).fails().says("`tfsync inspect`");
    world.run(&["status"]).fails().says("`tfsync task status`");
}
