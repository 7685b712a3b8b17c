//! `tfsync task` against a real daemon.

use std::fs::File;
use std::io::{Write, pipe};

use serde_json::{Value, json};

use super::completion::complete;
use crate::support::{Consul, Daemon, Outcome, Process, TaskText, World, task, until, until_eq};

/// A daemon with this task, on a catalog that has the instance `a`.
fn daemon_with(task: TaskText) -> (World, Consul, Daemon) {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register("web", "a");
    world.config().consul(&consul).task(task).write();
    let daemon = world.start();
    (world, consul, daemon)
}

fn off() -> TaskText {
    task("lb").with("enabled = false")
}

fn answer(world: &World, args: &[&str], input: &str) -> Outcome {
    Outcome::with_stdin(&mut world.tfsync(args), input)
}

#[test]
fn create_sends_variable_files_unchanged_and_unseen() {
    let (world, _consul, daemon) = daemon_with(off());
    let module = r#"
        variable "password" {}
        variable "size" {}
        variable "token" {}
        resource "terraform_data" "keep" {
          provisioner "local-exec" {
            command     = "printf %s \"$TEXT\" > ${local.records}.txt"
            environment = { TEXT = "${var.password} ${var.size}" }
          }
        }"#;
    world.write("module/secret.tf", module);
    world.write("secret.tfvars", r#"password = "hunter$${two}%%{x}""#);
    let new = task("new").condition("services", r#"names = "web""#).with(r#"enabled = "true""#);
    let new = new.with(r#"variable_files = ["secret.tfvars"]"#).with("arguments = { size = 3 }");
    let new = new.with(r#"variables = { token = "\"hunter3\"" }"#);
    world.write("task.hcl", new.to_string());
    let create = ["task", "create", "-task-file=task.hcl"];

    answer(&world, &create, "YES\n").succeeds().says("Cancelled creating task 'new'");
    assert_eq!(daemon.get("/v1/tasks/new").status, 404);

    let outcome = answer(&world, &create, "yes\r\n").succeeds().says("Task 'new' created");
    assert!(!outcome.output().contains("hunter"), "{}", outcome.output());
    assert_eq!(world.read("records.txt"), "hunter${two}%{x} 3");
    answer(&world, &create, "yes\n").exits(11).says("already exists");
}

#[test]
fn create_shows_why_consul_refuses_a_filter() {
    let (world, _consul, _daemon) = daemon_with(off());
    let condition = r#"names = ["web"], filter = "Service.Bar == \"x\"""#;
    world.write("task.hcl", task("new").condition("services", condition).to_string());
    (world.run(&["task", "create", "-task-file=task.hcl"]).exits(11))
        .says(r#"Selector "Service.Bar" is not valid"#)
        .says(r#"Service.Bar == "x""#);
}

#[test]
fn a_posted_variable_that_is_named_like_a_secret_is_in_no_answer() {
    let (world, _consul, daemon) = daemon_with(off());
    let module = r#"
        variable "login" {}
        resource "terraform_data" "shown" { input = nonsensitive(sensitive(var.login)) }"#;
    world.write("module/login.tf", module);
    let posted = json!({"task": {
        "name": "new", "module": "./module", "condition": {"services": {"names": ["web"]}},
        "variables": {"login": r#"{ user = "operator", password = "hunter2" }"#},
    }});
    let answer = daemon.call("POST", "/v1/tasks?run=inspect", posted).expect(200).to_string();
    assert!(answer.contains("operator") && !answer.contains("hunter2"), "{answer}");
}

#[test]
fn create_leaves_unknown_keys_to_the_daemon() {
    let (world, _consul, _daemon) = daemon_with(off());
    let condition = json!({"consul-kv": {"path": "a"}});
    let new = json!({"name": "new", "module": "./module", "condition": condition, "colour": "red"});
    world.write("task.json", json!({"task": [new]}).to_string());
    world.run(&["task", "create", "-task-file=task.json"]).exits(11).says("400").says("colour");
}

#[test]
fn a_plan_that_the_catalog_has_left_behind_is_shown_again_and_not_applied() {
    let (world, consul, daemon) = daemon_with(off());
    let (stdin, mut keyboard) = pipe().unwrap();
    let screen = File::create(world.path("enable.log")).unwrap();
    let mut command = world.tfsync(&["task", "enable", "lb"]);
    let mut enable = Process::spawn(command.stdin(stdin).stdout(screen));
    let prompts = || world.read("enable.log").matches("Enter a value: ").count();
    let digest = || {
        let reply = daemon.call("PATCH", "/v1/tasks/lb?run=inspect", json!({"enabled": true}));
        reply.json["inspect"]["digest"].as_str().unwrap().to_owned()
    };

    until_eq("the prompts", 1, prompts);
    let shown = digest();
    consul.register("web", "b");
    until("the daemon sees the change", || digest() != shown);
    keyboard.write_all(b"yes\n").unwrap();
    until_eq("the prompts", 2, prompts);
    assert!(world.read("enable.log").contains("The catalog has moved"));
    assert_eq!((world.attempts("lb"), &daemon.status("lb")["enabled"]), (0, &json!(false)));

    keyboard.write_all(b"yes\n").unwrap();
    assert_eq!(enable.wait(), 0);
    assert_eq!(world.ids("lb").unwrap(), ["a", "b"]);
}

#[test]
fn a_task_is_disabled_enabled_and_deleted() {
    let (world, _consul, daemon) = daemon_with(task("lb"));
    daemon.settle("lb");

    world.run(&["task", "disable", "lb"]).succeeds().says("'lb' disable complete!");
    assert_eq!(complete(&world, "tfsync task enable "), ["lb"]);
    assert_eq!(complete(&world, "tfsync task disable "), [""; 0]);
    // Nothing was missed, so nothing is asked.
    world.run(&["task", "enable", "lb"]).succeeds().says("'lb' enable complete!");
    assert_eq!(daemon.status("lb")["enabled"], true);

    let delete = ["task", "delete", "lb"];
    answer(&world, &delete, " yes\n").succeeds().says("Cancelled deleting task 'lb'");
    answer(&world, &delete, "yes").exits(11);
    assert_eq!(daemon.get("/v1/tasks/lb").status, 200);
    answer(&world, &delete, "yes\n").succeeds().says("marked for deletion");
    until_eq("the task's answer", 404, || daemon.get("/v1/tasks/lb").status);
    world.run(&["task", "delete", "-auto-approve", "lb"]).exits(11).says("404 Not Found:");
}

#[test]
fn tasks_and_runs_are_shown_as_tables_or_json() {
    let (world, _consul, daemon) = daemon_with(task("lb"));
    daemon.settle("lb");
    let json = |args: &[&str]| -> Value {
        serde_json::from_str(&world.run(args).succeeds().stdout).unwrap()
    };

    world.run(&["task", "list"]).succeeds().says("CONDITION").says("./module");
    assert_eq!(json(&["task", "list", "-json"])["tasks"][0]["name"], "lb");
    world.run(&["task", "status"]).succeeds().says("successful");
    let first = json(&["task", "status", "lb", "-json"])["lb"]["events"][0]["id"].clone();
    let first = &first.as_str().unwrap()[..8];

    let second = json(&["task", "run", "-json", "lb"])["run"]["id"].clone();
    assert_eq!(json(&["task", "logs", "-json", "lb"])["run"]["id"], second);
    world.run(&["task", "status", "lb"]).succeeds().says(first).says("applied +1");
    world.run(&["task", "logs", "lb", first]).succeeds().says("1 added");
    assert_eq!(world.run(&["task", "logs", "lb", "zz"]).exits(11).stdout, "");
    world.run(&["task", "run", "absent"]).exits(11).says("does not exist");
    let impossible = daemon.get("/v1/tasks/1").expect(404).to_string();
    assert!(impossible.contains("does not exist or has not been initialized yet"), "{impossible}");
}

#[test]
fn a_guarded_daemon_is_reached_with_certificates_and_a_token() {
    let world = World::new();
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    world.write("cert.pem", pair.cert.pem());
    world.write("key.pem", pair.signing_key.serialize_pem());
    world.write("token", "\u{feff}open-sesame-open-sesame\r\n");
    world.write("catalog/empty.hcl", "");
    let guard = r#"
        api_token = "open-sesame-open-sesame"
        tls {
          enabled         = true
          cert            = "cert.pem"
          key             = "key.pem"
          verify_incoming = true
          ca_cert         = "cert.pem"
        }"#;
    world.config().file_catalog("catalog").text(guard).task(off()).write();
    let _daemon = world.launch("tfsync.hcl", &[]);
    let address = format!("127.0.0.1:{}", world.port("tfsync.hcl"));
    world.set_env("CTS_ADDRESS", format!("https://{address}"));
    let list = |flags: &[&str]| world.run(&[&["task", "list"], flags].concat());
    let all = ["-ca-cert=cert.pem", "-client-cert=cert.pem", "-client-key=key.pem"];

    until("the API answers", || list(&all).stderr.contains("401 Unauthorized"));
    list(&[&all[..], &["-token-file=token"]].concat()).succeeds().says("lb");
    world.set_env("TFSYNC_TOKEN", "open-sesame-open-sesame");
    list(&all).succeeds();
    list(&all[1..]).exits(11).says("signed by unknown authority");
    list(&all[..1]).exits(11).says("bad certificate");
    list(&[&format!("-http-addr=http://{address}")]).exits(11).says("HTTP request to an HTTPS");
    world.set_env("CTS_SSL_VERIFY", "false");
    list(&all[1..]).succeeds();
    list(&[&all[1..], &["-ssl-verify"]].concat()).exits(11);
}
