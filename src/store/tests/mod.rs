//! One suite for both stores, and what only a cluster's must do. Consul is real.

mod moving;
#[path = "../../../tests/support/ports.rs"]
mod ports;
mod rig;
#[allow(dead_code)]
#[path = "../../../tests/support/tools.rs"]
mod tools;
mod upgrade;

use futures_util::future::try_join_all;
use serde_json::json;

use self::rig::{OFF, Rig, apply, begin, created, digest, failed, hold, name, noise, run};
use super::{Forget, Store, StoreError, object};
use crate::consul::kv::Op;
use crate::task::Outcome;

/// One name begins with the other, as their keys then do.
const TASKS: [&str; 2] = ["lb", "lb-é"];

#[tokio::test]
async fn sqlite_keeps_what_a_store_must() {
    let dir = tempfile::tempdir().unwrap();
    suite(&Store::open(dir.path()).unwrap()).await;
}

#[tokio::test]
async fn consul_keeps_what_a_store_must() {
    let rig = Rig::start().await;
    let store = rig.join(rig.local("a")).await;
    rig.own(&store, &TASKS).await;
    suite(&store).await;
    assert_eq!(rig.keys("tasks/").await, ["tasks/store"]);
    assert!(rig.keys("machines/").await.is_empty());
    assert_eq!(rig.keys("roster/").await, ["roster/anchor"]);
}

#[tokio::test]
async fn reads_for_many_tasks_at_once_stay_within_the_connections_that_consul_allows() {
    let rig = Rig::start().await;
    let store = rig.join(rig.local("a")).await;
    let tasks = Vec::from_iter((0..100).map(|number| name(&format!("app-{number}"))));
    let records = try_join_all(tasks.iter().map(|task| store.record(task))).await;
    assert_eq!(records.unwrap().len(), tasks.len());
}

async fn suite(store: &Store) {
    let [task, other] = TASKS.map(name);
    for task in [&task, &other] {
        store.set_created(task, created(json!({ "name": task })), digest("b")).await.unwrap();
        assert_eq!(store.baselines().await.unwrap().get(task.as_str()).copied(), digest("b"));
        apply(store, task, "d", "first", false).await;
        assert!(store.baselines().await.unwrap().is_empty());
        store.set_hold(task, hold("plan")).await.unwrap();
        store.add_run(task, failed("first"), "output".into(), None).await.unwrap();
    }

    // What cannot be clipped comes back whole, as it grows and shrinks.
    for (seed, size) in [(1, 9), (2, 9_000), (3, 700_000), (4, 300_000), (5, 60_000)] {
        let text = noise(seed, size);
        let before = store.revisions(&task).await.unwrap().objects();
        apply(store, &task, "d", &text, false).await;
        let outputs = store.applied(&task).await.unwrap().unwrap().outputs.unwrap();
        assert!(outputs.values["out"] == *text);
        let [resources] = store.revisions(&task).await.unwrap().objects()[..] else { panic!() };
        let resources = store.object(&task, Some(resources)).await.unwrap().unwrap();
        assert!(object::unpack::<[String; 1]>(&resources) == Some([text]));
        // The next apply to begin drops what only the older revisions needed.
        begin(store, &task, "e").await.unwrap();
        assert_eq!(store.record(&task).await.unwrap().digest, None);
        assert_eq!(store.object(&task, before.first().copied()).await.unwrap(), None);
    }
    apply(store, &task, "d", "last", false).await;
    let block = json!(noise(7, 600_000));
    store.set_created(&task, created(block.clone()), None).await.unwrap();
    assert!(store.created_tasks().await.unwrap()["lb"].block == block);
    store.set_switch(&task, OFF).await.unwrap();

    let first = store.runs(&task).await.unwrap()[0].id;
    let real = Vec::from_iter((0..50).map(|number| failed(&number.to_string())));
    let idle = [(); 7].map(|()| run(Outcome::Unchanged));
    for run in real.iter().chain(&idle) {
        store.add_run(&task, run.clone(), run.id.to_string(), None).await.unwrap();
    }
    let kept = Vec::from_iter(real.iter().chain(&idle[2..]).rev().cloned());
    assert_eq!(store.runs(&task).await.unwrap(), kept);
    for count in [5, 20] {
        let recent = store.recent_runs(count).await.unwrap();
        assert_eq!((&*recent["lb"], recent["lb-é"].len()), (&kept[..count], 1));
    }
    let found = store.run_with_output(&task, real[0].id).await.unwrap();
    assert_eq!(found, Some((real[0].clone(), real[0].id.to_string())));
    assert_eq!(store.run_with_output(&task, first).await.unwrap(), None);

    // A machine of the same name shares nothing with the task.
    let machines = store.for_machines();
    assert!(machines.applied(&task).await.unwrap().is_none());
    apply(&machines, &task, "m", "vm", false).await;
    machines.add_run(&task, failed("vm"), String::new(), None).await.unwrap();

    store.forget(&task, Forget::History).await.unwrap();
    let left = store.record(&task).await.unwrap();
    assert!(left.digest.is_none() && left.hold.is_none() && left.applied.is_some());
    assert!(!store.switches().await.unwrap()["lb"].enabled);
    assert_eq!(store.runs(&task).await.unwrap(), []);
    assert_eq!(store.deleted().await.unwrap().contains("lb"), store.is_shared());
    store.restore_deleted().await.unwrap();
    assert!(store.deleted().await.unwrap().is_empty());

    store.forget(&task, Forget::All).await.unwrap();
    assert!(store.applied(&task).await.unwrap().is_none());
    assert_eq!(Vec::from_iter(store.created_tasks().await.unwrap().keys()), ["lb-é"]);
    assert_eq!(machines.record(&task).await.unwrap().digest, digest("m"));
    assert_eq!(machines.runs(&task).await.unwrap().len(), 1);
    machines.forget(&task, Forget::All).await.unwrap();
    let (left, runs) = (store.record(&other).await.unwrap(), store.runs(&other).await.unwrap());
    assert_eq!((left.digest, &*left.hold.unwrap().plan.text), (digest("d"), "plan"));
    assert_eq!(store.run_with_output(&other, runs[0].id).await.unwrap().unwrap().1, "output");
    store.forget(&other, Forget::All).await.unwrap();
}

