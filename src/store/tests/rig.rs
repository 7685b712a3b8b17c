//! A real Consul, stores on it, and things to put in them.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{ports, tools};
use crate::consul::kv::{Kv, Op};
use crate::store::{ApplyEnd, Created, PackedInputs, StateLeft, Store, StoreError, Switch};
use crate::task::{
    ApplyResult, Caller, Digest, Hold, InputDiff, Inputs, Outcome, Plan, Revision, RevisionContent,
    Run, StateSummary, TaskName, Trigger,
};

pub const OFF: Option<Switch> = Some(Switch { enabled: false, written: true });

pub struct Rig {
    pub kv: Kv,
    consul: Child,
    dir: tempfile::TempDir,
    _ports: [ports::Claim; 3],
}

impl Rig {
    pub async fn start() -> Self {
        let (dir, claims) = (tempfile::tempdir().unwrap(), [(); 3].map(|()| ports::claim()));
        let [http, serf, server] = claims.each_ref().map(|claim| claim.port);
        let path = dir.path().join("tfsync.hcl");
        let config = format!(
            "consul {{ address = \"127.0.0.1:{http}\" }}\n\
             high_availability {{ cluster {{ name = \"test\" }} }}"
        );
        std::fs::write(&path, config).unwrap();
        let kv = Kv::new(&crate::config::load(&[path]).unwrap().config.cluster.unwrap()).unwrap();
        let consul = Command::new(tools::CONSUL.path())
            .args(["agent", "-dev", "-bind=127.0.0.1", "-hcl=disable_update_check = true"])
            .arg(format!(
                "-hcl=ports {{ http = {http}, serf_lan = {serf}, server = {server}, \
                 dns = -1, serf_wan = -1, grpc = -1 }}"
            ))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let (rig, began) = (Self { kv, consul, dir, _ports: claims }, Instant::now());
        while let Err(error) = rig.kv.put("session/create", json!({})).await {
            assert!(began.elapsed() < Duration::from_secs(60), "{error}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        rig
    }

    pub fn stop(&mut self) {
        let _ = self.consul.kill();
        let _ = self.consul.wait();
    }

    pub fn dir(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn local(&self, name: &str) -> Store {
        Store::open(&self.dir(name)).unwrap()
    }

    pub async fn join(&self, local: Store) -> Store {
        Store::shared(self.kv.clone(), local).await.unwrap()
    }

    /// Takes the tasks and the machines from whoever has them.
    pub async fn own(&self, store: &Store, tasks: &[&str]) {
        let reply = self.kv.put("session/create", json!({})).await.unwrap();
        let session = reply.json::<Value>().unwrap()["ID"].as_str().unwrap().to_owned();
        for key in tasks.iter().map(|task| Kv::lock_key(task)).chain([Kv::MACHINES_LOCK.into()]) {
            let ops = vec![Op::Delete(key.clone()), Op::Lock(key, Vec::new(), session.clone())];
            assert!(self.kv.txn(ops).await.unwrap());
        }
        store.set_session(Some(session));
    }

    pub async fn keys(&self, prefix: &str) -> Vec<String> {
        self.kv.list(prefix).await.unwrap().into_iter().map(|entry| entry.key).collect()
    }

    pub async fn index(&self, prefix: &str) -> u64 {
        self.kv.watch(prefix, 0, Duration::ZERO).await.unwrap().0
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.stop();
    }
}

pub fn name(text: &str) -> TaskName {
    text.parse().unwrap()
}

pub fn digest(of: &str) -> Option<Digest> {
    Some(Digest::of(of))
}

pub fn created(block: Value) -> Option<Created> {
    Some(Created { time: Timestamp::now(), block })
}

pub fn run(outcome: Outcome) -> Run {
    let (id, now, inputs) = (Uuid::new_v4(), Timestamp::now(), InputDiff::default());
    Run {
        id,
        trigger: Trigger::Change,
        actor: None,
        start_time: now,
        end_time: now,
        outcome,
        inputs,
        entries: Vec::new(),
        module_change: None,
        unaccounted: Vec::new(),
    }
}

pub fn failed(error: &str) -> Run {
    run(Outcome::Failed { error: error.into() })
}

/// Records that an apply with the desired digest of `desired` has begun.
pub async fn begin(store: &Store, task: &TaskName, desired: &str) -> Result<(), StoreError> {
    let content = RevisionContent { desired: digest(desired), ..RevisionContent::default() };
    let (before, inputs) = (store.record(task).await?, PackedInputs::of(&Inputs::default()));
    let revision = Revision::new(content, Some(Caller::Tfsync), Timestamp::now());
    store.begin_revision(task, &before, revision, inputs, None).await
}

/// Records a whole apply. It leaves the one output `out`, and one resource that is named `value`.
pub async fn apply(store: &Store, task: &TaskName, desired: &str, value: &str, is_secret: bool) {
    begin(store, task, desired).await.unwrap();
    let sensitive = Vec::from_iter(is_secret.then_some("out"));
    let outputs = json!({ "values": { "out": value }, "sensitive": sensitive });
    let resources = Some(Vec::from_iter((!is_secret).then(|| value.to_owned())));
    let end = ApplyEnd {
        result: ApplyResult::Applied,
        state: StateLeft::Read(Some(
            StateSummary { lineage: "l".into(), serial: 2, resources, ..StateSummary::default() }
                .into(),
        )),
        definition: None,
        unaccounted: Vec::new(),
        marking: None,
        outputs: Some(serde_json::from_value(outputs).unwrap()),
    };
    store.complete_revision(task, end).await.unwrap();
    store.make_current(task).await.unwrap();
}

pub fn hold(text: &str) -> Option<Arc<Hold>> {
    let plan = Plan { text: text.into(), changes_present: true, ..Plan::default() };
    let (id, reason, since) = ("h1".into(), "too few".into(), Timestamp::now());
    Some(Arc::new(Hold {
        id,
        reason,
        since,
        plan,
        digest: Digest::of(text),
        rejected: false,
        state_fault: None,
    }))
}

/// Text that hardly compresses, of about this many bytes.
pub fn noise(seed: u64, bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..bytes / 3).map(|_| random.char('\u{800}'..'\u{d7ff}')).collect()
}
