//! The mode that keeps going. One loop owns the scheduler and all that is known of the tasks;
//! watches, runs and the API reach it only by messages, and it never waits for any of them.

mod commands;
mod handle;
mod lifecycle;
mod live;
mod turn;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

pub use self::commands::{Apply, Refusal};
pub use self::handle::{Handle, Stopped};
pub use self::live::TaskStatus;
use self::live::{Live, Presence};
use self::turn::Turn;
use super::Engine;
use super::roster::Member;
pub use super::runner::Inspection;
use super::scheduler::{Backoff, Begin, Event, Policy, Scheduler, Start};
use crate::store::StoreError;
use crate::task::{Run, TaskName, Trigger};

const RETRY: Backoff = Backoff { min: Duration::from_secs(1), max: Duration::from_secs(300) };

type Message = Box<dyn FnOnce(&mut Daemon) + Send>;

pub struct Daemon {
    engine: Engine,
    scheduler: Scheduler,
    tasks: BTreeMap<TaskName, Live>,
    /// Counts the tasks that were ever added, to list them in that order.
    added: usize,
    handle: Handle,
    /// Each sender waits for its answer or sends once a run, which bounds what can be in here.
    inbox: mpsc::UnboundedReceiver<Message>,
}

impl Daemon {
    /// Starts to watch the catalogs, and runs each task as soon as its inputs are known.
    pub async fn new(engine: Engine, members: Vec<Member>) -> Result<Self, StoreError> {
        let mut histories = engine.runner.store.recent_runs(live::RECENT_RUNS).await?;
        let scheduler = Scheduler::new(engine.max_parallel_tasks, fastrand::Rng::new());
        let (handle, inbox) = Handle::new(engine.max_parallel_tasks);
        let mut daemon =
            Self { engine, scheduler, tasks: BTreeMap::new(), added: 0, handle, inbox };
        for member in members {
            let (name, enabled) = (member.task.name.clone(), member.task.enabled);
            let history = histories.remove(name.as_str()).unwrap_or_default();
            let begin = match member.baseline {
                Some(baseline) if history.is_empty() && member.written_enabled => {
                    Begin::OnChange(baseline)
                }
                _ => Begin::Now(Trigger::Start),
            };
            daemon.add(member, Presence::Listed, history);
            if enabled {
                daemon.tell(Event::Enabled(name, begin));
            }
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
    }

    /// The scheduler starts nothing for it until it hears that the task is enabled.
    fn add(&mut self, member: Member, presence: Presence, history: Vec<Run>) {
        let name = member.task.name.clone();
        let policy = Policy { buffer: member.task.buffer, retry: Some(RETRY) };
        self.added += 1;
        let live = Live::new(member, presence, self.added, history, self);
        self.tasks.insert(name.clone(), live);
        self.tell(Event::Configured(name.clone(), policy));
        self.observe(&name);
    }

    /// A run gets the inputs that the scheduler was told of, and no newer ones. Were it to apply a
    /// state that the scheduler never saw, a change back from that state would go unnoticed.
    fn observe(&mut self, name: &TaskName) {
        let Some(live) = self.tasks.get_mut(name) else { return };
        live.inputs = live.feeds.inputs();
        if let Some(inputs) = &live.inputs {
            let event = Event::Observed(name.clone(), inputs.trigger());
            self.tell(event);
        }
    }

    fn tell(&mut self, event: Event) {
        for Start { task, trigger, force } in self.scheduler.handle(event, Instant::now()) {
            let turn = Turn::begin(self, &task);
            if trigger == Trigger::Request {
                // A turn that nobody waits for any more ends as it is dropped.
                let requester =
                    self.tasks.get_mut(&task).and_then(|live| live.requests.pop_front());
                _ = requester.map(|requester| requester.send(turn));
            } else {
                tokio::spawn(turn.converge(trigger, force));
            }
        }
    }
}
