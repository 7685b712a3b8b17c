//! The runs that can change infrastructure, and what stands in their way.
//!
//! What was reviewed is what is applied: a run that a guard or a hook must see is planned into a
//! file, and only that file is applied. Any other run is one `apply`.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::timeout;
use uuid::Uuid;

use super::report::{Conclusion, Report};
use super::{Order, Prepared, RunError, Runner, hooks};
use crate::driver::{Consent, DriverError, Fate, Intent};
use crate::panos;
use crate::sensitive::redact_urls;
use crate::task::{Applied, Changes, Digest, Hold, HookEvent, Plan, Skipped, Task, Trigger};

/// How long a failed run waits to be rid of its plan. The next run clears away whatever is left.
const DISCARDING: Duration = Duration::from_secs(30);

impl Runner {
    /// Applies the task, unless `force` is off and nothing has changed, or unless it is held.
    pub async fn converge(&self, order: &Order, trigger: Trigger, force: bool) -> Report {
        let work = async {
            // A change nearly always ends in an apply, so its look at the state starts at once.
            let look = async {
                trigger == Trigger::Change
                    && self.driver.sees_state(&order.task).await == Some(true)
            };
            let (has_state, run) = tokio::join!(look, self.prepare(order));
            self.apply_if_due(&Prepared { has_state, ..run? }, trigger, force).await
        };
        self.report(order, trigger, work).await
    }

    /// Applies the plan of `hold`. If that plan no longer holds, it plans again, and the result is
    /// a new hold unless nothing calls for one any more.
    pub async fn approve(&self, order: &Order, hold: &Hold) -> Report {
        let work = async {
            let mut run = self.prepare(order).await?;
            self.store.set_hold(&order.task.name, None).await?;
            run.before.hold = None;
            if hold.digest == run.hold_digest() {
                match self.apply(&run, Some((&hold.plan, Consent::Person))).await {
                    Err(RunError::Driver(DriverError::StalePlan)) => {}
                    result => return result,
                }
            }
            self.discard_plan(&order.task).await?;
            self.apply_if_due(&run, Trigger::Approval, true).await
        };
        self.report(order, Trigger::Approval, work).await
    }

    /// Discards the plan of `hold`. Those inputs are not planned again until somebody asks.
    pub async fn reject(&self, order: &Order, hold: Hold) -> Report {
        let work = async {
            self.store
                .set_hold(&order.task.name, Some(Arc::new(Hold { rejected: true, ..hold })))
                .await?;
            if self.discard_plan(&order.task).await? == Fate::Applied {
                self.store.set_hold(&order.task.name, None).await?;
                return Err(RunError::AppliedElsewhere);
            }
            Ok(Conclusion::Rejected)
        };
        self.report(order, Trigger::Request, work).await
    }

    /// Plans the inputs of the last apply, to see what has changed outside Terraform.
    pub async fn check_drift(&self, order: &Order) -> Result<Option<Plan>, RunError> {
        let check = async {
            let look = |job| async move { self.driver.look(&job).await };
            let plan = self.with_safe_marks(&self.prepare(order).await?, look).await?;
            Ok(Some(plan).filter(|plan| plan.changes_present))
        };
        order.within_timeout(check).await
    }

    /// Adds drift that `check_drift` found to the task's history, and tells the hooks.
    pub async fn report_drift(&self, order: &Order, changes: Changes) -> Report {
        self.report(order, Trigger::Drift, async { Ok(Conclusion::Drifted(changes)) }).await
    }

    /// Adds to the task's history that the check which began `since` found nothing to change.
    pub async fn report_checked(&self, order: &Order, since: Timestamp) -> Report {
        self.conclude(order, Trigger::Check, since, Ok(Conclusion::Unchanged)).await
    }

    /// Destroys the task's resources. Whoever asks for that has the last word, so no guard applies.
    pub async fn destroy(&self, order: &Order) -> Report {
        let work = async {
            let run = self.prepare(order).await?;
            if self.lost_state(&run).await?.is_some() {
                return Err(RunError::NoStateToDestroy);
            }
            let job = &run.job;
            self.store.set_hold(&job.task.name, None).await?;
            self.discard_plan(&job.task).await?;
            self.store.set_applied_digest(&job.task.name, None).await?;
            let destroy = |job| async move { self.driver.apply(&job, Intent::Destroy).await };
            let changes = self.with_accepted_marks(&run, destroy).await?;
            panos::commit(&job.task, &job.cancel).await?;
            Ok(Conclusion::Applied(changes, None))
        };
        self.report(order, Trigger::Destroy, work).await
    }

