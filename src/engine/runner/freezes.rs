//! The runner's side of freezes: which are in force, and the evidence that a run only removes instances.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Prepared, RunError, RunRequest, Runner};
use crate::driver::LocalSource;
use crate::engine::admission::InputChange;
use crate::files::blocking;
use crate::store::StoreError;
use crate::task::{Footprint, Freeze, Freezes, Purpose, Task};

impl Prepared {
    /// What the last apply was to touch, if a freeze let it through and it failed.
    pub(super) fn failed_removal(&self) -> Option<&Footprint> {
        self.before.revisions.newest().filter(|_| self.before.digest.is_none())?.removal.as_ref()
    }
}

impl Runner {
    /// By what the store had when it was last read.
    pub fn freezes(&self) -> Freezes {
        let (schedules, records) = (&self.config.freezes, self.freeze_records.borrow());
        match schedules.is_empty() && records.is_empty() {
            true => Freezes::default(),
            false => Freezes::at(Timestamp::now(), &TimeZone::system(), schedules, &records),
        }
    }

    pub async fn read_freezes(&self) -> Result<(), StoreError> {
        // Otherwise an older reading could end last.
        let _one_at_a_time = self.freeze_reading.lock().await;
        let records = self.store.freezes().await?;
        self.freeze_records.send_if_modified(|known| std::mem::replace(known, records) != *known);
        Ok(())
    }

    /// In a cluster it asks the store, since another member may just have begun a freeze. The
    /// machines' controller sees to their freezes itself.
    pub(super) async fn freeze_over(&self, task: &Task) -> Result<Option<Freeze>, StoreError> {
        if task.purpose != Purpose::Catalog {
            return Ok(None);
        }
        if !self.store.is_shared() {
            return Ok(self.freezes().over(task).cloned());
        }
        let records = self.store.freezes().await?;
        Ok(Freezes::at(Timestamp::now(), &TimeZone::system(), &self.config.freezes, &records)
            .over(task)
            .cloned())
    }

    /// Under a freeze that allows removals, the request gets the task and the module of the last
    /// apply, so that a removal takes no edit along. If those are gone, admission finds the edit.
    pub(super) async fn without_edits(&self, request: RunRequest) -> Result<RunRequest, RunError> {
        if !self.freezes().over(&request.task).is_some_and(Freeze::allows_removals) {
            return Ok(request);
        }
        let mut task = Task::clone(request.applied_task.as_ref().unwrap_or(&request.task));
        (task.enabled, task.guard) = (request.task.enabled, request.task.guard);
        let (earlier, record) = (
            RunRequest { task: Arc::new(task), ..request.clone() },
            self.store.record(&request.task.name).await?,
        );
        Ok(self.with_previous_edition(&earlier, &record).await.unwrap_or(request))
    }

    /// Copies the task's module, for `without_edits`.
    pub async fn keep_module_of(&self, task: Arc<Task>) {
        let (config, read) = (self.config.clone(), task.clone());
        let local = blocking(move || LocalSource::read(&read, &config).map(Arc::new)).await;
        self.keep_module(&task, local.filter(|_| task.root.is_none())).await;
    }

    pub(super) async fn input_change(&self, run: &Prepared) -> Result<InputChange, RunError> {
        let (revisions, inputs) = (&run.before.revisions, run.request.inputs.clone());
        let record =
            self.store.recorded_inputs(&run.job.task.name, revisions.applied_inputs()).await?;
        let removals = blocking(move || inputs.removals_since(&record?)).await;
        Ok(match removals {
            Some(_) if run.failed_removal().is_some() => InputChange::Removal,
            Some(1..) if revisions.to_replay().is_some() => InputChange::RemovalAfterKill,
            Some(1..) => InputChange::Removal,
            Some(0) | None => InputChange::Other,
        })
    }
}
