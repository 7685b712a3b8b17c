//! Server-sent events: what changes in the daemon, and what a task's run prints.
//!
//! Nothing queues for a slow client. A stream looks at the daemon only when its last events have
//! gone out, and sends the difference from what that client has. It ends when the daemon does.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{Semaphore, broadcast, watch};
use tokio::time::{sleep, timeout};

use super::error::ApiError;
use super::extract::{Name, TaskPath};
use super::status::Status;
use crate::engine::daemon::{EndedRun, Handle, Refusal, TaskStatus};
use crate::task::{Run, TaskName};

/// The least time between two looks, however busy the daemon is.
const THROTTLE: Duration = Duration::from_millis(250);
/// The longest silence. Proxies keep the stream open, and each end finds out if the other has gone.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A quarter of the server's connections, so that watchers cannot lock out commands.
const MAX_STREAMS: usize = 64;

static STREAMS: Semaphore = Semaphore::const_new(MAX_STREAMS);

/// Every task's status, then each change, as server-sent events
#[utoipa::path(
    get, path = "/v1/events", operation_id = "follow_events",
    responses(
        (status = 200, content_type = "text/event-stream", body = String),
        (status = "default", body = ApiError),
    ),
)]
pub async fn all(State(daemon): State<Handle>) -> Result<Response, ApiError> {
    let watcher = Watcher {
        activity: daemon.activity(),
        ended_runs: daemon.ended_runs(),
        daemon,
        hasher: RandomState::new(),
        tasks: BTreeMap::new(),
        catalogs: None,
    };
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
    daemon.status(name.clone()).await?.ok_or_else(|| Refusal::NoSuchTask(name.clone()))?;
    let tail = Tail { daemon, name, since: None, text: String::new() };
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

/// One client of `/v1/events`.
struct Watcher {
    daemon: Handle,
    activity: watch::Receiver<()>,
    ended_runs: broadcast::Receiver<EndedRun>,
    hasher: RandomState,
    /// Hashes of what the client has.
    tasks: BTreeMap<TaskName, u64>,
    /// `None` before the first batch.
    catalogs: Option<Value>,
}

impl Watcher {
    /// `None` once the daemon has stopped.
    async fn next(&mut self) -> Option<Vec<Event>> {
        let first = self.catalogs.is_none();
        if !first {
            _ = timeout(HEARTBEAT, self.activity.changed()).await;
            sleep(THROTTLE).await;
        }
        self.activity.mark_unchanged();
        let mut events = self.runs();
        let statuses = self.daemon.statuses().await.ok()?;
        events.extend(self.changes(statuses));

        let catalogs = self.daemon.catalogs().await.ok()?.into_iter();
        let catalogs = catalogs.map(|one| json!({ "name": one.name, "stale": one.stale }));
        let catalogs = json!({ "catalogs": catalogs.collect::<Value>() });
        if self.catalogs.as_ref() != Some(&catalogs) {
            events.push(event("catalogs", &catalogs));
            self.catalogs = Some(catalogs);
        }
        if first {
            events.push(event("ready", &json!({ "time": Timestamp::now() })));
        }
        Some(events)
    }

    fn runs(&mut self) -> Vec<Event> {
        let waiting = self.ended_runs.len();
        let next = |_| match self.ended_runs.try_recv() {
            Ok(EndedRun { task, run, .. }) => {
                Some(event("run", &json!({ "task_name": task, "run": run })))
            }
            Err(TryRecvError::Lagged(runs)) => Some(event("missed", &json!({ "runs": runs }))),
            Err(TryRecvError::Empty | TryRecvError::Closed) => None,
        };
        (0..waiting).map_while(next).collect()
    }

    fn changes(&mut self, statuses: Vec<TaskStatus>) -> Vec<Event> {
        let mut before = std::mem::take(&mut self.tasks);
        let mut events = Vec::new();
        for status in statuses {
            let name = status.task.name.clone();
            let data = describe(status).to_string();
            let hash = self.hasher.hash_one(&data);
            if before.remove(&name) != Some(hash) {
                events.push(Event::default().event("task").data(data));
            }
            self.tasks.insert(name, hash);
        }
        let removed = before.keys().map(|name| event("removed", &json!({ "task_name": name })));
        events.extend(removed);
        events
    }
}

/// The task's status, and what an overview needs besides.
fn describe(status: TaskStatus) -> Value {
    // Without the inputs and errors, which can be long.
    let brief = |run: &Run| {
        let result = json!(run.outcome)["result"].take();
        json!({ "id": run.id, "trigger": run.trigger, "result": result, "end_time": run.end_time })
    };
    let runs = status.runs.iter().map(|run| brief(run)).collect();
    let running =
        status.progress.as_ref().map(|run| json!({ "trigger": run.trigger, "since": run.since }));
    let instances = status.instances;
    let mut task = json!(Status::brief(status));
    task["instances"] = instances.into();
    task["running"] = running.into();
    task["runs"] = runs;
    task
}

/// One client of a task's output.
struct Tail {
    daemon: Handle,
    name: TaskName,
    /// The start of the run of which the client has `text`.
    since: Option<Timestamp>,
    text: String,
}

impl Tail {
    /// `None` once the task or the daemon has gone.
    async fn next(&mut self) -> Option<Event> {
        loop {
            sleep(THROTTLE).await;
            let status = self.daemon.status(self.name.clone()).await.ok()??;
            let Some(run) = status.progress else { continue };
            let text = run.transcript.text();
            // Long output loses its middle, and is then no continuation of what was sent.
            let more = text.strip_prefix(&self.text).filter(|_| self.since == Some(run.since));
            let news = match more {
                Some("") => continue,
                Some(more) => event("append", &json!({ "text": more })),
                None => event("output", &json!({ "since": run.since, "text": text })),
            };
            (self.since, self.text) = (Some(run.since), text);
            return Some(news);
        }
    }
}
