//! How Terraform is run, and what becomes of state.

use crate::support::{Consul, Outcome, World, task, tools};

/// The subcommands that a run with `log = true` reports.
fn commands(outcome: &Outcome) -> Vec<&str> {
    let lines = outcome.stderr.lines().filter_map(|line| line.split_once(": running terraform "));
    lines.filter_map(|(_, line)| line.split(' ').next()).collect()
}

#[test]
fn init_runs_only_when_it_is_needed() {
    let world = World::new().with_local_provider();
    let consul = Consul::start(&world);
    world.config().consul(&consul).driver("log = true").task(task("lb")).write();
    assert_eq!(commands(&world.run(&["run"]).succeeds()), ["init", "apply"]);

    consul.register("web", "a");
    assert_eq!(commands(&world.run(&["run"]).succeeds()), ["apply"]);

    let needs_a_provider = "resource \"local_file\" \"x\" {\n filename = \"x\"\n content = \"\"\n}";
    // An edit is planned first.
    world.write("module/more.tf", needs_a_provider);
    assert_eq!(
        commands(&world.run(&["run"]).succeeds()),
        ["plan", "init", "plan", "show", "apply"]
    );

    // Now only the state needs that provider.
    world.remove("module/more.tf");
    world.remove("sync-tasks/lb/.terraform");
    world.run(&["run"]).succeeds();
    assert!(!world.path("sync-tasks/lb/x").exists());
}

#[test]
fn a_module_without_the_services_variable_gets_a_hint() {
    let world = World::new();
    let consul = Consul::start(&world);
    world.write("bare/main.tf", "");
    world.config().consul(&consul).task(task("lb").module("./bare")).write();

    let outcome = world.run(&["run"]).exits(11).says("Error: Unsupported argument");
    outcome.says(r#"Declare it in the module: variable "services""#);
}

#[test]
fn terraform_variables_in_the_environment_do_no_harm() {
    let world = World::new();
    let consul = Consul::start(&world);
    for (name, value) in [("TF_WORKSPACE", "other"), ("TF_DATA_DIR", "shared"), ("TF_VAR_x", "1")] {
        world.set_env(name, value);
    }
    world.config().consul(&consul).driver("persist_log = true").task(task("lb")).write();

    world.run(&["run"]).succeeds();
    assert!(consul.get_kv("consul-terraform-sync/terraform-env:lb").is_some());
    assert!(world.read("sync-tasks/lb/terraform.log").contains("[TRACE]"));
}

/// CTS itself does not run here. This is its root module, put through the commands that it runs.
fn apply_as_cts_does(world: &World, backend: &str) {
    let source = world.path("module");
    let root = format!(
        "terraform {{\n{backend}\n}}\nvariable \"services\" {{}}\n\
         module \"lb\" {{\n source = {source:?}\n services = var.services\n}}\n"
    );
    world.write("sync-tasks/lb/main.tf", root);
    world.write("sync-tasks/lb/terraform.tfvars", "services = {}\n");
    world.write("sync-tasks/lb/variables.module.tf", "variable \"dropped\" {}\n");
    world.write("sync-tasks/lb/variables.auto.tfvars", "dropped = 1\n");
    for args in
        [&["init", "-force-copy"][..], &["workspace", "new", "lb"], &["apply", "-auto-approve"]]
    {
        let mut terraform = world.command(tools::TERRAFORM.path());
        Outcome::of(terraform.current_dir(world.path("sync-tasks/lb")).args(args)).succeeds();
    }
}

#[test]
fn state_that_cts_left_is_adopted_with_nothing_recreated() {
    for local in [false, true] {
        let world = World::new();
        let consul = Consul::start(&world);
        let in_consul = format!(
            "backend \"consul\" {{\n address = {:?}\n gzip = true\n \
             path = \"consul-terraform-sync/terraform\"\n}}",
            consul.address()
        );
        let written = if local { r#"backend "local" {}"# } else { "" };
        apply_as_cts_does(&world, if local { written } else { &in_consul });
        world.config().consul(&consul).driver(written).task(task("lb")).write();

        world.run(&["inspect"]).succeeds().says("No changes.");
        world.run(&["run"]).succeeds().says("+0 ~0 -0");
        world.remove("sync-tasks/lb/.terraform");
        world.run(&["run"]).succeeds().says("+0 ~0 -0");
        assert_eq!(world.attempts("lb"), 1);
    }
}

#[test]
fn a_new_backend_gets_the_state_unless_it_has_one() {
    let world = World::new();
    let consul = Consul::start(&world);
    let run_with = |backend: &str| {
        world.config().consul(&consul).driver(backend).task(task("lb")).write();
        world.run(&["run"]).succeeds()
    };
    let (first, second) =
        (r#"backend "consul" { path = "first" }"#, r#"backend "consul" { path = "second" }"#);
    run_with(r#"backend "local" {}"#);
    run_with(first).says("moved the state").says("+0 ~0 -0");
    run_with(second).says("moved the state").says("+0 ~0 -0");
    let left_in_first = consul.get_kv("first-env:lb").unwrap();

    // Its serial is lower, but it has the same resources.
    run_with(first).says("+0 ~0 -0");
    assert_eq!(consul.get_kv("first-env:lb").unwrap(), left_in_first);
    run_with(r#"backend "local" {}"#).says("moved the state").says("+0 ~0 -0");
}

#[test]
fn a_directory_of_hand_written_terraform_is_not_overwritten() {
    let world = World::new();
    world.write("catalog.json", "{}");
    let before = world.read("module/main.tf");
    let lb = task("lb").with(r#"working_dir = "module""#);
    world.config().file_catalog("catalog.json").task(lb).write();

    world.run(&["run"]).exits(11).says("main.tf was not generated for this task");
    assert_eq!(world.read("module/main.tf"), before);
}

#[test]
fn state_moves_out_of_a_consul_with_acls_and_survives_another_spelling_of_its_place() {
    let world = World::new();
    let consul = Consul::with_acls(&world, "root-token");
    let respelt = r#"backend "local" { workspace_dir = "../lb/terraform.tfstate.d" }"#;
    for backend in ["", r#"backend "local" {}"#, respelt] {
        let config = world.config().consul_with(&consul, r#"token = "root-token""#);
        config.driver(backend).task(task("lb")).write();
        world.run(&["run"]).succeeds();
        assert_eq!(world.attempts("lb"), 1, "with {backend:?}");
    }
}
