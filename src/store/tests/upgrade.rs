//! An upgrade from format 1 that is cut short at any point loses nothing.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::rig::{Rig, name};
use crate::consul::kv::Op;
use crate::store::Store;
use crate::store::shared::upgrade_transactions;

const SQL: &str = include_str!("../../../tests/fixtures/format-1/store.sql");
const KV: &str = include_str!("../../../tests/fixtures/format-1/consul-kv.json");

/// All that the store gives for the tasks, machines and set of the fixtures.
async fn contents(store: &Store) -> Value {
    let machines = store.machines().await.unwrap();
    let tasks = ["plain", "sink", "created", "disabled", "held", "waiting"].map(name);
    let of_tasks = tasks.into_iter().map(|task| (store.clone(), task));
    let of_machines = machines.iter().map(|machine| (store.for_machines(), machine.id.clone()));
    let mut histories = Vec::new();
    for (store, name) in of_tasks.chain(of_machines) {
        let (record, mut runs) = (store.record(&name).await.unwrap(), Vec::new());
        for run in store.runs(&name).await.unwrap() {
            runs.push(store.run_with_output(&name, run.id).await.unwrap().unwrap());
        }
        histories.push(json!({
            "digest": record.digest,
            "hold": record.hold,
            "outputs": record.applied.and_then(|applied| applied.outputs),
            "revisions": store.revisions(&name).await.unwrap(),
            "inputs": store.applied_index(&name).await.unwrap(),
            "runs": runs,
        }));
    }
    json!({
        "key": store.key().expose(),
        "created": store.created_tasks().await.unwrap(),
        "switches": store.switches().await.unwrap(),
        "baselines": store.baselines().await.unwrap(),
        "scales": store.scales().await.unwrap(),
        "machines": machines,
        "histories": histories,
    })
}

fn expect_whole(contents: &Value) {
    let each = |read: fn(&Value) -> Value| {
        Value::from_iter(contents["histories"].as_array().unwrap().iter().map(read))
    };
    assert_eq!(
        each(|it| it["runs"].as_array().unwrap().len().into()),
        json!([2, 2, 2, 1, 2, 0, 1, 1])
    );
    assert_eq!(
        each(|it| u8::from(it["digest"].is_string()).into()),
        json!([1, 1, 1, 1, 1, 0, 1, 1])
    );
    let [plain, held] = [0, 4].map(|place| &contents["histories"][place]);
    assert_eq!(plain["outputs"]["values"]["size"], 1);
    assert_eq!(held["inputs"]["services"].as_object().unwrap().len(), 2);
    assert!(held["hold"]["reason"].as_str().unwrap().contains("min_instances"));
    assert_eq!(contents["created"]["waiting"]["block"]["module"], "./pool");
    assert!(contents["baselines"]["waiting"].is_string());
    assert_eq!(contents["switches"]["disabled"]["enabled"], false);
    assert_eq!(contents["scales"]["vm"]["replicas"], 2);
}

#[tokio::test]
async fn sqlite_keeps_everything_wherever_its_log_is_cut() {
    let dir = tempfile::tempdir().unwrap();
    let old = rusqlite::Connection::open(dir.path().join("tfsync.db")).unwrap();
    old.execute_batch(SQL).unwrap();
    drop(old);
    let expected = contents(&Store::visit(dir.path()).unwrap()).await;
    expect_whole(&expected);

    // The first write upgrades. A kill leaves the database, and a first part of its log.
    let store = Store::open(dir.path()).unwrap();
    store.make_due(&name("other")).await.unwrap();
    let [database, log] =
        ["tfsync.db", "tfsync.db-wal"].map(|file| std::fs::read(dir.path().join(file)).unwrap());
    assert!(log.len() > 5 * 4096);
    for length in (0..log.len()).step_by(3000).chain([log.len()]) {
        let copy = tempfile::tempdir().unwrap();
        std::fs::write(copy.path().join("tfsync.db"), &database).unwrap();
        std::fs::write(copy.path().join("tfsync.db-wal"), &log[..length]).unwrap();
        let store = Store::open(copy.path()).unwrap();
        store.make_due(&name("other")).await.unwrap();
        assert!(contents(&store).await == expected, "after {length} bytes");
    }
}

#[tokio::test]
async fn consul_keeps_everything_after_whichever_transaction_the_upgrade_stops() {
    let rig = Rig::start().await;
    let visit = async || contents(&rig.join(Store::visit(&rig.dir("none")).unwrap()).await).await;
    let mut expected = None;
    for done in 0.. {
        assert!(rig.kv.txn(vec![Op::DeleteTree(String::new())]).await.unwrap());
        for entry in serde_json::from_str::<Vec<Value>>(KV).unwrap() {
            let key = entry["key"].as_str().unwrap().strip_prefix("consul-terraform-sync/lab/");
            let value = BASE64_STANDARD.decode(entry["value"].as_str().unwrap()).unwrap();
            if let Some(key) = key {
                assert!(rig.kv.txn(vec![Op::Set(key.into(), value)]).await.unwrap());
            }
        }
        let mut left = done;
        while left > 0
            && let Some(step) = upgrade_transactions(&rig.kv).await
        {
            for ops in step.into_iter().take(left) {
                assert!(rig.kv.txn(ops).await.unwrap());
                left -= 1;
            }
        }
        let seen = visit().await;
        assert!(seen == *expected.get_or_insert(seen.clone()), "a reader, after {done}");
        // Two members that start together both go on from there.
        let (a, b) = (rig.local(&format!("a{done}")), rig.local(&format!("b{done}")));
        let (a, b) = tokio::join!(rig.join(a), rig.join(b));
        assert!(contents(&a).await == seen && contents(&b).await == seen, "after {done}");
        let keys = rig.keys("tasks/").await;
        assert!(
            keys.iter().all(|key| !key.contains("/vm") && !key.contains("/applied/")),
            "{keys:?}"
        );
        if left > 0 {
            assert!(done > 4, "the upgrade has only {done} transactions");
            return expect_whole(&seen);
        }
    }
}
