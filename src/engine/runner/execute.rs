//! Carries out an apply that has been admitted, and records its revision.
//!
//! Nothing else calls the driver's `apply` or `apply_plan`; `clippy.toml` forbids it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::timeout;
use uuid::Uuid;

use super::replay::missing_from;
use super::report::Conclusion;
use super::{ApplyEffect, Prepared, RunError, Runner, hooks};
use crate::driver::{DriverError, Intent};
use crate::engine::admission::{Admitted, ApplyMode, hold_digest};
use crate::files::blocking;
use crate::panos;
use crate::sensitive::redact_urls;
use crate::store::{ApplyEnd, PackedInputs, StateLeft};
use crate::task::{
    ApplyResult, Changes, Digest, Footprint, HeldFault, Hold, HookEvent, InputIndex, InputObjects,
    Inputs, Outputs, Plan, Revision, RevisionContent, RunChanges,
};

/// How long a failed run waits to be rid of its plan. The next run clears away whatever is left.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);

/// What an apply in which Terraform succeeded gives to the rest of its run.
struct ApplyProducts {
    changes: Changes,
    outputs: Option<Arc<Outputs>>,
    index: Arc<InputIndex>,
}

impl Runner {
    pub(super) async fn execute(
        &self,
        run: &Prepared,
        admitted: Admitted<'_>,
    ) -> Result<Conclusion, RunError> {
        let (Prepared { request, job, .. }, mode) = (run, admitted.into_mode());
        let (name, is_destroy) = (&job.task.name, matches!(mode, ApplyMode::Destroy));
        let applied = match self.apply(run, mode, false).await {
            Err(RunError::Driver(DriverError::Waiting { reason, plan })) if !is_destroy => {
                return self.hold(run, reason, *plan, None).await;
            }
            applied => applied,
        };
        // Without the lease, the saved plan may be the next owner's.
        if let (Err(_), ApplyMode::Saved(plan, _)) = (&applied, mode)
            && job.lease.holds()
            && let Ok(Err(error)) =
                timeout(DISCARD_TIMEOUT, self.discard_saved(&job.task, Some(plan))).await
        {
            tracing::warn!(task_name = %name, %error, "cannot discard the plan of a failed run");
        }
        if let Some(failed) = run.slices().and_then(|set| set.second_pass()) {
            return Box::pin(self.second_pass(request, failed, applied.map(|it| it.changes))).await;
        }
        let ApplyProducts { changes, outputs, index } = applied?;
        let changes = changes + request.notes.lock().replayed;
        panos::commit(&job.task, &job.cancel).await?;
        let mut inputs = RunChanges::default();
        if !is_destroy {
            hooks::after_apply(request, changes).await?;
            let known = request.applied_inputs.clone().filter(|_| run.before.digest.is_some());
            inputs = self.changes(request, Some(index), known).await?;
        }
        self.store.make_current(name).await?;
        Ok(Conclusion::Applied { changes, outputs, inputs })
    }

    /// The commit and the hooks are left to the run that follows it.
    pub(super) async fn execute_replay(
        &self,
        run: &Prepared,
        admitted: Admitted<'_>,
    ) -> Result<(), RunError> {
        let changes = self.apply(run, admitted.into_mode(), true).await?.changes;
        run.request.notes.lock().replayed = changes;
        Ok(())
    }

    pub(super) async fn hold(
        &self,
        run: &Prepared,
        reason: String,
        plan: Plan,
        state_fault: Option<HeldFault>,
    ) -> Result<Conclusion, RunError> {
        let digest = hold_digest(&run.job.task, run.desired);
        let is_alike = |old: &Arc<Hold>| !old.rejected && old.state_fault == state_fault;
        run.request.notes.lock().replaces_hold = run.before.hold.as_ref().is_some_and(is_alike);
        let (id, since) = (Uuid::new_v4().to_string(), Timestamp::now());
        let hold = Arc::new(Hold { id, reason, since, plan, digest, rejected: false, state_fault });
        self.store.set_hold(&run.job.task.name, Some(hold.clone())).await?;
        Ok(Conclusion::Held(hold))
    }

