//! The soak: tasks under constant catalog churn, with a fault in each round.
//!
//! After a kill or a module's absence every task must converge with nobody's help. After a loss of
//! state the task must be held, and converge once it is restored. Nothing may be left on the device
//! or made twice, and a daemon that lives long must not grow. The seed fixes the changes, faults and
//! delays. It reads `/proc`, so it needs Linux.

#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

#[path = "../../tests/support/mod.rs"]
pub mod support;
mod usage;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use rustix::process::{Pid, kill_process};
use serde_json::json;

use self::support::{Consul, Daemon, Signal, World, pool_task, proc, until_some};
use self::usage::Usage;

const TASKS: usize = 20;
/// The last of the tasks are the children of one that has `for_each`, and a slice for each instance.
const CHILDREN: usize = 6;
/// It only turns a task that is stuck into a failure.
const CONVERGENCE: Duration = Duration::from_secs(600);

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// Where Terraform keeps its state
    #[arg(long, default_value = "consul", value_parser = ["consul", "local"])]
    backend: String,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    TerraformKilled,
    ConsulKilled,
    StateLost,
    StateRolledBack,
    ModuleAway,
    TfsyncKilled,
}

impl Fault {
    /// A kill of tfsync is the last, so that it can be left out.
    const ALL: [Self; 6] = [
        Self::TerraformKilled,
        Self::ConsulKilled,
        Self::StateLost,
        Self::StateRolledBack,
        Self::ModuleAway,
        Self::TfsyncKilled,
    ];

    /// After a kill, Terraform makes again what it had not recorded, and so adopts it.
    fn is_kill(self) -> bool {
        matches!(self, Self::TerraformKilled | Self::ConsulKilled | Self::TfsyncKilled)
    }
}

struct Soak {
    daemon: Daemon,
    consul: Consul,
    world: World,
    rng: fastrand::Rng,
    /// The instances of each task's service, oldest first. No id is used twice.
    catalog: Vec<Vec<String>>,
    changes: usize,
    is_local: bool,
}

fn main() {
    let Options { seed, faults, backend, .. } = Options::parse();
    let (mut soak, began) = (Soak::start(seed, &backend), Instant::now());
    println!("seed {seed}, {backend} backend, in {}", soak.world.dir().display());
    soak.converge();

    let mut recoveries: BTreeMap<Fault, Vec<Duration>> = BTreeMap::new();
    let mut lives: Vec<Vec<Usage>> = vec![Vec::new()];
    for round in 0..faults {
        // A kill of tfsync would hide a leak, so one daemon lives through the middle half.
        let kinds = Fault::ALL.len() - usize::from((faults / 4..faults * 3 / 4).contains(&round));
        let fault = Fault::ALL[soak.rng.usize(..kinds)];
        let took = soak.round(fault);
        let usage = Usage::of(soak.daemon.process.id());
        println!("fault {}: {fault:?}, converged in {took:.1?}, {usage}", round + 1);
        recoveries.entry(fault).or_default().push(took);
        if fault == Fault::TfsyncKilled {
            lives.push(Vec::new());
        }
        lives.last_mut().unwrap().push(usage);
    }

    for (fault, mut times) in recoveries {
        times.sort();
        let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!(
            "{fault:?}: {count} times, converged in {median:.1?} (median), {worst:.1?} (worst)"
        );
    }
    usage::assert_flat(lives.iter().max_by_key(|life| life.len()).unwrap());
    let applies = soak.logged("task completed");
    assert_eq!(soak.daemon.stop(), 0);
    let (changes, took) = (soak.changes, began.elapsed());
    println!("passed: {faults} faults, {changes} catalog changes, {applies} applies, {took:.0?}");
}

/// Of a task.
fn name(index: usize) -> String {
    format!("{}-{index}", if is_child(index) { "pool-team" } else { "app" })
}

/// The one that a task watches.
fn service(index: usize) -> String {
    name(index).trim_start_matches("pool-").to_owned()
}

fn is_child(index: usize) -> bool {
    index >= TASKS - CHILDREN
}

