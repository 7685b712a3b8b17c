//! Decides who tells of a catalog's outage. Every member of a cluster sees it, and one message is enough.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;

use crate::cluster::ClusterView;
use crate::store::{OutageTeller, Store, StoreError};
use crate::task::Stale;

/// A shorter outage is not told. Each member waits this much longer than the one before it.
const PATIENCE: Duration = Duration::from_secs(3);
/// How much earlier another member may have noticed the same outage.
const HEAD_START: SignedDuration = SignedDuration::from_secs(60);

pub struct OutageClaims {
    cluster: Option<watch::Receiver<Arc<ClusterView>>>,
    /// For each catalog whose outage has been decided on: whether this process tells of it.
    decided: HashMap<String, bool>,
}

impl OutageClaims {
    pub fn new(cluster: Option<watch::Receiver<Arc<ClusterView>>>) -> Self {
        Self { cluster, decided: HashMap::new() }
    }

    pub async fn is_ours_to_tell(
        &mut self,
        catalog: &str,
        stale: Option<&Stale>,
        store: &Store,
    ) -> bool {
        let Some(Stale { since, .. }) = stale else {
            self.decided.remove(catalog);
            return false;
        };
        if let Some(is_ours) = self.decided.get(catalog) {
            return *is_ours;
        }
        let view = self.cluster.as_ref().map(|it| it.borrow().clone());
        let rank = view
            .as_ref()
            .and_then(|view| view.members.iter().position(|it| it.id == view.me))
            .unwrap_or(0);
        if Timestamp::now().duration_since(*since).unsigned_abs() < PATIENCE * (rank as u32 + 1) {
            return false;
        }
        let is_ours = match view {
            // If the store is down too, all members agree that it falls to the longest-standing.
            Some(view) => tokio::time::timeout(PATIENCE, claim(catalog, *since, &view.me, store))
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or(rank == 0),
            None => true,
        };
        *self.decided.entry(catalog.to_owned()).or_insert(is_ours)
    }
}

async fn claim(
    catalog: &str,
    since: Timestamp,
    me: &str,
    store: &Store,
) -> Result<bool, StoreError> {
    let is_anothers =
        |it: OutageTeller| it.member != me && since.duration_since(it.time) < HEAD_START;
    if store.outage_teller(catalog).await?.is_some_and(is_anothers) {
        return Ok(false);
    }
    store
        .set_outage_teller(catalog, &OutageTeller { member: me.to_owned(), time: Timestamp::now() })
        .await?;
    Ok(true)
}
