//! From one machine to a cluster.

use serde_json::json;

use super::rig::{OFF, Rig, apply, begin, created, digest, failed, hold, name, noise};
use crate::consul::kv::Op;
use crate::store::{Forget, Store, StoreError};

/// With `lb` of the configuration, disabled, and the created task `api`.
async fn old_store(rig: &Rig, dir: &str) -> Store {
    let store = rig.local(dir);
    store.set_switch(&name("lb"), OFF).await.unwrap();
    store.set_created(&name("api"), created(json!({ "module": dir })), None).await.unwrap();
    for task in &["lb", "api"].map(name) {
        apply(&store, task, dir, "hunter2", true).await;
        store.add_run(task, failed(dir), dir.into(), None).await.unwrap();
    }
    store
}

#[tokio::test]
async fn the_first_member_brings_everything_and_a_visitor_nothing() {
    let (rig, lb) = (Rig::start().await, name("lb"));
    let old = old_store(&rig, "old").await;
    let (plan, output) = (noise(1, 200_000), noise(2, 60_000));
    old.set_hold(&lb, hold(&plan)).await.unwrap();
    for _ in 0..12 {
        old.add_run(&lb, failed("no"), output.clone(), None).await.unwrap();
    }

    let visitor = rig.join(Store::visit(&rig.dir("old")).unwrap()).await;
    assert!(visitor.created_tasks().await.unwrap().is_empty());
    assert!(rig.keys("").await.is_empty());

    let (first, second) = (rig.join(old.clone()).await, rig.join(rig.local("new")).await);
    assert!(second.key() == old.key());
    assert_eq!(second.created_tasks().await.unwrap()["api"].block["module"], "old");
    assert!(!second.switches().await.unwrap()["lb"].enabled);
    let record = second.record(&lb).await.unwrap();
    assert!(record.digest == digest("old") && record.hold.unwrap().plan.text == plan);
    assert!(record.applied.unwrap().outputs.is_none());
    assert!(first.applied(&lb).await.unwrap().unwrap().outputs.is_some());
    assert_eq!(second.recent_runs(5).await.unwrap(), old.recent_runs(5).await.unwrap());
    for run in old.runs(&lb).await.unwrap() {
        let moved = second.run_with_output(&lb, run.id).await.unwrap();
        assert!(moved == old.run_with_output(&lb, run.id).await.unwrap());
    }

    // By the time that Consul loses its data, the old store is out of date.
    assert!(rig.kv.txn(vec![Op::DeleteTree(String::new())]).await.unwrap());
    assert!(rig.join(old).await.created_tasks().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_late_member_fills_gaps_and_nothing_comes_back() {
    let (rig, lb, api) = (Rig::start().await, name("lb"), name("api"));
    let first = rig.join(rig.local("new")).await;
    rig.own(&first, &["lb", "api"]).await;
    // An apply has begun, and must not be taken for one that succeeded.
    begin(&first, &lb, "new").await.unwrap();

    rig.join(old_store(&rig, "old").await).await;
    assert_eq!(first.record(&lb).await.unwrap().digest, None);
    assert!(!first.switches().await.unwrap()["lb"].enabled);
    assert_eq!(first.record(&api).await.unwrap().digest, digest("old"));

    first.forget(&api, Forget::All).await.unwrap();
    first.set_switch(&lb, None).await.unwrap();
    // As a store looks whose move was cut short before its last task.
    let unfinished = old_store(&rig, "unfinished").await;
    unfinished.set_switch(&name("web"), OFF).await.unwrap();
    rig.join(unfinished).await;
    assert!(first.created_tasks().await.unwrap().is_empty());
    assert_eq!(Vec::from_iter(first.switches().await.unwrap().keys()), ["web"]);
}

#[tokio::test]
async fn two_stores_that_move_at_once_do_not_mix() {
    let (rig, api) = (Rig::start().await, name("api"));
    let (a, b) = (old_store(&rig, "a").await, old_store(&rig, "b").await);
    let (a, b) = tokio::join!(rig.join(a), rig.join(b));
    assert!(a.key() == b.key());
    let from = a.created_tasks().await.unwrap()["api"].block["module"].clone();
    let (from, runs) = (from.as_str().unwrap(), a.runs(&api).await.unwrap());
    assert_eq!(a.record(&api).await.unwrap().digest, digest(from));
    assert_eq!(a.run_with_output(&api, runs[0].id).await.unwrap().unwrap().1, from);
    assert_eq!(rig.keys("tasks/output/").await.len(), 2);
}

#[tokio::test]
async fn a_created_task_with_a_secret_stops_the_move_before_it_begins() {
    let rig = Rig::start().await;
    let (old, block) = (old_store(&rig, "old").await, json!({ "arguments": { "token": "x" } }));
    old.set_created(&name("web"), created(block), None).await.unwrap();
    let error = Store::shared(rig.kv.clone(), old).await.err().unwrap();
    assert!(matches!(&error, StoreError::Immovable { task, .. } if *task == name("web")));
    assert!(rig.keys("").await.is_empty());
}
