//! What the API has of the cluster: this member's view of it, and a client for the other members.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::peers::Peers;
use crate::cluster::{ClusterView, Member};
use crate::config::Config;

/// How long a read waits for another member's answer.
pub const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a member that has left may still answer. It ends its session before its last replies.
const GRACE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct ClusterLink {
    pub(super) views: watch::Receiver<Arc<ClusterView>>,
    pub(super) peers: Peers,
    /// Cancelled when this member's API closes.
    pub(super) closing: CancellationToken,
}

impl ClusterLink {
    pub fn new(
        views: watch::Receiver<Arc<ClusterView>>,
        configs: watch::Receiver<Arc<Config>>,
        closing: CancellationToken,
    ) -> Self {
        let peers = Peers::new(configs, views.borrow().key.clone());
        Self { views, peers, closing }
    }

    pub fn view(&self) -> Arc<ClusterView> {
        self.views.borrow().clone()
    }

    /// Returns when the member has left the cluster and the grace period is over.
    pub(super) async fn loses(&self, id: &str) {
        let mut views = self.views.clone();
        _ = views.wait_for(|view| others(view).all(|member| member.id != id)).await;
        tokio::time::sleep(GRACE_PERIOD).await;
    }
}

/// The members that can be asked. A member that is out of the cluster asks none, since it would not
/// learn when to stop waiting.
pub fn others(view: &ClusterView) -> impl Iterator<Item = &Member> {
    view.members.iter().filter(|member| member.id != view.me && view.trouble.is_none())
}

/// Why no member can answer for `what`, whose lock `owner` holds.
pub fn absence(view: &ClusterView, owner: Option<&String>, what: &str) -> String {
    match (&view.trouble, owner) {
        (Some(trouble), _) => format!("member '{}' is out of the cluster: {trouble}", view.me),
        (None, Some(owner)) => format!("member '{owner}' is taking up or handing over {what}"),
        (None, None) => format!("no member of the cluster owns {what}"),
    }
}
