//! What a run would do, and whether a guard would let it. Nothing here writes or takes a lock.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::marks::best_trial;
use super::{Inspection, Order, Prepared, RunError, Runner};
use crate::driver::Intent;
use crate::task::{Applied, Inputs, Outputs, Plan, Task};

pub struct Review {
    pub plan: Plan,
    /// Why a run would wait for approval.
    pub hold: Option<String>,
    /// Why a guard that might hold it could not be judged.
    pub unjudged: Option<&'static str>,
}

const NO_BASELINE: &str = "max_shrink_percent was not judged by instances, but by the plan's \
                           resources: no store here has the last apply";

impl Runner {
    /// Plans the task and judges the plan as a run would, and changes nothing.
    pub async fn inspect(&self, order: &Order, intent: Intent) -> Result<Inspection, RunError> {
        let inspection = async {
            let run = self.prepare(order).await?;
            let inspect = |job| async move { self.driver.inspect(&job, intent).await };
            let (_, plan) = best_trial(&run.job, inspect).await?;
            let review = match intent {
                Intent::Converge if plan.changes_present => self.judge(&run, plan).await?,
                _ => Review { plan, hold: None, unjudged: None },
            };
            Ok(Inspection { review, digest: run.desired })
        };
        order.within_timeout(inspection).await
    }

    async fn judge(&self, run: &Prepared<'_>, plan: Plan) -> Result<Review, RunError> {
        let lost = match run.before.applied {
            Some(Applied { time, has_state: true, .. }) => {
                self.driver.lacks_state(&run.job).await?.then_some(time)
            }
            _ => None,
        };
        let hold = run.objection(lost).or_else(|| run.objection_to(&plan));
        let unjudged = hold.is_none() && run.lacks_baseline();
        Ok(Review { plan, hold, unjudged: unjudged.then_some(NO_BASELINE) })
    }

    /// What the last apply of `source` left in its state for its dependents.
    pub async fn outputs_in_state(
        &self,
        source: &Task,
        cancel: &CancellationToken,
    ) -> Result<Option<Outputs>, RunError> {
        let order = Order::new(Arc::new(source.clone()), Inputs::default(), cancel);
        let read = async { Ok(self.driver.last_outputs(&self.prepare(&order).await?.job).await?) };
        order.within_timeout(read).await
    }
}
