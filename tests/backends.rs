//! State in a real PostgreSQL and Kubernetes, and in stand-ins for S3 and HCP Terraform.
//! The Consul and local backends are used by most other tests.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use crate::support::{
    Outcome, Process, RemoteBackend, Signal, World, machine_set, task, tools, until,
};

const NOBODY: u32 = 65534;

struct Postgres {
    server: Process,
    url: String,
}

impl Postgres {
    fn start(world: &World) -> Self {
        fs::create_dir(world.path("pg")).unwrap();
        let is_root = rustix::process::geteuid().is_root();
        let bin = if is_root { install_for_nobody(world) } else { tools::POSTGRES.dir() };
        let command = |program: &str| {
            let mut command = world.command(bin.join(program));
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command.args(["-D", "pg"]);
            command
        };
        Outcome::of(command("initdb").args(["-U", "sync", "-A", "trust", "--no-sync"])).succeeds();
        let port = world.port("pg").to_string();
        let flags = ["-h", "127.0.0.1", "-p", &port, "-k", "", "-F"];
        let server = world.spawn("pg", command("postgres").args(flags));
        let url = format!("postgres://sync@127.0.0.1:{port}/postgres?sslmode=disable");
        let postgres = Self { server, url };
        until("PostgreSQL is up", || postgres.query(world, "select 1").code == 0);
        postgres
    }

    fn query(&self, world: &World, sql: &str) -> Outcome {
        let mut psql = world.command(tools::POSTGRES.dir().join("psql"));
        Outcome::of(psql.args([&self.url, "-Atc", sql]))
    }
}

impl Drop for Postgres {
    /// Killed, it would leave its shared memory behind.
    fn drop(&mut self) {
        if self.server.exit_code().is_none() {
            self.server.signal(Signal::QUIT);
            self.server.wait();
        }
    }
}

/// PostgreSQL wants an ordinary user, who cannot read root's cache. Gives the programs' directory.
fn install_for_nobody(world: &World) -> PathBuf {
    chown(world.path("pg"), Some(NOBODY), Some(NOBODY)).unwrap();
    tools::POSTGRES.dir_under(&world.path("postgresql"))
}

#[test]
fn each_task_has_a_workspace_in_postgresql_that_outlives_its_directory() {
    let world = World::new();
    let postgres = Postgres::start(&world);
    world.write("catalog.hcl", r#"service { name = "web" id = "web-1" }"#);
    let backend = format!("backend \"pg\" {{ conn_str = {:?} }}", postgres.url);
    let config = world.config().file_catalog("catalog.hcl").driver(&backend);
    // They start together, and so race to create the schema and their workspaces.
    config.task(task("a")).task(task("b")).task(task("c")).task(task("d")).write();

    world.run(&["run"]).succeeds();
    let sql = "select name from terraform_remote_state.states \
               where data like '%module.' || name || '%' order by name";
    assert_eq!(postgres.query(&world, sql).succeeds().stdout, "a\nb\nc\nd\n");

    world.remove("sync-tasks");
    world.run(&["run", "a"]).succeeds();
    assert_eq!(world.runs("a"), 1, "the state was found, so nothing was made again");

    postgres.query(&world, "delete from terraform_remote_state.states where name = 'a'").succeeds();
    world.run(&["run", "a"]).fails().says("its state is gone");
    let daemon = world.start();
    world.run(&["task", "restore", "a"]).succeeds();
    daemon.settle("a");
    assert_eq!(world.runs("a"), 1, "the copy was put back");
}

/// Inspects four tasks and a machine, runs them at once, and again without their directories. `states` gives
/// the workspaces that the backend has.
fn starts_together_and_outlives_its_directory(
    world: &World,
    backend: &str,
    states: impl Fn() -> Vec<String>,
) {
    let names = ["a", "b", "c", "d"];
    world.list_web(&["web-1"]);
    world.write_machine_module("vm");
    let config = world.config().file_catalog("catalog").driver(backend).text(machine_set(
        "w",
        1,
        "catalog = []",
    ));
    names.into_iter().fold(config, |config, name| config.task(task(name))).write();
    world.run(&["inspect"]).succeeds();
    assert_eq!(states(), [""; 0], "an inspection leaves nothing");
    world.run(&["run"]).succeeds();
    assert_eq!(states()[..4], names);

    world.remove("sync-tasks");
    world.run(&["inspect", "-detailed-exitcode", "a"]).succeeds();
    world.run(&["run", "a"]).succeeds();
    assert_eq!(world.runs("a"), 1, "the state was found, so nothing was made again");
    world.run(&["run"]).fails().says("the machines are not in step");
    assert_eq!(world.instances().len(), 1, "the machine's state was found too");
}

#[test]
fn the_remote_backend_takes_its_nested_block() {
    let world = World::new();
    let remote = RemoteBackend::start(&world);
    let backend = r#"backend "remote" { hostname = "remote.test" organization = "o" workspaces { prefix = "p-" } }"#;
    let states = || remote.workspaces().into_iter().map(|it| it.replace("p-", "")).collect();
    starts_together_and_outlives_its_directory(&world, backend, states);
}

#[test]
#[cfg(feature = "slow-tests")]
fn each_task_has_a_workspace_in_s3() {
    let world = World::new();
    let aws = crate::support::Aws::start(&world);
    assert!(aws.request_to("s3", "PUT", "/states").send().unwrap().status().is_success());
    let backend = format!(
        r#"backend "s3" {{
          bucket = "states" key = "tfstate" region = "us-east-1" access_key = "test" secret_key = "test"
          use_lockfile = true use_path_style = true skip_credentials_validation = true
          skip_metadata_api_check = true skip_requesting_account_id = true
          endpoints {{ s3 = {:?} }}
        }}"#,
        aws.url()
    );
    starts_together_and_outlives_its_directory(&world, &backend, || {
        let listing = aws.request_to("s3", "GET", "/states").send().unwrap().text().unwrap();
        let keys = listing.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0);
        keys.map(|key| key.replace("env:/", "").replace("/tfstate", "")).collect()
    });
}

#[test]
#[cfg(all(feature = "kubernetes", feature = "slow-tests"))]
fn tasks_start_together_in_kubernetes() {
    let world = World::new();
    let kubernetes = crate::support::Kubernetes::start(&world);
    kubernetes.write_kubeconfig("kubeconfig", kubernetes.port());
    let config = world.path("kubeconfig");
    let backend =
        format!("backend \"kubernetes\" {{ secret_suffix = \"s\" config_path = {config:?} }}");
    starts_together_and_outlives_its_directory(&world, &backend, || {
        let secrets = kubernetes.get("/api/v1/namespaces/default/secrets").json;
        let name = |it: &serde_json::Value| {
            it["metadata"]["labels"]["tfstateWorkspace"].as_str().map(str::to_owned)
        };
        secrets["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(name)
            .filter(|it| it != "default" || world.runs("a") == 0)
            .collect()
    });
    world.config().file_catalog("catalog").driver(&backend).task(task("Edge_lb")).write();
    world.run(&["validate"]).fails().says("lower-case letters");
}
