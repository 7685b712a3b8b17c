//! What reaches a module through real Terraform.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::*;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use crate::support::{Consul, World, task};

/// JSON would not do: Terraform normalises that text too, and joins an accent to the `n` of `\n`.
const ECHO_AS_BASE64: &str = r#"
variable "services" {}
resource "terraform_data" "echo" {
  for_each = { for key, one in var.services : key => one if length(one.meta) > 0 }
  input    = join(" ", [for k, v in each.value.meta : "${base64encode(k)}:${base64encode(v)}"])
}
"#;

/// Text made of what means something to HCL, Tera or a shell, and of any character at all.
fn awkward_text() -> impl Strategy<Value = String> {
    let pieces = [
        "$", "%", "{", "}", "${", "%{", "$${", "%%{", "~}", "\\", "\"", "'", "\n", "\r", "\t",
        "\0", " ", "a", "for", "if", "null", "<<E", "#", "/*", "{{", "{%", "\\u0041", "\u{301}",
        "\u{feff}", "\u{fffd}", "\u{2028}", "\u{600}", "😀",
    ];
    let piece = prop_oneof![
        5 => prop::sample::select(pieces.to_vec()).prop_map(str::to_owned),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(piece, 0..7).prop_map(|pieces| pieces.concat())
}

#[test]
fn any_catalog_text_arrives_unchanged() {
    let entries = prop::collection::vec((awkward_text(), awkward_text()), 1500);
    let entries = entries.new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let nfc = |text: &str| text.nfc().collect::<String>();
    // One key for each normal form, since keys that collide are skipped.
    let entries: BTreeMap<String, _> =
        entries.into_iter().map(|(key, value)| (nfc(&key), (key, value))).collect();
    let sent: BTreeMap<String, String> = entries.into_values().collect();
    let expected: BTreeMap<String, String> =
        sent.iter().map(|(key, value)| (nfc(key), nfc(value))).collect();

    // With 500 more instances it travels in parts, which have another syntax.
    for (opentofu, others) in [(false, 0), (true, 0), (false, 500), (true, 500)] {
        let world = World::new();
        world.write("echo/main.tf", ECHO_AS_BASE64);
        let mut services = vec![json!({ "name": "web", "id": "${a}\"", "meta": sent })];
        services.extend((0..others).map(|n| json!({ "name": "web", "id": n.to_string() })));
        world.write("catalog.json", json!({ "services": services }).to_string());
        let config = world.config().file_catalog("catalog.json").task(task("lb").module("./echo"));
        if opentofu { config.opentofu() } else { config }.write();
        world.run(&["run"]).succeeds();

        let state = world.read("sync-tasks/lb/terraform.tfstate.d/lb/terraform.tfstate");
        let state: Value = serde_json::from_str(&state).unwrap();
        let instance = &state["resources"][0]["instances"][0];
        assert_eq!(instance["index_key"], "${a}\".local.dc1");
        let decode = |text: &str| String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap();
        let pairs = instance["attributes"]["input"]["value"].as_str().unwrap().split(' ');
        let pairs = pairs.map(|pair| pair.split_once(':').unwrap());
        let seen: BTreeMap<_, _> = pairs.map(|(key, value)| (decode(key), decode(value))).collect();
        for (key, value) in &expected {
            assert_eq!(seen.get(key), Some(value), "under the key {key:?}");
        }
        assert_eq!(seen.len(), expected.len());
    }
}

#[test]
fn arguments_variable_files_and_task_env_reach_the_module() {
    let world = World::new().with_local_provider();
    let consul = Consul::start(&world);
    let module = r#"
        variable "services" {}
        variable "pools" {}
        variable "local" {}
        variable "limits" {}
        resource "terraform_data" "x" {
          provisioner "local-exec" {
            command     = "printf %s \"$SEEN\" >seen.json; printf %s \"$REGION\" >region"
            environment = { SEEN = jsonencode([var.pools, var.local, var.limits]) }
          }
        }"#;
    world.write("echo/main.tf", module);
    world.write("lb.tfvars", "pools = [{ name = \"$${a}\", weight = 1 + 1 }]\nlocal = null\n");
    let providers = r#"
        terraform_provider "local" { alias = "east", task_env { REGION = "east" } }
        terraform_provider "local" { alias = "west", task_env { REGION = "west" } }"#;
    let lb = task("lb")
        .module("./echo")
        .with(r#"description = "two\nlines""#)
        .with(r#"providers = ["local.west"], variable_files = ["lb.tfvars"]"#)
        .with(r#"arguments = { limits = { "for" = [1.5, true], text = "${x}" } }"#);
    let required =
        r#"required_providers { local = { source = "hashicorp/local", version = ">= 2" } }"#;
    world.config().consul(&consul).driver(required).text(providers).task(lb).write();
    world.run(&["run"]).succeeds();

    let seen: Value = serde_json::from_str(&world.read("sync-tasks/lb/seen.json")).unwrap();
    let limits = json!({ "for": [1.5, true], "text": "${x}" });
    assert_eq!(seen, json!([[{ "name": "${a}", "weight": 2 }], null, limits]));
    assert_eq!(world.read("sync-tasks/lb/region"), "west");
    for private in ["main.tf", "providers.auto.tfvars", "variables.auto.tfvars"] {
        let mode =
            world.path("sync-tasks/lb").join(private).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{private}");
    }
    let main = world.read("sync-tasks/lb/main.tf");
    for line in ["# two\n# lines\n", r#""source" = "hashicorp/local""#, r#"provider "local" {"#] {
        assert!(main.contains(line), "no {line:?} in:\n{main}");
    }
}

#[test]
fn a_large_input_travels_in_parts_and_arrives_as_one_map() {
    let world = World::new();
    let module = r#"
        variable "services" {}
        variable "catalog_services" {}
        resource "terraform_data" "seen" {
          input = [
            length(var.services), var.services["s600.local.dc1"].port,
            var.services == tomap(var.services),
            length(var.catalog_services), var.catalog_services["s600"][0],
          ]
        }"#;
    world.write("count/main.tf", module);
    let service = |n: u16| json!({ "name": format!("s{n}"), "port": n, "tags": [format!("t{n}")] });
    let catalog = |last| json!({ "services": Vec::from_iter((1..=last).map(service)) }).to_string();
    world.write("catalog.json", catalog(601));
    let lb = task("lb").module("./count").condition("catalog-services", r#"regexp = "^s""#);
    let lb = lb.with(r#"module_input "services" { regexp = "^s" }"#);
    let hooked =
        lb.clone().with(r#"hook "before_apply" { command = ["sh", "-c", "cat >plan.json"] }"#);
    world.config().file_catalog("catalog.json").task(hooked).write();
    world.run(&["run"]).succeeds();

    let plan: Value = serde_json::from_str(&world.read("plan.json")).unwrap();
    assert_eq!(plan["variables"]["services"]["value"].as_object().unwrap().len(), 601);
    assert_eq!(world.read("sync-tasks/lb/main.tf").matches("merge(var.").count(), 2);
    let state = world.read("sync-tasks/lb/terraform.tfstate.d/lb/terraform.tfstate");
    let state: Value = serde_json::from_str(&state).unwrap();
    let seen = &state["resources"][0]["instances"][0]["attributes"]["input"]["value"];
    assert_eq!(*seen, json!([601, 600, true, 601, "t600"]));

    // Without a saved plan Terraform answers in JSON, and its counts and errors read as ever.
    world.config().driver("log = true").file_catalog("catalog.json").task(lb).write();
    world.write("catalog.json", catalog(602));
    let changed = world.run(&["run"]).succeeds().says("seen: Plan to update").says("+0 ~1 -0");
    assert!(!changed.output().contains("@message"), "{}", changed.output());
    world.write("count/main.tf", r#"variable "services" {}"#);
    let failed = world.run(&["run"]).fails().says("on main.tf line");
    failed.says(r#"variable "catalog_services" { type = any }"#);
}
