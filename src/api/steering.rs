//! The routes by which a person or a deploy script steers the daemon. Each answers when it is done.

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::error::{Accepted, ApiError};
use super::extract::{Body, NamedTask, Params, Reasoned, TaskPath};
use super::runs::RunReply;
use crate::engine::daemon::Handle;
use crate::machines::Fleet;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HoldChoice {
    /// The id of the hold that was reviewed, or for an approval that of `retained`.
    pub id: String,
    /// For the audit trail.
    reason: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SyncParams {
    /// Answers for the instances of this service alone.
    service: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CancelParams {
    /// Interrupts only the run that began at this time, which the event stream gives.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<jiff::Timestamp>,
}

/// Wait until the catalog as it is now has been applied
#[utoipa::path(
    post, path = "/v1/tasks/{name}/sync", operation_id = "sync_task", params(TaskPath, SyncParams),
    responses(
        (status = 200, body = Accepted),
        (status = 409, body = ApiError, description = "The task is held or disabled, or retains instances"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn sync(
    daemon: Handle,
    NamedTask(name): NamedTask,
    Params(params): Params<SyncParams>,
) -> Result<Json<Accepted>, ApiError> {
    daemon.sync(name, params.service).await?;
    Ok(Accepted::reply())
}

/// Interrupt the run in progress, which counts as failed and is tried again
#[utoipa::path(
    post, path = "/v1/tasks/{name}/cancel", operation_id = "cancel_run", params(TaskPath, CancelParams),
    responses(
        (status = 200, body = Accepted),
        (status = 409, body = ApiError, description = "The task is not running"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn cancel(
    daemon: Handle,
    NamedTask(name): NamedTask,
    Params(params): Params<CancelParams>,
) -> Result<Json<Accepted>, ApiError> {
    daemon.cancel(name, params.since).await?;
    Ok(Accepted::reply())
}

/// Apply exactly the plan of a hold, or let retained instances go, and wait for the result
#[utoipa::path(
    post, path = "/v1/tasks/{name}/approve", operation_id = "approve_hold", params(TaskPath),
    request_body = HoldChoice,
    responses(
        (status = 200, body = RunReply),
        (status = 409, body = ApiError, description = "That is not the current hold"),
        (status = 500, body = RunReply, description = "The run failed"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn approve(
    daemon: Handle,
    NamedTask(name): NamedTask,
    body: Body,
) -> Result<(StatusCode, Json<RunReply>), ApiError> {
    let HoldChoice { id, .. } = body.parse()?;
    Ok(RunReply::of(daemon.approve(name, id).await?))
}

/// Turn down the plan of a hold
#[utoipa::path(
    post, path = "/v1/tasks/{name}/reject", operation_id = "reject_hold", params(TaskPath),
    request_body = HoldChoice,
    responses(
        (status = 200, body = Accepted),
        (status = 409, body = ApiError, description = "That is not the current hold"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn reject(
    daemon: Handle,
    NamedTask(name): NamedTask,
    Params(query): Params<Reasoned>,
    body: Body,
) -> Result<Json<Accepted>, ApiError> {
    let HoldChoice { id, reason } = body.parse()?;
    daemon.reject(name, id, reason.or(query.reason)).await?;
    Ok(Accepted::reply())
}

/// Put this machine's copy in the place of a state that is gone, older or another, and run the task
#[utoipa::path(
    post, path = "/v1/tasks/{name}/restore", operation_id = "restore_state", params(TaskPath),
    responses(
        (status = 200, body = Accepted),
        (status = 409, body = ApiError, description = "The state has no such fault, or there is no copy"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn restore(
    daemon: Handle,
    NamedTask(name): NamedTask,
) -> Result<Json<Accepted>, ApiError> {
    daemon.restore(name).await?;
    Ok(Accepted::reply())
}

/// Read the configuration again; the runs that follow are not waited for
#[utoipa::path(
    post, path = "/v1/reload", operation_id = "reload",
    responses(
        (status = 200, body = Accepted),
        (status = 400, body = ApiError, description = "It is invalid, and nothing has changed"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn reload(daemon: Handle, fleet: Fleet) -> Result<Json<Accepted>, ApiError> {
    daemon.reload().await?;
    fleet.follow_reload().await;
    Ok(Accepted::reply())
}
