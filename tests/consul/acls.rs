//! What a token may not read never looks like a removal, whatever the client agent has cached.

use serde_json::{Value, json};

use super::{by_key, by_regexp, config, expect_variable};
use crate::support::{Consul, Daemon, TaskText, World, task, until, until_eq};

const ROOT: &str = "management-token";
const SERVICES: &str = r#"service_prefix "" { policy = "read" }"#;
const NODES: &str = r#"node_prefix "" { policy = "read" }"#;
const KEYS: &str = r#"key_prefix "" { policy = "read" }"#;
const READ_ALL: &[&str] = &[SERVICES, NODES, KEYS];
const NO_WEB: &str = r#"service "web" { policy = "deny" }"#;
const NO_N2: &str = r#"node "n2" { policy = "deny" }"#;

fn with_acls(world: &World) -> Consul {
    let consul = Consul::client_with(world, "", "", Some(ROOT));
    // A client begins in a legacy mode, and forgets all that it has cached when it leaves that.
    // Only afterwards does a new token get the cached rules of an older one's policy.
    until("the agent caches policies", || {
        let name = format!("probe-{}", fastrand::u64(..));
        let older = Token::new(&consul, &name, &[]);
        older.allow_only(READ_ALL);
        let new = consul.put("/v1/acl/token", json!({ "Policies": [{ "Name": name }] }));
        !Token { secret: new["SecretID"].as_str().unwrap().into(), ..older }.agent_allows_web()
    });
    consul
}

/// A token with one policy, which it has through a role. The agent keeps going by its first rules.
struct Token<'a> {
    consul: &'a Consul,
    name: &'a str,
    policy: String,
    role: String,
    accessor: String,
    secret: String,
}

impl<'a> Token<'a> {
    fn new(consul: &'a Consul, name: &'a str, rules: &[&str]) -> Self {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        until("ACLs are ready", || consul.http.get("/v1/acl/policies").status == 200);
        let link = json!([{ "Name": name }]);
        let policy =
            consul.put("/v1/acl/policy", json!({ "Name": name, "Rules": rules.join("\n") }));
        let role = consul.put("/v1/acl/role", json!({ "Name": name, "Policies": link }));
        let token = consul.put("/v1/acl/token", json!({ "Roles": link }));
        let [accessor, secret] = ["AccessorID", "SecretID"].map(|key| text(&token[key]));
        let [policy, role] = [policy, role].map(|it| text(&it["ID"]));
        let token = Self { consul, name, policy, role, accessor, secret };
        token.agent_allows_web();
        token
    }

    /// Asks the agent, which fills its cache.
    fn agent_allows_web(&self) -> bool {
        let path = format!("/v1/internal/acl/authorize?token={}", self.secret);
        let question = json!([{ "Resource": "service", "Segment": "web", "Access": "read" }]);
        self.consul.http.call("POST", &path, question).expect(200)[0]["Allow"] == true
    }

    fn allow_only(&self, rules: &[&str]) {
        let body = json!({ "Name": self.name, "Rules": rules.join("\n") });
        self.consul.put(&format!("/v1/acl/policy/{}", self.policy), body);
    }

    fn attach(&self, policy_to_role: bool, role_to_token: bool) {
        let link =
            |is_attached| if is_attached { json!([{ "Name": self.name }]) } else { json!([]) };
        let role = json!({ "Name": self.name, "Policies": link(policy_to_role) });
        self.consul.put(&format!("/v1/acl/role/{}", self.role), role);
        let token = json!({ "Roles": link(role_to_token) });
        self.consul.put(&format!("/v1/acl/token/{}", self.accessor), token);
    }

    fn setting(&self) -> String {
        format!("token = {:?}", self.secret)
    }
}

