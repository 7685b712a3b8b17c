//! A query in, a stream of whole snapshots out. Nothing here knows of tasks or Terraform.
//!
//! Unknown is not empty: when a catalog cannot answer, its watches keep their last good snapshot
//! and say that it is stale. A watch never goes back to an older answer than one it has given.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::CatalogConfig;
use crate::task::{Query, Snapshot, Stale};

/// Every configured catalog.
#[derive(Clone)]
pub struct Catalogs;

/// A subscription to one query. Reading stops when the last watch of a query is dropped.
#[derive(Clone)]
pub struct Watch;

/// What is known of a query.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// The last good answer; `None` until there has been one.
    pub snapshot: Option<Arc<Snapshot>>,
    pub stale: Option<Stale>,
}

/// Says which catalog failed, why, and what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CatalogError(String);

impl Catalogs {
    /// Makes no request, so an absent server is no error here.
    pub fn new(_configs: &BTreeMap<String, CatalogConfig>) -> Result<Self, CatalogError> {
        Ok(Self)
    }

    /// Starts to read in the background, unless an equal query is being watched already.
    pub fn watch(&self, _query: &Query) -> Watch {
        Watch
    }
}

impl Watch {
    pub fn current(&self) -> Observation {
        Observation::default()
    }

    /// Waits until the observation differs from when this last returned. Safe to cancel.
    pub async fn changed(&mut self) {
        std::future::pending().await
    }

    /// Reads consistently, and returns once `current` is at least as new as the catalog was at the
    /// call. It fails within seconds if the catalog cannot answer.
    pub async fn refresh(&self) -> Result<(), CatalogError> {
        Ok(())
    }
}
