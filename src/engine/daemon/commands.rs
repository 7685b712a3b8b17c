//! What can be asked of the daemon.

use std::sync::Arc;

use serde_json::Value;
use uuid::Uuid;

use super::{Handle, Stopped};
use crate::task::{Digest, Plan, Run, Task, TaskName};

/// Why a command was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error("task '{0}' does not exist")]
    NoSuchTask(TaskName),
    #[error("task '{0}' already exists")]
    Exists(TaskName),
    /// The task's definition, its query or its module is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("the task's inputs have moved since it was inspected; inspect it again")]
    Moved,
    /// The task is in a state that does not allow it.
    #[error("{0}")]
    Conflict(String),
    /// A catalog cannot answer.
    #[error("{0}")]
    Unavailable(String),
    /// Terraform or the store failed.
    #[error("{0}")]
    Failed(String),
}

pub struct Inspection {
    pub plan: Plan,
    /// Of all that the plan was made from.
    pub digest: Digest,
}

/// When a task that is created or enabled is applied.
#[derive(Clone, Copy)]
pub enum Apply {
    Later,
    /// Before the command returns; with the digest of an inspection, only if that still holds.
    Now(Option<Digest>),
}

impl Handle {
    /// Plans a task that does not exist. `definition` is a `task` block in JSON.
    pub async fn inspect_new(
        &self,
        _definition: Value,
    ) -> Result<(Arc<Task>, Inspection), Refusal> {
        Err(Refusal::Moved)
    }

    pub async fn create(&self, _definition: Value, _apply: Apply) -> Result<Arc<Task>, Refusal> {
        Err(Refusal::Moved)
    }

    /// Plans the task as if it were enabled.
    pub async fn inspect(&self, _name: TaskName) -> Result<Inspection, Refusal> {
        Err(Refusal::Moved)
    }

    pub async fn enable(&self, _name: TaskName, _apply: Apply) -> Result<(), Refusal> {
        Err(Refusal::Moved)
    }

    /// A run in progress goes on to its end.
    pub async fn disable(&self, _name: TaskName) -> Result<(), Refusal> {
        Err(Refusal::Moved)
    }

    /// Returns at once. The task goes when any run in progress has ended.
    pub async fn delete(&self, _name: TaskName) -> Result<(), Refusal> {
        Err(Refusal::Moved)
    }

    /// Applies the task on current catalog data, whether or not anything has changed.
    pub async fn run(&self, _name: TaskName) -> Result<Run, Refusal> {
        Err(Refusal::Moved)
    }

    /// Newest first.
    pub async fn runs(&self, _name: TaskName) -> Result<Vec<Run>, Refusal> {
        Err(Refusal::Moved)
    }

    /// One run, with what Terraform printed.
    pub async fn run_with_output(
        &self,
        _name: TaskName,
        _id: Uuid,
    ) -> Result<Option<(Run, String)>, Refusal> {
        Err(Refusal::Moved)
    }
}
