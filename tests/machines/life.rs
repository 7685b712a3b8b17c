//! The life of machines, from their records to their destruction, with real Terraform and Consul.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Consul, Daemon, Signal, World, machine_set, until, until_eq, until_some};

const UNLISTED: &str = "catalog = []\n";
const QUICK_RETRY: &str = "retry { min = \"50ms\" max = \"200ms\" }\n";

fn world() -> World {
    let world = World::new();
    world.write_machine_module("vm");
    world
}

/// Keeps the state out of Consul, which most tests do not have.
fn configure(world: &World, text: impl std::fmt::Display) {
    world.config().driver("backend \"local\" {}").text(text).write();
}

fn consul_block(consul: &Consul) -> String {
    format!("consul {{ address = {:?} }}\n", consul.address())
}

#[track_caller]
fn reload(world: &World, daemon: &Daemon, text: String) {
    configure(world, text);
    daemon.call("POST", "/v1/reload", Value::Null).expect(200);
}

fn text<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

/// Why this daemon has applied the machine, each time, by its log.
fn triggers(daemon: &Daemon, machine: &Value) -> Vec<String> {
    let log = daemon.log();
    let own = log.lines().filter(|line| line.contains(text(machine, "id")));
    let triggers = own.filter_map(|line| line.split_once("trigger=")?.1.split(' ').next());
    triggers.map(str::to_owned).collect()
}

fn instances(machines: &[Value]) -> BTreeSet<String> {
    machines.iter().map(|machine| format!("vm-{}", text(machine, "nonce"))).collect()
}

fn set_status(daemon: &Daemon, set: &str) -> Value {
    daemon.get(&format!("/v1/machine-sets/{set}")).expect(200)["machine_set"].take()
}

fn scale(daemon: &Daemon, set: &str, replicas: usize) -> u16 {
    daemon.call("PATCH", &format!("/v1/machine-sets/{set}"), json!({ "replicas": replicas })).status
}

fn remove(daemon: &Daemon, machine: &Value, query: &str) -> bool {
    let path = format!("/v1/machines/{}{query}", text(machine, "id"));
    matches!(daemon.call("DELETE", &path, Value::Null).status, 200..300)
}

/// The machine as it is now; `Null` once it is gone.
fn now(daemon: &Daemon, machine: &Value) -> Value {
    let mut all = daemon.machines(text(machine, "set")).into_iter();
    all.find(|it| it["id"] == machine["id"]).unwrap_or_default()
}

#[track_caller]
fn expect(daemon: &Daemon, machine: &Value, key: &str, part: &str) {
    let what = format!("the {key} of {} has {part:?}", machine["id"]);
    until(&what, || text(&now(daemon, machine), key).contains(part));
}

#[track_caller]
fn expect_gone(daemon: &Daemon, machine: &Value) {
    until_eq("the machine", Value::Null, || now(daemon, machine));
}

/// Waits until one has been provisioned.
#[track_caller]
fn successor(daemon: &Daemon, old: &Value) -> Value {
    until_some(&format!("{} has a successor", old["id"]), || {
        let mut all = daemon.machines(text(old, "set")).into_iter();
        all.find(|it| it["replaces"] == old["id"] && it["instance_id"].is_string())
    })
}

#[test]
fn a_set_follows_the_last_word_on_its_size_and_tells_the_module_of_each_machine() {
    let world = world();
    let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    world.write("ca.pem", format!("{certificate}-----BEGIN PRIVATE KEY-----\nBBBB\n"));
    let rest =
        r#"catalog = [] series = "noble ${x}" constraints = { cores = 2 } ca_cert = "ca.pem""#;
    configure(&world, machine_set("web", 2, rest));
    let mut daemon = world.start();
    let first = daemon.expect_machines("web", 2);
    assert_eq!(world.instances(), instances(&first));
    assert_eq!(first[0]["hardware"], json!({ "cores": 2 }));

    let mut inputs = world.module_inputs(&first[0]);
    let password = inputs.as_object_mut().unwrap().remove("password").unwrap();
    let expected = json!({
        "id": first[0]["id"], "set": "web", "nonce": first[0]["nonce"], "series": "noble ${x}",
        "constraints": { "cores": 2 }, "host": "", "host_id": "", "container_type": "",
        "api_addresses": [daemon.http.url("")], "ca_cert": certificate,
    });
    assert_eq!(inputs, expected);
    assert_ne!(password, world.module_inputs(&first[1])["password"]);
    assert!(!daemon.log().contains(password.as_str().unwrap()));
    assert_eq!(triggers(&daemon, &first[0]), ["provision"]);

    assert_eq!(scale(&daemon, "web", 1), 200);
    assert_eq!(daemon.expect_machines("web", 1), first[1..]);
    assert_eq!(daemon.stop(), 0);
    let daemon = world.start();
    assert_eq!(daemon.expect_machines("web", 1), first[1..]);
    assert_eq!(set_status(&daemon, "web")["replicas"], 1);

    reload(&world, &daemon, machine_set("web", 3, rest));
    let last = daemon.expect_machines("web", 3);
    assert_eq!((&last[0], world.instances()), (&first[1], instances(&last)));

    scale(&daemon, "web", 1);
    reload(&world, &daemon, machine_set("web", 3, &format!("{rest} min_replicas = 2")));
    assert_eq!(set_status(&daemon, "web")["replicas"], 2);
}

