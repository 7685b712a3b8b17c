//! The routes by which a person or a deploy script steers the daemon. Each answers when it is done.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::ToSchema;

use super::error::{Accepted, ApiError};
use super::extract::{Body, Name, TaskPath};
use super::runs::RunReply;
use crate::engine::daemon::Handle;
use crate::machines::Fleet;

type Answer = Result<Json<Accepted>, ApiError>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    /// Of the hold that was reviewed.
    pub id: String,
}

/// Wait until the catalog as it is now has been applied
#[utoipa::path(
    post, path = "/v1/tasks/{name}/sync", operation_id = "sync_task", params(TaskPath),
    responses(
        (status = 200, body = Accepted),
        (status = 409, body = ApiError, description = "The task is held or disabled"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn sync(State(daemon): State<Handle>, Name(name): Name) -> Answer {
    daemon.sync(name).await?;
    Ok(Accepted::reply())
}

/// Interrupt the run in progress, which counts as failed and is tried again
#[utoipa::path(
    post, path = "/v1/tasks/{name}/cancel", operation_id = "cancel_run", params(TaskPath),
    responses(
        (status = 200, body = Accepted),
        (status = 409, body = ApiError, description = "The task is not running"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn cancel(State(daemon): State<Handle>, Name(name): Name) -> Answer {
    daemon.cancel(name).await?;
    Ok(Accepted::reply())
}

/// Apply exactly the plan of a hold, and wait for the result
#[utoipa::path(
    post, path = "/v1/tasks/{name}/approve", operation_id = "approve_hold", params(TaskPath),
    request_body = Decision,
    responses(
        (status = 200, body = RunReply),
        (status = 409, body = ApiError, description = "That is not the current hold"),
        (status = 500, body = RunReply, description = "The run failed"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn approve(
    State(daemon): State<Handle>,
    Name(name): Name,
    body: Body,
) -> Result<(StatusCode, Json<RunReply>), ApiError> {
    let Decision { id } = body.parse()?;
    Ok(RunReply::of(daemon.approve(name, id).await?))
}

/// Turn down the plan of a hold
#[utoipa::path(
    post, path = "/v1/tasks/{name}/reject", operation_id = "reject_hold", params(TaskPath),
    request_body = Decision,
    responses(
        (status = 200, body = Accepted),
        (status = 409, body = ApiError, description = "That is not the current hold"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn reject(State(daemon): State<Handle>, Name(name): Name, body: Body) -> Answer {
    let Decision { id } = body.parse()?;
    daemon.reject(name, id).await?;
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
pub async fn reload(State(daemon): State<Handle>, Extension(fleet): Extension<Fleet>) -> Answer {
    daemon.reload().await?;
    fleet.follow_reload().await;
    Ok(Accepted::reply())
}
