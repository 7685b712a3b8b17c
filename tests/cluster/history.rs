//! Three members on three Consul servers go through each fault while the catalog keeps changing.
//!
//! A member meets its fault in the middle of an apply, which goes on until something stops it.

mod journal;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::json;

use self::journal::Apply;
use crate::support::{
    Config, Consul, Daemon, Fault, Http, Relay, Signal, World, proc, task, until, until_eq,
    until_some,
};

const MEMBERS: [&str; 3] = ["a", "b", "c"];
const TASKS: [&str; 6] = ["t0", "t1", "t2", "t3", "t4", "t5"];
/// The task whose owner meets the faults.
const WATCHED: &str = TASKS[0];
const BETWEEN_CHANGES: Duration = Duration::from_millis(300);

#[test]
fn applies_never_overlap_nor_go_back_and_all_converge() {
    let mut cluster = Cluster::start();
    let (churning, stopped) = mpsc::channel();
    let servers = cluster.servers.each_ref().map(|server| server.http.clone());
    let churn = thread::spawn(move || churn(&servers, &stopped));

    for fault in [kill, pause, pause_with_terraform, partition, lose_the_leader] {
        cluster.expect_whole();
        fault(&mut cluster);
    }
    cluster.expect_whole();
    drop(churning);
    let last = churn.join().unwrap();

    for task in TASKS {
        until_eq(&format!("the last apply of {task}"), Some((last, true)), || {
            let apply = cluster.applies().into_iter().rfind(|apply| apply.task == task);
            apply.map(|apply| (apply.generation, apply.is_complete))
        });
        cluster.members["a"].daemon.settle(task);
    }
    assert_eq!(journal::violations(&cluster.applies()), [""; 0]);
}

fn kill(cluster: &mut Cluster) {
    let victim = cluster.catch_an_apply();
    let daemon = &mut cluster.members.get_mut(&victim).unwrap().daemon;
    daemon.signal(Signal::KILL);
    daemon.wait();
    cluster.expect_takeover(&victim);
    cluster.let_go(&victim);
    cluster.members.get_mut(&victim).unwrap().daemon = cluster.world.start_member(&victim);
}

/// Its Terraform goes on, and the member wakes with changes that it has not applied.
fn pause(cluster: &mut Cluster) {
    let victim = cluster.catch_an_apply();
    let daemon = &cluster.members[&victim].daemon;
    daemon.signal(Signal::STOP);
    cluster.expect_locked_out(&victim);
    cluster.let_go(&victim);
    cluster.expect_takeover(&victim);
    daemon.signal(Signal::CONT);
}

/// As when the machine is suspended, for longer than the member's session but not Terraform's.
fn pause_with_terraform(cluster: &mut Cluster) {
    let victim = cluster.catch_an_apply();
    let signal = |processes: &[u32], signal| {
        for process in processes.iter().filter_map(|id| Pid::from_raw(id.cast_signed())) {
            // The shortest-lived may have ended.
            let _ = kill_process(process, signal);
        }
    };
    let family = proc::family(cluster.members[&victim].daemon.process.id());
    signal(&family, Signal::STOP);
    cluster.expect_locked_out(&victim);
    signal(&family, Signal::CONT);
    cluster.expect_interrupted();
    cluster.let_go(&victim);
}

/// Silent at first. Then connections are reset, so Terraform gives up saving its state.
fn partition(cluster: &mut Cluster) {
    let victim = cluster.catch_an_apply();
    let relay = &cluster.members[&victim].relay;
    relay.cause(Fault::Stall);
    cluster.next_owner(&victim);
    relay.cause(Fault::Reset);
    cluster.expect_takeover(&victim);
    cluster.let_go(&victim);
    relay.heal();
}

fn lose_the_leader(cluster: &mut Cluster) {
    let victim = cluster.catch_an_apply();
    let leader = until_some("there is a leader", || cluster.leader(0));
    cluster.servers[leader].stop();
    until("another server leads", || {
        cluster.leader((leader + 1) % 3).is_some_and(|it| it != leader)
    });
    cluster.servers[leader].restart();
    cluster.let_go(&victim);
}

/// Raises the port of the one instance, which is the catalog's generation. Gives the last.
fn churn(servers: &[Http], stopped: &Receiver<()>) -> u16 {
    let mut generation = 0;
    loop {
        generation += 1;
        let service = json!({ "Service": "web", "Port": generation });
        let body = json!({ "Node": "n1", "Address": "192.0.2.1", "Service": service });
        until("a server takes the change", || {
            servers
                .iter()
                .any(|it| it.call("PUT", "/v1/catalog/register", body.clone()).status == 200)
        });
        if stopped.recv_timeout(BETWEEN_CHANGES) != Err(RecvTimeoutError::Timeout) {
            return generation;
        }
    }
}