#[test]
fn a_failed_run_is_shown_and_tried_again_and_a_machine_that_cannot_die_can_be_abandoned() {
    let world = world();
    world.write("broken", "");
    configure(&world, machine_set("web", 1, &format!("{UNLISTED}{QUICK_RETRY}")));
    let daemon = world.start();
    let machine = until_some("it is recorded", || daemon.machines("web").pop());
    expect(&daemon, &machine, "message", "no capacity");
    let failed = now(&daemon, &machine);
    assert_eq!((text(&failed, "status"), &failed["instance_id"]), ("failed", &Value::Null));
    world.remove("broken");
    let healed = daemon.expect_machines("web", 1).remove(0);
    assert_eq!((&healed["nonce"], text(&healed, "status")), (&machine["nonce"], "provisioned"));

    world.write("stuck", "");
    assert!(!remove(&daemon, &machine, "?abandon=true"), "it is alive");
    scale(&daemon, "web", 0);
    expect(&daemon, &machine, "status", "failed");
    assert_eq!(now(&daemon, &machine)["life"], "dying");
    until("it is abandoned between two runs", || remove(&daemon, &machine, "?abandon=true"));
    daemon.expect_machines("web", 0);
    assert_eq!(world.instances(), instances(&[machine]));
}

#[test]
fn a_kill_in_mid_provision_leaks_no_instance_and_makes_none_twice() {
    let world = world();
    world.write("gate", "");
    configure(&world, machine_set("kept", 1, UNLISTED) + &machine_set("dropped", 1, UNLISTED));
    let mut daemon = world.start();
    until_eq("the number of instances", 2, || world.instances().len());
    let (kept, dropped) = (daemon.machines("kept"), daemon.machines("dropped"));
    assert_eq!(kept[0]["status"], "provisioning");
    daemon.signal(Signal::KILL);
    daemon.wait();

    configure(&world, machine_set("kept", 1, UNLISTED) + &machine_set("dropped", 0, UNLISTED));
    let daemon = world.start();
    expect(&daemon, &dropped[0], "life", "dying");
    world.remove("gate");
    daemon.expect_machines("dropped", 0);
    assert_eq!(triggers(&daemon, &dropped[0]), ["retire"]);
    assert_eq!(daemon.expect_machines("kept", 1)[0]["id"], kept[0]["id"]);
    assert_eq!(world.instances(), instances(&kept));
}

#[test]
fn a_machine_that_may_have_an_unknown_instance_stays_until_that_is_settled() {
    let world = world();
    world.write("gate", "");
    let config = |replicas| machine_set("web", replicas, &format!("{UNLISTED}{QUICK_RETRY}"));
    configure(&world, config(1));
    let mut daemon = world.start();
    until_eq("the number of instances", 1, || world.instances().len());
    let machine = daemon.machines("web").remove(0);
    daemon.signal(Signal::KILL);
    daemon.wait();

    world.write("broken", "");
    configure(&world, config(0));
    let daemon = world.start();
    expect(&daemon, &machine, "message", "may exist that Terraform does not know");
    ["gate", "broken"].iter().for_each(|file| world.remove(file));
    daemon.expect_machines("web", 0);
    assert_eq!(world.instances(), BTreeSet::new());
}

