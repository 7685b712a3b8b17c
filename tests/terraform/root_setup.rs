//! What keeps a task from running a root in another way than its people do.

use super::root::{files, root_task, write_root};
use super::{by_hand, config, expect_no_changes, start};
use crate::support::{Consul, Outcome, World, task};

#[test]
fn a_workspace_that_is_misspelt_or_left_open_builds_nothing() {
    for backend in ["", "backend \"local\" {}"] {
        let world = start();
        write_root(&world, backend);
        by_hand(&world, "infra", &["init"]);
        by_hand(&world, "infra", &["workspace", "new", "prod"]);
        by_hand(&world, "infra", &["apply", "-auto-approve"]);
        config(&world, root_task().with(r#"workspace = "prd""#)).write();
        world.run(&["run"]).fails().says("has no workspace");
        config(&world, root_task()).write();
        world.run(&["run"]).fails().says("selected; give the task a `workspace`");
        world.remove("infra/.terraform");
        world.run(&["run"]).fails().says("has the workspaces prod");
        assert_eq!(world.read("built"), "prod\n");
        assert!(!world.path("infra/terraform.tfstate.d/prd").exists());
    }
}

#[test]
fn a_missing_workspace_is_not_made_where_the_backend_has_only_the_default_one() {
    let world = start();
    let consul = Consul::start(&world);
    write_root(
        &world,
        &format!("backend \"consul\" {{\naddress = {:?}\npath = \"infra\"\n}}", consul.address()),
    );
    config(&world, root_task().with(r#"workspace = "prod""#)).write();
    for command in ["inspect", "run"] {
        world.run(&[command]).fails().says("has no workspace");
    }
    assert!(consul.entries("infra").is_empty());
}

#[test]
fn an_input_that_the_root_does_not_take_fails_before_anything_is_applied() {
    let world = start();
    write_root(&world, "");
    let with = |keys: &str| config(&world, task("lb").root("./infra").with(keys)).write();
    for (keys, error) in [
        ("", "has no variable `services`"),
        (r#"inputs = { member = "keys(services)" }"#, "did you mean `members`?"),
        (r#"inputs = { members = "[for s in services : s.di]" }"#, "tfsync.hcl:LINE, in the input"),
        (r#"inputs = { members = "length(services)" }"#, "tfsync.hcl:LINE, in the input"),
    ] {
        with(keys);
        let line =
            world.read("tfsync.hcl").lines().position(|it| it.contains("inputs")).unwrap_or(0) + 1;
        world.run(&["run"]).fails().says(&error.replace("LINE", &line.to_string()));
    }
    assert_eq!(world.read("built"), "");
}

#[test]
fn backend_config_finds_the_state_in_a_checkout_whose_lock_file_is_for_another_platform() {
    let world = start();
    write_root(&world, "backend \"local\" {}");
    world.write("infra/prod.tfbackend", "path = \"../prod.tfstate\"\n");
    by_hand(&world, "infra", &["init", "-backend-config=prod.tfbackend"]);
    by_hand(&world, "infra", &["apply", "-auto-approve"]);
    world.remove("infra/.terraform");
    let unused = "provider \"registry.terraform.io/hashicorp/gone\" {\n  version = \"1.0.0\"\n}\n";
    let lock = world.read("infra/.terraform.lock.hcl");
    let without_checksums =
        lock.lines().filter(|line| !["hashes", "h1:", "]"].iter().any(|it| line.contains(it)));
    world.write(
        "infra/.terraform.lock.hcl",
        Vec::from_iter(without_checksums.chain([unused])).join("\n"),
    );
    let before = files(&world);

    config(&world, root_task()).write();
    world.run(&["run"]).fails().says("leaves its backend's `path` to `init`");
    config(&world, root_task().with(r#"backend_config = ["prod.tfbackend"]"#)).write();
    expect_no_changes(&world);
    world.list_web(&["a", "b"]);
    world.run(&["run"]).succeeds();
    world.expect_device("lb", &["a", "b"]);
    assert_eq!((files(&world), world.read("built")), (before, "prod\n".into()));
}

/// A world whose root downloads a module, and has that module's path in a resource.
fn downloading() -> World {
    let world = start();
    write_root(&world, "");
    Outcome::of(world.command("tar").args(["-czf", "names.tar.gz", "-C", "names", "main.tf"]))
        .succeeds();
    let archive = world.path("names.tar.gz");
    world.write(
        "infra/main.tf",
        world.read("infra/main.tf").replace("../names", &archive.to_string_lossy()),
    );
    world
}

#[test]
fn an_init_in_the_root_does_not_move_a_module_that_tfsync_has_downloaded() {
    let world = downloading();
    config(&world, root_task()).write();
    world.run(&["run"]).succeeds();
    by_hand(&world, "infra", &["init"]);
    world.run(&["run"]).succeeds();
    assert_eq!(world.read("built"), "prod\n");
}

#[test]
fn a_downloaded_module_keeps_the_path_that_is_in_the_state() {
    let world = downloading();
    by_hand(&world, "infra", &["init"]);
    by_hand(&world, "infra", &["apply", "-auto-approve"]);
    config(&world, root_task()).write();
    let before = files(&world);
    world.run(&["run"]).succeeds();
    assert_eq!(files(&world), before);

    world.remove("infra/.terraform");
    world.run(&["run"]).fails().says("run `init` in the root");
    by_hand(&world, "infra", &["init"]);
    world.run(&["run"]).succeeds();
    assert_eq!(world.read("built"), "prod\n");
}

#[test]
fn the_task_follows_a_state_that_people_have_migrated() {
    let world = start();
    write_root(&world, "backend \"local\" {}");
    by_hand(&world, "infra", &["init", "-backend-config=path=../old.tfstate"]);
    config(&world, root_task()).write();
    world.run(&["run"]).succeeds();
    let migrate = ["init", "-migrate-state", "-force-copy", "-backend-config=path=../new.tfstate"];
    by_hand(&world, "infra", &migrate);
    for members in [&["a", "b"][..], &["a", "b", "c"]] {
        world.list_web(members);
        world.run(&["run"]).succeeds();
        assert!(world.read("new.tfstate").contains(&format!("lb/{}", members.last().unwrap())));
        _ = std::fs::remove_dir_all(world.path("infra/.terraform"));
    }
    assert!(!world.read("old.tfstate").contains("lb/b"));
    assert_eq!(world.read("built"), "prod\n");
}

#[test]
fn two_tasks_cannot_drive_one_root_through_a_link() {
    let world = start();
    write_root(&world, "");
    std::os::unix::fs::symlink("infra", world.path("current")).unwrap();
    config(&world, root_task()).task(task("other").root("./current")).write();
    world.run(&["validate"]).fails().says("drive the same root");
}
