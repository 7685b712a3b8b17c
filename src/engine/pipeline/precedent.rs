//! What a task last applied, as its pipeline compares the catalog with it.

use std::sync::{Arc, OnceLock};

use crate::store::{Store, StoreError, StoredApply, TaskRecord};
use crate::task::{
    AppliedEntries, Inputs, LastApply, PoolComparison, RemovalRecord, Task, TaskName, Watches,
};

#[derive(Default)]
pub struct Precedent {
    /// It is there if the apply is known only from the store.
    stored: Option<(StoredApply, Option<Watches>)>,
    entries: OnceLock<AppliedEntries>,
    /// If `entries` are those of an apply that failed half-way: the last one that did not.
    completed: Option<Arc<Self>>,
}

impl Precedent {
    /// What the store has of the last apply of the task with this `record`, and of its removals.
    /// Until its first run, a renamed task has both under the name of its `predecessor`.
    pub async fn read(
        store: &Store,
        name: &TaskName,
        predecessor: Option<&TaskName>,
        record: &TaskRecord,
    ) -> Result<(Arc<Self>, Option<RemovalRecord>), StoreError> {
        let (name, record) = match predecessor.filter(|_| record.revisions.newest().is_none()) {
            Some(old) => (old, &store.record(old).await?),
            None => (name, record),
        };
        let (apply, removals) =
            tokio::try_join!(store.last_apply(name, &record.revisions), store.removals(name))?;
        let watches = record.definition.as_ref().map(|it| it.signature.watches.clone());
        let stored = (!apply.is_empty()).then_some((apply, watches));
        Ok((Arc::new(Self { stored, ..Self::default() }), removals))
    }

    pub fn applied(task: &Task, inputs: Inputs) -> Self {
        Self { entries: AppliedEntries::new(inputs, Watches::of(task)).into(), ..Self::default() }
    }

    /// The infrastructure may have the instances of an apply that failed, so those are protected.
    pub fn then_failed(self: &Arc<Self>, task: &Task, inputs: Inputs) -> Self {
        let completed = Some(self.completed.as_ref().unwrap_or(self).clone());
        Self { completed, ..Self::applied(task, inputs) }
    }

    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    pub fn agrees_with(&self, now: &Inputs, service: &str) -> bool {
        self.entries(now).inputs().agree_on(now, service)
    }

    /// `now` are the task's present inputs.
    pub fn compared_with<'a>(&'a self, now: &'a Inputs) -> PoolComparison<'a> {
        let tried = self.completed.as_ref().map(|_| self.entries(now).inputs());
        PoolComparison { applied: self.completed().entries(now), tried, now }
    }

    /// The last apply that did not fail half-way.
    pub(super) fn completed(&self) -> &Self {
        self.completed.as_deref().unwrap_or(self)
    }

    pub(super) fn last_apply(&self) -> LastApply {
        let Self { stored, entries, .. } = self.completed();
        match (stored, entries.get()) {
            (Some((stored, _)), _) => stored.unpack(),
            (None, entries) => entries.map(|it| LastApply::of(it.inputs())).unwrap_or_default(),
        }
    }

    /// `now` are the task's present inputs.
    pub(super) fn entries(&self, now: &Inputs) -> &AppliedEntries {
        self.entries.get_or_init(|| match &self.stored {
            Some((stored, watches)) => {
                AppliedEntries::restored(&stored.unpack(), watches.clone(), now)
            }
            None => AppliedEntries::default(),
        })
    }
}
