//! `/v1/status`: the routes that give and count the statuses of tasks.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::cluster::{Scope, Unheard};
use super::error::ApiError;
use super::extract::{Name, Params, TaskPath};
use super::task_status::{Health, Plans, Status};
use crate::engine::daemon::Handle;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Parameters {
    /// `events` adds the last five runs.
    include: Option<String>,
    /// Keeps only the tasks with this status.
    status: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Summary {
    task_summary: Counts,
}

/// How many tasks there are of each kind.
#[derive(Serialize, ToSchema)]
struct Counts {
    status: BTreeMap<Health, usize>,
    enabled: BTreeMap<bool, usize>,
}

type Answer = Result<Json<BTreeMap<String, Value>>, ApiError>;

/// Counts of tasks, by status and by whether they are enabled
#[utoipa::path(
    get, path = "/v1/status", operation_id = "get_summary",
    responses((status = 200, body = Summary), (status = "default", body = ApiError)),
)]
pub async fn summary(
    State(daemon): State<Handle>,
    scope: Scope,
) -> Result<Json<Summary>, ApiError> {
    let Json(tasks) = Selection::default().list(&daemon, &scope).await?;
    let count = |key, value: Value| tasks.values().filter(|one| one[key] == value).count();
    let status = [Health::Successful, Health::Errored, Health::Critical, Health::Unknown]
        .map(|health| (health, count("status", json!(health))));
    let enabled = [true, false].map(|is| (is, count("enabled", json!(is))));
    Ok(Json(Summary { task_summary: Counts { status: status.into(), enabled: enabled.into() } }))
}

/// The status of every task, by name
#[utoipa::path(
    get, path = "/v1/status/tasks", operation_id = "list_statuses", params(Parameters),
    responses((status = 200, body = BTreeMap<String, Status>), (status = "default", body = ApiError)),
)]
pub async fn all(
    State(daemon): State<Handle>,
    scope: Scope,
    query: Result<Params<Parameters>, ApiError>,
) -> Answer {
    query.and_then(Selection::new).map_err(ApiError::bare)?.list(&daemon, &scope).await
}

/// The status of one task, in a map of one
#[utoipa::path(
    get, path = "/v1/status/tasks/{name}", operation_id = "get_status", params(TaskPath, Parameters),
    responses((status = 200, body = BTreeMap<String, Status>), (status = "default", body = ApiError)),
)]
pub async fn one(
    State(daemon): State<Handle>,
    scope: Scope,
    unheard: Option<Extension<Unheard>>,
    name: Result<Name, ApiError>,
    query: Result<Params<Parameters>, ApiError>,
) -> Answer {
    let selection = query.and_then(Selection::new).map_err(ApiError::bare)?;
    let Name(name) = name.map_err(ApiError::bare)?;
    let found = daemon.status(name.clone()).await?;
    let found = found.ok_or_else(|| ApiError::no_such_task(name.as_str()).bare())?;
    let standing = scope.standing(&found, unheard.map(|Extension(unheard)| unheard));
    let status = Status::new(found, standing, selection.events, Plans::Shown);
    Ok(selection.keep([(name.to_string(), json!(status))]))
}

#[derive(Default)]
struct Selection {
    events: bool,
    health: Option<Health>,
}

impl Selection {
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

    async fn list(&self, daemon: &Handle, scope: &Scope) -> Answer {
        let path = if self.events { "/v1/status/tasks?include=events" } else { "/v1/status/tasks" };
        let reports = scope.gather(path).await;
        let describe =
            |task, standing| json!(Status::new(task, standing, self.events, Plans::Counted));
        Ok(self.keep(scope.merge(daemon.statuses().await?, &reports, describe)))
    }

    fn keep(
        &self,
        all: impl IntoIterator<Item = (String, Value)>,
    ) -> Json<BTreeMap<String, Value>> {
        let is_wanted =
            |one: &Value| self.health.is_none_or(|health| one["status"] == json!(health));
        Json(all.into_iter().filter(|(_, one)| is_wanted(one)).collect())
    }
}
