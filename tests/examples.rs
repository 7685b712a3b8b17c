//! The examples run as the README says, and the repository's Terraform files are formatted.

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;
use std::{env, fs};

use walkdir::WalkDir;

use crate::support::{Consul, Outcome, World, tools, until};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const BACKENDS: &str = "quickstart/out/backends.cfg";

/// What running an example leaves in its directory, and its `.gitignore` must list.
const LEFTOVERS: [&str; 2] = ["out", "sync-tasks"];

/// A copy of an example as it is in a fresh clone, with Terraform on `PATH`.
pub fn copy_of(example: &str) -> World {
    let world = World::new();
    let examples = Path::new(REPOSITORY).join("examples");
    let entries = WalkDir::new(examples.join(example)).into_iter();
    for entry in
        entries.filter_entry(|entry| !LEFTOVERS.iter().any(|name| entry.file_name() == *name))
    {
        let path = entry.unwrap().into_path();
        if path.is_file() {
            world.write(path.strip_prefix(&examples).unwrap(), fs::read(&path).unwrap());
        }
    }
    world.set_env("PATH", format!("{}:/usr/bin:/bin", tools::TERRAFORM.dir().display()));
    world
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// The file without its first line, which holds the time.
fn backends(world: &World) -> String {
    world.read(BACKENDS).lines().skip(1).collect::<Vec<_>>().join("\n")
}

#[test]
fn the_quickstart_lists_healthy_backends_and_restores_a_deleted_list() {
    let world = copy_of("quickstart");
    let shipped = names_in(&world.path("quickstart"));
    world.run(&["-chdir=quickstart", "run"]).succeeds();
    let expected = "
backend api
    balance roundrobin
    server api-1.local.dc1 192.0.2.21:9000 check

backend web
    balance roundrobin
    server web-1.local.dc1 192.0.2.11:8080 check
    server web-2.local.dc1 192.0.2.12:8080 check";
    assert_eq!(backends(&world), expected);

    let ignored = world.read("quickstart/.gitignore");
    for name in names_in(&world.path("quickstart")) {
        assert!(
            shipped.contains(&name) || ignored.contains(&format!("/{name}/")),
            "{name} is left over"
        );
    }

    world.remove("quickstart/out");
    world.run(&["-chdir=quickstart", "run"]).succeeds();
    assert_eq!(backends(&world), expected);
}

#[test]
fn the_quickstart_daemon_follows_the_catalog_and_treats_its_text_as_data() {
    let world = copy_of("quickstart");
    world.write("port.hcl", format!("port = {}\n", world.port("api")));
    let args =
        ["-chdir=quickstart", "start", "-config-file=tfsync.hcl", "-config-file=../port.hcl"];
    let _daemon = world.spawn("tfsync", &mut world.tfsync(&args));
    until("the first list is written", || backends(&world).contains("web-2"));

    let odd =
        r#"{"service": {"name": "web", "id": "a'\n$(b)", "address": "192.0.2.9", "port": 1}}"#;
    world.write("quickstart/catalog/odd.json", odd);
    until("the instance is listed", || {
        backends(&world).contains("server a____b_.local.dc1 192.0.2.9:1")
    });
}

#[test]
fn the_existing_example_takes_over_a_root_and_feeds_a_plain_module() {
    let world = copy_of("existing");
    let mut terraform = world.command(tools::TERRAFORM.path());
    Outcome::of(terraform.args(["-chdir=existing/infra", "apply", "-auto-approve"])).succeeds();
    let inspection = world.run(&["-chdir=existing", "inspect"]).succeeds();
    inspection.says("1 to add, 0 to change, 0 to destroy").says("allow web-prod to 192.0.2.12/32");
    world.run(&["-chdir=existing", "run"]).succeeds();
    assert!(world.read("existing/infra/terraform.tfstate").contains("192.0.2.12:8080"));
    world.run(&["-chdir=existing", "inspect", "-detailed-exitcode"]).succeeds();
}

#[test]
fn the_teams_example_puts_thirty_services_behind_haproxy() {
    let world = copy_of("teams");
    let (consul, haproxy) = (Consul::start(&world), tools::debian("haproxy", "haproxy"));
    let dirs = [tools::TERRAFORM.dir(), tools::CONSUL.dir(), haproxy.with_file_name("")];
    world.set_env("PATH", format!("{}:/usr/bin:/bin", env::join_paths(dirs).unwrap().display()));
    world.set_env("CONSUL_HTTP_ADDR", consul.address());
    ["SITE_PORT", "APP_PORT"]
        .iter()
        .for_each(|name| world.set_env(name, world.port(name).to_string()));
    let shell = |line: &str| {
        let mut command = world.command("sh");
        command.current_dir(world.path("teams")).args(["-c", line]);
        command
    };
    let start =
        "mkdir -p out/pools && exec haproxy -W -db -p out/haproxy.pid -f haproxy.cfg -f out/pools";
    let _haproxy = world.spawn("haproxy", &mut shell(start));
    until("HAProxy has started", || world.read("haproxy.log").contains("Loading success"));
    let port = world.port("api");
    world.write("port.hcl", format!("port = {port}\n"));
    let args = ["-chdir=teams", "start", "-config-file=tfsync.hcl", "-config-file=../port.hcl"];
    let _daemon = world.spawn("tfsync", &mut world.tfsync(&args));
    consul.register("private", "p");
    Outcome::of(&mut shell("sh register.sh $(seq -f 'team%g' 30)")).succeeds();
    world.run(&["task", "sync", &format!("-http-addr=http://127.0.0.1:{port}"), "pool"]).succeeds();

    let answer = |service: &str| {
        let mut site = TcpStream::connect(("127.0.0.1", world.port("SITE_PORT"))).unwrap();
        write!(site, "GET / HTTP/1.0\r\nHost: {service}.localhost\r\n\r\n").unwrap();
        io::read_to_string(site).unwrap()
    };
    for service in (1..=30).map(|number| format!("team{number}")) {
        until(&format!("{service} is served"), || {
            answer(&service).contains(&format!("x-pool: {service}\r\n"))
        });
    }
    assert!(answer("private").contains("503"));
}

#[test]
fn terraform_files_are_formatted() {
    let world = World::new();
    let repository = Path::new(REPOSITORY);
    let is_source = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0
            || !(name.starts_with('.') || name == "target" || LEFTOVERS.contains(&&*name))
    };
    // A copy, because `-recursive` would also judge build output and generated root modules.
    let mut files = 0;
    for entry in WalkDir::new(repository).into_iter().filter_entry(is_source) {
        let path = entry.unwrap().into_path();
        if path.extension().is_some_and(|extension| extension == "tf") {
            let copy = Path::new("copy").join(path.strip_prefix(repository).unwrap());
            world.write(copy, fs::read(&path).unwrap());
            files += 1;
        }
    }
    assert_ne!(files, 0);
    let mut terraform = world.command(tools::TERRAFORM.path());
    Outcome::of(terraform.args(["-chdir=copy", "fmt", "-check", "-recursive", "-no-color"]))
        .succeeds();
}
