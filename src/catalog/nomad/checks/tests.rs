//! Probes and their budget against a model of Nomad, in virtual time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{from_value, json};
use tokio::time::{Instant, sleep, timeout};

use super::budget::{IN_FLIGHT, PER_SECOND, ROUTINE_PER_SECOND};
use super::declared::DeclaredServices;
use super::probe::{CheckSource, PAUSE, PAUSE_WITHOUT_CHECKS};
use super::verdict::CheckResults;
use super::*;
use crate::catalog::nomad::client::NomadError;
use crate::task::StringMap;

const SECOND: Duration = Duration::from_secs(1);

/// All allocations of a node are in one state: a check's status, or a word that the model knows.
#[derive(Default)]
struct ModelNomad {
    states: Mutex<BTreeMap<String, &'static str>>,
    latency: Duration,
    requests: Mutex<Vec<Instant>>,
    in_flight: Arc<()>,
}

impl ModelNomad {
    fn set(&self, node: &str, state: &'static str) {
        self.states.lock().unwrap().insert(node.into(), state);
    }

    async fn request(&self, allocation: &AllocationName) -> (&'static str, Arc<()>) {
        self.requests.lock().unwrap().push(Instant::now());
        let in_flight = self.in_flight.clone();
        assert!(Arc::strong_count(&in_flight) - 1 <= IN_FLIGHT);
        let state = self.states.lock().unwrap().get(&allocation.node).copied();
        sleep(self.latency).await;
        (state.unwrap_or("success"), in_flight)
    }

    /// The most requests in any second since the last call.
    fn peak(&self) -> u32 {
        let times = std::mem::take(&mut *self.requests.lock().unwrap());
        let within = |(n, at): (usize, &Instant)| times[n..].partition_point(|t| *t < *at + SECOND);
        times.iter().enumerate().map(within).max().unwrap_or(0).try_into().unwrap()
    }
}

#[async_trait]
impl CheckSource for ModelNomad {
    async fn results(&self, allocation: &AllocationName) -> Result<CheckResults, NomadError> {
        let (state, _in_flight) = self.request(allocation).await;
        match state {
            "hangs" => std::future::pending().await,
            "down" | "down, unchecked" => Err(NomadError::NotFound("No path to node".into())),
            "denied" => Err(NomadError::Denied { namespace: String::new() }),
            "not begun" | "unchecked" => Ok(CheckResults::new()),
            status => {
                let result = json!({ "Service": "web", "Check": "up", "Status": status });
                Ok(from_value(json!({ "id": result })).unwrap())
            }
        }
    }

    async fn declared(&self, allocation: &AllocationName) -> Result<DeclaredServices, NomadError> {
        let is_checked = !self.request(allocation).await.0.ends_with("unchecked");
        let service =
            json!({ "Name": "web", "Checks": is_checked.then(|| json!([{ "Name": "up" }])) });
        let job = json!({ "TaskGroups": [{ "Name": "g", "Services": [service] }] });
        Ok(from_value(json!({ "TaskGroup": "g", "Job": job })).unwrap())
    }
}

fn start(latency_ms: u64) -> (Arc<ModelNomad>, CheckedInstances) {
    let latency = Duration::from_millis(latency_ms);
    let nomad = Arc::new(ModelNomad { latency, ..ModelNomad::default() });
    (nomad.clone(), CheckedInstances::new(CheckProbes::new(nomad)))
}

fn on(node: &str, numbers: Range<usize>) -> Vec<Arc<Instance>> {
    let instance = |n| {
        let id = format!("{node}-{n}");
        let meta = StringMap::from([(ALLOCATION_ID.to_owned(), id.clone())]).into();
        Arc::new(Instance { id, name: "web".into(), node_id: node.into(), meta, ..<_>::default() })
    };
    numbers.map(instance).collect()
}

/// Each instance as `ID` if it passes, `ID: CHECKS` if it does not, and `ID?` if it is a gap.
async fn answer(checked: &mut CheckedInstances) -> Vec<String> {
    let (instances, gaps) = checked.answer().await;
    let instances = instances.iter().map(|one| match one.status {
        Health::Passing => one.id.clone(),
        _ => format!("{}: {}", one.id, one.failing_checks.join(", ")),
    });
    instances.chain(gaps.iter().map(|gap| format!("{}?", gap.key))).collect()
}

