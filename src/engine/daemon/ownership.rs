//! Which tasks this daemon may run. Alone, it has them all; in a cluster it is given some, and knows
//! the rest. A task that is not its own is withheld from the scheduler, as if it had no inputs.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::live::Live;
use super::memory::Memory;
use super::{CommandError, Daemon, Handle, Stopped};
use crate::config::Config;
use crate::engine::Stop;
use crate::engine::registry::TaskLife;
use crate::engine::runner::RunError;
use crate::engine::scheduler::{Begin, Event};
use crate::task::{Lease, Task, TaskName, Trigger};

/// How long a new task waits for those that it is tied to, which may be running on another member.
const ARRIVAL: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Ownership {
    pub lease: Lease,
    /// Interrupts the runs that were started under it.
    pub lost: CancellationToken,
    /// Until then, an apply that another member left unfinished may still be going on.
    pub contested_until: Option<Instant>,
}

impl Ownership {
    /// Outside a cluster it lasts as long as the process.
    pub fn alone(stop: &Stop) -> Self {
        Self { lease: Lease::default(), lost: stop.interrupt.clone(), contested_until: None }
    }
}

/// A task, as a cluster needs to see it.
pub struct TaskOwnership {
    pub task: Arc<Task>,
    pub is_own: bool,
    /// It is running, or is being removed from the store, so its lock must stay.
    pub is_busy: bool,
    /// It is being created here, so it must be owned here.
    pub is_arriving: bool,
    pub is_leaving: bool,
}

impl Handle {
    pub async fn ownerships(&self) -> Result<(Arc<Config>, Vec<TaskOwnership>), Stopped> {
        let share = |live: &Live| TaskOwnership {
            task: live.task.clone(),
            is_own: live.ownership.is_some(),
            is_busy: live.running.is_some() || live.life.is_leaving(),
            is_arriving: live.life == TaskLife::Creating,
            is_leaving: live.life.is_leaving(),
        };
        self.ask(move |daemon| {
            (daemon.engine.config.clone(), daemon.tasks.values().map(share).collect())
        })
        .await
    }

    /// Takes on tasks that belong together, whose locks this member holds, and runs those that are
    /// due. It first catches up with all that their last owner can have known.
    pub async fn take(
        &self,
        tasks: &[Arc<Task>],
        ownership: Ownership,
    ) -> Result<(), CommandError> {
        let runner = self.engine().await?.runner;
        let catch_up = async |task: &Arc<Task>| -> Result<_, CommandError> {
            let name = task.name.clone();
            let pipeline = self.ask(move |daemon| {
                let live = daemon.tasks.get(&name);
                // Whoever creates a task reads its catalog, and hears of a failure.
                live.filter(|live| live.life == TaskLife::Active).map(|live| live.pipeline.clone())
            });
            let turn = self.takeovers.acquire().await;
            let memory = Memory::of(task, &runner).await?;
            drop(turn);
            if let Some(pipeline) = pipeline.await? {
                pipeline.expect(&memory.precedent);
                pipeline.refresh().await?;
            }
            runner.driver.take_over(task, memory.applied_at).map_err(RunError::from)?;
            Ok((task.clone(), memory))
        };
        let taken = try_join_all(tasks.iter().map(catch_up)).await?;
        Ok(self.ask(move |daemon| daemon.take(taken, &ownership)).await?)
    }

    /// Starts no more runs of these tasks. Those in progress go on.
    pub async fn give_up(&self, names: Vec<TaskName>) -> Result<(), Stopped> {
        self.ask(move |daemon| names.iter().for_each(|name| daemon.give_up(name))).await
    }

    pub(super) async fn wait_until_own(&self, name: &TaskName) -> Result<(), CommandError> {
        let mut activity = self.activity();
        let own = async {
            loop {
                let name = name.clone();
                if self.ask(move |daemon| daemon.is_own(&name)).await? {
                    return Ok(());
                }
                _ = activity.changed().await;
            }
        };
        let late = || {
            Err(CommandError::Unavailable(format!(
                "this member could not get the locks of task '{name}' within {ARRIVAL:?}; try again"
            )))
        };
        tokio::time::timeout(ARRIVAL, own).await.unwrap_or_else(|_| late())
    }
}

impl Daemon {
    /// The ownership of a task that has just been added. In a cluster it has none yet.
    pub(super) fn first_ownership(&self) -> Option<Ownership> {
        self.engine.config.cluster.is_none().then(|| Ownership::alone(&self.engine.stop))
    }

    pub(super) fn is_own(&self, name: &TaskName) -> bool {
        self.tasks.get(name).is_some_and(|live| live.ownership.is_some())
    }

    fn take(&mut self, taken: Vec<(Arc<Task>, Memory)>, ownership: &Ownership) {
        let is_as_it_was = |(task, _): &(Arc<Task>, Memory)| {
            self.tasks.get(&task.name).is_some_and(|live| {
                live.task.anywhere() == task.anywhere()
                    && live.running.is_none()
                    && !live.life.is_leaving()
            })
        };
        if !taken.iter().all(is_as_it_was) {
            return;
        }
        let (mut names, mut beginnings) = (Vec::new(), Vec::new());
        for (task, memory) in taken {
            let Some(live) = self.tasks.get_mut(&task.name) else { continue };
            let begin = memory.baseline.map_or(Begin::Now(Trigger::Handover), Begin::OnChange);
            if live.life == TaskLife::Active {
                beginnings.push((task.name.clone(), begin));
            }
            let until =
                ownership.contested_until.filter(|it| memory.is_unfinished && *it > Instant::now());
            live.last_owner_wait =
                until.map(|until| wait_for_last_owner(&task.name, until, self.handle.clone()));
            live.resume(memory, ownership.clone());
            names.push(task.name.clone());
        }
        for name in &names {
            // What the scheduler remembers is from before another member had the task.
            self.tell(Event::Removed(name.clone()));
            self.configure(name);
        }
        self.begin_in_order(beginnings);
    }

    pub(super) fn give_up(&mut self, name: &TaskName) {
        if let Some(live) = self.tasks.get_mut(name) {
            (live.ownership, live.hold, live.listener) = (None, None, None);
            (live.module_watcher, live.last_owner_wait) = (None, None);
            live.waiters.clear();
            live.running.iter().for_each(|run| run.preempt.cancel());
            self.observe(name);
        }
    }
}

fn wait_for_last_owner(name: &TaskName, until: Instant, daemon: Handle) -> AbortOnDropHandle<()> {
    let (name, seconds) = (name.clone(), until.duration_since(Instant::now()).as_secs());
    tracing::warn!(task_name = %name, seconds, "waiting, since the task's last owner may still be applying it");
    AbortOnDropHandle::new(tokio::spawn(async move {
        sleep_until(until).await;
        _ = daemon.send(move |daemon| {
            daemon.tasks.entry(name.clone()).and_modify(|live| live.last_owner_wait = None);
            daemon.observe(&name);
        });
    }))
}
