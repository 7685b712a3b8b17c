//! What a token may not read never looks like a removal.

use serde_json::{Value, json};

use super::{by_key, by_regexp, config, expect_variable};
use crate::support::{Consul, World, task, until};

const ROOT: &str = "management-token";
const READ_ALL: &str = r#"service_prefix "" { policy = "read" }
                          node_prefix "" { policy = "read" }
                          key_prefix "" { policy = "read" }"#;

/// A token with one policy, whose rules can be replaced.
struct Token<'a> {
    consul: &'a Consul,
    name: &'a str,
    policy: String,
    accessor: String,
    secret: String,
}

impl<'a> Token<'a> {
    fn new(consul: &'a Consul, name: &'a str, rules: &str) -> Self {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        until("ACLs are ready", || consul.http.get("/v1/acl/policies").status == 200);
        let policy = consul.put("/v1/acl/policy", json!({ "Name": name, "Rules": rules }));
        let token = consul.put("/v1/acl/token", json!({ "Policies": [{ "Name": name }] }));
        let [accessor, secret] = ["AccessorID", "SecretID"].map(|key| text(&token[key]));
        Self { consul, name, policy: text(&policy["ID"]), accessor, secret }
    }

    fn allow_only(&self, rules: &str) {
        let body = json!({ "Name": self.name, "Rules": rules });
        self.consul.put(&format!("/v1/acl/policy/{}", self.policy), body);
    }

    fn setting(&self) -> String {
        format!("token = {:?}", self.secret)
    }
}

#[test]
fn a_lost_permission_keeps_the_last_answer_and_a_restored_one_heals() {
    let world = World::new();
    let consul = Consul::with_acls(&world, ROOT);
    let token = Token::new(&consul, "tfsync", READ_ALL);
    consul.register("web", "a");
    consul.put_kv("app/a", "1");
    config(&world)
        .consul_with(&consul, &token.setting())
        .task(by_regexp("lb", "^web"))
        .task(by_key("kv", "app/", true))
        .write();
    let daemon = world.start();
    world.expect("lb", &["a"]);
    expect_variable(&world, "kv", "consul_kv", json!({ "app/a": "1" }));

    token.allow_only(r#"service_prefix "" { policy = "read" }"#);
    consul.register("web", "b");
    daemon.expect_log("the token lacks node:read");
    // A query for keys keeps the permissions that it began with, so it takes more than one write.
    let mut flags = 1..;
    until("the lost key is noticed", || {
        consul.put_kv(&format!("app/a?flags={}", flags.next().unwrap()), "1");
        daemon.log().contains("the token lacks key:read")
    });
    consul.put_kv("app/a", "2");

    token.allow_only(READ_ALL);
    world.expect("lb", &["a", "b"]);
    expect_variable(&world, "kv", "consul_kv", json!({ "app/a": "2" }));
    assert_eq!((world.attempts("lb"), world.attempts("kv")), (2, 2));
    assert!(!daemon.log().contains(&token.secret));
}

#[test]
fn what_is_hidden_from_the_start_is_not_taken_for_empty() {
    let world = World::new();
    let consul = Consul::with_acls(&world, ROOT);
    let token = Token::new(&consul, "tfsync", r#"service "api" { policy = "read" }"#);
    consul.register("web", "web");
    consul.register("api", "api");
    consul.put_kv("app/a", "1");
    for (task, missing) in [
        (task("t"), "service:read"),
        (by_regexp("t", "^web"), "service:read"),
        (task("t").services(&["api"]), "node:read"),
        (by_key("t", "app", true), "key:read"),
        (by_key("t", "app/a", false), "key:read"),
    ] {
        config(&world).consul_with(&consul, &token.setting()).task(task).write();
        world.run(&["run"]).fails().says(&format!("the token lacks {missing}"));
    }
    assert_eq!(world.attempts("t"), 0);
}

#[test]
fn a_prefix_that_may_be_read_but_not_listed_asks_for_the_right_permission() {
    let world = World::new();
    let strict = "acl { enable_key_list_policy = true }";
    let consul = Consul::start_with(&world, "consul", strict, Some(ROOT));
    let token = Token::new(&consul, "tfsync", READ_ALL);
    config(&world).consul_with(&consul, &token.setting()).task(by_key("t", "app", true)).write();
    world.run(&["run"]).fails().says("the token lacks key:list");
}

#[test]
fn a_narrow_token_still_sees_real_removals() {
    let world = World::new();
    let consul = Consul::with_acls(&world, ROOT);
    let rules = "service \"web\" { policy = \"read\" }\nnode \"n1\" { policy = \"read\" }";
    let token = Token::new(&consul, "tfsync", rules);
    consul.register("web", "seen");
    consul.register_with("web", "hidden", json!({ "Node": "n2" }));
    config(&world).consul_with(&consul, &token.setting()).task(task("lb")).write();
    let _daemon = world.start();
    world.expect("lb", &["seen"]);

    consul.deregister("seen");
    world.expect("lb", &[]);
}

#[test]
fn a_deleted_token_is_an_outage_until_its_file_is_rewritten() {
    let world = World::new();
    let consul = Consul::with_acls(&world, ROOT);
    let [old, new] = ["old", "new"].map(|name| Token::new(&consul, name, READ_ALL));
    consul.register("web", "a");
    world.set_env("CONSUL_HTTP_TOKEN_FILE", world.write("token", format!("{}\n", old.secret)));
    config(&world).consul(&consul).task(task("lb")).write();
    let daemon = world.start();
    world.expect("lb", &["a"]);

    consul.http.call("DELETE", &format!("/v1/acl/token/{}", old.accessor), Value::Null).expect(200);
    consul.register("web", "b");
    daemon.expect_log("Consul does not know the token");
    world.write("token", format!("\u{feff}{}\r\n", new.secret));
    world.expect("lb", &["a", "b"]);
    assert_eq!(world.attempts("lb"), 2);
}
