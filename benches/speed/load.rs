//! One change that makes much work: in a large service, or for many tasks.

use std::thread;
use std::time::Duration;

use crate::bare::Bare;
use crate::catalog::{self, Instance};
use crate::figures::{Bench, mib, now};
use crate::rig::{Rig, names, watching};
use crate::support::proc;

/// Reading a process's memory map slows it down, so it is not done more often.
const SAMPLING: Duration = Duration::from_millis(100);

/// Against an `apply` of the same change.
pub fn large_service(bench: &mut Bench) {
    let (rig, web, size) = (Rig::new(), ["web".to_owned()], bench.size(5000, 300));
    let instances = catalog::instances(&web, size + 1);
    let (old, new) = instances.split_at(size);
    rig.register(old);
    rig.config([watching("lb", &web)]).write();
    let daemon = rig.start(&["lb".to_owned()], size);
    let written = rig.register(new);
    rig.expect("lb", size + 1);
    let ours = now() - written;
    drop(daemon);

    let mut bare = Bare::new(&rig, "lb", old);
    bare.init();
    bare.apply();
    bare.give(&instances);
    bench.compare(&format!("one change among {size} instances"), [ours, bare.apply()], "s", 0.6);
}

/// The memory of the daemon with its Terraforms and their providers.
pub fn fan_out(bench: &mut Bench) {
    let (rig, web, tasks) = (Rig::new(), ["web".to_owned()], names("lb", bench.size(40, 4)));
    rig.register(&[Instance::new("web", 0)]);
    rig.config(tasks.iter().map(|task| watching(task, &web))).write();
    let daemon = rig.start(&tasks, 1);

    let written = rig.register(&[Instance::new("web", 1)]);
    let mut peak = 0.0_f64;
    thread::scope(|scope| {
        let applying = scope.spawn(|| tasks.iter().for_each(|task| rig.expect(task, 2)));
        while !applying.is_finished() {
            peak = peak.max(family_mib(daemon.process.id()));
            thread::sleep(SAMPLING);
        }
    });
    bench.show(&format!("one change applied by {} tasks", tasks.len()), now() - written, "s");
    bench.at_most("peak memory of all processes", peak, "MiB", 350.0);
}

pub fn family_mib(root: u32) -> f64 {
    mib(proc::family(root).into_iter().filter_map(proc::proportional_kib).sum())
}
