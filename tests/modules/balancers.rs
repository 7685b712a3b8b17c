//! Requests through a real nginx and HAProxy, which read what the modules write.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{builtin, instance, web_in, write_with_terraform};
use crate::support::{Http, Listener, TaskText, World, task, tools, until, until_eq};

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

/// Each pool's name with the ports of its servers, as in `web=80,81`.
fn pools(text: &str) -> String {
    let mut pools = String::new();
    for line in text.lines() {
        match Vec::from_iter(line.split([' ', ';']).filter(|word| !word.is_empty()))[..] {
            ["backend" | "upstream", name, ..] => pools += &format!(" {name}="),
            ["server", "127.0.0.1:1", "down"] => {}
            ["server", ref rest @ ..] => {
                let port = rest.iter().find_map(|word| word.strip_prefix("127.0.0.1:")).unwrap();
                pools += if pools.ends_with('=') { "" } else { "," };
                pools += port;
            }
            _ => {}
        }
    }
    pools.trim().to_owned()
}

fn keeps_named_services_and_namespaces(world: &World, balancer: &Balancer) {
    let apply = |more: &str, services| {
        let check = balancer.check();
        let arguments = format!("path = \"../../written\"\ncheck_command = {check:?}\n{more}");
        let task = task("lb").module(&format!("builtin:{}", balancer.name));
        let task = task.services(&["web", "API"]);
        let task = task.with(&format!("arguments = {{\n{arguments}\n}}"));
        world.list_services(services);
        world.config().file_catalog("catalog").task(task).write();
        world.run(&["run"]).succeeds();
        pools(&world.read("written"))
    };
    let [shop, bank] = [web_in("shop", 81), web_in("bank", 82)];
    assert_eq!(apply("", json!([])), "api= web=");
    assert_eq!(apply("", json!([shop])), "api= web=81");
    assert_eq!(apply("", json!([shop, bank])), "api= web= web.bank=82 web.shop=81");
    let pinned = r#"namespaces = { web = ["shop", "bank"], api = ["shop"] }
        service_names = ["web"]"#;
    assert_eq!(apply(pinned, json!([bank])), "api.shop= web= web.bank=82 web.shop=");
}

#[test]
fn nginx_keeps_a_named_service_with_no_instances_and_namespaces_apart() {
    let world = World::new();
    keeps_named_services_and_namespaces(&world, &nginx(&world));
}

#[cfg(feature = "slow-tests")]
#[test]
fn haproxy_keeps_a_named_service_with_no_instances_and_namespaces_apart() {
    let world = World::new();
    keeps_named_services_and_namespaces(&world, &haproxy(&world));
}

#[test]
fn a_task_that_names_a_service_in_two_namespaces_always_has_both_pools() {
    let world = World::new();
    let block = |it| format!("service {{\nid = {it:?}\nname = \"web\"\nnamespace = {it:?}\n}}\n");
    let task = r#"task {
        name = "lb"
        module = "builtin:nginx"
        services = ["shop", "bank"]
        arguments = { path = "../../written" }
    }"#;
    world.config().file_catalog("catalog").text(block("shop") + &block("bank") + task).write();
    world.list_services(json!([web_in("bank", 82)]));
    world.run(&["run"]).succeeds();
    assert_eq!(pools(&world.read("written")), "web= web.bank=82 web.shop=");
}

#[test]
fn joined_catalogs_share_a_pool_and_no_other_services_do() {
    let world = World::new();
    let of = |name: &str, namespace: &str, port| {
        let mut one = web_in(namespace, port);
        one["name"] = json!(name);
        one
    };
    let services = json!({
        "a": of("joined", "", 80), "b@kubernetes": of("joined", "shop", 81),
        "c": of("web", "", 82), "d": of("web", "default", 83), "e": of("web", "shop", 84),
        "f": of("web.shop", "", 85), "g": of("web", "Shop", 86), "h": of("web", "a; b {", 87),
    });
    let written = write_with_terraform(&world, "nginx", &services, &nginx(&world).check());
    let hash = regex::Regex::new("__[0-9a-f]{16}").unwrap();
    assert_eq!(
        hash.replace_all(&pools(&written), "#"),
        "joined=80,81 web=82,83 web.shop=85 web_Shop#=86 web_a__b__#=87 web_shop#=84"
    );
}

/// What follows the address in each server's line, for `web` and then `www`.
fn weight_options(world: &World, balancer: &Balancer) -> Vec<String> {
    let web = [json!(0), json!(1), json!(500), json!(1000), Value::Null].map(|it| ("web", it));
    let services = web.into_iter().chain([("www", json!(7))]).zip(80..);
    let services = services.map(|((name, weight), port)| {
        let mut one = instance(name, "", "127.0.0.1", port);
        one["weight"] = weight;
        (port.to_string(), one)
    });
    let services = Value::Object(services.collect());
    let written = write_with_terraform(world, balancer.name, &services, &balancer.check());
    let options = written.lines().filter_map(|line| line.split_once("127.0.0.1:"));
    options.map(|(_, rest)| rest[2..].trim().to_owned()).collect()
}

#[test]
fn nginx_takes_weights_and_a_server_of_weight_zero_is_down() {
    let world = World::new();
    let expected = ["down;", "weight=1;", "weight=500;", "weight=1000;", ";", "weight=7;"];
    assert_eq!(weight_options(&world, &nginx(&world)), expected);
}

#[cfg(feature = "slow-tests")]
#[test]
fn haproxy_takes_weights_and_a_backend_with_large_ones_is_scaled() {
    let world = World::new();
    let expected = ["weight 0 ", "weight 1 ", "weight 128 ", "weight 256 ", "", "weight 7 "];
    assert_eq!(weight_options(&world, &haproxy(&world)), expected.map(|it| format!("{it}check")));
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
