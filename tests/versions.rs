//! What differs in the oldest Terraform that tfsync supports, and in OpenTofu.

use serde_json::{Value, json};

use crate::support::{Consul, World, task, tools, until_some};

/// With the recorder, as it is written before `terraform_data`.
fn old_world() -> World {
    let world = World::new();
    world.take_providers_from(&tools::mirror_of(tools::NULL_PROVIDER));
    let recorder = world.read("module/main.tf").replace("terraform_data", "null_resource");
    let triggers = "triggers = { digest = local.digest }";
    world.write("module/main.tf", recorder.replace("triggers_replace = local.digest", triggers));
    world.list_web(&["a"]);
    world
}

#[test]
fn the_oldest_terraform_inspects_applies_holds_and_destroys() {
    let world = old_world();
    let config = world.config().terraform_dir(tools::OLDEST_TERRAFORM.dir());
    config.file_catalog("catalog").task(task("lb").with("guard { max_destroy = 0 }")).write();
    world.run(&["inspect"]).succeeds().says("1 to add");
    world.run(&["run"]).succeeds().says("+1 ~0 -0");
    // An `init` that finds local state.
    world.remove("sync-tasks/lb/.terraform");
    world.run(&["run"]).succeeds().says("+0 ~0 -0");

    world.list_web(&["b"]);
    let daemon = world.start();
    let id = until_some("a hold", || daemon.status("lb")["hold"].get("id").cloned());
    daemon.call("POST", "/v1/tasks/lb/approve", json!({ "id": id })).expect(200);
    assert_eq!(world.ids("lb").unwrap(), ["b"]);

    daemon.call("DELETE", "/v1/tasks/lb?destroy=true", Value::Null).expect(202);
    let state = world.read("sync-tasks/lb/terraform.tfstate.d/lb/terraform.tfstate");
    assert_eq!(serde_json::from_str::<Value>(&state).unwrap()["resources"], json!([]));
}

#[test]
fn an_interrupted_apply_is_no_success_although_the_oldest_terraform_says_so() {
    let world = old_world();
    let config = world.config().terraform_dir(tools::OLDEST_TERRAFORM.dir());
    config.file_catalog("catalog").task(task("lb")).write();
    let gate = world.gate("lb");
    let daemon = world.start();
    gate.wait_until_reached();
    daemon.call("POST", "/v1/tasks/lb/cancel", Value::Null);
    daemon.expect_log("cancelled: terraform apply was interrupted");
}

#[test]
fn on_the_oldest_terraform_a_secret_output_is_masked_and_a_failed_provisioner_runs_once() {
    let world = old_world();
    let net = r#"variable "services" {}
        output "token" {
          value     = "output-secret"
          sensitive = true
        }"#;
    let app = r#"variable "services" {}
        variable "outputs" {}
        resource "null_resource" "use" {
          provisioner "local-exec" {
            command = "echo once >>attempts; echo try terraform init with ${var.outputs.net.token}; false"
          }
        }"#;
    world.write("net/main.tf", net);
    world.write("app/main.tf", app);
    let app = task("app").module("./app").with(r#"depends_on = ["net"]"#);
    let app = app.with(r#"module_input "outputs" {}"#);
    let config = world.config().terraform_dir(tools::OLDEST_TERRAFORM.dir());
    config.file_catalog("catalog").task(app).task(task("net").module("./net")).write();

    let shown = world.run(&["run"]).fails().says("try terraform init with").output();
    assert!(!shown.contains("output-secret"), "{shown}");
    assert_eq!(world.read("sync-tasks/app/attempts"), "once\n");
}

#[test]
fn state_that_opentofu_encrypts_is_inspected_and_missed_when_it_is_gone() {
    let encryption = r#"
        key_provider "pbkdf2" "test" {
          passphrase = "a passphrase for this test"
          iterations = 200000
        }
        method "aes_gcm" "test" { keys = key_provider.pbkdf2.test }
        state { method = method.aes_gcm.test }"#;
    for backend in [r#"backend "local" {}"#, ""] {
        let world = World::new();
        let consul = Consul::start(&world);
        world.set_env("TF_ENCRYPTION", encryption);
        // Its state is small, as a machine's is.
        let module = "variable \"services\" {}\nresource \"terraform_data\" \"one\" {}";
        world.write("small/main.tf", module);
        let configure = |lb| world.config().opentofu().consul(&consul).driver(backend).task(lb);
        let lb = task("lb").module("./small");
        configure(lb.clone()).write();
        world.run(&["run"]).succeeds();

        configure(lb.with(r#"description = "another root module""#)).write();
        world.run(&["inspect"]).succeeds().says("No changes.");

        consul.delete_kv("consul-terraform-sync/terraform-env:lb");
        world.remove("sync-tasks/lb");
        world.run(&["run"]).fails().says("its state is gone");
    }
}
