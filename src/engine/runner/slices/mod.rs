//! Runs a task that has `slice_size` over its several states.
//!
//! Above this module it is one task, with one revision, one admission and one hold. Here its state
//! is the sum of its slices' states, and its plan the sum of the plans of those that are due.

mod apply;
mod plans;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::state::CheckedState;
use super::{Prepared, RunError, Runner};
use crate::driver::StateAccess;
use crate::engine::admission::{Assessment, hold_digest};
use crate::files::blocking;
use crate::task::{
    Digest, SliceAssignment, SliceLedger, SliceMembers, SliceRecord, StateSummary, inside_module,
};

/// A task's slices as one run found them.
pub(super) struct SliceSet {
    ledger: SliceLedger,
    wanted: SliceAssignment,
    /// The digest of all that the run depends on besides the instances.
    common: Digest,
    /// The slices whose states have been read.
    examined: BTreeMap<u32, Prepared>,
    /// Those of `examined` that the run plans or applies.
    due: BTreeSet<u32>,
    /// Why a slice that is due is not in the run's saved plan.
    plan_errors: Mutex<BTreeMap<u32, RunError>>,
    left: OnceLock<SlicesLeft>,
}

/// How an apply has left a task's slices.
struct SlicesLeft {
    state: StateSummary,
    /// Whether it has taken something off the device that a second pass must put back.
    needs_second_pass: bool,
    failed: BTreeSet<u32>,
}

impl Prepared {
    /// A task keeps its slices when `slice_size` is taken out, since no instance can move.
    pub(super) fn is_sliced(&self) -> bool {
        self.job.task.slice_size.is_some() || self.before.slices.is_some()
    }

    /// It is there once the state has been checked.
    pub(super) fn slices(&self) -> Option<&SliceSet> {
        self.state.get()?.slices.as_deref()
    }
}

impl SliceSet {
    /// The slices whose states have been read, each as a run of its own.
    pub fn examined(&self) -> impl Iterator<Item = &Prepared> {
        self.examined.values()
    }

    pub fn is_several(&self) -> bool {
        self.wanted.members.len() > 1
    }

    pub fn state_left(&self) -> Option<&StateSummary> {
        self.left.get().map(|left| &left.state)
    }

    /// If a second pass must follow the apply: the slices that have failed, which it leaves out.
    pub fn second_pass(&self) -> Option<&BTreeSet<u32>> {
        self.left.get().filter(|left| left.needs_second_pass).map(|left| &left.failed)
    }

    fn is_changed(&self, number: u32) -> bool {
        let is_applied = |it: &SliceRecord| {
            it.applied == Some(self.common) && it.members == self.wanted.members[&number]
        };
        !self.ledger.slices.get(&number).is_some_and(is_applied)
    }

    /// Whether only a plan can show that no resource would be in two slices. It cannot come to that
    /// by a mere removal, which is therefore still one apply.
    fn must_be_planned(&self, run: &Prepared) -> bool {
        let only_shrinks = |number: &u32| {
            self.ledger.slices.get(number).is_some_and(|it| {
                it.applied == Some(self.common)
                    && it.members.is_superset(&self.wanted.members[number])
            })
        };
        self.needs_probe(run) || self.is_several() && !self.due.iter().all(only_shrinks)
    }

    /// One slice has no other to be compared with, so it is compared with an empty one. Otherwise
    /// a module that is unfit would fail only when the pool has to grow.
    fn needs_probe(&self, run: &Prepared) -> bool {
        run.job.task.slice_size.is_some()
            && !self.is_several()
            && self.ledger.probed != Some(probe_digest(run))
    }

    fn faulty(&self) -> impl Iterator<Item = u32> {
        let has_fault =
            |it: &Prepared| it.state.get().is_some_and(|it| it.assessment.fault.is_some());
        self.examined.iter().filter(move |(_, it)| has_fault(it)).map(|(number, _)| *number)
    }
}

