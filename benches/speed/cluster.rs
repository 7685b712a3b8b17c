//! What more members gain when applies wait on a device, and how soon tasks leave a member that ends.

use crate::figures::{Bench, now, seconds};
use crate::rig::{Rig, names, watching};
use crate::shim::Shim;
use crate::support::{Consul, Signal, World, until};
use crate::wire;

const ALL_TASKS: &str = "/v1/status/tasks";
const MEMBERS: [&str; 3] = ["a", "b", "c"];

pub fn three_members(bench: &mut Bench) {
    println!("  with a stand-in for Terraform, whose applies wait for a second");
    let world = World::new();
    let rig = Rig::on(Consul::for_cluster(&world), world);
    let (consul, world) = (&rig.consul, &rig.world);
    let (shim, tasks) = (Shim::slow_device(world), names("app", bench.size(120, 24)));
    for task in &tasks {
        // Without a state, tfsync would hold the task's second run.
        let key = format!("consul-terraform-sync/terraform-env:{task}");
        consul.put_kv(&key, r#"{"version": 4, "serial": 2}"#);
    }
    for id in MEMBERS {
        let config = rig.config(tasks.iter().map(|task| watching(task, &["web".to_owned()])));
        config.terraform_dir(shim.dir()).text("max_parallel_tasks = 4").write_member(id);
    }
    let settle = || rig.settle_at(world.port("a.hcl"), ALL_TASKS);
    let change = |instance| {
        let applied = shim.applies() + tasks.len();
        let took = seconds(|| {
            consul.register("web", instance);
            shim.wait_for_applies(applied);
            settle();
        });
        assert_eq!(shim.applies(), applied, "a task was applied twice");
        took
    };

    let _a = world.start_member("a");
    shim.wait_for_applies(tasks.len());
    settle();
    let alone = change("w1");
    let [b, c] = ["b", "c"].map(|id| world.start_member(id));
    consul.expect_owners(tasks.len(), &MEMBERS);
    // After a change that is not timed, each task is with its owner and has a directory there.
    change("w2");
    let together = change("w3");
    let owners = consul.expect_owners(tasks.len(), &MEMBERS);
    let shares = MEMBERS.map(|id| owners.values().filter(|owner| *owner == id).count());
    bench.show(&format!("one member applies a change to {} tasks", tasks.len()), alone, "s");
    bench.show(&format!("three, which own {shares:?}"), together, "s");
    bench.at_least("speed-up", alone / together, "x", 2.5);

    let applied = shim.applies();
    let handover = seconds(|| {
        c.signal(Signal::TERM);
        consul.expect_owners(tasks.len(), &["a", "b"]);
    });
    bench.at_most("from SIGTERM until others own its tasks", handover, "s", 1.0);
    settle();

    let session = session_of(&rig, "b");
    let killed = now();
    b.signal(Signal::KILL);
    until("Consul ends the session", || {
        !wire::get(rig.consul_port(), &format!("/v1/session/info/{session}")).json()[0].is_object()
    });
    let ended = now();
    consul.expect_owners(tasks.len(), &["a"]);
    let takeover = now() - ended;
    bench.show("from SIGKILL until Consul ends the session", ended - killed, "s");
    bench.at_most("from then until another owns its tasks", takeover, "s", 2.0);
    settle();
    assert_eq!(shim.applies(), applied, "a task was applied because it moved");
}

fn session_of(rig: &Rig, member: &str) -> String {
    let (task, _) = rig.consul.owners().into_iter().find(|(_, owner)| owner == member).unwrap();
    let lock = rig.consul.http.get(&format!("/v1/kv/{}/live/locks/{task}", Consul::CLUSTER));
    lock.json[0]["Session"].as_str().unwrap().to_owned()
}
