//! Gathers what admission must know of a task's state, records the state that an apply left, and
//! keeps and restores this machine's copy of it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::slices::SliceSet;
use super::{Prepared, RunError, RunRequest, Runner};
use crate::config::host_name;
use crate::driver::{Job, State, StateAccess, StateCopy};
use crate::engine::admission::{Assessment, StateEvidence, Suspicion, assess};
use crate::secrets::mask;
use crate::store::{StateLeft, Store};
use crate::task::{Digest, ExpectedState, StateSummary, Task, as_slice};

/// How long a run that has been cancelled may still take to read the state that it left.
const LAST_READ_TIMEOUT: Duration = Duration::from_secs(10);

/// A task's state as one run found it.
pub(super) struct CheckedState {
    pub found: Option<StateSummary>,
    pub expected: Option<ExpectedState>,
    /// Whether nobody has written to the state since this task's last apply.
    pub is_as_left: bool,
    pub assessment: Assessment,
    /// What the state is the sum of, if the task has slices.
    pub slices: Option<Box<SliceSet>>,
}

impl CheckedState {
    fn is_own(&self) -> bool {
        let is_foreign = matches!(
            self.assessment.suspicion,
            Some(Suspicion::OtherTask(_) | Suspicion::OtherDeployment(_))
        );
        self.assessment.fault.is_none() && !is_foreign
    }
}

