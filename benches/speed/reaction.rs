//! From a write in the catalog to the start of Terraform.

use std::thread;
use std::time::Duration;

use crate::catalog::{Instance, PER_NODE};
use crate::figures::{Bench, median};
use crate::rig::{Rig, watching};
use crate::shim::Shim;
use crate::{bare, wire};

/// Before each write, so that it finds the watcher waiting and the machine at rest.
const QUIET: Duration = Duration::from_millis(500);

pub fn by_name(bench: &mut Bench) {
    react(bench, r#"names = ["web"]"#, 2.0);
}

pub fn by_regexp(bench: &mut Bench) {
    react(bench, r#"regexp = "^web""#, 3.0);
}

/// The two sides take turns, so that a slow spell of the machine falls on both.
fn react(bench: &mut Bench, condition: &str, target: f64) {
    // The baseline has an agent of its own, lest tfsync wake for its writes and slow it down.
    let (rig, bare_rig) = (Rig::new(), Rig::new());
    let [shim, bare_shim] = [&rig, &bare_rig].map(|rig| {
        register(rig, 0);
        Shim::around_terraform(&rig.world)
    });
    let task = watching("lb", &[]).condition("services", condition);
    rig.config([task]).terraform_dir(shim.dir()).write();
    let _daemon = rig.start(&["lb".to_owned()], 1);

    let (mut ours, mut baseline) = (Vec::new(), Vec::new());
    for change in 1..=bench.size(21, 3) {
        thread::sleep(QUIET);
        ours.push(shim.delay("lb", || register(&rig, change)));
        rig.expect("lb", change + 1);
        baseline.push(thread::scope(|scope| {
            scope.spawn(|| watch_once(&bare_rig, &bare_shim));
            thread::sleep(QUIET);
            bare_shim.delay("bare", || register(&bare_rig, change))
        }));
    }
    let what = format!("from a write to Terraform, median of {}", ours.len());
    bench.compare(&what, [median(&ours), median(&baseline)], "ms", target);
}

fn register(rig: &Rig, change: usize) -> f64 {
    rig.register(&[Instance::new("web", change * PER_NODE)])
}

/// The baseline: one blocking query, and then the process.
fn watch_once(rig: &Rig, shim: &Shim) {
    let mut command = rig.world.command(shim.dir().join("terraform"));
    command.arg("version").env("TF_WORKSPACE", "bare");
    let (port, route) = (rig.consul_port(), "/v1/health/service/web");
    let before = wire::get(port, route);
    wire::get(port, &format!("{route}?index={}", before.header("X-Consul-Index")));
    bare::run(&mut command);
}
