//! `inputs`: a module's variables as expressions.

use serde_json::{Value, json};

use super::{config, expect_no_changes, seen, shows, start};
use crate::support::{Hcp, TaskText, World, task, tools, until};

const TARGETS: &str =
    r#"inputs = { targets = "sort([for s in services : \"${var.prefix}${s.id}\"])" }"#;

/// Its module takes `targets` and `prefix`, and nothing else.
fn plain_task(world: &World) -> TaskText {
    let variables = "variable \"targets\" { type = list(string) }\nvariable \"prefix\" {}\n";
    world.write("plain/main.tf", shows(world, "var.targets") + variables);
    task("lb").module("./plain").with(r#"variables = { prefix = "\"-\"" }"#)
}

#[test]
fn a_module_gets_only_its_inputs_and_catalog_text_stays_text_with_every_driver() {
    for driver in ["terraform", "oldest", "opentofu", "hcp"] {
        let world = start();
        let hcp = (driver == "hcp").then(|| Hcp::start(&world));
        world.list_web(&["b", r#"${file("x")}"#]);
        let config = config(&world, plain_task(&world).with(TARGETS));
        match (driver, &hcp) {
            (_, Some(hcp)) => config.hcp(hcp),
            ("oldest", _) => config.terraform_dir(tools::OLDEST_TERRAFORM.dir()),
            ("opentofu", _) => config.opentofu(),
            _ => config,
        }
        .write();
        let source = "terraform {\nrequired_providers {\nlocal = { source = \"registry.terraform.io/hashicorp/local\" }\n}\n}\n";
        world.write("plain/versions.tf", source);
        world.run(&["run"]).succeeds();
        assert_eq!(seen(&world), json!([r#"-${file("x")}"#, "-b"]), "{driver}");
        expect_no_changes(&world);
    }
}

#[test]
fn an_error_names_the_line_of_the_configuration_also_when_the_data_travels_in_parts() {
    let world = start();
    let line_of =
        |text: &str| world.read("tfsync.hcl").lines().position(|it| it.contains(text)).unwrap() + 1;
    let heredoc = "inputs {\ntargets = <<E\n[for s in services :\n  s.adress]\nE\n}";
    for count in [1, 501] {
        world.list_services(
            (0..count).map(|it| json!({ "name": "web", "id": format!("i{it}") })).collect(),
        );
        config(&world, plain_task(&world).with(heredoc)).write();
        let place = format!("tfsync.hcl:{}, in the input", line_of("adress"));
        world.run(&["run"]).fails().says(&place).says("adress");
    }
    config(&world, plain_task(&world).with(r#"inputs = { targets = "length(services)" }"#)).write();
    world
        .run(&["inspect"])
        .fails()
        .says(&format!("tfsync.hcl:{}, in the input", line_of("length(")));

    config(&world, plain_task(&world).with(TARGETS)).write();
    world.run(&["run"]).succeeds();
    assert_eq!(seen(&world).as_array().map(Vec::len), Some(501));
}

#[test]
fn an_input_may_take_a_sensitive_output_and_an_ephemeral_one_fails_nobody() {
    let world = start();
    world.write(
        "db/main.tf",
        r#"variable "services" {}
        variable "session" {
          default   = "s"
          ephemeral = true
        }
        output "session" {
          value     = var.session
          ephemeral = true
        }
        output "login" {
          value     = "hush-hush"
          sensitive = true
        }"#,
    );
    let inputs = r#"inputs = { targets = "[upper(outputs.db.login)]" }"#;
    let lb =
        plain_task(&world).with(inputs).with("depends_on = [\"db\"]\nmodule_input \"outputs\" {}");
    config(&world, lb).task(task("db").module("./db")).driver("log = true").write();
    let output = world.run(&["run"]).succeeds().output();
    assert_eq!(seen(&world), json!(["HUSH-HUSH"]));
    assert!(!output.to_lowercase().contains("hush"), "{output}");
}

#[test]
fn a_task_from_the_api_has_inputs_and_a_removed_one_is_destroyed_with_them() {
    let world = start();
    config(&world, plain_task(&world).with(TARGETS)).write();
    world.run(&["run"]).succeeds();
    world.config().file_catalog("catalog").write();
    let daemon = world.start();
    world.run(&["task", "delete", "-destroy", "-auto-approve", "lb"]).succeeds();
    assert_eq!(seen(&world), Value::Null);

    let inputs = json!({ "targets": "keys(services)", "prefix": "null" });
    let condition = json!({ "services": { "names": ["web"] } });
    let new =
        json!({ "name": "new", "module": "./plain", "inputs": inputs, "condition": condition });
    assert_eq!(
        daemon.call("POST", "/v1/tasks?run=now", json!({ "task": new })).json["task"]["inputs"],
        inputs
    );
    until("it has applied", || seen(&world) == json!(["a.local.dc1"]));
}
