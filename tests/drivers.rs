//! What holds whichever driver runs Terraform. Each test runs on this machine and in the stand-in
//! for HCP Terraform, and none of its steps knows which.

use serde_json::{Value, json};

use crate::support::{Config, Daemon, Hcp, World, task, tools, until, until_eq, until_some};

struct Rig {
    world: World,
    hcp: Option<Hcp>,
}

impl Rig {
    fn new(start: fn(&World) -> Option<Hcp>) -> Self {
        let world = World::new();
        world.list_web(&["a"]);
        Self { hcp: start(&world), world }
    }

    fn config(&self) -> Config<'_> {
        self.hcp.iter().fold(self.world.config(), Config::hcp).file_catalog("catalog")
    }
}

macro_rules! on_both_drivers {
    ($($steps:ident),+ $(,)?) => {
        mod local {
            $(#[test] fn $steps() { super::$steps(&super::Rig::new(|_| None)) })+
        }
        mod hcp {
            use crate::support::Hcp;
            $(#[test] fn $steps() { super::$steps(&super::Rig::new(|world| Some(Hcp::start(world)))) })+
        }
    };
}

on_both_drivers!(
    a_task_is_inspected_applied_healed_and_destroyed,
    a_built_in_module_runs_and_its_drift_is_found,
    provider_settings_and_outputs_reach_a_module,
    a_guard_and_a_hook_see_the_plan_before_it_is_applied,
    a_hung_apply_times_out_and_the_next_one_succeeds,
);

fn a_task_is_inspected_applied_healed_and_destroyed(rig @ Rig { world, .. }: &Rig) {
    let farewell = format!(
        r#"resource "terraform_data" "farewell" {{
          provisioner "local-exec" {{
            when    = destroy
            command = "touch {}"
          }}
        }}"#,
        world.path("destroyed").display()
    );
    world.write("module/farewell.tf", farewell);
    rig.config().task(task("lb")).write();
    world.run(&["inspect"]).succeeds().says("module.lb.terraform_data.record will be created");
    assert_eq!(world.attempts("lb"), 0);

    let daemon = world.start();
    daemon.settle("lb");
    assert_eq!(world.ids("lb").unwrap(), ["a"]);
    let inspection = daemon.call("PATCH", "/v1/tasks/lb?run=inspect", json!({ "enabled": true }));
    assert_eq!(inspection.expect(200)["inspect"]["changes_present"], false);

    world.fail("lb");
    world.list_web(&["a", "${b}"]);
    daemon.expect_log("Error: local-exec provisioner error");
    world.heal("lb");
    world.expect("lb", &["a", "${b}"]);
    daemon.settle("lb");
    let runs = daemon.get("/v1/tasks/lb/runs").expect(200);
    let path = format!("/v1/tasks/lb/runs/{}", runs["runs"][0]["id"].as_str().unwrap());
    let run = daemon.get(&path).text;
    assert!(run.contains("Apply complete!") && !run.contains("\\u00"), "{run}");

    let plan = daemon.call("DELETE", "/v1/tasks/lb?destroy=true&run=inspect", Value::Null);
    assert!(plan.text.contains("2 to destroy") && !world.path("destroyed").exists(), "{plan:?}");
    daemon.call("DELETE", "/v1/tasks/lb?destroy=true", Value::Null).expect(202);
    assert!(world.path("destroyed").exists());
    assert_eq!(world.runs("lb"), 2);
}

