//! State in a real PostgreSQL. The Consul and local backends are used by most other tests.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use crate::support::{Outcome, Process, Signal, World, task, tools, until};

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
