//! Runs and plans, as they are reported and remembered.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::InputDiff;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    #[schema(value_type = String, format = "uuid")]
    pub id: Uuid,
    pub trigger: Trigger,
    #[schema(value_type = String, format = DateTime)]
    pub start_time: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub end_time: Timestamp,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Against the last successful apply.
    pub inputs: InputDiff,
}

/// Why a task ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// The daemon started.
    Start,
    /// The daemon started and found nothing changed, so it makes sure when it has time.
    Check,
    /// The condition's data changed.
    Change,
    Schedule,
    /// The run before failed.
    Retry,
    /// `tfsync run`.
    Once,
    /// It was enabled, and had missed something.
    Enable,
    /// Somebody asked for this run through the API.
    Request,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Outcome {
    Applied {
        changes: Changes,
    },
    /// All was as at the last successful apply, so Terraform was not started.
    Unchanged,
    Failed {
        error: String,
    },
}

/// Counts of resources. One that is replaced counts as added and as destroyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Changes {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
}

/// What an apply would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// As Terraform prints it, without colour.
    pub text: String,
    /// Also true where only outputs change.
    pub changes_present: bool,
    pub changes: Changes,
}

impl Run {
    pub fn duration(&self) -> Duration {
        self.end_time.duration_since(self.start_time).try_into().unwrap_or_default()
    }

    /// Whether it belongs in the task's history. As in CTS, every cron time leaves a trace.
    pub fn is_news(&self) -> bool {
        self.outcome != Outcome::Unchanged || self.trigger == Trigger::Schedule
    }

    pub fn error(&self) -> Option<&str> {
        match &self.outcome {
            Outcome::Failed { error } => Some(error),
            Outcome::Applied { .. } | Outcome::Unchanged => None,
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "+{} ~{} -{}", self.add, self.change, self.destroy)
    }
}
