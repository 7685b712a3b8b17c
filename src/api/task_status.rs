//! One task's status: CTS's answer, and what the task is doing now.

use std::time::Instant;

use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, Unit};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::cluster::Standing;
use super::error::Fault;
use crate::driver::module_source;
use crate::engine::Phase;
use crate::engine::daemon::TaskStatus;
use crate::sensitive::redact_urls;
use crate::task::{Changes, Plan, Run, Skipped, Stale, TaskName, Trigger};

/// The metric counts them all, and the log names them all.
const MAX_SKIPPED: usize = 100;

/// By the task's latest runs alone, as in CTS.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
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
    /// In a cluster, the id of the member that runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<Stale>,
    /// The entries of the catalog that the module cannot be given as they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<Skipped>,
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
    /// Where the service that made the plan shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    url: Option<String>,
}

/// Whether an answer has the text of plans, which can be long.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plans {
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
    pub fn new(status: TaskStatus, standing: Standing, with_events: bool, plans: Plans) -> Self {
        let pending = |since, plan: &Plan| Pending {
            since,
            changes: plan.changes,
            url: plan.url.clone(),
            plan: (plans == Plans::Shown).then(|| plan.text.clone()),
        };
        let TaskStatus { task, runs, .. } = &status;
        let providers = || task.providers.iter().map(|provider| provider.id.clone()).collect();
        let config = || EventConfig {
            providers: providers(),
            services: task.written.services.clone(),
            source: redact_urls(&module_source(task)).into_owned(),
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
            status: if standing.doubt.is_some() { Health::Unknown } else { Health::of(&status) },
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
            owner: standing.owner,
            stale: standing.doubt.or(status.stale),
            skipped: status.skipped.iter().take(MAX_SKIPPED).cloned().collect(),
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