    async fn apply_if_due(
        &self,
        run: &Prepared<'_>,
        trigger: Trigger,
        mut force: bool,
    ) -> Result<Conclusion, RunError> {
        let (task, name) = (&run.job.task, &run.job.task.name);
        let held = &run.before.hold;
        match held {
            Some(hold)
                if hold.digest != run.hold_digest() || trigger.is_asked_for() && hold.rejected => {}
            Some(hold) if hold.rejected => return Ok(Conclusion::StillRejected),
            // A run that is asked for plans again: the state may have been restored. A new
            // owner does not have the plan.
            Some(hold)
                if !matches!(trigger, Trigger::Request | Trigger::Once | Trigger::Handover) =>
            {
                return Ok(Conclusion::StillHeld(hold.clone()));
            }
            _ => {}
        }
        if held.is_some() {
            // In this order, so that a plan which is still there is not forgotten.
            force |= self.discard_plan(task).await? == Fate::Applied;
            self.store.set_hold(name, None).await?;
        }
        // A cluster's store keeps no sensitive outputs, so a new owner has to ask Terraform for them.
        let has_outputs = run.before.applied.as_ref().is_some_and(|it| it.outputs.is_some());
        let force = force || task.links.exports_outputs && !has_outputs;
        if !force && run.before.digest == Some(run.desired) {
            if held.is_none() && trigger != Trigger::Sync {
                return Ok(Conclusion::Unchanged);
            }
            // After a hold, the task's directory still has the inputs that were held.
            self.driver.prepare(&run.job).await?;
            // No catalog brings back a state, and a sync vouches for it.
            if self.lost_state(run).await?.is_none() {
                return Ok(held.as_ref().map_or(Conclusion::Unchanged, |_| Conclusion::Released));
            }
        }

        tracing::info!(task_name = %name, %trigger, "executing task");
        let objection = run.objection(self.lost_state(run).await?);
        if objection.is_none()
            && !task.guard.reads_plans()
            && !run.lacks_baseline()
            && run.possible_loss().is_none()
            && !hooks::has(task, HookEvent::BeforeApply)
        {
            return self.apply(run, None).await;
        }
        let plan = |job| async move { self.driver.plan(&job).await };
        let plan = self.with_safe_marks(run, plan).await?;
        match objection.or_else(|| run.objection_to(&plan)) {
            Some(reason) if plan.changes_present => self.hold(run, reason, plan).await,
            _ => self.apply(run, Some((&plan, Consent::Guards))).await,
        }
    }

    async fn hold(
        &self,
        run: &Prepared<'_>,
        reason: String,
        plan: Plan,
    ) -> Result<Conclusion, RunError> {
        let (id, since, digest) = (Uuid::new_v4().to_string(), Timestamp::now(), run.hold_digest());
        let hold = Arc::new(Hold { id, reason, since, plan, digest, rejected: false });
        self.store.set_hold(&run.job.task.name, Some(hold.clone())).await?;
        Ok(Conclusion::Held(hold))
    }

    /// One that was applied behind tfsync's back leaves the task due, whatever the catalog does.
    async fn discard_plan(&self, task: &Task) -> Result<Fate, RunError> {
        let fate = self.driver.discard_plan(task).await?;
        if fate == Fate::Applied {
            self.store.set_applied_digest(&task.name, None).await?;
        }
        Ok(fate)
    }

    /// The time of the last apply, if it left a state that is now gone.
    async fn lost_state(&self, run: &Prepared<'_>) -> Result<Option<Timestamp>, RunError> {
        let Some(Applied { time, has_state: true, .. }) = run.before.applied else {
            return Ok(None);
        };
        Ok((!run.has_state && self.driver.has_state(&run.job).await? == Some(false))
            .then_some(time))
    }

