//! A task's runs: one on request, and the history.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::cluster::OwnerUnreachable;
use super::error::{ApiError, ErrorDetail, RequestId};
use super::error_code::ErrorCode;
use super::extract::{NamedTask, TaskPath};
use crate::engine::daemon::Handle;
use crate::task::{Run, Stale};

#[derive(Serialize, ToSchema)]
pub struct RunReply {
    request_id: RequestId,
    /// Why the run did not succeed, in the same place as in any other error reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ErrorDetail>,
    run: Run,
}

#[derive(Serialize, ToSchema)]
pub struct RunList {
    request_id: RequestId,
    /// Newest first.
    runs: Vec<Run>,
    /// In a cluster, why the list does not come from the task's owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<Stale>,
}

#[derive(Serialize, ToSchema)]
pub struct OutputReply {
    request_id: RequestId,
    run: RunWithOutput,
}

#[derive(Serialize, ToSchema)]
pub struct RunWithOutput {
    #[serde(flatten)]
    pub run: Run,
    /// What Terraform printed.
    pub output: String,
}

impl RunReply {
    pub fn of(run: Run) -> (StatusCode, Json<Self>) {
        let error = ErrorDetail::of_run(&run);
        let status = error.as_ref().map_or(StatusCode::OK, |error| error.code.status());
        (status, Json(Self { request_id: RequestId::fresh(), error, run }))
    }
}

/// Apply a task now, and wait for the result
#[utoipa::path(
    post, path = "/v1/tasks/{name}/run", operation_id = "run_task", params(TaskPath),
    responses(
        (status = 200, body = RunReply),
        (status = 409, body = RunReply, description = "A guard holds the run; a disabled task has no `run`"),
        (status = 500, body = RunReply, description = "The run failed"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn start(
    daemon: Handle,
    NamedTask(name): NamedTask,
) -> Result<(StatusCode, Json<RunReply>), ApiError> {
    Ok(RunReply::of(daemon.run(name).await?))
}

/// A task's history
#[utoipa::path(
    get, path = "/v1/tasks/{name}/runs", operation_id = "list_runs", params(TaskPath),
    responses((status = 200, body = RunList), (status = "default", body = ApiError)),
)]
pub async fn list(
    daemon: Handle,
    NamedTask(name): NamedTask,
    unreachable: Option<Extension<OwnerUnreachable>>,
) -> Result<Json<RunList>, ApiError> {
    let stale = unreachable.map(|Extension(OwnerUnreachable(stale))| stale);
    Ok(Json(RunList { request_id: RequestId::fresh(), runs: daemon.runs(name).await?, stale }))
}

/// One run, with Terraform's output
#[utoipa::path(
    get, path = "/v1/tasks/{name}/runs/{id}", operation_id = "get_run",
    params(TaskPath, ("id" = String, Path)),
    responses((status = 200, body = OutputReply), (status = "default", body = ApiError)),
)]
pub async fn show(
    daemon: Handle,
    NamedTask(name): NamedTask,
    path: Result<Path<(String, String)>, PathRejection>,
) -> Result<Json<OutputReply>, ApiError> {
    let Path((_, id)) = path.map_err(ApiError::bad_request)?;
    let missing = || {
        ApiError::new(ErrorCode::NoSuchRun, format!("run '{id}' of task '{name}' does not exist"))
    };
    let found = daemon.run_with_output(name.clone(), id.parse().map_err(|_| missing())?).await?;
    let (run, output) = found.ok_or_else(missing)?;
    Ok(Json(OutputReply { request_id: RequestId::fresh(), run: RunWithOutput { run, output } }))
}
