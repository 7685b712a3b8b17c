//! Recovers from an apply that was cut short, and may have made things that its state lacks.
//!
//! Newer inputs may no longer mention those things, and nothing would ever remove them. So that
//! apply's own inputs are applied again first, which brings them into the state.

use std::collections::HashSet;

use super::{Prepared, RunError, RunRequest, Runner};
use crate::driver::{DriverError, StateAccess};
use crate::engine::admission::{Admission, Operation};
use crate::secrets::mask;
use crate::task::{Inputs, Purpose, Revision, StateSummary};

/// How many resources a run names as unaccounted for.
const MAX_UNACCOUNTED: usize = 100;

impl Runner {
    /// Gives the run anew if anything was replayed, since its record and its state have moved on.
    /// `next` are the inputs that are about to be applied; the same ones need no replay.
    pub(super) async fn replay(
        &self,
        run: &Prepared,
        next: Option<&Inputs>,
    ) -> Result<Option<Prepared>, RunError> {
        let (request, name) = (&run.request, &run.request.task.name);
        // A machine's inputs never change, and its controller applies them again itself.
        let cut_short =
            run.before.revisions.to_replay().filter(|_| request.task.purpose == Purpose::Catalog);
        let Some(Revision { content, mut unaccounted, .. }) = cut_short.cloned() else {
            return Ok(None);
        };
        let mut is_news = false;
        if run.before.revisions.is_unfinished() {
            let Some(creating) = self.wait_for_earlier_runs(run).await? else {
                return Ok(None);
            };
            is_news = !creating.is_empty();
            unaccounted.extend(creating);
        }
        let check = self.check_state(run, StateAccess::Settle).await?;
        let unaccounted = missing_from(check.found.as_ref(), &unaccounted);
        if is_news {
            request.note_unaccounted(&unaccounted);
            self.store.amend_cut_short(name, |it| it.unaccounted.clone_from(&unaccounted)).await?;
        }
        if check.assessment.fault.is_some() {
            return self.prepared_again(request, is_news).await;
        }
        let record = self.store.recorded_inputs(name, content.inputs).await?;
        let applied =
            self.store.recorded_inputs(name, run.before.revisions.applied_inputs()).await?;
        let inputs =
            record.map(|it| request.inputs.to_replay(&it, &applied.unwrap_or_default()).inputs);
        let Some(inputs) = inputs.filter(|it| next.is_none_or(|next| next.index() != it.index()))
        else {
            return self.prepared_again(request, is_news).await;
        };

        tracing::warn!(task_name = %name, "applying again the inputs of an apply that was cut short");
        request.transcript.push("An apply was cut short, so its inputs are applied again first.\n");
        if let Err(error) = self.apply_again(&RunRequest { inputs, ..request.clone() }).await {
            self.give_up_or_fail(request, error).await?;
        }
        let run = self.prepare(request).await?;
        let found = self.check_state(&run, StateAccess::Settle).await?.found.as_ref();
        request.note_unaccounted(&missing_from(found, &unaccounted));
        Ok(Some(run))
    }

    async fn prepared_again(
        &self,
        request: &RunRequest,
        has_record_changed: bool,
    ) -> Result<Option<Prepared>, RunError> {
        Ok(if has_record_changed { Some(self.prepare(request).await?) } else { None })
    }

    /// A plan that a guard would hold is left out, since a hold is about the newest inputs.
    async fn apply_again(&self, request: &RunRequest) -> Result<(), RunError> {
        let (run, mut plans) = (self.prepare(request).await?, Default::default());
        match self.decide(&run, Operation::Replay, &mut plans).await? {
            Admission::Allow(admitted) => self.execute_replay(&run, admitted).await,
            _ => Ok(self.discard_saved(&request.task, plans.saved.as_ref()).await.map(drop)?),
        }
    }

    /// A replay is tried a few times, and then no longer keeps newer inputs waiting. One that hung
    /// is not tried again, and a state that is still locked does not count against it.
    async fn give_up_or_fail(&self, request: &RunRequest, error: RunError) -> Result<(), RunError> {
        let name = &request.task.name;
        let is_locked = matches!(&error, RunError::Driver(error) if error.is_locked());
        let has_hung = matches!(
            error,
            RunError::Driver(DriverError::Interrupted(_) | DriverError::CutShort { .. })
        ) && request.cancel.is_cancelled();
        let mut is_given_up = false;
        if !is_locked && request.lease.holds() {
            let count =
                |revision: &mut Revision| is_given_up = revision.count_failed_replay(has_hung);
            self.store.amend_cut_short(name, count).await?;
        }
        if !is_given_up || request.cancel.is_cancelled() {
            return Err(RunError::Replay(error.into()));
        }
        let error = mask(&error.to_string()).into_owned();
        tracing::error!(task_name = %name, error, "the inputs of an apply that was cut short cannot be applied again");
        Ok(())
    }
}

/// Those of the addresses that the state lacks, masked.
pub(super) fn missing_from(state: Option<&StateSummary>, addresses: &[String]) -> Vec<String> {
    let known = state.and_then(|state| state.resources.as_ref()).into_iter().flatten();
    let mut seen: HashSet<String> = known.cloned().collect();
    let masked = addresses.iter().map(|address| mask(address).into_owned());
    masked.filter(|address| seen.insert(address.clone())).take(MAX_UNACCOUNTED).collect()
}
