//! Carries out an apply that has been admitted, and records its revision.
//!
//! Nothing else calls the driver's `apply` or `apply_plan`; `clippy.toml` forbids it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::timeout;
use uuid::Uuid;

use super::report::Conclusion;
use super::{Prepared, RunError, Runner, hooks};
use crate::driver::{DriverError, Intent};
use crate::engine::admission::{Admitted, ApplyMode, hold_digest};
use crate::files::blocking;
use crate::panos;
use crate::secrets::mask;
use crate::sensitive::redact_urls;
use crate::store::{ApplyEnd, PackedInputs};
use crate::task::{
    ApplyResult, Changes, Digest, Hold, HookEvent, InputDiff, InputIndex, InputObjects, Inputs,
    Outputs, Plan, RevisionContent, StateSummary,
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
        run: &Prepared<'_>,
        admitted: Admitted<'_>,
    ) -> Result<Conclusion, RunError> {
        let (Prepared { request, job, .. }, mode) = (run, admitted.into_mode());
        let (name, is_destroy) = (&job.task.name, matches!(mode, ApplyMode::Destroy));
        let ApplyProducts { changes, outputs, index } = match self.apply(run, mode).await {
            Ok(products) => products,
            Err(RunError::Driver(DriverError::Waiting { reason, plan })) if !is_destroy => {
                return self.hold(run, reason, plan).await;
            }
            Err(error) => {
                // Without the lease, the saved plan may be the next owner's.
                if matches!(mode, ApplyMode::Saved(..))
                    && job.lease.holds()
                    && let Ok(Err(error)) =
                        timeout(DISCARD_TIMEOUT, self.driver.discard_plan(&job.task)).await
                {
                    tracing::warn!(task_name = %name, %error, "cannot discard the plan of a failed run");
                }
                return Err(error);
            }
        };
        panos::commit(&job.task, &job.cancel).await?;
        let mut inputs = InputDiff::default();
        if !is_destroy {
            hooks::after_apply(request, changes).await?;
            inputs = index.since(&self.store.applied_index(name).await?);
        }
        self.store.make_current(name).await?;
        Ok(Conclusion::Applied { changes, outputs, inputs })
    }

    pub(super) async fn hold(
        &self,
        run: &Prepared<'_>,
        reason: String,
        plan: Plan,
    ) -> Result<Conclusion, RunError> {
        let digest = hold_digest(&run.job.task, run.desired);
        let (id, since) = (Uuid::new_v4().to_string(), Timestamp::now());
        let hold = Arc::new(Hold { id, reason, since, plan, digest, rejected: false });
        self.store.set_hold(&run.job.task.name, Some(hold.clone())).await?;
        Ok(Conclusion::Held(hold))
    }

    /// Runs Terraform between the beginning and the completion of a revision.
    async fn apply(
        &self,
        run: &Prepared<'_>,
        mode: ApplyMode<'_>,
    ) -> Result<ApplyProducts, RunError> {
        let Prepared { request, job, .. } = run;
        let (name, is_destroy) = (&job.task.name, matches!(mode, ApplyMode::Destroy));
        if let ApplyMode::Saved(plan, _) = mode
            && plan.changes_present
            && hooks::has(&job.task, HookEvent::BeforeApply)
        {
            let json = job.root.with_whole_variables(self.driver.plan_json(job).await?);
            hooks::before_apply(request, plan.changes, &json).await?;
        }
        let inputs = if is_destroy { Inputs::default() } else { request.inputs.clone() };
        let content = self.revision_content(run, is_destroy, &inputs);
        let packed = match run.packed.clone() {
            Some(packed) => packed,
            None => blocking(move || PackedInputs::of(&inputs)).await,
        };
        let (index, caller) = (packed.index.clone(), request.caller.clone());
        self.store.begin_revision(name, &run.before, content, caller, packed).await?;

        let applied = async {
            let changes = self.call_driver(run, mode).await?;
            let outputs = match job.task.links.exports_outputs && !is_destroy {
                true => Some(Arc::new(self.driver.outputs(job).await?)),
                false => None,
            };
            let mut end = self.apply_end(run, ApplyResult::Applied).await;
            if end.state.is_none() && !is_destroy {
                end.has_state = self.driver.has_state(job).await?.unwrap_or(end.has_state);
            }
            Ok((changes, ApplyEnd { outputs, ..end }))
        };
        let (changes, end) = match applied.await {
            Ok(applied) => applied,
            Err(error) => {
                self.record_failure(run, &error).await;
                return Err(error);
            }
        };
        // From here the infrastructure has these inputs, even if the rest fails and is tried again.
        let outputs = end.outputs.clone();
        self.store.complete_revision(name, end).await?;
        Ok(ApplyProducts { changes, outputs, index })
    }

    #[expect(clippy::disallowed_methods, reason = "`mode` comes from admission")]
    async fn call_driver(
        &self,
        run: &Prepared<'_>,
        mode: ApplyMode<'_>,
    ) -> Result<Changes, RunError> {
        let apply = |intent| move |job| async move { self.driver.apply(&job, intent).await };
        match mode {
            ApplyMode::Direct => self.with_safe_marks(run, apply(Intent::Converge)).await,
            ApplyMode::Destroy => self.with_accepted_marks(run, apply(Intent::Destroy)).await,
            ApplyMode::Saved(_, consent) => Ok(self.driver.apply_plan(&run.job, consent).await?),
        }
    }

    /// An apply that was cut short is left without a completion, since nobody knows what it left.
    async fn record_failure(&self, run: &Prepared<'_>, error: &RunError) {
        let result = match error {
            _ if !run.job.lease.holds() => return,
            RunError::Driver(DriverError::Interrupted(_)) => return,
            RunError::Driver(DriverError::StalePlan | DriverError::Waiting { .. }) => {
                ApplyResult::NotApplied
            }
            _ => ApplyResult::Failed,
        };
        let (task_name, end) = (&run.job.task.name, self.apply_end(run, result).await);
        if let Err(error) = self.store.complete_revision(task_name, end).await {
            tracing::error!(%task_name, %error, "cannot record how the apply ended");
        }
    }

    async fn apply_end(&self, run: &Prepared<'_>, result: ApplyResult) -> ApplyEnd {
        let state = self.driver.read_state(&run.job.task).await.map(without_secrets);
        // If the driver cannot tell, a state that was seen before must still be missed when it goes.
        let had_state = run.before.applied.as_ref().is_some_and(|applied| applied.has_state);
        let (has_state, marking) = (state.is_some() || had_state, run.marking.get().cloned());
        ApplyEnd { result, has_state, state, marking, outputs: None }
    }

    fn revision_content(
        &self,
        run: &Prepared<'_>,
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

/// A secret that could not be marked as sensitive can be the key of a resource.
fn without_secrets(mut state: StateSummary) -> StateSummary {
    for address in state.resources.iter_mut().flatten() {
        *address = mask(address).into_owned();
    }
    state
}
