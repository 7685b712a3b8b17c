//! A run's outcome as one word, which the API, the metrics and the command line all use.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::run::Outcome;

/// The `result` of an [`Outcome`], without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunResult {
    Applied,
    Unchanged,
    Held,
    Rejected,
    Drifted,
    Failed,
    Frozen,
}

impl RunResult {
    /// Those that a run in a history can have.
    pub const ALL: [Self; 6] =
        [Self::Applied, Self::Unchanged, Self::Held, Self::Rejected, Self::Drifted, Self::Failed];
}

impl Outcome {
    pub fn result(&self) -> RunResult {
        match self {
            Self::Applied { .. } => RunResult::Applied,
            Self::Unchanged => RunResult::Unchanged,
            Self::Held { .. } => RunResult::Held,
            Self::Rejected { .. } => RunResult::Rejected,
            Self::Drifted { .. } => RunResult::Drifted,
            Self::Failed { .. } => RunResult::Failed,
            Self::Frozen { .. } => RunResult::Frozen,
        }
    }
}

impl fmt::Display for RunResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