    /// Applies the saved plan that `planned` describes; or with none, plans and applies in one step.
    async fn apply(
        &self,
        run: &Prepared<'_>,
        planned: Option<(&Plan, Consent)>,
    ) -> Result<Conclusion, RunError> {
        let Prepared { order, job, desired, .. } = run;
        let name = &job.task.name;
        let applied = match planned {
            Some((plan, consent)) => self.apply_saved(run, plan, consent).await,
            None => {
                self.store.set_applied_digest(name, None).await?;
                let apply = |job| async move { self.driver.apply(&job, Intent::Converge).await };
                self.with_safe_marks(run, apply).await
            }
        };
        if let Err(RunError::Driver(DriverError::Waiting { reason, plan })) = applied {
            return self.hold(run, reason, plan).await;
        }
        // Without the lease, the saved plan may be the next owner's.
        if planned.is_some()
            && applied.is_err()
            && job.lease.holds()
            && let Ok(Err(error)) = timeout(DISCARDING, self.driver.discard_plan(&job.task)).await
        {
            tracing::warn!(task_name = %name, %error, "cannot discard the plan of a failed run");
        }
        let changes = applied?;

        // From here the infrastructure has these inputs, even if the rest fails and is tried again.
        let outputs = match job.task.links.exports_outputs {
            true => Some(Arc::new(self.driver.outputs(job).await?)),
            false => None,
        };
        let had_state = run.before.applied.as_ref().is_some_and(|applied| applied.has_state);
        let applied = Applied {
            time: Timestamp::now(),
            module: redact_urls(&job.task.module).into_owned(),
            version: job.task.version.clone(),
            instances: order.inputs.instance_count(),
            // With no telling now, a state that was seen before must still be missed when it goes.
            has_state: self.driver.has_state(job).await?.unwrap_or(had_state),
            outputs: outputs.clone(),
            marking: run.marking.get().cloned(),
        };
        self.store.set_applied(name, applied).await?;
        panos::commit(&job.task, &job.cancel).await?;
        hooks::after_apply(order, changes).await?;
        self.store.set_applied_digest(name, Some(*desired)).await?;
        Ok(Conclusion::Applied(changes, outputs))
    }

    async fn apply_saved(
        &self,
        run: &Prepared<'_>,
        plan: &Plan,
        consent: Consent,
    ) -> Result<Changes, RunError> {
        let Prepared { order, job, .. } = run;
        if plan.changes_present && hooks::has(&job.task, HookEvent::BeforeApply) {
            let json = job.root.with_whole_variables(self.driver.plan_json(job).await?);
            hooks::before_apply(order, plan.changes, &json).await?;
        }
        self.store.set_applied_digest(&job.task.name, None).await?;
        Ok(self.driver.apply_plan(job, consent).await?)
    }
}

impl Prepared<'_> {
    /// What is known to be wrong with the run before any plan is made. `lost` is the time of an
    /// apply whose state is gone.
    pub(super) fn objection(&self, lost: Option<Timestamp>) -> Option<String> {
        if let Some(time) = lost {
            return Some(format!(
                "the task was applied at {time:.0} and its state is gone, so an apply would create \
                 everything again; restore the state and run the task, or approve to start afresh"
            ));
        }
        if let Some(entry) = self.order.inputs.skipped().iter().find(|entry| entry.blocks) {
            return Some(would_drop(entry));
        }
        let before = self.before.applied.as_ref().map(|applied| applied.instances);
        self.job.task.guard.objects_to_count(self.order.inputs.instance_count(), before)
    }

    /// Why a plan that changes something must wait.
    pub(super) fn objection_to(&self, plan: &Plan) -> Option<String> {
        let (guard, now) = (self.job.task.guard, self.order.inputs.instance_count());
        let by_plan = self.lacks_baseline().then(|| guard.objects_without_record(now, plan));
        let loss = self.possible_loss().filter(|_| plan.changes.change + plan.changes.destroy > 0);
        loss.map(would_drop).or(by_plan.flatten()).or_else(|| guard.objects_to_plan(plan.changes))
    }

    /// With no apply on record, a skipped entry that the state may have.
    fn possible_loss(&self) -> Option<&Skipped> {
        self.before.applied.is_none().then(|| self.order.inputs.lost_by_skipping()).flatten()
    }

    /// Whether `max_shrink_percent` has no number of instances to compare with.
    pub(super) fn lacks_baseline(&self) -> bool {
        self.job.task.guard.max_shrink_percent.is_some() && self.before.applied.is_none()
    }

    /// A hold stands for as long as this stays the same.
    fn hold_digest(&self) -> Digest {
        Digest::of(&(self.desired, self.job.task.guard))
    }
}

fn would_drop(entry: &Skipped) -> String {
    format!(
        "{entry}. What was last applied for it is not on record, so the run may drop it; correct \
         the entry, or approve to go on without it"
    )
}
