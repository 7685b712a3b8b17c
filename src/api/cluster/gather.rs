//! Lists of statuses, in which each status comes from its task's owner.

use std::borrow::BorrowMut;
use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::link::{ClusterLink, READ_TIMEOUT, others};
use super::peers::{MAX_ANSWER, PeerError};
use super::scope::{TaskScope, is_authoritative, owner_info};
use crate::api::children;
use crate::api::guard::Principal;
use crate::api::task_status::{OwnerInfo, Status};
use crate::cluster::Member;
use crate::engine::daemon::TaskStatus;
use crate::net;
use crate::task::TaskName;

/// By member id: the statuses of the tasks that it owns, or why it gives none.
pub type Reports<T> = BTreeMap<String, Result<BTreeMap<TaskName, T>, String>>;

impl TaskScope {
    /// Asks all other members at once for the map of statuses at `path`.
    pub async fn gather(&self, path: &str) -> Reports<Status> {
        self.ask_others(path.to_owned(), None).await
    }

    /// By member id: its answer to a `GET` about its own tasks, or why it gives none.
    pub async fn ask_others<T: DeserializeOwned>(
        &self,
        path: String,
        principal: Option<&Principal>,
    ) -> BTreeMap<String, Result<T, String>> {
        let Self::All(cluster) = self else { return BTreeMap::new() };
        let (view, path) = (cluster.view(), &path);
        let reports = others(&view).map(|member| async move {
            let report = timeout(READ_TIMEOUT, report(cluster, member, path, principal)).await;
            let report = report.unwrap_or_else(|_| Err(PeerError::late(member)));
            (member.id.clone(), report.map_err(|failure| failure.to_string()))
        });
        join_all(reports).await.into_iter().collect()
    }

    /// Each task's status from its owner's report, or else from `describe`. They are in the order
    /// of `local`, and tasks that only other members know come last.
    pub fn merge<T: Clone + BorrowMut<Status>>(
        &self,
        local: Vec<TaskStatus>,
        reports: &Reports<T>,
        mut describe: impl FnMut(TaskStatus, OwnerInfo) -> T,
    ) -> Vec<(TaskName, T)> {
        let view = self.view();
        let mut merged = Vec::new();
        let mut claimed: BTreeMap<&TaskName, &T> = BTreeMap::new();
        for (id, report) in reports {
            for (name, status) in report.iter().flatten() {
                // Two members can both report a task that has just moved.
                let is_owner =
                    view.as_ref().and_then(|it| it.owners.get(name.as_str())) == Some(id);
                if is_owner || !claimed.contains_key(name) {
                    claimed.insert(name, status);
                }
            }
        }
        for status in local {
            let name = status.task.name.clone();
            let shown = match (&view, claimed.remove(&name)) {
                (None, _) => describe(status, OwnerInfo::default()),
                (Some(view), Some(theirs)) if !is_authoritative(view, &status) => theirs.clone(),
                (Some(_), _) if matches!(self, Self::Own(_)) && !status.is_own => continue,
                (Some(view), _) => {
                    let report = view.owners.get(name.as_str()).and_then(|id| reports.get(id));
                    let failure = report.and_then(|report| report.as_ref().err());
                    let owner = owner_info(view, &status, failure);
                    describe(status, owner)
                }
            };
            merged.push((name, shown));
        }
        merged.extend(claimed.into_iter().map(|(name, status)| (name.clone(), status.clone())));
        if !matches!(self, Self::Own(_)) {
            children::sum_up(merged.iter_mut().map(|(_, it)| it.borrow_mut()));
        }
        merged
    }
}

async fn report<T: DeserializeOwned>(
    cluster: &ClusterLink,
    member: &Member,
    path: &str,
    principal: Option<&Principal>,
) -> Result<T, PeerError> {
    let body = net::read_body(cluster.peers.get(member, path, principal).await?, MAX_ANSWER).await;
    let body = body.map_err(|why| PeerError::unanswered(member, why))?;
    serde_json::from_slice(&body).map_err(|why| PeerError::unreadable(member, why))
}
