//! The way into the daemon's loop from outside it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, broadcast, mpsc, oneshot, watch};

use super::live::Live;
use super::{Daemon, Forwarder, Message, TaskStatus};
use crate::config::Config;
use crate::engine::Phase;
use crate::engine::registry::TaskLife;
use crate::task::{Caller, Run, Stale, TaskName};

#[derive(Clone)]
pub struct Handle {
    inbox: mpsc::UnboundedSender<Message>,
    /// Who asks for the commands that are given through this handle.
    pub(super) caller: Caller,
    /// The way to the children that other members of a cluster own.
    pub(super) forwarder: Option<Forwarder>,
    /// Inspections need no permit, since they touch nothing. This limits their number instead.
    pub(super) inspections: Arc<Semaphore>,
    /// Limits how many tasks that are being taken over read the store at once.
    pub(super) takeovers: Arc<Semaphore>,
    /// Held from a write to the store until the loop has heard of it, so that both see one order.
    pub(super) edits: Arc<Mutex<()>>,
    /// Touched whenever a status may have changed.
    pub(super) activity: watch::Sender<()>,
    pub(super) reloads: watch::Sender<Arc<Config>>,
    pub(super) ended_runs: broadcast::Sender<EndedRun>,
}

/// A run that went into its task's history.
#[derive(Clone)]
pub struct EndedRun {
    pub task: TaskName,
    pub run: Arc<Run>,
    /// If it applied a change of the catalog, how long that took from when tfsync first saw it.
    pub lag: Option<Duration>,
}

pub struct CatalogStatus {
    pub name: String,
    /// The staleness of whichever of its queries has been stale the longest.
    pub stale: Option<Stale>,
    /// The names of the enabled tasks that it cannot answer for, and of their parents.
    pub stale_for: Vec<TaskName>,
}

/// How far a listener may fall behind before it misses runs.
const ENDED_RUNS: usize = 1024;
/// Enough to keep a cluster's store busy. More would only queue there, ahead of commands and runs.
const TAKEOVERS: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("tfsync is stopping")]
pub struct Stopped;

impl Handle {
    pub(super) fn new(config: Arc<Config>) -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (inbox, receiver) = mpsc::unbounded_channel();
        let inspections =
            Arc::new(Semaphore::new(config.max_parallel_tasks.min(Semaphore::MAX_PERMITS)));
        let (activity, ended_runs) = (watch::Sender::new(()), broadcast::Sender::new(ENDED_RUNS));
        let ((caller, forwarder, edits), reloads) =
            (Default::default(), watch::Sender::new(config));
        let takeovers = Arc::new(Semaphore::new(TAKEOVERS));
        let handle = Self {
            inbox,
            caller,
            forwarder,
            inspections,
            takeovers,
            edits,
            activity,
            reloads,
            ended_runs,
        };
        (handle, receiver)
    }

    pub fn on_behalf_of(&self, caller: Caller) -> Self {
        Self { caller, ..self.clone() }
    }

    pub fn with_forwarder(self, forwarder: Option<Forwarder>) -> Self {
        Self { forwarder, ..self }
    }

    /// Wakes whenever `statuses` or `catalogs` may have something new to say.
    pub fn activity(&self) -> watch::Receiver<()> {
        self.activity.subscribe()
    }

    /// Has the configuration, and wakes whenever that has been read again.
    pub fn reloads(&self) -> watch::Receiver<Arc<Config>> {
        self.reloads.subscribe()
    }

    /// Waits until the loop has ended.
    pub async fn stopped(&self) {
        self.inbox.closed().await;
    }

    pub fn ended_runs(&self) -> broadcast::Receiver<EndedRun> {
        self.ended_runs.subscribe()
    }

    pub async fn catalogs(&self) -> Result<Vec<CatalogStatus>, Stopped> {
        self.ask(|daemon| {
            let status = |name: &String| {
                let stale = daemon.tasks.values().flat_map(|live| live.pipeline.stale_in(name));
                let is_stale = |live: &&Live| {
                    live.task.enabled && live.pipeline.stale_in(name).next().is_some()
                };
                let tasks = daemon.tasks.values().filter(is_stale).map(|live| &live.task);
                let stale_for = tasks
                    .flat_map(|it| it.parent().into_iter().chain([&it.name]))
                    .cloned()
                    .collect();
                CatalogStatus {
                    name: name.clone(),
                    stale: stale.min_by_key(|stale| stale.since),
                    stale_for,
                }
            };
            daemon.engine.config.catalogs.keys().map(status).collect()
        })
        .await
    }

    /// Lists the configured tasks in their order, then the created ones, oldest first, and then the orphans.
    pub async fn statuses(&self) -> Result<Vec<TaskStatus>, Stopped> {
        self.ask(|daemon| {
            let mut tasks: Vec<&Live> = daemon.tasks.values().collect();
            tasks.sort_by_key(|live| live.position);
            let orphans = daemon.listed_orphans().map(TaskStatus::from);
            tasks.into_iter().filter_map(|live| daemon.status(live)).chain(orphans).collect()
        })
        .await
    }

    pub async fn status(&self, name: TaskName) -> Result<Option<TaskStatus>, Stopped> {
        self.ask(move |daemon| match daemon.listed_orphan(&name) {
            Some(orphan) => Some(orphan.into()),
            None => daemon.status(daemon.tasks.get(&name)?),
        })
        .await
    }

    /// Has the loop do something, which must be quick: nothing else happens meanwhile.
    pub(super) fn send(
        &self,
        action: impl FnOnce(&mut Daemon) + Send + 'static,
    ) -> Result<(), Stopped> {
        let caller = self.caller.clone();
        let in_their_name = |daemon: &mut Daemon| {
            daemon.caller = caller;
            action(daemon);
            daemon.caller = Caller::Tfsync;
        };
        self.inbox.send(Box::new(in_their_name)).map_err(|_| Stopped)
    }

    /// Has the loop do something quick, and waits for the result.
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Daemon) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.send(move |daemon| _ = reply.send(question(daemon)))?;
        answer.await.map_err(|_| Stopped)
    }
}

impl Daemon {
    fn status(&self, live: &Live) -> Option<TaskStatus> {
        let phase = self.scheduler.phase(&live.task.name).unwrap_or(Phase::Idle);
        let waiting_for = match phase {
            Phase::Queued if live.task.for_each.is_none() => {
                let silent =
                    |name: &&TaskName| self.tasks.get(name).is_none_or(|it| it.outputs.is_none());
                let mut names = BTreeSet::from_iter(self.scheduler.waiting_for(&live.task.name));
                names.extend(live.task.output_sources().iter().filter(silent).cloned());
                Vec::from_iter(names)
            }
            _ => Vec::new(),
        };
        (live.life != TaskLife::Creating).then(|| live.status(phase, waiting_for))
    }
}
