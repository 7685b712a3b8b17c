//! No secret reaches anything that tfsync shows or sends. Each secret here has `LEAK` in it, or is
//! the number `PIN`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::support::{Config, Daemon, Hcp, Listener, World, task, tools, until};

const PIN: &str = "918273645";

#[track_caller]
fn assert_clean(text: &str) {
    let leaks = Vec::from_iter(text.lines().filter(|it| it.contains("LEAK") || it.contains(PIN)));
    assert!(leaks.is_empty(), "{}", leaks.join("\n"));
}

/// The log, and all that the API and the store have about the task.
fn all_about(world: &World, daemon: &Daemon, name: &str) -> String {
    let runs = daemon.get(&format!("/v1/tasks/{name}/runs")).expect(200);
    let ids = runs["runs"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap());
    let paths = ids.map(|id| format!("/v1/tasks/{name}/runs/{id}"));
    let replies = paths.chain(["/v1/tasks".to_owned()]).map(|path| daemon.get(&path).text);
    let files = std::fs::read_dir(world.path("sync-tasks")).unwrap().map(|it| it.unwrap().path());
    let stored = files.filter(|path| path.to_string_lossy().contains("tfsync.db"));
    let stored = Vec::from_iter(stored.map(|path| std::fs::read(path).unwrap())).concat();
    assert!(!stored.is_empty());
    let rest =
        [daemon.log(), daemon.status(name).to_string(), String::from_utf8_lossy(&stored).into()];
    Vec::from_iter(replies.chain(rest)).join("\n")
}

fn world_with(module: &str) -> World {
    let world = World::new();
    world.list_web(&["a"]);
    world.write("own/main.tf", format!("variable \"services\" {{}}\n{module}"));
    world
}

#[test]
fn what_a_failing_provisioner_prints_is_masked_everywhere() {
    let names = ["bearer", "login", "pin_secret", "database_url", "slack_webhook", "passphrase"];
    let variables = names.map(|name| format!("variable {name:?} {{}}\n")).concat();
    let all = names.map(|name| format!("var.{name}")).join(", ");
    let world = world_with(&format!(
        r#"{variables}
        resource "terraform_data" "x" {{
          input = nonsensitive(sensitive(join(" and ", [{all}])))
          provisioner "local-exec" {{ command = "env; echo '${{self.input}}'; false" }}
        }}"#
    ));
    let passphrase = ["LEAK one two"; 12].join(" ");
    let file = format!(
        r#"login = "LEAK-listed"
        pin_secret = {PIN}
        database_url = "postgres://app:LEAK-url@db.example/app"
        slack_webhook = "https://chat.example/LEAK-hook"
        passphrase = {passphrase:?}"#
    );
    world.write("secrets.tfvars", file);
    world.set_env("AWS_SECRET_ACCESS_KEY", "LEAK-environment");
    world.set_env("CACHE", "redis://:LEAK-cache@cache.example");
    let hook = Listener::start(&world, "hook");
    let dead = format!("http://u:LEAK-user@127.0.0.1:{}/LEAK-path", world.port("dead"));
    let lb = task("lb").module("./own").with(&format!(
        r#"variable_files = ["secrets.tfvars"]
        variables = {{ bearer = "\"LEAK-inline\"" }}
        sensitive_variables = ["bearer", "login"]
        hook "on_failure" {{ url = "http://127.0.0.1:{}" }}
        hook "on_failure" {{ url = {dead:?} }}
        hook "on_failure" {{ command = ["sh", "-c", "echo $1; false", "--token", "LEAK-argument"] }}"#,
        hook.port
    ));
    world.config().file_catalog("catalog").driver("log = true").task(lb).write();

    assert_clean(&world.run(&["inspect", "-format=markdown"]).succeeds().output());
    let daemon = world.start();
    until("the hook is told", || !hook.bodies().is_empty());
    daemon.expect_log("a hook failed");
    let shown = all_about(&world, &daemon, "lb") + &hook.bodies().concat();
    assert!(shown.contains("postgres://app:(sensitive)@db.example/app"), "{shown}");
    assert_clean(&shown);
}

