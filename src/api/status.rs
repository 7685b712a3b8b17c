//! `/v1/status/tasks`: CTS's answer, and what a task is doing now.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::error::ApiError;
use crate::driver::module_source;
use crate::engine::Phase;
use crate::engine::daemon::{Handle, TaskStatus};
use crate::task::{Run, Stale, TaskName, Trigger};

#[derive(Deserialize)]
pub struct Parameters {
    include: Option<String>,
    status: Option<String>,
}

/// By the task's latest runs alone, as in CTS.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    Successful,
    /// The newest run failed, and no other.
    Errored,
    /// The newest run failed, and so did another.
    Critical,
    Unknown,
}

#[derive(Serialize)]
pub struct Status {
    task_name: TaskName,
    status: Health,
    enabled: bool,
    events_url: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    events: Vec<Event>,
    providers: Vec<String>,
    services: Vec<String>,
    phase: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<Stale>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_retry: Option<Timestamp>,
}

#[derive(Serialize)]
struct Event {
    id: Uuid,
    success: bool,
    start_time: Timestamp,
    end_time: Timestamp,
    task_name: TaskName,
    trigger: Trigger,
    error: Option<EventError>,
    config: EventConfig,
}

#[derive(Serialize)]
struct EventError {
    message: String,
}

#[derive(Clone, Serialize)]
struct EventConfig {
    providers: Vec<String>,
    services: Vec<String>,
    source: String,
}

type Answer = Result<Json<BTreeMap<TaskName, Status>>, ApiError>;

pub async fn all(
    State(daemon): State<Handle>,
    query: Result<Query<Parameters>, QueryRejection>,
) -> Answer {
    Ok(Selection::new(query)?.answer(daemon.statuses().await?))
}

pub async fn one(
    State(daemon): State<Handle>,
    Path(name): Path<String>,
    query: Result<Query<Parameters>, QueryRejection>,
) -> Answer {
    let selection = Selection::new(query)?;
    let missing = || ApiError::no_such_task(&name);
    let found = daemon.status(name.parse().map_err(|_| missing())?).await?;
    Ok(selection.answer(vec![found.ok_or_else(missing)?]))
}

struct Selection {
    events: bool,
    health: Option<Health>,
}

impl Selection {
    fn new(query: Result<Query<Parameters>, QueryRejection>) -> Result<Self, ApiError> {
        let Query(Parameters { include, status }) = query.map_err(ApiError::bad_request)?;
        if include.as_ref().is_some_and(|include| include != "events") {
            return Err(ApiError::bad_request("`include` takes only `events`"));
        }
        let health = status.map(|status| serde_json::from_value(status.to_lowercase().into()));
        let health = health
            .transpose()
            .map_err(|error| ApiError::bad_request(format!("`status`: {error}")))?;
        Ok(Self { events: include.is_some(), health })
    }

    fn answer(&self, tasks: Vec<TaskStatus>) -> Json<BTreeMap<TaskName, Status>> {
        let statuses = tasks.into_iter().map(|task| Status::new(task, self.events));
        let wanted = statuses.filter(|one| self.health.is_none_or(|health| health == one.status));
        Json(wanted.map(|one| (one.task_name.clone(), one)).collect())
    }
}

impl Health {
    fn of(task: &TaskStatus) -> Self {
        let failures = task.runs.iter().filter(|run| run.error().is_some()).count();
        match task.runs.first() {
            None => Self::Unknown,
            Some(newest) if newest.error().is_none() => Self::Successful,
            Some(_) if failures == 1 => Self::Errored,
            Some(_) => Self::Critical,
        }
    }
}

impl Status {
    fn new(status: TaskStatus, with_events: bool) -> Self {
        let TaskStatus { task, runs, .. } = &status;
        let providers = task.providers.iter().map(|provider| provider.id.clone()).collect();
        let config = EventConfig { providers, services: Vec::new(), source: module_source(task) };
        let events = runs.iter().filter(|_| with_events);
        let (phase, next_retry) = match status.phase {
            Phase::Idle => ("idle", None),
            Phase::Buffering => ("buffering", None),
            Phase::Queued => ("queued", None),
            Phase::Running => ("running", None),
            Phase::Retrying { at } => {
                let wait = at.saturating_duration_since(Instant::now());
                ("retrying", Timestamp::now().checked_add(wait).ok())
            }
        };
        Self {
            task_name: task.name.clone(),
            status: Health::of(&status),
            enabled: task.enabled,
            events_url: match runs.is_empty() {
                true => String::new(),
                false => format!("/v1/status/tasks/{}?include=events", task.name),
            },
            events: events.map(|run| Event::new(run, &task.name, &config)).collect(),
            providers: config.providers,
            services: config.services,
            phase,
            next_retry,
            stale: status.stale,
        }
    }
}

impl Event {
    fn new(run: &Run, task_name: &TaskName, config: &EventConfig) -> Self {
        Self {
            id: run.id,
            success: run.error().is_none(),
            start_time: run.start_time,
            end_time: run.end_time,
            task_name: task_name.clone(),
            trigger: run.trigger,
            error: run.error().map(|message| EventError { message: message.to_owned() }),
            config: config.clone(),
        }
    }
}
