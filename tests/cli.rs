//! The command line without a daemon: syntax, help, exit codes and `validate`.

pub mod completion;
mod tasks;

use crate::support::{Outcome, World, task};

/// tfsync under CTS's name.
fn cts(world: &World, args: &[&str]) -> Outcome {
    let link = world.path("consul-terraform-sync");
    if !link.exists() {
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_tfsync"), &link).unwrap();
    }
    Outcome::of(world.command(link).args(args))
}

#[test]
fn help_goes_to_the_stream_and_with_the_code_that_cts_gives() {
    let world = World::new();
    let on_stdout: &[(&[&str], i32)] = &[
        (&["-h"], 0),
        (&["-help"], 0),
        (&["start", "--help"], 0),
        (&["task", "enable", "-h"], 0),
        (&[], 13),
        (&["start"], 13),
        (&["-once"], 13),
        (&["machine", "remove"], 13),
        (&["machine", "scale", "web"], 13),
        (&["machine", "scale", "web", "-1"], 14),
        (&["machine", "remove", "../tasks/lb"], 14),
        (&["start", "-nonsense"], 14),
        (&["start", "-version"], 14),
        (&["start", "-once=perhaps"], 14),
        (&["task", "disable", "-auto-approve", "lb"], 14),
    ];
    for &(args, code) in on_stdout {
        assert!(world.run(args).exits(code).stdout.contains("Usage: tfsync"), "{args:?}");
    }
    for (args, code) in [
        (&["task"][..], 1),
        (&["task", "nonsense"], 1),
        (&["machine", "nonsense"], 1),
        (&["version"], 127),
    ] {
        let outcome = world.run(args).exits(code);
        assert!(outcome.stderr.contains("Usage: tfsync") && outcome.stdout.is_empty(), "{args:?}");
    }
}

#[test]
fn it_answers_to_the_name_of_cts() {
    let world = World::new();
    for flag in ["-v", "-version", "--version"] {
        let version = concat!("consul-terraform-sync ", env!("CARGO_PKG_VERSION"), "\nCompatible");
        cts(&world, &[flag]).succeeds().says(version);
    }
    cts(&world, &["task", "delete", "-help"])
        .says("Usage: consul-terraform-sync task delete [-help] [options] <task name>");
}

#[test]
fn flags_without_a_command_are_those_of_start() {
    let world = World::new();
    world.write("site/catalog/web.hcl", r#"service { name = "web", id = "a" }"#);
    let lb = task("lb").module("../module");
    world.config().file_catalog("catalog").task(lb).write_to("site/cts.hcl");

    let line =
        "-chdir site -config-file cts.hcl -client-type=test -reset-storage -once=T a -inspect";
    let outcome = cts(&world, &line.split(' ').collect::<Vec<_>>()).succeeds();
    assert_eq!(outcome.stdout, "");
    outcome.says("use `consul-terraform-sync start`").says("`a` and all after it are ignored");
    world.expect("lb", &["a"]);
}

#[test]
fn a_task_command_takes_exactly_one_name_after_its_flags() {
    let world = World::new();
    world.run(&["task", "enable"]).exits(13).says("Error: this command requires one argument");
    world.run(&["task", "delete", "lb", "-auto-approve"]).exits(13).says("before positional");
    world.run(&["task", "create"]).exits(13).says("-task-file");
    world.run(&["task", "run"]).exits(13);
}

#[test]
fn a_bad_connection_is_explained() {
    let world = World::new();
    let port = world.port("nobody");
    let disable = |flag: &str| world.run(&["task", "disable", flag, "lb"]).exits(11);
    world.set_env("CTS_ADDRESS", format!("http://127.0.0.1:{}", world.port("nobody else")));

    disable(&format!("-http-addr=localhost:{port}")).says("must start with http://");
    disable("-client-cert=cert.pem").says("-client-key");
    disable("-token-file=absent").says("absent");
    let outcome = disable(&format!("-port={port}")).says("-port is deprecated");
    assert!(outcome.stderr.contains("==> Error: unable to disable 'lb'"));
    assert!(outcome.stdout.contains(&format!("no answer from http://127.0.0.1:{port}")));
}

#[test]
fn a_bad_task_file_is_refused_before_any_request() {
    let world = World::new();
    world.set_env("CTS_ADDRESS", format!("http://127.0.0.1:{}", world.port("nobody")));
    let with = |text| task("new").with(text).to_string();
    for (text, complaint) in [
        (String::new(), "does not contain a task"),
        (with("").repeat(2), "cannot contain more than 1 task, contains 2 tasks"),
        (r#"task { module = "./module" }"#.to_owned(), "needs `name`"),
        (with(r#"working_dir = "here""#), "has no `working_dir`"),
        (with(r#"source = "./module""#), "write `module`"),
        (with(r#"services = ["web"]"#), "no longer supported"),
        (with(r#"variable_files = ["absent.tfvars"]"#), "cannot read absent.tfvars"),
    ] {
        world.write("task.hcl", text);
        world.run(&["task", "create", "-task-file=task.hcl"]).exits(11).says(complaint);
    }
}

#[test]
fn validate_shows_every_error_or_the_warnings_and_writes_nothing() {
    let world = World::new();
    let old = task("lb").module("./absent");
    world.write("good.hcl", old.to_string());
    world.write("bad.hcl", "prot = 1\nlog_level = \"loud\"\n");
    let files = || walkdir::WalkDir::new(world.dir()).into_iter().count();
    let before = files();

    let good = world.run(&["validate", "-config-file=good.hcl"]).succeeds();
    good.says("valid: 1 task").says("there is no directory").says(r#"module = "./absent""#);
    world.run(&["validate", "-config-file=bad.hcl"]).exits(15).says("bad.hcl:1").says("bad.hcl:2");
    assert_eq!(files(), before);
}

#[test]
fn it_writes_its_own_manual() {
    let world = World::new();
    world.run(&["man"]).succeeds().says(".TH tfsync 1").says("validate");
    world.run(&["man", "-out=man1"]).succeeds();
    assert!(world.read("man1/tfsync-task-create.1").contains(r"task\-file"));
}

#[test]
fn a_newcomer_is_told_of_init_and_of_the_dot_that_a_local_module_needs() {
    let world = World::new();
    world.run(&["run"]).exits(13).says("write one with `tfsync init`");
    let task = r#"task { name = "a" module = "module" condition "services" { names = ["web"] } }"#;
    world.write("tfsync.hcl", task);
    world.run(&["validate"]).succeeds().says(r#"write "./module" if that is meant"#);
}