impl Soak {
    fn start(seed: u64, backend: &str) -> Self {
        let world = World::with_pool();
        let [consul] = Consul::servers(&world);
        let mut config = world.config().consul(&consul);
        if backend == "local" {
            config = config.driver(r#"backend "local" {}"#);
        }
        let tasks = (0..TASKS - CHILDREN).map(name).map(|name| pool_task(&name).services(&[&name]));
        let parent = pool_task("pool").condition("services", r#"regexp = "^team""#);
        tasks
            .fold(config.task(parent.with("for_each = \"service\"\nslice_size = 1")), |all, one| {
                all.task(one)
            })
            .write();
        let (rng, catalog) = (fastrand::Rng::with_seed(seed), vec![Vec::new(); TASKS]);
        Self {
            daemon: world.start(),
            consul,
            world,
            rng,
            catalog,
            changes: 0,
            is_local: backend == "local",
        }
    }

    /// Gives the time from the last change until every task had converged.
    fn round(&mut self, fault: Fault) -> Duration {
        let (holds, duplicates) = (self.logged("task held"), self.duplicates());
        self.churn();
        match fault {
            Fault::TerraformKilled => self.kill_terraform(),
            Fault::ConsulKilled => {
                self.consul.stop();
                self.pause();
                self.consul.restart();
            }
            Fault::TfsyncKilled => {
                self.daemon.signal(Signal::KILL);
                self.daemon.wait();
                self.change();
                self.daemon = self.world.start();
            }
            Fault::StateLost | Fault::StateRolledBack => self.damage_state(fault),
            Fault::ModuleAway => self.take_module_away(),
        }
        self.churn();
        let took = self.converge();
        match fault.is_kill() {
            true => assert_eq!(self.logged("task held"), holds, "a kill led to a hold"),
            false => assert_eq!(self.duplicates(), duplicates, "something was made twice"),
        }
        took
    }

    fn logged(&self, text: &str) -> usize {
        self.world.read("tfsync.hcl.log").matches(text).count()
    }

    fn duplicates(&self) -> usize {
        (0..TASKS).map(|index| self.world.duplicates(&name(index))).sum()
    }

    /// Changes a service or two, at random intervals.
    fn churn(&mut self) {
        for _ in 0..self.rng.usize(1..=2) {
            self.change();
            self.pause();
        }
    }

    fn pause(&mut self) {
        sleep(Duration::from_millis(self.rng.u64(..400)));
    }

    fn change(&mut self) {
        let index = self.rng.usize(..TASKS);
        self.change_one(index);
    }

    /// Adds an instance to a service, and retires the oldest of more than three.
    fn change_one(&mut self, index: usize) {
        self.changes += 1;
        let id = format!("instance-{}", self.changes);
        self.consul.register_with(
            &service(index),
            &id,
            json!({ "Service": { "Port": self.changes } }),
        );
        self.catalog[index].push(id);
        if self.catalog[index].len() > 3 {
            self.consul.deregister(&self.catalog[index].remove(0));
        }
    }

    /// Every other time, the instance that was being added leaves the catalog at once, so that only
    /// a replay can find it.
    fn kill_terraform(&mut self) {
        let (index, daemon) = (self.rng.usize(..TASKS), self.daemon.process.id());
        self.change_one(index);
        let (added, is_withdrawn) = (self.catalog[index].last().unwrap().clone(), self.rng.bool());
        let file = self.world.path(format!("device/{}/{added}", name(index)));
        let began = Instant::now();
        while is_withdrawn && !file.exists() && began.elapsed() < CONVERGENCE {
            sleep(Duration::from_millis(1));
        }
        let mut polls = 0;
        until_some("a Terraform is killed", || {
            polls += 1;
            if polls % 80 == 0 {
                // The runs ended before one was caught.
                self.change();
            }
            let kill =
                |child: u32| kill_process(Pid::from_raw(child.cast_signed())?, Signal::KILL).ok();
            (proc::children(daemon).into_iter().filter_map(kill).count() > 0).then_some(())
        });
        if is_withdrawn && self.catalog[index].contains(&added) {
            self.catalog[index].retain(|id| *id != added);
            self.consul.deregister(&added);
        }
    }

    fn damage_state(&mut self, fault: Fault) {
        // A change need not touch the slice whose state is damaged.
        let index = self.rng.usize(..TASKS - CHILDREN);
        let task = name(index);
        let key = format!("consul-terraform-sync/terraform-env:{task}");
        let file = format!("sync-tasks/{task}/terraform.tfstate.d/{task}/terraform.tfstate");
        self.change_one(index);
        self.converge();
        let earlier = match self.is_local {
            true => self.world.read(&file),
            false => self.consul.entries(&key).remove(0).value,
        };
        self.change_one(index);
        self.converge();
        match (fault, self.is_local) {
            (Fault::StateLost, true) => self.world.remove(file),
            (Fault::StateLost, false) => self.consul.delete_kv(&key),
            (_, true) => drop(self.world.write(file, earlier)),
            (_, false) => self.consul.put_kv(&key, earlier),
        }
        self.expect_hold_at_a_change(index);
        self.world.run(&["task", "restore", "-all"]).succeeds();
    }

    fn take_module_away(&mut self) {
        let index = self.rng.usize(..TASKS - CHILDREN);
        self.change_one(index);
        self.converge();
        self.world.remove("pool/main.tf");
        self.expect_hold_at_a_change(index);
        self.world.write_pool_resources();
    }

    fn expect_hold_at_a_change(&mut self, index: usize) {
        let (task, before) = (name(index), self.world.device(&name(index)));
        self.change_one(index);
        self.daemon
            .call("POST", &format!("/v1/tasks/{task}/sync"), serde_json::Value::Null)
            .expect(409);
        assert_eq!(self.world.device(&task), before, "the device of a held task has changed");
    }

    /// Waits until every task has applied the catalog and is at rest.
    fn converge(&mut self) -> Duration {
        let began = Instant::now();
        while let Some(index) = (0..TASKS).find(|index| !self.has_converged(*index)) {
            assert_eq!(self.daemon.process.exit_code(), None, "tfsync has exited");
            assert!(began.elapsed() < CONVERGENCE, "stuck: {:#}", self.daemon.status(&name(index)));
            sleep(Duration::from_millis(250));
        }
        began.elapsed()
    }

    fn has_converged(&self, index: usize) -> bool {
        let (name, mut wanted) = (name(index), self.catalog[index].clone());
        wanted.sort();
        // A child comes with its first instance.
        let is_unborn = is_child(index) && wanted.is_empty() && self.daemon.status(&name).is_null();
        is_unborn
            || self.world.device(&name) == wanted && {
                let status = &self.daemon.get(&format!("/v1/status/tasks/{name}")).json[&name];
                status["status"] == "successful"
                    && status["phase"] == "idle"
                    && status["stale"].is_null()
            }
    }
}