#[test]
fn a_machine_whose_state_is_lost_is_not_forgotten_although_it_never_gave_an_instance_id() {
    let world = world();
    world.write("vm/main.tf", world.read("vm/main.tf").replace("\"instance_id\"", "\"other\""));
    configure(&world, machine_set("web", 1, "catalog = [] retry { min = \"1h\" }"));
    let daemon = world.start();
    let machine = until_some("it is recorded", || daemon.machines("web").pop());
    expect(&daemon, &machine, "message", "must give the output `instance_id`");
    world.remove(format!("sync-tasks/machines.d/{}", text(&machine, "id")));
    world.remove("sync-tasks/.states");
    scale(&daemon, "web", 0);
    expect(&daemon, &machine, "message", "state is gone");
    assert_eq!(world.instances(), instances(&[machine]));
}

#[test]
fn a_machine_that_was_given_the_instance_of_another_never_destroys_it() {
    let world = world();
    world.write("vm/main.tf", world.read("vm/main.tf").replace("${var.machine.nonce}", "same"));
    configure(&world, machine_set("web", 1, UNLISTED));
    let daemon = world.start();
    daemon.expect_machines("web", 1);
    scale(&daemon, "web", 2);
    let twin = until_some("it is recorded", || daemon.machines("web").get(1).cloned());
    expect(&daemon, &twin, "message", "it must name its instance by");
    scale(&daemon, "web", 1);
    expect(&daemon, &twin, "message", "would be destroyed with it");
    assert_eq!(world.instances().len(), 1);
}

#[test]
fn an_instance_is_destroyed_although_terraform_was_killed_before_it_saved_its_state() {
    let world = world();
    // The provisioner's parent is the one Terraform that runs for this machine.
    let module = world.read("vm/main.tf").replace(
        "while [ -e gate ]",
        "if [ -e crash ]; then rm crash; kill -KILL $PPID; fi; while [ -e gate ]",
    );
    world.write("vm/main.tf", module);
    world.write("crash", "");
    configure(&world, machine_set("web", 1, "catalog = [] retry { min = \"1h\" }"));
    let daemon = world.start();
    let machine = until_some("it is recorded", || daemon.machines("web").pop());
    expect(&daemon, &machine, "status", "failed");
    assert_eq!(world.instances().len(), 1);
    scale(&daemon, "web", 0);
    daemon.expect_machines("web", 0);
    assert_eq!(world.instances(), BTreeSet::new());
}

#[test]
fn a_change_rolls_the_set_one_machine_at_a_time_and_successor_first() {
    let world = world();
    let consul = Consul::start(&world);
    let config = |rest: &str| consul_block(&consul) + &machine_set("web", 2, rest);
    configure(&world, config("series = \"jammy\""));
    let daemon = world.start();
    let old = daemon.expect_machines("web", 2);
    old.iter().for_each(|machine| consul.join(machine, text(machine, "id"), &[]));

    reload(&world, &daemon, config("series = \"noble\""));
    for machine in &old {
        let new = successor(&daemon, machine);
        expect(&daemon, machine, "message", "waiting for its successor");
        assert_eq!((world.instances().len(), text(&new, "series")), (3, "noble"));
        consul.join(&new, text(&new, "id"), &[]);
        expect_gone(&daemon, machine);
    }
    let new = daemon.expect_machines("web", 2);
    assert_eq!(world.instances(), instances(&new));

    // An edit that is taken back costs only the successor.
    world.write("vm/more.tf", "# An edit.");
    reload(&world, &daemon, config("series = \"noble\""));
    let needless = successor(&daemon, &new[0]);
    world.remove("vm/more.tf");
    world.write("vm/README.md", "No edit of the module.");
    reload(&world, &daemon, config("series = \"noble\" timeout = \"2h\""));
    expect_gone(&daemon, &needless);
    assert_eq!(instances(&daemon.expect_machines("web", 2)), instances(&new));
}

#[test]
fn a_machine_is_destroyed_by_the_module_and_arguments_that_made_it() {
    let world = world();
    world.write("other/main.tf", world.read("vm/main.tf").replace(">>destroyed", ">>by-other"));
    world.write("wrong.tfvars", "containers = 7");
    world.write("right.tfvars", "containers = []");
    let config = |file| format!("{UNLISTED}{QUICK_RETRY}variable_files = [\"{file}.tfvars\"]");
    configure(&world, machine_set("web", 1, &config("wrong")));
    let daemon = world.start();
    let old = until_some("it is recorded", || daemon.machines("web").pop());
    expect(&daemon, &old, "status", "failed");
    reload(&world, &daemon, machine_set("web", 1, &config("right")));
    assert_eq!(daemon.expect_machines("web", 1)[0]["id"], old["id"]);

    reload(&world, &daemon, machine_set("web", 1, &config("right")).replace("./vm", "./other"));
    expect_gone(&daemon, &old);
    assert_eq!(world.read("destroyed"), format!("vm-{}\n", text(&old, "nonce")));
    let new = daemon.expect_machines("web", 1);
    assert_eq!(world.instances(), instances(&new));

    // A local module that has gained a variable can still destroy what it made without.
    world.write("other/disk.tf", "variable \"disk\" {}");
    let rest = config("right") + " arguments = { disk = 1 }";
    reload(&world, &daemon, machine_set("web", 1, &rest).replace("./vm", "./other"));
    expect_gone(&daemon, &new[0]);
}

