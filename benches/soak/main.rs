//! The soak: tasks under constant catalog churn, with kills at random moments.
//!
//! After each fault every task must converge with nobody's help, and a daemon that lives long must
//! not grow. The seed fixes the changes, victims and delays. It reads `/proc`, so it needs Linux.

#![allow(clippy::unwrap_used, clippy::panic, clippy::print_stdout)]

#[path = "../../tests/support/mod.rs"]
pub mod support;
mod usage;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use rustix::process::{Pid, kill_process};

use self::support::{Consul, Daemon, Signal, World, proc, task, until_some};
use self::usage::Usage;

const TASKS: usize = 20;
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
enum Victim {
    Terraform,
    Consul,
    Tfsync,
}

struct Soak {
    daemon: Daemon,
    consul: Consul,
    world: World,
    rng: fastrand::Rng,
    /// The instances of each task's service, oldest first. No id is used twice.
    catalog: Vec<Vec<String>>,
    changes: usize,
}

fn main() {
    let Options { seed, faults, backend, .. } = Options::parse();
    let (mut soak, began) = (Soak::start(seed, &backend), Instant::now());
    println!("seed {seed}, {backend} backend, in {}", soak.world.dir().display());
    soak.converge();

    let mut recoveries: BTreeMap<Victim, Vec<Duration>> = BTreeMap::new();
    let mut lives: Vec<Vec<Usage>> = vec![Vec::new()];
    for fault in 0..faults {
        // A kill of tfsync would hide a leak, so one daemon lives through the middle half.
        let victims: &[Victim] = match (faults / 4..faults * 3 / 4).contains(&fault) {
            true => &[Victim::Terraform, Victim::Consul],
            false => &[Victim::Terraform, Victim::Consul, Victim::Tfsync],
        };
        let victim = victims[soak.rng.usize(..victims.len())];
        soak.churn();
        soak.kill(victim);
        soak.churn();
        let took = soak.converge();
        let usage = Usage::of(soak.daemon.process.id());
        println!("fault {}: killed {victim:?}, converged in {took:.1?}, {usage}", fault + 1);
        recoveries.entry(victim).or_default().push(took);
        if victim == Victim::Tfsync {
            lives.push(Vec::new());
        }
        lives.last_mut().unwrap().push(usage);
    }

    for (victim, mut times) in recoveries {
        times.sort();
        let (kills, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
        println!(
            "{victim:?}: {kills} kills, converged in {median:.1?} (median), {worst:.1?} (worst)"
        );
    }
    usage::assert_flat(lives.iter().max_by_key(|life| life.len()).unwrap());
    let applies: usize = (0..TASKS).map(|index| soak.world.runs(&name(index))).sum();
    assert_eq!(soak.daemon.stop(), 0);
    let (changes, took) = (soak.changes, began.elapsed());
    println!("passed: {faults} faults, {changes} catalog changes, {applies} applies, {took:.0?}");
}

/// Of a task, and of the service that it watches.
fn name(index: usize) -> String {
    format!("app-{index}")
}

impl Soak {
    fn start(seed: u64, backend: &str) -> Self {
        let world = World::new();
        let [consul] = Consul::servers(&world);
        let mut config = world.config().consul(&consul);
        if backend == "local" {
            config = config.driver(r#"backend "local" {}"#);
        }
        let tasks = (0..TASKS).map(name).map(|name| task(&name).services(&[&name]));
        tasks.fold(config, |all, one| all.task(one.with(r#"retry { max = "2s" }"#))).write();
        let (rng, catalog) = (fastrand::Rng::with_seed(seed), vec![Vec::new(); TASKS]);
        Self { daemon: world.start(), consul, world, rng, catalog, changes: 0 }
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

    /// Adds an instance to a service, and retires the oldest of more than three.
    fn change(&mut self) {
        let index = self.rng.usize(..TASKS);
        self.changes += 1;
        let id = format!("instance-{}", self.changes);
        self.consul.register(&name(index), &id);
        self.catalog[index].push(id);
        if self.catalog[index].len() > 3 {
            self.consul.deregister(&self.catalog[index].remove(0));
        }
    }

    fn kill(&mut self, victim: Victim) {
        match victim {
            Victim::Terraform => {
                self.change();
                let daemon = self.daemon.process.id();
                let mut polls = 0;
                until_some("a Terraform is killed", || {
                    polls += 1;
                    if polls % 80 == 0 {
                        // The runs ended before one was caught.
                        self.change();
                    }
                    let child = proc::children(daemon).pop()?;
                    kill_process(Pid::from_raw(child.cast_signed())?, Signal::KILL).ok()
                });
            }
            Victim::Consul => {
                self.consul.stop();
                self.pause();
                self.consul.restart();
            }
            Victim::Tfsync => {
                self.daemon.signal(Signal::KILL);
                self.daemon.wait();
                self.change();
                self.daemon = self.world.start();
            }
        }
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
        self.world.ids(&name) == Some(wanted) && {
            let status = &self.daemon.get(&format!("/v1/status/tasks/{name}")).json[&name];
            status["status"] == "successful"
                && status["phase"] == "idle"
                && status["stale"].is_null()
        }
    }
}