#[tokio::test]
async fn only_the_owner_writes_and_an_apply_leaves_the_roster_alone() {
    let (rig, task) = (Rig::start().await, name("lb"));
    let [old, new, idle] = ["a", "b", "c"].map(|dir| rig.local(dir));
    let (old, new, idle) = tokio::join!(rig.join(old), rig.join(new), rig.join(idle));
    assert!(old.key() == new.key() && old.key() == idle.key() && !old.is_owned());
    rig.own(&old, &["lb"]).await;
    let roster = rig.index("roster/").await;
    apply(&old, &task, "d", "x", false).await;
    old.add_run(&task, failed("no"), String::new(), None).await.unwrap();
    assert_eq!(rig.index("roster/").await, roster);

    rig.own(&new, &["lb"]).await;
    let before = rig.index("").await;
    for store in [&old, &idle] {
        for result in [
            store.make_due(&task).await,
            begin(store, &task, "e").await,
            store.set_hold(&task, hold("plan")).await,
            store.set_switch(&task, OFF).await,
            store.set_created(&task, created(json!({})), None).await,
            store.add_run(&task, failed("no"), String::new(), None).await,
            store.forget(&task, Forget::All).await,
        ] {
            assert!(matches!(result, Err(StoreError::NotOwner(_))), "{result:?}");
        }
    }
    assert_eq!(rig.index("").await, before);
    assert_eq!(new.record(&task).await.unwrap().digest, digest("d"));
}

