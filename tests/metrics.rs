//! `/metrics`, and the alert rules that read it.

use serde_json::Value;

use crate::support::{Http, Process, World, machine_set, task, tools, until};
use crate::team::{holder, token};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/monitoring");

fn example(file: &str) -> String {
    std::fs::read_to_string(format!("{EXAMPLE}/{file}")).unwrap()
}

/// A real Prometheus with the example's files, which scrapes the daemon each second.
fn prometheus(world: &World) -> (Process, Http) {
    let config = example("prometheus.yml").replace("8558", &world.port("tfsync.hcl").to_string());
    world.write(
        "prometheus.yml",
        config + "global: { scrape_interval: 1s, evaluation_interval: 1s }\n",
    );
    world.write("alerts.yml", example("alerts.yml"));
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
    world.write("prometheus.token", "only-for-prometheus\n");
    let tokens = example("viewer.hcl") + &token(&world, "root", "admin", "");
    world
        .config()
        .file_catalog("catalog.hcl")
        .task(lb)
        .text(machine_set("s", 0, ""))
        .text(tokens)
        .write();
    let mut daemon = world.start();
    daemon.http = holder(&daemon, "root");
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

    let (_prometheus, api) = prometheus(&world);
    until("the alert is raised", || api.get("/api/v1/alerts").text.contains("TfsyncTaskHeld"));
    let text = example("alerts.yml");
    for name in regex::Regex::new(r"tfsync_\w+").unwrap().find_iter(&text) {
        let served = |line: &str| line.split(['{', ' ']).next() == Some(name.as_str());
        assert!(metrics.lines().any(served), "an alert reads {name:?}, which is not served");
    }

    daemon.call("DELETE", "/v1/tasks/lb", Value::Null).expect(202);
    until("its series are gone", || !daemon.get("/metrics").text.contains(r#"task="lb""#));
}
