//! Far more watched services than Consul allows connections.

use crate::catalog::{self, Instance, PER_NODE};
use crate::figures::{Bench, median, now, percentile};
use crate::rig::{Rig, names, watching};
use crate::shim::Shim;

/// A multiple of `PER_NODE`, so that a node's check concerns one task.
const PER_TASK: usize = 100;
const HEALTH_CHANGES: [&str; 4] =
    ["an instance fails", "an instance recovers", "a node fails", "a node recovers"];

/// Terraform is real and keeps its state in the same agent, so it needs connections too.
pub fn many_services(bench: &mut Bench) {
    let (rig, services) = (Rig::new(), names("service", bench.size(5000, 300)));
    let (instances, shim) = (catalog::instances(&services, 1), Shim::around_terraform(&rig.world));
    let tasks = names("lb", services.len() / PER_TASK);
    rig.register(&instances);
    let shares = tasks.iter().zip(services.chunks(PER_TASK));
    rig.config(shares.map(|(task, share)| watching(task, share))).terraform_dir(shim.dir()).write();

    let began = now();
    let _daemon = rig.world.start();
    shim.wait_for_applies(1);
    bench.show(&format!("{} services: the first apply begins", services.len()), now() - began, "s");
    tasks.iter().for_each(|task| rig.expect(task, PER_TASK));
    bench.show(&format!("all {} tasks have applied", tasks.len()), now() - began, "s");

    let mut rng = fastrand::Rng::with_seed(1);
    let (mut health, mut registrations) = (HEALTH_CHANGES.map(|_| Vec::new()), Vec::new());
    let samples = bench.size(10, 2);
    for sample in 0..samples {
        let share = sample * (tasks.len() - 1) / (samples - 1);
        let (task, index) = (&tasks[share], share * PER_TASK + rng.usize(..PER_TASK));
        let instance = &instances[index];
        let changes = [
            (instance.health("critical"), PER_TASK - 1),
            (instance.health("passing"), PER_TASK),
            (instance.node_health("critical"), PER_TASK - PER_NODE),
            (instance.node_health("passing"), PER_TASK),
        ];
        for (delays, (change, members)) in health.iter_mut().zip(changes) {
            delays.push(shim.delay(task, || rig.transact([change])));
            rig.expect(task, members);
        }
        let new = Instance::new(&services[index], instances.len() + sample * PER_NODE);
        registrations.push(shim.delay(task, || rig.register(&[new])));
        rig.expect(task, PER_TASK + 1);
    }

    bench.show("a change of health, to Terraform: median", median(&health.concat()), "ms");
    for (what, delays) in HEALTH_CHANGES.iter().zip(health) {
        let what = format!("{what}: worst of {samples}");
        bench.at_most(&what, percentile(&delays, 100), "ms", 1000.0);
    }
    bench.show("a new instance: median", median(&registrations), "ms");
    bench.show(
        &format!("a new instance: worst of {samples}"),
        percentile(&registrations, 100),
        "ms",
    );
}
