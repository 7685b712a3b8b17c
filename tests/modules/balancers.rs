//! Requests through a real nginx and HAProxy, which read what the modules write.

use std::path::PathBuf;

use serde_json::json;

use super::{builtin, instance};
use crate::support::{Http, Listener, TaskText, World, tools, until, until_eq};

/// It sends every request to the service `web`, as the file `NAME.pools` lists it.
pub struct Balancer {
    pub name: &'static str,
    dir: PathBuf,
    start: String,
    check: String,
    reload_signal: &'static str,
    status_when_empty: u16,
}

impl Balancer {
    /// For `check_command`.
    pub fn check(&self) -> String {
        format!("cd {:?}; {}", self.dir, self.check)
    }

    fn task(&self, reload: &str) -> TaskText {
        let Self { name, dir, .. } = self;
        let path = dir.join(format!("{name}.pools"));
        let check = self.check();
        let arguments = format!(
            "path = {path:?}\nservice_names = [\"web\"]\n\
             check_command = {check:?}\nreload_command = {reload:?}"
        );
        builtin(name, &arguments)
    }
}

pub fn nginx(world: &World) -> Balancer {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path nginx-{kind};"))
        .concat();
    let port = world.port("nginx");
    let conf = format!(
        "daemon off; user root; pid nginx.pid; error_log stderr; events {{}}
        http {{
          access_log off; {temporary}
          include nginx.pools;
          server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://web; }} }}
        }}"
    );
    world.write("nginx.conf", conf);
    let nginx = format!("{:?} -e stderr -p {:?}", tools::NGINX.path(), world.dir());
    Balancer {
        name: "nginx",
        dir: world.dir().to_owned(),
        start: format!("{nginx} -c nginx.conf"),
        check: format!(
            "sed \"s|nginx.pools|$CANDIDATE|\" nginx.conf >check.conf; {nginx} -t -c check.conf"
        ),
        reload_signal: "HUP",
        status_when_empty: 502,
    }
}

#[cfg(feature = "slow-tests")]
pub fn haproxy(world: &World) -> Balancer {
    let port = world.port("haproxy");
    let conf = format!(
        "global\n maxconn 100\n\
         defaults\n mode http\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n\
         frontend site\n bind 127.0.0.1:{port}\n default_backend web\n"
    );
    world.write("haproxy.cfg", conf);
    let haproxy = format!("{:?} -f haproxy.cfg", tools::debian("haproxy", "haproxy"));
    Balancer {
        name: "haproxy",
        dir: world.dir().to_owned(),
        start: format!("{haproxy} -f haproxy.pools -W -db"),
        check: format!("{haproxy} -f \"$CANDIDATE\" -c"),
        reload_signal: "USR2",
        status_when_empty: 503,
    }
}

fn follows_the_catalog(world: &World, balancer: &Balancer) {
    let apply = |reload: &str, services| {
        world.list_services(services);
        world.config().file_catalog("catalog").task(balancer.task(reload)).write();
        world.run(&["run"]).succeeds();
    };
    apply("", json!([]));
    let start = format!("exec {}", balancer.start);
    let server = world.spawn(balancer.name, world.command("sh").args(["-c", &start]));
    let site = Http::new(world.port(balancer.name));
    until_eq("the status", balancer.status_when_empty, || site.get("/").status);

    let [a, b, other] = ["a", "b", "other"].map(|name| Listener::start(world, name));
    let odd = "x;}\n# '\" $(touch injected) `touch injected`";
    apply(
        &format!("kill -{} {}", balancer.reload_signal, server.id()),
        json!([
            instance("web", "a b", "127.0.0.1", a.port),
            instance("WEB", "a_b", "127.0.0.1", b.port),
            instance("web", "no-address", "", other.port),
            instance("web", "no-port", "127.0.0.1", 0),
            instance("web", "odd-address", "127.0.0.1:1; server 127.0.0.1", other.port),
            instance(odd, odd, "::1", other.port),
            instance("a b", "by-name", "localhost", other.port),
            instance("a_b", "by-address", "127.0.0.1", other.port),
        ]),
    );
    // A health check has no body.
    let served = |backend: &Listener| backend.bodies().iter().any(|body| body == "1");
    until("both instances have served a request", || {
        site.call("POST", "/", json!(1));
        served(&a) && served(&b)
    });
    assert!(!served(&other));
    let pools = world.read(format!("{}.pools", balancer.name));
    assert_eq!(pools.matches("    server ").count(), 5, "{pools}");
    assert!(pools.contains(" [::1]:") && pools.contains(" localhost:"), "{pools}");
    assert!(!pools.contains(['$', '`', '"']), "{pools}");
}

#[test]
fn nginx_starts_with_no_instances_and_then_sends_requests_to_those_of_the_catalog() {
    let world = World::new();
    follows_the_catalog(&world, &nginx(&world));
}

#[cfg(feature = "slow-tests")]
#[test]
fn haproxy_starts_with_no_instances_and_then_sends_requests_to_those_of_the_catalog() {
    let world = World::new();
    follows_the_catalog(&world, &haproxy(&world));
}
