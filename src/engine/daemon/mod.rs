//! The mode that keeps going. One loop owns the scheduler and all that is known of the tasks;
//! watches, runs and the API reach it only by messages, so there are no locks and no polling.

mod commands;
mod handle;
mod live;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

pub use self::commands::{Apply, Inspection, Refusal};
pub use self::handle::{Handle, Stopped};
use self::live::Live;
pub use self::live::TaskStatus;
use super::Engine;
use super::runner::Order;
use super::scheduler::{Backoff, Event, Policy, Scheduler, Start};
use crate::store::StoreError;
use crate::task::{Run, Task, TaskName, Trigger};

const RETRY: Backoff = Backoff { min: Duration::from_secs(1), max: Duration::from_secs(300) };
const INBOX: usize = 1024;

type Message = Box<dyn FnOnce(&mut Daemon) + Send>;

pub struct Daemon {
    engine: Engine,
    scheduler: Scheduler,
    tasks: BTreeMap<TaskName, Live>,
    handle: Handle,
    inbox: mpsc::Receiver<Message>,
}

impl Daemon {
    /// Starts to watch the catalogs, and runs each task as soon as its inputs are known.
    pub async fn new(engine: Engine, tasks: Vec<Arc<Task>>) -> Result<Self, StoreError> {
        let mut histories = engine.runner.store.recent_runs(live::RECENT_RUNS).await?;
        let scheduler = Scheduler::new(engine.max_parallel_tasks, fastrand::Rng::new());
        let (sender, inbox) = mpsc::channel(INBOX);
        let handle = Handle::new(sender);
        let mut daemon = Self { engine, scheduler, tasks: BTreeMap::new(), handle, inbox };
        for task in tasks {
            let history = histories.remove(task.name.as_str()).unwrap_or_default();
            daemon.add(task, history);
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

    fn add(&mut self, task: Arc<Task>, history: Vec<Run>) {
        let name = task.name.clone();
        let policy = Policy { enabled: task.enabled, buffer: task.buffer, retry: Some(RETRY) };
        let live = Live::new(task, history, &self.engine.catalogs, &self.handle);
        self.tasks.insert(name.clone(), live);
        self.tell(Event::Added(name.clone(), policy, Trigger::Start));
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
        for start in self.scheduler.handle(event, Instant::now()) {
            self.start(start);
        }
    }

    fn start(&mut self, Start { task: name, trigger, force }: Start) {
        let live = &self.tasks[&name];
        let inputs = live.inputs.clone().expect("the scheduler waits for the inputs");
        let cancel = self.engine.stop.interrupt.child_token();
        let order = Order { task: live.task.clone(), inputs, cancel };
        let (runner, handle) = (self.engine.runner.clone(), self.handle());
        tokio::spawn(async move {
            let run = runner.converge(&order, trigger, force).await;
            handle.send(move |daemon| daemon.finish(name, run)).await
        });
    }

    fn finish(&mut self, name: TaskName, run: Run) {
        let verdict = (&run).into();
        if let Some(live) = self.tasks.get_mut(&name) {
            live.remember(run);
        }
        self.tell(Event::Finished(name, verdict));
    }
}
