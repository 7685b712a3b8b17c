//! The permit for one run of a task. While it exists, nothing else runs for that task.

use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::live::{Drift, RunInProgress};
use super::{Daemon, Handle, Ownership};
use crate::engine::Runner;
use crate::engine::runner::{RunError, RunReport, RunRequest};
use crate::engine::scheduler::{Event, Start, Verdict};
use crate::task::{Caller, Outcome, Plan, Run, Trigger};

/// Dropping it tells the scheduler, so no way out of a run can leave a task stuck.
pub struct RunPermit {
    pub runner: Runner,
    pub request: RunRequest,
    /// Whether only an apply can show that the task is in step.
    pub force: bool,
    reports: Vec<RunReport>,
    drift: Option<Arc<Drift>>,
    /// Ends a background plan early. It has no effect on any other run.
    preempt: CancellationToken,
    was_preempted: bool,
    daemon: Handle,
}

impl RunPermit {
    pub fn begin(daemon: &mut Daemon, start: &Start) -> Option<Self> {
        let live = daemon.tasks.get_mut(&start.task)?;
        (live.listener, live.module_watcher) = (None, None);
        let (trigger, since) = (start.trigger, Timestamp::now());
        // What the catalog has done since is not drift, and may be waiting for a cron time.
        let applied = live.applied_inputs.clone().filter(|_| trigger.is_background());
        let inputs = applied.or_else(|| live.inputs.clone())?;
        let Ownership { lease, lost, .. } = live.ownership.clone()?;
        let is_woken = !trigger.is_background() && trigger != Trigger::Request;
        let request = RunRequest {
            caller: if is_woken { std::mem::take(&mut live.woken_by) } else { Caller::Tfsync },
            lease,
            applied_task: live.applied_task.clone(),
            applied_inputs: live.applied_inputs.clone(),
            ..RunRequest::new(live.task.clone(), inputs, &lost)
        };
        if !trigger.is_background() {
            live.removals.record.note_run();
        }
        let changed_at = live.changed_at.take_if(|_| !trigger.is_background());
        let preempt = daemon.engine.stop.drain.child_token();
        live.running = Some(RunInProgress {
            request: request.clone(),
            trigger,
            since,
            changed_at,
            preempt: preempt.clone(),
        });
        let (runner, drift) = (daemon.engine.runner.clone(), live.drift.clone());
        Some(Self {
            runner,
            request,
            force: start.force,
            reports: Vec::new(),
            drift,
            preempt,
            was_preempted: false,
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
        let only_reports = self.request.task.drift.is_some_and(|policy| !policy.repair);
        match (self.background_plan().await, trigger) {
            (None, _) => self.was_preempted = true,
            // The state has a fault, and a run turns that into a hold.
            (Some(Err(RunError::Denied(_))), _) => _ = self.converge(trigger, false).await,
            (Some(found), Trigger::Drift) => self.handle_drift(found).await,
            (Some(Ok(None)), _) => {
                let report = self.runner.report_checked(&self.request, since).await;
                self.note(report);
            }
            (Some(found), _) if only_reports => self.handle_drift(found).await,
            // If the plan failed, the apply reports the error and is retried.
            (Some(_), _) => _ = self.converge(trigger, true).await,
        }
    }

    pub async fn converge(&mut self, trigger: Trigger, force: bool) -> Run {
        let report = self.runner.converge(&self.request, trigger, force).await;
        self.note(report)
    }

    /// Keeps the report for the daemon, which hears of it when the permit is dropped.
    pub fn note(&mut self, report: RunReport) -> Run {
        let run = report.run.clone();
        self.reports.push(report);
        run
    }

    /// Plans, which unlike an apply can be cut short at no risk. `None` if it was preempted.
    async fn background_plan(&self) -> Option<Result<Option<Plan>, RunError>> {
        let request =
            RunRequest { cancel: self.request.cancel.child_token(), ..self.request.clone() };
        let mut plan = std::pin::pin!(self.runner.check_drift(&request));
        let found = self.preempt.run_until_cancelled(&mut plan).await;
        if found.is_none() {
            request.cancel.cancel();
            _ = plan.await;
        }
        found
    }

    async fn handle_drift(&mut self, found: Result<Option<Plan>, RunError>) {
        let plan = match found {
            Ok(Some(plan)) => plan,
            Ok(None) => return self.drift = None,
            // This must not count as a failed run, since the retry would apply.
            Err(error) => {
                return tracing::warn!(task_name = %self.request.task.name, %error, "cannot check for drift");
            }
        };
        let (known, changes) = (self.drift.take(), plan.changes);
        let since = known.as_ref().map_or_else(Timestamp::now, |known| known.since);
        self.drift = Some(Arc::new(Drift { since, plan }));
        if known.is_none_or(|known| known.plan.changes != changes) {
            let report = self.runner.report_drift(&self.request, changes).await;
            self.note(report);
        }
        if self.request.task.drift.is_some_and(|policy| policy.repair) {
            self.converge(Trigger::Drift, true).await;
        }
    }
}

impl Drop for RunPermit {
    fn drop(&mut self) {
        let (reports, drift) = (std::mem::take(&mut self.reports), self.drift.take());
        let name = self.request.task.name.clone();
        let verdict = match reports.last() {
            _ if std::thread::panicking() => Verdict::Failed,
            Some(report) => (&report.run).into(),
            None if self.was_preempted => Verdict::Deferred,
            None => Verdict::Untouched,
        };
        let was_put_off =
            reports.last().is_some_and(|it| matches!(it.run.outcome, Outcome::Frozen { .. }));
        let _ = self.daemon.send(move |daemon| {
            if was_put_off {
                daemon.remember_put_off(&name);
            }
            if let Some(live) = daemon.tasks.get_mut(&name) {
                live.end_run(reports, drift, &daemon.handle);
                // Inputs are made from what was last applied, which the run may have changed.
                daemon.observe(&name);
                daemon.store_removals(&name);
            }
            daemon.listen_for_decision(&name);
            daemon.watch_module(&name);
            daemon.follow_rollout(&name);
            // Dependents must have the new outputs before the scheduler lets them go.
            daemon.observe_dependents(&name);
            daemon.tell(Event::Finished(name.clone(), verdict));
            daemon.remove_if_idle(&name);
        });
    }
}
