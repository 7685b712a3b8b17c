//! What a task last applied, as its pipeline compares the catalog with it.

use std::sync::OnceLock;

use crate::store::{StoredApply, TaskRecord};
use crate::task::{AppliedEntries, Inputs, LastApply, Task, Watches};

#[derive(Default)]
pub struct Precedent {
    /// It is there if the apply is known only from the store.
    stored: Option<(StoredApply, Option<Watches>)>,
    entries: OnceLock<AppliedEntries>,
}

impl Precedent {
    pub fn stored(apply: StoredApply, record: &TaskRecord) -> Self {
        let watches = record.definition.as_ref().map(|it| it.signature.watches.clone());
        let stored = (!apply.is_empty()).then_some((apply, watches));
        Self { stored, entries: OnceLock::new() }
    }

    pub fn applied(task: &Task, inputs: Inputs) -> Self {
        Self { stored: None, entries: AppliedEntries::new(inputs, Watches::of(task)).into() }
    }

    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    pub fn agrees_with(&self, now: &Inputs, service: &str) -> bool {
        self.entries(now).inputs().agree_on(now, service)
    }

    pub(super) fn last_apply(&self) -> LastApply {
        match (&self.stored, self.entries.get()) {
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