#[test]
fn a_machine_is_destroyed_with_the_secrets_that_its_record_leaves_out() {
    let world = world();
    let key = r#"variable "api_key" {
      validation {
        condition     = startswith(var.api_key, "hunter")
        error_message = "It is not the key."
      }
    }"#;
    world.write("vm/key.tf", key);
    let set = |key: &str| {
        machine_set("web", 1, &format!("{UNLISTED}arguments = {{ api_key = {key:?} }}"))
    };
    configure(&world, set("hunter2"));
    let daemon = world.start();
    let old = daemon.expect_machines("web", 1).remove(0);
    reload(&world, &daemon, set("hunter3"));
    expect_gone(&daemon, &old);

    let new = daemon.expect_machines("web", 1).remove(0);
    reload(&world, &daemon, String::new());
    assert!(remove(&daemon, &new, ""));
    expect_gone(&daemon, &new);
    assert_eq!(world.instances(), BTreeSet::new());
}

#[test]
fn a_machine_with_no_node_is_replaced_one_with_several_is_not_and_a_stale_catalog_retires_none() {
    let world = world();
    let mut consul = Consul::start(&world);
    let others = consul_block(&consul) + &machine_set("witness", 0, "");
    let config = |replicas, rest: &str| others.clone() + &machine_set("web", replicas, rest);
    configure(&world, config(2, ""));
    let daemon = world.start();
    let [twin, dud] = daemon.expect_machines("web", 2).try_into().unwrap();
    ["a", "b"].iter().for_each(|node| consul.join(&twin, node, &[]));
    expect(&daemon, &twin, "node_condition", "several_nodes");
    expect(&daemon, &dud, "node_condition", "no_node");

    // The gate keeps the next machine from running out of time too.
    world.write("gate", "");
    reload(&world, &daemon, config(2, "join_timeout = \"1ms\" empty_ttl = \"1ms\""));
    expect_gone(&daemon, &dud);
    reload(&world, &daemon, config(2, ""));
    world.remove("gate");
    let machines = daemon.expect_machines("web", 2);
    assert_eq!((&machines[0]["id"], &machines[0]["nodes"]), (&twin["id"], &json!(["a", "b"])));

    consul.stop();
    until("the set is stale", || set_status(&daemon, "web")["stale"].is_object());
    assert_eq!(scale(&daemon, "web", 0), 200);
    // Once another set has been seen to, this one has had its chance.
    assert_eq!(scale(&daemon, "witness", 1), 200);
    daemon.expect_machines("witness", 1);
    assert_eq!(instances(&daemon.expect_machines("web", 2)), instances(&machines));
    consul.restart();
    daemon.expect_machines("web", 0);
    assert_eq!(world.instances(), instances(&daemon.machines("witness")));
}

#[test]
fn a_guard_holds_retirements_across_a_restart_and_a_hook_can_refuse_a_round() {
    let world = world();
    let hook =
        |event, script| format!("hook {event:?} {{ command = [\"sh\", \"-c\", {script:?}] }}\n");
    let rest = format!("{UNLISTED}{QUICK_RETRY}guard {{ min_instances = 1 }}\n")
        + &hook("before_reconcile", "[ ! -e frozen ] || { echo change freeze; exit 1; }")
        + &hook("after_reconcile", "cat >>rounds")
        + &hook("on_hold", "cat >>holds");
    let events = |file| -> Vec<Value> {
        world.read(file).lines().filter_map(|line| line.parse().ok()).collect()
    };
    world.write("frozen", "");
    configure(&world, machine_set("web", 1, &rest));
    let mut daemon = world.start();
    let refused = until_some("a round has ended", || events("rounds").pop());
    assert!(text(&refused, "error").contains("change freeze"), "{refused}");
    until("the set shows why", || text(&set_status(&daemon, "web"), "error").contains("freeze"));
    assert_eq!(daemon.machines("web"), [] as [Value; 0]);
    world.remove("frozen");
    let machine = daemon.expect_machines("web", 1).remove(0);
    let done =
        until_some("it succeeds", || events("rounds").pop().filter(|it| it["error"].is_null()));
    assert_eq!((text(&done, "set"), &done["create"]), ("web", &json!(1)));

    scale(&daemon, "web", 0);
    let hold = set_status(&daemon, "web")["hold"].take();
    assert_eq!(hold["retire"], json!([{ "id": machine["id"], "reason": "surplus" }]));
    assert_eq!(until_some("it is told", || events("holds").pop())["hold_id"], hold["id"]);
    daemon.stop();
    let daemon = world.start();
    let approve = |id| daemon.call("POST", "/v1/machine-sets/web/approve", json!({ "id": id }));
    approve("another").expect(409);
    assert_eq!(now(&daemon, &machine)["life"], "alive");
    approve(text(&hold, "id")).expect(200);
    daemon.expect_machines("web", 0);
}

