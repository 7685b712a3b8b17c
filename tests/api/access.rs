//! Who may call the API, and how much of it one client may take.

use std::io::{Read, Write};
use std::net::TcpStream;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity};
use serde_json::{Value, json};

use super::{config, create, posted, switch};
use crate::support::{Daemon, Reply, TIMEOUT, World, machine_set, task};

#[test]
fn an_address_beyond_loopback_needs_a_guard_or_a_waiver() {
    let world = World::new();
    let run = |more: &str| {
        config(&world).text("address = \"0.0.0.0\"").text(more).write();
        world.run(&["inspect"])
    };
    run("").exits(15).says("allow_unauthenticated");
    run("tls { cert = \"c\", key = \"k\" }").exits(15).says("verify_incoming");
    run("tls { cert = \"c\", key = \"k\", verify_incoming = true }").exits(15).says("ca_cert");
    run("api_token = \"t\"").succeeds();
    run("allow_unauthenticated = true").succeeds();
}

#[test]
fn with_a_token_only_the_public_routes_answer_without_it() {
    let world = World::new();
    world.set_env("TFSYNC_TOKEN", "open-sesame");
    config(&world).text("log_level = \"trace\"").write();
    let daemon = world.start();
    daemon.get("/v1/health").expect(200);
    daemon.get("/v1/tasks").expect(401);
    for wrong in ["Bearer open-sesam", "Bearer ", "open-sesame"] {
        daemon.http.with_header("Authorization", wrong).get("/v1/status").expect(401);
    }
    let client = daemon.http.with_header("Authorization", "bearer open-sesame");

    let document = client.get("/v1/openapi.json").expect(200);
    for (route, operations) in document["paths"].as_object().unwrap() {
        let path = route.replace("{name}", "lb").replace("{id}", "m");
        for (method, operation) in operations.as_object().unwrap() {
            let reply = daemon.call(&method.to_uppercase(), &path, Value::Null);
            let expected = match operation["x-permission"].as_str().unwrap() {
                "public" => (200, None),
                "machine_password" => (401, Some("wrong_password")),
                _ => (401, Some("unauthenticated")),
            };
            assert_eq!((reply.status, reply.json["error"]["code"].as_str()), expected, "{path}");
        }
    }
    for (method, path, status) in [
        ("OPTIONS", "/v1/health", 200),
        ("HEAD", "/v1/health", 405),
        ("GET", "/ui/app.js", 200),
        ("GET", "/v1/status/", 401),
        ("GET", "/v1/not-yet-a-route", 401),
        ("PUT", "/v1/tasks", 401),
    ] {
        assert_eq!(daemon.call(method, path, Value::Null).status, status, "{method} {path}");
    }
    client.call("POST", "/v1/reload", Value::Null).expect(200);
    daemon
        .expect_log(r#"command allowed: caller="token at 127.0.0.1" method=POST path=/v1/reload"#);
    daemon.expect_log(
        r#"command refused: caller="anonymous at 127.0.0.1" method=POST path=/v1/reload"#,
    );

    client.with_header("Host", "sync.example").get("/v1/tasks").expect(200);
    client.with_header("Origin", "https://other.example").get("/v1/tasks").expect(403);
    assert!(!daemon.log().contains("open-sesam"));
}

#[test]
fn without_a_token_another_user_may_read_every_route_and_use_no_other_but_a_machines_report() {
    let world = World::new();
    world.write_machine_module("vm");
    let configure = |more: &str| {
        config(&world)
            .task(task("lb"))
            .text(machine_set("s", 1, "catalog = []"))
            .text(more)
            .write();
        world.start_through(Daemon::AMONG_STRANGERS, "tfsync.hcl", &[])
    };
    let mut daemon = configure("");
    daemon.settle("lb");
    let machine = daemon.expect_machines("s", 1).remove(0);

    let document = daemon.get("/v1/openapi.json").expect(200);
    for (route, methods) in document["paths"].as_object().unwrap() {
        let path = route.replace("{name}", "lb").replace("{id}", machine["id"].as_str().unwrap());
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            // Only the status is read, since a stream has no end.
            let request = daemon.http.request(&method, &format!("{path}?run=inspect&q=web"));
            let status = request.send().unwrap().status().as_u16();
            match (method.as_str(), route.as_str()) {
                ("GET", "/v1/audit") => assert_eq!(status, 403),
                ("GET", _) => assert!([200, 404, 405].contains(&status), "{path}: {status}"),
                ("PUT", "/v1/machines/{id}/status") => assert_eq!(status, 401),
                _ => assert_eq!(status, 403, "{method} {path}"),
            }
        }
    }
    let report = format!("/v1/machines/{}/status", machine["id"].as_str().unwrap());
    for path in ["/v1/not-yet-a-route", "/v1/health", "/ui/app.js", &report] {
        daemon.call("POST", path, Value::Null).expect(403);
    }
    let password = world.module_inputs(&machine)["password"].as_str().unwrap().to_owned();
    let guest = daemon.http.with_header("Authorization", &format!("Bearer {password}"));
    guest.call("PUT", &report, json!({ "status": "up" })).expect(200);

    world.run(&["task", "list"]).succeeds().says("lb");
    world.run(&["task", "disable", "lb"]).fails().says("only root and").says("TFSYNC_TOKEN");
    assert_eq!((&daemon.status("lb")["enabled"], world.attempts("lb")), (&json!(true), 1));

    daemon.stop();
    let daemon = configure("allow_unauthenticated = true");
    switch(&daemon, "lb", false).expect(200);
    daemon.http.with_header("Host", "other.example").get("/v1/tasks").expect(403);
}

