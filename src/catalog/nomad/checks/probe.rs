//! Polls the checks of each allocation that some query has, once for all those queries.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::budget::{CheckBudget, ClientShare};
use super::declared::DeclaredServices;
use super::verdict::{CheckEvidence, CheckResults, FailingChecks, Registered};
use crate::catalog::nomad::client::{NomadClient, NomadError};
use crate::catalog::publisher::ReadFailure;
use crate::catalog::weak_cache::WeakCache;

pub const PAUSE: Duration = Duration::from_secs(2);
/// An allocation without checks is polled too: an update can add one, and leave its registrations
/// as they are.
pub const PAUSE_WITHOUT_CHECKS: Duration = Duration::from_secs(10);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

/// Nomad, or a model of it.
#[async_trait]
pub trait CheckSource: Send + Sync {
    /// Asks the allocation's client.
    async fn results(&self, allocation: &AllocationName) -> Result<CheckResults, NomadError>;
    /// Asks the servers.
    async fn declared(&self, allocation: &AllocationName) -> Result<DeclaredServices, NomadError>;
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AllocationName {
    pub id: String,
    pub namespace: String,
    pub node: String,
}

/// The probes of one catalog.
pub struct CheckProbes {
    source: Arc<dyn CheckSource>,
    budget: CheckBudget,
    clients: WeakCache<String, ProbedClient>,
    warned_of_token: Once,
    warned_of_failure: Mutex<Option<Instant>>,
}

struct ProbedClient {
    share: ClientShare,
    probes: WeakCache<String, AllocationProbe>,
}

/// Polls one allocation until it is dropped.
pub struct AllocationProbe {
    demand: watch::Sender<ProbeDemand>,
    findings: watch::Receiver<ProbeFindings>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct ProbeDemand {
    /// How often a poll has been asked for.
    asked: u64,
    registered: BTreeSet<Registered>,
}

#[derive(Default)]
pub struct ProbeFindings {
    /// `ProbeDemand::asked` when the last poll began.
    pub answers: u64,
    /// By registration. One that could never be judged is missing.
    pub verdicts: BTreeMap<String, FailingChecks>,
}

#[async_trait]
impl CheckSource for NomadClient {
    async fn results(&self, allocation: &AllocationName) -> Result<CheckResults, NomadError> {
        let path = ["client", "allocation", &allocation.id, "checks"];
        self.get(&path, &allocation.namespace).await.map(Option::unwrap_or_default)
    }

    async fn declared(&self, allocation: &AllocationName) -> Result<DeclaredServices, NomadError> {
        self.get(&["allocation", &allocation.id], &allocation.namespace).await
    }
}

impl CheckProbes {
    pub fn new(source: Arc<dyn CheckSource>) -> Arc<Self> {
        Arc::new(Self {
            source,
            budget: CheckBudget::new(),
            clients: WeakCache::default(),
            warned_of_token: Once::new(),
            warned_of_failure: Mutex::default(),
        })
    }

    pub fn of(self: &Arc<Self>, allocation: &AllocationName) -> Arc<AllocationProbe> {
        let client = self.clients.get_or_start(allocation.node.clone(), |_| ProbedClient {
            share: ClientShare::new(),
            probes: WeakCache::default(),
        });
        client.probes.get_or_start(allocation.id.clone(), |_| {
            let (demand, demands) = watch::channel(ProbeDemand::default());
            let (found, findings) = watch::channel(ProbeFindings::default());
            let task = self.clone().poll(client.clone(), allocation.clone(), demands, found);
            AllocationProbe { demand, findings, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
        })
    }

    async fn poll(
        self: Arc<Self>,
        client: Arc<ProbedClient>,
        allocation: AllocationName,
        mut demands: watch::Receiver<ProbeDemand>,
        findings: watch::Sender<ProbeFindings>,
    ) {
        let (mut evidence, mut pause) = (CheckEvidence::default(), PAUSE);
        loop {
            tokio::select! {
                biased;
                Ok(()) = demands.changed() => {}
                () = async { sleep(pause).await; self.budget.routine_turn().await } => {}
            }
            let turn = self.budget.client_turn(&client.share).await;
            // Taken this late, one poll answers all who asked while it waited for its turn.
            let ProbeDemand { asked, registered } = demands.borrow_and_update().clone();
            evidence.register(registered.clone());
            let results = match turn {
                Some(turn) => Some(turn.send(self.source.results(&allocation)).await),
                None => None,
            };
            let heard = results.map(|results| results.map(|results| evidence.hear(results)));
            let mut is_denied = heard.is_some_and(|heard| self.is_denied(&allocation, heard));
            if !is_denied && evidence.lacks_declaration() {
                let _turn = self.budget.turn().await;
                let declared = self.source.declared(&allocation).await;
                is_denied = self.is_denied(&allocation, declared.map(|it| evidence.declare(it)));
            }

            findings.send_if_modified(|findings| {
                let mut verdicts = findings.verdicts.clone();
                verdicts.extend(evidence.verdicts().map(|(id, verdict)| (id.clone(), verdict)));
                // A token that can list services but not read checks must still have a pool. What
                // is known stays, since a deleted token is refused here before the listing is.
                for Registered { id, .. } in registered.iter().filter(|_| is_denied) {
                    verdicts.entry(id.clone()).or_default();
                }
                let is_news = (findings.answers, &findings.verdicts) != (asked, &verdicts);
                *findings = ProbeFindings { answers: asked, verdicts };
                is_news
            });
            let verdicts = &findings.borrow().verdicts;
            let passing = verdicts.values().filter(|failing| failing.is_empty()).count();
            let has_checks = evidence.has_results() || passing < registered.len();
            pause = if has_checks { PAUSE } else { PAUSE_WITHOUT_CHECKS };
        }
    }

    /// Logs any failure, but not for each of a thousand allocations.
    fn is_denied(&self, allocation: &AllocationName, outcome: Result<(), NomadError>) -> bool {
        let AllocationName { id, namespace, node } = allocation;
        let failure = match outcome {
            Ok(()) => return false,
            Err(NomadError::Denied { .. }) => {
                self.warned_of_token.call_once(|| {
                    tracing::warn!(
                        namespace,
                        "the Nomad token may not read checks, so instances that fail them stay \
                         in the pool; grant it read-job"
                    );
                });
                return true;
            }
            Err(error) => ReadFailure::from(error),
        };
        let mut warned = self.warned_of_failure.lock().unwrap_or_else(PoisonError::into_inner);
        if warned.is_none_or(|at| at.elapsed() >= BETWEEN_WARNINGS) {
            *warned = Some(Instant::now());
            tracing::warn!(
                allocation = id,
                node,
                reason = failure.reason(),
                "cannot read checks from Nomad; their instances keep the health that they had"
            );
        }
        false
    }
}

impl AllocationProbe {
    /// Gives the number that `ProbeFindings::answers` has once these registrations were polled for:
    /// after this call if `afresh`, and otherwise at any time.
    pub fn ask(&self, registered: Vec<Registered>, afresh: bool) -> u64 {
        let mut asked = 0;
        self.demand.send_if_modified(|demand| {
            let known = demand.registered.len();
            demand.registered.extend(registered);
            let is_due = afresh || demand.registered.len() > known;
            demand.asked += u64::from(is_due);
            asked = demand.asked;
            is_due
        });
        asked
    }

    pub fn findings(&self) -> watch::Receiver<ProbeFindings> {
        self.findings.clone()
    }
}
