//! What is Kubernetes's own, against a real API server. It is slow to start, so a test has many steps.

use serde_json::{Value, json};

use crate::support::{Daemon, Kubernetes, Reply, World, task, until, until_eq};

const SERVICES: &str = "api/v1/namespaces/default/services";
const RBAC: &str = "apis/rbac.authorization.k8s.io/v1/namespaces/default";

/// Waits until the task's last run had these `ADDRESS PORT`s, in the order of their keys.
#[track_caller]
fn expect(world: &World, task: &str, wanted: &[&str]) {
    let target = |it: &Value| format!("{} {}", it["address"].as_str().unwrap(), it["port"]);
    until_eq(task, json!(wanted), || match world.seen(task)["services"].as_object() {
        Some(instances) => instances.values().map(target).collect(),
        None => Value::Null,
    });
}

#[track_caller]
fn expect_stale(daemon: &Daemon, reason: &str) {
    until(&format!("lb is stale with {reason:?}"), || {
        daemon.status("lb")["stale"]["reason"].as_str().is_some_and(|it| it.contains(reason))
    });
}

/// The watches of slices that the server has open.
fn slice_watches(cluster: &Kubernetes) -> usize {
    let metrics = cluster.get("metrics").text;
    let lines = metrics.lines().filter(|line| line.starts_with("apiserver_longrunning_requests"));
    let ours = lines.filter(|line| line.contains(r#""endpointslices",scope="namespace""#));
    ours.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

/// Creates the objects of a file in `examples/kubernetes`, refusing any unknown field.
fn create_all(cluster: &Kubernetes, manifest: &str) {
    for object in manifest.split("\n---\n") {
        let field = |name| object.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        let (version, kind) = (field("apiVersion: "), field("kind: ").to_lowercase());
        let root = if version == "v1" { "api" } else { "apis" };
        let path = format!("{root}/{version}/namespaces/default/{kind}s?fieldValidation=Strict");
        let request = cluster.request("POST", &path).header("Content-Type", "application/yaml");
        Reply::to(request.body(object.to_owned())).expect(201);
    }
}

#[test]
fn objects_become_instances_and_keys() {
    let world = World::new();
    let cluster = Kubernetes::start(&world);
    let ports = json!([
        { "name": "http", "port": 80, "nodePort": 30080 },
        { "name": "admin", "port": 90, "nodePort": 30090 },
    ]);
    let web = |policy: &str| {
        let spec =
            json!({ "type": "LoadBalancer", "ports": ports, "externalTrafficPolicy": policy });
        json!({ "metadata": { "name": "web", "labels": { "tier": "edge" } }, "spec": spec })
    };
    cluster.put(SERVICES, web("Cluster"));
    let mut status = web("Cluster");
    status["status"] = json!({ "loadBalancer": { "ingress": [{ "hostname": "lb.example" }] } });
    Reply::to(cluster.request("PUT", &format!("{SERVICES}/web/status")).json(&status)).expect(200);

    let [http, admin] =
        [("http", 8080), ("admin", 9090)].map(|(name, port)| json!({ "name": name, "port": port }));
    let pod = json!({
        "addresses": ["203.0.113.1"], "nodeName": "n1", "zone": "z1",
        "targetRef": { "kind": "Pod", "name": "web-0" },
    });
    let leaving = json!({ "addresses": ["203.0.113.2"], "conditions": { "ready": true, "terminating": true } });
    let endpoints = |address: &str| json!([{ "addresses": [address] }]);
    for (suffix, fields) in [
        ("a", json!({ "ports": [admin, http], "endpoints": [pod, leaving] })),
        ("b", json!({ "endpoints": endpoints("203.0.113.1") })),
        ("c", json!({ "addressType": "IPv6", "endpoints": endpoints("2001:db8::1") })),
        ("d", json!({ "ports": [admin], "endpoints": endpoints("203.0.113.3") })),
        ("e", json!({ "ports": null, "endpoints": null })),
    ] {
        cluster.slice("default", "web", suffix, fields);
    }
    let alias = json!({ "type": "ExternalName", "externalName": "web.example" });
    cluster.put(SERVICES, json!({ "metadata": { "name": "alias" }, "spec": alias }));
    cluster.endpoints("alias", &[("203.0.113.8", true)]);
    let metadata = json!({ "name": "web", "labels": { "tier": "inner" } });
    let portless = json!({ "metadata": metadata, "spec": { "clusterIP": "None" } });
    cluster.put("api/v1/namespaces/kube-public/services", portless);
    let fields = json!({ "ports": null, "endpoints": endpoints("203.0.113.1") });
    cluster.slice("kube-public", "web", "a", fields);
    cluster.node_with("n1", "192.0.2.1", true, json!({}));
    cluster.node_with("n2", "192.0.2.2", true, json!({}));
    cluster.node_with("n3", "192.0.2.3", false, json!({}));
    // More than a page.
    (0..260).for_each(|index| cluster.config_map(&format!("many-{index}"), &[("key", "value")]));

    let watching = |name, options| {
        task(name).condition("services", &format!("names = [\"web\", \"alias\"]\n{options}"))
    };
    let tasks = [
        watching("first", ""),
        watching("named", r#"port_name = "admin""#),
        watching("misspelt", r#"port_name = "admn""#),
        watching("nowhere", r#"namespace = "defualt""#),
        watching("all", r#"namespace = "*""#),
        watching("labelled", "namespace = \"*\"\nlabel_selector = \"tier in (inner)\""),
        watching("fielded", r#"field_selector = "metadata.name!=web""#),
        watching("nodes", r#"addresses = "node_port""#),
        watching("balancers", "addresses = \"load_balancer\"\nport_name = \"admin\""),
        task("keys").condition("consul-kv", "path = \"many-\"\nrecurse = true"),
    ];
    let config = world.config().text(r#"catalog "kubernetes" {}"#);
    tasks.into_iter().fold(config, |config, task| config.task(task)).write();
    // Paths in a kubeconfig start at its own directory.
    let user = json!({ "client-certificate": "client.crt", "client-key": "client.key" });
    cluster.write_kubeconfig_as("kube/config", cluster.port(), user);
    world.set_env("KUBECONFIG", world.path("kube/config"));
    let daemon = world.start();

    daemon.expect_log("has no port named");
    daemon.expect_log("there is no namespace");
    expect(&world, "first", &["2001:db8::1 8080", "203.0.113.1 8080"]);
    expect(&world, "named", &["203.0.113.1 9090", "203.0.113.3 9090"]);
    expect(&world, "all", &["2001:db8::1 8080", "203.0.113.1 0", "203.0.113.1 8080"]);
    expect(&world, "labelled", &["203.0.113.1 0"]);
    expect(&world, "fielded", &[]);
    expect(&world, "nodes", &["192.0.2.1 30080", "192.0.2.2 30080"]);
    expect(&world, "balancers", &["lb.example 90"]);
    let instance = &world.seen("first")["services"]["web:203.0.113.1.n1.default@kubernetes"];
    assert_eq!(instance["meta"], json!({ "tier": "edge" }));
    assert_eq!(instance["node_meta"], json!({ "pod": "web-0", "zone": "z1" }));
    until("the keys are applied", || world.runs("keys") > 0);
    assert_eq!(world.history("keys")[0]["consul_kv"].as_object().unwrap().len(), 260);
    until_eq("the watches of default's slices", 1, || slice_watches(&cluster));

    assert_eq!(["misspelt", "nowhere"].map(|task| world.attempts(task)), [0, 0]);

    cluster.put(SERVICES, web("Local"));
    expect(&world, "nodes", &["192.0.2.1 30080"]);
    // A slice that is given to another Service leaves this one.
    let labels = json!({ "kubernetes.io/service-name": "other" });
    let moved = json!({ "metadata": { "name": "web-d", "labels": labels } });
    cluster.slice("default", "web", "d", moved);
    expect(&world, "named", &["203.0.113.1 9090"]);
    assert_eq!(world.runs("first"), 1);
}

#[test]
fn a_node_port_is_in_its_services_family_on_the_nodes_that_a_cloud_load_balancer_gets() {
    let world = World::new();
    let cluster = Kubernetes::start(&world);
    let mut config = world.config().text(r#"catalog "kubernetes" {}"#);
    for (name, port, families) in [
        ("four", 30004, &["IPv4"][..]),
        ("six", 30006, &["IPv6"]),
        ("both", 30010, &["IPv4", "IPv6"]),
    ] {
        let policy = if families.len() == 1 { "SingleStack" } else { "RequireDualStack" };
        let spec = json!({
            "type": "NodePort", "ports": [{ "port": 80, "nodePort": port }],
            "ipFamilies": families, "ipFamilyPolicy": policy,
        });
        cluster.put(SERVICES, json!({ "metadata": { "name": name }, "spec": spec }));
        let options = format!("names = [{name:?}]\naddresses = \"node_port\"");
        config = config.task(task(name).condition("services", &options));
    }
    config.write();
    let node = |n: u8, mut metadata: Value, taint: &str| {
        metadata["name"] = json!(format!("n{n}"));
        let addresses = [format!("2001:db8::{n}"), format!("192.0.2.{n}")]
            .map(|address| json!({ "type": "InternalIP", "address": address }));
        let conditions = json!([{ "type": "Ready", "status": "True" }]);
        let node = json!({
            "metadata": metadata,
            "spec": { "unschedulable": true, "taints": [{ "key": taint, "effect": "NoSchedule" }] },
            "status": { "addresses": addresses, "conditions": conditions },
        });
        cluster.put("api/v1/nodes", node);
    };
    let excluded = |value| json!({ "labels": { "node.kubernetes.io/exclude-from-external-load-balancers": value } });
    node(1, excluded("false"), "dedicated");
    node(2, json!({ "finalizers": ["example.com/drain"] }), "dedicated");
    node(3, excluded(""), "dedicated");
    node(4, json!({}), "ToBeDeletedByClusterAutoscaler");
    cluster.node_with("n5", "192.0.2.5", true, json!({}));
    world.set_env("KUBECONFIG", world.path("kubeconfig"));
    let _daemon = world.start();
    expect(&world, "four", &["192.0.2.1 30004", "192.0.2.2 30004", "192.0.2.5 30004"]);
    expect(&world, "six", &["2001:db8::1 30006", "2001:db8::2 30006"]);

    cluster.delete("api/v1/nodes/n2");
    expect(&world, "both", &["192.0.2.1 30010", "192.0.2.5 30010", "2001:db8::1 30010"]);
    cluster.get("api/v1/nodes/n2").expect(200);
}

#[test]
fn the_examples_role_is_enough_and_no_fault_empties_a_service() {
    let world = World::new();
    let mut cluster = Kubernetes::start(&world);
    create_all(&cluster, include_str!("../examples/kubernetes/rbac.yaml"));
    create_all(&cluster, include_str!("../examples/kubernetes/deployment.yaml"));
    let example = cluster.get("api/v1/namespaces/default/configmaps/tfsync").expect(200);
    world.write("example.hcl", example["data"]["tfsync.hcl"].as_str().unwrap());
    let validated = world.tfsync(&["validate", "-config-file=example.hcl"]).output().unwrap();
    assert!(validated.status.success(), "{validated:?}");

    let request = cluster.request("POST", "api/v1/namespaces/default/serviceaccounts/tfsync/token");
    let issued = Reply::to(request.json(&json!({ "spec": {} }))).expect(201);
    let token = issued["status"]["token"].as_str().unwrap();
    let file = world.write("token", format!("{token}\n"));
    cluster.write_kubeconfig_as("home/.kube/config", cluster.port(), json!({ "tokenFile": file }));
    cluster.service("web");
    cluster.endpoints("web", &[("203.0.113.1", true)]);
    let config = world.config().text("log_level = \"debug\"\ncatalog \"kubernetes\" {}");
    config.task(task("lb")).write();
    let daemon = world.start();
    world.expect("lb", &["web:203.0.113.1"]);
    let sync = || daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).status;
    let recover = || until("lb is current", || daemon.get("/v1/ready").status == 200);

    // The version that the watches would go on from is compacted away.
    (0..3).for_each(|index| cluster.config_map("noise", &[("key", &index.to_string())]));
    let revision = cluster.get(SERVICES).expect(200)["metadata"]["resourceVersion"].clone();
    cluster.etcd.call("POST", "/v3/kv/compaction", json!({ "revision": revision })).expect(200);
    daemon.expect_log("the watch has expired");
    cluster.endpoints("web", &[("203.0.113.2", true)]);
    assert_eq!(sync(), 200);
    assert_eq!(world.ids("lb").unwrap(), ["web:203.0.113.2"]);

    // Nothing in the role can be spared.
    let role = cluster.get(&format!("{RBAC}/roles/tfsync")).expect(200);
    let put_role = |rules: &Value| {
        let role = json!({ "metadata": { "name": "tfsync" }, "rules": rules });
        cluster.put(&format!("{RBAC}/roles"), role);
    };
    for (rule, verb) in [(0, "list"), (0, "watch"), (1, "list"), (1, "watch")] {
        let mut rules = role["rules"].clone();
        rules[rule]["verbs"].as_array_mut().unwrap().retain(|it| it != verb);
        put_role(&rules);
        until("a sync is refused", || sync() != 200);
        expect_stale(&daemon, &format!("cannot {verb} resource {}", rules[rule]["resources"][0]));
        put_role(&role["rules"]);
        recover();
    }

    world.write("token", "revoked");
    assert_ne!(sync(), 200);
    expect_stale(&daemon, "401");
    world.write("token", token);
    recover();

    // The kubeconfig is read again too, and no error quotes it or a plugin.
    world.write("home/.kube/config", format!("users: [{token}"));
    world.remove("token");
    until("a sync is refused", || sync() != 200);
    expect_stale(&daemon, "does not parse");
    cluster.write_kubeconfig_as(
        "home/.kube/config",
        world.port("another"),
        json!({ "token": token }),
    );
    expect_stale(&daemon, "now leads to");
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({ "apiVersion": version, "kind": "ExecCredential", "status": { "token": token } });
    world.write("credential", credential.to_string());
    let use_plugin = |script: &str| {
        let exec = json!({ "apiVersion": version, "command": "sh", "args": ["-c", script] });
        cluster.write_kubeconfig_as("home/.kube/config", cluster.port(), json!({ "exec": exec }));
    };
    use_plugin("cat credential; false");
    expect_stale(&daemon, "the credential plugin failed");
    use_plugin("cat credential");
    recover();

    cluster.stop();
    expect_stale(&daemon, "API server");
    cluster.restart();
    cluster.endpoints("web", &[("203.0.113.3", true)]);
    world.expect("lb", &["web:203.0.113.3"]);
    assert_eq!(world.runs("lb"), 3);
    assert!(!daemon.log().contains(token));
}

#[test]
fn annotations_reach_a_module_that_asks_for_them() {
    let world = World::new();
    let cluster = Kubernetes::start(&world);
    let metadata = json!({ "name": "web", "annotations": { "example.com/mode": "http" } });
    cluster.put(SERVICES, json!({ "metadata": metadata, "spec": { "ports": [{ "port": 80 }] } }));
    let slice = json!({
        "metadata": { "name": "web", "labels": { "kubernetes.io/service-name": "web" } },
        "addressType": "IPv4", "ports": [{ "port": 80 }], "endpoints": [{ "addresses": ["192.0.2.1"] }],
    });
    cluster.put("apis/discovery.k8s.io/v1/namespaces/default/endpointslices", slice);
    let asking =
        task("lb").condition("services", "names = [\"web\"]\nattributes = [\"annotations\"]");
    world
        .config()
        .text(r#"catalog "kubernetes" { kubeconfig = "kubeconfig" }"#)
        .task(asking)
        .write();
    world.run(&["render", "-out=rendered"]).succeeds();
    assert!(world.read("rendered/lb/terraform.tfvars").contains(r#""example.com/mode" = "http""#));
}
