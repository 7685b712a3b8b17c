//! The runs that can change infrastructure. Each gathers the evidence that admission asks for, and
//! does what admission decides.
//!
//! What was reviewed is what is applied: a run that a guard or a hook must see is planned into a
//! file, and only that file is applied. Any other run is one `apply`.

use std::sync::Arc;

use jiff::Timestamp;

use super::plans::PlanKind;
use super::report::{Conclusion, RunReport};
use super::{Prepared, RunError, RunRequest, Runner};
use crate::driver::{DiscardResult, DriverError, Intent, StateAccess};
use crate::engine::admission::{
    Admission, Candidate, Deferral, Denial, Evidence, InputChange, Operation, StateFault, admit,
    require_module,
};
use crate::engine::registry::predecessor;
use crate::files::blocking_if_large;
use crate::secrets::mask;
use crate::store::PackedInputs;
use crate::task::{Changes, Digest, Freeze, Hold, Plan, Task, TaskName, Trigger};
use crate::words::one_line;

const MAX_REASON_CHARS: usize = 1000;

/// The plans that were made for admission, and what else was found out for it.
#[derive(Default)]
pub(super) struct PlanEvidence {
    pub saved: Option<Plan>,
    of_edit: Option<Option<Plan>>,
    input_change: Option<InputChange>,
    /// One that began while a plan was made.
    late_freeze: Option<Freeze>,
}

impl Runner {
    /// Applies the task, unless `force` is off and nothing has changed, or unless it is held.
    pub async fn converge(&self, request: &RunRequest, trigger: Trigger, force: bool) -> RunReport {
        // These ask whether the infrastructure is what it should be, and not only for what has changed.
        let runs_all_slices = force
            && matches!(
                trigger,
                Trigger::Request | Trigger::Once | Trigger::Check | Trigger::Drift
            );
        let converge = |request: RunRequest| async move {
            if trigger != Trigger::Change {
                return self.apply_if_due(&self.prepare(&request).await?, trigger, force).await;
            }
            // A change nearly always ends in an apply, so all that one needs is begun at once.
            let inputs = request.inputs.clone();
            let local_work = async {
                // The request for the state leaves only once this task yields.
                tokio::task::yield_now().await;
                tokio::join!(
                    self.prepare(&request),
                    blocking_if_large(inputs.estimated_bytes(), move || PackedInputs::of(&inputs)),
                )
            };
            let (seen, (run, packed)) =
                tokio::join!(self.driver.peek_state(&request.task), local_work);
            let run = Prepared { packed: Some(packed), ..run? };
            if !run.before.revisions.is_unfinished() {
                self.accept_peek(&run, seen).await;
            }
            self.apply_if_due(&run, trigger, force).await
        };
        let work = async {
            self.take_over_record(&request.task).await?;
            let request =
                self.without_edits(RunRequest { runs_all_slices, ..request.clone() }).await?;
            self.in_rollout(request, trigger, force, converge).await
        };
        self.report(request, trigger, work).await
    }

    /// Applies the plan of `hold`. If that plan is out of date, it plans again, and the result is
    /// a new hold unless nothing calls for one any more.
    pub async fn approve(&self, request: &RunRequest, hold: &Hold) -> RunReport {
        let approve = |request: RunRequest| async move {
            match self
                .admit_and_apply(&self.prepare(&request).await?, Operation::Approve(hold))
                .await
            {
                Err(RunError::Denied(Denial::PlanOutdated))
                | Err(RunError::Driver(DriverError::StalePlan)) => {}
                result => return result,
            }
            self.store.set_hold(&request.task.name, None).await?;
            self.discard_plan(&request.task, Some(hold)).await?;
            self.apply_if_due(&self.prepare(&request).await?, Trigger::Approval, true).await
        };
        let of_changes = RunRequest { runs_all_slices: false, ..request.clone() };
        let work = async {
            self.in_rollout(self.without_edits(of_changes).await?, Trigger::Approval, true, approve)
                .await
        };
        self.report(request, Trigger::Approval, work).await
    }

    /// Discards the plan of `hold`. Those inputs are not planned again until somebody asks.
    pub async fn reject(&self, request: &RunRequest, hold: Hold, why: Option<String>) -> RunReport {
        let (name, id, start_time) = (&request.task.name, hold.id.clone(), Timestamp::now());
        let work = async {
            let hold = Arc::new(Hold { rejected: true, ..hold });
            self.store.set_hold(name, Some(hold.clone())).await?;
            if self.discard_plan(&request.task, Some(&hold)).await? == DiscardResult::Applied {
                self.store.set_hold(name, None).await?;
                return Err(RunError::AppliedElsewhere);
            }
            request.transcript.push(&hold.plan.text);
            let why = why.map(|it| {
                format!(
                    ". It was rejected with the reason: {}",
                    one_line(&mask(&it), MAX_REASON_CHARS)
                )
            });
            Ok(Conclusion::Rejected(
                format!("{}{}", hold.reason, why.unwrap_or_default()),
                hold.plan.changes,
            ))
        };
        self.conclude_rejection(request, &id, start_time, request.within_timeout(work).await).await
    }

