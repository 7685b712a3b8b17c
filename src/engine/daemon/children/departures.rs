//! A child whose services have gone. It is destroyed after `destroy_after`, if nothing is in doubt.

use std::time::Duration;

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::daemon::commands::succeeded;
use crate::engine::daemon::live::{Live, sleep_until_time};
use crate::engine::daemon::{CommandError, Daemon, Handle};
use crate::engine::registry::TaskLife;
use crate::task::TaskName;

const POLL: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub struct Departure {
    pub since: Timestamp,
    /// `None` without `destroy_after`, and if the catalog may have lost the services.
    pub destroy_at: Option<Timestamp>,
}

impl Live {
    pub(in crate::engine::daemon) fn departure(&self) -> Option<Departure> {
        let record = &self.removals.record;
        Some(Departure {
            since: record.gone_since()?,
            destroy_at: record.destroy_at(self.task.removal),
        })
    }

    /// The empty list must have been applied first, since a destroy passes protection and guards.
    fn is_due_for_destroy(&self) -> bool {
        self.departure().and_then(|it| it.destroy_at).is_some_and(|time| time <= Timestamp::now())
            && self.task.enabled
            && self.life == TaskLife::Active
            && self.pipeline.is_gone()
            && self.pipeline.stale().is_none()
            && self.hold.is_none()
            && self.frozen.is_none()
            && self.applied_inputs.as_ref().is_some_and(|it| it.instance_count() == 0)
    }
}

impl Daemon {
    pub(in crate::engine::daemon) fn follow_departure(&mut self, name: &TaskName) {
        let daemon = self.handle();
        let Some(live) = self.tasks.get_mut(name) else { return };
        let due = live.departure().and_then(|it| it.destroy_at);
        if live.destroyer.as_ref().map(|(time, _)| *time) != due {
            let wait =
                |time| AbortOnDropHandle::new(tokio::spawn(daemon.destroy_at(time, name.clone())));
            live.destroyer = due.map(|time| (time, wait(time)));
        }
    }
}

impl Handle {
    async fn destroy_at(self, time: Timestamp, name: TaskName) {
        sleep_until_time(time).await;
        while let Ok(is_due) = self.with_task(name.clone(), |live| live.is_due_for_destroy()).await
        {
            let (task, mut pause) = (name.clone(), POLL);
            if is_due
                && let Err(error) =
                    self.detached(async |daemon| daemon.destroy_if_due(task).await).await
            {
                tracing::error!(task_name = %name, %error, "cannot destroy the task whose services are gone");
                pause = AFTER_FAILURE;
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// The task stays enabled, so that it builds all again if its services come back meanwhile.
    async fn destroy_if_due(&self, name: TaskName) -> Result<(), CommandError> {
        let mut permit = self.fresh_permit(&name).await?;
        if !self.with_task(name.clone(), |live| live.is_due_for_destroy()).await? {
            return Ok(());
        }
        tracing::info!(task_name = %name, "destroying the task, since its services are gone");
        let request = permit.runner.as_last_applied(&permit.request).await;
        let request = request.unwrap_or_else(|_| permit.request.clone());
        permit.runner.check_destroy(&request).await?;
        let report = permit.runner.destroy(&request).await;
        succeeded(&name, &permit.note(report))?;
        match self.delete_task(name).await {
            Err(CommandError::Conflict(_)) => Ok(()),
            result => result,
        }
    }
}
