//! A full and a read-only disk: real mounts, in namespaces that any user may make.

use std::fs;
use std::io::ErrorKind;

use super::{LOCAL, TASK_DIR, converges, lb, shown};
use crate::support::{Consul, Daemon, Outcome, World};

const ON_A_SMALL_DISK: &str =
    r#"mkdir sync-tasks && mount -t tmpfs -o size=4m tmpfs sync-tasks && exec "$@""#;

fn applied_on_a_small_disk() -> (World, Consul, Daemon) {
    let world = World::new();
    // Fails with the kernel's reason where user namespaces are forbidden.
    Outcome::of(world.command("unshare").args(["-rm", "true"])).succeeds();
    let consul = Consul::start(&world);
    consul.register("web", "a");
    world.config().consul(&consul).driver(LOCAL).task(lb()).write();
    let wrapper = ["unshare", "-rm", "sh", "-c", ON_A_SMALL_DISK, "sh"];
    let daemon = world.launch_through(&wrapper, "tfsync.hcl", &[]);
    converges(&world, &daemon, &["a"]);
    (world, consul, daemon)
}

#[test]
fn a_full_disk_fails_the_run_until_there_is_room() {
    let (world, consul, daemon) = applied_on_a_small_disk();
    let filler = format!("/proc/{}/cwd/sync-tasks/filler", daemon.process.id());
    assert_eq!(fs::write(&filler, vec![1; 4 << 20]).unwrap_err().kind(), ErrorKind::StorageFull);
    consul.register("web", "b");
    daemon.expect_log("disk is full");
    shown(&daemon, "next_retry");
    assert_ne!(shown(&daemon, "status"), "successful");

    fs::remove_file(filler).unwrap();
    converges(&world, &daemon, &["a", "b"]);
    assert_eq!(world.attempts("lb"), 2);
}

#[test]
fn a_read_only_disk_fails_the_run_until_it_can_be_written() {
    let (world, consul, daemon) = applied_on_a_small_disk();
    let in_its_namespace = |script: &str| {
        let mut command = world.command("nsenter");
        command.args([
            "--user",
            "--mount",
            "--preserve-credentials",
            "-t",
            &daemon.process.id().to_string(),
        ]);
        Outcome::of(command.args(["sh", "-c", script]).arg(world.path(TASK_DIR))).succeeds();
    };
    in_its_namespace(r#"mount --bind -o ro "$0" "$0""#);
    consul.register("web", "b");
    daemon.expect_log("Read-only file system");
    shown(&daemon, "next_retry");

    in_its_namespace(r#"umount --lazy "$0""#);
    converges(&world, &daemon, &["a", "b"]);
    assert_eq!(world.attempts("lb"), 2);
}
