//! Logs one line when something in a catalog starts to fail and one when it is over, however many
//! queries and retries it takes in between.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::publisher::ReadFailure;

/// What is failing in one catalog, and for how many queries.
pub(super) struct Outages {
    catalog: String,
    open: Mutex<HashMap<OutageCause, usize>>,
}

/// One query's share in them.
pub(super) struct Outage {
    outages: Arc<Outages>,
    cause: Option<OutageCause>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum OutageCause {
    Catalog,
    Query(String),
}

impl Outages {
    pub fn new(catalog: &str) -> Arc<Self> {
        Arc::new(Self { catalog: catalog.to_owned(), open: Mutex::default() })
    }

    /// Returns whether this is the first query with that cause.
    fn enter(&self, cause: &OutageCause) -> bool {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let queries = open.entry(cause.clone()).or_default();
        *queries += 1;
        *queries == 1
    }

    /// Returns whether this was the last query with that cause.
    fn leave(&self, cause: &OutageCause) -> bool {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let queries = open.remove(cause).unwrap_or_default();
        if queries > 1 {
            open.insert(cause.clone(), queries - 1);
        }
        queries == 1
    }
}

impl Outage {
    pub fn new(outages: Arc<Outages>) -> Self {
        Self { outages, cause: None }
    }

    pub fn set(&mut self, failure: Option<&ReadFailure>) {
        let cause = match failure {
            Some(ReadFailure::Catalog(_)) => Some(OutageCause::Catalog),
            Some(ReadFailure::Query(reason)) => Some(OutageCause::Query(reason.clone())),
            Some(ReadFailure::Part(_)) | None => None,
        };
        if cause == self.cause {
            return;
        }
        let catalog = self.outages.catalog.as_str();
        match self.cause.take().filter(|old| self.outages.leave(old)) {
            Some(OutageCause::Catalog) => tracing::info!(catalog, "the catalog is back"),
            Some(OutageCause::Query(was)) if failure.is_none() => {
                tracing::info!(catalog, was, "the catalog answers the query again");
            }
            _ => {}
        }
        let reason = failure.map(ReadFailure::reason);
        match cause.as_ref().filter(|new| self.outages.enter(new)) {
            Some(OutageCause::Catalog) => {
                tracing::warn!(catalog, reason, "the catalog is lost; keeping its last answers");
            }
            Some(OutageCause::Query(_)) => {
                tracing::warn!(catalog, reason, "a query failed; keeping its last answer");
            }
            None => {}
        }
        self.cause = cause;
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        if let Some(cause) = &self.cause {
            self.outages.leave(cause);
        }
    }
}
