//! The module `dns` against a real BIND, which takes only signed updates.

use serde_json::json;

use super::{builtin, instance, web_in};
use crate::support::{Outcome, World, tools, until};

const SECRET: &str = "YSBrZXkgZm9yIHRoaXMgdGVzdCBhbG9uZSwgMzIgYi4=";
const ZONE: &str = "$TTL 30\n@ SOA ns admin 1 60 60 60 30\n@ NS ns\nns A 127.0.0.1\n";

/// It serves one zone on loopback, and asks and tells no other server.
fn named_conf(world: &World, port: u16) -> String {
    format!(
        r#"options {{
          directory {dir:?}; pid-file none; session-keyfile none;
          listen-on port {port} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }};
          recursion no; dnssec-validation no; notify no;
        }};
        controls {{ }};
        key "tfsync." {{ algorithm hmac-sha256; secret "{SECRET}"; }};
        zone "svc.test" {{
          type primary; file "zone"; allow-update {{ key "tfsync."; }}; allow-transfer {{ any; }};
        }};"#,
        dir = world.dir()
    )
}

/// `NAME TYPE ADDRESS` of each address record, sorted.
fn records(world: &World, port: u16) -> Vec<String> {
    let mut dig = world.command(tools::debian("dig", "bind9-dnsutils"));
    dig.args(["@127.0.0.1", "-p", &port.to_string(), "+noall", "+answer", "svc.test", "AXFR"]);
    let answer = Outcome::of(&mut dig).stdout;
    let record = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [name, _, _, kind @ ("A" | "AAAA"), address] => Some(format!("{name} {kind} {address}")),
        _ => None,
    };
    let mut records: Vec<String> = answer.lines().filter_map(record).collect();
    records.sort();
    records
}

#[test]
fn records_come_and_go_with_the_instances() {
    let world = World::new();
    world.take_providers_from(&tools::mirror_of(tools::DNS_PROVIDER));
    let port = world.port("named");
    world.write("zone", ZONE);
    let conf = world.write("named.conf", named_conf(&world, port));
    let mut named = world.command(tools::debian("named", "bind9"));
    let _named = world.spawn("named", named.args(["-g", "-n", "1", "-c"]).arg(conf));
    until("BIND serves the zone", || !records(&world, port).is_empty());

    world.set_env("TSIG_SECRET", SECRET);
    let example = super::example("dns");
    let provider = example.split("task {").next().unwrap();
    let provider = provider.replace(r#""192.0.2.53""#, &format!("\"127.0.0.1\"\nport = {port}"));
    assert!(provider.contains("127.0.0.1"), "{provider}");
    let task = builtin("dns", r#"zone = "svc.test""#).with(r#"providers = ["dns"]"#);
    world.config().file_catalog("catalog").text(provider).task(task).write();
    world.list_services(json!([
        instance("web", "1", "127.0.0.2", 80),
        instance("web", "2", "127.0.0.2", 81),
        instance("Web", "3", "127.0.0.3", 0),
        instance("web", "4", "0:0::1", 80),
        instance("web", "5", "localhost", 80),
        instance("*", "6", "127.0.0.6", 80),
    ]));
    world.run(&["run"]).succeeds();
    let expected = [
        "ns.svc.test. A 127.0.0.1",
        "service--684888c0ebb17f37.svc.test. A 127.0.0.6",
        "web.svc.test. A 127.0.0.2",
        "web.svc.test. A 127.0.0.3",
        "web.svc.test. AAAA ::1",
    ];
    assert_eq!(records(&world, port), expected);

    world.list_services(json!([instance("web", "2", "127.0.0.2", 81)]));
    world.run(&["run"]).succeeds();
    assert_eq!(records(&world, port), [expected[0], expected[2]]);

    world.list_services(json!([web_in("shop", 80), instance("web", "2", "127.0.0.2", 81)]));
    world.run(&["run"]).succeeds();
    let apart = [expected[0], "web.shop.svc.test. A 127.0.0.1", expected[2]];
    assert_eq!(records(&world, port), apart);
}
