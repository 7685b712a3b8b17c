//! `/metrics`, and the alert rules that read it.

use serde_json::{Value, json};

use crate::support::{Http, Process, World, machine_set, task, tools, until};

/// A real Prometheus that scrapes the daemon and evaluates `rules`.
fn prometheus(world: &World, rules: &str) -> (Process, Http) {
    let target = format!("127.0.0.1:{}", world.port("tfsync.hcl"));
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [rules],
        "scrape_configs": [{ "job_name": "tfsync", "static_configs": [{ "targets": [target] }] }],
    });
    world.write("prometheus.yml", config.to_string());
    let port = world.port("prometheus");
    let mut command = world.command(tools::PROMETHEUS.path());
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    (world.spawn("prometheus", &mut command), Http::new(port))
}

#[test]
fn metrics_follow_runs_holds_and_the_catalog() {
    let world = World::new();
    let list = |ids: &[&str]| {
        let blocks = ids.iter().map(|id| format!("service {{ name = \"web\" id = {id:?} }}\n"));
        world.write("catalog.hcl", String::from_iter(blocks));
    };
    list(&["a", "b"]);
    let lb = task("lb").with("guard { min_instances = 2 }");
    world.write_machine_module("vm");
    world.config().file_catalog("catalog.hcl").task(lb).text(machine_set("s", 0, "")).write();
    let daemon = world.start();
    daemon.expect_metric(r#"tfsync_runs_total{task="lb",result="applied"} 1"#);
    daemon.expect_metric(r#"tfsync_runs_total{task="lb",result="failed"} 0"#);

    list(&["a", "b", "c"]);
    daemon.expect_metric(r#"tfsync_change_to_applied_seconds_count{task="lb"} 1"#);
    daemon.expect_metric(r#"tfsync_run_duration_seconds_count{task="lb"} 2"#);
    daemon.expect_metric(r#"tfsync_task_instances{task="lb"} 3"#);
    daemon.expect_metric(r#"tfsync_catalog_stale_seconds{catalog="file"} 0"#);

    list(&["a"]);
    daemon.expect_metric(r#"tfsync_task_held{task="lb"} 1"#);
    world.write("catalog.hcl", "service {");
    daemon.expect_metric(r#"tfsync_task_stale{task="lb"} 1"#);
    let metrics = daemon.get("/metrics").text;
    assert!(!metrics.contains(r#"{catalog="file"} 0"#), "{metrics}");

    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/monitoring/alerts.yml");
    let (_prometheus, api) = prometheus(&world, rules);
    until("the alert is raised", || api.get("/api/v1/alerts").text.contains("TfsyncTaskHeld"));
    let text = std::fs::read_to_string(rules).unwrap();
    for name in regex::Regex::new(r"tfsync_\w+").unwrap().find_iter(&text) {
        let served = |line: &str| line.split(['{', ' ']).next() == Some(name.as_str());
        assert!(metrics.lines().any(served), "an alert reads {name:?}, which is not served");
    }

    daemon.call("DELETE", "/v1/tasks/lb", Value::Null).expect(202);
    until("its series are gone", || !daemon.get("/metrics").text.contains(r#"task="lb""#));
}
