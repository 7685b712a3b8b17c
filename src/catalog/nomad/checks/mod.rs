//! Gives a query's instances their health.
//!
//! Nomad's servers list every registration, and only the client that runs a check has its result.
//! That cannot be waited for, so a `probe` polls each allocation, within the `budget`, and comes to
//! a `verdict` on each of its registrations.

mod budget;
mod declared;
mod probe;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;

pub use self::probe::CheckProbes;
use self::probe::{AllocationName, AllocationProbe, ProbeFindings};
use self::verdict::Registered;
use super::listing::ALLOCATION_ID;
use crate::task::{Health, Instance, Skipped};

const UNKNOWN: &str =
    "the results of its checks cannot be read; see that its Nomad client is up and connected";

/// One query's instances, with the probes of their allocations.
pub struct CheckedInstances {
    probes: Arc<CheckProbes>,
    instances: Vec<Arc<Instance>>,
    /// By the allocation's id.
    held: HashMap<String, HeldProbe>,
    has_answered: bool,
}

struct HeldProbe {
    probe: Arc<AllocationProbe>,
    findings: watch::Receiver<ProbeFindings>,
    /// The poll that the next answer waits for.
    awaited: u64,
    /// It was there at the first answer, so an earlier tfsync may have applied its instances.
    is_inherited: bool,
}

impl CheckedInstances {
    pub fn new(probes: Arc<CheckProbes>) -> Self {
        Self { probes, instances: Vec::new(), held: HashMap::new(), has_answered: false }
    }

    /// Replaces the instances. With `afresh`, the next answer has only results from after this call.
    pub fn follow(&mut self, instances: Vec<Arc<Instance>>, afresh: bool) {
        if !afresh && instances == self.instances {
            return;
        }
        let mut by_allocation = HashMap::<_, Vec<_>>::new();
        for one in &instances {
            let (namespace, node) = (one.namespace.clone(), one.node_id.clone());
            let name = AllocationName { id: allocation(one).to_owned(), namespace, node };
            let registered = Registered { id: one.id.clone(), service: one.name.clone() };
            by_allocation.entry(name).or_default().push(registered);
        }
        let mut before = std::mem::take(&mut self.held);
        for (name, registered) in by_allocation {
            let mut held = before.remove(&name.id).unwrap_or_else(|| {
                let probe = self.probes.of(&name);
                let (findings, is_inherited) = (probe.findings(), !self.has_answered);
                HeldProbe { probe, findings, awaited: 0, is_inherited }
            });
            let is_judged =
                registered.iter().all(|one| held.findings.borrow().verdicts.contains_key(&one.id));
            let poll = held.probe.ask(registered, afresh);
            if afresh || !is_judged {
                held.awaited = poll;
            }
            self.held.insert(name.id, held);
        }
        self.instances = instances;
    }

    /// Waits until the answer may differ from the last. Safe to cancel.
    pub async fn changed(&self) {
        let changes = self.held.values().map(|held| {
            let mut findings = held.findings.clone();
            async move { findings.changed().await }
        });
        // A probe ends only at shutdown, since it is held here.
        if !matches!(FuturesUnordered::from_iter(changes).next().await, Some(Ok(()))) {
            std::future::pending().await
        }
    }

    /// The instances with their health, and a gap for each that must stay as it was last applied.
    /// It waits until each has been polled for, with or without success. Safe to cancel.
    pub async fn answer(&mut self) -> (Vec<Arc<Instance>>, Vec<Skipped>) {
        for HeldProbe { findings, awaited, .. } in self.held.values_mut() {
            // This also marks the findings as seen.
            let _ = findings.wait_for(|findings| findings.answers >= *awaited).await;
        }
        self.has_answered = true;
        let (mut instances, mut gaps) = (Vec::new(), Vec::new());
        for one in &self.instances {
            let Some(held) = self.held.get(allocation(one)) else { continue };
            let critical = |failing_checks| {
                Arc::new(Instance { status: Health::Critical, failing_checks, ..(**one).clone() })
            };
            match held.findings.borrow().verdicts.get(&one.id) {
                Some(failing) if failing.is_empty() => instances.push(one.clone()),
                Some(failing) => instances.push(critical(failing.clone())),
                None if held.is_inherited => gaps.push(Skipped {
                    key: one.key(),
                    ..Skipped::service(&one.name, &one.namespace, "status", UNKNOWN)
                }),
                None => instances
                    .push(critical(["client:unreachable".to_owned()].into_iter().collect())),
            }
        }
        gaps.sort();
        (instances, gaps)
    }
}

fn allocation(instance: &Instance) -> &str {
    instance.meta.get(ALLOCATION_ID).unwrap_or_default()
}
