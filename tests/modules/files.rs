//! What the modules that write a file have in common, shown with `prometheus`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};

use serde_json::{Value, json};

use super::{builtin, instance, module_dir};
use crate::support::{Outcome, World, until};

const FILE: &str = "out/it's a.json";
const PATH: &str = r#"path = "../../out/it's a.json""#;

fn list(world: &World, port: u16) {
    world.list_services(json!([instance("web", "web-1", "127.0.0.1", port)]));
}

fn groups(world: &World) -> Value {
    serde_json::from_str(&world.read(FILE)).unwrap()
}

#[test]
fn a_failed_check_keeps_the_live_file_and_a_failed_reload_is_tried_again() {
    let world = World::new();
    let commands = r#"
        check_command = "! grep -q :666 \"$CANDIDATE\""
        reload_command = "test ! -e ../../down; cp \"$FILE\" ../../loaded""#;
    let task = builtin("prometheus", &format!("{PATH}{commands}"));
    world.config().file_catalog("catalog").task(task).write();
    world.write(FILE, "as before");
    list(&world, 666);
    world.run(&["run"]).fails().says("check_command failed");
    assert_eq!(world.read(FILE), "as before");
    assert_eq!(fs::read_dir(world.path("out")).unwrap().count(), 1, "the candidate is left");

    list(&world, 80);
    world.write("down", "");
    world.run(&["run"]).fails().says("reload_command failed");
    world.remove("down");
    world.run(&["run"]).succeeds();
    assert!(world.read("loaded").contains("127.0.0.1:80"));

    let mistyped = builtin("prometheus", &format!("{PATH}\nreload_command = \"exit 1\""));
    world.config().file_catalog("catalog").task(mistyped).write();
    world.run(&["run"]).fails().says("reload_command failed");
}

#[test]
fn a_file_is_written_again_if_it_is_edited_or_deleted_and_only_then() {
    let world = World::new();
    let arguments = format!("{PATH}\nreload_command = \"printf x >>../../reloads\"");
    world.config().file_catalog("catalog").task(builtin("prometheus", &arguments)).write();
    world.list_services(json!([]));
    let run = || {
        world.run(&["run"]).succeeds();
        assert_eq!(groups(&world), json!([]));
        world.read("reloads").len()
    };
    assert_eq!(run(), 1);
    world.write(FILE, "edited");
    assert_eq!(run(), 2);
    assert_eq!(run(), 2);
    world.remove(FILE);
    assert_eq!(run(), 3);
}

#[test]
fn a_write_goes_through_links_and_keeps_the_owner_and_group() {
    let world = World::new();
    world.write("out/other", "");
    world.write("real/other", "");
    symlink("../real/link", world.path(FILE)).unwrap();
    symlink(world.path("real/targets"), world.path("real/link")).unwrap();
    let task = builtin("prometheus", &format!("{PATH}\nfile_mode = \"0640\""));
    world.config().file_catalog("catalog").task(task).write();
    let write = |port| {
        list(&world, port);
        world.run(&["run"]).succeeds();
        assert!(world.read("real/targets").contains(&format!(":{port}\"")));
        assert!(world.path(FILE).is_symlink() && world.path("real/link").is_symlink());
        let file = fs::metadata(world.path(FILE)).unwrap();
        (file.uid(), file.gid(), file.mode() & 0o777)
    };
    let (me, ..) = write(80);

    // Anybody but root can only choose among their own groups.
    let groups = Outcome::of(world.command("id").arg("-G")).succeeds().stdout;
    let last_group = groups.split_whitespace().last().unwrap().parse().unwrap();
    let (owner, group) = if me == 0 { (98, 99) } else { (me, last_group) };
    chown(world.path(FILE), Some(owner), Some(group)).unwrap();
    assert_eq!(write(81), (owner, group, 0o640));

    world.remove("real/targets");
    symlink("link", world.path("real/targets")).unwrap();
    world.run(&["run"]).fails().says("symbolic");
}

#[test]
fn a_child_that_a_command_leaves_behind_lives_on_and_holds_up_no_run() {
    let world = World::new();
    let child =
        "(while [ -e ../../stay ]; do sleep 0.05; done; echo late; printf x >>../../ended) &";
    let reload = format!("{child} echo complaint >&2; test ! -e ../../down");
    let arguments = format!("{PATH}\ncheck_command = {child:?}\nreload_command = {reload:?}");
    // This module also takes a lock, which a child must not keep.
    world.config().file_catalog("catalog").task(builtin("haproxy", &arguments)).write();
    list(&world, 80);
    world.write("stay", "");
    world.write("down", "");
    world.run(&["run"]).fails().says("complaint");
    world.remove("down");
    world.run(&["run"]).succeeds();
    world.remove("stay");
    until("the children have ended", || world.read("ended") == "xxxx");
}

#[test]
fn inspecting_another_module_changes_neither_the_live_module_nor_its_file() {
    let world = World::new();
    list(&world, 80);
    let task = builtin("prometheus", PATH);
    world.config().file_catalog("catalog").task(task.clone()).write();
    world.run(&["run"]).succeeds();
    let live = || [FILE, "sync-tasks/prometheus/tfsync-module/main.tf"].map(|it| world.read(it));
    let before = live();
    assert!(before[1].contains("Prometheus"));

    world.config().file_catalog("catalog").task(task.module("builtin:nginx")).write();
    world.run(&["inspect"]).succeeds().says("must be replaced");
    assert_eq!(live(), before);
}

#[test]
fn a_module_works_from_its_directory_with_opentofu_and_keeps_labels_as_text() {
    let world = World::new();
    let odd = "\"}]\n$(a) ${b}";
    let mut web = instance("web", "web-1", "0:0::1", 80);
    (web["meta"], web["tags"]) = (json!({ "app-version": odd }), json!(["a", "b"]));
    world.list_services(json!([web, instance("web", "no-port", "127.0.0.1", 0)]));
    let arguments = format!("{PATH}\nmeta_labels = {{ version = \"app-version\", no = \"no\" }}");
    let task = builtin("prometheus", &arguments).module(module_dir("prometheus").to_str().unwrap());
    world.config().opentofu().file_catalog("catalog").task(task).write();
    world.run(&["run"]).succeeds();
    let labels = json!({
        "service": "web", "node": "local", "datacenter": "dc1",
        "__meta_tfsync_tags": ",a,b,", "version": odd,
    });
    assert_eq!(groups(&world), json!([{ "targets": ["[::1]:80"], "labels": labels }]));
}

#[cfg(feature = "slow-tests")]
#[test]
fn plain_terraform_writes_a_valid_file_of_ten_thousand_instances() {
    use super::balancers::{haproxy, nginx};

    let world = World::new();
    let mut random = fastrand::Rng::with_seed(1);
    // Random keys, so that the text does not compress to a single part.
    let one = |n: u16| {
        let id = format!("{:032x}", random.u128(..));
        (
            id.clone(),
            instance(
                &format!("web{}", "x".repeat(usize::from(n % 10))),
                &id,
                "127.0.0.1",
                30_000 + n,
            ),
        )
    };
    let services = Value::Object((0..10_000).map(one).collect());
    let write = |name, check: &str| super::write_with_terraform(&world, name, &services, check);
    let groups: Vec<Value> = serde_json::from_str(&write("prometheus", "")).unwrap();
    assert_eq!(groups.len(), 10_000);
    for balancer in [haproxy(&world), nginx(&world)] {
        assert_eq!(write(balancer.name, &balancer.check()).matches("    server ").count(), 10_000);
    }
}
