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
use futures_util::future::OptionFuture;
use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{Semaphore, broadcast, watch};
use tokio::time::{sleep, timeout};

use super::cluster::{Membership, Relay, Scope, Standing};
use super::error::ApiError;
use super::extract::{Name, TaskPath};
use super::task_status::{Plans, Status};
use crate::engine::daemon::{EndedRun, Handle, Refusal, TaskStatus};
use crate::task::{Run, TaskName};

/// The least time between two looks, however busy the daemon is.
const THROTTLE: Duration = Duration::from_millis(250);
/// The longest silence. Proxies keep the stream open, and each end finds out if the other has gone.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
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
pub async fn all(State(daemon): State<Handle>, scope: Scope) -> Result<Response, ApiError> {
    let watcher = Watcher {
        activity: daemon.activity(),
        ended_runs: daemon.ended_runs(),
        daemon,
        hasher: RandomState::new(),
        tasks: BTreeMap::new(),
        catalogs: None,
        scope,
        relay: None,
        membership: None,
        doubted: BTreeMap::new(),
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
    if !daemon.status(name.clone()).await?.ok_or_else(|| Refusal::NoSuchTask(name.clone()))?.is_own
    {
        return Err(Refusal::Elsewhere(name).into());
    }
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
    tasks: BTreeMap<String, u64>,
    /// `None` before the first batch.
    catalogs: Option<Value>,
    scope: Scope,
    relay: Option<Relay>,
    membership: Option<Value>,
    /// Since when each task has lacked its owner's word.
    doubted: BTreeMap<TaskName, Timestamp>,
}

impl Watcher {
    /// `None` once the daemon has stopped.
    async fn next(&mut self) -> Option<Vec<Event>> {
        let first = self.catalogs.is_none();
        if first {
            self.relay = Relay::start(&self.scope).await;
        } else {
            _ = timeout(HEARTBEAT, self.changed()).await;
            sleep(THROTTLE).await;
        }
        self.activity.mark_unchanged();
        let mut events = self.runs();
        let news = self.relay.as_mut().map(Relay::take).unwrap_or_default();
        events.extend(news.runs.iter().map(|run| event("run", run)));
        events.extend((news.missed > 0).then(|| event("missed", &json!({ "runs": news.missed }))));

        let statuses = self.daemon.statuses().await.ok()?;
        let membership = self.scope.view().map(|view| json!(Membership::of(&view, &statuses)));
        if self.membership != membership {
            events.extend(membership.as_ref().map(|membership| event("cluster", membership)));
            self.membership = membership;
        }
        let doubted = std::mem::take(&mut self.doubted);
        let statuses = self.scope.merge(statuses, &news.reports, |status, mut standing| {
            if let Some(doubt) = &mut standing.doubt {
                doubt.since = doubted.get(&status.task.name).copied().unwrap_or(doubt.since);
                self.doubted.insert(status.task.name.clone(), doubt.since);
            }
            describe(status, standing)
        });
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

    async fn changed(&mut self) {
        let elsewhere = OptionFuture::from(self.relay.as_mut().map(Relay::changed));
        tokio::select! {
            _ = self.activity.changed() => {}
            Some(()) = elsewhere => {}
        }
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

    fn changes(&mut self, statuses: Map<String, Value>) -> Vec<Event> {
        let mut before = std::mem::take(&mut self.tasks);
        let mut events = Vec::new();
        for (name, status) in statuses {
            let data = status.to_string();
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
fn describe(status: TaskStatus, standing: Standing) -> Value {
    // Without the inputs and errors, which can be long.
    let brief = |run: &Run| {
        let result = json!(run.outcome)["result"].take();
        json!({ "id": run.id, "trigger": run.trigger, "result": result, "end_time": run.end_time })
    };
    let runs = status.runs.iter().map(|run| brief(run)).collect();
    let running =
        status.progress.as_ref().map(|run| json!({ "trigger": run.trigger, "since": run.since }));
    let instances = status.instances;
    let mut task = json!(Status::new(status, standing, false, Plans::Counted));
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
    /// `None` once the task has gone or moved to another member, or the daemon has stopped.
    async fn next(&mut self) -> Option<Event> {
        loop {
            sleep(THROTTLE).await;
            let status =
                self.daemon.status(self.name.clone()).await.ok()?.filter(|it| it.is_own)?;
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