    /// Runs Terraform between the beginning and the completion of a revision.
    async fn apply(
        &self,
        run: &Prepared,
        mode: ApplyMode<'_>,
        is_replay: bool,
    ) -> Result<ApplyProducts, RunError> {
        let Prepared { request, job, .. } = run;
        let (name, is_destroy) = (&job.task.name, matches!(mode, ApplyMode::Destroy));
        if let ApplyMode::Saved(plan, _) = mode
            && plan.changes_present
            && hooks::has(&job.task, HookEvent::BeforeApply)
        {
            hooks::before_apply(request, plan.changes, &self.plan_json(run, plan).await?).await?;
        }
        let inputs = if is_destroy { Inputs::default() } else { request.inputs.clone() };
        let content = self.revision_content(run, is_destroy, &inputs);
        let packed = match run.packed.clone() {
            Some(packed) => packed,
            None => blocking(move || PackedInputs::of(&inputs)).await,
        };
        let revision = Revision::new(content, Some(request.caller.clone()), Timestamp::now());
        let removal = run.freeze.as_ref().map(|_| match mode {
            ApplyMode::Saved(Plan { footprint: Some(footprint), .. }, _) => footprint.to_store(),
            _ => Footprint::default(),
        });
        let (index, revision) = (packed.index.clone(), Revision { is_replay, removal, ..revision });
        let definition = || run.new_definition().filter(|_| !is_destroy);
        let first = run.before.definition.is_none().then(definition).flatten();
        self.store.begin_revision(name, &run.before, revision, packed, first).await?;

        let applied = async {
            let changes = match run.slices() {
                Some(set) => Box::pin(self.apply_slices(run, set, mode)).await?,
                None => self.call_driver(run, mode).await?,
            };
            let outputs = match job.task.links.exports_outputs && !is_destroy {
                true if run.slices().is_some_and(|set| set.is_several()) => {
                    tracing::error!(task_name = %name, "the task still has several slices, so it gives other tasks no outputs");
                    None
                }
                true => {
                    request.notes.lock().effect = ApplyEffect::Partial;
                    Some(Arc::new(self.driver.outputs(job).await?))
                }
                false => None,
            };
            Ok((changes, outputs))
        };
        let applied = applied.await;
        let (end, effect) = self.apply_end(run, &applied).await;
        if !is_replay {
            let is_halfway = run.slices().is_some_and(|set| set.second_pass().is_some());
            request.notes.lock().effect =
                if is_halfway && applied.is_ok() { ApplyEffect::Partial } else { effect };
        }
        let end = ApplyEnd { definition: definition(), ..end };
        match applied {
            // The infrastructure has these inputs, even if the rest fails and is tried again.
            Ok((changes, outputs)) => {
                self.store.complete_revision(name, end).await?;
                Ok(ApplyProducts { changes, outputs, index })
            }
            // Without the lease the store would refuse, and the next owner finds it unfinished.
            Err(error) if !job.lease.holds() => Err(error),
            Err(error) => {
                if let Err(error) = self.store.complete_revision(name, end).await {
                    tracing::error!(task_name = %name, %error, "cannot record how the apply ended");
                }
                Err(error)
            }
        }
    }

    #[expect(clippy::disallowed_methods, reason = "`mode` comes from admission")]
    pub(super) async fn call_driver(
        &self,
        run: &Prepared,
        mode: ApplyMode<'_>,
    ) -> Result<Changes, RunError> {
        let apply = |intent| move |job| async move { self.driver.apply(&job, intent).await };
        match mode {
            ApplyMode::Direct => self.with_safe_marks(run, &run.job, apply(Intent::Converge)).await,
            ApplyMode::Destroy => {
                self.with_accepted_marks(run, &run.job, apply(Intent::Destroy)).await
            }
            ApplyMode::Saved(_, consent) => Ok(self.driver.apply_plan(&run.job, consent).await?),
        }
    }

    async fn apply_end(
        &self,
        run: &Prepared,
        applied: &Result<(Changes, Option<Arc<Outputs>>), RunError>,
    ) -> (ApplyEnd, ApplyEffect) {
        let has_applied = run.request.notes.lock().effect == ApplyEffect::Partial;
        let (result, effect, creating) = match applied {
            Ok(_) => (ApplyResult::Applied, ApplyEffect::InStep, &[][..]),
            Err(RunError::Driver(DriverError::CutShort { creating, .. })) => {
                (ApplyResult::CutShort, ApplyEffect::Unrecorded, &creating[..])
            }
            Err(RunError::Driver(error)) if !error.may_have_changed() && !has_applied => {
                (ApplyResult::NotApplied, ApplyEffect::Nothing, &[][..])
            }
            Err(_) => (ApplyResult::Failed, ApplyEffect::Partial, &[][..]),
        };
        let has_created = applied.as_ref().is_ok_and(|(changes, _)| changes.add > 0);
        let state = match result == ApplyResult::NotApplied || !run.job.lease.holds() {
            true => StateLeft::AsBefore { has_created },
            false => self.state_left(run, has_created).await,
        };
        let last_seen = match &state {
            StateLeft::Read(found) => found.as_deref(),
            _ => run.state.get().and_then(|check| check.found.as_ref()),
        };
        let unaccounted =
            if creating.is_empty() { Vec::new() } else { missing_from(last_seen, creating) };
        run.request.note_unaccounted(&unaccounted);
        let (marking, outputs) =
            (run.marking.get().cloned(), applied.as_ref().ok().and_then(|it| it.1.clone()));
        (ApplyEnd { result, state, marking, outputs, definition: None, unaccounted }, effect)
    }

    fn revision_content(
        &self,
        run: &Prepared,
        is_destroy: bool,
        inputs: &Inputs,
    ) -> RevisionContent {
        // A definition and a module's source may hold secrets, so their digests are keyed.
        let (task, key) = (&run.request.task, self.store.key().expose());
        RevisionContent {
            is_destroy,
            desired: Some(run.desired),
            spec: Some(Digest::of(&(key, &task.spec, task.variables.digest()))),
            module: redact_urls(&task.module).into_owned(),
            version: task.version.clone(),
            module_digest: Some(Digest::of(&(key, run.module))),
            instances: inputs.instance_count(),
            inputs: InputObjects::default(),
        }
    }
}
