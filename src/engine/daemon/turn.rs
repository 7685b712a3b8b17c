//! A task's turn: while one exists, nothing else runs for that task.

use super::{Daemon, Handle};
use crate::engine::Runner;
use crate::engine::runner::Order;
use crate::engine::scheduler::{Event, Verdict};
use crate::task::{Run, TaskName, Trigger};

/// Dropping it tells the scheduler, so no way out of a run can leave a task stuck.
pub struct Turn {
    pub runner: Runner,
    pub order: Order,
    run: Option<Run>,
    daemon: Handle,
}

impl Turn {
    pub fn begin(daemon: &mut Daemon, name: &TaskName) -> Self {
        let live = &daemon.tasks[name];
        let inputs = live.inputs.clone().expect("the scheduler waits for the inputs");
        let cancel = daemon.engine.stop.interrupt.child_token();
        let order = Order { task: live.task.clone(), inputs, cancel };
        Self { runner: daemon.engine.runner.clone(), order, run: None, daemon: daemon.handle() }
    }

    /// Runs the task, and ends the turn.
    pub async fn converge(mut self, trigger: Trigger, force: bool) -> Run {
        self.converge_and_keep(trigger, force).await
    }

    pub async fn converge_and_keep(&mut self, trigger: Trigger, force: bool) -> Run {
        let run = self.runner.converge(&self.order, trigger, force).await;
        self.run.insert(run).clone()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (name, run) = (self.order.task.name.clone(), self.run.take());
        let verdict = match &run {
            _ if std::thread::panicking() => Verdict::Failed,
            Some(run) => run.into(),
            None => Verdict::Untouched,
        };
        let _ = self.daemon.send(move |daemon| {
            if let Some((live, run)) = daemon.tasks.get_mut(&name).zip(run) {
                live.remember(run);
            }
            daemon.tell(Event::Finished(name.clone(), verdict));
            daemon.sweep(&name);
        });
    }
}
