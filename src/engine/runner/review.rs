//! What a run would do, and whether a guard would let it. Nothing here writes or takes a lock.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::plans::PlanKind;
use super::{Inspection, Prepared, RunError, RunRequest, Runner};
use crate::driver::{Intent, StateAccess};
use crate::engine::admission::{Candidate, Operation};
use crate::task::{Inputs, Outputs, Plan, Task, Trigger};

#[derive(Default)]
pub struct Review {
    pub plan: Plan,
    /// Why a run would wait for approval.
    pub hold: Option<String>,
    /// Why a guard that might hold it could not be judged.
    pub unjudged: Option<&'static str>,
    /// What the plan keeps although the catalog no longer offers it.
    pub retained: Option<String>,
    /// That the task is a child which would come or go, in words that follow its name.
    pub remark: Option<&'static str>,
}

impl Review {
    /// Adds the `remark`, if the task is a child.
    pub fn of_child(self, task: &Task, is_gone: bool) -> Self {
        let remark = match (is_gone, task.removal.destroy_after) {
            (true, Some(_)) => Some("has lost its services, and goes after `destroy_after`"),
            (true, None) => Some("has lost its services, and stays as an orphan"),
            (false, _) => {
                (self.plan.resources == Some(0) && self.plan.changes.add > 0).then_some("is new")
            }
        };
        Self { remark: remark.filter(|_| task.generated.is_some()), ..self }
    }
}

const NO_BASELINE: &str = "max_shrink_percent was not judged by instances, but by the plan's \
                           resources: no store here has the last apply";

impl Runner {
    /// Plans the task and judges the plan as a run would, and changes nothing.
    pub async fn inspect(
        &self,
        request: &RunRequest,
        intent: Intent,
    ) -> Result<Inspection, RunError> {
        let inspection = async {
            let run = self.prepare(request).await?;
            self.check_state(&run, StateAccess::Visit).await?;
            let plan = self.plan(&run, PlanKind::Inspection(intent)).await?;
            let review = match intent {
                Intent::Converge => self.judge(&run, plan).await?,
                Intent::Destroy => Review { plan, ..Review::default() },
            };
            Ok(Inspection { review, digest: run.desired })
        };
        request.within_timeout(inspection).await
    }

    async fn judge(&self, run: &Prepared, plan: Plan) -> Result<Review, RunError> {
        let candidate = run.candidate(Operation::Converge(Trigger::Request));
        let of_edit = match candidate.lacks_plan_of_edit(&plan) {
            true => self.plan_of_edit(run).await?,
            false => None,
        };
        let hold =
            Candidate { plan_of_edit: Some(of_edit.as_ref()), ..candidate }.hold_reason(&plan);
        let unjudged = plan.changes_present && hold.is_none() && candidate.lacks_baseline();
        let retained = run.request.inputs.findings().retention.as_ref().map(|it| it.describe());
        Ok(Review { plan, hold, unjudged: unjudged.then_some(NO_BASELINE), retained, remark: None })
    }

    /// Plans the task as it is now with the inputs of its last apply. `None` unless those are on
    /// record, and are what the state has.
    pub(super) async fn plan_of_edit(&self, run: &Prepared) -> Result<Option<Plan>, RunError> {
        let (request, revisions) = (&run.request, &run.before.revisions);
        let record =
            self.store.recorded_inputs(&request.task.name, revisions.applied_inputs()).await?;
        let recorded = record.map(|record| request.inputs.as_recorded(&record));
        let is_as_left = run.state.get().is_some_and(|check| check.is_as_left);
        let Some(recorded) = recorded.filter(|it| it.is_complete && is_as_left) else {
            return Ok(None);
        };
        let request = RunRequest { inputs: recorded.inputs, ..request.clone() };
        // The edited module may be unable to take the old inputs, and that shows nothing.
        Ok(self
            .plan(&self.prepare(&request).await?, PlanKind::Inspection(Intent::Converge))
            .await
            .ok())
    }

    /// What the last apply of `source` left in its state for its dependents.
    pub async fn outputs_in_state(
        &self,
        source: &Task,
        cancel: &CancellationToken,
    ) -> Result<Option<Outputs>, RunError> {
        let request = RunRequest::new(Arc::new(source.clone()), Inputs::default(), cancel);
        let read =
            async { Ok(self.driver.last_outputs(&self.prepare(&request).await?.job).await?) };
        request.within_timeout(read).await
    }
}
