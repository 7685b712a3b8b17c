//! The data of `/v1/events`. A member of a cluster reads these types from the other members too.

use std::borrow::{Borrow, BorrowMut};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::task_status::{OwnerInfo, Plans, Status};
use crate::engine::daemon::TaskStatus;
use crate::task::{Run, RunResult, TaskName, Trigger};

/// The longest silence. Proxies keep the stream open, and each end finds out if the other has gone.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// A task's status, and what an overview of all tasks needs besides.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskEvent {
    #[serde(flatten)]
    pub status: Status,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    description: String,
    instances: Option<usize>,
    /// When its inputs last changed.
    #[serde(default)]
    inputs_time: Option<Timestamp>,
    running: Option<CurrentRun>,
    runs: Vec<BriefRun>,
}

#[derive(Clone, Serialize, Deserialize)]
struct CurrentRun {
    trigger: Trigger,
    since: Timestamp,
}

/// A run without its inputs and its error, which can be long.
#[derive(Clone, Serialize, Deserialize)]
struct BriefRun {
    id: Uuid,
    trigger: Trigger,
    result: RunResult,
    end_time: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct RunEvent {
    pub task_name: TaskName,
    pub run: Arc<Run>,
}

#[derive(Serialize, Deserialize)]
pub struct RemovedEvent {
    pub task_name: TaskName,
}

/// How many events of each kind a slow client did not get.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct MissedEvent {
    pub runs: u64,
    pub machines: u64,
}

impl TaskEvent {
    pub fn new(status: TaskStatus, owner: OwnerInfo) -> Self {
        let brief = |run: &Arc<Run>| BriefRun {
            id: run.id,
            trigger: run.trigger,
            result: run.outcome.result(),
            end_time: run.end_time,
        };
        let running = status.progress.as_ref();
        Self {
            description: status.task.description.clone(),
            instances: status.instances,
            inputs_time: status.inputs_time,
            running: running.map(|run| CurrentRun { trigger: run.trigger, since: run.since }),
            runs: status.runs.iter().map(brief).collect(),
            status: Status::new(status, owner, false, Plans::Counted),
        }
    }
}

impl Borrow<Status> for TaskEvent {
    fn borrow(&self) -> &Status {
        &self.status
    }
}

impl BorrowMut<Status> for TaskEvent {
    fn borrow_mut(&mut self) -> &mut Status {
        &mut self.status
    }
}
