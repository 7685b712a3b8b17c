//! Warns, once, of a named service that Consul does not have. A task takes it for a service with
//! no instances, which is right before a first deployment and wrong after a typing slip.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use serde::de::IgnoredAny;
use tokio::sync::Mutex;

use super::agent::Agent;
use crate::consul::{Request, Scope};

/// Keeps a configuration with many absent services from flooding the log.
const MAX_WARNINGS: usize = 100;

#[derive(Clone, Default)]
pub struct Absences(Arc<Mutex<KnownAbsences>>);

#[derive(Default)]
struct KnownAbsences {
    warned: HashSet<(Scope, String)>,
    listing: Option<ServiceNames>,
}

/// The last list of services. It serves every question that was asked before it was begun.
struct ServiceNames {
    scope: Scope,
    begun: Instant,
    names: BTreeMap<String, IgnoredAny>,
}

impl Absences {
    /// Warns if a service whose first answer was empty does not exist; a filter can also empty an
    /// answer. The warning is only advice, so a failure is left for the reader to report.
    pub async fn check(self, agent: Arc<Agent>, scope: Scope, service: String) -> Option<()> {
        let asked = Instant::now();
        let KnownAbsences { warned, listing } = &mut *self.0.lock().await;
        if warned.len() >= MAX_WARNINGS {
            return None;
        }
        if !listing.as_ref().is_some_and(|last| last.scope == scope && last.begun >= asked) {
            let begun = Instant::now();
            let reply = agent.read(Request::get("catalog/services").within(&scope)).await.ok()?;
            *listing =
                Some(ServiceNames { scope: scope.clone(), begun, names: reply.json().ok()? });
        }
        let names = listing.as_ref()?.names.keys();
        let exists = names.clone().any(|name| name.eq_ignore_ascii_case(&service));
        if !exists && warned.insert((scope.clone(), service.clone())) {
            tracing::warn!(
                service,
                datacenter = scope.datacenter,
                namespace = scope.namespace,
                did_you_mean = crate::words::nearest(&service, names.map(String::as_str)),
                "this service does not exist in Consul, so it has no instances"
            );
        }
        Some(())
    }
}
