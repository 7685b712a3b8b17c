//! The daemon's side of a rollout: it knows which children wait, and runs them when they may go on.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use crate::engine::Phase;
use crate::engine::daemon::live::Live;
use crate::engine::daemon::{Daemon, Handle, Stopped};
use crate::engine::runner::{RolloutLag, RolloutNote};
use crate::engine::scheduler::{Begin, Event};
use crate::task::{Digest, TaskName, Trigger};

/// The child that the others wait for may be another member's, so only the store tells of it.
const POLL: Duration = Duration::from_secs(1);

impl Daemon {
    /// To be called after each run of a task.
    pub(in crate::engine::daemon) fn follow_rollout(&mut self, name: &TaskName) {
        let Some(live) = self.tasks.get_mut(name) else { return };
        let note = live
            .rollout
            .as_mut()
            .and_then(|it| std::mem::take(&mut it.is_news).then_some(it.edition));
        let Some((parent, edition)) = live.task.parent().cloned().zip(note) else { return };
        // Its siblings do not look at the module until something runs them.
        let has_another = |live: &&Live| live.rollout.is_some_and(|it| it.edition != edition);
        for name in Vec::from_iter(
            self.children(&parent).filter(has_another).map(|it| it.task.name.clone()),
        ) {
            let note = RolloutNote { edition, lag: Some(RolloutLag::Waiting), is_news: false };
            self.tasks.entry(name).and_modify(|live| live.rollout = Some(note));
        }
        let waker = tokio::spawn(self.handle().wake_waiting(parent.clone(), edition));
        let waker = AbortOnDropHandle::new(waker);
        self.tasks.entry(parent).and_modify(|live| live.rollout_waker = Some(waker));
    }

    fn waiting_children(&self, parent: &TaskName) -> Vec<TaskName> {
        let waits = |live: &&Live| {
            live.task.enabled
                && live.frozen.is_none()
                && live.rollout_lag() == Some(RolloutLag::Waiting)
        };
        self.children(parent).filter(waits).map(|live| live.task.name.clone()).collect()
    }
}

impl Handle {
    async fn wake_waiting(self, parent: TaskName, edition: Digest) -> Result<(), Stopped> {
        loop {
            let (runner, of) = (self.engine().await?.runner, parent.clone());
            if self.ask(move |daemon| daemon.waiting_children(&of).is_empty()).await? {
                return Ok(());
            }
            let parent = parent.clone();
            if runner.is_rollout_open(edition).await.unwrap_or(false) {
                self.send(move |daemon| {
                    for name in daemon.waiting_children(&parent) {
                        // Any other is about to run, or keeps to its buffer period or its back-off.
                        if matches!(daemon.scheduler.phase(&name), Some(Phase::Idle | Phase::Held))
                        {
                            daemon.tell(Event::Enabled(name, Begin::Now(Trigger::Rollout)));
                        }
                    }
                })?;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
