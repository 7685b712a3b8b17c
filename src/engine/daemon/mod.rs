//! The mode that keeps going. One loop owns the scheduler and all that is known of the tasks;
//! watches, runs and the API reach it only by messages, and it never waits for any of them.

mod audit;
mod children;
mod commands;
mod explain;
mod freezes;
mod handle;
mod lifecycle;
mod links;
mod live;
mod loans;
mod memory;
mod module_watch;
mod orphans;
mod ownership;
mod permit;
mod reload;
mod removals;
mod steering;
mod tasks;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

pub use self::children::{ChildCommand, Departure, Forwarder};
pub use self::commands::{Apply, CommandError};
pub use self::explain::{Explanation, PoolView};
pub use self::freezes::Frozen;
pub use self::handle::{CatalogStatus, EndedRun, Handle, Stopped};
use self::live::Live;
pub use self::live::TaskStatus;
use self::loans::Slot;
use self::memory::Memory;
pub use self::ownership::{Ownership, TaskOwnership};
use self::permit::RunPermit;
use self::tasks::Cause;
use super::Engine;
use super::registry::{self, RegisteredTask};
pub use super::runner::Inspection;
use super::scheduler::{Begin, Event, Policy, Scheduler};
use crate::store::StoreError;
use crate::task::{Caller, Freezes, TaskName, Trigger};

type Message = Box<dyn FnOnce(&mut Daemon) + Send>;

pub struct Daemon {
    engine: Engine,
    scheduler: Scheduler,
    tasks: BTreeMap<TaskName, Live>,
    /// Counts the tasks that were ever added, to list them in that order.
    added: usize,
    /// The state names of the tasks that have been removed, and whose last run has yet to end. A
    /// task that goes on with such a state waits for that.
    vacating: BTreeSet<TaskName>,
    /// Who waits for a slot, oldest first.
    borrowers: VecDeque<oneshot::Sender<Slot>>,
    /// Whether a message is on its way that will work out the links again.
    will_relink: bool,
    /// Whether the registry is about to be read again, for the sake of children.
    will_generate: bool,
    /// The configured tasks that have been deleted since the last reload. Only a cluster's store has them.
    deleted: BTreeSet<String>,
    /// Those that the tasks have been told of, and the timer for their next change.
    freezes: Freezes,
    freeze_timer: Option<AbortOnDropHandle<()>>,
    /// Whose command the loop is working on.
    caller: Caller,
    handle: Handle,
    /// Each sender waits for its answer or sends once a run, which bounds what can be in here.
    inbox: mpsc::UnboundedReceiver<Message>,
}

