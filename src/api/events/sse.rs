//! What both streams share: their pace, their limit, and the encoding of an event.

use std::convert::Infallible;
use std::time::Duration;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::sync::Semaphore;

use crate::api::error::ApiError;
use crate::api::error_code::ErrorCode;
use crate::api::event_data::HEARTBEAT;

/// The least time between two batches of events, however busy the daemon is.
pub const THROTTLE: Duration = Duration::from_millis(250);
/// A quarter of the server's connections, so that watchers cannot lock out commands.
const MAX_STREAMS: usize = 64;

static STREAMS: Semaphore = Semaphore::const_new(MAX_STREAMS);

pub fn respond(
    batches: impl Stream<Item = Vec<Event>> + Send + 'static,
) -> Result<Response, ApiError> {
    let permit = STREAMS.try_acquire().map_err(|_| {
        let why = format!("{MAX_STREAMS} event streams are open already; close one");
        ApiError::new(ErrorCode::TooManyStreams, why)
    })?;
    let events = batches.flat_map(stream::iter).map(move |event| {
        let _held_by_the_stream = &permit;
        Ok::<_, Infallible>(event)
    });
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(HEARTBEAT));
    // nginx would otherwise hold events back until its buffer is full.
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

pub fn event(kind: &str, data: &impl Serialize) -> Event {
    Event::default().event(kind).data(encode(data))
}

pub fn encode(data: &impl Serialize) -> String {
    serde_json::to_string(data).expect("plain data has a JSON form")
}