    /// Plans the inputs of the last apply, to see what has changed outside Terraform. It is denied
    /// if the state has a fault, since such a plan would show that as drift, or not at all.
    pub async fn check_drift(&self, request: &RunRequest) -> Result<Option<Plan>, RunError> {
        let check = async {
            let run = match self.as_last_applied(&self.without_edits(request.clone()).await?).await
            {
                Err(RunError::NoPreviousEdition) => return Ok(None),
                request => self.prepare(&request?).await?,
            };
            if let Some(fault) =
                &self.check_state(&run, StateAccess::Settle).await?.assessment.fault
            {
                return Err(Denial::UnfitState(fault.finding.clone()).into());
            }
            self.take_note_of_state(&run).await?;
            let plan = self.plan(&run, PlanKind::Background).await?;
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
            self.check_state(&run, StateAccess::Settle).await?;
            match admit(&run.candidate(Operation::Destroy)) {
                Admission::Deny(denial) => Err(denial.into()),
                _ => self.check_module(&run).await,
            }
        };
        request.within_timeout(check).await
    }

    /// Destroys the task's resources.
    pub async fn destroy(&self, request: &RunRequest) -> RunReport {
        let work = async {
            // The check only visits the state, and the destroy must find it settled.
            self.check_module(&self.prepare(request).await?).await?;
            let run = self.prepare(request).await?;
            let replayed = self.replay(&run, None).await?;
            self.admit_and_apply(replayed.as_ref().unwrap_or(&run), Operation::Destroy).await
        };
        self.report(request, Trigger::Destroy, work).await
    }

    /// Destroy-time provisioners run only while their resource is in the module.
    async fn check_module(&self, run: &Prepared) -> Result<(), RunError> {
        let now = Digest::of(&(self.store.key().expose(), run.module));
        let last = run.before.revisions.newest().and_then(|it| it.content.module_digest);
        if last.is_none_or(|last| last == now) {
            return Ok(());
        }
        // If it cannot be planned, the destroy may still work, or else says what is wrong.
        match self.plan(run, PlanKind::Inspection(Intent::Converge)).await {
            Ok(plan) => Ok(require_module(&plan)?),
            Err(_) => Ok(()),
        }
    }

    async fn apply_if_due(
        &self,
        run: &Prepared,
        trigger: Trigger,
        mut force: bool,
    ) -> Result<Conclusion, RunError> {
        let (task, name, held) = (&run.job.task, &run.job.task.name, &run.before.hold);
        let operation = Operation::Converge(trigger);
        if held.as_ref().is_some_and(|hold| hold.state_fault.is_some()) && task.enabled {
            self.check_state(run, StateAccess::Settle).await?;
        }
        // A run that is turned away must leave the hold and its plan alone.
        let is_current = !force && run.before.digest == Some(run.desired);
        match admit(&run.candidate(operation)) {
            Admission::Defer(Deferral::Frozen(..)) if is_current => {}
            Admission::Defer(deferral) => return deferred(deferral),
            Admission::Deny(denial) => return Err(denial.into()),
            Admission::Allow(_) | Admission::Hold(_) | Admission::Needs(_) => {}
        }
        if held.is_some() {
            // The plan goes before the hold, so that a plan which is still there is not forgotten.
            force |= self.discard_plan(task, held.as_deref()).await? == DiscardResult::Applied;
            self.store.set_hold(name, None).await?;
        }
        // A cluster's store keeps no sensitive outputs, so a new owner has to ask Terraform for them.
        let has_outputs = run.before.applied.as_ref().is_some_and(|it| it.outputs.is_some());
        let force = force || task.links.exports_outputs && !has_outputs;
        if !force
            && run.before.digest == Some(run.desired)
            && self.stays_as_it_is(run, trigger).await?
        {
            return Ok(held.as_ref().map_or(Conclusion::Unchanged, |_| Conclusion::Released));
        }
        if run.freeze.is_some() {
            return self.admit_and_apply(run, operation).await;
        }
        tracing::info!(task_name = %name, %trigger, "executing task");
        let replayed = Box::pin(self.replay(run, Some(&run.request.inputs))).await?;
        self.admit_and_apply(replayed.as_ref().unwrap_or(run), operation).await
    }

    /// For a run that has all that the last apply had: brings the task's record up to date, and
    /// says whether its state is still there. Unchanged inputs do not bring a lost state back.
    async fn stays_as_it_is(&self, run: &Prepared, trigger: Trigger) -> Result<bool, RunError> {
        let (task, was_held) = (&run.job.task, run.before.hold.is_some());
        if matches!(trigger, Trigger::Start | Trigger::Handover) {
            self.store.fill_in_entries(&task.name, &run.before, &run.request.inputs).await?;
        }
        // An edit that a freeze keeps from having any effect must still count as one afterwards.
        if let Some(definition) = run.new_definition().filter(|_| run.freeze.is_none()) {
            self.store.set_definition(&task.name, &definition).await?;
        }
        // A start is followed by a check, and a handover starts no Terraform for a task at rest.
        let is_checked = match trigger {
            // The run that this sync waited for has checked the changed slices.
            Trigger::Sync if run.request.follows_apply && run.is_sliced() => was_held,
            Trigger::Sync | Trigger::Check | Trigger::Drift => true,
            Trigger::Handover => was_held || self.driver.peek_state(task).await.is_some(),
            _ => was_held,
        };
        if !is_checked {
            return Ok(true);
        }
        if self.check_state(run, StateAccess::Settle).await?.assessment.fault.is_some() {
            return Ok(false);
        }
        self.take_note_of_state(run).await?;
        if was_held && !run.is_sliced() {
            // The task's directory still has the inputs that were held.
            self.driver.prepare(&run.job_to_look()?).await?;
        }
        Ok(true)
    }

