//! How long `explain` and the table of instances take in one large pool.

use crate::catalog;
use crate::figures::{Bench, percentile, seconds};
use crate::rig::{Rig, names, watching};
use crate::shim::Shim;

const SAMPLES: usize = 21;

pub fn one_address(bench: &mut Bench) {
    let (rig, services) = (Rig::new(), names("app", bench.size(1000, 20)));
    let instances = catalog::instances(&services, 50);
    println!("  one task over {} instances, with a stand-in for Terraform", instances.len());
    rig.register(&instances);
    let (shim, pool) = (Shim::stand_in(&rig.world), watching("pool", &[]));
    let pool = pool.condition("services", r#"regexp = "^app""#);
    rig.config([pool]).driver(r#"backend "local" {}"#).terraform_dir(shim.dir()).write();
    let daemon = rig.world.start();
    shim.wait_for_applies(1);
    rig.settle("/v1/status/tasks/pool");

    let times =
        Vec::from_iter(instances.iter().step_by(instances.len().div_ceil(SAMPLES)).map(|it| {
            let path = format!("/v1/explain?q={}", it.address());
            1000.0
                * seconds(|| {
                    assert_eq!(daemon.get(&path).expect(200)["matches"][0]["state"], "applied")
                })
        }));
    bench.show(&format!("an address, median of {}", times.len()), percentile(&times, 50), "ms");
    bench.at_most("the slowest", percentile(&times, 100), "ms", 100.0);
    let page = || seconds(|| _ = daemon.get("/v1/tasks/pool/instances?limit=200").expect(200));
    let times = Vec::from_iter((0..SAMPLES).map(|_| 1000.0 * page()));
    bench.show("the dashboard's table of instances: the first", times[0], "ms");
    bench.at_most(&format!("median of {SAMPLES}"), percentile(&times, 50), "ms", 100.0);
}
