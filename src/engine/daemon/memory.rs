//! What the store knows of a task when the daemon takes it on.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::engine::registry::RegisteredTask;
use crate::store::{Standing, Store, StoreError, StoredApply};
use crate::task::{Digest, Hold, Outputs, Run, TaskName};

/// As many as CTS judges a task's status by.
pub const RECENT_RUNS: usize = 5;

#[derive(Default)]
pub struct Memory {
    pub runs: Vec<Run>,
    pub hold: Option<Arc<Hold>>,
    pub outputs: Option<Arc<Outputs>>,
    pub applied_at: Option<Timestamp>,
    pub baseline: Option<Digest>,
    pub last_apply: StoredApply,
}

impl Memory {
    /// Empty in a cluster, where a task's is read only as the task is taken on.
    pub async fn of_each(
        tasks: &[RegisteredTask],
        store: &Store,
    ) -> Result<BTreeMap<TaskName, Self>, StoreError> {
        let mut memories = BTreeMap::new();
        if store.is_shared() {
            return Ok(memories);
        }
        let mut histories = store.recent_runs(RECENT_RUNS).await?;
        for RegisteredTask { task, baseline, .. } in tasks {
            let runs = histories.remove(task.name.as_str()).unwrap_or_default();
            let (standing, last_apply) =
                tokio::try_join!(store.standing(&task.name), store.last_apply(&task.name))?;
            memories.insert(task.name.clone(), Self::new(runs, standing, *baseline, last_apply));
        }
        Ok(memories)
    }

    pub async fn of(name: &TaskName, store: &Store) -> Result<Self, StoreError> {
        let (mut runs, standing, baseline, last_apply) = tokio::try_join!(
            store.runs(name),
            store.standing(name),
            store.baseline(name),
            store.last_apply(name)
        )?;
        runs.truncate(RECENT_RUNS);
        Ok(Self::new(runs, standing, baseline, last_apply))
    }

    fn new(
        runs: Vec<Run>,
        Standing { hold, applied, .. }: Standing,
        baseline: Option<Digest>,
        last_apply: StoredApply,
    ) -> Self {
        let (hold, applied_at) =
            (hold.filter(|hold| !hold.rejected), applied.as_ref().map(|it| it.time));
        Self {
            runs,
            hold,
            outputs: applied.and_then(|it| it.outputs),
            applied_at,
            baseline,
            last_apply,
        }
    }
}
