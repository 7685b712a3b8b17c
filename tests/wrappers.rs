//! A `terraform` that is a script around the real one, and changes what it reports.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Config, World, task, tools};

/// In `script`, `real` runs Terraform with the script's own arguments.
fn through<'a>(world: &'a World, script: &str) -> Config<'a> {
    let real = tools::TERRAFORM.path();
    let text =
        format!("#!/bin/bash\nargs=(\"$@\")\nreal() {{ {real:?} \"${{args[@]}}\"; }}\n{script}\n");
    fs::set_permissions(world.write("bin/terraform", text), Permissions::from_mode(0o755)).unwrap();
    world.config().terraform_dir(world.path("bin")).file_catalog("catalog")
}

#[test]
fn one_that_reports_exit_code_2_as_0_turns_no_guard_off() {
    let world = World::new();
    let brakes = [
        ("asks", r#"guard { approval = "always" }"#, "needs approval"),
        ("destroys", "guard { max_destroy = 0 }", "max_destroy is 0"),
        ("few", "guard { min_instances = 2 }", "min_instances is 2"),
        ("vetoed", r#"hook "before_apply" { command = ["false"] }"#, "the before_apply hook"),
    ];
    let config = || through(&world, "real; code=$?; exit $((code == 2 ? 0 : code))");
    world.list_web(&["a", "b"]);
    brakes.iter().fold(config(), |config, (name, ..)| config.task(task(name))).write();
    world.run(&["run"]).succeeds();

    world.list_web(&["a"]);
    let braked = brakes.iter().map(|(name, brake, _)| task(name).with(brake));
    braked.fold(config(), Config::task).write();
    world.run(&["inspect", "-detailed-exitcode"]).exits(3).says("must be replaced");
    let mut outcome = world.run(&["run"]).fails();
    for (name, _, reason) in brakes {
        outcome = outcome.says(reason);
        assert_eq!(world.attempts(name), 1, "{name}");
    }
}

#[test]
fn one_that_hides_failures_or_output_gets_no_success() {
    let world = World::new();
    world.list_web(&["a"]);
    world.fail("lb");
    through(&world, "real; exit 0").task(task("lb")).write();
    world.run(&["run"]).fails().says("did not print that it is complete");

    world.heal("lb");
    let guarded = task("lb").with("guard { max_destroy = 0 }");
    through(&world, "[ $1 = show ] || real").task(guarded).write();
    world.run(&["run"]).fails().says("did not print JSON");
    assert_eq!(world.runs("lb"), 0);
}

/// As Terraform 1.15.0 and 1.15.1 do in `output -json`.
#[test]
fn warnings_around_json_are_passed_over() {
    let world = World::new();
    world.list_web(&["a"]);
    world.write("net/main.tf", "variable \"services\" {}\noutput \"id\" { value = \"subnet-1\" }");
    world.write("module/outputs.tf", r#"variable "outputs" {}"#);
    let script = r#"
        warn() { [[ $1 == output || $1 == show ]] && printf '\nWarning: Deprecated {x}\n\n'; }
        warn $1; real || exit; warn $1; exit 0"#;
    let lb = task("lb").with(r#"depends_on = ["net"]"#).with(r#"module_input "outputs" {}"#);
    let lb = lb.with("guard { max_destroy = 0 }");
    through(&world, script).task(task("net").module("./net")).task(lb).write();
    world.run(&["run"]).succeeds();
    assert!(world.read("sync-tasks/lb/variables.auto.tfvars").contains("subnet-1"));
    assert_eq!(world.runs("lb"), 1);
}
