//! The ways to reach an agent, and to lose it.

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};

use super::config;
use crate::support::{Consul, Fault, Relay, World, task, tools, until};

#[test]
fn a_silent_cut_is_noticed_and_the_change_that_it_swallowed_arrives_afterwards() {
    let world = World::new();
    let consul = Consul::client(&world);
    let port = world.port("relay");
    let relay = Relay::start(port, world.port("consul"));
    consul.register("web", "a");
    config(&world)
        .text(format!("consul {{\naddress = \"127.0.0.1:{port}\"\n}}"))
        .task(task("lb"))
        .write();
    let daemon = world.start();
    world.expect("lb", &["a"]);

    relay.cause(Fault::Stall);
    consul.register("web", "b");
    daemon.expect_log("the catalog is lost");
    until("tfsync is not ready", || daemon.get("/v1/ready").status == 503);
    relay.heal();
    world.expect("lb", &["a", "b"]);
    assert_eq!(world.attempts("lb"), 2);
}

#[test]
fn basic_auth_is_sent_through_the_proxy_that_the_environment_names() {
    let world = World::new();
    let consul = Consul::client(&world);
    let port = world.port("relay");
    let relay = Relay::start(port, world.port("consul"));
    consul.register("web", "a");
    world.set_env("HTTP_PROXY", format!("http://127.0.0.1:{port}"));
    let auth = "auth {\nenabled = true\nusername = \"u\"\npassword = \"p\"\n}";
    let block = format!("consul {{\naddress = \"consul.invalid:8500\"\n{auth}\n}}");
    config(&world).text(block).task(task("lb")).write();

    world.run(&["run"]).succeeds();
    world.expect("lb", &["a"]);
    assert!(relay.heard.lock().unwrap().contains("authorization: Basic dTpw"));
}

