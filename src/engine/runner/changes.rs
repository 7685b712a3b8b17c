//! What a run changes in its task's inputs, for its history, the task's journal and the log.

use std::sync::Arc;

use super::{RunRequest, Runner};
use crate::files::blocking;
use crate::secrets::mask;
use crate::store::StoreError;
use crate::task::{
    EntryChange, InputIndex, Inputs, JournalEntry, Purpose, Run, RunChanges, Variable,
};

/// How many of one apply's instances the log names.
const MAX_LOGGED: usize = 20;

impl Runner {
    /// Against the last successful apply, whose inputs are `known` or else read from the store.
    /// `index` is that of the request's inputs, if it has been made.
    pub(super) async fn changes(
        &self,
        request: &RunRequest,
        index: Option<Arc<InputIndex>>,
        known: Option<Inputs>,
    ) -> Result<RunChanges, StoreError> {
        let (name, now) = (&request.task.name, request.inputs.clone());
        let objects = self.store.revisions(name).await?.succeeded_inputs();
        let earlier = self.store.index(name, objects).await?;
        let record =
            if known.is_none() { self.store.recorded_inputs(name, objects).await? } else { None };
        Ok(blocking(move || {
            let before =
                known.or_else(|| Some(now.as_recorded(&record?).inputs)).unwrap_or_default();
            let diff = index.unwrap_or_else(|| Arc::new(now.index())).since(&earlier);
            RunChanges::of(diff, &before, &now, |text| mask(text).into_owned())
        })
        .await)
    }

    /// For a run that has applied.
    pub(super) async fn add_to_journal(
        &self,
        request: &RunRequest,
        run: &Run,
        mut changes: Vec<EntryChange>,
    ) -> Result<(), StoreError> {
        changes.retain(|it| it.variable == Variable::Services.name());
        if changes.is_empty()
            || request.task.purpose != Purpose::Catalog
            || !request.inputs.feeds(Variable::Services)
        {
            return Ok(());
        }
        let task_name = &request.task.name;
        for EntryChange { key, change, instance, reason, .. } in changes.iter().take(MAX_LOGGED) {
            let (address, port) = instance.as_ref().map(|it| (&it.address, it.port)).unzip();
            tracing::info!(%task_name, key, address, port, reason, "instance {change}");
        }
        changes.iter_mut().for_each(|it| it.values.clear());
        self.store
            .add_to_journal(task_name, JournalEntry { time: run.end_time, run: run.id, changes })
            .await
    }
}
