//! Applies the slices that are due, between two writes of their ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, PoisonError};

use jiff::Timestamp;

use super::{SliceSet, SlicesLeft, probe_digest};
use crate::driver::DriverError;
use crate::engine::admission::{ApplyMode, Operation};
use crate::engine::runner::report::Conclusion;
use crate::engine::runner::{ApplyEffect, Prepared, RunError, RunRequest, Runner};
use crate::store::StateLeft;
use crate::task::{Changes, ExpectedState, SliceLedger, SliceRecord, Task, inside_module};

impl Runner {
    /// A slice that fails stops no other, and is the only one that the next try runs.
    pub(in crate::engine::runner) async fn apply_slices(
        &self,
        run: &Prepared,
        set: &SliceSet,
        mode: ApplyMode<'_>,
    ) -> Result<Changes, RunError> {
        let (name, is_destroy) = (&run.job.task.name, matches!(mode, ApplyMode::Destroy));
        let (mut ledger, mut due) = (set.ledger.clone(), set.due.clone());
        due.retain(|number| !is_destroy || ledger.slices.contains_key(number));
        let mut to_apply = &due - &run.request.failed_slices;
        if let ApplyMode::Saved(plan, _) = mode {
            to_apply = plan.slices.iter().copied().collect();
            if !to_apply.is_subset(&due) {
                return Err(DriverError::StalePlan.into());
            }
            ledger.probed = Some(probe_digest(run));
        }
        for number in &due {
            let slice = ledger.slices.entry(*number).or_default();
            slice.members.extend(set.wanted.members[number].iter().cloned());
            (slice.applied, ledger.next) = (None, ledger.next.max(number + 1));
        }
        self.store.set_slices(name, ledger.clone()).await?;

        let apply = |number| async move {
            let slice = &set.examined[&number];
            let applied = self.call_driver(slice, mode).await;
            let has_created = applied.as_ref().is_ok_and(|changes| changes.add > 0);
            (applied, self.state_left(slice, has_created).await)
        };
        let (mut changes, mut errors) = (Changes::default(), set.errors_of(&due - &to_apply));
        let mut needs_second_pass = false;
        for (number, (applied, state)) in self.for_slices(run, &to_apply, apply).await {
            let (slice, wanted) =
                (ledger.slices.entry(number).or_default(), &set.wanted.members[&number]);
            note_state(slice, state);
            let own = match applied {
                Ok(own) => own,
                Err(error) => {
                    errors.insert(number, error);
                    continue;
                }
            };
            changes = changes + own;
            if is_destroy {
                slice.members.clear();
            } else {
                let is_in_doubt = own.destroy > 0 && slice.hands_over(wanted);
                (slice.members, slice.applied) =
                    (wanted.clone(), Some(set.common).filter(|_| !is_in_doubt));
                needs_second_pass |=
                    is_in_doubt || set.wanted.movers.values().any(|it| *it == number);
            }
        }
        if changes != Changes::default() || errors.values().any(may_have_changed) {
            run.request.notes.lock().effect = ApplyEffect::Partial;
        }
        if let Some(marking) = set.examined().find_map(|it| it.marking.get()) {
            _ = run.marking.set(marking.clone());
        }
        let (state, failed) = (ledger.summary(&run.job.task), errors.keys().copied().collect());
        _ = set.left.set(SlicesLeft { state, needs_second_pass, failed });
        self.store.set_slices(name, ledger.clone()).await?;
        self.remove_empty_slices(run, set, ledger).await?;
        worst(errors.into_values()).map_or(Ok(changes), Err)
    }

    /// Puts back what the `first` pass has taken out of one slice for another, even if a third has failed.
    pub(in crate::engine::runner) async fn second_pass(
        &self,
        request: &RunRequest,
        failed: &BTreeSet<u32>,
        first: Result<Changes, RunError>,
    ) -> Result<Conclusion, RunError> {
        let failure = match first {
            Ok(changes) => {
                let mut notes = request.notes.lock();
                notes.replayed = notes.replayed + changes;
                None
            }
            Err(error @ RunError::Driver(DriverError::CutShort { .. })) => return Err(error),
            Err(error) if request.cancel.is_cancelled() => return Err(error),
            Err(error) => Some(error),
        };
        let request =
            RunRequest { runs_all_slices: false, failed_slices: failed.clone(), ..request.clone() };
        let second =
            self.admit_and_apply(&self.prepare(&request).await?, Operation::SecondPass).await;
        failure.map_or(second, Err)
    }

    /// One that cannot be removed stays as an empty slice, and a later instance may enter it.
    async fn remove_empty_slices(
        &self,
        run: &Prepared,
        set: &SliceSet,
        mut ledger: SliceLedger,
    ) -> Result<(), RunError> {
        let is_empty = |number: &u32| {
            let slice = ledger.slices.get(number).filter(|_| *number > 0);
            slice.is_some_and(|it| it.members.is_empty() && it.resources.is_empty())
        };
        let empty = BTreeSet::from_iter(set.due.iter().copied().filter(is_empty));
        if empty.is_empty() {
            return Ok(());
        }
        let remove = |number| self.driver.remove_state(&set.examined[&number].job);
        for (number, removed) in self.for_slices(run, &empty, remove).await {
            match removed {
                Ok(()) => _ = ledger.slices.remove(&number),
                Err(error) => {
                    tracing::warn!(task_name = %run.job.task.name, number, %error, "cannot remove an empty slice");
                }
            }
        }
        Ok(self.store.set_slices(&run.job.task.name, ledger).await?)
    }

    pub(in crate::engine::runner) async fn discard_slices(
        &self,
        task: &Arc<Task>,
        numbers: impl IntoIterator<Item = u32>,
    ) -> Result<(), DriverError> {
        for number in numbers {
            self.driver.discard_plan(&task.slice(number)).await?;
        }
        Ok(())
    }
}

impl SliceSet {
    /// Why each of these slices is left out. An approved plan was made by an earlier run, which knew why.
    fn errors_of(&self, left_out: BTreeSet<u32>) -> BTreeMap<u32, RunError> {
        let mut known = self.plan_errors.lock().unwrap_or_else(PoisonError::into_inner);
        let error =
            |number| (number, known.remove(&number).unwrap_or(RunError::SliceLeftOut(number)));
        left_out.into_iter().map(error).collect()
    }
}

pub(super) fn note_state(slice: &mut SliceRecord, left: StateLeft) {
    let time = Timestamp::now();
    let any = |has_created: bool| has_created.then_some(ExpectedState { time, record: None });
    match left {
        StateLeft::Read(state) => {
            slice.state =
                state.as_ref().map(|it| ExpectedState { time, record: Some(it.record(time)) });
            slice.resources = inside_module(&state.and_then(|it| it.resources).unwrap_or_default());
        }
        StateLeft::AsBefore { has_created } => {
            slice.state = slice.state.take().or(any(has_created))
        }
        StateLeft::Unknown { has_created } => slice.state = any(has_created),
    }
}

fn may_have_changed(error: &RunError) -> bool {
    !matches!(error, RunError::Driver(error) if !error.may_have_changed())
}

/// The run ends as one that was cut short if any slice was, with all that those were creating.
fn worst(errors: impl Iterator<Item = RunError>) -> Option<RunError> {
    errors.reduce(|mut first, mut next| match (&mut first, &mut next) {
        (
            RunError::Driver(DriverError::CutShort { creating, .. }),
            RunError::Driver(DriverError::CutShort { creating: more, .. }),
        ) => {
            creating.append(more);
            first
        }
        (_, RunError::Driver(DriverError::CutShort { .. })) => next,
        _ => first,
    })
}
