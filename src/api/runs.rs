//! A task's runs: one on request, and the history.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::cluster::Unheard;
use super::error::{ApiError, Fault, RequestId};
use super::extract::{Name, TaskPath};
use crate::engine::daemon::Handle;
use crate::task::{Outcome, Run, Stale};

#[derive(Serialize, ToSchema)]
pub struct RunReply {
    request_id: RequestId,
    /// Why the run failed, where every other error is found.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Fault>,
    run: Run,
}

#[derive(Serialize, ToSchema)]
pub struct RunList {
    request_id: RequestId,
    /// Newest first.
    runs: Vec<Run>,
    /// Why this is not the word of the task's owner, in a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<Stale>,
}

#[derive(Serialize, ToSchema)]
pub struct OutputReply {
    request_id: RequestId,
    run: RunWithOutput,
}

#[derive(Serialize, ToSchema)]
struct RunWithOutput {
    #[serde(flatten)]
    run: Run,
    /// What Terraform printed.
    output: String,
}

impl RunReply {
    pub fn of(run: Run) -> (StatusCode, Json<Self>) {
        let status = match run.outcome {
            Outcome::Failed { .. } => StatusCode::INTERNAL_SERVER_ERROR,
            Outcome::Held { .. } | Outcome::Rejected => StatusCode::CONFLICT,
            Outcome::Applied { .. } | Outcome::Unchanged | Outcome::Drifted { .. } => {
                StatusCode::OK
            }
        };
        let error = run.error().map(Fault::new);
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
    State(daemon): State<Handle>,
    Name(name): Name,
) -> Result<(StatusCode, Json<RunReply>), ApiError> {
    Ok(RunReply::of(daemon.run(name).await?))
}

/// A task's history
#[utoipa::path(
    get, path = "/v1/tasks/{name}/runs", operation_id = "list_runs", params(TaskPath),
    responses((status = 200, body = RunList), (status = "default", body = ApiError)),
)]
pub async fn list(
    State(daemon): State<Handle>,
    Name(name): Name,
    unheard: Option<Extension<Unheard>>,
) -> Result<Json<RunList>, ApiError> {
    let stale = unheard.map(|Extension(Unheard(stale))| stale);
    Ok(Json(RunList { request_id: RequestId::fresh(), runs: daemon.runs(name).await?, stale }))
}

/// One run, with Terraform's output
#[utoipa::path(
    get, path = "/v1/tasks/{name}/runs/{id}", operation_id = "get_run",
    params(TaskPath, ("id" = String, Path)),
    responses((status = 200, body = OutputReply), (status = "default", body = ApiError)),
)]
pub async fn show(
    State(daemon): State<Handle>,
    Name(name): Name,
    path: Result<Path<(String, String)>, PathRejection>,
) -> Result<Json<OutputReply>, ApiError> {
    let Path((_, id)) = path.map_err(ApiError::bad_request)?;
    let missing = || {
        ApiError::new(StatusCode::NOT_FOUND, format!("run '{id}' of task '{name}' does not exist"))
    };
    let found = daemon.run_with_output(name.clone(), id.parse().map_err(|_| missing())?).await?;
    let (run, output) = found.ok_or_else(missing)?;
    Ok(Json(OutputReply { request_id: RequestId::fresh(), run: RunWithOutput { run, output } }))
}
