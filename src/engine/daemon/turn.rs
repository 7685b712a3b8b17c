//! A task's turn: while one exists, nothing else runs for that task.

use std::sync::Arc;

use jiff::Timestamp;

use super::live::{Drift, Running};
use super::{Daemon, Handle};
use crate::engine::Runner;
use crate::engine::runner::{Order, Report};
use crate::engine::scheduler::{Event, Start, Verdict};
use crate::task::{Run, Trigger};

/// Dropping it tells the scheduler, so no way out of a run can leave a task stuck.
pub struct Turn {
    pub runner: Runner,
    pub order: Order,
    /// Whether only an apply can show that the task is in step.
    pub force: bool,
    reports: Vec<Report>,
    drift: Option<Arc<Drift>>,
    daemon: Handle,
}

impl Turn {
    pub fn begin(daemon: &mut Daemon, start: &Start) -> Option<Self> {
        let live = daemon.tasks.get_mut(&start.task)?;
        let inputs = match start.trigger {
            // What the catalog has done since is not drift, and may be waiting for a cron time.
            Trigger::Drift => live.applied_inputs.clone().or_else(|| live.inputs.clone()),
            _ => live.inputs.clone(),
        };
        let order = Order::new(live.task.clone(), inputs?, &daemon.engine.stop.interrupt);
        let changed_at = live.changed_at.take_if(|_| start.trigger != Trigger::Drift);
        let (trigger, since) = (start.trigger, Timestamp::now());
        live.running = Some(Running { order: order.clone(), trigger, since, changed_at });
        let (runner, drift) = (daemon.engine.runner.clone(), live.drift.clone());
        Some(Self {
            runner,
            order,
            force: start.force,
            reports: Vec::new(),
            drift,
            daemon: daemon.handle(),
        })
    }

    /// Does what the scheduler found due.
    pub async fn serve(mut self, trigger: Trigger) {
        match trigger {
            Trigger::Drift => self.look_for_drift().await,
            _ => _ = self.converge(trigger, self.force).await,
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

    async fn look_for_drift(&mut self) {
        let plan = match self.runner.check_drift(&self.order).await {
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
            None => Verdict::Untouched,
        };
        let _ = self.daemon.send(move |daemon| {
            if let Some(live) = daemon.tasks.get_mut(&name) {
                live.end_turn(reports, drift, &daemon.handle);
            }
            // They must have the new outputs before the scheduler lets them go.
            daemon.observe_dependents(&name);
            daemon.tell(Event::Finished(name.clone(), verdict));
            daemon.sweep(&name);
        });
    }
}
