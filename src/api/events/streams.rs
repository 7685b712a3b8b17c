//! The routes of the two streams.

use axum::response::Response;
use futures_util::stream;

use super::sse::respond;
use super::tail::Tail;
use super::watcher::Watcher;
use crate::api::cluster::TaskScope;
use crate::api::error::ApiError;
use crate::api::extract::{NamedTask, Params, TaskPath};
use crate::api::guard::Permit;
use crate::api::machines::MachineFilter;
use crate::engine::daemon::{CommandError, Handle};
use crate::machines::Fleet;

/// Every task's status, then each change, as server-sent events; with a filter, only machines
#[utoipa::path(
    get, path = "/v1/events", operation_id = "follow_events", params(MachineFilter),
    responses(
        (status = 200, content_type = "text/event-stream", body = String),
        (status = "default", body = ApiError),
    ),
)]
pub async fn all(
    daemon: Handle,
    fleet: Fleet,
    scope: TaskScope,
    permit: Permit,
    Params(filter): Params<MachineFilter>,
) -> Result<Response, ApiError> {
    let watcher = Watcher::new(daemon, fleet, scope, permit.tasks().clone(), filter);
    respond(stream::unfold(watcher, |mut watcher| async { Some((watcher.next().await?, watcher)) }))
}

/// What the task's runs print, as server-sent events
#[utoipa::path(
    get, path = "/v1/tasks/{name}/output", operation_id = "follow_output", params(TaskPath),
    responses(
        (status = 200, content_type = "text/event-stream", body = String),
        (status = "default", body = ApiError),
    ),
)]
pub async fn output(daemon: Handle, NamedTask(name): NamedTask) -> Result<Response, ApiError> {
    if !daemon
        .status(name.clone())
        .await?
        .ok_or_else(|| CommandError::NoSuchTask(name.clone()))?
        .is_own
    {
        return Err(CommandError::Elsewhere(name).into());
    }
    let tail = Tail::new(daemon, name);
    respond(stream::unfold(tail, |mut tail| async { Some((vec![tail.next().await?], tail)) }))
}
