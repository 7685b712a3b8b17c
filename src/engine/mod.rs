//! Decides what runs when, and carries each run out.
//!
//! `scheduler` makes the decisions and `runner` does the work. `daemon` and `batch` (once and
//! inspect) are the two loops that join them to the catalogs.

mod admission;
mod assembly;
pub mod batch;
pub mod daemon;
pub mod offline;
mod pipeline;
pub mod recipe;
pub mod registry;
mod runner;
mod scheduler;
#[cfg(test)]
mod simulation;

use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::assembly::AssemblyError;
use self::pipeline::Pipeline;
pub use self::runner::{
    ApplyEffect, Review, RolloutLag, RunError, RunReport, RunRequest, Runner, hooks,
};
pub use self::scheduler::Phase;
use self::scheduler::Verdict;
use crate::catalog::Catalogs;
use crate::config::{Config, TaskRules};
use crate::task::{Outcome, Run, Task};

/// The parts that the daemon and a batch both work with.
#[derive(Clone)]
pub struct Engine {
    pub config: Arc<Config>,
    /// The files and directories that `config` was read from.
    paths: Arc<[PathBuf]>,
    pub catalogs: Catalogs,
    pub runner: Runner,
    pub rules: TaskRules,
    pub stop: Stop,
}

/// The two stages of stopping.
#[derive(Clone, Default)]
pub struct Stop {
    /// Start nothing more, and let running applies finish.
    pub drain: CancellationToken,
    /// Interrupt them too.
    pub interrupt: CancellationToken,
}

impl Engine {
    fn pipeline(&self, task: &Task) -> Pipeline {
        Pipeline::open(task, &self.catalogs, &self.config.driver)
            .with_predecessor(self.runner.predecessor(task))
    }
}

impl From<&Run> for Verdict {
    fn from(run: &Run) -> Self {
        match run.outcome {
            Outcome::Applied { .. } => Self::Applied,
            Outcome::Unchanged => Self::Unchanged,
            Outcome::Held { .. } => Self::Held,
            Outcome::Rejected { .. } => Self::Rejected,
            Outcome::Drifted { .. } | Outcome::Frozen { .. } => Self::Untouched,
            Outcome::Failed { .. } => Self::Failed,
        }
    }
}
