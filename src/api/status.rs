//! `/v1/status`: CTS's answer, and what a task is doing now.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, Unit};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::error::{ApiError, Fault};
use super::extract::{Name, Params, TaskPath};
use crate::driver::module_source;
use crate::engine::Phase;
use crate::engine::daemon::{Handle, TaskStatus};
use crate::task::{Changes, Plan, Run, Stale, TaskName, Trigger};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Parameters {
    /// `events` adds the last five runs.
    include: Option<String>,
    /// Keeps only the tasks with this status.
    status: Option<String>,
}

/// By the task's latest runs alone, as in CTS.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Health {
    Successful,
    /// The newest run failed, and no other.
    Errored,
    /// The newest run failed, and so did another.
    Critical,
    Unknown,
}

#[derive(Serialize, ToSchema)]
pub struct Status {
    #[schema(value_type = String)]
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
    #[schema(value_type = Option<String>, format = DateTime)]
    next_retry: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hold: Option<Hold>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drift: Option<Pending>,
    /// The dependencies that keep it queued.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    waiting_for: Vec<TaskName>,
}

#[derive(Serialize, ToSchema)]
struct Hold {
    id: String,
    reason: String,
    #[serde(flatten)]
    pending: Pending,
}

/// A plan that has not been applied.
#[derive(Serialize, ToSchema)]
struct Pending {
    #[schema(value_type = String, format = DateTime)]
    since: Timestamp,
    changes: Changes,
    /// Only in the status of one task.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<String>,
}

/// Whether an answer has the text of plans, which can be long.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Plans {
    Counted,
    Shown,
}

#[derive(Serialize, ToSchema)]
struct Event {
    #[schema(value_type = String, format = "uuid")]
    id: Uuid,
    success: bool,
    #[schema(format = DateTime)]
    start_time: String,
    #[schema(format = DateTime)]
    end_time: String,
    #[schema(value_type = String)]
    task_name: TaskName,
    trigger: Trigger,
    error: Option<Fault>,
    config: EventConfig,
}

#[derive(Serialize, ToSchema)]
struct EventConfig {
    providers: Vec<String>,
    services: Vec<String>,
    source: String,
}

#[derive(Serialize, ToSchema)]
pub struct Summary {
    task_summary: Counts,
}

/// How many tasks there are of each kind.
#[derive(Serialize, ToSchema)]
struct Counts {
    status: BTreeMap<Health, usize>,
    enabled: BTreeMap<bool, usize>,
}

type Answer = Result<Json<BTreeMap<TaskName, Status>>, ApiError>;

/// Counts of tasks, by status and by whether they are enabled
#[utoipa::path(
    get, path = "/v1/status", operation_id = "get_summary",
    responses((status = 200, body = Summary), (status = "default", body = ApiError)),
)]
pub async fn summary(State(daemon): State<Handle>) -> Result<Json<Summary>, ApiError> {
    let tasks = daemon.statuses().await?;
    let status = [Health::Successful, Health::Errored, Health::Critical, Health::Unknown]
        .map(|health| (health, tasks.iter().filter(|one| Health::of(one) == health).count()));
    let enabled =
        [true, false].map(|is| (is, tasks.iter().filter(|one| one.task.enabled == is).count()));
    Ok(Json(Summary { task_summary: Counts { status: status.into(), enabled: enabled.into() } }))
}

pub async fn cluster() -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "high availability is not configured")
}

/// The status of every task, by name
#[utoipa::path(
    get, path = "/v1/status/tasks", operation_id = "list_statuses", params(Parameters),
    responses((status = 200, body = BTreeMap<String, Status>), (status = "default", body = ApiError)),
)]
pub async fn all(
    State(daemon): State<Handle>,
    query: Result<Params<Parameters>, ApiError>,
) -> Answer {
    Ok(query
        .and_then(Selection::new)
        .map_err(ApiError::bare)?
        .answer(daemon.statuses().await?, Plans::Counted))
}

