//! What a place must do to hold the store: keep each task's facts as JSON text, and its runs.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{Forget, StoreError};
use crate::task::{Outcome, Run, Secret, TaskName};

pub type Answer<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// A fact's new text, or `None` to remove it.
pub type Change = (Fact, Option<String>);

pub trait Backend: Send + Sync {
    fn key(&self) -> &Secret;
    fn damaged(&self, reason: String) -> StoreError;

    fn fact(&self, task: &TaskName, fact: Fact) -> Answer<'_, Option<String>>;
    fn of_every_task(&self, fact: Fact) -> Answer<'_, BTreeMap<String, String>>;
    /// All of them, or none.
    fn write(&self, task: &TaskName, changes: Vec<Change>) -> Answer<'_, ()>;
    fn forget(&self, task: &TaskName, what: Forget) -> Answer<'_, ()>;

    /// Drops the oldest beyond [`kept_runs`]. Calls for one task do not overlap.
    fn add_run(&self, task: &TaskName, run: Run, output: String) -> Answer<'_, ()>;
    fn runs(&self, task: &TaskName) -> Answer<'_, Vec<Run>>;
    fn run_with_output(&self, task: &TaskName, id: Uuid) -> Answer<'_, Option<(Run, String)>>;
    fn recent_runs(&self, count: usize) -> Answer<'_, BTreeMap<String, Vec<Run>>>;
}

impl dyn Backend + '_ {
    pub fn parse<T: DeserializeOwned>(
        &self,
        task: &str,
        fact: Fact,
        text: &str,
    ) -> Result<T, StoreError> {
        // serde's own message can quote a value, and a value can be a secret.
        serde_json::from_str(text)
            .map_err(|_| self.damaged(format!("`{}` of task '{task}' is unreadable", fact.name())))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fact {
    Created,
    Switch,
    Baseline,
    Deleted,
    Digest,
    Applied,
    Hold,
    Inputs,
    Entries,
    /// Under a machine's id, beside the facts of its runs.
    Machine,
    /// Under the name of a machine set.
    Scale,
}

impl Fact {
    /// `Scale` is last, as the one that is not forgotten with a task or a machine.
    pub const ALL: [Self; 11] = [
        Self::Created,
        Self::Switch,
        Self::Baseline,
        Self::Deleted,
        Self::Digest,
        Self::Applied,
        Self::Hold,
        Self::Inputs,
        Self::Entries,
        Self::Machine,
        Self::Scale,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Switch => "switch",
            Self::Baseline => "baseline",
            Self::Deleted => "deleted",
            Self::Digest => "digest",
            Self::Applied => "applied",
            Self::Hold => "hold",
            Self::Inputs => "inputs",
            Self::Entries => "entries",
            Self::Machine => "machine",
            Self::Scale => "scale",
        }
    }

    /// Whether it comes from the API rather than from a run.
    pub fn is_edit(self) -> bool {
        matches!(self, Self::Created | Self::Switch | Self::Baseline | Self::Deleted)
    }

    pub fn is_of_machines(self) -> bool {
        matches!(self, Self::Machine | Self::Scale)
    }

    /// Whether a run wrote it, and so another could work it out again.
    pub fn is_history(self) -> bool {
        !self.is_edit() && !self.is_of_machines()
    }

    pub fn is(self, value: Option<impl Serialize>) -> Change {
        (self, value.as_ref().map(json))
    }

    pub fn gone(self) -> Change {
        (self, None)
    }
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("what is stored has only text for keys")
}

/// Whether the run did not start Terraform.
pub fn is_idle(run: &Run) -> bool {
    run.outcome == Outcome::Unchanged
}

/// For each task. Idle runs are counted apart, so that a frequent schedule does not push the real
/// ones out.
pub fn kept_runs(idle: bool) -> u32 {
    if idle { 5 } else { 50 }
}
