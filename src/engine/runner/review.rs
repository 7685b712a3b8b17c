//! What a run would do, and whether a guard would let it. Nothing here writes or takes a lock.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::marks::best_trial;
use super::{Inspection, Prepared, RunError, RunRequest, Runner};
use crate::driver::Intent;
use crate::engine::admission::{Candidate, Operation, StateCheck};
use crate::task::{Applied, Inputs, Outputs, Plan, Task, Trigger};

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
    pub async fn inspect(
        &self,
        request: &RunRequest,
        intent: Intent,
    ) -> Result<Inspection, RunError> {
        let inspection = async {
            let run = self.prepare(request).await?;
            let inspect = |job| async move { self.driver.inspect(&job, intent).await };
            let (_, plan) = best_trial(&run.job, inspect).await?;
            let review = match intent {
                Intent::Converge if plan.changes_present => self.judge(&run, plan).await?,
                _ => Review { plan, hold: None, unjudged: None },
            };
            Ok(Inspection { review, digest: run.desired })
        };
        request.within_timeout(inspection).await
    }

    async fn judge(&self, run: &Prepared<'_>, plan: Plan) -> Result<Review, RunError> {
        let state = match run.before.applied {
            Some(Applied { time, has_state: true, .. })
                if self.driver.lacks_state(&run.job).await? =>
            {
                StateCheck::Lost(time)
            }
            _ => StateCheck::Passed,
        };
        let candidate = Candidate { state, ..run.candidate(Operation::Converge(Trigger::Request)) };
        let hold = candidate.hold_reason(&plan);
        let unjudged = hold.is_none() && candidate.lacks_baseline();
        Ok(Review { plan, hold, unjudged: unjudged.then_some(NO_BASELINE) })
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
