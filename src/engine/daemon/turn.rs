//! A task's turn: while one exists, nothing else runs for that task.

use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::live::{Drift, Running};
use super::{Daemon, Handle, Tenure};
use crate::engine::Runner;
use crate::engine::runner::{Order, Report, RunError};
use crate::engine::scheduler::{Event, Start, Verdict};
use crate::task::{Plan, Run, Trigger};

/// Dropping it tells the scheduler, so no way out of a run can leave a task stuck.
pub struct Turn {
    pub runner: Runner,
    pub order: Order,
    /// Whether only an apply can show that the task is in step.
    pub force: bool,
    reports: Vec<Report>,
    drift: Option<Arc<Drift>>,
    /// Ends a look in the background, and nothing else.
    give_way: CancellationToken,
    gave_way: bool,
    daemon: Handle,
}

impl Turn {
    pub fn begin(daemon: &mut Daemon, start: &Start) -> Option<Self> {
        let live = daemon.tasks.get_mut(&start.task)?;
        live.listener = None;
        let (trigger, since) = (start.trigger, Timestamp::now());
        // What the catalog has done since is not drift, and may be waiting for a cron time.
        let applied = live.applied_inputs.clone().filter(|_| trigger.is_background());
        let inputs = applied.or_else(|| live.inputs.clone())?;
        let Tenure { lease, lost } = live.tenure.clone()?;
        let order = Order { lease, ..Order::new(live.task.clone(), inputs, &lost) };
        let changed_at = live.changed_at.take_if(|_| !trigger.is_background());
        let give_way = daemon.engine.stop.drain.child_token();
        live.running = Some(Running {
            order: order.clone(),
            trigger,
            since,
            changed_at,
            give_way: give_way.clone(),
        });
        let (runner, drift) = (daemon.engine.runner.clone(), live.drift.clone());
        Some(Self {
            runner,
            order,
            force: start.force,
            reports: Vec::new(),
            drift,
            give_way,
            gave_way: false,
            daemon: daemon.handle(),
        })
    }

    /// Does what the scheduler found due.
    pub async fn serve(mut self, trigger: Trigger) {
        let since = Timestamp::now();
        if !trigger.is_background() {
            self.converge(trigger, self.force).await;
            return;
        }
        match (self.look().await, trigger) {
            (None, _) => self.gave_way = true,
            (Some(found), Trigger::Drift) => self.heed_drift(found).await,
            (Some(Ok(None)), _) => {
                let report = self.runner.report_checked(&self.order, since).await;
                self.note(report);
            }
            // Should the plan have failed, the apply says why, and is tried until it heals.
            (Some(_), _) => _ = self.converge(trigger, true).await,
        }
    }

    pub async fn converge(&mut self, trigger: Trigger, force: bool) -> Run {
        let report = self.runner.converge(&self.order, trigger, force).await;
        self.note(report)
    }

    /// Keeps the report for the daemon, which hears of it when the turn ends.
    pub fn note(&mut self, report: Report) -> Run {
        let run = report.run.clone();
        self.reports.push(report);
        run
    }

    /// Plans, which unlike an apply can be cut short at no risk. `None` if it had to give way.
    async fn look(&self) -> Option<Result<Option<Plan>, RunError>> {
        let order = Order { cancel: self.order.cancel.child_token(), ..self.order.clone() };
        let mut plan = std::pin::pin!(self.runner.check_drift(&order));
        let found = self.give_way.run_until_cancelled(&mut plan).await;
        if found.is_none() {
            order.cancel.cancel();
            _ = plan.await;
        }
        found
    }

    async fn heed_drift(&mut self, found: Result<Option<Plan>, RunError>) {
        let plan = match found {
            Ok(Some(plan)) => plan,
            Ok(None) => return self.drift = None,
            // Not a failed run: the retry would apply, which a task that only reports must not.
            Err(error) => {
                return tracing::warn!(task_name = %self.order.task.name, %error, "cannot check for drift");
            }
        };
        let (known, changes) = (self.drift.take(), plan.changes);
        let since = known.as_ref().map_or_else(Timestamp::now, |known| known.since);
        self.drift = Some(Arc::new(Drift { since, plan }));
        if known.is_none_or(|known| known.plan.changes != changes) {
            let report = self.runner.report_drift(&self.order, changes).await;
            self.note(report);
        }
        if self.order.task.drift.is_some_and(|policy| policy.repair) {
            self.converge(Trigger::Drift, true).await;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (reports, drift) = (std::mem::take(&mut self.reports), self.drift.take());
        let name = self.order.task.name.clone();
        let verdict = match reports.last() {
            _ if std::thread::panicking() => Verdict::Failed,
            Some(report) => (&report.run).into(),
            None if self.gave_way => Verdict::Deferred,
            None => Verdict::Untouched,
        };
        let _ = self.daemon.send(move |daemon| {
            if let Some(live) = daemon.tasks.get_mut(&name) {
                live.end_turn(reports, drift, &daemon.handle);
                // A skipped entry keeps what was last applied, which the turn may have changed.
                if !live.skipped.is_empty() {
                    daemon.observe(&name);
                }
            }
            daemon.listen_for_decision(&name);
            // They must have the new outputs before the scheduler lets them go.
            daemon.observe_dependents(&name);
            daemon.tell(Event::Finished(name.clone(), verdict));
            daemon.remove_if_idle(&name);
        });
    }
}
