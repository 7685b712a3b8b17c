//! Starting with many tasks: for the first time, and again.

use std::sync::Mutex;
use std::{slice, thread};

use crate::bare::{self, Bare};
use crate::catalog::{self, Instance};
use crate::figures::{Bench, median, seconds};
use crate::rig::{Rig, names, one_each};

/// Against `init` and `apply` of as many root modules, on every core.
pub fn cold_start(bench: &mut Bench) {
    let (rig, tasks, instances) = fleet(bench);
    let roots = tasks.iter().zip(&instances);
    let roots = roots.map(|(name, instance)| Bare::new(&rig, name, slice::from_ref(instance)));
    let roots = Mutex::new(Vec::from_iter(roots));
    // Neither side should be the one that reads the binaries from the disk.
    let warm_up = Bare::new(&rig, "warm-up", &instances);
    warm_up.init();
    warm_up.apply();

    let ours = bare::run(&mut rig.world.tfsync(&["run"]));
    assert!(tasks.iter().all(|task| rig.members(&format!("sync-tasks/{task}")) == 1));

    let next = || roots.lock().unwrap().pop();
    let work = || {
        while let Some(root) = next() {
            root.init();
            root.apply();
        }
    };
    let baseline = seconds(|| {
        thread::scope(|scope| (0..bare::cores()).for_each(|_| drop(scope.spawn(work))));
    });
    bench.compare(&format!("{} new tasks", tasks.len()), [ours, baseline], "s", 1.1);
}

/// The last task's service changes while the daemon is down. Against one `apply` of that change.
pub fn restart(bench: &mut Bench) {
    let (rig, tasks, mut instances) = fleet(bench);
    let last = tasks.len() - 1;
    let mut bare = Bare::new(&rig, "one", &instances[last..]);
    bare.init();
    bare.apply();
    let mut daemon = rig.start(&tasks, 1);

    let (mut ours, mut baseline) = (Vec::new(), Vec::new());
    for _ in 0..bench.size(3, 1) {
        assert_eq!(daemon.stop(), 0);
        instances.push(Instance::new(&tasks[last], instances.len()));
        rig.register(&instances[instances.len() - 1..]);
        bare.give(&instances[last..]);
        baseline.push(bare.apply());
        ours.push(seconds(|| daemon = rig.start(&tasks[last..], instances.len() - last)));
    }
    let what = format!("{} tasks, until the missed change is applied", tasks.len());
    bench.compare(&what, [median(&ours), median(&baseline)], "s", 3.0);
}

/// Tasks that each watch a service of their own, with one instance.
fn fleet(bench: &Bench) -> (Rig, Vec<String>, Vec<Instance>) {
    let (rig, tasks) = (Rig::new(), names("app", bench.size(40, 3)));
    let instances = catalog::instances(&tasks, 1);
    rig.register(&instances);
    rig.config(one_each(&tasks)).write();
    (rig, tasks, instances)
}
