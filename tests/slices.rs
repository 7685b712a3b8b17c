//! `slice_size`: one task over several states.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::{Value, json};

use crate::support::{Consul, Daemon, TaskText, World, task, until};

/// A target is the file `device/lb/PORT`, and each creation is logged with the instance's id.
const TARGETS: &str = r#"
variable "services" { type = any }
variable "note" { default = "" }
resource "local_file" "target" {
  for_each = var.services
  filename = "../../device/lb/${each.value.port}"
  content  = var.note
  provisioner "local-exec" { command = "echo ${each.value.id} >>../../device/lb.created" }
}
"#;
const SHARED: &str = "resource \"terraform_data\" \"pool\" {}\n";

struct Lab {
    world: World,
    /// Each instance's port, by its id.
    ports: BTreeMap<String, u16>,
}

fn sliced(size: usize) -> TaskText {
    plain().with(&format!("slice_size = {size}"))
}

fn plain() -> TaskText {
    task("lb").module("./targets").with(r#"retry { max = "1s" }"#)
}

impl Lab {
    fn new(ports: Range<u16>, task: TaskText) -> Self {
        let mut lab = Self { world: World::new().with_local_provider(), ports: BTreeMap::new() };
        lab.world.write("targets/main.tf", TARGETS);
        lab.configure(task);
        lab.change(&[], &Vec::from_iter(ports.map(|port| (port, port))));
        lab
    }

    fn configure(&self, task: TaskText) {
        self.world.config().file_catalog("catalog").task(task).write();
    }

    /// Takes out instances by their numbers, and sets others with their ports.
    fn change(&mut self, gone: &[u16], set: &[(u16, u16)]) {
        gone.iter().for_each(|number| _ = self.ports.remove(&format!("i{number}")));
        self.ports.extend(set.iter().map(|(number, port)| (format!("i{number}"), *port)));
        let instance =
            |(id, port)| json!({ "name": "web", "id": id, "address": "192.0.2.1", "port": port });
        self.world.list_services(self.ports.iter().map(instance).collect());
    }

    #[track_caller]
    fn expect_catalog(&self) {
        let mut ports = Vec::from_iter(self.ports.values().map(u16::to_string));
        ports.sort();
        assert_eq!(self.world.device("lb"), ports);
    }

    #[track_caller]
    fn run(&self) {
        self.world.run(&["run"]).succeeds();
        self.expect_catalog();
    }

    #[track_caller]
    fn sync(&self, daemon: &Daemon) {
        daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(200);
        self.expect_catalog();
    }

    /// The text of each state, by its workspace.
    fn states(&self) -> BTreeMap<String, String> {
        let dirs = std::fs::read_dir(self.world.path("sync-tasks")).unwrap();
        let names = dirs.map(|it| it.unwrap().file_name().into_string().unwrap());
        let state = |name: String| (name.clone(), self.world.read(state_file(&name)));
        names.filter(|name| name.starts_with("lb")).map(state).collect()
    }

    fn changed_since(&self, before: &BTreeMap<String, String>) -> Vec<String> {
        self.states()
            .into_iter()
            .filter(|(name, it)| before.get(name) != Some(it))
            .map(|it| it.0)
            .collect()
    }
}

fn state_file(name: &str) -> String {
    format!("sync-tasks/{name}/terraform.tfstate.d/{name}/terraform.tfstate")
}

#[test]
fn a_change_runs_only_its_slice_and_the_assignment_outlives_a_restart_and_the_store() {
    let mut lab = Lab::new(1..7, sliced(2));
    let mut daemon = lab.world.start();
    lab.sync(&daemon);
    let before = lab.states();
    assert!(before.keys().eq(["lb", "lb-slice-1", "lb-slice-2"]));
    lab.change(&[3], &[(7, 7)]);
    lab.sync(&daemon);
    assert_eq!(lab.changed_since(&before), ["lb-slice-1"]);
    assert_eq!(daemon.get("/v1/tasks").json["tasks"].as_array().unwrap().len(), 1);

    lab.change(&[5, 6], &[]);
    lab.sync(&daemon);
    assert!(lab.states().keys().eq(["lb", "lb-slice-1"]));
    daemon.stop();

    lab.world.remove("sync-tasks/tfsync.db");
    lab.world.remove("sync-tasks/.states");
    lab.configure(plain());
    lab.world.run(&["run"]).fails().says("put `slice_size` back");
    lab.configure(sliced(3));
    lab.change(&[1], &[(0, 10)]);
    lab.world.run(&["inspect"]).succeeds().says("1 to add, 0 to change, 1 to destroy");
    lab.run();
    assert_eq!(lab.world.duplicates("lb"), 0);
}

#[test]
fn an_endpoint_that_changes_hands_stays_on_the_device() {
    let mut lab = Lab::new(1..7, sliced(2));
    let daemon = lab.world.start();
    lab.sync(&daemon);
    // A successor; two instances of different slices that swap; a successor that comes early.
    for (gone, set) in [(&[1, 6][..], &[(7, 6)][..]), (&[], &[(2, 3), (3, 2)])] {
        lab.change(gone, set);
        lab.sync(&daemon);
    }
    lab.change(&[], &[(8, 4)]);
    daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(200);
    lab.change(&[4], &[]);
    lab.sync(&daemon);
}

#[test]
fn the_key_can_be_added_changed_and_removed_without_recreating_anything() {
    let mut lab = Lab::new(1..4, plain());
    lab.run();
    for (number, task, states) in [(4, sliced(2), 2), (5, sliced(1), 3), (6, plain(), 3)] {
        lab.configure(task);
        lab.world.run(&["inspect", "-detailed-exitcode"]).succeeds();
        lab.run();
        lab.change(&[], &[(number, number)]);
        lab.run();
        assert_eq!((lab.states().len(), lab.world.duplicates("lb")), (states, 0));
    }
}

#[test]
fn a_shared_resource_is_refused_even_while_one_slice_is_enough() {
    for size in [2, 10] {
        let lab = Lab::new(1..5, sliced(size));
        lab.world.write("targets/pool.tf", SHARED);
        for command in ["inspect", "run"] {
            lab.world
                .run(&[command])
                .fails()
                .says("`terraform_data.pool`")
                .says("a task that this task depends on");
        }
        assert!(lab.world.device("lb").is_empty());
        lab.configure(plain());
        lab.run();
    }
}

#[test]
fn guards_hooks_holds_and_a_destroy_cover_all_slices_as_one_task() {
    let hook = r#"hook "before_apply" { command = ["sh", "-c", "cat >>plans"] }"#;
    let mut lab = Lab::new(1..7, sliced(2).with("guard { max_destroy = 1 }").with(hook));
    let daemon = lab.world.start();
    lab.sync(&daemon);
    let plans = lab.world.read("plans") + &lab.world.read("sync-tasks/lb/plans");
    let plan: Value = serde_json::from_str(&plans).unwrap();
    assert_eq!(plan["resource_changes"].as_array().unwrap().len(), 6);

    lab.change(&[1, 6], &[]);
    daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(409);
    let hold = daemon.status("lb")["hold"].clone();
    assert_eq!((&hold["changes"]["destroy"], lab.world.device("lb").len()), (&json!(2), 6));
    daemon.call("POST", "/v1/tasks/lb/approve", json!({ "id": hold["id"] })).expect(200);
    lab.expect_catalog();

    lab.world.remove("device/lb/3");
    daemon.call("POST", "/v1/tasks/lb/run", Value::Null).expect(200);
    lab.expect_catalog();
    daemon.call("DELETE", "/v1/tasks/lb?destroy=true", Value::Null).expect(202);
    assert_eq!((lab.world.device("lb").len(), lab.states().len()), (0, 1));
}

#[test]
fn a_slice_whose_state_is_lost_holds_the_task_until_it_is_restored() {
    let mut lab = Lab::new(1..7, sliced(2));
    let daemon = lab.world.start();
    lab.sync(&daemon);
    lab.world.remove(state_file("lb-slice-2"));
    daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(409);
    assert!(daemon.status("lb")["hold"]["reason"].as_str().unwrap().starts_with("in slice 2, "));
    lab.change(&[], &[(7, 7)]);
    lab.world.run(&["task", "restore", "lb"]).succeeds();
    lab.sync(&daemon);
    assert_eq!(lab.world.duplicates("lb"), 0);
}

#[test]
fn slices_go_on_with_another_member_of_a_cluster_and_leave_no_empty_state_in_consul() {
    let lab = Lab::new(0..0, plain());
    let (world, consul) = (&lab.world, Consul::for_cluster(&lab.world));
    let register = |port: u16| {
        consul.register_with("web", &format!("i{port}"), json!({ "Service": { "Port": port } }))
    };
    (1..5).for_each(register);
    world.write("targets/main.tf", TARGETS.replace("../..", &world.dir().to_string_lossy()));
    let join = |id: &str| {
        world.config().consul(&consul).task(sliced(2)).write_member(id);
        world.start_member(id)
    };
    let mut first = join("a");
    world.expect_device("lb", &["1", "2", "3", "4"]);
    first.stop();
    let _second = join("b");
    ["i3", "i4"].into_iter().for_each(|id| consul.deregister(id));
    world.expect_device("lb", &["1", "2"]);
    until("the empty slice goes", || {
        consul.get_kv("consul-terraform-sync/terraform-env:lb-slice-1").is_none()
    });
    register(5);
    world.expect_device("lb", &["1", "2", "5"]);
}

#[test]
fn one_approval_covers_both_passes_of_a_swap() {
    let mut lab = Lab::new(1..5, sliced(2));
    lab.run();
    lab.configure(sliced(2).with(r#"guard { approval = "always" }"#));
    lab.change(&[], &[(1, 3), (3, 1)]);
    let daemon = lab.world.start();
    daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(409);
    lab.world
        .run(&["task", "approve", "-auto-approve", "lb"])
        .succeeds()
        .says("moves to another slice");
    lab.expect_catalog();
}

#[test]
fn a_slice_that_cannot_be_planned_keeps_no_other_from_its_removals_and_moves() {
    const REFUSES_666: &str = r#"
resource "terraform_data" "check" {
  for_each = var.services
  lifecycle {
    precondition {
      condition     = each.value.port != 666
      error_message = "That port is forbidden."
    }
  }
}
"#;
    let mut lab = Lab::new(1..7, sliced(2).with(r#"buffer_period { min = "1h" }"#));
    lab.world.write("targets/check.tf", REFUSES_666);
    let daemon = lab.world.start();
    lab.sync(&daemon);
    lab.change(&[2], &[(1, 3), (3, 1), (6, 666)]);
    let answer = daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(500);
    assert!(answer.to_string().contains("That port is forbidden"), "{answer}");
    assert_eq!(lab.world.device("lb"), ["1", "3", "4", "5", "6"]);
    lab.change(&[6], &[]);
    lab.sync(&daemon);
}

#[test]
fn a_task_whose_slices_give_no_outputs_still_follows_the_catalog() {
    let mut lab = Lab::new(1..5, sliced(2));
    lab.run();
    lab.world.write("user/main.tf", "variable \"services\" {}\nvariable \"outputs\" {}\n");
    let user =
        task("user").module("./user").with("depends_on = [\"lb\"]\nmodule_input \"outputs\" {}");
    lab.world.config().file_catalog("catalog").task(plain()).task(user).write();
    lab.change(&[1], &[]);
    lab.world.run(&["run"]).fails().says("the outputs of task 'lb' are not known");
    lab.expect_catalog();
}
