//! The daemon's own cost with many tasks, and how that grows with ten times as many.

use std::thread;
use std::time::Duration;

use crate::figures::{Bench, median, mib, now, percentile, seconds};
use crate::rig::{Rig, names, one_each};
use crate::shim::Shim;
use crate::support::proc;
use crate::{catalog, wire};

const INSTANCES_PER_TASK: usize = 50;
const ALL_TASKS: &str = "/v1/status/tasks";
const BETWEEN_REQUESTS: Duration = Duration::from_millis(20);
/// For ten times the tasks: linear, with a fifth more for noise.
const GROWTH: f64 = 12.0;

struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

pub fn many_tasks(bench: &mut Bench) {
    match bench.real_terraform {
        true => println!("  with real Terraform"),
        false => println!("  with a stand-in for Terraform: these figures are of the daemon alone"),
    }
    let tasks = bench.size(100, 8);
    let [few, many] = [tasks, tasks * 10].map(|tasks| measure(bench, tasks));
    println!("  growth");
    bench.at_most("time", many.seconds / few.seconds, "x", GROWTH);
    bench.at_most("the daemon's CPU time", many.cpu_seconds / few.cpu_seconds, "x", GROWTH);
    bench.at_most("peak memory", many.peak_mib / few.peak_mib, "x", GROWTH);
}

fn measure(bench: &mut Bench, count: usize) -> Cost {
    println!("  {count} tasks over {} instances", count * INSTANCES_PER_TASK);
    let (rig, tasks) = (Rig::new(), names("app", count));
    let instances = catalog::instances(&tasks, INSTANCES_PER_TASK);
    rig.register(&instances);
    let config = rig.config(one_each(&tasks));
    let (shim, config) = match bench.real_terraform {
        true => (Shim::around_terraform(&rig.world), config),
        false => (Shim::stand_in(&rig.world), config.driver(r#"backend "local" {}"#)),
    };
    config.terraform_dir(shim.dir()).write();

    let began = now();
    let daemon = rig.world.start();
    let cpu = || proc::cpu_time(daemon.process.id()).unwrap().as_secs_f64();
    let memory = |field| mib(proc::status(daemon.process.id(), field).unwrap());
    shim.wait_for_applies(count);
    rig.settle(ALL_TASKS);
    let (took, cpu_seconds) = (now() - began, cpu());
    bench.show("until all have applied", took, "s");
    bench.show("the daemon's CPU time until then", cpu_seconds, "s");

    // Longer than a blocking query lasts, so that what the daemon does by the clock is counted.
    let rest = seconds(|| thread::sleep(Duration::from_secs(bench.size(70, 3) as u64)));
    bench.at_most("idle: share of a core", (cpu() - cpu_seconds) / rest * 100.0, "%", 1.0);
    bench.show("idle: memory", memory("VmRSS:"), "MiB");

    shim.linger();
    let applied = shim.applies();
    rig.transact(instances.iter().step_by(INSTANCES_PER_TASK).map(|it| it.health("critical")));
    shim.wait_for_applies(applied + 1);
    let (mut one, mut all) = (Vec::new(), Vec::new());
    thread::scope(|scope| {
        let running = scope.spawn(|| shim.wait_for_applies(applied + count));
        for task in tasks.iter().cycle() {
            one.push(wire::get(rig.api_port(), &format!("{ALL_TASKS}/{task}")).milliseconds());
            all.push(wire::get(rig.api_port(), ALL_TASKS).milliseconds());
            if running.is_finished() {
                break;
            }
            thread::sleep(BETWEEN_REQUESTS);
        }
    });
    rig.settle(ALL_TASKS);
    for (whose, times) in [("one task's", one), ("all tasks'", all)] {
        let what = format!("{whose} status during runs");
        bench.show(&format!("{what}: median of {}", times.len()), median(&times), "ms");
        bench.at_most(&format!("{what}: p99"), percentile(&times, 99), "ms", 20.0);
    }
    let peak_mib = memory("VmHWM:");
    bench.at_most("peak memory", peak_mib, "MiB", 150.0);
    Cost { seconds: took, cpu_seconds, peak_mib }
}
