//! One task's status: CTS's answer, and what the task is doing now. The command line and the
//! other members of a cluster read the same type.

use std::fmt;
use std::time::Instant;

use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, Unit};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::children_summary::{ChildrenSummary, RolloutState};
use super::conditions::{self, StatusCondition};
use super::error::ErrorDetail;
use crate::driver::module_source;
use crate::engine::Phase;
use crate::engine::daemon::TaskStatus;
use crate::sensitive::redact_urls;
use crate::task::{
    Changes, FreezeTerms, InputDiff, NamePatterns, Plan, PoolCounts, Run, Skipped, Stale, TaskName,
    Trigger,
};

/// How many skipped or retained entries a status lists. The metrics count them all.
const MAX_LISTED: usize = 100;

/// A task's health, judged by its latest runs alone, as in CTS.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskHealth {
    Successful,
    /// The newest run failed, and no other.
    Errored,
    /// The newest run failed, and so did another.
    Critical,
    Unknown,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Status {
    #[schema(value_type = String)]
    pub task_name: TaskName,
    pub status: TaskHealth,
    pub enabled: bool,
    pub events_url: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<StatusEvent>,
    pub providers: Vec<String>,
    pub services: Vec<String>,
    pub phase: TaskPhase,
    /// What needs attention, the most pressing first.
    pub conditions: Vec<StatusCondition>,
    /// Its instances, once its catalogs have answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<PoolCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_cron_time: Option<Timestamp>,
    /// In a cluster, the id of the member that runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale: Option<Stale>,
    /// The entries of the catalog that the module cannot be given as they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_retry: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<HoldSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retained: Option<RetentionSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen: Option<FrozenSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<PendingPlan>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphaned: Option<OrphanSummary>,
    /// The task whose `for_each` has made this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub parent: Option<TaskName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutState>,
    /// For a task with `for_each`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub children: Option<ChildrenSummary>,
    /// The dependencies that keep it queued.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub waiting_for: Vec<TaskName>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct HoldSummary {
    pub id: String,
    pub reason: String,
    /// Whether the task's state is at fault, and `restore` would put a good copy in its place.
    #[serde(default)]
    pub can_restore: bool,
    #[serde(flatten)]
    pub pending: PendingPlan,
}

/// What stays as last applied, although the catalog no longer offers it.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct RetentionSummary {
    /// To approve it lets them go.
    pub id: String,
    pub reason: String,
    /// The keys of the first hundred.
    pub instances: Vec<String>,
    pub count: usize,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// When the last wait ends; `null` if time alone does not end it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

/// The freeze that governs a task, and what waits for its end.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct FrozenSummary {
    #[serde(flatten)]
    pub freeze: FreezeTerms,
    /// The changes of the catalog that wait.
    pub waiting: InputDiff,
    /// Whether a run has been put off, which may also be for an edit, a cron time or drift.
    pub due: bool,
    /// Why removals wait too, although the freeze allows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

/// What a task has left that is gone from the configuration, or whose services are gone.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct OrphanSummary {
    /// The number of its resources, if that is known.
    pub resources: Option<usize>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub applied_at: Option<Timestamp>,
    /// From when `destroy_after` has it destroyed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub destroy_at: Option<Timestamp>,
}

/// A plan that has not been applied.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct PendingPlan {
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub changes: Changes,
    /// Only in the status of one task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    /// Where the service that made the plan shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// What a task is doing now.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskPhase {
    Idle,
    Buffering,
    Queued,
    Running,
    Retrying,
    Held,
}

/// What a cluster adds to a task's status.
#[derive(Clone, Default)]
pub struct OwnerInfo {
    /// The id of the member that owns the task.
    pub id: Option<String>,
    /// Why the status does not come from that member.
    pub stale: Option<Stale>,
}

