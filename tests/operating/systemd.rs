//! What systemd is told. A datagram socket stands in for it.

use std::os::unix::net::UnixDatagram;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use super::{config, world};
use crate::support::{Signal, TIMEOUT, task};

#[test]
fn systemd_hears_of_each_stage_and_no_child_can_speak_to_it() {
    let world = world();
    let socket = UnixDatagram::bind(world.path("notify")).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let (sender, messages) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 1024];
        while let Ok(length) = socket.recv(&mut buffer) {
            _ = sender.send(String::from_utf8_lossy(&buffer[..length]).into_owned());
        }
    });
    let deadline = Instant::now() + TIMEOUT;
    let hear = |text: &str| loop {
        assert!(Instant::now() < deadline, "systemd was not told {text:?}");
        if messages.recv_timeout(TIMEOUT).unwrap().contains(text) {
            break;
        }
    };
    world.set_env("NOTIFY_SOCKET", world.path("notify"));
    world.set_env("WATCHDOG_USEC", "300000");
    let dump = |file| format!("env >{}", world.path(file).display());
    let resource = format!(
        "resource \"terraform_data\" \"env\" {{\n  provisioner \"local-exec\" {{\n    command = {:?}\n  }}\n}}",
        dump("terraform.env")
    );
    world.write("module/env.tf", resource);
    let hook =
        format!(r#"hook "before_apply" {{ command = ["sh", "-c", {:?}] }}"#, dump("hook.env"));
    config(&world).task(task("lb").with(&hook)).write();
    let gate = world.gate("lb");

    let mut daemon = world.launch("tfsync.hcl", &[]);
    hear("READY=1");
    daemon.get("/v1/health").expect(200);
    gate.wait_until_reached();
    hear("STATUS=1 task, 1 running\nWATCHDOG=1");
    daemon.signal(Signal::HUP);
    hear("RELOADING=1\nMONOTONIC_USEC=");
    hear("READY=1");
    daemon.signal(Signal::TERM);
    hear("STOPPING=1");
    hear("WATCHDOG=1\nEXTEND_TIMEOUT_USEC=");
    gate.open();
    assert_eq!(daemon.wait(), 0);
    for env in ["terraform.env", "hook.env"].map(|file| world.read(file)) {
        assert!(
            env.contains("PATH=") && !env.contains("NOTIFY_SOCKET") && !env.contains("WATCHDOG"),
            "{env}"
        );
    }
}
