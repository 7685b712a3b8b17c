//! The daemon's side of freezes: the commands, the clock, and the runs that follow a freeze's end.
//! What a frozen task may still do is for admission to say.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use super::live::{Live, sleep_until_time};
use super::{CommandError, Daemon, Handle};
use crate::engine::registry::TaskLife;
use crate::engine::scheduler::{Begin, Event};
use crate::task::{
    Freeze, FreezeRecord, InputDiff, Outcome, Run, Task, TaskName, Trigger, WaitingChanges,
};

/// How many freezes people may have in force at once.
const MAX_FREEZES: usize = 1000;
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// A task's freeze, and what waits for its end.
#[derive(Clone)]
pub struct Frozen {
    pub freeze: Freeze,
    pub waiting: Arc<WaitingChanges>,
    /// Whether a run has been put off, or has left out what the freeze forbids.
    pub is_due: bool,
    /// Whether its last run was put off.
    pub is_put_off: bool,
    /// Why removals wait too, although the freeze allows them.
    pub obstacle: Option<String>,
}

impl Handle {
    /// Once it has returned, no run of the freeze's tasks is admitted that the freeze forbids.
    pub async fn freeze(&self, freeze: Freeze) -> Result<(), CommandError> {
        self.detached(async move |daemon| {
            daemon.change_freezes(Some(FreezeRecord::Begun(freeze)), None).await
        })
        .await
    }

    /// Ends a freeze that is in force. One from the configuration begins again at its next cron time.
    pub async fn unfreeze(&self, Freeze { id, actor, .. }: Freeze) -> Result<(), CommandError> {
        self.detached(async move |daemon| match actor {
            Some(_) => daemon.change_freezes(None, Some(id)).await,
            None => {
                daemon
                    .change_freezes(Some(FreezeRecord::Lifted { id, time: Timestamp::now() }), None)
                    .await
            }
        })
        .await
    }

    /// Those that are in force, oldest first.
    pub async fn freezes(&self) -> Result<Vec<Freeze>, CommandError> {
        let runner = self.engine().await?.runner;
        runner.read_freezes().await?;
        Ok(runner.freezes().all)
    }

    async fn change_freezes(
        &self,
        record: Option<FreezeRecord>,
        lifted: Option<String>,
    ) -> Result<(), CommandError> {
        let (_edit, engine) = (self.edits.lock().await, self.engine().await?);
        let (store, now) = (&engine.runner.store, Timestamp::now());
        let has_ended = |record: &FreezeRecord| match record {
            FreezeRecord::Begun(freeze) => freeze.until <= now,
            FreezeRecord::Lifted { id, .. } => {
                engine.config.freezes.iter().all(|it| it.id() != *id)
            }
        };
        let (ended, standing): (Vec<_>, Vec<_>) =
            store.freezes().await?.into_iter().partition(has_ended);
        if standing.len() >= MAX_FREEZES && matches!(record, Some(FreezeRecord::Begun(_))) {
            return Err(CommandError::Conflict(format!(
                "there are {MAX_FREEZES} freezes already; lift some"
            )));
        }
        let gone = lifted.into_iter().chain(ended.iter().map(|it| it.id().to_owned()));
        store.change_freezes(record.as_ref(), gone.collect()).await?;
        engine.runner.read_freezes().await?;
        self.follow_freezes().await
    }

    /// Brings the tasks in line with the freezes that are in force.
    pub(super) async fn follow_freezes(&self) -> Result<(), CommandError> {
        let (runner, tasks) =
            self.ask(|daemon| (daemon.engine.runner.clone(), daemon.follow_freezes())).await?;
        for task in tasks {
            runner.keep_module_of(task).await;
        }
        Ok(())
    }

    /// Refuses a command that would change something of a frozen task.
    pub(super) async fn must_not_be_frozen(
        &self,
        task: &Task,
        is_removal: bool,
    ) -> Result<(), CommandError> {
        let runner = self.engine().await?.runner;
        runner.read_freezes().await?;
        match runner.freezes().over(task).filter(|it| !(is_removal && it.allows_removals())) {
            Some(freeze) => {
                Err(CommandError::Frozen(format!("task '{}' is {}", task.name, freeze.describe())))
            }
            None => Ok(()),
        }
    }

    /// Fails if a freeze keeps any change of the catalog waiting; or with a `service`, any of that.
    pub(super) async fn must_have_nothing_frozen(
        &self,
        name: &TaskName,
        service: Option<&str>,
    ) -> Result<(), CommandError> {
        let frozen = self.with_task(name.clone(), |live| live.frozen.clone()).await?;
        match frozen.filter(|it| it.waiting.concern(service)) {
            Some(it) => {
                Err(CommandError::Frozen(format!("task '{name}' is {}", it.freeze.describe())))
            }
            None => Ok(()),
        }
    }
}

impl Frozen {
    /// The catalog's changes that wait, with the removals if those cannot go through.
    pub fn waiting_diff(&self) -> InputDiff {
        let WaitingChanges { diff, with_removals, .. } = &*self.waiting;
        with_removals.as_ref().filter(|_| self.obstacle.is_some()).unwrap_or(diff).clone()
    }

