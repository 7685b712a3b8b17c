//! `sync` as the barrier of a rolling deploy, behind a real nginx.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Http, Listener, World, task, until};

const MODULE: &str = r#"
variable "services" { type = map(object({ port = number })) }
variable "path" { type = string }
resource "terraform_data" "upstream" {
  triggers_replace = var.services
  provisioner "local-exec" {
    command = "echo \"$SERVERS\" >\"$FILE\""
    environment = {
      FILE    = var.path
      SERVERS = join("\n", [for one in var.services : "server 127.0.0.1:${one.port};"])
    }
  }
}"#;

/// A reload only signals, and the old workers go on using the old backends until they exit.
const RELOAD: &str = r#"set -e
master=$(cat nginx.pid)
old=$(pgrep -P "$master")
kill -HUP "$master"
for worker in $old; do
  while kill -0 "$worker" 2>/dev/null; do sleep 0.05; done
done"#;

/// With no second try on another backend, each request to a stopped one shows.
fn nginx_conf(port: u16) -> String {
    format!(
        "upstream web {{ include upstream.conf; }}
        server {{
          listen 127.0.0.1:{port};
          location / {{ proxy_pass http://web; proxy_next_upstream off; }}
        }}"
    )
}

#[test]
fn a_rolling_deploy_that_syncs_before_it_stops_a_backend_drops_no_request() {
    let world = World::new();
    let register = |backends: &[Listener]| {
        let define = |it: &Listener| json!({ "name": "web", "id": format!("web-{}", it.port), "port": it.port });
        world.list_services(backends.iter().map(define).collect());
    };
    let mut backends = Vec::from(["old-1", "old-2"].map(|name| Listener::start(&world, name)));
    register(&backends);
    let upstream = world.write("upstream.conf", format!("server 127.0.0.1:{};", backends[0].port));
    let _nginx = world.start_nginx(&nginx_conf(world.port("nginx")));
    let site = Http::new(world.port("nginx"));
    until("nginx answers", || site.get("/").status == 200);

    world.write("upstream/main.tf", MODULE);
    world.write("reload.sh", RELOAD);
    let lb = task("lb")
        .module("./upstream")
        .with(&format!("arguments = {{ path = {upstream:?} }}"))
        .with(r#"hook "after_apply" { command = ["sh", "reload.sh"] }"#);
    // So long that only `sync` can apply a change.
    world.config().buffer("1h", "2h").file_catalog("catalog").task(lb).write();
    let daemon = world.start();
    daemon.settle("lb");

    let dropped = thread::scope(|scope| {
        let deploy = scope.spawn(|| {
            for name in ["new-1", "new-2"] {
                backends.push(Listener::start(&world, name));
                let old = backends.remove(0);
                register(&backends);
                daemon.call("POST", "/v1/tasks/lb/sync", Value::Null).expect(200);
                drop(old);
                until("the new backend is in use", || backends[1].bodies().len() >= 10);
            }
        });
        let mut dropped = Vec::new();
        while !deploy.is_finished() {
            dropped.extend(Some(site.get("/")).filter(|reply| reply.status != 200));
            // At most 200 requests a second.
            thread::sleep(Duration::from_millis(5));
        }
        dropped
    });
    assert!(dropped.is_empty(), "{dropped:?}");
}
