//! Terraform code that knows nothing of tfsync runs as it does under plain Terraform.

mod git;
mod inputs;
mod local_modules;
mod providers;
mod root;
mod root_setup;
mod variables;

use serde_json::Value;

use crate::support::{Config, Outcome, TaskText, World, tools};

/// A world with the provider `local`, whose catalog has the instance `a`.
fn start() -> World {
    let world = World::new().with_local_provider();
    world.list_web(&["a"]);
    world
}

fn config(world: &World, task: TaskText) -> Config<'_> {
    world.config().file_catalog("catalog").task(task)
}

/// A resource that writes the value of `expression` to the file `seen`.
fn shows(world: &World, expression: &str) -> String {
    let file = world.path("seen");
    format!(
        "resource \"local_file\" \"seen\" {{\nfilename = {file:?}\ncontent = jsonencode({expression})\n}}\n"
    )
}

fn seen(world: &World) -> Value {
    serde_json::from_str(&world.read("seen")).unwrap_or_default()
}

/// Runs Terraform in `dir`, as a person does.
#[track_caller]
fn by_hand(world: &World, dir: &str, args: &[&str]) -> String {
    let mut terraform = world.command(tools::TERRAFORM.path());
    Outcome::of(terraform.current_dir(world.path(dir)).args(args)).succeeds().stdout
}

#[track_caller]
fn expect_no_changes(world: &World) {
    world.run(&["inspect", "-detailed-exitcode"]).succeeds();
}
