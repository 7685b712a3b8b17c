//! Warns, once, of a named service that Consul does not have. A task takes it for a service with
//! no instances, which is right before a first deployment and wrong after a typing slip.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use serde::de::IgnoredAny;
use tokio::sync::Mutex;

use super::agent::Agent;
use crate::consul::{Request, Scope};

/// More would tell nobody anything new.
const MAX_WARNINGS: usize = 100;
/// The least similarity, from 0 to 1, of a name that is worth suggesting.
const LIKENESS: f64 = 0.6;

#[derive(Clone, Default)]
pub struct Absences(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    warned: HashSet<(Scope, String)>,
    listing: Option<Listing>,
}

/// The last list of services. It serves every question that was asked before it was begun.
struct Listing {
    scope: Scope,
    begun: Instant,
    names: BTreeMap<String, IgnoredAny>,
}

impl Absences {
    /// For a service whose first answer was empty, as a filter can make it too. It is only advice,
    /// so it runs beside the reader and a failure is left for the reader to report.
    pub async fn check(self, agent: Arc<Agent>, scope: Scope, service: String) -> Option<()> {
        let asked = Instant::now();
        let State { warned, listing } = &mut *self.0.lock().await;
        if warned.len() >= MAX_WARNINGS {
            return None;
        }
        if !listing.as_ref().is_some_and(|last| last.scope == scope && last.begun >= asked) {
            let begun = Instant::now();
            let reply = agent.read(Request::get("catalog/services").within(&scope)).await.ok()?;
            *listing = Some(Listing { scope: scope.clone(), begun, names: reply.json().ok()? });
        }
        let names = listing.as_ref()?.names.keys();
        let exists = names.clone().any(|name| name.eq_ignore_ascii_case(&service));
        if !exists && warned.insert((scope.clone(), service.clone())) {
            tracing::warn!(
                service,
                datacenter = scope.datacenter,
                namespace = scope.namespace,
                did_you_mean = nearest(&service, names),
                "this service does not exist in Consul, so it has no instances"
            );
        }
        Some(())
    }
}

fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a String>) -> Option<&'a str> {
    let scored = names.map(|name| (strsim::normalized_damerau_levenshtein(wanted, name), name));
    let (likeness, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness >= LIKENESS).then_some(name)
}
