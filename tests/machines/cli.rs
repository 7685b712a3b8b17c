//! `tfsync machine` against a real daemon.

use serde_json::{Value, json};

use crate::cli::completion::complete;
use crate::support::{Consul, Outcome, World, machine_set, until, until_eq};

fn world() -> World {
    let world = World::new();
    world.write_machine_module("vm");
    world
}

fn answer(world: &World, line: &str, input: &str) -> Outcome {
    Outcome::with_stdin(world.tfsync(&["machine"]).args(line.split(' ')), input)
}

/// As a script runs it: with no terminal and no input.
fn machine(world: &World, line: &str) -> Outcome {
    answer(world, line, "")
}

fn json_of(outcome: Outcome) -> Value {
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn id(machine: &Value) -> &str {
    machine["id"].as_str().unwrap()
}

/// The words of the line of `machine list` that starts with `name`.
fn row(world: &World, name: &str) -> Vec<String> {
    let table = machine(world, "list").succeeds().stdout;
    let mut rows = table.lines().map(|it| Vec::from_iter(it.split_whitespace().map(str::to_owned)));
    rows.find(|words| words.first().is_some_and(|first| first == name)).unwrap_or_default()
}

#[test]
fn machines_are_listed_with_their_nodes_and_hosts_filtered_and_completed() {
    let world = world();
    let consul = Consul::start(&world);
    let metal = machine_set("metal", 1, r#"arguments = { containers = ["lxd"] }"#);
    let pods = machine_set("pods", 1, r#"host_set = "metal""#);
    world.config().consul(&consul).text(metal).text(pods).write();
    let daemon = world.start();
    let [host, pod] = ["metal", "pods"].map(|set| daemon.expect_machines(set, 1).remove(0));
    consul.join(&host, "rack-1", &["web"]);

    let instance = host["instance_id"].as_str().unwrap();
    until_eq("the host's row", ["metal", "alive", "provisioned", instance, "rack-1", "-"], || {
        row(&world, id(&host))[1..7].to_vec()
    });
    assert_eq!(row(&world, id(&pod))[5..8], ["(no", "node)", id(&host)]);
    assert_eq!(row(&world, "pods"), ["pods", "1", "1"]);

    for (filter, ids) in [
        ("-set=metal", vec![id(&host)]),
        (&format!("-host={}", id(&host)), vec![id(&pod)]),
        ("-container-type=lxd", vec![id(&pod)]),
        ("-container-type=lxd&set=pods", vec![]),
    ] {
        let listed = json_of(machine(&world, &format!("list -json {filter}")).succeeds());
        assert_eq!(Vec::from_iter(listed["machines"].as_array().unwrap().iter().map(id)), ids);
        assert_eq!(listed["machine_sets"][0]["name"], "metal");
    }
    assert_eq!(machine(&world, "list -set=metl").exits(11).says("does not exist").stdout, "");

    assert_eq!(complete(&world, "tfsync machine scale "), ["metal", "pods"]);
    assert_eq!(complete(&world, "tfsync machine scale pods "), [""; 0]);
    assert_eq!(complete(&world, "tfsync machine approve "), [""; 0]);
    assert_eq!(complete(&world, "tfsync machine list -set=p"), ["pods"]);
    assert_eq!(complete(&world, "tfsync machine remove a-1 "), [id(&host), id(&pod)]);

    drop(consul);
    until("the set is stale", || row(&world, "metal").contains(&"stale:".to_owned()));
}

#[test]
fn a_script_scales_and_removes_and_a_person_approves_what_the_guard_holds() {
    let world = world();
    let web = machine_set("web", 0, "catalog = []\nguard { approval = \"destroy\" }");
    world.list_web(&[]);
    world.config().file_catalog("catalog").text(web).write();
    let daemon = world.start();
    machine(&world, "scale web 10001").exits(11).says("at most");
    machine(&world, "scale web 1").succeeds().says("is to have 1 machine.");
    let first = daemon.expect_machines("web", 1).remove(0);
    let first = id(&first);

    machine(&world, &format!("remove -abandon {first}")).exits(11).says("is alive");
    world.write("stuck", "");
    let removal = machine(&world, &format!("remove -json web-0 {first} {first}"));
    let results = json_of(removal.exits(11).says("unable to remove 1 of 2 machines"));
    assert_eq!([&results["web-0"]["removed"], &results[first]["removed"]], [false, true]);
    until_eq("its row", ["dying", "failed"], || row(&world, first)[2..4].to_vec());
    // It is refused during a retry.
    until("it is abandoned", || machine(&world, &format!("remove -abandon {first}")).code == 0);
    let second = daemon.expect_machines("web", 1).remove(0);
    world.remove("stuck");

    machine(&world, "approve web").exits(11).says("is not held");
    machine(&world, "scale web 0").succeeds().says("held: ").says("machine approve web");
    assert_eq!(row(&world, "web")[..4], ["web", "0", "1", "held:"]);
    let proposal = format!("- destroy {}: the set has more", id(&second));
    answer(&world, "approve web", "no\n").succeeds().says(&proposal).says("stays held");
    machine(&world, "approve web").exits(11).says("-auto-approve");
    machine(&world, "approve web -json").exits(13);
    machine(&world, "approve web -auto-approve -id=old").exits(11).says("not the current one");
    assert_eq!(daemon.machines("web")[0]["life"], "alive");
    answer(&world, "approve web", "yes\n").succeeds().says("approved");
    until_eq("the machines", json!([]), || {
        json_of(machine(&world, "list -json"))["machines"].take()
    });
    assert_eq!(world.instances().len(), 1, "only the abandoned one is left");
}
