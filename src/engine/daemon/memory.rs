//! What the store knows of a task when the daemon takes it on.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::engine::pipeline::Precedent;
use crate::engine::registry::RegisteredTask;
use crate::store::{Store, StoreError, StoredApply, TaskRecord};
use crate::task::{Digest, Hold, Outputs, RemovalRecord, Run, TaskName};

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
        store: &Store,
    ) -> Result<BTreeMap<TaskName, Self>, StoreError> {
        let mut memories = BTreeMap::new();
        if store.is_shared() || tasks.is_empty() {
            return Ok(memories);
        }
        let mut histories = store.recent_runs(RECENT_RUNS).await?;
        for RegisteredTask { task, baseline, .. } in tasks {
            let runs = histories.remove(task.name.as_str()).unwrap_or_default();
            let record = store.record(&task.name).await?;
            let last_apply = store.last_apply(&task.name, &record.revisions).await?;
            let removals = store.removals(&task.name).await?;
            let memory = Self { removals, ..Self::new(runs, record, *baseline, last_apply) };
            memories.insert(task.name.clone(), memory);
        }
        Ok(memories)
    }

    pub async fn of(name: &TaskName, store: &Store) -> Result<Self, StoreError> {
        let (mut runs, record, baseline, removals) = tokio::try_join!(
            store.runs(name),
            store.record(name),
            store.baseline(name),
            store.removals(name)
        )?;
        let last_apply = store.last_apply(name, &record.revisions).await?;
        runs.truncate(RECENT_RUNS);
        Ok(Self { removals, ..Self::new(runs, record, baseline, last_apply) })
    }

    fn new(
        runs: Vec<Run>,
        record: TaskRecord,
        baseline: Option<Digest>,
        last_apply: StoredApply,
    ) -> Self {
        let precedent = Arc::new(Precedent::stored(last_apply, &record));
        let TaskRecord { hold, applied, revisions, .. } = record;
        let (hold, applied_at) =
            (hold.filter(|hold| !hold.rejected), applied.as_ref().map(|it| it.time));
        Self {
            runs,
            hold,
            outputs: applied.and_then(|it| it.outputs),
            applied_at,
            is_unfinished: revisions.is_unfinished(),
            baseline,
            precedent,
            removals: None,
        }
    }
}