#[test]
fn the_password_in_a_source_is_shown_neither_for_a_task_nor_for_machines() {
    let world = world_with("");
    let source = format!("git::http://deploy:LEAK-git@127.0.0.1:{}/m.git", world.port("git"));
    let set =
        format!("machine_set \"vm\" {{\n module = {source:?}\n replicas = 1\n catalog = []\n}}");
    let config = world.config().driver("backend \"local\" {}").file_catalog("catalog");
    config.task(task("lb").module(&source)).text(set).write();

    assert_clean(&world.run(&["inspect", "-format=json"]).fails().output());
    let daemon = world.start();
    daemon.expect_log("task failed");
    until("the machine has failed", || daemon.get("/v1/machines").text.contains("m.git"));
    let machines = ["/v1/machines", "/v1/machine-sets"].map(|path| daemon.get(path).text).concat();
    let shown = all_about(&world, &daemon, "lb") + &machines;
    assert!(shown.contains("deploy:(sensitive)@127.0.0.1"), "{shown}");
    assert_clean(&shown);

    let mut posted = daemon.get("/v1/tasks/lb").expect(200)["task"].clone();
    posted["name"] = "copy".into();
    let refusal = daemon.call("POST", "/v1/tasks", serde_json::json!({ "task": posted }));
    assert!(refusal.expect(400).to_string().contains("put the real value back"));
}

