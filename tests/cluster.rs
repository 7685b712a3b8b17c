//! Several members on one Consul. `support` has what configures and starts them.

mod api;
mod children;
mod configuration;
#[cfg(target_os = "linux")]
mod history;
mod losses;
mod placement;
mod stored;
mod team;

use crate::support::{Config, Consul, Daemon, TaskText, World, until_eq};

/// A Consul whose service `web` has the instance `w1`.
struct Lab {
    consul: Consul,
    world: World,
}

impl Lab {
    fn new() -> Self {
        let world = World::new();
        let consul = Consul::for_cluster(&world);
        consul.register("web", "w1");
        Self { consul, world }
    }

    fn config(&self, tasks: &[TaskText]) -> Config<'_> {
        tasks.iter().cloned().fold(self.world.config().consul(&self.consul), Config::task)
    }

    #[track_caller]
    fn join(&self, id: &str, tasks: &[TaskText]) -> Daemon {
        self.config(tasks).write_member(id);
        self.world.start_member(id)
    }

    /// Waits until the tasks have applied these instances, and `member` says that they are idle.
    #[track_caller]
    fn converge(&self, member: &Daemon, tasks: &[&str], ids: &[&str]) {
        for task in tasks {
            self.world.expect(task, ids);
            member.settle(task);
        }
    }

    #[track_caller]
    fn expect_owner(&self, task: &str, id: &str) {
        until_eq(&format!("the owner of {task}"), Some(id.to_owned()), || {
            self.consul.owners().remove(task)
        });
    }
}

/// How many times Terraform has run for the task, even to change nothing.
fn recorded_runs(member: &Daemon, task: &str) -> usize {
    member.get(&format!("/v1/tasks/{task}/runs")).expect(200)["runs"].as_array().unwrap().len()
}