    pub(super) fn note_run(&mut self, run: &Run, task_name: &TaskName) {
        let obstacle = match &run.outcome {
            Outcome::Frozen { obstacle, .. } => obstacle.clone(),
            _ if run.trigger.is_background() => return,
            _ => None,
        };
        if let Some(reason) = obstacle.as_ref().filter(|_| obstacle != self.obstacle) {
            tracing::warn!(%task_name, reason, "removals wait for the end of the freeze");
        }
        self.is_put_off = matches!(run.outcome, Outcome::Frozen { .. });
        self.is_due |=
            self.is_put_off || self.waiting.concern(None) || run.trigger == Trigger::Reload;
        self.obstacle = obstacle;
    }
}

impl Live {
    /// Says whether the task is to run, since its freeze has ended or now lets removals through.
    fn set_freeze(&mut self, freeze: Option<&Freeze>) -> bool {
        let before = self.frozen.take();
        self.pipeline.set_freeze(freeze);
        self.frozen = freeze.cloned().map(|freeze| match before.clone() {
            Some(before) => Frozen { freeze, ..before },
            None => Frozen {
                freeze,
                waiting: Arc::default(),
                is_due: false,
                is_put_off: false,
                obstacle: None,
            },
        });
        let is_eased = |it: &Frozen| {
            freeze.is_none_or(|now| now.allows_removals() && !it.freeze.allows_removals())
        };
        // A task with a schedule waits for its next time, unless it has missed one.
        before.filter(is_eased).is_some_and(|it| it.is_due || self.task.schedule.is_none())
    }
}

impl Daemon {
    /// For a task that is new or has been redefined.
    pub(super) fn note_freeze(&mut self, name: &TaskName) {
        if let Some(live) = self.tasks.get_mut(name) {
            live.set_freeze(self.freezes.over(&live.task));
            self.tell_of_freeze(name);
        }
    }

    fn tell_of_freeze(&mut self, name: &TaskName) {
        self.tell(Event::Frozen(name.clone(), self.tasks[name].frozen.is_some()));
    }

    /// A run can meet a freeze that the loop has not heard of, or that has ended since. No thaw
    /// would follow then, so the task asks again.
    pub(super) fn remember_put_off(&mut self, name: &TaskName) {
        if self.tasks.get(name).is_some_and(|live| live.frozen.is_none()) {
            let (daemon, name) = (self.handle(), name.clone());
            tokio::spawn(async move {
                tokio::time::sleep(ASK_AGAIN).await;
                daemon.send(move |daemon| {
                    if daemon.tasks.get(&name).is_some_and(|live| live.life == TaskLife::Active) {
                        daemon.begin_in_order(vec![(name, Begin::Now(Trigger::Thaw))]);
                    }
                })
            });
        }
    }

    /// Gives the tasks whose modules are to be copied, since they may now only lose instances.
    pub(super) fn follow_freezes(&mut self) -> Vec<Arc<Task>> {
        let now = self.engine.runner.freezes();
        self.freeze_timer = now.next_change.map(|time| {
            let daemon = self.handle();
            AbortOnDropHandle::new(tokio::spawn(async move {
                sleep_until_time(time).await;
                // Apart from this timer, which it replaces.
                tokio::spawn(async move { daemon.follow_freezes().await });
            }))
        });
        let before = std::mem::replace(&mut self.freezes, now);
        if before.all == self.freezes.all {
            return Vec::new();
        }
        log_changes(&before.all, &self.freezes.all);
        let (mut changed, mut thawed) = (Vec::new(), Vec::new());
        for live in self
            .tasks
            .values_mut()
            .filter(|live| before.over(&live.task) != self.freezes.over(&live.task))
        {
            if live.set_freeze(self.freezes.over(&live.task)) && live.life == TaskLife::Active {
                thawed.push((live.task.name.clone(), Begin::Now(Trigger::Thaw)));
            }
            changed.push(live.task.clone());
        }
        changed.sort_by_key(|task| task.links.depth());
        self.thaw(changed.iter().map(|task| &task.name), thawed);
        self.handle.activity.send_replace(());
        changed.retain(|task| {
            task.for_each.is_none() && self.freezes.over(task).is_some_and(Freeze::allows_removals)
        });
        changed
    }

    /// All are due before any has its new inputs, so that each runs once and after its dependencies.
    fn thaw<'a>(
        &mut self,
        changed: impl Iterator<Item = &'a TaskName> + Clone,
        thawed: Vec<(TaskName, Begin)>,
    ) {
        changed.clone().for_each(|name| self.withhold_inputs(name));
        self.begin_in_order(thawed);
        changed.clone().for_each(|name| self.observe(name));
        changed.for_each(|name| self.tell_of_freeze(name));
    }
}

fn log_changes(before: &[Freeze], now: &[Freeze]) {
    let is_in = |all: &[Freeze], one: &Freeze| all.iter().any(|it| it.id == one.id);
    for Freeze { id, tasks, until, reason, .. } in now.iter().filter(|it| !is_in(before, it)) {
        tracing::info!(freeze_id = id, %tasks, until = format!("{until:.0}"), reason, "freeze begun");
    }
    for Freeze { id, tasks, .. } in before.iter().filter(|it| !is_in(now, it)) {
        tracing::info!(freeze_id = id, %tasks, "freeze ended");
    }
}