impl Runner {
    /// Reads the states of the slices that are due. It reads them all for a run that checks the
    /// whole task, and as soon as one has a fault, so that a person decides on all faults at once.
    pub(super) async fn check_slices(
        &self,
        run: &Prepared,
        access: StateAccess,
    ) -> Result<CheckedState, RunError> {
        let (inputs, size) = (run.request.inputs.clone(), run.job.task.slice_size);
        let now = blocking(move || inputs.slice_members()).await;
        let (ledger, common) = tokio::try_join!(self.ledger(run, &now), self.common_digest(run))?;
        let (wanted, (examined, due, plan_errors, left)) =
            (ledger.assign(&now, size), Default::default());
        let mut set = SliceSet { ledger, wanted, common, examined, due, plan_errors, left };

        let all = BTreeSet::from_iter(set.wanted.members.keys().copied());
        let hold = run.before.hold.as_deref();
        let standing = hold.filter(|it| it.digest == hold_digest(&run.job.task, run.desired));
        let is_due = |number: &u32| {
            run.request.runs_all_slices
                || set.is_changed(*number)
                || standing.is_some_and(|hold| hold.plan.slices.contains(number))
        };
        let due = BTreeSet::from_iter(all.iter().copied().filter(is_due));
        self.examine(run, &mut set, &due, access).await?;
        if run.before.digest == Some(run.desired)
            || hold.is_some_and(|it| it.state_fault.is_some())
            || set.faulty().next().is_some()
        {
            self.examine(run, &mut set, &(&all - &due), access).await?;
        }
        set.due = set.faulty().chain(due).collect();

        let checks =
            set.examined.iter().filter_map(|(number, it)| Some((*number, it.state.get()?)));
        let assessment =
            Assessment::of_slices(checks.clone().map(|(number, it)| (number, &it.assessment)));
        let is_as_left = checks.map(|(_, it)| it).all(|it| it.is_as_left || it.found.is_none());
        Ok(CheckedState {
            found: Some(set.ledger.summary(&run.job.task)),
            expected: None,
            is_as_left,
            assessment: Assessment { needs_plan: set.must_be_planned(run), ..assessment },
            slices: Some(Box::new(set)),
        })
    }

    async fn examine(
        &self,
        run: &Prepared,
        set: &mut SliceSet,
        numbers: &BTreeSet<u32>,
        access: StateAccess,
    ) -> Result<(), RunError> {
        let (wanted, ledger) = (&set.wanted.members, &set.ledger);
        let read = self.for_slices(run, numbers, |number| async move {
            let mut slice = self.prepare_slice(run, number, &wanted[&number]).await?;
            slice.expected = ledger.slices.get(&number).and_then(|it| it.state.clone());
            self.check_own_state(&slice, access).await?;
            Ok::<_, RunError>(slice)
        });
        for (number, slice) in read.await {
            let slice = slice?;
            let found = slice.state.get().and_then(|it| it.found.as_ref()?.resources.as_ref());
            if let Some((known, found)) = set.ledger.slices.get_mut(&number).zip(found) {
                known.resources = inside_module(found);
            }
            set.examined.insert(number, slice);
        }
        Ok(())
    }

    /// A run of the task with one slice's directory, state and instances.
    async fn prepare_slice(
        &self,
        run: &Prepared,
        number: u32,
        members: &SliceMembers,
    ) -> Result<Prepared, RunError> {
        let places = members.iter().map(|it| (it.key.clone(), it.endpoint.clone()));
        let signature = run.signature.clone().map(|own| own.of_slice(places.collect()));
        let inputs = run.request.inputs.limited_to(members);
        let job =
            self.render_slice(run, run.job.task.slice(number), inputs, signature.clone()).await?;
        let (expected, marking, state, packed) = Default::default();
        Ok(Prepared {
            request: run.request.clone(),
            job,
            before: Arc::clone(&run.before),
            lost_at: run.lost_at.filter(|_| number == 0),
            signature,
            expected,
            marking,
            state,
            packed,
            freeze: None,
            ..*run
        })
    }

    /// Does `work` for each slice, several at once. A task with a `lock` has a device that takes one
    /// Terraform at a time.
    async fn for_slices<T, F: Future<Output = T>>(
        &self,
        run: &Prepared,
        numbers: &BTreeSet<u32>,
        work: impl Fn(u32) -> F,
    ) -> Vec<(u32, T)> {
        let at_once = if run.job.task.lock.is_some() { 1 } else { self.config.max_parallel_tasks };
        let (slots, work) = (&Semaphore::new(at_once.min(Semaphore::MAX_PERMITS)), &work);
        let one = |number: u32| async move {
            let _slot = slots.acquire().await;
            (number, work(number).await)
        };
        join_all(Vec::from_iter(numbers.iter().copied().map(one))).await
    }
}

fn probe_digest(run: &Prepared) -> Digest {
    Digest::of(&run.signature.as_ref().map(|it| (&it.module, it.settings)))
}
