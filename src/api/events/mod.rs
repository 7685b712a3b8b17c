//! Server-sent events: what changes in the daemon, and what a task's run prints.
//!
//! Nothing queues for a slow client. A stream looks at the daemon only when its last events have
//! gone out, and sends the difference from what that client has. It ends when the daemon does.

mod tail;
mod watcher;

use std::convert::Infallible;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::Value;
use tokio::sync::Semaphore;

use self::tail::Tail;
use self::watcher::Watcher;
use super::cluster::Scope;
use super::error::ApiError;
use super::extract::{Name, Params, TaskPath};
use super::machines::Filter;
use crate::engine::daemon::{Handle, Refusal};
use crate::machines::Fleet;

/// The least time between two looks, however busy the daemon is.
const THROTTLE: Duration = Duration::from_millis(250);
/// The longest silence. Proxies keep the stream open, and each end finds out if the other has gone.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// A quarter of the server's connections, so that watchers cannot lock out commands.
const MAX_STREAMS: usize = 64;

static STREAMS: Semaphore = Semaphore::const_new(MAX_STREAMS);

/// Every task's status, then each change, as server-sent events; with a filter, only machines
#[utoipa::path(
    get, path = "/v1/events", operation_id = "follow_events", params(Filter),
    responses(
        (status = 200, content_type = "text/event-stream", body = String),
        (status = "default", body = ApiError),
    ),
)]
pub async fn all(
    State(daemon): State<Handle>,
    Extension(fleet): Extension<Fleet>,
    scope: Scope,
    Params(filter): Params<Filter>,
) -> Result<Response, ApiError> {
    let watcher = Watcher::new(daemon, &fleet, scope, filter);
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
pub async fn output(State(daemon): State<Handle>, Name(name): Name) -> Result<Response, ApiError> {
    if !daemon.status(name.clone()).await?.ok_or_else(|| Refusal::NoSuchTask(name.clone()))?.is_own
    {
        return Err(Refusal::Elsewhere(name).into());
    }
    let tail = Tail::new(daemon, name);
    respond(stream::unfold(tail, |mut tail| async { Some((vec![tail.next().await?], tail)) }))
}

fn respond(batches: impl Stream<Item = Vec<Event>> + Send + 'static) -> Result<Response, ApiError> {
    let permit = STREAMS.try_acquire().map_err(|_| {
        let why = format!("{MAX_STREAMS} event streams are open already; close one");
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why)
    })?;
    let events = batches.flat_map(stream::iter).map(move |event| {
        let _held_by_the_stream = &permit;
        Ok::<_, Infallible>(event)
    });
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(HEARTBEAT));
    // nginx would otherwise hold events back until its buffer is full.
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

fn event(kind: &str, data: &Value) -> Event {
    Event::default().event(kind).data(data.to_string())
}