struct Cluster {
    members: BTreeMap<String, Member>,
    servers: [Consul; 3],
    world: World,
}

struct Member {
    daemon: Daemon,
    /// Its only way, and its Terraform's, to a server of its own.
    relay: Arc<Relay>,
}

impl Cluster {
    fn start() -> Self {
        let world = World::new();
        world.write("push/main.tf", include_str!("history/device.tf"));
        world.write("device/journal", "");
        let servers = Consul::servers(&world);
        servers[0].register_with("web", "web", json!({ "Service": { "Port": 0 } }));
        let tasks = TASKS.map(|name| task(name).module("./push").with(r#"retry { max = "1s" }"#));
        let member = |(index, id): (usize, &str)| {
            let server = world.port(&format!("server{index}"));
            let relay = Relay::start(world.port(&format!("relay{index}")), server);
            let consul = format!("consul {{ address = \"127.0.0.1:{}\" }}", relay.port());
            let config = world.config().buffer("1s", "3s").text(consul);
            tasks.iter().cloned().fold(config, Config::task).write_member(id);
            (id.to_owned(), Member { daemon: world.start_member(id), relay })
        };
        let members = MEMBERS.into_iter().enumerate().map(member).collect();
        Self { members, servers, world }
    }

    fn applies(&self) -> Vec<Apply> {
        journal::applies(&self.world.read("device/journal"))
    }

    /// Waits for an apply of the watched task that starts from now on.
    fn next_apply(&self, what: &str, wanted: impl Fn(&Apply) -> bool) -> Apply {
        let earlier = self.applies().len();
        until_some(what, || {
            self.applies().into_iter().skip(earlier).find(|it| it.task == WATCHED && wanted(it))
        })
    }

    fn expect_whole(&self) {
        self.servers[0].expect_owners(TASKS.len(), &MEMBERS);
        assert_eq!(journal::violations(&self.applies()), [""; 0]);
    }

    /// Makes an apply of the watched task linger, and gives the member that runs it.
    fn catch_an_apply(&self) -> String {
        // One that was let go a moment ago would linger again.
        until("the last apply has ended", || {
            self.applies().iter().rfind(|it| it.task == WATCHED).is_none_or(|it| it.is_complete)
        });
        let files = MEMBERS.map(|id| (id, self.world.write(linger(id), "")));
        let apply = self.next_apply("an apply lingers", |apply| apply.last > apply.first);
        files.iter().filter(|(id, _)| *id != apply.member).for_each(|(id, _)| self.let_go(id));
        apply.member
    }

    fn let_go(&self, member: &str) {
        self.world.remove(linger(member));
    }

    fn next_owner(&self, old: &str) -> String {
        until_some(&format!("{old} loses {WATCHED}"), || {
            self.servers[0].owners().remove(WATCHED).filter(|owner| owner != old)
        })
    }

    /// Waits until the next owner has tried to apply, and Terraform's state lock has stopped it.
    fn expect_locked_out(&self, old: &str) {
        let refusals = |member: &Member| {
            let log = member.daemon.log();
            let failures = log.split("task failed: task_name=");
            failures.filter(|it| it.starts_with(WATCHED) && it.contains("forces a lock")).count()
        };
        let all = || self.members.values().map(refusals).sum::<usize>();
        let before = all();
        self.next_owner(old);
        until("the state lock stops the next owner", || all() > before);
    }

    /// The lingering apply holds the state lock, so the next starts only once it is stopped.
    fn expect_interrupted(&self) {
        self.next_apply("the task is applied again", |_| true);
    }

    fn expect_takeover(&self, old: &str) {
        self.next_apply("another member applies", |it| it.member != old && it.is_complete);
    }

    /// The index of the server that leads, according to the server `asked`.
    fn leader(&self, asked: usize) -> Option<usize> {
        let leader = self.servers[asked].http.get("/v1/status/leader").json;
        let port = |index| self.world.port(&format!("server{index}-server"));
        (0..3).find(|index| leader == format!("127.0.0.1:{}", port(*index)))
    }
}

fn linger(member: &str) -> String {
    format!("device/linger-{WATCHED}-{member}")
}