impl Daemon {
    /// Starts to watch the catalogs, and runs each task as soon as its inputs are known.
    pub async fn new(engine: Engine, tasks: Vec<RegisteredTask>) -> Result<Self, StoreError> {
        let memories = Memory::of_each(Vec::from_iter(&tasks), &engine.runner).await?;
        let slots = engine.config.max_parallel_tasks;
        let (handle, inbox) = Handle::new(engine.config.clone());
        let mut daemon = Self {
            freezes: engine.runner.freezes(),
            freeze_timer: None,
            caller: Caller::Tfsync,
            engine,
            scheduler: Scheduler::new(slots, fastrand::Rng::new()),
            tasks: BTreeMap::new(),
            added: 0,
            vacating: BTreeSet::new(),
            borrowers: VecDeque::new(),
            will_relink: false,
            will_generate: false,
            deleted: BTreeSet::new(),
            handle,
            inbox,
        };
        daemon.apply_diff(registry::diff([], tasks), memories, Cause::Start);
        daemon.follow_freezes();
        let is_limited =
            |live: &&Live| live.frozen.as_ref().is_some_and(|it| it.freeze.allows_removals());
        for task in
            Vec::from_iter(daemon.tasks.values().filter(is_limited).map(|live| live.task.clone()))
        {
            daemon.engine.runner.keep_module_of(task).await;
        }
        Ok(daemon)
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Returns once it has been told to stop and the last run has ended.
    pub async fn run(mut self) {
        let drain = self.engine.stop.drain.clone();
        let mut stopping = false;
        while !(stopping && self.scheduler.is_idle()) {
            let timer = self.scheduler.next_timer();
            let alarm = tokio::time::sleep_until(timer.map_or_else(Instant::now, Into::into));
            tokio::select! {
                biased;
                () = drain.cancelled(), if !stopping => {
                    stopping = true;
                    self.tell(Event::Stop);
                }
                () = alarm, if timer.is_some() => self.tell(Event::Timer),
                Some(message) = self.inbox.recv() => message(&mut self),
            }
        }
        // Whoever still waits for the loop is told that it has ended.
        let engine = self.engine.clone();
        drop(self);
        engine.wind_down().await;
    }

    /// Tells the scheduler of the task as it now is.
    fn configure(&mut self, name: &TaskName) {
        let task = &self.tasks[name].task;
        let policy = Policy {
            buffer: task.buffer,
            retry: Some(task.retry),
            drift: task.drift.map(|drift| drift.interval),
            // Only Terraform can tell which of the files in a root it reads.
            checks_reload: task.root.is_some(),
            lock: task.lock.clone(),
            after: task.links.upstream.clone(),
            parent: task.parent().cloned(),
        };
        if !task.enabled {
            self.tell(Event::Disabled(name.clone()));
        }
        // A new definition must not run on the inputs of the old one.
        self.withhold_inputs(name);
        self.tell(Event::Configured(name.clone(), policy));
        self.note_freeze(name);
        self.observe(name);
    }

    /// The scheduler starts nothing for the task until it is observed again.
    fn withhold_inputs(&mut self, name: &TaskName) {
        self.tell(Event::Observed(name.clone(), None));
    }

    /// A run gets the inputs that the scheduler was told of, and no newer ones. Were it to apply a
    /// state that the scheduler never saw, a change back from that state would go unnoticed.
    fn observe(&mut self, name: &TaskName) {
        match self.tasks.get(name) {
            None => return,
            Some(live) if live.task.for_each.is_some() => {
                self.observe_parent(name);
                return;
            }
            Some(_) => {}
        }
        let inputs = self.newest_inputs(name).ok();
        let digest = inputs.as_ref().map(|inputs| inputs.trigger());
        self.tasks.entry(name.clone()).and_modify(|live| live.observe(inputs, digest));
        self.follow_removals(name);
        self.follow_departure(name);
        self.tell(Event::Observed(name.clone(), digest.filter(|_| self.may_run(name))));
    }

    fn may_run(&self, name: &TaskName) -> bool {
        self.tasks.get(name).is_some_and(|live| {
            live.ownership.is_some()
                && live.last_owner_wait.is_none()
                && !self.vacating.contains(live.task.state_name())
        })
    }

    fn tell(&mut self, event: Event) {
        self.handle.activity.send_replace(());
        if let Event::Enabled(name, Begin::Now(_)) = &event
            && let Some(live) = self.tasks.get_mut(name)
        {
            live.woken_by = self.caller.clone();
        }
        for start in self.scheduler.handle(event, Instant::now().into_std()) {
            let permit =
                RunPermit::begin(self, &start).expect("the scheduler waits for a task's inputs");
            if start.trigger == Trigger::Request {
                // If the command has stopped waiting, the permit is dropped and so returned.
                let live = self.tasks.get_mut(&start.task);
                if let Some(waiter) = live.and_then(|live| live.waiters.pop_front()) {
                    _ = waiter.send(permit);
                }
            } else {
                tokio::spawn(permit.serve(start.trigger));
            }
        }
        self.lend();
        let plans = self.scheduler.to_preempt();
        let plans = plans.iter().filter_map(|name| self.tasks.get(name)?.running.as_ref());
        plans.for_each(|plan| plan.preempt.cancel());
    }
}