/// The status of one task, in a map of one
#[utoipa::path(
    get, path = "/v1/status/tasks/{name}", operation_id = "get_status", params(TaskPath, Parameters),
    responses((status = 200, body = BTreeMap<String, Status>), (status = "default", body = ApiError)),
)]
pub async fn one(
    State(daemon): State<Handle>,
    name: Result<Name, ApiError>,
    query: Result<Params<Parameters>, ApiError>,
) -> Answer {
    let selection = query.and_then(Selection::new).map_err(ApiError::bare)?;
    let Name(name) = name.map_err(ApiError::bare)?;
    let found = daemon.status(name.clone()).await?;
    Ok(selection.answer(
        vec![found.ok_or_else(|| ApiError::no_such_task(name.as_str()).bare())?],
        Plans::Shown,
    ))
}

struct Selection {
    events: bool,
    health: Option<Health>,
}

impl Selection {
    fn new(Params(Parameters { include, status }): Params<Parameters>) -> Result<Self, ApiError> {
        if include.as_ref().is_some_and(|include| include != "events") {
            return Err(ApiError::bad_request("`include` takes only `events`"));
        }
        let health = status.map(|status| serde_json::from_value(status.to_lowercase().into()));
        let health = health
            .transpose()
            .map_err(|error| ApiError::bad_request(format!("`status`: {error}")))?;
        Ok(Self { events: include.is_some(), health })
    }

    fn answer(&self, tasks: Vec<TaskStatus>, plans: Plans) -> Json<BTreeMap<TaskName, Status>> {
        let statuses = tasks.into_iter().map(|task| Status::new(task, self.events, plans));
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
    /// Without events or the text of plans.
    pub fn brief(status: TaskStatus) -> Self {
        Self::new(status, false, Plans::Counted)
    }

    fn new(status: TaskStatus, with_events: bool, plans: Plans) -> Self {
        let pending = |since, plan: &Plan| Pending {
            since,
            changes: plan.changes,
            plan: (plans == Plans::Shown).then(|| plan.text.clone()),
        };
        let TaskStatus { task, runs, .. } = &status;
        let providers = || task.providers.iter().map(|provider| provider.id.clone()).collect();
        let config = || EventConfig {
            providers: providers(),
            services: task.written.services.clone(),
            source: module_source(task),
        };
        let events = runs.iter().filter(|_| with_events);
        let (phase, next_retry) = match status.phase {
            Phase::Idle => ("idle", None),
            Phase::Buffering => ("buffering", None),
            Phase::Queued => ("queued", None),
            Phase::Running => ("running", None),
            Phase::Held => ("held", None),
            Phase::Retrying { at } => {
                let wait = at.saturating_duration_since(Instant::now());
                // Rounded, or the gap between reading two clocks would make each answer differ.
                let at = Timestamp::now().checked_add(wait);
                ("retrying", at.and_then(|at| at.round(Unit::Millisecond)).ok())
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
            events: events.map(|run| Event::new(run, &task.name, config())).collect(),
            providers: providers(),
            services: task.written.services.clone(),
            phase,
            next_retry,
            stale: status.stale,
            hold: status.hold.map(|hold| Hold {
                id: hold.id.clone(),
                reason: hold.reason.clone(),
                pending: pending(hold.since, &hold.plan),
            }),
            drift: status.drift.map(|drift| pending(drift.since, &drift.plan)),
            waiting_for: status.waiting_for,
        }
    }
}

impl Event {
    fn new(run: &Run, task_name: &TaskName, config: EventConfig) -> Self {
        Self {
            id: run.id,
            success: run.error().is_none(),
            start_time: local(run.start_time),
            end_time: local(run.end_time),
            task_name: task_name.clone(),
            trigger: run.trigger,
            error: run.error().map(Fault::new),
            config,
        }
    }
}

/// RFC 3339 in this machine's zone, as CTS gives it.
fn local(time: Timestamp) -> String {
    match TimeZone::system().to_offset(time) {
        Offset::UTC => time.to_string(),
        offset => time.display_with_offset(offset).to_string(),
    }
}
