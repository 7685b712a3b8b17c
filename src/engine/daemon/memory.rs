//! What the store knows of a task when the daemon takes it on.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::engine::pipeline::Precedent;
use crate::engine::registry::RegisteredTask;
use crate::engine::runner::Runner;
use crate::store::{StoreError, TaskRecord};
use crate::task::{Digest, Hold, Outputs, RemovalRecord, Run, Task, TaskName};

/// CTS judges a task's status by this many runs.
pub const RECENT_RUNS: usize = 5;

#[derive(Default)]
pub struct Memory {
    pub runs: Vec<Run>,
    pub hold: Option<Arc<Hold>>,
    pub outputs: Option<Arc<Outputs>>,
    pub applied_at: Option<Timestamp>,
    /// Whether an apply has begun whose end nobody has recorded.
    pub is_unfinished: bool,
    pub baseline: Option<Digest>,
    pub precedent: Arc<Precedent>,
    pub removals: Option<RemovalRecord>,
}

impl Memory {
    /// Gives nothing in a cluster, where a member reads a task's record when it becomes the owner.
    pub async fn of_each(
        tasks: Vec<&RegisteredTask>,
        runner: &Runner,
    ) -> Result<BTreeMap<TaskName, Self>, StoreError> {
        let (store, mut memories) = (&runner.store, BTreeMap::new());
        if store.is_shared() || tasks.is_empty() {
            return Ok(memories);
        }
        let mut histories = store.recent_runs(RECENT_RUNS).await?;
        for RegisteredTask { task, baseline, .. } in tasks {
            let runs = histories.remove(task.name.as_str()).unwrap_or_default();
            let record = store.record(&task.name).await?;
            memories.insert(
                task.name.clone(),
                Self::read(task, runs, record, *baseline, runner).await?,
            );
        }
        Ok(memories)
    }

    pub async fn of(task: &Task, runner: &Runner) -> Result<Self, StoreError> {
        let (store, name) = (&runner.store, &task.name);
        let (mut runs, record, baseline) =
            tokio::try_join!(store.runs(name), store.record(name), store.baseline(name))?;
        runs.truncate(RECENT_RUNS);
        Self::read(task, runs, record, baseline, runner).await
    }

    /// For a task that is being created: only what protects the instances of its predecessor.
    pub async fn inherited(task: &Task, runner: &Runner) -> Result<Self, StoreError> {
        if runner.predecessor(task).is_none() {
            return Ok(Self::default());
        }
        let Self { precedent, removals, .. } = Self::of(task, runner).await?;
        Ok(Self { precedent, removals, ..Self::default() })
    }

    async fn read(
        task: &Task,
        runs: Vec<Run>,
        record: TaskRecord,
        baseline: Option<Digest>,
        runner: &Runner,
    ) -> Result<Self, StoreError> {
        let (precedent, removals) =
            Precedent::read(&runner.store, &task.name, runner.predecessor(task), &record).await?;
        let TaskRecord { hold, applied, revisions, .. } = record;
        let (hold, applied_at) =
            (hold.filter(|hold| !hold.rejected), applied.as_ref().map(|it| it.time));
        Ok(Self {
            runs,
            hold,
            outputs: applied.and_then(|it| it.outputs),
            applied_at,
            is_unfinished: revisions.is_unfinished(),
            baseline,
            precedent,
            removals,
        })
    }
}
