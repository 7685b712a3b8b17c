//! The daemon as a service of a real Consul agent.

use serde_json::{Value, json};

use crate::support::{Consul, World, task, until, until_eq};

fn service(consul: &Consul, id: &str) -> Value {
    consul.http.get("/v1/agent/services").json[id].clone()
}

fn check(consul: &Consul, id: &str) -> Value {
    consul.http.get("/v1/agent/checks").json[format!("{id}-health")].clone()
}

#[test]
fn the_daemon_registers_comes_back_when_forgotten_and_leaves_on_a_stop() {
    let world = World::new();
    let consul = Consul::start(&world);
    world.config().text("id = \"one\"").consul(&consul).write();
    let mut daemon = world.start();

    until_eq("the check", json!("passing"), || check(&consul, "one")["Status"].clone());
    let (registered, port) = (service(&consul, "one"), world.port("tfsync.hcl"));
    assert_eq!(registered["Service"], "consul-terraform-sync");
    assert_eq!((&registered["Tags"], &registered["Port"]), (&json!(["cts"]), &json!(port)));
    let output = check(&consul, "one")["Output"].to_string();
    assert!(output.contains(&format!("http://localhost:{port}/v1/health")), "{output}");

    consul.put("/v1/agent/service/deregister/one", Value::Null);
    until("it is registered again", || service(&consul, "one").is_object());

    assert_eq!(daemon.stop(), 0);
    assert_eq!(service(&consul, "one"), Value::Null);
}

#[test]
fn the_default_check_passes_with_tls_with_client_certificates_and_at_another_address() {
    let world = World::new();
    let consul = Consul::start(&world);
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    world.write("cert.pem", pair.cert.pem());
    world.write("key.pem", pair.signing_key.serialize_pem());
    let tls = r#"cert = "cert.pem" key = "key.pem""#;
    let cases = [
        ("tls", format!("tls {{ {tls} }}")),
        ("mutual", format!(r#"tls {{ {tls} verify_incoming = true ca_cert = "cert.pem" }}"#)),
        // Only Linux has more than one IPv4 loopback address.
        ("moved", format!("address = \"127.0.0.{}\"", 1 + u8::from(cfg!(target_os = "linux")))),
    ];
    let _daemons = cases.each_ref().map(|(id, api)| {
        let file = format!("{id}.hcl");
        let text = format!("id = {id:?}\nworking_dir = {id:?}\n{api}");
        world.config().text(text).consul(&consul).write_to(&file);
        world.launch(&file, &[])
    });
    for (id, _) in cases {
        until_eq(id, json!("passing"), || check(&consul, id)["Status"].clone());
    }
}

#[test]
fn a_refused_registration_is_logged_once_stops_no_task_and_is_tried_again() {
    let world = World::new();
    let consul = Consul::with_acls(&world, "root");
    let read = r#"service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }"#;
    let policy = consul.put("/v1/acl/policy", json!({ "Name": "sync", "Rules": read }));
    let token = consul.put("/v1/acl/token", json!({ "Policies": [{ "Name": "sync" }] }));
    consul.register("web", "web-1");
    let block = format!(
        "token = {}\nservice_registration {{ service_name = \"sync\" default_check {{ enabled = false }} }}",
        token["SecretID"]
    );
    let config = world.config().text("id = \"one\"").driver("backend \"local\" {}");
    config.consul_with(&consul, &block).task(task("lb")).write();

    let daemon = world.start();
    daemon.expect_log("cannot register with Consul");
    world.expect("lb", &["web-1"]);

    let rules = format!(r#"{read} service "sync" {{ policy = "write" }}"#);
    let path = format!("/v1/acl/policy/{}", policy["ID"].as_str().unwrap());
    consul.put(&path, json!({ "Name": "sync", "Rules": rules }));
    until("it is registered", || service(&consul, "one")["Service"] == "sync");
    assert_eq!(check(&consul, "one"), Value::Null);
    assert_eq!(daemon.log().matches("cannot register").count(), 1);
}

#[test]
fn nothing_is_registered_when_that_is_turned_off() {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register("web", "web-1");
    let off = "service_registration { enabled = false }";
    world.config().consul_with(&consul, off).task(task("lb")).write();
    let _daemon = world.start();
    world.expect("lb", &["web-1"]);
    assert_eq!(consul.http.get("/v1/agent/services").expect(200), json!({}));
}

#[test]
fn behind_a_load_balancer_it_registers_with_one_server_and_leaves_that_one() {
    let world = World::new();
    let servers = Consul::servers::<3>(&world);
    let upstreams = String::from_iter(servers.iter().map(|it| format!("server {};", it.address())));
    let port = world.port("nginx");
    let _nginx = world.start_nginx(&format!(
        "upstream consul {{ {upstreams} }}
        server {{ listen 127.0.0.1:{port}; access_log access.log; location / {{ proxy_pass http://consul; }} }}"
    ));
    world
        .config()
        .text(format!("id = \"one\"\nconsul {{ address = \"127.0.0.1:{port}\" }}"))
        .write();
    let mut daemon = world.start();
    let holders = || servers.iter().filter(|it| service(it, "one").is_object()).count();
    until("another server has been asked", || {
        world.read("access.log").contains("/v1/health/service/")
    });
    assert_eq!(daemon.stop(), 0);
    assert_eq!((world.read("access.log").matches("/register").count(), holders()), (1, 0));
}
