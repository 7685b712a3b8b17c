//! The daemon's side of a task's protection and damping: the clock for its waits, the log, and the
//! record in the store.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::live::{Live, sleep_until_time};
use super::{CommandError, Daemon, Handle};
use crate::engine::pipeline::log_retention;
use crate::engine::registry::TaskLife;
use crate::task::{RemovalRecord, Retention, TaskName};

#[derive(Default)]
pub struct Removals {
    pub record: RemovalRecord,
    /// What the store has, or is about to have.
    stored: Option<RemovalRecord>,
    /// The last write to the store. Each waits for the one before it.
    writing: Option<JoinHandle<()>>,
    /// What the task's inputs retain, if this member runs it.
    pub retention: Option<Arc<Retention>>,
    timer: Option<(Timestamp, AbortOnDropHandle<()>)>,
}

impl Removals {
    pub fn new(stored: Option<RemovalRecord>) -> Self {
        Self { record: stored.clone().unwrap_or_default(), stored, ..Self::default() }
    }
}

impl Daemon {
    /// Follows up on the inputs that a task has just been given.
    pub(super) fn follow_removals(&mut self, name: &TaskName) {
        let daemon = self.handle();
        let Some(live) = self.tasks.get_mut(name) else { return };
        let findings = match (&live.ownership, &live.inputs) {
            (Some(_), Some(inputs)) => inputs.findings().clone(),
            (Some(_), None) => return,
            (None, _) => return live.removals = Removals::default(),
        };
        let Removals { record, stored, retention, timer, .. } = &mut live.removals;
        let is_waiting = findings.due.is_some() || findings.retention.is_some();
        // An ordinary change is stored after its run, so as not to delay that.
        let is_urgent = is_waiting
            || findings.objection.is_some()
            || timer.is_some()
            || retention.is_some()
            || stored.as_ref().and_then(RemovalRecord::gone_since) != record.gone_since()
            || stored.as_ref().is_some_and(|stored| record.has_diverged(stored));
        match (&findings.retention, &*retention) {
            (now, before) if now == before || !live.task.enabled => {}
            (Some(now), _) => log_retention(name, now),
            (None, _) => tracing::info!(task_name = %name, "nothing is retained any more"),
        }
        *retention = findings.retention;
        if timer.as_ref().map(|(due, _)| *due) != findings.due {
            *timer = findings.due.map(|due| (due, observe_at(due, name.clone(), daemon)));
        }
        if is_urgent {
            self.store_removals(name);
        }
    }

    /// Ends the delays of the instances that wait now: all, or those of one service.
    pub(super) fn observe_without_delays(&mut self, name: &TaskName, service: Option<&str>) {
        self.observe_in_order(name);
        if let Some(live) = self.tasks.get_mut(name).filter(|live| live.removals.timer.is_some()) {
            live.removals.record.skip_delays(service);
            self.observe(name);
        }
    }

    pub(super) fn store_removals(&mut self, name: &TaskName) {
        let live = self.tasks.get_mut(name);
        let Some(live) = live.filter(|it| it.life == TaskLife::Active && it.ownership.is_some())
        else {
            return;
        };
        let (removals, runner) = (&mut live.removals, &self.engine.runner);
        let record = removals.record.stored();
        if record == removals.stored {
            return;
        }
        removals.stored.clone_from(&record);
        let (earlier, store, name) = (removals.writing.take(), runner.store.clone(), name.clone());
        removals.writing = Some(runner.notifications.spawn(async move {
            if let Some(earlier) = earlier {
                _ = earlier.await;
            }
            // Without the record a wait begins anew, which is safe.
            if let Err(error) = store.set_removals(&name, record.as_ref()).await {
                tracing::debug!(task_name = %name, %error, "cannot store what the task retains");
            }
        }));
    }
}

impl Handle {
    /// Fails if the task retains anything; or with a `service`, any instance of that.
    pub(super) async fn must_retain_nothing(
        &self,
        name: &TaskName,
        service: Option<&str>,
    ) -> Result<(), CommandError> {
        let read = |live: &mut Live| (live.retention(), live.pipeline.unconfirmed());
        let (retention, unconfirmed) = self.with_task(name.clone(), read).await?;
        let retention = retention.filter(|it| service.is_none_or(|service| it.concerns(service)));
        match (retention, unconfirmed) {
            (None, _) => Ok(()),
            (Some(_), Some(stale)) => Err(CommandError::Unavailable(stale.reason)),
            (Some(retention), None) => Err(CommandError::Unapplied(format!(
                "task '{name}' {}. `tfsync task approve {name}` lets them go",
                retention.describe()
            ))),
        }
    }

    /// Lets go what the task retains, if that has this id, and says whether it did.
    pub(super) async fn release(&self, name: &TaskName, id: &str) -> Result<bool, CommandError> {
        let id = id.to_owned();
        self.with_task(name.clone(), move |live| {
            let retention = live.retention().filter(|it| it.id == id);
            retention.is_some_and(|retention| {
                live.removals.record.release(&retention);
                live.pipeline.forget_hidden();
                tracing::info!(task_name = %live.task.name, %id, "retained instances released");
                true
            })
        })
        .await
    }
}

fn observe_at(due: Timestamp, name: TaskName, daemon: Handle) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        sleep_until_time(due).await;
        _ = daemon.send(move |daemon| daemon.observe_in_order(&name));
    }))
}
