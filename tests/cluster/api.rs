//! Any member answers any request.

use std::net::IpAddr;
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity};
use serde_json::{Value, json};

use crate::support::{
    Consul, Daemon, Http, Reply, SESSION_TTL, Signal, TIMEOUT, World, task, until, until_eq,
};

const TASKS: [&str; 4] = ["t0", "t1", "t2", "t3"];
const TOKEN: &str = "shared-by-the-members";

/// The members `a` and `b`, to each of which hashing gives two tasks.
struct Pair {
    a: Daemon,
    b: Daemon,
    of_a: String,
    of_b: String,
    consul: Consul,
    world: World,
}

impl Pair {
    fn launch(world: World, settings: impl Fn(&str) -> String) -> Self {
        Self::launch_through(&[], SESSION_TTL, world, settings)
    }

    /// The wrapper is for `a` alone.
    fn launch_through(
        wrapper: &[&str],
        session_ttl: &str,
        world: World,
        settings: impl Fn(&str) -> String,
    ) -> Self {
        let consul = Consul::for_cluster(&world);
        consul.register("web", "w1");
        let [a, b] = [("a", wrapper), ("b", &[])].map(|(id, wrapper)| {
            let config = world.config().consul(&consul).text(settings(id));
            let config = TASKS.iter().fold(config, |config, name| config.task(task(name)));
            config.write_member_with(id, session_ttl);
            let mut member = world.launch_through(wrapper, &format!("{id}.hcl"), &[]);
            member.http = member.http.with_header("Authorization", &format!("Bearer {TOKEN}"));
            member
        });
        TASKS.iter().for_each(|task| world.expect(task, &["w1"]));
        // The first to join takes every task, and hands them over one by one.
        until("the tasks are split evenly", || {
            let owners = consul.owners();
            ["a", "b"].iter().all(|id| owners.values().filter(|owner| owner == id).count() == 2)
        });
        let owners = consul.owners();
        let [of_a, of_b] =
            ["a", "b"].map(|id| owners.iter().find(|(_, owner)| *owner == id).unwrap().0.clone());
        Self { a, b, of_a, of_b, consul, world }
    }

    fn with_token() -> Self {
        Self::with_session_ttl(SESSION_TTL)
    }

    fn with_session_ttl(ttl: &str) -> Self {
        let pair =
            Self::launch_through(&[], ttl, World::new(), |_| format!("api_token = {TOKEN:?}"));
        TASKS.iter().for_each(|task| pair.a.settle(task));
        pair
    }
}

