//! The kinds of plan that a run can ask the driver for, and the end of a saved one.

use std::sync::Arc;

use super::marks::best_trial;
use super::{Prepared, RunError, Runner};
use crate::driver::{DiscardResult, DriverError, Intent, StateAccess};
use crate::task::{Plan, Task};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PlanKind {
    /// It may be applied.
    Saved,
    /// The same, but quicker, since only its `addresses` are read.
    Creations,
    /// It is only read, and can be cut short.
    Background,
    /// It changes nothing, and may be made beside a run.
    Inspection(Intent),
}

impl Runner {
    pub(super) async fn plan(&self, run: &Prepared, kind: PlanKind) -> Result<Plan, RunError> {
        if run.is_sliced() {
            let is_visit = matches!(kind, PlanKind::Inspection(_));
            self.check_state(run, if is_visit { StateAccess::Visit } else { StateAccess::Settle })
                .await?;
        }
        match run.slices() {
            Some(set) => Box::pin(self.plan_slices(run, set, kind)).await,
            None => self.plan_own(run, kind).await,
        }
    }

    /// Plans the one state that the run's job has.
    pub(super) async fn plan_own(&self, run: &Prepared, kind: PlanKind) -> Result<Plan, RunError> {
        match kind {
            PlanKind::Saved => {
                let plan = |job| async move { self.driver.plan(&job).await };
                self.with_safe_marks(run, &run.job, plan).await
            }
            PlanKind::Creations => {
                let plan = |job| async move { self.driver.plan_creations(&job).await };
                self.with_safe_marks(run, &run.job, plan).await
            }
            PlanKind::Background => {
                let plan = |job| async move { self.driver.background_plan(&job).await };
                self.with_safe_marks(run, &run.job_to_look()?, plan).await
            }
            PlanKind::Inspection(intent) => {
                let plan = |job| async move { self.driver.inspect(&job, intent).await };
                Ok(best_trial(&run.job_to_look()?, plan).await?.1)
            }
        }
    }

    /// The saved plan, as `terraform show -json` gives it.
    pub(super) async fn plan_json(
        &self,
        run: &Prepared,
        saved: &Plan,
    ) -> Result<Vec<u8>, RunError> {
        match run.slices() {
            Some(set) => self.json_of_slices(run, set, saved).await,
            None => Ok(run.job.root.with_whole_variables(self.driver.plan_json(&run.job).await?)),
        }
    }

    /// `plan` describes the saved plan, if one is known to be there.
    pub async fn discard_saved(
        &self,
        task: &Arc<Task>,
        plan: Option<&Plan>,
    ) -> Result<DiscardResult, DriverError> {
        self.discard_slices(task, plan.map(|it| it.slices.clone()).unwrap_or_default()).await?;
        self.driver.discard_plan(task).await
    }
}
