//! Requests that meet an apply in progress.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;

use serde_json::{Value, json};

use super::{config, create, posted, switch};
use crate::support::{Signal, TIMEOUT, World, task, until_eq};

#[test]
fn a_running_task_can_be_disabled_and_its_deletion_waits_for_the_run() {
    let world = World::new();
    config(&world).task(task("lb")).write();
    let gate = world.gate("lb");
    let daemon = world.start();
    gate.wait_until_reached();
    switch(&daemon, "lb", false).expect(200);
    for _ in 0..2 {
        daemon.call("DELETE", "/v1/tasks/lb", Value::Null).expect(202);
    }
    assert_eq!(daemon.get("/v1/tasks/lb").expect(200)["task"]["enabled"], false);
    create(&daemon, "lb", "").expect(400);

    gate.open();
    until_eq("the task's answer", 404, || daemon.get("/v1/tasks/lb").status);
    assert_eq!(world.runs("lb"), 1);
}

#[test]
fn a_creation_holds_up_no_other_request_and_outlives_its_client() {
    let world = World::new();
    config(&world).write();
    let gate = world.gate("slow");
    let daemon = world.start();
    let body = posted("slow", json!({})).to_string();
    let mut client = TcpStream::connect(("127.0.0.1", world.port("tfsync.hcl"))).unwrap();
    let head =
        "POST /v1/tasks?run=now HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json";
    write!(client, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    gate.wait_until_reached();

    create(&daemon, "quick", "?run=now").expect(201);
    daemon.get("/v1/tasks").expect(200);
    daemon.call("DELETE", "/v1/tasks/quick", Value::Null).expect(202);

    client.shutdown(Shutdown::Write).unwrap();
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0, "the daemon has seen the client go");
    gate.open();
    daemon.settle("slow");
    assert_eq!(world.runs("slow"), 1);
}

#[test]
fn a_reply_that_waits_for_an_apply_gets_out_before_the_daemon_stops() {
    let world = World::new();
    config(&world).write();
    let gate = world.gate("new");
    let mut daemon = world.start();
    let http = daemon.http.clone();
    let client =
        thread::spawn(move || http.call("POST", "/v1/tasks?run=now", posted("new", json!({}))));
    gate.wait_until_reached();
    daemon.signal(Signal::TERM);
    daemon.expect_log("stopping");
    gate.open();
    client.join().unwrap().expect(201);
    assert_eq!(daemon.wait(), 0);
    world.start().get("/v1/tasks/new").expect(200);
}
