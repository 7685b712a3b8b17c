//! Which tasks an answer covers, and whether this member's status of a task is the owner's.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use jiff::Timestamp;

use super::link::{ClusterLink, absence};
use super::peers::FORWARDED;
use crate::api::task_status::OwnerInfo;
use crate::cluster::ClusterView;
use crate::engine::daemon::TaskStatus;
use crate::task::Stale;

pub enum TaskScope {
    /// There is no cluster.
    Alone,
    /// Only the tasks that this member owns, because another member asks.
    Own(ClusterLink),
    All(ClusterLink),
}

/// An extension of a read that is answered here, because the task's owner did not answer it.
#[derive(Clone)]
pub struct OwnerUnreachable(pub Stale);

impl<S: Sync> FromRequestParts<S> for TaskScope {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(match parts.extensions.get::<Option<ClusterLink>>().cloned().flatten() {
            None => Self::Alone,
            Some(cluster) if parts.headers.contains_key(FORWARDED) => Self::Own(cluster),
            Some(cluster) => Self::All(cluster),
        })
    }
}

impl TaskScope {
    pub fn view(&self) -> Option<Arc<ClusterView>> {
        match self {
            Self::Alone => None,
            Self::Own(cluster) | Self::All(cluster) => Some(cluster.view()),
        }
    }

    /// For a status that this member gives from its own knowledge.
    pub fn owner_info(&self, status: &TaskStatus, failure: Option<OwnerUnreachable>) -> OwnerInfo {
        let Some(view) = self.view() else { return OwnerInfo::default() };
        let mut info = owner_info(&view, status, None);
        info.stale = info.stale.map(|own| failure.map_or(own, |OwnerUnreachable(why)| why));
        info
    }
}

/// `failure` is the error that came of asking the owner.
pub fn owner_info(view: &ClusterView, status: &TaskStatus, failure: Option<&String>) -> OwnerInfo {
    if is_authoritative(view, status) {
        return OwnerInfo { id: Some(view.me.clone()), stale: None };
    }
    let owner = view.owners.get(status.task.name.as_str());
    if status.orphan.is_some() && owner.is_none_or(|owner| *owner == view.me) {
        return OwnerInfo::default();
    }
    let reason = failure.cloned().unwrap_or_else(|| absence(view, owner, "the task"));
    OwnerInfo { id: owner.cloned(), stale: Some(Stale { since: Timestamp::now(), reason }) }
}

/// Whether this member's status of the task is the true one.
pub fn is_authoritative(view: &ClusterView, status: &TaskStatus) -> bool {
    status.is_own && view.trouble.is_none()
}
