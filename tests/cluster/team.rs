//! Tokens, the audit trail, freezes and notifications are the same through any member.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use super::Lab;
use crate::support::{Listener, Relay, task, until, until_eq};
use crate::team::{freeze, holder, token, trail};

#[test]
fn any_member_knows_who_asks_and_obeys_a_freeze_that_another_has_begun() {
    let (lab, tasks) = (Lab::new(), [task("shop-lb"), task("bank-lb")]);
    let tokens = token(&lab.world, "shop", "operator", r#"tasks = ["shop-*"]"#)
        + &token(&lab.world, "root", "admin", "");
    let members = ["a", "b"].map(|id| {
        lab.config(&tasks).text(&tokens).write_member(id);
        lab.world.start_with(&format!("{id}.hcl"), &[])
    });
    for member in &members {
        until("the members know each other", || {
            let cluster = holder(member, "root").get("/v1/status/cluster").json;
            cluster["members"][1].is_object() && cluster["unowned_tasks"] == json!([])
        });
    }
    for member in &members {
        let shop = holder(member, "shop");
        assert_eq!(
            shop.call("POST", "/v1/tasks/shop-lb/run", Value::Null).expect(200)["run"]["actor"],
            "shop"
        );
        shop.call("POST", "/v1/tasks/bank-lb/run", Value::Null).expect(404);
        for path in ["/v1/status/tasks", "/v1/status/cluster"] {
            let text = shop.get(path).text;
            assert!(text.contains("shop-lb") && !text.contains("bank"), "{text}");
        }
    }
    let [a, b] = members.each_ref().map(|it| holder(it, "root"));
    b.call("POST", "/v1/tasks/bank-lb/sync", Value::Null).expect(200);
    for root in [&a, &b] {
        assert_eq!(
            trail(root, "actor=shop", &["allowed"]),
            json!([[true], [false], [true], [false]])
        );
    }

    let path = freeze(&a, &[]);
    lab.consul.register("web", "w2");
    for name in ["shop-lb", "bank-lb"] {
        b.call("POST", &format!("/v1/tasks/{name}/sync"), Value::Null).expect(409);
        assert_eq!(lab.world.ids(name).unwrap(), ["w1"]);
    }
    b.call("DELETE", &path, Value::Null).expect(200);
    ["shop-lb", "bank-lb"].into_iter().for_each(|it| lab.world.expect(it, &["w1", "w2"]));
}

#[test]
fn a_large_takeover_from_a_distant_consul_leaves_room_for_commands_and_other_clients() {
    let lab = Lab::new();
    let relay = Relay::start(lab.world.port("relay"), lab.world.port("consul"));
    *relay.latency.lock().unwrap() = Duration::from_millis(25);
    let consul = format!("consul {{ address = \"127.0.0.1:{}\" }}", relay.port());
    let mut config = lab.world.config().text(consul);
    for number in 0..400 {
        config = config.task(task(&format!("app-{number}")).with("enabled = false"));
    }
    config.write_member("a");
    let member = lab.world.start_with("a.hcl", &[]);
    member.expect_log("taking tasks over");
    until("the takeover reads", || relay.heard.lock().unwrap().contains("/hold/app-"));

    freeze(&member.http, &[]);
    assert_eq!(trail(&member.http, "", &["status"]), json!([[201]]));
    let peak = relay.peak_connections.load(Ordering::Relaxed);
    assert!(peak <= 50, "{peak} connections");
}

#[test]
fn one_member_tells_of_an_outage_and_a_freeze_outlives_the_loss_of_the_store() {
    let (mut lab, tasks) = (Lab::new(), [task("x"), task("y")]);
    let slack = Listener::start(&lab.world, "slack");
    let notify = format!(
        "notify \"slack\" {{\n url = \"http://127.0.0.1:{}/\"\n events = [\"stale\"]\n}}",
        slack.port
    );
    let [a, b] = ["a", "b"].map(|id| {
        lab.config(&tasks).text(&notify).write_member(id);
        lab.world.start_member(id)
    });
    lab.converge(&a, &["x", "y"], &["w1"]);
    freeze(&a.http, &[]);
    lab.consul.stop();
    until("a message", || !slack.bodies().is_empty());
    // By then the second member has had its turn too.
    until("the outage has lasted", || {
        let text = b.get("/metrics").text;
        text.lines().find_map(|it| {
            it.strip_prefix(r#"tfsync_catalog_stale_seconds{catalog="consul"} "#)?
                .parse::<u32>()
                .ok()
        }) >= Some(12)
    });
    lab.consul.restart();
    until_eq("the freeze", json!("year end"), || {
        b.get("/v1/freezes").json["freezes"][0]["reason"].clone()
    });
    assert_eq!(slack.bodies().len(), 1);
}
