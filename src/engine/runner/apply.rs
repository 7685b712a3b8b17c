//! The runs that can change infrastructure. Each gathers the evidence that admission asks for, and
//! does what admission decides.
//!
//! What was reviewed is what is applied: a run that a guard or a hook must see is planned into a
//! file, and only that file is applied. Any other run is one `apply`.

use std::sync::Arc;

use jiff::Timestamp;

use super::report::{Conclusion, RunReport};
use super::{Prepared, RunError, RunRequest, Runner};
use crate::driver::{DiscardResult, DriverError};
use crate::engine::admission::{
    Admission, Candidate, Deferral, Denial, Evidence, Operation, StateCheck, admit,
};
use crate::files::blocking;
use crate::store::PackedInputs;
use crate::task::{Applied, Changes, Hold, Plan, Task, Trigger};

impl Runner {
    /// Applies the task, unless `force` is off and nothing has changed, or unless it is held.
    pub async fn converge(&self, request: &RunRequest, trigger: Trigger, force: bool) -> RunReport {
        let work = async {
            if trigger != Trigger::Change {
                return self.apply_if_due(&self.prepare(request).await?, trigger, force).await;
            }
            // A change nearly always ends in an apply, so all that one needs is begun at once.
            let inputs = request.inputs.clone();
            let (sees_state, run, packed) = tokio::join!(
                self.driver.sees_state(&request.task),
                self.prepare(request),
                blocking(move || PackedInputs::of(&inputs)),
            );
            let run =
                Prepared { has_state: sees_state == Some(true), packed: Some(packed), ..run? };
            self.apply_if_due(&run, trigger, force).await
        };
        self.report(request, trigger, work).await
    }

    /// Applies the plan of `hold`. If that plan is out of date, it plans again, and the result is
    /// a new hold unless nothing calls for one any more.
    pub async fn approve(&self, request: &RunRequest, hold: &Hold) -> RunReport {
        let work = async {
            let mut run = self.prepare(request).await?;
            match self.admit_and_apply(&run, Operation::Approve(hold)).await {
                Err(RunError::Denied(Denial::PlanOutdated))
                | Err(RunError::Driver(DriverError::StalePlan)) => {}
                result => return result,
            }
            self.store.set_hold(&request.task.name, None).await?;
            run.before.hold = None;
            self.discard_plan(&request.task).await?;
            self.apply_if_due(&run, Trigger::Approval, true).await
        };
        self.report(request, Trigger::Approval, work).await
    }

    /// Discards the plan of `hold`. Those inputs are not planned again until somebody asks.
    pub async fn reject(&self, request: &RunRequest, hold: Hold) -> RunReport {
        let (name, id, start_time) = (&request.task.name, hold.id.clone(), Timestamp::now());
        let work = async {
            self.store.set_hold(name, Some(Arc::new(Hold { rejected: true, ..hold }))).await?;
            if self.discard_plan(&request.task).await? == DiscardResult::Applied {
                self.store.set_hold(name, None).await?;
                return Err(RunError::AppliedElsewhere);
            }
            Ok(Conclusion::Rejected)
        };
        self.conclude_rejection(request, &id, start_time, request.within_timeout(work).await).await
    }

    /// Plans the inputs of the last apply, to see what has changed outside Terraform.
    pub async fn check_drift(&self, request: &RunRequest) -> Result<Option<Plan>, RunError> {
        let check = async {
            let background_plan = |job| async move { self.driver.background_plan(&job).await };
            let plan = self.with_safe_marks(&self.prepare(request).await?, background_plan).await?;
            Ok(Some(plan).filter(|plan| plan.changes_present))
        };
        request.within_timeout(check).await
    }

    /// Adds drift that `check_drift` found to the task's history, and tells the hooks.
    pub async fn report_drift(&self, request: &RunRequest, changes: Changes) -> RunReport {
        self.report(request, Trigger::Drift, async { Ok(Conclusion::Drifted(changes)) }).await
    }

    /// Adds to the task's history that the check which began `since` found nothing to change.
    pub async fn report_checked(&self, request: &RunRequest, since: Timestamp) -> RunReport {
        self.conclude(request, Trigger::Check, since, Ok(Conclusion::Unchanged), None).await
    }

    /// Fails if admission would deny a destroy. It changes nothing.
    pub async fn check_destroy(&self, request: &RunRequest) -> Result<(), RunError> {
        let check = async {
            let run = self.prepare(request).await?;
            let state = self.check_state(&run).await?;
            match admit(&Candidate { state, ..run.candidate(Operation::Destroy) }) {
                Admission::Deny(denial) => Err(denial.into()),
                _ => Ok(()),
            }
        };
        request.within_timeout(check).await
    }

