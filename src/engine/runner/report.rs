//! What becomes of a run once it has ended: the log, the task's history, and the hooks.

use std::sync::Arc;

use jiff::Timestamp;
use uuid::Uuid;

use super::notes::RunNotes;
use super::{ApplyEffect, RolloutNote, RunError, RunRequest, Runner, hooks};
use crate::secrets::mask;
use crate::store::StoreError;
use crate::task::{
    Caller, Changes, Freeze, Hold, InputDiff, Outcome, Outputs, Run, RunChanges, Task, Trigger,
};

/// How many of its changes a run lists in a history. One that is asked for alone has them all.
const LISTED_KEYS: usize = 100;
const LISTED_ENTRIES: usize = 10;

pub struct RunReport {
    pub run: Run,
    /// Whether it went into the task's history.
    pub is_recorded: bool,
    pub effect: ApplyEffect,
    /// The hold that stands after the run.
    pub hold: Option<Arc<Hold>>,
    /// The outputs of a run that applied, if another task takes them.
    pub outputs: Option<Arc<Outputs>>,
    pub rollout: Option<RolloutNote>,
    /// The task as it was last applied, if the run had that in place of the request's.
    pub earlier_task: Option<Arc<Task>>,
}

/// How a run that did not fail ended.
pub(super) enum Conclusion {
    Applied {
        changes: Changes,
        outputs: Option<Arc<Outputs>>,
        /// Against the successful apply before this one.
        inputs: RunChanges,
    },
    Unchanged,
    Held(Arc<Hold>),
    StillHeld(Arc<Hold>),
    /// It was held, and the catalog has gone back to what is applied.
    Released,
    /// With why it was held, and why a person has turned it down.
    Rejected(String, Changes),
    StillRejected,
    Drifted(Changes),
    Frozen(Box<Freeze>, Option<&'static str>),
}

impl Runner {
    pub(super) async fn report(
        &self,
        request: &RunRequest,
        trigger: Trigger,
        work: impl Future<Output = Result<Conclusion, RunError>>,
    ) -> RunReport {
        let start_time = Timestamp::now();
        self.conclude(
            request,
            trigger,
            start_time,
            request.within_timeout(Box::pin(work)).await,
            None,
        )
        .await
    }

    /// The catalog may have changed since the plan of the hold `id` was made, so the run lists the
    /// changed inputs of the run that made it. It lists none if the history no longer has that run.
    pub(super) async fn conclude_rejection(
        &self,
        request: &RunRequest,
        id: &str,
        start_time: Timestamp,
        result: Result<Conclusion, RunError>,
    ) -> RunReport {
        let runs = self.store.runs(&request.task.name).await.unwrap_or_default();
        let made_it =
            |run: &Run| matches!(&run.outcome, Outcome::Held { hold_id, .. } if hold_id == id);
        let changes = |Run { inputs, entries, .. }| RunChanges { inputs, entries };
        let inputs = runs.into_iter().find(made_it).map(changes).unwrap_or_default();
        self.conclude(request, Trigger::Request, start_time, result, Some(inputs)).await
    }

