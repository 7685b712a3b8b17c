//! The ledger of a task's slices, checked against their states.
//!
//! Each state is signed with its members. A process reads them all once, since its store may have
//! been lost or restored, and an instance that it put into a second slice would be built twice.

use std::collections::{BTreeSet, HashSet};

use super::SliceSet;
use crate::driver::{Job, StateAccess};
use crate::engine::runner::{Prepared, RunError, Runner};
use crate::files::blocking;
use crate::store::StateLeft;
use crate::task::{SliceLedger, SliceMembers, SliceRecord, StateSummary, as_slice, inside_module};

impl Runner {
    /// `now` are the task's instances.
    pub(super) async fn ledger(
        &self,
        run: &Prepared,
        now: &SliceMembers,
    ) -> Result<SliceLedger, RunError> {
        let mut ledger = stored_ledger(run).await;
        if ledger.surveyed_by == Some(self.process) {
            return Ok(ledger);
        }
        let task = &run.job.task;
        let names = self.driver.state_names(&run.job, task.state_name().as_str()).await?;
        let own = names
            .iter()
            .filter_map(|it| as_slice(it))
            .filter(|it| it.0 == task.state_name().as_str());
        // An earlier number that the ledger lacks is that of a slice which has been removed.
        let unknown = own.map(|(_, number)| number).filter(|number| *number >= ledger.next);
        let numbers = BTreeSet::from_iter(unknown.chain(ledger.slices.keys().copied()).chain([0]));
        let states = self.for_slices(run, &numbers, |number| self.last_summary(run, number)).await;

        let (mut placed, mut lost) = (HashSet::new(), Vec::new());
        for (number, state) in states {
            let (is_there, state) = state?;
            lost.extend((!is_there).then_some(number));
            let Some(state) = state else { continue };
            ledger.next = ledger.next.max(number.saturating_add(1));
            ledger.recover(number, &state);
            if number == 0 && !ledger.slices.contains_key(&0) && state.may_have_resources() {
                // The task has run without slices, and a state cannot be split safely.
                ledger
                    .slices
                    .insert(0, SliceRecord { members: now.clone(), ..SliceRecord::default() });
            }
            if let Some(slice) = ledger.slices.get_mut(&number) {
                slice.resources = inside_module(&state.resources.unwrap_or_default());
                placed.extend(slice.members.iter().filter(|_| is_there).map(|it| it.key.clone()));
            }
        }
        for (_, slice) in ledger.slices.iter_mut().filter(|(number, _)| lost.contains(number)) {
            slice.members.retain(|member| !placed.contains(&member.key));
        }
        let first = ledger.slices.entry(0).or_default();
        if run.before.slices.is_none() {
            first.state.clone_from(&run.expected);
        }
        Ok(SliceLedger { surveyed_by: Some(self.process), ..ledger })
    }

    /// Whether the backend has the slice's state; and that state, or else this machine's copy.
    async fn last_summary(
        &self,
        run: &Prepared,
        number: u32,
    ) -> Result<(bool, Option<StateSummary>), RunError> {
        let job = Job { task: run.job.task.slice(number), ..run.job.clone() };
        Ok(match (self.driver.read_state(&job, StateAccess::Visit).await?, self.driver.copies()) {
            (Some(state), _) => (true, Some(self.storable(&state))),
            (None, Some(copies)) => {
                (false, copies.read(&job.task).await.map(|it| self.storable(&it.state)))
            }
            (None, None) => (false, None),
        })
    }

    /// As `take_note_of_state`. It also stores what a survey has found, so that no change waits for another.
    pub(in crate::engine::runner) async fn take_note_of_slices(
        &self,
        run: &Prepared,
        set: &SliceSet,
    ) -> Result<(), RunError> {
        let mut ledger = set.ledger.clone();
        for (number, slice) in &set.examined {
            if let Some(known) = ledger.slices.get_mut(number)
                && let Some(state) = self.state_to_note(slice).await
            {
                super::apply::note_state(known, StateLeft::Read(Some(state)));
            }
        }
        if ledger != stored_ledger(run).await {
            self.store.set_slices(&run.job.task.name, ledger).await?;
        }
        Ok(())
    }

    /// As the driver's `wait_for_earlier_run`, for each slice that an apply may have been left in.
    pub(in crate::engine::runner) async fn wait_for_earlier_runs(
        &self,
        run: &Prepared,
    ) -> Result<Option<Vec<String>>, RunError> {
        let Some(mut creating) = self.driver.wait_for_earlier_run(&run.job).await? else {
            return Ok(None);
        };
        for (number, slice) in stored_ledger(run).await.slices {
            if number > 0 && slice.applied.is_none() {
                let job = Job { task: run.job.task.slice(number), ..run.job.clone() };
                creating.extend(self.driver.wait_for_earlier_run(&job).await?.unwrap_or_default());
            }
        }
        Ok(Some(creating))
    }
}

async fn stored_ledger(run: &Prepared) -> SliceLedger {
    let record = run.before.clone();
    blocking(move || record.slices.as_ref().map(|it| it.unpack()).unwrap_or_default()).await
}
