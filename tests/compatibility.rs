//! Configurations as CTS's users wrote them: many files, old spellings, syslog and Enterprise keys.

use std::io::{BufRead, BufReader};
use std::os::unix::net::{UnixDatagram, UnixListener};

use serde_json::json;

use crate::support::{Consul, TIMEOUT, World, task};

/// A world whose file catalog has `web-1`, and whose configuration also holds `text`.
fn with_text(text: &str) -> World {
    let world = World::new();
    world.write("catalog.hcl", r#"service { name = "web" id = "web-1" }"#);
    world.set_env("TFSYNC_SYSLOG_SOCKET", world.path("syslog"));
    world.config().file_catalog("catalog.hcl").text(text).task(task("lb")).write();
    world
}

#[test]
fn files_and_directories_merge_in_order_with_json_and_old_spellings() {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register_with("web", "web-1", json!({ "Service": { "Tags": ["live"] } }));
    consul.register("web", "web-2");
    consul.put_kv("mode", "blue");
    let licensed = "working_dir = \"first\"\nlicense_path = \"gone\"\nlicense { path = \"gone\" }";
    world.config().consul_with(&consul, "kv_path = \"first\"").text(licensed).write_to("base.hcl");
    world.write(
        "conf.d/10-old.hcl",
        r#"WORKING_DIR = "second"
           service {
             id = "live" name = "web" filter = "live in Service.Tags"
             cts_user_defined_meta { team = "edge" }
           }
           task { name = "old" source = "./module" services = "live" }"#,
    );
    let json = json!({
        "working_dir": "third",
        "consul": { "kv_path": "third", "token": null },
        "task": [{
            "name": "json",
            "module": "./module",
            "condition": { "consul-kv": { "path": "mode", "source_includes_var": "true" } },
            "source_input": [{ "services": { "names": ["web"] } }],
        }],
    });
    world.write("conf.d/20-new.json", json.to_string());
    world.write("conf.d/notes.txt", "not a configuration");

    let outcome = world.run(&["start", "-once", "-config-file=base.hcl", "-config-dir=conf.d"]);
    let log = outcome.succeeds().stderr;
    for key in ["source", "services", "service", "source_input", "source_includes_var"] {
        assert_eq!(log.matches(&format!("`{key}` is deprecated")).count(), 1, "{key}: {log}");
    }
    world.expect("old", &["web-1"]);
    let instance = &world.seen("old")["services"]["web-1.n1.dc1"];
    assert_eq!(instance["cts_user_defined_meta"], json!({ "team": "edge" }));
    world.expect("json", &["web-1", "web-2"]);
    assert_eq!(world.seen("json")["consul_kv"], json!({ "mode": "blue" }));
    assert!(world.path("third/old/main.tf").exists());
    let state = consul.http.get("/v1/kv/third/?keys").expect(200);
    assert_eq!(state, json!(["third/terraform-env:json", "third/terraform-env:old"]));
    assert!(!log.contains("registered"), "only the daemon registers: {log}");
}

#[test]
fn a_service_that_does_not_exist_is_warned_of_once_with_the_nearest_name() {
    let world = World::new();
    let consul = Consul::start(&world);
    consul.register("web", "web-1");
    let none = "names = [\"web\", \"wbe\"]\nfilter = \"none in Service.Tags\"";
    let (plain, filtered) = (task("a").services(&["wbe"]), task("b").condition("services", none));
    world.config().consul(&consul).task(plain).task(filtered).write();
    let log = world.run(&["run"]).succeeds().says("service=wbe did_you_mean=web").stderr;
    assert_eq!(log.matches("does not exist in Consul").count(), 1, "{log}");
}

#[test]
fn syslog_gets_the_log_with_its_facility_and_name() {
    let world = with_text(r#"syslog { facility = "Local3" name = "edge" }"#);
    let syslog = UnixDatagram::bind(world.path("syslog")).unwrap();
    syslog.set_read_timeout(Some(TIMEOUT)).unwrap();
    let log = world.run(&["run"]).succeeds().stderr;

    let mut buffer = [0; 8192];
    let length = syslog.recv(&mut buffer).unwrap();
    let message = String::from_utf8_lossy(&buffer[..length]);
    assert!(message.starts_with("<157>") && message.contains(" edge["), "{message}");
    assert_eq!(message.split_once("]: ").unwrap().1.trim_end(), log.lines().next().unwrap());
}

#[test]
fn a_syslog_that_reads_nothing_holds_up_no_task() {
    // Each repeat is a warning, and together they overfill any socket.
    let noise = "log_level = \"info\"\n".repeat(3000);
    let world = with_text(&format!("syslog {{ enabled = true }}\n{noise}"));
    let syslog = UnixListener::bind(world.path("syslog")).unwrap();
    let log = world.run(&["run"]).succeeds().stderr;
    world.expect("lb", &["web-1"]);
    let received = BufReader::new(syslog.accept().unwrap().0).lines().count();
    assert!((1..log.lines().count()).contains(&received), "{received} lines");
}

#[test]
fn a_missing_syslog_stops_a_run_but_not_validation() {
    let world = with_text("syslog { enabled = true }");
    world.run(&["run"]).exits(15).says("cannot reach syslog");
    world.run(&["validate"]).succeeds();
}

#[test]
fn the_keys_of_cts_enterprise_are_checked() {
    let cloud = r#"driver "terraform-cloud" { organization = "o" token = "t" workspaces { tags = ["a"] } }"#;
    let cluster = r#"high_availability {
        cluster { name = "c" storage "consul" { session_ttl = "30s" } }
        instance { address = "a" }
    }"#;
    let pool = r#"terraform_cloud_workspace { execution_mode = "agent" agent_pool_id = "p" }"#;
    let (world, lb) = (World::new(), task("lb").with(pool));
    let validate = |text: String| {
        world.write("tfsync.hcl", text);
        world.run(&["validate"])
    };
    validate(format!("license {{ path = \"l\" }}\n{cloud}\n{cluster}\n{lb}")).succeeds();
    validate(lb.to_string()).exits(15).says(r#"needs `driver "terraform-cloud"`"#);
    validate(cloud.replace(r#"token = "t""#, "")).exits(15).says("TFC_TOKEN");
    validate(cluster.replace("session_ttl", "sesion_ttl"))
        .exits(15)
        .says("did you mean `session_ttl`?");
}