#[tokio::test(start_paused = true)]
async fn an_instance_passes_once_its_checks_have_and_no_fault_changes_its_health() {
    let (nomad, mut checked) = start(10);
    nomad.set("a", "not begun");
    checked.follow(on("a", 0..1), false);
    assert_eq!(answer(&mut checked).await, ["a-0: up (pending)"]);
    let quiet = ["down", "hangs", "denied", "pending"];
    for (state, expected) in [("success", "a-0"), ("failure", "a-0: up"), ("success", "a-0")] {
        nomad.set("a", state);
        timeout(PAUSE + SECOND, checked.changed()).await.unwrap();
        assert_eq!(answer(&mut checked).await, [expected]);
        for fault in quiet {
            nomad.set("a", fault);
            assert!(timeout(60 * SECOND, checked.changed()).await.is_err(), "{fault}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_that_an_update_adds_or_removes_is_noticed() {
    let (nomad, mut checked) = start(10);
    nomad.set("a", "unchecked");
    checked.follow(on("a", 0..1), false);
    assert_eq!(answer(&mut checked).await, ["a-0"]);
    for (state, expected) in [("pending", "a-0: up (pending)"), ("unchecked", "a-0")] {
        nomad.set("a", state);
        timeout(PAUSE_WITHOUT_CHECKS + SECOND, checked.changed()).await.unwrap();
        assert_eq!(answer(&mut checked).await, [expected]);
    }
    nomad.set("b", "not begun");
    checked.follow(on("b", 0..1), false);
    assert_eq!(answer(&mut checked).await, ["b-0: up (pending)"]);
    nomad.set("b", "unchecked");
    sleep(PAUSE + SECOND).await;
    assert_eq!(answer(&mut checked).await, ["b-0"]);
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_read_at_the_start_is_a_gap_and_a_later_arrival_is_not_healthy() {
    let (nomad, mut checked) = start(10);
    for (node, state) in [("a", "down"), ("b", "down, unchecked"), ("c", "denied")] {
        nomad.set(node, state);
    }
    checked.follow(["a", "b", "c", "d"].map(|node| on(node, 0..1)).concat(), false);
    assert_eq!(answer(&mut checked).await, ["b-0", "c-0", "d-0", "a-0?"]);
    checked.follow(on("a", 0..2), false);
    assert_eq!(answer(&mut checked).await, ["a-1: client:unreachable", "a-0?"]);
    nomad.set("a", "success");
    sleep(PAUSE + SECOND).await;
    assert_eq!(answer(&mut checked).await, ["a-0", "a-1"]);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_allocations_stay_within_the_budget_and_a_refresh_reads_each_again() {
    let (nomad, mut checked) = start(70);
    let all = Vec::from_iter((0..100).flat_map(|node| on(&node.to_string(), 0..20)));
    let mut other = CheckedInstances::new(checked.probes.clone());
    other.follow(all.clone(), false);
    checked.follow(all.clone(), false);
    assert!(timeout(11 * SECOND, checked.answer()).await.is_ok());
    assert!(nomad.peak() <= PER_SECOND);

    sleep(60 * SECOND).await;
    nomad.peak();
    sleep(60 * SECOND).await;
    assert_eq!(nomad.peak(), ROUTINE_PER_SECOND);

    (0..100).for_each(|node| nomad.set(&node.to_string(), "failure"));
    checked.follow(all, true);
    let (instances, _) = timeout(11 * SECOND, checked.answer()).await.unwrap();
    assert!(instances.iter().all(|one| one.status == Health::Critical));
    assert!(nomad.peak() <= PER_SECOND);

    drop((checked, other));
    sleep(60 * SECOND).await;
    assert_eq!(nomad.peak(), 0);
}

#[tokio::test(start_paused = true)]
async fn clients_that_hang_delay_an_answer_by_seconds_and_other_changes_not_at_all() {
    let (nomad, mut checked) = start(10);
    let all = [on("a", 0..1), on("x", 0..100), on("y", 0..100)].concat();
    ["x", "y"].iter().for_each(|node| nomad.set(node, "hangs"));
    for (state, expected) in [("success", "a-0"), ("failure", "a-0: up")] {
        nomad.set("a", state);
        checked.follow(all.clone(), true);
        assert_eq!(timeout(8 * SECOND, answer(&mut checked)).await.unwrap()[0], expected);
    }
    nomad.set("a", "success");
    timeout(PAUSE + 4 * SECOND, checked.changed()).await.unwrap();
    assert_eq!(timeout(SECOND, answer(&mut checked)).await.unwrap()[0], "a-0");

    ["x", "y"].iter().for_each(|node| nomad.set(node, "success"));
    sleep(4 * SECOND).await;
    checked.follow(all, true);
    assert_eq!(checked.answer().await.1, []);
}