    /// Destroys the task's resources.
    pub async fn destroy(&self, request: &RunRequest) -> RunReport {
        let work =
            async { self.admit_and_apply(&self.prepare(request).await?, Operation::Destroy).await };
        self.report(request, Trigger::Destroy, work).await
    }

    async fn apply_if_due(
        &self,
        run: &Prepared<'_>,
        trigger: Trigger,
        mut force: bool,
    ) -> Result<Conclusion, RunError> {
        let (task, name, held) = (&run.job.task, &run.job.task.name, &run.before.hold);
        let operation = Operation::Converge(trigger);
        // A run that is turned away must leave the hold and its plan alone.
        match admit(&run.candidate(operation)) {
            Admission::Defer(deferral) => return deferred(deferral),
            Admission::Deny(denial) => return Err(denial.into()),
            Admission::Allow(_) | Admission::Hold(_) | Admission::Needs(_) => {}
        }
        if held.is_some() {
            // The plan goes before the hold, so that a plan which is still there is not forgotten.
            force |= self.discard_plan(task).await? == DiscardResult::Applied;
            self.store.set_hold(name, None).await?;
        }
        // A cluster's store keeps no sensitive outputs, so a new owner has to ask Terraform for them.
        let has_outputs = run.before.applied.as_ref().is_some_and(|it| it.outputs.is_some());
        let force = force || task.links.exports_outputs && !has_outputs;
        if !force && run.before.digest == Some(run.desired) {
            if held.is_none() && trigger != Trigger::Sync {
                if matches!(trigger, Trigger::Start | Trigger::Handover) {
                    self.store.fill_in_entries(name, &run.before, &run.request.inputs).await?;
                }
                return Ok(Conclusion::Unchanged);
            }
            // After a hold, the task's directory still has the inputs that were held.
            self.driver.prepare(&run.job).await?;
            // Unchanged inputs do not bring a lost state back, and a sync must not hide the loss.
            if self.check_state(run).await? == StateCheck::Passed {
                return Ok(held.as_ref().map_or(Conclusion::Unchanged, |_| Conclusion::Released));
            }
        }
        tracing::info!(task_name = %name, %trigger, "executing task");
        self.admit_and_apply(run, operation).await
    }

    async fn admit_and_apply(
        &self,
        run: &Prepared<'_>,
        operation: Operation<'_>,
    ) -> Result<Conclusion, RunError> {
        let (mut state, mut plan) = (StateCheck::Unchecked, None);
        loop {
            match admit(&Candidate { state, plan: plan.as_ref(), ..run.candidate(operation) }) {
                Admission::Needs(Evidence::State) => state = self.check_state(run).await?,
                Admission::Needs(Evidence::Plan) => {
                    let make_plan = |job| async move { self.driver.plan(&job).await };
                    plan = Some(self.with_safe_marks(run, make_plan).await?);
                }
                Admission::Allow(admitted) => {
                    // An approval answers the hold, and a destroy overrules it and its plan.
                    if !matches!(operation, Operation::Converge(_)) {
                        self.store.set_hold(&run.job.task.name, None).await?;
                    }
                    if matches!(operation, Operation::Destroy) {
                        self.discard_plan(&run.job.task).await?;
                    }
                    return self.execute(run, admitted).await;
                }
                Admission::Hold(reason) => {
                    let plan = plan.expect("admission holds only a plan that it was given");
                    return self.hold(run, reason, plan).await;
                }
                Admission::Defer(deferral) => return deferred(deferral),
                Admission::Deny(denial) => return Err(denial.into()),
            }
        }
    }

    /// A plan that somebody has had applied outside tfsync leaves the task due.
    async fn discard_plan(&self, task: &Task) -> Result<DiscardResult, RunError> {
        let result = self.driver.discard_plan(task).await?;
        if result == DiscardResult::Applied {
            self.store.make_due(&task.name).await?;
        }
        Ok(result)
    }

    async fn check_state(&self, run: &Prepared<'_>) -> Result<StateCheck, RunError> {
        let Some(Applied { time, has_state: true, .. }) = run.before.applied else {
            return Ok(StateCheck::Passed);
        };
        let is_lost = !run.has_state && self.driver.has_state(&run.job).await? == Some(false);
        Ok(if is_lost { StateCheck::Lost(time) } else { StateCheck::Passed })
    }
}

fn deferred(deferral: Deferral) -> Result<Conclusion, RunError> {
    match deferral {
        Deferral::Held(hold) => Ok(Conclusion::StillHeld(hold)),
        Deferral::Rejected => Ok(Conclusion::StillRejected),
        Deferral::LeaseExpired => Err(RunError::LeaseExpired),
    }
}
