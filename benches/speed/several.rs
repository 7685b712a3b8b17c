//! What a change costs when one task has slices or children.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::catalog::{self, Instance};
use crate::device::Device;
use crate::figures::{Bench, median, mib, now, seconds};
use crate::rig::{Rig, names, watching};
use crate::shim::Shim;
use crate::support::{proc, task, tools};
use crate::{bare, wire};

const CONSUL_PROVIDER: &str = "terraform-provider-consul=2.23.0";
const QUIET: Duration = Duration::from_millis(500);

/// One service, with a resource on the device for each of its instances.
struct Pool {
    rig: Rig,
    device: Device,
    instances: Vec<Instance>,
}

pub fn many_resources(bench: &mut Bench) {
    let count = bench.size(1000, 100);
    let few = Pool::new(count);
    let bare_creation = few.terraform(&["init"], 0) + few.terraform(&["apply", "-auto-approve"], 0);
    let (bare_time, bare_requests) = few.cost(|| _ = few.terraform(&["apply", "-auto-approve"], 1));
    let (creation, time, requests) = few.sliced();
    bench.compare(&format!("creating all {count}"), [creation, bare_creation], "s", 1.0);
    bench.compare(&format!("one of {count} fails"), [time, bare_time], "s", 0.15);
    bench.compare("its requests to the device", [requests, bare_requests], "", 0.08);
    drop(few);
    let (_, among_more, _) = Pool::new(count * 5).sliced();
    bench.compare(
        &format!("one of {} fails, against one of {count}", count * 5),
        [among_more, time],
        "s",
        1.5,
    );
}

impl Pool {
    fn new(count: usize) -> Self {
        let (rig, instances) = (Rig::new(), catalog::instances(&["web".to_owned()], count));
        let device = Device::before(rig.consul_port());
        rig.world.take_providers_from(&tools::mirror_of(CONSUL_PROVIDER));
        rig.world.set_env("CONSUL_ADDRESS", format!("127.0.0.1:{}", device.port));
        rig.world.write("targets/main.tf", include_str!("target.tf"));
        rig.register(&instances);
        Self { rig, device, instances }
    }

    /// Runs Terraform on a hand-written root module, with all instances from `first` on.
    fn terraform(&self, args: &[&str], first: usize) -> f64 {
        let Rig { world, consul } = &self.rig;
        let root = json!({
            "terraform": { "backend": { "consul": { "address": consul.address(), "path": "bare", "gzip": true } } },
            "variable": { "services": {} },
            "module": { "targets": { "source": "../../targets", "services": "${var.services}" } },
        });
        let services: Value = self.instances[first..].iter().map(Instance::variable).collect();
        world.write("bare/lb/main.tf.json", root.to_string());
        world.write("bare/lb/terraform.tfvars.json", json!({ "services": services }).to_string());
        let mut command = world.command(tools::TERRAFORM.path());
        bare::run(
            command
                .current_dir(world.path("bare/lb"))
                .args(args)
                .args(["-no-color", "-input=false"]),
        )
    }

    /// The seconds to create all; and the median seconds and requests when one instance fails.
    fn sliced(&self) -> (f64, f64, f64) {
        self.rig.config([task("lb").module("./targets").with("slice_size = 50")]).write();
        let began = now();
        let _daemon = self.rig.world.start();
        self.sync(self.instances.len());
        let creation = now() - began;
        let failing = self.instances.iter().step_by(self.instances.len() / 5).zip(1..);
        let (times, requests): (Vec<f64>, Vec<f64>) = failing
            .map(|(instance, failed)| {
                self.cost(|| {
                    self.rig.transact([instance.health("critical")]);
                    self.sync(self.instances.len() - failed);
                })
            })
            .unzip();
        (creation, median(&times), median(&requests))
    }

    fn sync(&self, members: usize) {
        wire::send(self.rig.api_port(), "POST", "/v1/tasks/lb/sync", "");
        let keys = wire::get(self.rig.consul_port(), "/v1/kv/device/sync-tasks/?keys").json();
        assert_eq!(keys.as_array().unwrap().len(), members);
    }

    fn cost(&self, change: impl FnOnce()) -> (f64, f64) {
        let before = self.device.requests();
        (seconds(change), (self.device.requests() - before) as f64)
    }
}

pub fn many_children(bench: &mut Bench) {
    let (rig, services) = (Rig::new(), names("app", bench.size(1000, 20)));
    let instances = catalog::instances(&services, 50);
    println!(
        "  {} children over {} instances, with a stand-in for Terraform",
        services.len(),
        instances.len()
    );
    rig.register(&instances);
    let (shim, parent) = (Shim::stand_in(&rig.world), watching("pool", &[]));
    let parent = parent.condition("services", r#"regexp = "^app""#).with(r#"for_each = "service""#);
    rig.config([parent]).driver(r#"backend "local" {}"#).terraform_dir(shim.dir()).write();
    let daemon = rig.world.start();
    let took = seconds(|| {
        shim.wait_for_applies(services.len());
        rig.settle("/v1/status/tasks/pool");
    });
    bench.show("until all have applied", took, "s");

    let failing =
        services.iter().zip(instances.iter().step_by(50)).step_by(services.len().div_ceil(21));
    let delays = Vec::from_iter(failing.map(|(service, instance)| {
        thread::sleep(QUIET);
        shim.delay(&format!("pool-{service}"), || rig.transact([instance.health("critical")]))
    }));
    let what = format!("from a write to Terraform, median of {}", delays.len());
    bench.at_most(&what, median(&delays), "ms", 50.0);
    bench.at_most(
        "peak memory",
        mib(proc::status(daemon.process.id(), "VmHWM:").unwrap()),
        "MiB",
        200.0,
    );
}