/// Whether an answer has the text of plans, which can be long.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Plans {
    Counted,
    Shown,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct StatusEvent {
    #[schema(value_type = String, format = "uuid")]
    pub id: Uuid,
    pub success: bool,
    #[schema(format = DateTime)]
    pub start_time: String,
    #[schema(format = DateTime)]
    pub end_time: String,
    #[schema(value_type = String)]
    pub task_name: TaskName,
    pub trigger: Trigger,
    pub error: Option<ErrorDetail>,
    config: EventConfig,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
struct EventConfig {
    providers: Vec<String>,
    services: Vec<String>,
    source: String,
}

impl TaskHealth {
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

impl fmt::Display for TaskHealth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for TaskPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Status {
    pub fn is_within(&self, tasks: &NamePatterns) -> bool {
        tasks.covers(&self.task_name, self.parent.as_ref())
    }

    pub fn is_running(&self) -> bool {
        self.phase == TaskPhase::Running
    }

    pub fn new(mut status: TaskStatus, owner: OwnerInfo, with_events: bool, plans: Plans) -> Self {
        let health =
            if owner.stale.is_some() { TaskHealth::Unknown } else { TaskHealth::of(&status) };
        status.stale = owner.stale.or(status.stale.take());
        let pending = |since, plan: &Plan| PendingPlan {
            since,
            changes: plan.changes,
            url: plan.url.clone(),
            plan: (plans == Plans::Shown).then(|| plan.text.clone()),
        };
        let TaskStatus { task, runs, .. } = &status;
        let providers = || task.providers.iter().map(|provider| provider.id.clone()).collect();
        let config = || EventConfig {
            providers: providers(),
            services: task.listed_services(),
            source: redact_urls(&module_source(task)).into_owned(),
        };
        let events = runs.iter().filter(|_| with_events);
        let (phase, next_retry) = match status.phase {
            Phase::Idle => (TaskPhase::Idle, None),
            Phase::Buffering => (TaskPhase::Buffering, None),
            Phase::Queued => (TaskPhase::Queued, None),
            Phase::Running => (TaskPhase::Running, None),
            Phase::Held => (TaskPhase::Held, None),
            Phase::Retrying { at } => {
                let wait = at.saturating_duration_since(Instant::now());
                // Rounded, or the gap between reading two clocks would make each answer differ.
                let at = Timestamp::now().checked_add(wait);
                (TaskPhase::Retrying, at.and_then(|at| at.round(Unit::Millisecond)).ok())
            }
        };
        let of_orphan = status.orphan.as_ref().map(|it| OrphanSummary {
            resources: it.resource_count(),
            applied_at: it.applied_at(),
            destroy_at: None,
        });
        let (parent, is_parent) = (task.parent().cloned(), task.for_each.is_some());
        let of_child = status
            .departure
            .map(|it| OrphanSummary { destroy_at: it.destroy_at, ..OrphanSummary::default() });
        Self {
            task_name: task.name.clone(),
            status: health,
            enabled: task.enabled,
            events_url: match runs.is_empty() {
                true => String::new(),
                false => format!("/v1/status/tasks/{}?include=events", task.name),
            },
            events: events.map(|run| StatusEvent::new(run, &task.name, config())).collect(),
            providers: providers(),
            services: task.listed_services(),
            phase,
            conditions: conditions::of_task(&status),
            pool: status.pool.as_ref().map(|it| it.counts()),
            next_cron_time: status.next_cron_time(),
            next_retry,
            owner: owner.id,
            stale: status.stale,
            skipped: status.skipped.iter().take(MAX_LISTED).cloned().collect(),
            hold: status.hold.map(|hold| HoldSummary {
                id: hold.id.clone(),
                reason: hold.reason.clone(),
                can_restore: hold.state_fault.is_some_and(|fault| fault.can_restore),
                pending: pending(hold.since, &hold.plan),
            }),
            retained: status.retention.map(|it| RetentionSummary {
                id: it.id.clone(),
                reason: it.reason.clone(),
                instances: it.keys.iter().take(MAX_LISTED).cloned().collect(),
                count: it.keys.len(),
                since: it.since,
                until: it.until,
            }),
            frozen: status.frozen.map(|it| FrozenSummary {
                freeze: it.freeze.terms(),
                waiting: it.waiting_diff(),
                due: it.is_due,
                obstacle: it.obstacle,
            }),
            drift: status.drift.map(|drift| pending(drift.since, &drift.plan)),
            orphaned: of_orphan.or(of_child),
            parent,
            rollout: status.rollout.map(RolloutState::from),
            children: is_parent.then(|| ChildrenSummary {
                refused: status.refusals,
                ..ChildrenSummary::default()
            }),
            waiting_for: status.waiting_for,
        }
    }
}

impl StatusEvent {
    fn new(run: &Run, task_name: &TaskName, config: EventConfig) -> Self {
        Self {
            id: run.id,
            success: run.error().is_none(),
            start_time: local(run.start_time),
            end_time: local(run.end_time),
            task_name: task_name.clone(),
            trigger: run.trigger,
            error: ErrorDetail::of_run(run),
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
