//! An edit that would delete most of a task's resources, and edits that must go through.

use serde_json::Value;

use super::{approve, expect_hold, newest_run, reload, serving, sync};
use crate::support::pool_task;

#[test]
fn a_module_that_is_away_is_held_until_it_is_back_and_the_run_says_so() {
    let (world, daemon) = serving(&["a", "b"], pool_task("lb"));
    world.remove("pool/main.tf");
    world.list_web(&["a", "b", "c"]);
    expect_hold(&daemon, "lb", &["module changed", "deletes 2 of its 2 resources", "or approve"]);
    let change = newest_run(&daemon, "lb")["module_change"].take();
    assert_eq!(change["to"]["source"], "./pool");
    assert_ne!(change["to"]["contents"], change["from"]["contents"]);
    world.expect_device("lb", &["a", "b"]);

    world.write_pool_resources();
    world.expect_device("lb", &["a", "b", "c"]);
    daemon.settle("lb");
    let run = newest_run(&daemon, "lb");
    assert_eq!((&run["trigger"], &run["module_change"]), (&"module".into(), &Value::Null));
}

#[test]
fn variables_that_empty_the_pool_are_held_even_while_the_catalog_turns_over() {
    let task = [pool_task("lb").with(r#"variable_files = ["lb.tfvars"]"#)];
    let (world, daemon) = serving(&["a"], pool_task("lb"));
    world.write("lb.tfvars", "is_on = false");
    reload(&world, &daemon, &task);
    expect_hold(&daemon, "lb", &["variables or settings changed"]);
    world.list_web(&["b"]);
    sync(&daemon, "lb", 409);
    world.expect_device("lb", &["a"]);
    approve(&daemon, "lb");
    world.expect_device("lb", &[]);
}

#[test]
fn everyday_edits_go_through_with_whatever_the_catalog_does_meanwhile() {
    let (world, daemon) = serving(&["a", "b", "c"], pool_task("lb"));
    // The catalog deletes everything, in the first run that has a harmless edit.
    world.write("pool/README.txt", "edited");
    world.list_web(&["d"]);
    sync(&daemon, "lb", 200);
    // A wider query changes nothing at first.
    reload(&world, &daemon, &[pool_task("lb").services(&["web", "api"])]);
    sync(&daemon, "lb", 200);
    world.list_web(&["e"]);
    sync(&daemon, "lb", 200);
    world.expect_device("lb", &["e"]);
    // This one replaces every resource.
    let noted = pool_task("lb").services(&["web", "api"]).with(r#"arguments = { note = "new" }"#);
    reload(&world, &daemon, &[noted]);
    sync(&daemon, "lb", 200);
    assert_eq!(world.read("device/lb/e"), "new");
    assert!(!daemon.log().contains("task held"), "{}", daemon.log());
}

#[test]
fn an_edit_of_a_variable_that_has_a_secret_inside_is_held_too() {
    let world = crate::support::World::new();
    world.list_web(&[]);
    let module = r#"variable "services" {}
        variable "users" {}
        resource "terraform_data" "user" { count = length(var.users) }"#;
    world.write("users/main.tf", module);
    let task = pool_task("lb").module("./users").with(r#"variable_files = ["lb.tfvars"]"#);
    super::config(&world, &[task]).write();
    let with_users = |names: &[&str]| {
        let users =
            names.iter().map(|name| format!("{name} = {{ password = \"hunter2-{name}\" }}\n"));
        world.write("lb.tfvars", format!("users = {{\n{}}}", String::from_iter(users)));
        world.run(&["run"])
    };
    with_users(&["a", "b", "c"]).succeeds();
    with_users(&["a"]).fails().says("deletes 2 of its 3 resources");
}
