//! How the daemon's own CPU time and peak memory grow with the size of its work.
//!
//! Each scenario runs at two sizes, with a file catalog and a stand-in for Terraform.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::figures::{Bench, mib};
use crate::rig::{names, one_each};
use crate::shim::Shim;
use crate::support::{Config, Daemon, TaskText, World, machine_set, proc, task, until};
use crate::wire;

/// How much faster than the size a cost may grow. Each figure is one sample, and so is noisy.
const TOLERANCE: f64 = 1.5;
/// `/proc` counts in hundredths of a second, so a shorter time is too coarse to divide by.
const MIN_CPU_SECONDS: f64 = 0.1;
/// The daemon is at rest once it takes no more than `REST_CPU_SECONDS` in this time.
const REST: Duration = Duration::from_millis(500);
const REST_CPU_SECONDS: f64 = 0.015;
const WITHIN_2_GIB: &[&str] = &["sh", "-c", r#"ulimit -v 2097152 && exec "$@""#, "sh"];
const CONFIG: &str = "tfsync.hcl";
const CHANGES: usize = 10;

struct Cost {
    cpu_seconds: f64,
    peak_mib: f64,
}

/// Changes to one task's service, among tasks that each watch a service of two instances.
pub fn one_change(bench: &mut Bench) {
    let sizes = [bench.size(1000, 20), bench.size(10_000, 200)];
    compare(bench, sizes, &format!("tasks, {CHANGES} changes"), |_, count| {
        let (world, services) = (World::new(), names("app", count));
        let shim = Shim::stand_in(&world);
        list(&world, &services);
        config(&world, &shim, first_enabled(one_each(&services))).write();
        let daemon = world.start();
        shim.wait_for_applies(1);
        let before = cost_at_rest(&daemon);
        for change in 1..=CHANGES {
            let added = json!({ "name": services[0], "id": format!("new-{change}") });
            publish(&world, "new.json", &json!({ "services": [added] }).to_string());
            shim.wait_for_applies(1 + change);
        }
        cost_at_rest(&daemon).since(&before)
    });
}

/// A reload that keeps one task, and drops all the others.
pub fn reload(bench: &mut Bench) {
    let sizes = [bench.size(1000, 20), bench.size(4000, 80)];
    compare(bench, sizes, "tasks dropped", |bench, count| {
        let (world, services) = (World::new(), names("app", count + 1));
        let (shim, port) = (Shim::stand_in(&world), world.port(CONFIG));
        list(&world, &services);
        config(&world, &shim, first_enabled(one_each(&services))).write();
        let daemon = world.start();
        shim.wait_for_applies(1);
        let before = cost_at_rest(&daemon);

        config(&world, &shim, one_each(&services[..1])).write();
        let (status, mut slowest) = (format!("/v1/status/tasks/{}", services[0]), 0.0);
        thread::scope(|scope| {
            let reload = scope.spawn(|| wire::send(port, "POST", "/v1/reload", ""));
            until("the reload is answered", || {
                slowest = wire::get(port, &status).milliseconds().max(slowest);
                reload.is_finished()
            });
        });
        let cost = cost_at_rest(&daemon).since(&before);
        assert_eq!(daemon.get("/v1/tasks").json["tasks"].as_array().unwrap().len(), 1);
        bench.at_most("the kept task's status during the reload: worst", slowest, "ms", 1000.0);
        cost
    });
}

/// From the start until all the machines of one set are provisioned.
pub fn machines(bench: &mut Bench) {
    let sizes = [bench.size(250, 10), bench.size(2000, 80)];
    compare(bench, sizes, "machines", |_, count| provision(1, count));
}

/// From the start until many sets have provisioned one machine each.
pub fn machine_sets(bench: &mut Bench) {
    let sizes = [bench.size(100, 5), bench.size(1000, 50)];
    compare(bench, sizes, "sets", |_, count| provision(count, 1));
}

/// A start with tasks that all name the same variable file, of 1 MB.
pub fn variable_file(bench: &mut Bench) {
    let sizes = [bench.size(50, 2), bench.size(500, 20)];
    compare(bench, sizes, "tasks, within 2 GiB", |_, count| {
        let world = World::new();
        let shim = Shim::stand_in(&world);
        world.list_web(&["web-1"]);
        let networks = (0..60_000).map(|at| format!("10.{}.{}.0/24", at >> 8, at & 255));
        world.write("shared.tfvars", json!({ "networks": Vec::from_iter(networks) }).to_string());
        let names = names("app", count);
        let tasks = names.iter().map(|it| task(it).with(r#"variable_files = ["shared.tfvars"]"#));
        config(&world, &shim, first_enabled(tasks)).write();
        first_apply_within_2_gib(&world, &shim, &names[0])
    });
}

/// A start with one task, whose service has instances with nothing but a name and an id.
pub fn instances(bench: &mut Bench) {
    let sizes = [bench.size(40_000, 400), bench.size(400_000, 4000)];
    compare(bench, sizes, "instances, within 2 GiB", |_, count| {
        let world = World::new();
        let shim = Shim::stand_in(&world);
        for part in ["a", "b", "c", "d"] {
            let bare =
                (0..count / 4).map(|at| json!({ "name": "web", "id": format!("{part}{at}") }));
            let text = json!({ "services": Vec::from_iter(bare) }).to_string();
            publish(&world, &format!("{part}.json"), &text);
        }
        config(&world, &shim, [task("lb")]).write();
        first_apply_within_2_gib(&world, &shim, "lb")
    });
}

/// An apply that prints without pause until the task's `timeout`.
pub fn flood(bench: &mut Bench) {
    let sizes = [1, bench.size(5, 2)];
    compare(bench, sizes, "s of `timeout`", |bench, timeout| {
        let world = World::new();
        let shim = Shim::flood(&world);
        world.list_web(&["web-1"]);
        let limits = format!("timeout = \"{timeout}s\"\n retry {{ min = \"5m\" }}");
        config(&world, &shim, [task("lb").with(&limits)]).write();
        let daemon = world.start();
        let (seconds, bytes) = shim.interruption();
        bench.at_most(
            "from the apply's start to its interrupt",
            seconds,
            "s",
            timeout as f64 + 0.5,
        );
        bench.show("printed until then", bytes / 1e6, "MB");
        daemon.expect_log("task failed");
        cost_at_rest(&daemon)
    });
}

/// Measures at both sizes, and judges how the costs have grown.
fn compare(
    bench: &mut Bench,
    sizes: [usize; 2],
    of_what: &str,
    measure: impl Fn(&mut Bench, usize) -> Cost,
) {
    let [small, large] = sizes.map(|size| {
        println!("  {size} {of_what}");
        let cost = measure(bench, size);
        bench.show("the daemon's CPU time", cost.cpu_seconds, "s");
        bench.show("peak memory", cost.peak_mib, "MiB");
        cost
    });
    println!("  growth");
    let target = TOLERANCE * sizes[1] as f64 / sizes[0] as f64;
    let cpu = large.cpu_seconds / small.cpu_seconds.max(MIN_CPU_SECONDS);
    bench.at_most("the daemon's CPU time", cpu, "x", target);
    bench.at_most("peak memory", large.peak_mib / small.peak_mib, "x", target);
}

fn provision(sets: usize, replicas: usize) -> Cost {
    let (world, names) = (World::new(), names("pool", sets));
    let shim = Shim::stand_in(&world);
    world.list_web(&[]);
    world.write_machine_module("vm");
    let blocks = names.iter().map(|name| machine_set(name, replicas, "catalog = []"));
    config(&world, &shim, []).text(String::from_iter(blocks)).write();
    let daemon = world.start();
    shim.wait_for_applies(sets * replicas);
    let cost = cost_at_rest(&daemon);
    daemon.expect_machines(&names[sets - 1], replicas);
    assert_eq!(shim.applies(), sets * replicas, "a machine was made again");
    cost
}

fn first_apply_within_2_gib(world: &World, shim: &Shim, task: &str) -> Cost {
    let mut daemon = world.start_through(WITHIN_2_GIB, CONFIG, &[]);
    until("the apply begins", || {
        assert_eq!(daemon.process.exit_code(), None, "tfsync has exited");
        shim.applies() > 0
    });
    daemon.settle(task);
    cost_at_rest(&daemon)
}

/// Waits until the daemon has finished its work, and gives what it has cost since its start.
fn cost_at_rest(daemon: &Daemon) -> Cost {
    let cpu = || proc::cpu_time(daemon.process.id()).unwrap().as_secs_f64();
    until("the daemon is at rest", || {
        let before = cpu();
        thread::sleep(REST);
        cpu() - before <= REST_CPU_SECONDS
    });
    Cost { cpu_seconds: cpu(), peak_mib: mib(proc::status(daemon.process.id(), "VmHWM:").unwrap()) }
}

impl Cost {
    /// The peak is still that of the daemon's whole life.
    fn since(self, before: &Self) -> Self {
        Self { cpu_seconds: self.cpu_seconds - before.cpu_seconds, ..self }
    }
}

fn config<'a>(
    world: &'a World,
    shim: &Shim,
    tasks: impl IntoIterator<Item = TaskText>,
) -> Config<'a> {
    let config = world.config().file_catalog("catalog").terraform_dir(shim.dir());
    let tasks = tasks.into_iter().map(|task| task.module("./module"));
    tasks.fold(config.driver(r#"backend "local" {}"#), Config::task)
}

/// Disables the other tasks, since to apply each of them would take minutes.
fn first_enabled(tasks: impl Iterator<Item = TaskText>) -> impl Iterator<Item = TaskText> {
    tasks.enumerate().map(|(at, task)| if at == 0 { task } else { task.with("enabled = false") })
}

/// Gives each service two instances.
fn list(world: &World, services: &[String]) {
    let two =
        |name: &String| [1, 2].map(|at| json!({ "name": name, "id": format!("{name}-{at}") }));
    world.list_services(services.iter().flat_map(two).collect());
}

/// Puts a file into the catalog in one step.
fn publish(world: &World, file: &str, text: &str) {
    std::fs::create_dir_all(world.path("catalog")).unwrap();
    std::fs::rename(world.write("catalog.next", text), world.path("catalog").join(file)).unwrap();
}
