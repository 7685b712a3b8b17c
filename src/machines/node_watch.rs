//! A set's watches on its catalog.
//!
//! What runs on the nodes is costly to follow and takes a wide token. A set with `empty_ttl` needs
//! it always; any other asks only while it has machines to choose from, and can do without.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::reconcile::NodeIndex;
use crate::catalog::{CatalogError, Catalogs, Watch};
use crate::task::{Data, Lookup, Query, Snapshot, Stale};

#[derive(Clone)]
pub struct NodeWatch {
    catalogs: Catalogs,
    lookup: Lookup,
    wake: Arc<Notify>,
    needs_occupancy: bool,
    nodes: WakingWatch,
    occupied: Option<WakingWatch>,
}

#[derive(Clone)]
struct WakingWatch {
    watch: Watch,
    _forwarder: Arc<AbortOnDropHandle<()>>,
}

/// What the catalog says now.
pub struct NodeSnapshot {
    nodes: Arc<Snapshot>,
    occupied: Option<Arc<Snapshot>>,
}

impl NodeWatch {
    pub fn open(
        lookup: &Lookup,
        needs_occupancy: bool,
        catalogs: &Catalogs,
        wake: &Arc<Notify>,
    ) -> Self {
        Self {
            nodes: WakingWatch::open(&lookup.nodes, catalogs, wake),
            occupied: needs_occupancy.then(|| WakingWatch::open(&lookup.occupied, catalogs, wake)),
            catalogs: catalogs.clone(),
            lookup: lookup.clone(),
            wake: wake.clone(),
            needs_occupancy,
        }
    }

    pub fn want_occupancy(&mut self, is_wanted: bool) {
        let open = || WakingWatch::open(&self.lookup.occupied, &self.catalogs, &self.wake);
        let occupied = self.occupied.take();
        self.occupied = (is_wanted || self.needs_occupancy).then(|| occupied.unwrap_or_else(open));
    }

    /// `None` unless all that is needed has answered, and is not stale.
    pub fn snapshot(&self) -> Option<NodeSnapshot> {
        let occupied = self.occupied.as_ref().and_then(WakingWatch::fresh);
        let is_whole = occupied.is_some() || !self.needs_occupancy;
        self.nodes.fresh().filter(|_| is_whole).map(|nodes| NodeSnapshot { nodes, occupied })
    }

    pub fn stale(&self) -> Option<Stale> {
        let needed = self.occupied.iter().filter(|_| self.needs_occupancy);
        [&self.nodes].into_iter().chain(needed).find_map(|feed| feed.watch.current().stale)
    }

    /// Why the catalog may be hiding the node of this name, or with `None` a node of any name.
    pub async fn why_hidden(&self, node: Option<&str>) -> Result<Option<String>, CatalogError> {
        self.catalogs.why_node_may_be_hidden(&self.lookup.nodes, node).await
    }

    /// Returns once `snapshot` is at least as new as the catalog was at the call.
    pub async fn refresh(&self) -> Result<(), CatalogError> {
        let occupied = async { self.occupied.as_ref()?.watch.refresh().await.err() };
        let (nodes, failure) = tokio::join!(self.nodes.watch.refresh(), occupied);
        failure.filter(|_| self.needs_occupancy).map_or(nodes, Err)
    }
}

impl WakingWatch {
    fn open(query: &Query, catalogs: &Catalogs, wake: &Arc<Notify>) -> Self {
        let watch = catalogs.watch(query);
        let (mut news, wake) = (watch.clone(), wake.clone());
        let forwarder = tokio::spawn(async move {
            loop {
                news.changed().await;
                wake.notify_one();
            }
        });
        Self { watch, _forwarder: Arc::new(AbortOnDropHandle::new(forwarder)) }
    }

    fn fresh(&self) -> Option<Arc<Snapshot>> {
        let seen = self.watch.current();
        seen.snapshot.filter(|_| seen.stale.is_none())
    }
}

impl NodeSnapshot {
    pub fn nodes(&self) -> Option<NodeIndex<'_>> {
        let Data::Nodes(nodes) = self.nodes.data() else { return None };
        let occupied = match self.occupied.as_deref().map(Snapshot::data) {
            Some(Data::Occupied(names)) => Some(names),
            _ => None,
        };
        Some(NodeIndex::new(nodes.values().map(|node| &**node), occupied))
    }
}