#[test]
fn a_member_answers_for_the_tasks_of_another() {
    let Pair { a, b, of_a, of_b, consul, world } = &Pair::with_token();
    let cluster = a.get("/v1/status/cluster").expect(200);
    let members = cluster["members"].as_array().unwrap();
    let second = members.iter().find(|member| member["id"] == "b").unwrap();
    assert_eq!(second["address"], b.http.url(""));
    assert!(second["tasks"].as_array().unwrap().contains(&json!(of_b)));
    assert_eq!([&members[0]["leader"], &members[1]["leader"]], [true, false]);
    assert_eq!(cluster["configurations_differ"], false);

    until_eq("the successful tasks", json!(TASKS.len()), || {
        a.get("/v1/status").json["task_summary"]["status"]["successful"].take()
    });
    let statuses = a.get("/v1/status/tasks?include=events&status=successful").expect(200);
    assert_eq!([&statuses[of_a]["owner"], &statuses[of_b]["owner"]], ["a", "b"]);
    assert_eq!(statuses[of_b]["events"], b.status(of_b)["events"]);
    for member in [a, b] {
        until("it is ready", || member.get("/v1/ready").status == 200);
    }
    let series = format!("tfsync_task_enabled{{task=\"{of_b}\"}} 1");
    assert_eq!([a, b].map(|one| one.get("/metrics").text.contains(&series)), [false, true]);
    assert!(a.get("/metrics").text.contains("tfsync_cluster_members 2"));
    world.set_env("TFSYNC_TOKEN", TOKEN);
    for command in ["list", "status"] {
        let table =
            world.run(&["task", command, "-http-addr", &a.http.url("")]).succeeds().output();
        let is_row = |line: &str| line.split_whitespace().take(2).eq([of_b, "b"]);
        assert!(table.contains("OWNER") && table.lines().any(is_row), "{table}");
    }

    let mut stream = a.events("/v1/events");
    let opening: Vec<_> = stream.by_ref().take_while(|(kind, _)| kind != "ready").collect();
    let (_, theirs) = opening.iter().find(|(_, data)| data["task_name"] == *of_b).unwrap();
    assert_eq!([&theirs["owner"], &theirs["status"]], ["b", "successful"]);
    let path = format!("/v1/tasks/{of_b}");
    let (gate, mut output) = (world.gate(of_b), a.events(&format!("{path}/output")));
    consul.register("web", "w2");
    assert!(output.any(|(_, data)| data["text"].as_str().unwrap().contains("local-exec")));
    gate.open();
    assert!(stream.any(|(kind, data)| kind == "run" && data["task_name"] == *of_b));

    // The member that takes a command logs it, and tells the owner who gave it.
    let client = Client::builder().no_proxy().timeout(TIMEOUT);
    let client = client.local_address(IpAddr::from([127, 0, 0, 9])).build().unwrap();
    Reply::to(client.post(a.http.url(&format!("{path}/run"))).bearer_auth(TOKEN)).expect(200);
    a.expect_log(&format!(r#"caller="token at 127.0.0.9" method=POST path={path}/run"#));
    assert_eq!(b.get(&format!("{path}/runs")).json["runs"][0]["actor"], "api_token");
    let claim = b.http.with_header("tfsync-caller", r#"{"kind":"tfsync"}"#);
    let refused = claim.call("POST", &format!("{path}/run"), Value::Null).expect(403);
    assert_eq!(refused["error"]["code"], "unknown_member");
    a.call("POST", &format!("{path}/approve"), json!({ "id": "none" })).expect(409);
    a.call("PATCH", &path, json!({ "enabled": false })).expect(200);
    assert_eq!(b.status(of_b)["enabled"], false);
    a.get("/v1/tasks/absent").expect(404);

    // The marker stops a second hop, and is no credential.
    a.http.with_header("tfsync-forwarded", "1").get(&path).expect(421);
    let anonymous = Http::new(world.port("b.hcl"));
    anonymous.with_header("tfsync-forwarded", "1").get(&path).expect(401);
}

#[test]
fn without_a_token_a_member_passes_on_a_strangers_reads_and_none_of_their_changes() {
    let Pair { a, b, of_a, of_b, .. } =
        &Pair::launch_through(Daemon::AMONG_STRANGERS, SESSION_TTL, World::new(), |_| {
            String::new()
        });
    TASKS.iter().for_each(|task| a.settle(task));
    let disable = |member: &Http, task: &str| {
        member.call("PATCH", &format!("/v1/tasks/{task}"), json!({ "enabled": false }))
    };
    // To `b`, whatever `a` passes on comes from its own user.
    disable(&a.http, of_b).expect(403);
    disable(&a.http.with_header("tfsync-forwarded", "1"), of_a).expect(403);
    let refused = disable(&b.http, of_a);
    assert!(refused.status == 503 && refused.text.contains("as one user"), "{refused:?}");
    for task in [of_a, of_b] {
        assert_eq!([&a.status(task)["enabled"], &b.status(task)["enabled"]], [true, true]);
    }
}

#[test]
fn a_paused_owner_is_not_taken_for_healthy_and_a_command_is_not_repeated() {
    // The session of the paused member lasts until the test ends it.
    let Pair { a, b, of_b, consul, .. } = &Pair::with_session_ttl("1h");
    let run = || a.call("POST", &format!("/v1/tasks/{of_b}/run"), Value::Null);
    b.signal(Signal::STOP);
    thread::scope(|scope| {
        let command = scope.spawn(run);
        let list = scope.spawn(|| a.get("/v1/status/tasks").expect(200)[of_b].take());
        for status in [a.status(of_b), list.join().unwrap()] {
            assert_eq!(status["status"], "unknown");
            assert!(status["stale"]["reason"].as_str().unwrap().contains("member 'b'"));
        }
        consul.end_session_of(of_b);
        let reply = command.join().unwrap();
        assert!(reply.status == 502 && reply.text.contains("may have been"), "{reply:?}");
    });
    b.signal(Signal::KILL);
    run().expect(200);
}

#[test]
fn a_command_waits_for_the_next_owner_and_a_member_without_consul_is_not_ready() {
    let Pair { a, b, of_a, of_b, consul, .. } = &mut Pair::with_token();
    b.signal(Signal::KILL);
    b.wait();
    a.call("POST", &format!("/v1/tasks/{of_b}/run"), Value::Null).expect(200);
    assert_eq!(a.status(of_b)["owner"], "a");

    consul.stop();
    until("it is out", || a.get("/v1/ready").text.contains("out of the cluster"));
    a.get("/v1/ready").expect(503);
    assert_eq!(a.status(of_a)["status"], "unknown");
}

#[test]
fn members_show_each_other_their_certificates() {
    let world = World::new();
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = params.self_signed(&key).unwrap().pem();
    let issuer = Issuer::new(params, key);
    let certify = || {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.signed_by(&key, &issuer).unwrap().pem() + &key.serialize_pem()
    };
    world.write("ca.pem", &authority);
    world.write("a.pem", certify());
    world.write("b.pem", certify());
    let Pair { a, of_b, .. } = &Pair::launch(world, |id| {
        format!(
            r#"tls {{ cert = "{id}.pem", key = "{id}.pem", ca_cert = "ca.pem", verify_incoming = true }}"#
        )
    });
    let client = Client::builder()
        .no_proxy()
        .timeout(TIMEOUT)
        .tls_certs_only(Certificate::from_pem_bundle(authority.as_bytes()).unwrap())
        .identity(Identity::from_pem(certify().as_bytes()).unwrap());
    let (client, base) = (client.build().unwrap(), a.http.url("").replace("http:", "https:"));
    Reply::to(client.post(format!("{base}/v1/tasks/{of_b}/run"))).expect(200);
    let theirs = &Reply::to(client.get(format!("{base}/v1/status/tasks"))).expect(200)[of_b];
    assert_eq!([&theirs["owner"], &theirs["status"]], ["b", "successful"]);
}

#[test]
fn the_dashboard_shows_members_and_owners_and_warns_of_differing_configurations() {
    let Pair { a, b, of_b, consul, world, .. } = &Pair::launch(World::new(), |_| String::new());
    let browser = crate::support::Browser::open(world, &a.http.url("/ui"));
    browser.expect("#members", "a (this one)");
    browser.expect(&format!("[data-task={of_b}]"), "on b");

    let config = world.config().consul(consul).task(task("extra"));
    TASKS.iter().fold(config, |config, name| config.task(task(name))).write_member("b");
    b.call("POST", "/v1/reload", Value::Null).expect(200);
    browser.expect("[data-task=extra]", "on b");
    browser.expect("#warnings", "configurations differ");
}
