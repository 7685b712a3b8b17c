//! Reloads of a real HAProxy that others reload too.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::json;

use super::{builtin, instance};
use crate::support::{Outcome, Process, Signal, World, tools, until};

/// The servers that HAProxy's newest worker has.
fn live(world: &World) -> String {
    let mut text = String::new();
    if let Ok(mut socket) = UnixStream::connect(world.path("stats")) {
        _ = socket.write_all(b"show servers state\n");
        _ = socket.read_to_string(&mut text);
    }
    text
}

/// Runs a task while a reload that has read the old file is held up, and lets that one end once the
/// new file is written. HAProxy finds the file through `loads`.
fn write_during_a_reload(world: &World, loads: &str) -> Process {
    let stats = world.path("stats");
    let conf = format!(
        "global\n maxconn 100\n stats socket {stats:?}\n\
         defaults\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n\
         frontend site\n bind 127.0.0.1:{}\n",
        world.port("haproxy")
    );
    world.write("haproxy.cfg", conf);
    world.write("out/pools.cfg", "backend web\n server old 127.0.0.1:80\n");
    let last = world.write("last.cfg", "");
    let mut command = world.command(tools::debian("haproxy", "haproxy"));
    command.args(["-W", "-db", "-f", "haproxy.cfg", "-f", loads, "-f", "last.cfg"]);
    let haproxy = world.spawn("haproxy", &mut command);
    until("HAProxy has started", || world.read("haproxy.log").contains("Loading success"));

    // HAProxy reads a pipe until it is closed.
    world.remove("last.cfg");
    Outcome::of(world.command("mkfifo").arg(&last)).succeeds();
    let pipe = File::options().read(true).write(true).open(&last).unwrap();
    until("HAProxy reads the pipe", || {
        haproxy.signal(Signal::USR2);
        let open = fs::read_dir(format!("/proc/{}/fd", haproxy.id())).unwrap();
        open.flatten().any(|file| fs::read_link(file.path()).is_ok_and(|it| it == last))
    });
    fs::rename(world.write("plain", ""), &last).unwrap();

    let arguments = format!(
        "path = \"../../out/pools.cfg\"\nserver_options = \"\"\nreload_command = \"kill -USR2 {}\"",
        haproxy.id()
    );
    world.config().file_catalog("catalog").task(builtin("haproxy", &arguments)).write();
    world.list_services(json!([instance("web", "new", "127.0.0.1", 81)]));
    let mut run = world.spawn("run", &mut world.tfsync(&["run"]));
    until("the file is written", || world.read("out/pools.cfg").contains("new"));
    drop(pipe);
    assert_eq!(run.wait(), 0);
    haproxy
}

#[test]
fn a_change_during_another_reload_is_live_when_the_run_ends() {
    let world = World::new();
    let _haproxy = write_during_a_reload(&world, "out");
    assert!(live(&world).contains(" new."), "{}", live(&world));
}

#[test]
fn it_also_reaches_an_haproxy_whose_command_line_does_not_show_the_file() {
    let world = World::new();
    fs::create_dir(world.path("links")).unwrap();
    std::os::unix::fs::symlink("../out/pools.cfg", world.path("links/pools.cfg")).unwrap();
    let _haproxy = write_during_a_reload(&world, "links");
    until("the new server is live", || live(&world).contains(" new."));
}