#[test]
fn a_rotated_secret_stays_masked_in_a_new_process_and_a_fresh_directory() {
    let world = world_with(
        r#"variable "password" {}
        variable "api_tokens" {}
        resource "terraform_data" "marked" { input = var.password }
        resource "terraform_data" "list" { input = var.api_tokens }
        resource "terraform_data" "bare" { input = "a\nb ${nonsensitive(sensitive(var.password))};" }"#,
    );
    let backend = format!("backend \"local\" {{ workspace_dir = {:?} }}", world.path("states"));
    let lb = task("lb").module("./own").with(r#"variable_files = ["secrets.tfvars"]"#);
    world.config().file_catalog("catalog").driver(&backend).driver("log = true").task(lb).write();
    for (turn, is_fresh) in [false, false, true].into_iter().enumerate() {
        if is_fresh {
            world.remove("sync-tasks");
        }
        world.write(
            "secrets.tfvars",
            format!("password = \"LEAK-{turn}\"\napi_tokens = [\"LEAK{turn}\"]"),
        );
        for command in ["inspect", "run"] {
            assert_clean(&world.run(&[command]).succeeds().says("terraform_data.bare").output());
        }
    }
}

#[test]
fn what_a_module_derives_from_a_secret_is_sensitive_to_terraform() {
    type Rig = fn(&World) -> (Config<'_>, Option<Hcp>);
    let rigs: [Rig; 3] = [
        |world| (world.config(), None),
        |world| (world.config().opentofu(), None),
        |world| {
            let hcp = Hcp::start(world);
            (world.config().hcp(&hcp), Some(hcp))
        },
    ];
    for rig in rigs {
        let head = "variable \"outputs\" {}\nvariable \"db\" {}\n";
        let world = world_with(head);
        let up = format!(
            r#"variable "services" {{}}
            output "zones" {{ value = ["east"] }}
            output "password" {{
              value     = "LEAK-output"
              sensitive = true
            }}
            output "pin" {{
              value     = {PIN}
              sensitive = true
            }}"#
        );
        world.write("up/main.tf", up);
        world.write("db.tfvars", r#"db = { host = "db.example", password = "LEAK-nested" }"#);
        let down = task("down").module("./own").with(r#"depends_on = ["up"]"#);
        let down =
            down.with(r#"module_input "outputs" {}"#).with(r#"variable_files = ["db.tfvars"]"#);
        let (config, _hcp) = rig(&world);
        config.file_catalog("catalog").task(task("up").module("./up")).task(down).write();
        world.run(&["run"]).succeeds();

        world.write(
            "own/uses.tf",
            r#"resource "terraform_data" "derived" {
              for_each = toset(var.outputs.up.zones)
              input = [
                var.db.host, upper(var.db.password), var.outputs.up.pin + 1,
                base64encode(upper("u:${var.outputs.up.password}")),
              ]
            }"#,
        );
        let plan = world.run(&["inspect"]).succeeds().says(r#"derived["east"]"#).says("db.example");
        let plan = plan.says("(sensitive value)").output();
        let derived = [&BASE64_STANDARD.encode("U:LEAK-OUTPUT"), "918273646"];
        assert!(!derived.iter().any(|text| plan.contains(text)), "{plan}");
        assert_clean(&plan);
    }
}

#[test]
fn a_module_that_loops_over_secrets_still_works() {
    for terraform in [tools::TERRAFORM.dir(), tools::OLDEST_TERRAFORM.dir()] {
        let world = world_with(
            r#"variable "ssh_keys" {}
            variable "users" {}
            variable "api_token" {}
            variable "password" {}
            resource "local_file" "each" {
              for_each = toset(concat(var.ssh_keys, keys(var.users), [var.api_token]))
              filename = "made/${md5(each.key)}"
              content  = var.password
            }"#,
        )
        .with_local_provider();
        let file = r#"ssh_keys = ["LEAK-one", "LEAK-two"]
            users = { ann = "LEAK-ann" }
            api_token = "LEAK-token"
            password = "LEAK-password""#;
        world.write("secrets.tfvars", file);
        let lb = task("lb").module("./own").with(r#"variable_files = ["secrets.tfvars"]"#);
        let lb = lb.with(r#"sensitive_variables = ["users"]"#);
        let config = world.config().terraform_dir(terraform).driver("log = true");
        config.file_catalog("catalog").task(lb).write();
        assert_clean(&world.run(&["run"]).succeeds().output());
        assert_eq!(std::fs::read_dir(world.path("sync-tasks/lb/made")).unwrap().count(), 4);
        // It was no part of the loop, so it keeps its mark.
        assert!(world.read("sync-tasks/lb/main.tf").contains("sensitive(var.password)"));
        world.run(&["inspect", "-detailed-exitcode"]).exits(0);
    }
}

#[test]
fn a_misspelt_variable_is_refused_beside_a_secret_too() {
    let world = World::new();
    world.list_web(&["a"]);
    world.write("module/password.tf", "variable \"password\" {}");
    let variables = r#"variables = { prot = "443", password = "\"LEAK-password\"" }"#;
    world.config().file_catalog("catalog").task(task("lb").with(variables)).write();
    assert_clean(&world.run(&["run"]).fails().says("named \"prot\" is not expected").output());
    assert_eq!(world.attempts("lb"), 0);
}

#[test]
fn a_new_mark_replaces_nothing_and_a_harmful_one_takes_no_other_with_it() {
    let world = world_with(
        r#"variable "stamp" {}
        variable "zone" {}
        variable "login" {
          validation {
            condition     = length(var.login) > 6
            error_message = "${var.login} is too short."
          }
        }
        locals { zones = toset([var.zone]) }
        resource "terraform_data" "stamp" { input = var.stamp }
        resource "terraform_data" "vm" {
          lifecycle { replace_triggered_by = [terraform_data.stamp] }
          provisioner "local-exec" { command = "echo made >>vms" }
        }
        resource "terraform_data" "each" {
          for_each = local.zones
          input    = upper(var.login)
        }"#,
    );
    let configure = |login: &str, sensitive: &[&str]| {
        world.write("v.tfvars", format!("stamp = \"first\"\nzone = \"east\"\nlogin = {login:?}"));
        let lb = task("lb").module("./own").with(r#"variable_files = ["v.tfvars"]"#);
        let lb = lb.with(&format!("sensitive_variables = {sensitive:?}"));
        world.config().file_catalog("catalog").driver("log = true").task(lb).write();
    };
    configure("harmless", &[]);
    world.run(&["run"]).succeeds();

    let all = ["login", "stamp", "zone"];
    configure("LEAK", &all);
    assert_clean(&world.run(&["run"]).fails().says("is too short").output());
    configure("LEAK-in-lower-case", &all);
    for command in ["inspect", "run"] {
        let outcome = world.run(&[command]).succeeds().says(r#"values="stamp, zone""#);
        assert_clean(&outcome.output());
    }
    // What the trials found is on record.
    assert!(!world.run(&["run"]).succeeds().output().contains("masked as text only"));
    assert_eq!(world.read("sync-tasks/lb/vms"), "made\n");
}

#[test]
fn a_created_task_keeps_the_one_name_that_its_file_calls_sensitive() {
    let world = world_with(
        r#"variable "login" {}
        variable "region" {}
        resource "terraform_data" "x" { input = [upper(var.login), var.region] }"#,
    );
    world.config().file_catalog("catalog").write();
    let daemon = world.start();
    world.write("more.tfvars", r#"region = "north-1""#);
    let new = task("new").module("./own").with(
        r#"variables = { login = "\"LEAK-lone\"" }
        variable_files = ["more.tfvars"]
        sensitive_variables = "login""#,
    );
    world.write("task.hcl", new.to_string());
    let created = world.run(&["task", "create", "-task-file=task.hcl", "-auto-approve"]);
    assert_clean(&created.succeeds().says("north-1").output());
    let variables = &daemon.get("/v1/tasks/new").expect(200)["task"]["variables"];
    assert_eq!([&variables["login"], &variables["region"]], [&Value::from("(hidden)"); 2]);
}
