//! What a pull request runs: reports, exit codes, snapshots and rendered modules.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Consul, Outcome, World, task};

fn parsed(outcome: &Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[test]
fn the_exit_code_tells_changes_from_holds_and_an_error_wins() {
    let world = World::new();
    world.list_web(&["a"]);
    let few = task("few").with("guard { min_instances = 2 }");
    let asks = task("asks").with(r#"guard { approval = "always" }"#);
    let config = world.config().file_catalog("catalog").task(few).task(asks);
    config.task(task("lost").module("./nowhere")).task(task("lb")).write();

    let all = world.run(&["start", "-inspect", "-detailed-exitcode", "-format=json"]).exits(11);
    let all = parsed(&all);
    let [few, asks, lost, lb] = [0, 1, 2, 3].map(|at| &all["tasks"][at]);
    assert!(few["hold"].as_str().unwrap().contains("min_instances is 2"));
    assert!(asks["hold"].as_str().unwrap().contains("needs approval"));
    assert!(lost["error"].as_str().unwrap().contains("nowhere"));
    assert_eq!(
        json!([
            lb["name"],
            lb["changes_present"],
            lb["add"],
            lb["destroy"],
            lb["error"],
            lb["hold"]
        ]),
        json!(["lb", true, 1, 0, null, null])
    );
    let plan = lb["plan"].as_str().unwrap();
    assert!(plan.trim_end().ends_with("1 to add, 0 to change, 0 to destroy."), "{plan}");

    world.run(&["inspect", "-detailed-exitcode", "lb"]).exits(2);
    world.run(&["inspect", "-detailed-exitcode", "few"]).exits(3).says("would hold task 'few'");
}

#[test]
fn a_flag_of_reviews_never_leads_to_an_apply() {
    let world = World::new();
    world.config().file_catalog("catalog").task(task("lb")).write();
    for flag in ["-catalog-snapshot=saved.json", "-format=text", "-detailed-exitcode"] {
        world.run(&["start", "-once", flag]).exits(14).says("need -inspect");
        world.run(&["run", flag]).exits(14);
    }
}

#[test]
fn an_edited_snapshot_asks_what_if_without_the_catalog() {
    let world = World::new();
    world.list_web(&["a", "b", "c"]);
    let lb = task("lb").with("guard { max_shrink_percent = 50 }");
    world.config().file_catalog("catalog").task(lb.clone()).write();
    world.run(&["run"]).succeeds();
    let mut saved = parsed(&world.run(&["catalog", "export"]).succeeds());
    world.remove("catalog");
    let inspect = || world.run(&["inspect", "-detailed-exitcode", "-catalog-snapshot=saved.json"]);

    let marked = format!("\u{feff}{saved:#}").replace('\n', "\r\n");
    world.write("saved.json", Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes)));
    inspect().exits(0).says("No changes.");

    saved["services"][0]["instances"]["web"].as_array_mut().unwrap().truncate(1);
    world.write("saved.json", saved.to_string());
    inspect().exits(3).says("from 3 to 1");
    world.remove("sync-tasks/lb/terraform.tfstate.d");
    inspect().exits(3).says("its state is gone");
    world.remove("sync-tasks");
    inspect().exits(2).says("max_shrink_percent was not judged");

    world.config().file_catalog("catalog").task(lb.services(&["web", "db"])).write();
    inspect().exits(11).says(r#"the snapshot does not have the service "db""#);
    world.write("saved.json", r#"{"version": 2}"#);
    inspect().exits(15).says("upgrade tfsync");
}

#[test]
fn beside_a_daemon_in_mid_apply_it_takes_no_lock_and_leaves_nothing() {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register("web", "a");
    world.config().consul(&consul).task(task("lb")).write();
    let daemon = world.start();
    daemon.settle("lb");
    let gate = world.gate("lb");
    consul.register("web", "b");
    gate.wait_until_reached();

    let keys = || consul.http.get("/v1/kv/?keys").json;
    let files = || -> BTreeMap<PathBuf, _> {
        let entries = walkdir::WalkDir::new(world.path("sync-tasks")).into_iter().flatten();
        // The daemon's own: its store, and what its Terraform prints while it waits.
        let is_live = |name: &str| name == "output" || name.starts_with("tfsync.db");
        let still = entries.filter(|entry| !is_live(&entry.file_name().to_string_lossy()));
        still.map(|it| (it.path().to_owned(), it.metadata().unwrap().modified().unwrap())).collect()
    };
    let before = (keys(), files());
    assert!(before.0.to_string().contains(".lock"), "{}", before.0);
    world.config().consul(&consul).task(task("lb")).task(task("new")).write_to("proposed.hcl");
    let outcome = world.run(&["inspect", "-config-file=proposed.hcl", "-detailed-exitcode"]);
    outcome.exits(2).says("2 would change");
    assert_eq!((keys(), files()), before);

    gate.open();
    world.expect("lb", &["a", "b"]);
}

#[test]
fn a_fresh_checkout_takes_outputs_from_state_and_no_format_shows_a_secret() {
    let world = World::new();
    let consul = Consul::start(&world);
    let net = r#"variable "services" {}
        output "subnet" { value = "subnet-7" }
        output "token" {
          value     = "output-hush"
          sensitive = true
        }"#;
    let app = r#"variable "services" {}
        variable "outputs" {}
        variable "password" {}
        resource "terraform_data" "subnet" { input = nonsensitive(sensitive(var.outputs.net.subnet)) }
        resource "terraform_data" "token" { input = var.outputs.net.token }
        resource "terraform_data" "password" { input = var.password }"#;
    world.write("net/main.tf", net);
    world.write("app/main.tf", app);
    world.write("app.tfvars", r#"password = "variable-hush""#);
    let app = task("app").module("./app").with(r#"variable_files = ["app.tfvars"]"#);
    let app = app.with(r#"depends_on = ["net"]"#).with(r#"module_input "outputs" {}"#);
    world.config().consul(&consul).task(task("net").module("./net")).task(app).write();
    world.run(&["run", "net"]).succeeds();
    world.remove("sync-tasks");

    for format in ["-format=text", "-format=json", "-format=markdown"] {
        let outcome = world.run(&["inspect", format, "app"]).succeeds().says("subnet-7");
        assert!(!outcome.output().contains("-hush"), "{outcome:?}");
    }
    assert!(!world.path("sync-tasks").exists());
}

#[test]
fn render_needs_no_terraform_reads_no_secret_and_overwrites_only_its_own() {
    let world = World::new();
    world.list_web(&["web-1"]);
    world.set_env("PASSWORD", "hush");
    let config = world.config().terraform_dir(world.path("absent")).file_catalog("catalog");
    let config =
        config.text(r#"terraform_provider "null" { password = "{{ env \"PASSWORD\" }}" }"#);
    config.task(task("lb").with(r#"providers = ["null"]"#)).task(task("module")).write();

    for _ in 0..2 {
        assert_eq!(world.run(&["render", "-out=shown", "lb"]).succeeds().stdout, "shown/lb\n");
    }
    assert!(world.read("shown/lb/terraform.tfvars").contains("web-1"));
    let private = "shown/lb/providers.auto.tfvars";
    assert!(world.read(private).contains("{{ env") && !world.read(private).contains("hush"));
    assert_eq!(fs::metadata(world.path(private)).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!world.path("absent").exists() && !world.path("sync-tasks").exists());

    let written = world.read("module/main.tf");
    world.run(&["render", "-out=.", "module"]).exits(11).says("choose another -out");
    assert_eq!(world.read("module/main.tf"), written);
}
