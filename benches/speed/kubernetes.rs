//! A cluster's worth of endpoints, with a task for each Service.

use serde_json::{Value, json};

use crate::figures::{Bench, median, mib, now, percentile};
use crate::rig::names;
use crate::shim::Shim;
use crate::support::{Kubernetes, World, proc, task, until};
use crate::wire;

const PER_SERVICE: usize = 10;

pub fn many_endpoints(bench: &mut Bench) {
    let (world, services) = (World::new(), names("service", bench.size(500, 20)));
    println!("  {} endpoints, with a stand-in for Terraform", services.len() * PER_SERVICE);
    let (cluster, shim) = (Kubernetes::start(&world), Shim::stand_in(&world));
    let mut config = world.config().text(r#"catalog "kubernetes" { kubeconfig = "kubeconfig" }"#);
    for (index, service) in services.iter().enumerate() {
        cluster.service(service);
        cluster.slice("default", service, "a", pods(index, PER_SERVICE));
        config = config.task(task(service).services(&[service]));
    }
    config.terraform_dir(shim.dir()).write();
    let settle = |applies| {
        shim.wait_for_applies(applies);
        until("the tasks are at rest", || {
            let statuses = wire::get(world.port("tfsync.hcl"), "/v1/status/tasks").json();
            let mut statuses = statuses.as_object().unwrap().values();
            statuses.all(|it| it["status"] == "successful" && it["phase"] == "idle")
        });
    };

    let began = now();
    let daemon = world.start();
    settle(services.len());
    bench.show(&format!("all {} tasks have applied", services.len()), now() - began, "s");

    let (mut delays, samples) = (Vec::new(), bench.size(21, 3));
    for sample in 0..samples {
        let index = sample * services.len() / samples;
        let (service, fewer) = (&services[index], pods(index, PER_SERVICE - 1));
        // From before the write, since a watch can hear of it sooner than the writer does.
        delays.push(shim.delay(service, || {
            let before = now();
            cluster.slice("default", service, "a", fewer);
            before
        }));
        settle(services.len() + sample + 1);
        let inputs = world.read(format!("sync-tasks/{service}/terraform.tfvars"));
        assert_eq!(inputs.matches("\"passing\"").count(), PER_SERVICE - 1);
    }
    assert_eq!(shim.applies(), services.len() + samples, "a change woke another Service's task");
    bench.show("from a write to Terraform: median", median(&delays), "ms");
    bench.at_most(&format!("worst of {samples}"), percentile(&delays, 100), "ms", 100.0);
    let peak = proc::status(daemon.process.id(), "VmHWM:").unwrap();
    bench.at_most("peak memory", mib(peak), "MiB", 100.0);
}

/// The slice of a Service, of whose pods the first `ready` are.
fn pods(service: usize, ready: usize) -> Value {
    let pod = |pod: usize| {
        json!({
            "addresses": [format!("10.{}.{}.{}", service / 256, service % 256, pod + 1)],
            "conditions": { "ready": pod < ready },
            "nodeName": format!("node-{}", (service + pod) % 100),
            "zone": "zone-a",
            "targetRef": { "kind": "Pod", "name": format!("service-{service}-5d8f7c9b64-{pod}") },
        })
    };
    json!({ "endpoints": Value::from_iter((0..PER_SERVICE).map(pod)) })
}
