//! What becomes of a run once it has ended: the log, the task's history, and the hooks.

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::{Order, RunError, Runner, hooks};
use crate::files::blocking;
use crate::secrets::mask;
use crate::store::StoreError;
use crate::task::{Changes, Hold, InputDiff, Outcome, Outputs, Run, Trigger};

pub struct Report {
    pub run: Run,
    /// Whether it went into the task's history.
    pub is_news: bool,
    /// The one that stands after the run.
    pub hold: Option<Arc<Hold>>,
    /// With `Outcome::Applied`, if another task takes them.
    pub outputs: Option<Arc<Outputs>>,
}

/// How a run that did not fail ended.
pub(super) enum Conclusion {
    Applied(Changes, Option<Arc<Outputs>>),
    Unchanged,
    Held(Arc<Hold>),
    StillHeld(Arc<Hold>),
    /// It was held, and the catalog has gone back to what is applied.
    Released,
    Rejected,
    StillRejected,
    Drifted(Changes),
}

impl Runner {
    pub(super) async fn report(
        &self,
        order: &Order,
        trigger: Trigger,
        work: impl Future<Output = Result<Conclusion, RunError>>,
    ) -> Report {
        let start_time = Timestamp::now();
        self.conclude(order, trigger, start_time, order.within_timeout(work).await).await
    }

    pub(super) async fn conclude(
        &self,
        order: &Order,
        trigger: Trigger,
        start_time: Timestamp,
        result: Result<Conclusion, RunError>,
    ) -> Report {
        let is_news = match result {
            // As in CTS, every cron time leaves a trace.
            Ok(Conclusion::Unchanged) => matches!(trigger, Trigger::Schedule | Trigger::Check),
            Ok(Conclusion::StillHeld(_) | Conclusion::StillRejected) => false,
            _ => true,
        };
        let (outcome, hold, outputs) = match result {
            Ok(Conclusion::Applied(changes, outputs)) => {
                (Outcome::Applied { changes }, None, outputs)
            }
            Ok(Conclusion::Unchanged | Conclusion::Released) => (Outcome::Unchanged, None, None),
            Ok(Conclusion::Held(hold) | Conclusion::StillHeld(hold)) => {
                let (hold_id, reason, changes) =
                    (hold.id.clone(), hold.reason.clone(), hold.plan.changes);
                (Outcome::Held { hold_id, reason, changes }, Some(hold), None)
            }
            Ok(Conclusion::Rejected | Conclusion::StillRejected) => (Outcome::Rejected, None, None),
            Ok(Conclusion::Drifted(changes)) => (Outcome::Drifted { changes }, None, None),
            Err(error) => {
                // A run can fail before it comes to a hold, which then still stands.
                let hold = self.store.hold(&order.task.name).await.ok().flatten();
                let error = mask(&error.to_string()).into_owned();
                (Outcome::Failed { error }, hold.filter(|hold| !hold.rejected), None)
            }
        };
        let (id, end_time, inputs) = (Uuid::new_v4(), Timestamp::now(), InputDiff::default());
        let mut run = Run { id, trigger, start_time, end_time, outcome, inputs };
        if is_news {
            log(order, &run);
            if let Err(error) = self.record(order, &mut run).await {
                tracing::error!(task_name = %order.task.name, %error, "cannot record the run");
            }
            hooks::notify(&order.task, &run, &self.notifications);
        }
        Report { run, is_news, hold, outputs }
    }

    /// Adds to the run what changed in its inputs, and stores it.
    async fn record(&self, order: &Order, run: &mut Run) -> Result<(), StoreError> {
        let (name, inputs) = (&order.task.name, order.inputs.clone());
        let index = blocking(move || inputs.index()).await;
        run.inputs = index.since(&self.store.applied_inputs(name).await?.unwrap_or_default());
        // A check records them too, for a store whose last apply was an older tfsync's.
        if let (Outcome::Applied { .. }, _) | (Outcome::Unchanged, Trigger::Check) =
            (&run.outcome, run.trigger)
        {
            self.store.set_applied_inputs(name, index, order.inputs.clone()).await?;
        }
        self.store.add_run(name, run.clone(), order.transcript.text()).await
    }
}

fn log(order: &Order, run: &Run) {
    let (task_name, duration) = (&order.task.name, format!("{:.2}s", run.duration().as_secs_f64()));
    match &run.outcome {
        Outcome::Applied { changes } => {
            tracing::info!(%task_name, %changes, %duration, "task completed")
        }
        Outcome::Unchanged => tracing::debug!(%task_name, "nothing has changed"),
        Outcome::Held { hold_id, reason, changes } => {
            tracing::warn!(%task_name, %hold_id, %changes, %reason, "task held");
        }
        Outcome::Rejected => tracing::warn!(%task_name, "the held plan was rejected"),
        Outcome::Drifted { changes } => tracing::warn!(%task_name, %changes, "drift found"),
        Outcome::Failed { error } => tracing::error!(%task_name, %duration, %error, "task failed"),
    }
}
