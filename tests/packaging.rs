//! What is shipped: the project that `init` writes, the archive and the workflows.

use std::path::Path;

use crate::examples::copy_of;
use crate::support::{Outcome, World, tools};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

fn files(world: &World, dir: &str) -> Vec<(String, String)> {
    let all = walkdir::WalkDir::new(world.path(dir)).sort_by_file_name().into_iter().flatten();
    let files = all.filter(|entry| entry.file_type().is_file());
    files.map(|it| (it.file_name().display().to_string(), world.read(it.path()))).collect()
}

#[test]
fn init_writes_the_quickstart_and_overwrites_nothing() {
    let world = copy_of("quickstart");
    std::fs::create_dir(world.path("new")).unwrap();
    world.run(&["-chdir=new", "init"]).succeeds().says("tfsync run");
    assert_eq!(files(&world, "new"), files(&world, "quickstart"));

    world.write("used/module/mine.tf", "");
    world.run(&["-chdir=used", "init"]).exits(11).says("there is a `module` here already");
    assert_eq!(files(&world, "used").len(), 1);

    world.write("repository/.gitignore", "mine");
    world.run(&["-chdir=repository", "init"]).succeeds().says(".gitignore is kept");
    assert_eq!(world.read("repository/.gitignore"), "mine");
}

#[test]
fn the_binary_of_a_release_archive_does_the_main_job_by_itself() {
    let world = copy_of("quickstart");
    let script = r#""$1/archive" "$2" dist && tar -xzf dist/*.tar.gz &&
        test -s tfsync-*/man/tfsync-init.1 && "$1/smoke-test" tfsync-*/tfsync"#;
    let mut shell = world.command("sh");
    shell.args(["-c", script, "sh"]).arg(Path::new(REPOSITORY).join("packaging"));
    // Compressing a debug build well would take longer than all the rest.
    shell.env("GZIP", "-1").arg(world.tfsync(&[]).get_program());
    Outcome::of(&mut shell).succeeds().says("server web-1");
}

#[test]
fn the_github_workflows_pass_actionlint() {
    let workflows = ["ci", "release"].map(|name| format!(".github/workflows/{name}.yml"));
    let world = World::new();
    let mut actionlint = world.command(tools::ACTIONLINT.path());
    actionlint.current_dir(REPOSITORY).arg("examples/ci/github-actions.yml").args(workflows);
    Outcome::of(&mut actionlint).succeeds();
}
