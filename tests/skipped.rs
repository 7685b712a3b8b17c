//! One odd entry stops nothing beside it: it is passed on, or it keeps what was last applied for it.

use serde_json::{Value, json};

use crate::support::{Consul, Daemon, Nomad, World, task, until, until_eq};

/// Waits until the task skips these, each as `SERVICE|NAMESPACE|KEY|FIELD|KEPT`.
#[track_caller]
fn expect_skipped(daemon: &Daemon, task: &str, wanted: &[&str]) {
    let line = |entry: &Value| {
        assert!(entry["reason"].as_str().is_some_and(|reason| !reason.is_empty()), "{entry}");
        let text = ["service", "namespace", "key", "field"].map(|key| entry[key].as_str().unwrap());
        format!("{}|{}", text.join("|"), entry["kept"])
    };
    until_eq(&format!("what {task} skips"), wanted, || {
        Vec::from_iter(daemon.status(task)["skipped"].as_array().into_iter().flatten().map(line))
    });
    assert_eq!(daemon.status(task)["stale"], Value::Null);
}

#[track_caller]
fn sync(daemon: &Daemon, task: &str) {
    daemon.call("POST", &format!("/v1/tasks/{task}/sync"), Value::Null).expect(200);
}

#[test]
fn odd_ports_names_and_keys_in_consul_freeze_no_other_instance() {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register("web", "old");
    for (id, port) in [("high", 70_000), ("low", -1)] {
        consul.register_with("web", id, json!({ "Service": { "Port": port } }));
    }
    consul.register("/web", "slash");
    consul.register("web\n", "line");
    consul.register("web/a b?", "askable");
    consul.register_with("web", "web.a", json!({ "Node": "b" }));
    let lb = task("lb").condition("services", r#"regexp = "web""#);
    world.config().consul(&consul).task(lb).write();
    let mut daemon = world.start();
    world.expect("lb", &["askable", "high", "low", "old", "web.a"]);
    let port = |id| world.seen("lb")["services"][format!("{id}.n1.dc1")]["port"].clone();
    assert_eq!([port("high"), port("low")], [70_000, -1]);
    daemon.settle("lb");

    // Newcomers take no key from an instance that serves, from its own service or another.
    consul.register_with("web", "web", json!({ "Node": "a.b" }));
    consul.register("web", "\u{e9}");
    sync(&daemon, "lb");
    let runs = world.runs("lb");
    consul.register("web2", "e\u{301}");
    let (slash, line) = ("/web|||name|0", "web\n|||name|0");
    let all = [slash, "web||web.a.b.dc1|key|0", line, "web2||e\u{301}.n1.dc1|key|0"];
    expect_skipped(&daemon, "lb", &all);
    sync(&daemon, "lb");
    assert_eq!(world.runs("lb"), runs);
    consul.deregister("old");
    world.expect("lb", &["askable", "high", "low", "web.a", "\u{e9}"]);
    daemon.expect_metric(r#"tfsync_task_skipped{task="lb"} 4"#);
    assert_eq!(daemon.log().matches("entry skipped").count(), 4);
    world.run(&["task", "status", "lb"]).succeeds().says("4 skipped").says("has the same key as");

    // A snapshot gives what the catalog does.
    daemon.settle("lb");
    assert_eq!(daemon.stop(), 0);
    world.write("saved.json", world.run(&["catalog", "export"]).succeeds().stdout);
    let inspected = world.run(&["inspect", "-catalog-snapshot=saved.json"]).succeeds();
    inspected.says("No changes").says("cannot be asked for").says("has the same key as");

    let daemon = world.start();
    expect_skipped(&daemon, "lb", &all);
    consul.deregister("low");
    world.expect("lb", &["askable", "high", "web.a", "\u{e9}"]);
    consul.put("/v1/catalog/deregister", json!({ "Node": "b" }));
    consul.deregister("e\u{301}");
    world.expect("lb", &["askable", "high", "web", "\u{e9}"]);
    expect_skipped(&daemon, "lb", &[slash, line]);
}

/// The character is newer than the Unicode tables of the pinned Consul.
#[test]
fn a_name_that_only_consul_finds_unprintable_is_skipped_too() {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register("web", "a");
    consul.register("web\u{1f972}", "odd");
    world
        .config()
        .consul(&consul)
        .task(task("lb").condition("services", r#"regexp = "web""#))
        .write();
    world.run(&["run"]).succeeds().says("unprintable");
    let daemon = world.start();
    consul.register("web", "b");
    world.expect("lb", &["a", "b"]);
    expect_skipped(&daemon, "lb", &["web\u{1f972}|||name|0"]);
    sync(&daemon, "lb");
}

#[test]
fn a_value_that_is_not_text_keeps_the_last_one_from_run_to_run_and_is_never_dropped() {
    let world = World::new();
    let consul = Consul::start(&world);
    let keys = task("keys").condition("consul-kv", "path = \"app/\"\nrecurse = true");
    world.config().consul(&consul).task(keys).write();
    consul.put_kv("app/a", "1");
    consul.put_kv("app/never", [0xff]);
    world.run(&["run"]).succeeds().says("app/never").says("is not UTF-8");
    consul.put_kv("app/a", [0xff]);
    for other in ["1", "2"] {
        consul.put_kv("app/b", other);
        world.run(&["run"]).succeeds();
        assert_eq!(world.seen("keys")["consul_kv"], json!({ "app/a": "1", "app/b": other }));
    }

    // The store of an older tfsync has the keys that were applied, and not their values.
    let store = rusqlite::Connection::open(world.path("sync-tasks/tfsync.db")).unwrap();
    let values = "DELETE FROM facts WHERE fact = 'object/' ||
        (SELECT value ->> '$[#-1].content.inputs.entries' FROM facts WHERE fact = 'revisions')";
    assert_eq!(store.execute(values, []).unwrap(), 1);
    drop(store);
    world.run(&["run"]).exits(11).says("app/a").says("the run may drop it");
    // A fresh directory has no record at all.
    world.remove("sync-tasks");
    world.run(&["run"]).exits(11).says("app/a").says("the run may drop it");
    assert_eq!(world.runs("keys"), 3);
    consul.delete_kv("app/never");

    // A value that breaks during a run keeps what that run applies.
    consul.put_kv("app/a", "2");
    let gate = world.gate("keys");
    let daemon = world.start();
    gate.wait_until_reached();
    consul.put_kv("app/a", [0xfe]);
    until("the run's value is broken", || daemon.status("keys")["skipped"][0].is_object());
    gate.open();
    expect_skipped(&daemon, "keys", &["||app/a|value|1"]);
    consul.delete_kv("app/b");
    until_eq("the keys", json!({ "app/a": "2" }), || world.seen("keys")["consul_kv"].take());
    assert_eq!(world.runs("keys"), 5);
}

#[test]
fn a_new_owner_keeps_what_the_last_one_applied_and_no_secret_is_stored_for_that() {
    let world = World::new();
    let consul = Consul::for_cluster(&world);
    let keys = task("keys").condition("consul-kv", "path = \"app/\"\nrecurse = true");
    for id in ["a", "b"] {
        world.config().consul(&consul).task(keys.clone()).write_member(id);
    }
    consul.put_kv("app/a", "1");
    consul.put_kv("app/password", "hunter2");
    let mut a = world.start_member("a");
    a.settle("keys");
    assert_eq!(a.stop(), 0);
    let objects = consul.entries(&format!("{}/tasks/objects/keys/", Consul::CLUSTER));
    let stored = String::from_iter(objects.into_iter().map(|object| object.value));
    assert!(stored.contains(r#""consul_kv":{"app/a":[49]}"#), "{stored}");

    consul.delete_kv("app/password");
    consul.put_kv("app/a", [0xff]);
    consul.put_kv("app/b", "1");
    let b = world.start_member("b");
    b.settle("keys");
    until_eq("the keys", json!({ "app/a": "1", "app/b": "1" }), || {
        world.seen("keys")["consul_kv"].take()
    });
    expect_skipped(&b, "keys", &["||app/a|value|1"]);
}

#[test]
fn an_entry_keeps_what_terraform_applied_even_if_a_hook_then_failed_the_run() {
    let world = World::new();
    let list = |meta: Value, other: &str| {
        let web = |id: &str| json!({ "name": "web", "id": id });
        world.list_services(json!([{ "name": "web", "id": "a", "meta": meta }, web(other)]));
    };
    list(json!({}), "b");
    let hook = r#"hook "after_apply" { command = ["false"] }"#;
    world.config().file_catalog("catalog").task(task("lb").with(hook)).write();
    let mut daemon = world.start();
    daemon.expect_log("task failed");

    let twins = json!({ "\u{e9}": "1", "e\u{301}": "2" });
    list(twins.clone(), "c");
    world.expect("lb", &["a", "c"]);
    daemon.stop();
    list(twins, "d");
    world.run(&["run"]).fails().says("after_apply");
    world.expect("lb", &["a", "d"]);
}

#[test]
fn keys_that_collide_in_files_freeze_no_other_instance() {
    let world = World::new();
    let on = |id: &str, node: &str| json!({ "name": "web", "id": id, "node": node });
    world.list_services(json!([on("web.a", "b"), on("old", "c")]));
    world.config().file_catalog("catalog").task(task("lb")).write();
    world.run(&["run"]).succeeds();
    world.list_services(json!([on("web", "a.b"), on("web.a", "b"), on("new", "c")]));
    world.run(&["run"]).succeeds().says("has the same key as");
    world.expect("lb", &["new", "web.a"]);
}

#[test]
fn a_host_name_is_in_nginxs_file_only_while_it_resolves() {
    let world = World::new();
    // The daemon gets a hosts file of its own, and no name server.
    world.write("nsswitch.conf", "hosts: files\npasswd: files\ngroup: files\n");
    world.write("hosts", "127.0.0.3 known\n");
    let mounts = r#"for f in hosts nsswitch.conf; do mount --bind $f /etc/$f; done; exec "$@""#;
    let isolated = ["unshare", "--map-root-user", "--mount", "sh", "-ec", mounts, "sh"];
    let at = |id: &str, address: &str| json!({ "name": "web", "id": id, "address": address, "port": 80 });
    let check = crate::modules::balancers::nginx(&world).check();
    let (path, plain) = (world.path("nginx.pools"), task("plain"));
    let arguments = format!("arguments = {{\npath = {path:?}\ncheck_command = {check:?}\n}}");
    let nginx = task("nginx").module("builtin:nginx").with(&arguments);
    world.config().file_catalog("catalog").task(nginx).task(plain).write();
    let servers = || {
        let pools = world.read("nginx.pools");
        let servers = pools.lines().filter_map(|line| line.strip_prefix("    server "));
        servers.collect::<Vec<_>>().join(" ")
    };

    world.list_services(json!([at("a", "127.0.0.2"), at("b", "known"), at("c", "late")]));
    let daemon = world.start_through(&isolated, "tfsync.hcl", &[]);
    until_eq("the servers", "127.0.0.2:80; known:80;", servers);
    expect_skipped(&daemon, "nginx", &["web||c.local.dc1|address|0"]);
    world.expect("plain", &["a", "b", "c"]);
    expect_skipped(&daemon, "plain", &[]);

    world.list_services(json!([at("a", "typo"), at("b", "known"), at("c", "late")]));
    world.write("hosts", "127.0.0.4 late\n");
    until_eq("the servers", "127.0.0.2:80; 127.0.0.3:80; late:80;", servers);
    expect_skipped(&daemon, "nginx", &["web||a.local.dc1|address|1", "web||b.local.dc1|address|1"]);
}

#[test]
fn an_odd_name_or_port_in_nomad_freezes_no_other_service() {
    let world = World::new();
    let nomad = Nomad::start(&world);
    let service = |name: &str, port: &str| json!({ "Name": name, "Provider": "nomad", "Address": "192.0.2.9", "PortLabel": port });
    let services = [service("${NOMAD_META_name}", "80"), service("web-high", "70000")];
    nomad.submit("default", "odd", json!({ "Meta": { "name": "web/a" }, "Services": services }));
    let lb = task("lb").condition("services", r#"regexp = "web""#);
    world.config().text(Nomad::block(nomad.port(), "")).task(lb).write();
    let daemon = world.start();
    expect_skipped(&daemon, "lb", &["web/a|default||name|0"]);
    let port = nomad.run("default", "web", "192.0.2.1")["Port"].take();
    until("both ports are applied", || {
        let seen = world.seen("lb");
        let ports = seen["services"].as_object().into_iter().flatten().map(|it| &it.1["port"]);
        ports.filter(|it| **it == port || **it == 70_000).count() == 2
    });
}

#[cfg(all(feature = "kubernetes", feature = "slow-tests"))]
#[test]
fn a_service_without_its_target_port_keeps_its_pods_and_freezes_no_other() {
    let world = World::new();
    let cluster = crate::support::Kubernetes::start(&world);
    let misspell = |namespace, service| {
        let endpoints = json!([{ "addresses": ["203.0.113.9"] }]);
        cluster.slice(namespace, service, "a", json!({ "ports": [], "endpoints": endpoints }));
    };
    for (service, address) in [("web", "203.0.113.1"), ("api", "203.0.113.5")] {
        cluster.service(service);
        cluster.endpoints(service, &[(address, true)]);
    }
    let spec = json!({ "clusterIP": "None", "ports": [{ "name": "http", "port": 80 }] });
    let namesake = json!({ "metadata": { "name": "web" }, "spec": spec });
    cluster.put("api/v1/namespaces/kube-public/services", namesake);
    misspell("kube-public", "web");
    let lb = task("lb").condition("services", "names = [\"web\", \"api\"]\nnamespace = \"*\"");
    world.config().text(r#"catalog "kubernetes" { kubeconfig = "kubeconfig" }"#).task(lb).write();
    let mut daemon = world.start();
    world.expect("lb", &["api:203.0.113.5", "web:203.0.113.1"]);

    misspell("default", "api");
    cluster.endpoints("web", &[("203.0.113.2", true)]);
    world.expect("lb", &["api:203.0.113.5", "web:203.0.113.2"]);
    let namesake = "web|kube-public||targetPort|0";
    expect_skipped(&daemon, "lb", &["api|default||targetPort|1", namesake]);
    assert_eq!(daemon.stop(), 0);

    cluster.endpoints("web", &[("203.0.113.3", true)]);
    world.run(&["run"]).succeeds().says("targetPort");
    world.expect("lb", &["api:203.0.113.5", "web:203.0.113.3"]);
    cluster.endpoints("web", &[]);
    let daemon = world.start();
    world.expect("lb", &["api:203.0.113.5"]);
    cluster.delete("api/v1/namespaces/default/services/api");
    world.expect("lb", &[]);
    expect_skipped(&daemon, "lb", &[namesake]);
}