#[tokio::test]
async fn long_text_keeps_its_ends_and_history_is_bounded() {
    let (rig, task) = (Rig::start().await, name("lb"));
    let store = rig.join(rig.local("a")).await;
    rig.own(&store, &["lb"]).await;
    let text = format!("first{}last", noise(1, 2_000_000));
    let is_clipped =
        |it: &str| it.starts_with("first") && it.contains("left out") && it.ends_with("last");
    store.set_hold(&task, hold(&text)).await.unwrap();
    assert!(is_clipped(&store.hold(&task).await.unwrap().unwrap().plan.text));

    let mut long = failed(&text);
    let keys = json!({ "count": 100, "keys": vec![noise(2, 9_000); 100] });
    let diff = json!({ "kv": { "added": keys, "removed": keys, "changed": keys } });
    long.inputs = serde_json::from_value(diff).unwrap();
    store.add_run(&task, long.clone(), text, None).await.unwrap();
    let (kept, output) = store.run_with_output(&task, long.id).await.unwrap().unwrap();
    assert!(is_clipped(&output) && is_clipped(&kept.error().unwrap()));
    assert_eq!(kept.inputs.0["kv"].added.count, 100);

    for _ in 0..8 {
        store.add_run(&task, run(Outcome::Unchanged), String::new(), None).await.unwrap();
    }
    assert_eq!(rig.keys("tasks/output/").await.len(), 1 + 5);
}

#[tokio::test]
async fn secrets_stay_out_of_consul() {
    let (rig, task) = (Rig::start().await, name("lb"));
    let (one, two) = (rig.join(rig.local("a")).await, rig.join(rig.local("b")).await);
    rig.own(&one, &["lb"]).await;
    for block in [
        json!({ "sensitive_variables": ["a"], "variables": { "a": "\"hunter2\"" } }),
        json!({ "Variables": [{ "password": "\"hunter2\"" }] }),
        json!({ "variables": { "device": "{ token = \"hunter2\" }" } }),
        json!({ "arguments": { "devices": [{ "api_key": "hunter2" }] } }),
        json!({ "hook": [{ "on_hold": { "URL": "http://127.0.0.1/hunter2" } }] }),
        json!({ "hook": [{ "on_hold": { "command": ["notify", "hunter2"] } }] }),
        json!({ "hidden_variables": ["a"], "variables": { "a": "\"hunter2\"" } }),
        json!({ "module": "git::https://u:hunter2@127.0.0.1/m.git" }),
        json!({ "arguments": { "database": "postgres://u:hunter2@127.0.0.1/app" } }),
    ] {
        assert!(rig.local("c").can_keep(&block).is_ok());
        assert!(!one.can_keep(&block).unwrap_err().contains("hunter2"));
        let refused = one.set_created(&task, created(block), None).await;
        assert!(matches!(refused, Err(StoreError::Unfit { .. })));
    }
    let plain = json!({
        "variables": { "key_size": "2048" }, "sensitive_variables": [],
        "arguments": { "url": "x" }, "hook": { "on_hold": { "command": ["true"] } },
    });
    one.can_keep(&plain).unwrap();

    let outputs = async |store: &Store| store.applied(&task).await.unwrap().unwrap().outputs;
    apply(&one, &task, "d", "hunter2", true).await;
    assert_eq!(outputs(&one).await.unwrap().secrets(), ["hunter2"]);
    assert_eq!(outputs(&two).await, None);
    for entry in rig.kv.list("").await.unwrap() {
        assert!(!String::from_utf8(entry.value).unwrap().contains("hunter2"));
    }
    rig.own(&two, &["lb"]).await;
    apply(&two, &task, "d", "rotated", true).await;
    assert_eq!(outputs(&one).await, None);
}

#[tokio::test]
async fn a_store_that_is_newer_damaged_or_out_of_reach_says_so() {
    let mut rig = Rig::start().await;
    let store = rig.join(rig.local("a")).await;
    let set = |key: &str, text: &str| Op::Set(key.into(), text.into());
    let ops = vec![set("tasks/store", r#"{"format":3}"#), set("tasks/hold/lb", "parts a 1-00")];
    assert!(rig.kv.txn(ops).await.unwrap());
    let error = Store::shared(rig.kv.clone(), rig.local("b")).await.err().unwrap();
    assert!(error.to_string().contains("has format 3"), "{error}");
    let error = store.hold(&name("lb")).await.unwrap_err();
    assert!(error.to_string().contains("`tasks/hold/lb` is unreadable"), "{error}");

    rig.stop();
    let result = Store::shared(rig.kv.clone(), rig.local("c")).await;
    assert!(matches!(result, Err(StoreError::Unavailable(_))));
}