impl Runner {
    /// Reads and assesses the state, once for each run.
    pub(super) async fn check_state<'r>(
        &self,
        run: &'r Prepared,
        access: StateAccess,
    ) -> Result<&'r CheckedState, RunError> {
        match run.is_sliced() {
            true => run.state.get_or_try_init(|| Box::pin(self.check_slices(run, access))).await,
            false => self.check_own_state(run, access).await,
        }
    }

    /// As `check_state`, for the one state that the run's job has.
    pub(super) async fn check_own_state<'r>(
        &self,
        run: &'r Prepared,
        access: StateAccess,
    ) -> Result<&'r CheckedState, RunError> {
        let check = async || {
            let found = self.driver.read_state(&run.job, access).await?;
            Ok(self.assess(run, found.as_ref(), access).await)
        };
        run.state.get_or_try_init(check).await
    }

    /// As `check_state` for a state that was only peeked at. A run may yet move or save a state
    /// into its place, so one that is not just as it was left is read again.
    pub(super) async fn accept_peek(&self, run: &Prepared, seen: Option<Option<State>>) {
        let Some(Some(state)) = seen.filter(|_| !run.is_sliced()) else { return };
        if run.expected.as_ref().is_some_and(|it| it.is_exactly(&state.summary)) {
            _ = run.state.set(self.assess(run, Some(&state), StateAccess::Settle).await);
        }
    }

    /// Whether the state shows no fault. `None` if it would take Terraform to tell.
    pub(super) async fn peek_for_fault(&self, run: &Prepared) -> Option<bool> {
        let found = self.driver.peek_state(&run.job.task).await?;
        Some(self.assess(run, found.as_ref(), StateAccess::Settle).await.assessment.fault.is_some())
    }

    async fn assess(
        &self,
        run: &Prepared,
        found: Option<&State>,
        access: StateAccess,
    ) -> CheckedState {
        let (task, found) = (&*run.job.task, found.map(|state| self.storable(state)));
        let mut expected = run.expected.clone();
        let is_newer = |time| expected.as_ref().is_none_or(|it| it.time < time);
        let is_amiss = expected.as_ref().is_some_and(|it| it.mismatch(found.as_ref()).is_some());
        let copy = match self.driver.copies() {
            Some(copies) if copies.time(task).is_some_and(|time| is_amiss || is_newer(time)) => {
                copies.read(task).await
            }
            _ => None,
        };
        let copy = copy.map(|StateCopy { state, time }| (self.storable(&state), time));
        // A later copy of the same state shows an apply that the store has lost, as in a restore
        // of Consul.
        let follows = |copy| expected.as_ref().is_none_or(|it| it.mismatch(Some(copy)).is_none());
        if let Some((summary, time)) =
            copy.as_ref().filter(|(copy, time)| is_newer(*time) && follows(copy))
        {
            expected = Some(ExpectedState { time: *time, record: Some(summary.record(*time)) });
        }
        let expected = expected.or(run.lost_at.map(|time| ExpectedState { time, record: None }));
        let fits = |(copy, _): &(StateSummary, _)| {
            expected
                .as_ref()
                .is_some_and(|it| it.record.is_some() && it.mismatch(Some(copy)).is_none())
        };
        let signer =
            found.as_ref().and_then(|it| it.signature.as_ref()?.daemon.as_ref()?.place.as_ref());
        let is_running = |(host, dir): &(String, String)| {
            Path::new(dir) != self.config.working_dir
                && *host == host_name()
                && Store::is_in_use(dir.as_ref())
        };
        // A review beside the daemon, from a checkout of its own, is no rival.
        let would_apply = self.is_daemon || access != StateAccess::Visit;
        let unclaimed = match (&task.moved_from, &found, &expected) {
            (Some(_), None, None) => Box::pin(self.unclaimed_states(&run.job)).await,
            _ => Vec::new(),
        };
        let evidence = StateEvidence {
            found: found.as_ref(),
            expected: expected.as_ref(),
            has_copy: copy.as_ref().is_some_and(fits),
            signature: run.signature.as_ref(),
            recorded: run.before.definition.as_ref(),
            is_signer_running: would_apply && signer.is_some_and(is_running),
            orphans: &self.orphans,
            unclaimed: &unclaimed,
        };
        let assessment = assess(&run.request.task, &run.request.inputs, &evidence);
        if let (Some(old), None, None) = (&task.moved_from, &found, &expected)
            && assessment.fault.is_none()
            && task.generated.is_none()
        {
            tracing::warn!(
                task_name = %task.name, moved_from = %old,
                "`moved_from` names no state, so all is built anew; it must be the task's first name"
            );
        }
        if run.before.definition.is_none() {
            run.note_module_change(found.as_ref().and_then(|it| it.signature.as_ref()));
        }
        let is_as_left =
            expected.as_ref().zip(found.as_ref()).is_some_and(|(it, found)| it.is_exactly(found));
        CheckedState { found, expected, is_as_left, assessment, slices: None }
    }

    /// Reads the state after an apply, and keeps a copy of it. A state that has gone missing or
    /// gone back meanwhile is not taken as the new truth.
    pub(super) async fn state_left(&self, run: &Prepared, has_created: bool) -> StateLeft {
        if let Some(set) = run.slices() {
            let read = |state: &StateSummary| StateLeft::Read(Some(state.clone().into()));
            return set.state_left().map_or(StateLeft::AsBefore { has_created }, read);
        }
        let job = Job { cancel: CancellationToken::new(), ..run.job.clone() };
        let timeout = async {
            run.job.cancel.cancelled().await;
            tokio::time::sleep(LAST_READ_TIMEOUT).await;
        };
        let read = tokio::select! {
            biased;
            read = self.driver.read_state(&job, StateAccess::AsLeft) => read.ok(),
            () = timeout => None,
        };
        // A person who approved the run in spite of a fault has overruled what was expected.
        let check = run.state.get().filter(|check| check.assessment.fault.is_none());
        let Some(state) = read else {
            return match check {
                Some(_) => StateLeft::AsBefore { has_created },
                None => StateLeft::Unknown { has_created },
            };
        };
        let summary = state.as_ref().map(|state| self.storable(state));
        let expected = check.and_then(|check| check.expected.as_ref());
        if expected.is_some_and(|it| it.mismatch(summary.as_ref()).is_some()) {
            return StateLeft::AsBefore { has_created };
        }
        self.keep_copy(&job, state, check.is_none()).await;
        StateLeft::Read(summary.map(Box::new))
    }

    /// For a task that is up to date: records and copies a state that this machine has not left
    /// itself, as after an upgrade, a handover or a person's own apply.
    pub(super) async fn take_note_of_state(&self, run: &Prepared) -> Result<(), RunError> {
        if let Some(set) = &self.check_state(run, StateAccess::Settle).await?.slices {
            return self.take_note_of_slices(run, set).await;
        }
        if let Some(state) = self.state_to_note(run).await {
            self.store.expect_state(&run.job.task.name, *state).await?;
        }
        Ok(())
    }

    /// Copies and gives a state that has been checked, unless it is recorded and copied already.
    pub(super) async fn state_to_note(&self, run: &Prepared) -> Option<Box<StateSummary>> {
        let check = run.state.get().filter(|check| check.is_own())?;
        let (copies, found) = (self.driver.copies()?, check.found.as_ref()?);
        let is_recorded = run.expected.as_ref().is_some_and(|it| it.is_exactly(found));
        let is_same = |copy: StateCopy| {
            (copy.state.summary.serial, copy.state.summary.lineage)
                == (found.serial, found.lineage.clone())
        };
        if is_recorded && copies.read(&run.job.task).await.is_some_and(is_same) {
            return None;
        }
        if let StateLeft::Read(state) = self.state_left(run, false).await { state } else { None }
    }

    /// Puts this machine's copy in the place of each state that is gone, older or another.
    pub async fn restore_state(&self, request: &RunRequest) -> Result<(), RunError> {
        let restore = async {
            let run = self.prepare(request).await?;
            let check = self.check_state(&run, StateAccess::Settle).await?;
            let fault = check.assessment.fault.as_ref().ok_or(RunError::NothingToRestore)?;
            let copies = self.driver.copies().filter(|_| fault.can_restore);
            let copies = copies.ok_or(RunError::NoCopy(fault.finding.clone()))?;
            let parts = check.slices.as_ref().map_or(vec![&run], |set| set.examined().collect());
            for Prepared { job, state, .. } in parts {
                if state
                    .get()
                    .and_then(|it| it.assessment.fault.as_ref())
                    .is_some_and(|it| it.can_restore)
                {
                    let found = self.driver.read_state(job, StateAccess::Settle).await?;
                    copies.restore(job, found).await?;
                    tracing::warn!(task_name = %job.task.name, "restored the state from this machine's copy");
                }
            }
            Ok(())
        };
        request.within_timeout(restore).await
    }

    /// For a task or a machine that has been forgotten.
    pub fn remove_state_copy(&self, task: &Task) {
        let Some(copies) = self.driver.copies() else { return };
        let (task, names) = (Arc::new(task.clone()), copies.names());
        let slices = names.iter().filter_map(|name| as_slice(name));
        let numbers =
            slices.filter(|(owner, _)| *owner == task.state_name().as_str()).map(|it| it.1);
        if let Err(error) = numbers.chain([0]).try_for_each(|it| copies.remove(&task.slice(it))) {
            tracing::warn!(task_name = %task.name, %error, "cannot remove the copy of the state");
        }
    }

    /// For a machine that is forgotten while it may exist.
    pub fn set_state_copy_aside(&self, task: &Task) {
        if let Some(Err(error)) = self.driver.copies().map(|copies| copies.set_aside(task)) {
            tracing::warn!(task_name = %task.name, %error, "cannot rename the copy of the state");
        }
    }

    /// `is_overruled` keeps the old copy too: it may be the last trace of what was made.
    async fn keep_copy(&self, job: &Job, state: Option<State>, is_overruled: bool) {
        let Some(copies) = self.driver.copies() else { return };
        let keep = async {
            if is_overruled {
                copies.set_aside(&job.task)?;
            }
            match state {
                Some(state) => copies.write(job, state).await,
                None => copies.remove(&job.task),
            }
        };
        if let Err(error) = keep.await {
            tracing::warn!(task_name = %job.task.name, %error, "cannot keep a copy of the state");
        }
    }

    /// The contents' digest is keyed, since it covers secrets. And a secret that could not be marked
    /// as sensitive can be the key of a resource.
    pub(super) fn storable(&self, state: &State) -> StateSummary {
        let mut summary = state.summary.clone();
        summary.contents = summary.contents.map(|it| Digest::of(&(self.store.key().expose(), it)));
        for address in summary.resources.iter_mut().flatten() {
            *address = mask(address).into_owned();
        }
        summary
    }
}
