//! What most scenarios begin with: a Consul agent at its defaults, and the module `members`.

use std::slice;

use crate::support::{Config, Consul, Daemon, TaskText, World, task, until, until_eq};
use crate::wire;

/// The declaration of `services`, with the type that modules written for CTS give it.
pub const SERVICES: &str = include_str!("services.tf");
const CONFIG: &str = "tfsync.hcl";

pub struct Rig {
    pub consul: Consul,
    pub world: World,
}

impl Rig {
    pub fn new() -> Self {
        let world = World::new().with_local_provider();
        // Terraform is measured as users run it.
        world.unset_env("GOGC");
        Self::on(Consul::start(&world), world)
    }

    pub fn on(consul: Consul, world: World) -> Self {
        world.write("members/main.tf", include_str!("members.tf"));
        world.write("members/variables.tf", SERVICES);
        Self { consul, world }
    }

    pub fn config(&self, tasks: impl IntoIterator<Item = TaskText>) -> Config<'_> {
        tasks.into_iter().fold(self.world.config().consul(&self.consul), Config::task)
    }

    pub fn consul_port(&self) -> u16 {
        self.world.port("consul")
    }

    pub fn api_port(&self) -> u16 {
        self.world.port(CONFIG)
    }

    /// Starts the daemon, and waits until each of the tasks has applied that many instances.
    pub fn start(&self, tasks: &[String], members: usize) -> Daemon {
        let daemon = self.world.start();
        tasks.iter().for_each(|task| self.expect(task, members));
        daemon
    }

    /// How many instances the module last wrote down in a root module's directory.
    pub fn members(&self, dir: &str) -> usize {
        self.world.read(format!("{dir}/members.txt")).lines().count()
    }

    /// Waits until the task has applied that many instances, and its run has ended.
    pub fn expect(&self, task: &str, members: usize) {
        let dir = format!("sync-tasks/{task}");
        // To count a long list over and over would take time from Terraform.
        let (mut modified, mut counted) = (None, 0);
        until_eq(&format!("the number of {task}'s members"), members, || {
            let file = self.world.path(&dir).join("members.txt").metadata().ok();
            let stamp = file.map(|file| (file.modified().unwrap(), file.len()));
            if stamp != modified {
                (modified, counted) = (stamp, self.members(&dir));
            }
            counted
        });
        self.settle(&format!("/v1/status/tasks/{task}"));
    }

    /// Waits until all the tasks under this route of the API have succeeded and are idle.
    pub fn settle(&self, route: &str) {
        self.settle_at(self.api_port(), route);
    }

    pub fn settle_at(&self, port: u16, route: &str) {
        until(&format!("{route} is at rest"), || {
            let statuses = wire::get(port, route).json();
            let mut statuses = statuses.as_object().unwrap().values();
            statuses.all(|it| it["status"] == "successful" && it["phase"] == "idle")
        });
    }
}

pub fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{prefix}-{index:04}")).collect()
}

/// A task that gives these services to `members`.
pub fn watching(name: &str, services: &[String]) -> TaskText {
    task(name).module("./members").services(&Vec::from_iter(services.iter().map(String::as_str)))
}

/// For each service, a task of the same name.
pub fn one_each(services: &[String]) -> impl Iterator<Item = TaskText> {
    services.iter().map(|service| watching(service, slice::from_ref(service)))
}
