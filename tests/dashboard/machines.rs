//! The page of machines.

use serde_json::{Value, json};

use super::MARKUP;
use crate::support::{Browser, Consul, Signal, World, machine_set, until_eq};

#[test]
fn an_operator_scales_approves_and_removes_among_many_machines() {
    let world = World::new();
    world.write_machine_module("vm");
    let web = machine_set("web", 1, "catalog = []\nguard { approval = \"destroy\" }");
    // No host supports containers, so these wait, and run no Terraform.
    let pods = machine_set("pods", 49, "catalog = []\nhost_set = \"web\"");
    world.list_web(&[]);
    world.config().file_catalog("catalog").text(web).text(pods).write();
    let daemon = world.start();
    let first = daemon.expect_machines("web", 1).remove(0);
    let id = first["id"].as_str().unwrap();
    let row = format!("[data-machine={id}]");
    let browser = Browser::open(&world, &daemon.http.url("/ui"));
    browser.expect("#machine-count", "50 machines");
    browser.expect("#machines tr:first-child", "waiting for a host");
    browser.press("/provisioned");
    browser.expect("#machine-count", "1 of 50");
    browser.expect(&row, first["instance_id"].as_str().unwrap());

    // No event tells of a report.
    let password = world.module_inputs(&first)["password"].as_str().unwrap().to_owned();
    let report = json!({ "status": "provisioned", "message": MARKUP });
    let path = format!("/v1/machines/{id}/status");
    let as_machine = daemon.http.with_header("Authorization", &format!("Bearer {password}"));
    as_machine.call("PUT", &path, report).expect(200);
    browser.expect(&row, MARKUP);
    assert_eq!(browser.eval("document.querySelectorAll('main img').length"), 0);

    // Enter alone confirms no removal.
    browser.click(&format!("{row} [data-key=remove]"));
    browser.expect("dialog", id);
    browser.press(Browser::ENTER);
    browser.click(&format!("{row} [data-key=remove]"));
    assert_eq!(daemon.machines("web")[0]["life"], "alive");
    browser.click("[data-key=confirm]");
    until_eq("its row", Value::Null, || browser.eval(&format!("document.querySelector({row:?})")));
    let second = daemon.expect_machines("web", 1).remove(0);

    browser.click("[data-key='scale:web']");
    browser.press("0");
    browser.expect("dialog", "1 machine fewer");
    browser.press(Browser::ENTER);
    browser.expect("#to-machines", "1 held");
    browser.click("[data-key='review:web']");
    browser.expect("dialog", &format!("destroy {}", second["id"].as_str().unwrap()));

    // A hold that has ended cannot be approved, and the question says so.
    let scale = |to: usize| daemon.call("PATCH", "/v1/machine-sets/web", json!({ "replicas": to }));
    scale(1).expect(200);
    browser.click("[data-key=confirm]");
    browser.expect("dialog [role=alert]", "is not held");
    scale(0).expect(200);
    browser.click("[data-key=confirm]");
    browser.expect("#machine-count", "0 of 49");
    assert!(world.instances().is_empty());

    browser.click("#to-tasks");
    browser.expect("#detail", "There are no tasks");
}

#[test]
fn a_machine_that_fails_is_counted_and_shows_its_output_live_and_its_whole_error() {
    let world = World::new();
    world.write_machine_module("vm");
    let noise = r#"while [ -e gate ]; do sleep 0.05; done; for n in $(seq 80); do printf 'line %s %080d\n' $n 0; done; echo "no capacity" >&2"#;
    world.write("vm/main.tf", world.read("vm/main.tf").replace(r#"echo "no capacity" >&2"#, noise));
    world.write("broken", "");
    world.write("gate", "");
    world.list_web(&[]);
    world.config().file_catalog("catalog").text(machine_set("web", 1, "catalog = []")).write();
    let daemon = world.start();
    let browser = Browser::open(&world, &daemon.http.url("/ui"));
    browser.click("[data-key=output]");
    browser.expect("dialog", "Provisioning with 'local-exec'");
    world.remove("gate");
    browser.expect("dialog .note.bad", "Output: line 1");
    browser.expect("dialog .note.bad", "0\nno capacity");
    browser.expect("dialog details pre", "1 to add");
    browser.click("[data-key=close]");
    browser.expect("#to-machines", "1 failing");
    browser.expect("#sets", "1 machine failed");
    browser.resize(390, 720);
    assert_eq!(browser.cut_off(), json!([]));

    world.remove("broken");
    let machine = daemon.expect_machines("web", 1).remove(0);
    browser.expect_none("#to-machines .badge");
    let bearer = format!("Bearer {}", world.module_inputs(&machine)["password"].as_str().unwrap());
    let path = format!("/v1/machines/{}/status", machine["id"].as_str().unwrap());
    daemon
        .http
        .with_header("Authorization", &bearer)
        .call("PUT", &path, json!({ "status": "error" }))
        .expect(200);
    browser.expect("#to-machines", "1 failing");
}

#[test]
fn while_the_machines_owner_is_down_the_page_says_so_and_a_removal_is_said_to_be_sent() {
    let world = World::new();
    let consul = Consul::for_cluster(&world);
    world.write_machine_module("vm");
    let [a, b] = ["a", "b"].map(|id| {
        world.config().consul(&consul).text(machine_set("s", 1, "")).write_member_with(id, "120s");
        let member = world.start_member(id);
        member.expect_machines("s", 1);
        member
    });
    let browser = Browser::open(&world, &b.http.url("/ui"));
    browser.click("[data-key=remove]");
    a.signal(Signal::KILL);
    browser.expect("#trouble", "cannot be reached");
    browser.click("[data-key=confirm]");
    browser.expect("dialog", "It has been sent");
    browser.expect("[data-key=cancel]", "Close");
    browser.click("[data-key=cancel]");
    assert!(!browser.eval("document.body.innerText").to_string().contains("nothing was changed"));

    browser.reload();
    browser.expect("#to-machines", "unreachable");
    browser.click("#to-machines");
    browser.expect("#trouble", "cannot be reached");
    browser.expect_none("#sets .empty");
}

#[test]
fn a_cluster_without_sets_has_no_machines_to_be_unreachable() {
    let world = World::new();
    let consul = Consul::for_cluster(&world);
    let [a, b] = ["a", "b"].map(|id| {
        world.config().consul(&consul).write_member_with(id, "120s");
        let member = world.start_member(id);
        until_eq("the machines' owner", json!("a"), || {
            member.get("/v1/status/cluster").json["machines_owner"].clone()
        });
        member
    });
    a.signal(Signal::KILL);
    let browser = Browser::open(&world, &b.http.url("/ui#machines="));
    browser.expect("#trouble", "cannot be reached");
    browser.click("#to-tasks");
    browser.expect_none("#to-machines");
}
