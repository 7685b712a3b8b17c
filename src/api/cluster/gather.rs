//! Lists of statuses, each from its task's owner. Another member's are passed on as JSON, so
//! members of different versions can work together.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::peers::Failure;
use super::{Cluster, READ_PATIENCE, Scope, Standing, others, speaks_for};
use crate::cluster::Member;
use crate::engine::daemon::TaskStatus;
use crate::net;

pub(super) const MAX_ANSWER: usize = 64 << 20;

/// By task name.
type Statuses = Map<String, Value>;

/// By member id: the statuses of the tasks that it owns, or why it gives none.
pub type Reports = BTreeMap<String, Result<Statuses, String>>;

impl Scope {
    /// Asks the other members for a map of statuses, all at once.
    pub async fn gather(&self, path: &str) -> Reports {
        let Self::All(cluster) = self else { return Reports::new() };
        let view = cluster.view();
        let reports = others(&view).map(|member| async move {
            let report = timeout(READ_PATIENCE, report(cluster, member, path)).await;
            let report = report.unwrap_or_else(|_| Err(Failure::late(member)));
            (member.id.clone(), report.map_err(|failure| failure.to_string()))
        });
        join_all(reports).await.into_iter().collect()
    }

    /// The best word on each task, in the order of `local`. Tasks that only others know come last.
    pub fn merge(
        &self,
        local: Vec<TaskStatus>,
        reports: &Reports,
        mut describe: impl FnMut(TaskStatus, Standing) -> Value,
    ) -> Statuses {
        let view = self.view();
        let mut merged = Statuses::new();
        let mut claimed: BTreeMap<&String, &Value> = BTreeMap::new();
        for (id, report) in reports {
            for (name, status) in report.iter().flatten() {
                // Two can claim a task that has just moved.
                let is_owner = view.as_ref().is_some_and(|view| view.owners.get(name) == Some(id));
                if is_owner || !claimed.contains_key(name) {
                    claimed.insert(name, status);
                }
            }
        }
        for status in local {
            let name = status.task.name.to_string();
            let word = match (&view, claimed.remove(&name)) {
                (None, _) => describe(status, Standing::default()),
                (Some(view), Some(theirs)) if !speaks_for(view, &status) => theirs.clone(),
                (Some(_), _) if matches!(self, Self::Own(_)) && !status.is_own => continue,
                (Some(view), _) => {
                    let report = view.owners.get(&name).and_then(|id| reports.get(id));
                    let failure = report.and_then(|report| report.as_ref().err());
                    let standing = Standing::of(view, &status, failure);
                    describe(status, standing)
                }
            };
            merged.insert(name, word);
        }
        merged.extend(claimed.into_iter().map(|(name, status)| (name.clone(), status.clone())));
        merged
    }
}

async fn report(cluster: &Cluster, member: &Member, path: &str) -> Result<Statuses, Failure> {
    let body = net::read_body(cluster.peers.get(member, path).await?, MAX_ANSWER).await;
    let body = body.map_err(|why| Failure::unanswered(member, why))?;
    serde_json::from_slice(&body).map_err(|why| Failure::unanswered(member, why))
}