#[test]
fn a_container_waits_for_a_host_and_its_host_dies_only_after_it_has_moved() {
    let world = world();
    let config = |hosts| {
        machine_set("metal", hosts, "catalog = [] arguments = { containers = [\"lxd\"] }")
            + &machine_set("pods", 1, "catalog = [] host_set = \"metal\" container_type = \"lxd\"")
    };
    configure(&world, config(0));
    let daemon = world.start();
    let container = until_some("it is recorded", || daemon.machines("pods").pop());
    expect(&daemon, &container, "message", "no machine of 'metal' has reported support");
    reload(&world, &daemon, config(1));
    let host = daemon.expect_machines("metal", 1).remove(0);
    assert_eq!(daemon.expect_machines("pods", 1)[0]["host"], host["id"]);
    let inputs = world.module_inputs(&container);
    assert_eq!((&inputs["host"], text(&inputs, "container_type")), (&host["instance_id"], "lxd"));

    world.write("gate", "");
    assert!(remove(&daemon, &host, ""));
    expect(&daemon, &host, "message", "waiting for its containers to move");
    assert!(!remove(&daemon, &host, "?abandon=true"));
    world.remove("gate");
    expect_gone(&daemon, &host);
    let order = [&container, &host].map(|it| format!("vm-{}\n", text(it, "nonce")));
    assert_eq!(world.read("destroyed"), order.concat());
    let new_host = daemon.expect_machines("metal", 1).remove(0);
    assert_eq!(daemon.expect_machines("pods", 1)[0]["host"], new_host["id"]);
}

#[test]
fn a_set_that_leaves_the_configuration_destroys_nothing_until_it_is_asked_to() {
    let world = world();
    configure(&world, machine_set("web", 2, UNLISTED));
    world.run(&["run"]).succeeds();
    configure(&world, "");
    world.run(&["run"]).succeeds();
    let daemon = world.start();
    let machines = daemon.expect_machines("web", 2);
    assert_eq!(set_status(&daemon, "web")["configured"], false);
    assert_eq!(world.instances(), instances(&machines));

    assert!(remove(&daemon, &machines[0], ""));
    assert_eq!(daemon.expect_machines("web", 1), machines[1..]);
    assert_eq!((scale(&daemon, "web", 1), scale(&daemon, "web", 0)), (409, 200));
    daemon.expect_machines("web", 0);
    assert_eq!(world.instances(), BTreeSet::new());
}

#[test]
fn inspect_shows_what_once_then_does_and_once_tries_nothing_twice() {
    let world = world();
    world.list_web(&[]);
    let rest = format!("{QUICK_RETRY}join_timeout = \"1ms\"");
    world.config().file_catalog("catalog").text(machine_set("web", 1, &rest)).write();
    let inspect = || world.run(&["inspect", "-detailed-exitcode"]);
    inspect().exits(2).says("Machine set 'web'").says("+ create 1 machine");
    assert!(!world.path("sync-tasks/machines.d").exists());

    world.write("broken", "");
    let failed = world.run(&["start", "-once"]).fails().says("no capacity");
    assert_eq!(failed.output().matches("executing task").count(), 1, "{}", failed.output());
    inspect().exits(2).says("+ provision web-");
    world.remove("broken");
    world.run(&["start", "-once"]).succeeds();
    let first = world.instances();
    assert_eq!(first.len(), 1);

    inspect().exits(2).says("its node did not join within `join_timeout`");
    world.run(&["start", "-once"]).succeeds();
    assert!(world.instances().len() == 1 && world.instances() != first);
}