#[test]
fn a_daemon_that_is_not_root_obeys_its_own_user() {
    let world = World::new();
    config(&world).write();
    let wrapper = ["unshare", "--map-user=1234", "--map-group=1234"];
    create(&world.start_through(&wrapper, "tfsync.hcl", &[]), "new", "").expect(201);
}

#[test]
fn other_sites_are_refused_by_origin_and_by_host() {
    let world = World::new();
    config(&world).write();
    let daemon = world.start();
    let own = daemon.http.url("");
    for (header, value, status) in [
        ("Origin", "https://other.example", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "null", 403),
        ("Origin", &own, 200),
        ("Host", "localhost.other.example", 403),
        ("Host", "LocalHost:8558", 200),
        ("Host", "[::1]:8558", 200),
    ] {
        let reply = daemon.http.with_header(header, value).get("/v1/tasks");
        assert_eq!(reply.status, status, "{header}: {value}");
        assert!(!reply.headers.contains_key("access-control-allow-origin"));
    }
}

#[test]
fn a_large_body_is_refused_and_a_stalled_client_is_cut_off() {
    let world = World::new();
    config(&world).write();
    let daemon = world.start();
    let stalled = [
        ("GET /v1/health HTTP/1.1\r\nHo", ""),
        ("GET /v1/health HTTP/1.1\r\nHost: localhost\r\n\r\n", "HTTP/1.1 200"),
        (
            "PATCH /v1/tasks/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
            "HTTP/1.1 408",
        ),
    ]
    .map(|(sent, answer)| {
        let mut client = TcpStream::connect(("127.0.0.1", world.port("tfsync.hcl"))).unwrap();
        client.set_read_timeout(Some(TIMEOUT)).unwrap();
        client.write_all(sent.as_bytes()).unwrap();
        (client, answer)
    });
    let large = posted("new", json!({ "description": "x".repeat(1 << 20) }));
    daemon.call("POST", "/v1/tasks", large).expect(413);
    for (mut client, answer) in stalled {
        let mut text = String::new();
        client.read_to_string(&mut text).unwrap();
        assert!(text.starts_with(answer), "{text}");
    }
}

/// A certificate for 127.0.0.1 and its key, in PEM. Without an issuer it is an authority.
fn certify(issuer: Option<&Issuer<KeyPair>>) -> (String, Issuer<'static, KeyPair>) {
    certify_as("anybody", issuer)
}

fn certify_as(name: &str, issuer: Option<&Issuer<KeyPair>>) -> (String, Issuer<'static, KeyPair>) {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    let certificate = match issuer {
        Some(issuer) => params.signed_by(&key, issuer),
        None => {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.self_signed(&key)
        }
    };
    (certificate.unwrap().pem() + &key.serialize_pem(), Issuer::new(params, key))
}

#[test]
fn mutual_tls_admits_the_authority_and_those_it_signed() {
    let world = World::new();
    let (authority, issuer) = certify(None);
    world.write("ca.pem", &authority);
    world.write("server.pem", certify(Some(&issuer)).0);
    let tls = r#"tls { cert = "server.pem", key = "server.pem", ca_cert = "ca.pem", verify_incoming = true }"#;
    config(&world).text(tls).write();
    let daemon = world.start_through(Daemon::AMONG_STRANGERS, "tfsync.hcl", &[]);
    let plain = daemon.get("/v1/tasks");
    assert!(plain.status == 400 && plain.text.contains("HTTPS server"), "{plain:?}");

    let status = |identity: Option<&str>| reload_over_tls(&daemon, &authority, identity);
    assert_eq!(status(Some(&certify(Some(&issuer)).0)), 200);
    assert_eq!(status(Some(&authority)), 200);
    assert_eq!(status(Some(&certify(None).0)), 0);
    assert_eq!(status(None), 0);

    let holder = |name: &str, role: &str| {
        format!("token {name:?} {{\n common_name = \"{name}.example\"\n role = {role:?}\n}}\n")
    };
    config(&world).text(tls).text(holder("ops", "admin") + &holder("prometheus", "viewer")).write();
    assert_eq!(status(Some(&authority)), 200);
    let statuses = ["ops.example", "prometheus.example", "ops"]
        .map(|name| status(Some(&certify_as(name, Some(&issuer)).0)));
    assert_eq!(statuses, [200, 403, 401]);
}

#[test]
fn tls_without_client_certificates_goes_by_the_user_too() {
    let world = World::new();
    let (authority, issuer) = certify(None);
    world.write("server.pem", certify(Some(&issuer)).0);
    config(&world).text(r#"tls { cert = "server.pem", key = "server.pem" }"#).write();
    for (wrapper, status) in [(&[][..], 200), (Daemon::AMONG_STRANGERS, 403)] {
        let mut daemon = world.start_through(wrapper, "tfsync.hcl", &[]);
        assert_eq!(reload_over_tls(&daemon, &authority, None), status);
        daemon.stop();
    }
}

fn reload_over_tls(daemon: &Daemon, authority: &str, identity: Option<&str>) -> u16 {
    let roots = Certificate::from_pem_bundle(authority.as_bytes()).unwrap();
    let mut client = Client::builder().no_proxy().timeout(TIMEOUT).tls_certs_only(roots);
    if let Some(pem) = identity {
        client = client.identity(Identity::from_pem(pem.as_bytes()).unwrap());
    }
    let url = daemon.http.url("/v1/reload").replace("http:", "https:");
    Reply::to(client.build().unwrap().post(url)).status
}
