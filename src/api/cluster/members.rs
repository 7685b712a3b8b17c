//! `/v1/status/cluster`: CTS Enterprise's answer, and who owns what.

use std::collections::HashSet;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use super::scope::TaskScope;
use crate::api::error::{ApiError, RequestId};
use crate::api::error_code::ErrorCode;
use crate::api::guard::Permit;
use crate::cluster::ClusterView;
use crate::engine::daemon::{Handle, TaskStatus};
use crate::task::NamePatterns;

#[derive(Serialize, ToSchema)]
pub struct ClusterReply {
    request_id: RequestId,
    #[serde(flatten)]
    cluster: ClusterStatus,
}

#[derive(Serialize, ToSchema)]
pub struct ClusterStatus {
    cluster_name: String,
    /// The id of the member that answers.
    answered_by: String,
    /// The longest-standing first.
    members: Vec<MemberStatus>,
    unowned_tasks: Vec<String>,
    /// The id of the member that holds the lock of the machines.
    machines_owner: Option<String>,
    /// The configured sets of the member that answers.
    machine_sets: Vec<String>,
    configurations_differ: bool,
    /// Why the member that answers is out of the cluster. The rest is then as it last saw it.
    #[serde(skip_serializing_if = "Option::is_none")]
    trouble: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct MemberStatus {
    id: String,
    service_name: String,
    /// It is known to have a session.
    healthy: bool,
    /// It is the longest-standing, which gives it no other role.
    leader: bool,
    /// The URL of its API.
    address: String,
    /// The tasks that it owns.
    tasks: Vec<String>,
    /// A digest of its tasks' definitions.
    configuration: String,
    /// It is stopping, and takes no more tasks.
    leaving: bool,
}

/// The cluster's members, and the tasks of each
#[utoipa::path(
    get, path = "/v1/status/cluster", operation_id = "get_cluster",
    responses(
        (status = 200, body = ClusterReply),
        (status = 405, body = ApiError, description = "There is no cluster"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn show(
    daemon: Handle,
    scope: TaskScope,
    permit: Permit,
) -> Result<Json<ClusterReply>, ApiError> {
    let view = scope.view().ok_or_else(|| {
        ApiError::new(ErrorCode::NoCluster, "high availability is not configured")
    })?;
    let cluster = ClusterStatus::of(&view, &daemon.statuses().await?, &daemon, permit.tasks());
    Ok(Json(ClusterReply { request_id: RequestId::fresh(), cluster }))
}

impl ClusterStatus {
    pub fn of(
        view: &ClusterView,
        tasks: &[TaskStatus],
        daemon: &Handle,
        visible: &NamePatterns,
    ) -> Self {
        let tasks = Vec::from_iter(tasks.iter().filter(|it| visible.covers_task(&it.task)));
        let own = HashSet::<_>::from_iter(tasks.iter().map(|it| it.task.name.as_str()));
        let is_visible = |name: &str| visible.matches(name) || own.contains(name);
        let members = view.members.iter().enumerate().map(|(rank, member)| {
            let owned =
                view.owners.iter().filter(|(task, owner)| **owner == member.id && is_visible(task));
            MemberStatus {
                id: member.id.clone(),
                service_name: member.service_name.clone(),
                healthy: view.trouble.is_none(),
                leader: rank == 0,
                address: member.url.clone(),
                tasks: owned.map(|(task, _)| task.clone()).collect(),
                configuration: member.configuration.clone(),
                leaving: member.leaving,
            }
        });
        let names =
            tasks.iter().filter(|it| it.orphan.is_none()).map(|it| it.task.name.to_string());
        let config = daemon.reloads().borrow().clone();
        let sets = config.machine_sets.iter().map(|it| it.name.to_string());
        Self {
            machine_sets: sets.filter(|it| visible.matches(it)).collect(),
            cluster_name: view.name.clone(),
            answered_by: view.me.clone(),
            members: members.collect(),
            unowned_tasks: names.filter(|name| !view.owners.contains_key(name)).collect(),
            machines_owner: view.machines.clone(),
            configurations_differ: view.configurations_differ(),
            trouble: view.trouble.clone(),
        }
    }
}
