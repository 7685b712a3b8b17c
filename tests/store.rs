//! The store is refused, and left alone, when it cannot be trusted.

use crate::support::{World, task};

const STORE: &str = "sync-tasks/tfsync.db";

fn applied_once() -> World {
    let world = World::new();
    world.write("catalog.json", "{}");
    world.config().file_catalog("catalog.json").task(task("lb")).write();
    world.run(&["run"]).succeeds();
    world
}

#[test]
fn a_damaged_store_is_refused_and_never_overwritten() {
    let world = applied_once();
    let whole = std::fs::read(world.path(STORE)).unwrap();
    let mut scribbled = whole.clone();
    scribbled[4096..].fill(0xab);
    for damaged in [b"not a database".repeat(99), whole[..5000].to_vec(), scribbled] {
        world.write(STORE, &damaged);
        world.run(&["start"]).exits(11).says("tfsync.db is damaged");
        assert!(std::fs::read(world.path(STORE)).unwrap() == damaged);
    }
}

#[test]
fn a_store_of_a_newer_format_is_refused() {
    let world = applied_once();
    let store = rusqlite::Connection::open(world.path(STORE)).unwrap();
    store.execute_batch("PRAGMA user_version = 99").unwrap();
    drop(store);
    for command in ["run", "inspect"] {
        world.run(&[command]).exits(11).says("has format 99");
    }
}

#[test]
fn a_second_tfsync_on_the_directory_is_refused_but_may_inspect() {
    let world = applied_once();
    let daemon = world.start();
    daemon.settle("lb");
    world
        .run(&["run"])
        .exits(11)
        .says(&format!("another tfsync (process {})", daemon.process.id()));
    world.run(&["inspect"]).succeeds().says("No changes.");
}