    /// The run lists `inputs` as its changes. Without them, it lists how the request's inputs differ
    /// from those of the last successful apply.
    pub(super) async fn conclude(
        &self,
        request: &RunRequest,
        trigger: Trigger,
        start_time: Timestamp,
        result: Result<Conclusion, RunError>,
        mut inputs: Option<RunChanges>,
    ) -> RunReport {
        let is_recorded = match result {
            // As in CTS, every cron time leaves a trace.
            Ok(Conclusion::Unchanged) => matches!(trigger, Trigger::Schedule | Trigger::Check),
            Ok(Conclusion::StillHeld(_) | Conclusion::StillRejected | Conclusion::Frozen(..)) => {
                false
            }
            _ => true,
        };
        let RunNotes {
            module_change,
            unaccounted,
            mut effect,
            replaces_hold,
            rollout,
            earlier_task,
            ..
        } = std::mem::take(&mut *request.notes.lock());
        if matches!(result, Ok(Conclusion::Unchanged | Conclusion::Released)) {
            effect = ApplyEffect::InStep;
        }
        let (outcome, hold, outputs) = match result {
            Ok(Conclusion::Applied { changes, outputs, inputs: applied }) => {
                inputs = Some(applied);
                (Outcome::Applied { changes }, None, outputs)
            }
            Ok(Conclusion::Unchanged | Conclusion::Released) => (Outcome::Unchanged, None, None),
            Ok(Conclusion::Held(hold) | Conclusion::StillHeld(hold)) => {
                let (hold_id, reason, changes) =
                    (hold.id.clone(), hold.reason.clone(), hold.plan.changes);
                (Outcome::Held { hold_id, reason, changes }, Some(hold), None)
            }
            Ok(Conclusion::Rejected(reason, changes)) => {
                (Outcome::Rejected { reason, changes }, None, None)
            }
            Ok(Conclusion::StillRejected) => (
                Outcome::Rejected { reason: String::new(), changes: Changes::default() },
                None,
                None,
            ),
            Ok(Conclusion::Drifted(changes)) => (Outcome::Drifted { changes }, None, None),
            Ok(Conclusion::Frozen(freeze, obstacle)) => {
                let hold = self.store.hold(&request.task.name).await.unwrap_or_default();
                let outcome = Outcome::Frozen {
                    freeze: freeze.describe(),
                    obstacle: obstacle.map(Into::into),
                };
                (outcome, hold.filter(|hold| !hold.rejected), None)
            }
            Err(error) => {
                // A run can fail before it comes to a hold, which then still stands.
                let hold = self.store.hold(&request.task.name).await.unwrap_or_default();
                let mut error = mask(&error.to_string()).into_owned();
                if !unaccounted.is_empty() {
                    error += &format!("\nUnaccounted for: {}", unaccounted.join(", "));
                }
                (Outcome::Failed { error }, hold.filter(|hold| !hold.rejected), None)
            }
        };
        let (id, end_time) = (Uuid::new_v4(), Timestamp::now());
        let mut run = Run {
            id,
            trigger,
            actor: (request.caller != Caller::Tfsync).then(|| request.caller.actor()),
            start_time,
            end_time,
            outcome,
            inputs: InputDiff::default(),
            entries: Vec::new(),
            module_change,
            unaccounted,
        };
        if is_recorded {
            log(request, &run);
            // A destroy applies no inputs, whether or not it succeeds.
            let inputs = inputs.or((trigger == Trigger::Destroy).then(RunChanges::default));
            if let Err(error) = self.record(request, &mut run, inputs).await {
                tracing::error!(task_name = %request.task.name, %error, "cannot record the run");
            }
            if !replaces_hold {
                hooks::notify(&request.task, &run, &self.notifications);
            }
        }
        RunReport { run, is_recorded, effect, hold, outputs, rollout, earlier_task }
    }

    /// Adds to the run what changed in its inputs, and stores it.
    async fn record(
        &self,
        request: &RunRequest,
        run: &mut Run,
        changes: Option<RunChanges>,
    ) -> Result<(), StoreError> {
        let all = match changes {
            Some(changes) => changes,
            None => self.changes(request, None, None).await?,
        };
        let listed = all.shortened(LISTED_KEYS, LISTED_ENTRIES);
        let more = (listed != all).then_some(&all);
        RunChanges { inputs: run.inputs, entries: run.entries } = listed;
        self.store
            .add_run(&request.task.name, run.clone(), request.transcript.text(), more)
            .await?;
        match run.outcome {
            Outcome::Applied { .. } => self.add_to_journal(request, run, all.entries).await,
            _ => Ok(()),
        }
    }
}

fn log(request: &RunRequest, run: &Run) {
    let (task_name, duration) =
        (&request.task.name, format!("{:.2}s", run.duration().as_secs_f64()));
    if let Some(change) = &run.module_change {
        tracing::info!(%task_name, "{change}");
    }
    match &run.outcome {
        Outcome::Applied { changes } => {
            tracing::info!(%task_name, %changes, %duration, "task completed")
        }
        Outcome::Unchanged | Outcome::Frozen { .. } => {
            tracing::debug!(%task_name, "nothing has changed")
        }
        Outcome::Held { hold_id, reason, changes } => {
            tracing::warn!(%task_name, %hold_id, %changes, %reason, "task held");
        }
        Outcome::Rejected { .. } => tracing::warn!(%task_name, "the held plan was rejected"),
        Outcome::Drifted { changes } => tracing::warn!(%task_name, %changes, "drift found"),
        Outcome::Failed { error } => tracing::error!(%task_name, %duration, %error, "task failed"),
    }
}
