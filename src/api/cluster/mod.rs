//! Lets any member of a cluster answer any request.
//!
//! Only a task's owner knows its status, and only their keeper knows the machines. `forward` takes
//! a request there, and `gather` and `relay` merge the owners' lists and events. A request makes
//! one hop at most. What a member says of a task without its owner's word is marked stale.

mod forward;
mod gather;
mod members;
mod peers;
mod relay;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::forward::{to_keeper, to_owner};
pub use self::gather::Reports;
pub use self::members::{__path_show, Membership, show};
use self::peers::{FORWARDED, Peers};
pub use self::relay::{News, Relay};
use crate::cluster::{Member, View};
use crate::config::ApiConfig;
use crate::engine::daemon::TaskStatus;
use crate::task::Stale;

/// How long a read waits for another member's answer.
const READ_PATIENCE: Duration = Duration::from_secs(3);
/// A member that stops ends its session before its last replies are out.
const LAST_WORDS: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Cluster {
    views: watch::Receiver<Arc<View>>,
    peers: Peers,
    /// This member's API is closing.
    closing: CancellationToken,
}

/// Which tasks an answer covers.
pub enum Scope {
    /// There is no cluster.
    Alone,
    /// Only those that this member owns, because another member asks.
    Own(Cluster),
    All(Cluster),
}

/// What a cluster adds to a task's status.
#[derive(Clone, Default)]
pub struct Standing {
    pub owner: Option<String>,
    /// Why the status is not the owner's word.
    pub doubt: Option<Stale>,
}

/// An extension of a read that is answered here, because its task's owner did not.
#[derive(Clone)]
pub struct Unheard(pub Stale);

impl Cluster {
    pub fn new(
        views: watch::Receiver<Arc<View>>,
        config: &ApiConfig,
        closing: CancellationToken,
    ) -> Self {
        Self { views, peers: Peers::new(config), closing }
    }

    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }

    /// Ends once there is no more reason to expect an answer from the member.
    async fn loses(&self, id: &str) {
        let mut views = self.views.clone();
        _ = views.wait_for(|view| others(view).all(|member| member.id != id)).await;
        tokio::time::sleep(LAST_WORDS).await;
    }
}

impl<S: Sync> FromRequestParts<S> for Scope {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(match parts.extensions.get::<Option<Cluster>>().cloned().flatten() {
            None => Self::Alone,
            Some(cluster) if parts.headers.contains_key(FORWARDED) => Self::Own(cluster),
            Some(cluster) => Self::All(cluster),
        })
    }
}

impl Scope {
    pub fn view(&self) -> Option<Arc<View>> {
        match self {
            Self::Alone => None,
            Self::Own(cluster) | Self::All(cluster) => Some(cluster.view()),
        }
    }

    /// Of a status that this member gives by itself.
    pub fn standing(&self, status: &TaskStatus, unheard: Option<Unheard>) -> Standing {
        let Some(view) = self.view() else { return Standing::default() };
        let mut standing = Standing::of(&view, status, None);
        standing.doubt = standing.doubt.map(|own| unheard.map_or(own, |Unheard(why)| why));
        standing
    }
}

impl Standing {
    /// `failure` is what came of asking the owner.
    fn of(view: &View, status: &TaskStatus, failure: Option<&String>) -> Self {
        if speaks_for(view, status) {
            return Self { owner: Some(view.me.clone()), doubt: None };
        }
        let owner = view.owners.get(status.task.name.as_str());
        let reason = failure.cloned().unwrap_or_else(|| absence(view, owner, "the task"));
        let doubt = Some(Stale { since: Timestamp::now(), reason });
        Self { owner: owner.cloned(), doubt }
    }
}

/// Whether this member's status of the task is the true one.
fn speaks_for(view: &View, status: &TaskStatus) -> bool {
    status.is_own && view.trouble.is_none()
}

/// The members that can be asked. One that is out of the cluster asks none, since it would not
/// learn when to stop waiting.
fn others(view: &View) -> impl Iterator<Item = &Member> {
    view.members.iter().filter(|member| member.id != view.me && view.trouble.is_none())
}

/// Why nobody speaks for `what`, whose lock `owner` holds.
fn absence(view: &View, owner: Option<&String>, what: &str) -> String {
    match (&view.trouble, owner) {
        (Some(trouble), _) => format!("member '{}' is out of the cluster: {trouble}", view.me),
        (None, Some(owner)) => format!("member '{owner}' is taking up or handing over {what}"),
        (None, None) => format!("no member of the cluster owns {what}"),
    }
}