fn a_built_in_module_runs_and_its_drift_is_found(rig @ Rig { world, .. }: &Rig) {
    world.list_services(json!([{ "name": "web", "address": "127.0.0.1", "port": 80 }]));
    let targets = task("targets")
        .module("builtin:prometheus")
        .with(&format!("arguments = {{ path = {:?} }}", world.path("targets.json")))
        .with(r#"drift { interval = "500ms" }"#);
    rig.config().task(targets).write();
    let daemon = world.start();
    daemon.expect_log("task completed");
    assert!(world.read("targets.json").contains("127.0.0.1:80"));

    world.write("targets.json", "edited");
    until("drift is shown", || daemon.status("targets")["drift"].is_object());
    assert_eq!(world.read("targets.json"), "edited");
    daemon.call("POST", "/v1/tasks/targets/run", Value::Null).expect(200);
    assert!(world.read("targets.json").contains("127.0.0.1:80"));
}

fn provider_settings_and_outputs_reach_a_module(rig @ Rig { world, .. }: &Rig) {
    let net = r#"variable "services" { type = map(object({ id = string })) }
        output "ids" { value = values(var.services)[*].id }
        output "token" {
          value     = join("-", ["output", "secret"])
          sensitive = true
        }"#;
    let app = r#"variable "services" { type = any }
        variable "outputs" { type = any }
        variable "dir" { type = string }
        resource "terraform_data" "use" {
          triggers_replace = var.outputs
          provisioner "local-exec" {
            command     = "cd ${var.dir}; printf %s \"$SEEN\" >seen; printf %s \"$REGION\" >region"
            environment = { SEEN = jsonencode(var.outputs["net"]) }
          }
        }"#;
    world.write("net/main.tf", net);
    world.write("app/main.tf", app);
    world.take_providers_from(&tools::mirror_of(tools::DNS_PROVIDER));
    world.set_env("REGION_NAME", "env-secret");
    let provider = r#"terraform_provider "dns" {
        update { server = "127.0.0.1", key_name = "provider-secret-${x}." }
        task_env { REGION = "{{ env \"REGION_NAME\" }}" }
    }"#;
    let app = task("app")
        .module("./app")
        .with(r#"providers = ["dns"], depends_on = ["net"]"#)
        .with(&format!("arguments = {{ dir = {:?} }}", world.dir()))
        .with(r#"module_input "outputs" {}"#)
        .with(r#"hook "before_apply" { command = ["sh", "-c", "cat >plan.json"] }"#);
    let required = r#"required_providers { dns = { source = "hashicorp/dns" } }"#;
    rig.config()
        .driver(required)
        .text(provider)
        .task(app)
        .task(task("net").module("./net"))
        .write();
    let outcome = world.run(&["run"]).succeeds();

    let read = |file| serde_json::from_str::<Value>(&world.read(file)).unwrap();
    assert_eq!(read("seen"), json!({ "ids": ["a"], "token": "output-secret" }));
    assert_eq!(world.read("region"), "env-secret");
    let settings = read("plan.json")["variables"]["dns"]["value"].to_string();
    assert!(settings.contains("provider-secret-${x}."), "{settings}");

    let uploads = rig.hcp.iter().flat_map(Hcp::uploaded);
    for (name, text) in uploads.chain([("the log".to_owned(), outcome.output())]) {
        assert!(!text.contains("-secret"), "a secret is in {name}: {text}");
    }
}

#[track_caller]
fn hold_after(daemon: &Daemon, old: &Value) -> Value {
    until_some("a new hold", || {
        let status = daemon.status("lb");
        (status["phase"] == "held" && status["hold"]["id"] != *old).then(|| status["hold"].clone())
    })
}

fn a_guard_and_a_hook_see_the_plan_before_it_is_applied(rig @ Rig { world, .. }: &Rig) {
    let hook =
        r#"hook "before_apply" { command = ["sh", "-c", "cat >plan.json; test ! -e veto"] }"#;
    rig.config().task(task("lb").with("guard { max_destroy = 0 }").with(hook)).write();
    world.write("veto", "");
    world.run(&["run"]).fails().says("before_apply");
    let plan: Value = serde_json::from_str(&world.read("plan.json")).unwrap();
    assert_eq!(plan["resource_changes"][0]["address"], "module.lb.terraform_data.record");
    assert_eq!(world.attempts("lb"), 0);

    world.remove("veto");
    let daemon = world.start();
    world.expect("lb", &["a"]);
    let decide = |verb: &str, hold: &Value| {
        daemon.call("POST", &format!("/v1/tasks/lb/{verb}"), json!({ "id": hold["id"] }))
    };
    world.list_web(&["b"]);
    let first = hold_after(&daemon, &Value::Null);
    assert!(first["reason"].as_str().unwrap().contains("max_destroy"), "{first}");
    assert!(first["plan"].as_str().unwrap().contains("must be replaced"), "{first}");
    decide("reject", &first).expect(200);
    until_eq("the hold", Value::Null, || daemon.status("lb")["hold"].clone());

    world.list_web(&["c"]);
    let second = hold_after(&daemon, &first["id"]);
    decide("approve", &first).expect(409);
    assert_eq!(world.attempts("lb"), 1);
    decide("approve", &second).expect(200);
    assert_eq!((world.ids("lb").unwrap(), world.attempts("lb")), (vec!["c".to_owned()], 2));
}

fn a_hung_apply_times_out_and_the_next_one_succeeds(rig @ Rig { world, .. }: &Rig) {
    rig.config().task(task("lb").with(r#"timeout = "4s""#)).write();
    let gate = world.gate("lb");
    world.run(&["run"]).fails().says("timed out after 4s");

    // An apply that was left to hang would keep this one waiting.
    world.write("module/record.sh", format!("touch {:?}", world.path("applied")));
    rig.config().task(task("lb")).write();
    world.run(&["run"]).succeeds();
    assert!(world.path("applied").exists());
    gate.open();
}