    /// Gathers the evidence that admission asks for, until it decides.
    pub(super) async fn decide<'r>(
        &self,
        run: &'r Prepared,
        operation: Operation<'r>,
        plans: &'r mut PlanEvidence,
    ) -> Result<Admission<'r>, RunError> {
        while let Admission::Needs(evidence) = admit(&plans.candidate(run, operation)) {
            match evidence {
                Evidence::State => _ = self.check_state(run, StateAccess::Settle).await?,
                Evidence::Plan => plans.saved = Some(self.plan(run, PlanKind::Saved).await?),
                Evidence::Creations => {
                    plans.saved = Some(self.plan(run, PlanKind::Creations).await?)
                }
                Evidence::PlanOfEdit => plans.of_edit = Some(self.plan_of_edit(run).await?),
                Evidence::InputChange => plans.input_change = Some(self.input_change(run).await?),
            }
            if plans.saved.is_some() {
                plans.late_freeze = self.freeze_over(&run.job.task).await?;
            }
        }
        Ok(admit(&plans.candidate(run, operation)))
    }

    pub(super) async fn admit_and_apply(
        &self,
        run: &Prepared,
        operation: Operation<'_>,
    ) -> Result<Conclusion, RunError> {
        let mut plans = PlanEvidence::default();
        match self.decide(run, operation, &mut plans).await? {
            Admission::Allow(admitted) => {
                // An approval answers the hold, and a destroy overrules it and its plan.
                if !matches!(operation, Operation::Converge(_)) {
                    self.store.set_hold(&run.job.task.name, None).await?;
                }
                if matches!(operation, Operation::Destroy) {
                    self.discard_plan(&run.job.task, run.before.hold.as_deref()).await?;
                }
                Box::pin(self.execute(run, admitted)).await
            }
            Admission::Hold(reason) => {
                let plan = plans.saved.expect("admission holds only a plan that it was given");
                let state_fault = run.candidate(operation).fault().map(StateFault::as_held);
                self.hold(run, reason, plan, state_fault).await
            }
            Admission::Defer(deferral) => {
                if plans.saved.is_some() && matches!(deferral, Deferral::Frozen(..)) {
                    self.discard_saved(&run.job.task, plans.saved.as_ref()).await?;
                }
                deferred(deferral)
            }
            Admission::Deny(denial) => Err(denial.into()),
            Admission::Needs(_) => unreachable!("`decide` gathers all evidence"),
        }
    }

    pub fn predecessor(&self, task: &Task) -> Option<&TaskName> {
        predecessor(task, &self.orphans)
    }

    /// A renamed task goes on with what the store knows under its old name.
    async fn take_over_record(&self, task: &Task) -> Result<(), RunError> {
        match self.predecessor(task).filter(|old| **old != task.name) {
            Some(old) => Ok(self.store.carry_over(old, task).await?),
            None => Ok(()),
        }
    }

    /// A plan that somebody has had applied outside tfsync leaves the task due.
    async fn discard_plan(
        &self,
        task: &Arc<Task>,
        hold: Option<&Hold>,
    ) -> Result<DiscardResult, RunError> {
        let result = self.discard_saved(task, hold.map(|it| &it.plan)).await?;
        if result == DiscardResult::Applied {
            self.store.make_due(&task.name).await?;
        }
        Ok(result)
    }
}

impl PlanEvidence {
    fn candidate<'a>(&'a self, run: &'a Prepared, operation: Operation<'a>) -> Candidate<'a> {
        let (plan, plan_of_edit) = (self.saved.as_ref(), self.of_edit.as_ref().map(Option::as_ref));
        let (freeze, input_change) =
            (self.late_freeze.as_ref().or(run.freeze.as_ref()), self.input_change);
        Candidate { plan, plan_of_edit, freeze, input_change, ..run.candidate(operation) }
    }
}

fn deferred(deferral: Deferral) -> Result<Conclusion, RunError> {
    match deferral {
        Deferral::Held(hold) => Ok(Conclusion::StillHeld(hold)),
        Deferral::Rejected => Ok(Conclusion::StillRejected),
        Deferral::Frozen(freeze, obstacle) => Ok(Conclusion::Frozen(freeze, obstacle)),
        Deferral::LeaseExpired => Err(RunError::LeaseExpired),
    }
}