/// A task for each kind of source, and a catalog in which each finds something.
fn every_kind(world: &World, consul: &Consul) -> [TaskText; 6] {
    consul.register("web", "a");
    consul.register_with("web", "b", json!({ "Node": "n2" }));
    consul.put_kv("app/a", "1");
    consul.put_kv("app/b", "2");
    world.write_recorder_of_nodes("with-nodes");
    let nodes = r#"filter = "Node == n1 or Node == n2""#;
    [
        task("name"),
        by_regexp("regexp", "^web"),
        task("list").condition("catalog-services", r#"regexp = "^web""#),
        task("nodes").condition("nodes", nodes).module("./with-nodes"),
        by_key("key", "app/a", false),
        by_key("prefix", "app/", true),
    ]
}
const KINDS: [&str; 6] = ["name", "regexp", "list", "nodes", "key", "prefix"];

/// Waits until each of [`KINDS`] is stale for the lack of that permission, or fresh for `""`.
#[track_caller]
fn expect_lacking(consul: &Consul, daemon: &Daemon, lacking: [&str; 6]) {
    until_eq("what the tasks lack", lacking, || {
        // A change of permissions wakes no query, and one for keys goes by those that it began
        // with. These writes wake them all, and change nothing that a module sees.
        let n = fastrand::u32(..);
        consul.register_with("web", "a", json!({ "Check": { "Output": n.to_string() } }));
        let other = json!({ "Node": "n3", "NodeMeta": { "n": n.to_string() }, "Check": null });
        consul.register_with("db", "db", other);
        consul.register_with("db", "db", json!({ "Service": { "Meta": { "n": n.to_string() } } }));
        consul.put_kv(&format!("app/a?flags={n}"), "1");
        KINDS.map(|task| {
            let status = daemon.status(task);
            let reason = status["stale"]["reason"].as_str().unwrap_or_default();
            let lacks = reason.split_once("the token lacks ").and_then(|it| it.1.split_once(':'));
            lacks.map_or(reason, |(resource, _)| resource).to_owned()
        })
    });
}

#[test]
fn a_lost_permission_keeps_the_last_answer_and_a_restored_one_heals() {
    let world = World::new();
    let consul = with_acls(&world);
    let token = Token::new(&consul, "tfsync", READ_ALL);
    let config = config(&world).consul_with(&consul, &token.setting());
    every_kind(&world, &consul).into_iter().fold(config, |config, it| config.task(it)).write();
    let daemon = world.start();
    KINDS.iter().for_each(|task| daemon.settle(task));

    let everything = ["service", "service", "service", "node", "key", "key"];
    let no_b = r#"key "app/b" { policy = "deny" }"#;
    let revocations: [(&dyn Fn(), _); 5] = [
        (&|| token.allow_only(&[NODES]), ["service", "service", "service", "", "key", "key"]),
        (&|| token.allow_only(&[SERVICES, KEYS]), ["node", "node", "", "node", "", ""]),
        (
            &|| token.allow_only(&[SERVICES, NODES, KEYS, NO_N2, no_b]),
            ["node", "node", "", "node", "", "key"],
        ),
        (&|| token.attach(false, true), everything),
        (&|| token.attach(true, false), everything),
    ];
    for (revoke, lacking) in revocations {
        revoke();
        expect_lacking(&consul, &daemon, lacking);
        token.allow_only(READ_ALL);
        token.attach(true, true);
        expect_lacking(&consul, &daemon, [""; 6]);
    }

    // A hidden node that then goes may have hidden successors, so it is still held.
    token.allow_only(&[SERVICES, KEYS, r#"node "n1" { policy = "read" }"#]);
    consul.put("/v1/catalog/deregister", json!({ "Node": "n2" }));
    expect_lacking(&consul, &daemon, ["node", "node", "", "node", "", ""]);
    assert!(token.agent_allows_web());
    assert_eq!(KINDS.map(|task| world.attempts(task)), [1; 6]);
    token.allow_only(READ_ALL);
    world.expect("name", &["a"]);
    assert!(!daemon.log().contains(&token.secret));
}

#[test]
fn removals_go_through_while_the_agent_still_denies_what_has_been_granted() {
    let world = World::new();
    let consul = with_acls(&world);
    let token = Token::new(&consul, "tfsync", &[]);
    token.allow_only(&[
        r#"service "web" { policy = "read" }"#,
        r#"node "n1" { policy = "read" }"#,
        r#"node "n2" { policy = "read" }"#,
        r#"key_prefix "app/" { policy = "read" }"#,
    ]);
    // What a narrow token never saw holds nothing up.
    consul.register_with("web", "hidden", json!({ "Node": "n3" }));
    // More than a transaction takes, and one that no URL can name.
    let many = |keys: std::ops::Range<u8>| keys.map(|n| format!("app/{n}"));
    for keys in [Vec::from_iter(many(0..60)), many(60..70).chain(["app//".into()]).collect()] {
        let set = |key| json!({ "KV": { "Verb": "set", "Key": key } });
        consul.put("/v1/txn", keys.iter().map(set).collect());
    }
    let config = config(&world).consul_with(&consul, &token.setting());
    every_kind(&world, &consul).into_iter().fold(config, |config, it| config.task(it)).write();
    let daemon = world.start();
    KINDS.iter().for_each(|task| daemon.settle(task));

    consul.put("/v1/catalog/deregister", json!({ "Node": "n2" }));
    world.expect("name", &["a"]);
    until_eq("the nodes", Some(1), || world.seen("nodes")["nodes"].as_object().map(|it| it.len()));
    consul.deregister("a");
    consul.delete_kv("app/?recurse");
    ["name", "regexp"].iter().for_each(|task| world.expect(task, &[]));
    ["key", "prefix"].iter().for_each(|task| expect_variable(&world, task, "consul_kv", json!({})));
    consul.put("/v1/catalog/deregister", json!({ "Node": "n3" }));
    expect_variable(&world, "list", "catalog_services", json!({}));
    assert!(!token.agent_allows_web());
    assert!(!daemon.log().contains("the token lacks"));
}

#[test]
fn what_is_hidden_from_the_start_is_not_taken_for_empty() {
    let world = World::new();
    let consul = with_acls(&world);
    let token = Token::new(&consul, "tfsync", READ_ALL);
    let [name, regexp, list, nodes, key, prefix] = &every_kind(&world, &consul);
    let (by_prefix, no_slash) = (&by_regexp("t", "^we.$"), &by_key("t", "app", true));
    for (rules, tasks, lacking) in [
        (&[NODES, KEYS][..], &[name, regexp, list, by_prefix][..], "service:read"),
        (&[SERVICES, NODES, NO_WEB], &[name, regexp, list], "service:read"),
        (&[SERVICES, KEYS], &[name, regexp, nodes], "node:read"),
        (&[SERVICES, NODES], &[key, prefix, no_slash], "key:read"),
    ] {
        token.allow_only(rules);
        for &task in tasks {
            config(&world).consul_with(&consul, &token.setting()).task(task.clone()).write();
            world.run(&["run"]).fails().says(&format!("the token lacks {lacking}"));
        }
    }
    assert!(token.agent_allows_web());
    assert!(KINDS.iter().chain(&["t"]).all(|task| world.attempts(task) == 0));
}

#[test]
fn an_agent_without_coordinates_holds_a_hidden_node_and_lets_a_removed_one_go() {
    let world = World::new();
    let consul = Consul::client_with(&world, "disable_coordinates = true", "", Some(ROOT));
    let token = Token::new(&consul, "tfsync", READ_ALL);
    let [name, ..] = every_kind(&world, &consul);
    config(&world).consul_with(&consul, &token.setting()).task(name).write();
    let daemon = world.start();
    world.expect("name", &["a", "b"]);

    token.allow_only(&[SERVICES, NODES, NO_N2]);
    consul.register("web", "c");
    daemon.expect_log("the token lacks node:read");
    assert_eq!(world.attempts("name"), 1);
    token.allow_only(READ_ALL);
    consul.put("/v1/catalog/deregister", json!({ "Node": "n2" }));
    world.expect("name", &["a", "c"]);
}

#[test]
fn a_removal_that_cannot_be_checked_is_held_unless_there_are_no_acls() {
    for root in [Some(ROOT), None] {
        let world = World::new();
        // As a gateway would, the agent refuses the request.
        let gateway = r#"http_config { block_endpoints = ["/v1/config"] }"#;
        let consul = Consul::client_with(&world, gateway, "", root);
        let token = root.map(|_| Token::new(&consul, "tfsync", READ_ALL).setting());
        consul.register("web", "a");
        config(&world).consul_with(&consul, &token.unwrap_or_default()).task(task("lb")).write();
        let daemon = world.start();
        world.expect("lb", &["a"]);

        consul.deregister("a");
        if root.is_some() {
            daemon.expect_log("cannot tell what is gone from what ACLs hide; allow PUT /v1/txn");
            assert_eq!(world.attempts("lb"), 1);
        } else {
            world.expect("lb", &[]);
        }
    }
}

#[test]
fn a_prefix_that_may_be_read_but_not_listed_asks_for_the_right_permission() {
    let world = World::new();
    let strict = "acl { enable_key_list_policy = true }";
    let consul = Consul::client_with(&world, "", strict, Some(ROOT));
    let token = Token::new(&consul, "tfsync", READ_ALL);
    config(&world).consul_with(&consul, &token.setting()).task(by_key("t", "app", true)).write();
    world.run(&["run"]).fails().says("the token lacks key:list");
}

#[test]
fn a_deleted_token_is_an_outage_until_its_file_is_rewritten() {
    let world = World::new();
    let consul = with_acls(&world);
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
