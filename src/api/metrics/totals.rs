//! The counters and histograms of runs, which are fed as the runs end.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::sync::broadcast::error::RecvError;

use super::series::{LabelSet, of, own_tasks};
use crate::engine::daemon::{EndedRun, Handle, TaskStatus};
use crate::task::{RunResult, TaskName};

const SECONDS: [f64; 11] = [0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0];

type Histograms = Family<LabelSet<1>, Histogram, fn() -> Histogram>;

/// What has been counted since the start.
#[derive(Clone)]
pub struct Totals {
    runs: Family<LabelSet<2>, Counter>,
    durations: Histograms,
    lags: Histograms,
    /// The tasks that have series here.
    tasks: Arc<Mutex<BTreeSet<TaskName>>>,
}

impl Totals {
    /// Counts from now on, for as long as the daemon runs.
    pub fn follow(daemon: &Handle) -> Self {
        let histograms = || Histograms::new_with_constructor(|| Histogram::new(SECONDS));
        let (runs, tasks) = Default::default();
        let totals = Self { runs, durations: histograms(), lags: histograms(), tasks };
        let (counting, mut ended, daemon) = (totals.clone(), daemon.ended_runs(), daemon.clone());
        tokio::spawn(async move {
            loop {
                match ended.recv().await {
                    Ok(run) => {
                        // Without this, the series of deleted tasks would stay until a scrape.
                        if counting.count(&run)
                            && let Ok(tasks) = own_tasks(&daemon).await
                        {
                            counting.keep_only(&tasks);
                        }
                    }
                    Err(RecvError::Lagged(runs)) => tracing::warn!(runs, "the metrics missed runs"),
                    Err(RecvError::Closed) => return,
                }
            }
        });
        totals
    }

    /// Returns whether this is the first run that is counted for the task.
    fn count(&self, EndedRun { task, run, lag }: &EndedRun) -> bool {
        let result = run.outcome.result();
        self.runs.get_or_create(&of_result(task, result)).inc();
        if matches!(result, RunResult::Applied | RunResult::Failed) {
            self.durations.get_or_create(&of(task)).observe(run.duration().as_secs_f64());
        }
        if let Some(lag) = lag {
            self.lags.get_or_create(&of(task)).observe(lag.as_secs_f64());
        }
        self.tasks().insert(task.clone())
    }

    /// Each task gets its counters at zero, or Prometheus would miss its first failure.
    pub fn keep_only(&self, statuses: &[TaskStatus]) {
        let present: BTreeSet<TaskName> =
            statuses.iter().map(|one| one.task.name.clone()).collect();
        let mut known = self.tasks();
        for gone in known.difference(&present) {
            RunResult::ALL
                .into_iter()
                .for_each(|result| _ = self.runs.remove(&of_result(gone, result)));
            self.durations.remove(&of(gone));
            self.lags.remove(&of(gone));
        }
        for task in &present {
            RunResult::ALL
                .into_iter()
                .for_each(|result| drop(self.runs.get_or_create(&of_result(task, result))));
        }
        *known = present;
    }

    pub fn register(self, registry: &mut Registry) {
        registry.register("runs", "Runs that have ended, by result", self.runs);
        registry.register("run_duration_seconds", "Of runs that applied or failed", self.durations);
        registry.register(
            "change_to_applied_seconds",
            "From a change of the catalog to the end of the apply that took it",
            self.lags,
        );
    }

    fn tasks(&self) -> MutexGuard<'_, BTreeSet<TaskName>> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn of_result(task: &TaskName, result: RunResult) -> LabelSet<2> {
    [("task", task.to_string()), ("result", result.to_string())]
}
