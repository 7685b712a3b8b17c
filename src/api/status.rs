//! `/v1/status`: the routes that give and count the statuses of tasks.

use std::collections::BTreeMap;

use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::cluster::{OwnerUnreachable, TaskScope};
use super::error::ApiError;
use super::extract::{NamedTask, Params, TaskPath};
use super::guard::Permit;
use super::task_status::{Plans, Status, TaskHealth};
use crate::engine::daemon::Handle;
use crate::task::TaskName;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Parameters {
    /// `events` adds the last five runs.
    include: Option<String>,
    /// Keeps only the tasks with this status.
    status: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct StatusSummary {
    task_summary: Counts,
}

/// How many tasks there are of each kind.
#[derive(Serialize, ToSchema)]
struct Counts {
    status: BTreeMap<TaskHealth, usize>,
    enabled: BTreeMap<bool, usize>,
}

type StatusMap = BTreeMap<TaskName, Status>;

/// Counts of tasks, by status and by whether they are enabled
#[utoipa::path(
    get, path = "/v1/status", operation_id = "get_summary",
    responses((status = 200, body = StatusSummary), (status = "default", body = ApiError)),
)]
pub async fn summary(
    daemon: Handle,
    scope: TaskScope,
    permit: Permit,
) -> Result<Json<StatusSummary>, ApiError> {
    let Json(tasks) = StatusQuery::default().list(&daemon, &scope, &permit).await?;
    let status =
        [TaskHealth::Successful, TaskHealth::Errored, TaskHealth::Critical, TaskHealth::Unknown]
            .map(|health| (health, tasks.values().filter(|one| one.status == health).count()));
    let enabled =
        [true, false].map(|is| (is, tasks.values().filter(|one| one.enabled == is).count()));
    Ok(Json(StatusSummary {
        task_summary: Counts { status: status.into(), enabled: enabled.into() },
    }))
}

/// The status of every task, by name
#[utoipa::path(
    get, path = "/v1/status/tasks", operation_id = "list_statuses", params(Parameters),
    responses((status = 200, body = BTreeMap<String, Status>), (status = "default", body = ApiError)),
)]
pub async fn all(
    daemon: Handle,
    scope: TaskScope,
    permit: Permit,
    query: Result<Params<Parameters>, ApiError>,
) -> Result<Json<StatusMap>, ApiError> {
    query.and_then(StatusQuery::new).map_err(ApiError::bare)?.list(&daemon, &scope, &permit).await
}

/// The status of one task, in a map of one
#[utoipa::path(
    get, path = "/v1/status/tasks/{name}", operation_id = "get_status", params(TaskPath, Parameters),
    responses((status = 200, body = BTreeMap<String, Status>), (status = "default", body = ApiError)),
)]
pub async fn one(
    daemon: Handle,
    scope: TaskScope,
    permit: Permit,
    unreachable: Option<Extension<OwnerUnreachable>>,
    name: Result<NamedTask, ApiError>,
    query: Result<Params<Parameters>, ApiError>,
) -> Result<Json<StatusMap>, ApiError> {
    let query = query.and_then(StatusQuery::new).map_err(ApiError::bare)?;
    let NamedTask(name) = name.map_err(ApiError::bare)?;
    let found = daemon.status(name.clone()).await?;
    let found = found.ok_or_else(|| ApiError::no_such_task(name.as_str()).bare())?;
    if found.task.for_each.is_some() {
        let Json(mut all) = query.list(&daemon, &scope, &permit).await?;
        return Ok(Json(all.remove_entry(&name).into_iter().collect()));
    }
    let owner = scope.owner_info(&found, unreachable.map(|Extension(unreachable)| unreachable));
    let status = Status::new(found, owner, query.events, Plans::Shown);
    Ok(query.keep([(name, status)]))
}

#[derive(Default)]
struct StatusQuery {
    events: bool,
    health: Option<TaskHealth>,
}

impl StatusQuery {
    fn new(Params(Parameters { include, status }): Params<Parameters>) -> Result<Self, ApiError> {
        if include.as_ref().is_some_and(|include| include != "events") {
            return Err(ApiError::bad_request("`include` takes only `events`"));
        }
        let health = status.map(|status| serde_json::from_value(status.to_lowercase().into()));
        let health = health
            .transpose()
            .map_err(|error| ApiError::bad_request(format!("`status`: {error}")))?;
        Ok(Self { events: include.is_some(), health })
    }

    async fn list(
        &self,
        daemon: &Handle,
        scope: &TaskScope,
        permit: &Permit,
    ) -> Result<Json<StatusMap>, ApiError> {
        let path = if self.events { "/v1/status/tasks?include=events" } else { "/v1/status/tasks" };
        let reports = scope.gather(path).await;
        let describe = |task, owner| Status::new(task, owner, self.events, Plans::Counted);
        let all = scope.merge(daemon.statuses().await?, &reports, describe);
        Ok(self.keep(all.into_iter().filter(|(_, it)| it.is_within(permit.tasks()))))
    }

    fn keep(&self, all: impl IntoIterator<Item = (TaskName, Status)>) -> Json<StatusMap> {
        let is_wanted = |one: &Status| self.health.is_none_or(|health| one.status == health);
        Json(all.into_iter().filter(|(_, one)| is_wanted(one)).collect())
    }
}
