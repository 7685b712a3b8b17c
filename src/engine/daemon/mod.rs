//! The mode that keeps going. One loop owns the scheduler and all that is known of the tasks;
//! watches, runs and the API reach it only by messages, and it never waits for any of them.

mod commands;
mod handle;
mod lifecycle;
mod links;
mod live;
mod loans;
mod memory;
mod reload;
mod steering;
mod tenure;
mod turn;

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

pub use self::commands::{Apply, Refusal};
pub use self::handle::{CatalogStatus, EndedRun, Handle, Stopped};
pub use self::live::TaskStatus;
use self::live::{Live, Presence};
use self::loans::Slot;
use self::memory::Memory;
pub use self::tenure::{Share, Tenure};
use self::turn::Turn;
use super::Engine;
use super::roster::Member;
pub use super::runner::Inspection;
use super::scheduler::{Event, Policy, Scheduler};
use crate::store::StoreError;
use crate::task::{TaskName, Trigger};

type Message = Box<dyn FnOnce(&mut Daemon) + Send>;

pub struct Daemon {
    engine: Engine,
    scheduler: Scheduler,
    tasks: BTreeMap<TaskName, Live>,
    /// Counts the tasks that were ever added, to list them in that order.
    added: usize,
    /// Who waits for a slot, oldest first.
    borrowers: VecDeque<oneshot::Sender<Slot>>,
    handle: Handle,
    /// Each sender waits for its answer or sends once a run, which bounds what can be in here.
    inbox: mpsc::UnboundedReceiver<Message>,
}

impl Daemon {
    /// Starts to watch the catalogs, and runs each task as soon as its inputs are known.
    pub async fn new(engine: Engine, members: Vec<Member>) -> Result<Self, StoreError> {
        let memories = Memory::of_each(&members, &engine.runner.store).await?;
        let slots = engine.config.max_parallel_tasks;
        let (scheduler, (handle, inbox)) =
            (Scheduler::new(slots, fastrand::Rng::new()), Handle::new(slots));
        let (tasks, borrowers) = Default::default();
        let mut daemon = Self { engine, scheduler, tasks, added: 0, borrowers, handle, inbox };
        let mut beginnings = Vec::new();
        for (member, memory) in members.into_iter().zip(memories) {
            beginnings.push((member.task.name.clone(), member.begin(Trigger::Start)));
            daemon.add(member, Presence::Listed, memory);
        }
        daemon.begin_in_order(beginnings);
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
            let alarm = tokio::time::sleep_until(timer.unwrap_or_else(Instant::now).into());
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

    /// The scheduler starts nothing for it until it hears that the task is enabled.
    fn add(&mut self, member: Member, presence: Presence, memory: Memory) {
        let (name, position) = (member.task.name.clone(), self.next_position());
        let live = Live::new(member, presence, position, memory, self);
        self.tasks.insert(name.clone(), live);
        self.configure(&name);
    }

    fn next_position(&mut self) -> usize {
        self.added += 1;
        self.added
    }

    /// Tells the scheduler of the task as it now is.
    fn configure(&mut self, name: &TaskName) {
        let task = &self.tasks[name].task;
        let policy = Policy {
            buffer: task.buffer,
            retry: Some(task.retry),
            drift: task.drift.map(|drift| drift.interval),
            lock: task.lock.clone(),
            after: task.links.upstream.clone(),
        };
        if !task.enabled {
            self.tell(Event::Disabled(name.clone()));
        }
        // A new definition must not run on the inputs of the old one.
        self.tell(Event::Observed(name.clone(), None));
        self.tell(Event::Configured(name.clone(), policy));
        self.observe(name);
    }

    /// A run gets the inputs that the scheduler was told of, and no newer ones. Were it to apply a
    /// state that the scheduler never saw, a change back from that state would go unnoticed.
    fn observe(&mut self, name: &TaskName) {
        let Some(live) = self.tasks.get(name) else { return };
        let inputs = live.newest_inputs().and_then(|inputs| self.with_outputs(&live.task, inputs));
        let digest = inputs.as_ref().map(|inputs| inputs.trigger());
        self.tasks.entry(name.clone()).and_modify(|live| live.observe(inputs, digest));
        self.tell(Event::Observed(name.clone(), digest.filter(|_| self.is_own(name))));
    }

    fn tell(&mut self, event: Event) {
        self.handle.activity.send_replace(());
        for start in self.scheduler.handle(event, Instant::now()) {
            let turn = Turn::begin(self, &start).expect("the scheduler waits for a task's inputs");
            if start.trigger == Trigger::Request {
                // A turn that nobody waits for any more ends as it is dropped.
                let live = self.tasks.get_mut(&start.task);
                if let Some(waiter) = live.and_then(|live| live.requests.pop_front()) {
                    _ = waiter.send(turn);
                }
            } else {
                tokio::spawn(turn.serve(start.trigger));
            }
        }
        self.lend();
        let looks = self.scheduler.in_the_way();
        let looks = looks.iter().filter_map(|name| self.tasks.get(name)?.running.as_ref());
        looks.for_each(|look| look.give_way.cancel());
    }
}