/// Starts an agent that shows the self-signed authority `ca/ca.pem` as its own certificate, for the
/// name `consul.test`, and wants a client certificate such as `client.pem`.
fn consul_with_mutual_tls(world: &World) -> Consul {
    let [ca_key, client_key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let mut ca = CertificateParams::new(["consul.test".to_owned()]).unwrap();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    world.write("ca/ca.pem", ca.self_signed(&ca_key).unwrap().pem());
    world.write("ca.key", ca_key.serialize_pem());
    let client = CertificateParams::new(["client.test".to_owned()]).unwrap();
    world.write(
        "client.pem",
        client.signed_by(&client_key, &Issuer::new(ca, ca_key)).unwrap().pem(),
    );
    world.write("client.key", client_key.serialize_pem());
    let extra = format!(
        "ports {{ https = {} }}\nverify_incoming_https = true\n\
         ca_file = \"ca/ca.pem\"\ncert_file = \"ca/ca.pem\"\nkey_file = \"ca.key\"\n",
        world.port("https")
    );
    Consul::client_with(world, &extra, "", None)
}

#[test]
fn tls_checks_the_authority_and_the_name_and_shows_the_clients_certificate() {
    let world = World::new();
    let consul = consul_with_mutual_tls(&world);
    consul.register("web", "a");
    let run = |settings: &[&str]| {
        let (port, tls) = (world.port("https"), settings.join("\n"));
        let block = format!("address = \"127.0.0.1:{port}\"\ntls {{\nenabled = true\n{tls}\n}}");
        config(&world).text(format!("consul {{\n{block}\n}}")).task(task("lb")).write();
        world.run(&["run"])
    };
    let (ca, name) = (r#"ca_cert = "ca/ca.pem""#, r#"server_name = "consul.test""#);
    let identity = "cert = \"client.pem\"\nkey = \"client.key\"";

    run(&[name, identity]).fails().says("check `ca_cert`");
    run(&[ca, identity]).fails().says("not valid for name");
    run(&[ca, name]).fails().says("cannot reach Consul");
    assert_eq!(world.attempts("lb"), 0);
    run(&[ca, name, identity]).succeeds();
    run(&[r#"ca_path = "ca""#, name, identity]).succeeds();
    run(&["verify = false", identity]).succeeds();
    world.expect("lb", &["a"]);
}

#[test]
fn p521_keys_a_version_1_certificate_and_one_file_with_its_key_work_and_a_short_key_says_why_not() {
    let world = World::new();
    // Without extensions the certificates of this OpenSSL have version 1.
    let script = r#"set -e
        p521="ec -pkeyopt ec_paramgen_curve:secp521r1"
        issue() {
          openssl req -newkey $2 -nodes -subj /CN=$1 -keyout $1.key -out csr
          openssl x509 -req -in csr -CA ca.pem -CAkey ca.key -CAcreateserial -out $1.pem $3
          cat $1.key $1.pem >$1.both
        }
        openssl req -x509 -newkey $p521 -nodes -subj /CN=ca -keyout ca.key -out ca.pem
        echo 'subjectAltName = IP:127.0.0.1' >names
        issue server "$p521" '-extfile names'; issue curve "$p521"; issue old rsa:2048; issue short rsa:1024
        openssl x509 -in old.pem -text | grep -q 'Version: 1'"#;
    let path =
        std::env::join_paths([tools::OPENSSL.dir(), "/usr/bin".into(), "/bin".into()]).unwrap();
    let made = world.command("sh").env("PATH", path).args(["-c", script]).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let port = world.port("https");
    let extra = format!(
        "ports {{ https = {port} }}\nverify_incoming_https = true\n\
         ca_file = \"ca.pem\"\ncert_file = \"server.pem\"\nkey_file = \"server.key\"\n"
    );
    let consul = Consul::client_with(&world, &extra, "", None);
    consul.register("web", "a");
    let run = |port: u16, identity: &str| {
        let block =
            format!("address = \"127.0.0.1:{port}\"\ntls {{ ca_cert = \"ca.pem\" {identity} }}");
        config(&world).text(format!("consul {{\n{block}\n}}")).task(task("lb")).write();
        world.run(&["run"])
    };
    run(port, r#"cert = "short.both""#).fails().says("a shorter RSA key can be broken");
    run(port, r#"cert = "curve.pem" key = "server.key""#)
        .fails()
        .says("not the certificate of the key");
    run(world.port("consul"), "").fails().says("does not seem to speak TLS");
    run(port, r#"cert = "curve.pem" key = "curve.key""#).succeeds();
    run(port, r#"cert = "old.both""#).succeeds();
    world.expect("lb", &["a"]);
}

#[test]
fn commands_that_read_once_leave_no_query_open() {
    let world = World::new();
    let consul = Consul::start(&world);
    let tasks = (0..100).map(|it| task(&format!("t{it}")).services(&[&format!("s{it}")]));
    tasks.fold(world.config().consul(&consul), |config, it| config.task(it)).write();
    for _ in 0..4 {
        world.run(&["render", "-out=rendered"]).succeeds();
        world.run(&["catalog", "export"]).succeeds();
    }
    consul.http.get("/v1/status/leader").expect(200);
}

#[test]
fn an_agent_is_reached_through_a_unix_socket() {
    let world = World::new();
    let socket = format!("unix://{}", world.path("consul.sock").display());
    let extra = format!("addresses {{ http = \"127.0.0.1 {socket}\" }}");
    let consul = Consul::client_with(&world, &extra, "", None);
    consul.register("web", "a");
    config(&world).text(format!("consul {{\naddress = {socket:?}\n}}")).task(task("lb")).write();
    world.run(&["run"]).succeeds();
    world.expect("lb", &["a"]);
}

#[test]
fn loopback_bypasses_the_proxy() {
    let world = World::new();
    let consul = Consul::client(&world);
    consul.register("web", "a");
    world.set_env("HTTP_PROXY", format!("http://127.0.0.1:{}", world.port("nothing-listens")));
    config(&world).consul(&consul).task(task("lb")).write();
    world.run(&["run"]).succeeds();
    world.expect("lb", &["a"]);
}
