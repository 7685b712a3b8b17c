//! A task while the daemon runs: its watches, its clock and its latest runs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::turn::Turn;
use super::{Daemon, Handle, Stopped};
use crate::engine::feeds::Feeds;
use crate::engine::roster::Member;
use crate::engine::scheduler::{Event, Phase};
use crate::task::{Inputs, Run, Schedule, Stale, Task, TaskName};

/// As many as CTS judges a task's status by.
pub const RECENT_RUNS: usize = 5;
/// A cron time is by the wall clock, which can be set, and which goes on while the machine sleeps.
const LOOK_AT_CLOCK: Duration = Duration::from_secs(30);

pub struct Live {
    /// Its `enabled` is what holds now.
    pub task: Arc<Task>,
    pub written_enabled: bool,
    pub presence: Presence,
    /// Its place in listings.
    pub position: usize,
    /// Who waits for a turn, oldest first.
    pub requests: VecDeque<oneshot::Sender<Turn>>,
    pub feeds: Feeds,
    /// As the scheduler last heard of them.
    pub inputs: Option<Inputs>,
    /// Newest first.
    runs: Vec<Arc<Run>>,
    /// They end when this is dropped.
    _messengers: JoinSet<Result<(), Stopped>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// It is being created. Its name is taken, but nobody sees it.
    Arriving,
    Listed,
    /// It has been deleted, and goes when its run ends.
    Leaving,
}

#[derive(Clone)]
pub struct TaskStatus {
    pub task: Arc<Task>,
    pub phase: Phase,
    pub stale: Option<Stale>,
    /// The latest, newest first.
    pub runs: Vec<Arc<Run>>,
}

impl Live {
    pub fn new(
        member: Member,
        presence: Presence,
        position: usize,
        history: Vec<Run>,
        daemon: &Daemon,
    ) -> Self {
        let Member { task, written_enabled, .. } = member;
        let feeds = Feeds::open(&task, &daemon.engine.catalogs);
        let mut messengers = JoinSet::new();
        messengers.spawn(report_changes(task.name.clone(), feeds.clone(), daemon.handle()));
        if let Some(schedule) = &task.schedule {
            messengers.spawn(report_ticks(task.name.clone(), schedule.clone(), daemon.handle()));
        }
        let runs = history.into_iter().map(Arc::new).collect();
        Self {
            task,
            written_enabled,
            presence,
            position,
            requests: VecDeque::new(),
            feeds,
            inputs: None,
            runs,
            _messengers: messengers,
        }
    }

    pub fn remember(&mut self, run: Run) {
        if run.is_news() {
            self.runs.insert(0, Arc::new(run));
            self.runs.truncate(RECENT_RUNS);
        }
    }

    pub fn status(&self, phase: Phase) -> TaskStatus {
        let (task, runs) = (self.task.clone(), self.runs.clone());
        TaskStatus { task, phase, stale: self.feeds.stale(), runs }
    }
}

async fn report_changes(name: TaskName, mut feeds: Feeds, daemon: Handle) -> Result<(), Stopped> {
    loop {
        feeds.changed().await;
        let name = name.clone();
        daemon.ask(move |daemon| daemon.observe(&name)).await?;
    }
}

async fn report_ticks(name: TaskName, schedule: Schedule, daemon: Handle) -> Result<(), Stopped> {
    while let Some(next) = schedule.next_after(&ZonedDateTime::now()) {
        while let Ok(left) = Duration::try_from(next.timestamp().duration_since(Timestamp::now())) {
            tokio::time::sleep(left.min(LOOK_AT_CLOCK)).await;
        }
        let tick = Event::Tick(name.clone());
        daemon.send(move |daemon| daemon.tell(tick))?;
    }
    tracing::warn!(task_name = %name, cron = schedule.as_str(), "the schedule has no further times");
    Ok(())
}
