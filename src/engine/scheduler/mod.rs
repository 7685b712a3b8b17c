//! Decides what runs when: a state machine with no I/O and no clock, `(event, now) → starts`.
//!
//! It guarantees, and `tests` holds it to these over thousands of histories:
//! - a task never runs twice at once, nor before each of its inputs has answered;
//! - no more than `slots` tasks run at once;
//! - no change is lost, and any number of changes during a run give exactly one more;
//! - a run waits for its buffer period, and no longer than the period's maximum;
//! - a task that fails is tried again, and holds up none but those that depend on it;
//! - tasks with one lock never overlap, and a task waits for those that it depends on;
//! - any real run preempts a background plan (the check after a start, or for drift);
//! - slots are lent to other work only when no task can use them, and never all of several.
//!
//! An event costs the logarithm of the number of tasks, and a pass over those that are kept waiting.

mod entry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

pub use self::entry::{Phase, Policy};
use self::entry::{Rank, TaskEntry};
use crate::task::{Digest, TaskName, Trigger};

pub struct Scheduler {
    entries: BTreeMap<TaskName, TaskEntry>,
    /// The tasks that want to run, the most urgent first.
    line: BTreeSet<(Rank, TaskName)>,
    timers: BTreeSet<(Instant, TaskName)>,
    running: BTreeMap<TaskName, Seat>,
    slots: usize,
    /// How many slots are lent to work that is not a task's.
    lent: usize,
    /// Counts up, so that the task that has waited longest goes first.
    places: u64,
    jitter: fastrand::Rng,
    stopping: bool,
}

/// What a run in progress takes from the others.
struct Seat {
    rank: Rank,
    /// The policy may name another by the time that the run ends.
    lock: Option<String>,
    parent: Option<TaskName>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A new task, which is disabled; or new settings for one.
    Configured(TaskName, Policy),
    /// The task, which is not running, is gone.
    Removed(TaskName),
    Enabled(TaskName, Begin),
    /// A run in progress goes on.
    Disabled(TaskName),
    /// Whether a freeze governs the task from now on.
    Frozen(TaskName, bool),
    /// A command wants a permit for the task, enabled or not. It goes before all that is due.
    Requested(TaskName),
    /// The digest of the task's condition's data; `None` until each of its inputs has answered.
    Observed(TaskName, Option<Digest>),
    /// One of the task's cron times has come.
    Tick(TaskName),
    Finished(TaskName, Verdict),
    /// The time that `next_timer` gave has come.
    Timer,
    /// This many tasks may run at once from now on.
    Slots(usize),
    /// A slot that `lend` gave is free again.
    Returned,
    /// Start nothing more.
    Stop,
}

/// When a task that is enabled first runs.
#[derive(Clone, Copy, Debug)]
pub enum Begin {
    /// As soon as its inputs have answered.
    Now(Trigger),
    /// When its condition's data no longer has this digest.
    OnChange(Digest),
}

/// What a finished run means for the task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Applied,
    Unchanged,
    Failed,
    Held,
    /// The task is out of step by a person's choice.
    Rejected,
    /// The permit was returned without an attempt to apply.
    Untouched,
    /// A background plan was preempted, and is still to be made.
    Deferred,
}

/// The caller runs the task, and reports `Event::Finished` whatever happens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub task: TaskName,
    /// With `Request`, the permit goes to the command that has waited longest.
    pub trigger: Trigger,
    /// Apply even if nothing has changed since the last successful apply.
    pub force: bool,
}

impl Scheduler {
    pub fn new(slots: usize, jitter: fastrand::Rng) -> Self {
        let (entries, line, timers, running) = Default::default();
        Self { entries, line, timers, running, slots, lent: 0, places: 0, jitter, stopping: false }
    }

    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Start> {
        self.places += 1;
        let place = self.places;
        match event {
            Event::Configured(task, policy) => {
                self.entries.entry(task.clone()).or_default();
                self.update(&task, |entry, _| entry.configure(policy));
            }
            Event::Removed(task) => {
                self.update(&task, |entry, _| *entry = TaskEntry::default());
                self.entries.remove(&task);
            }
            Event::Enabled(task, begin) => {
                self.update(&task, |entry, _| entry.enable(begin, now, place));
            }
            Event::Disabled(task) => _ = self.update(&task, |entry, _| entry.disable()),
            Event::Frozen(task, is_frozen) => {
                _ = self.update(&task, |entry, _| entry.is_frozen = is_frozen)
            }
            Event::Requested(task) => _ = self.update(&task, |entry, _| entry.request(place)),
            Event::Observed(task, digest) => {
                self.update(&task, |entry, _| entry.observe(digest, now, place));
            }
            Event::Tick(task) => _ = self.update(&task, |entry, _| entry.tick(place)),
            Event::Finished(task, verdict) => {
                self.running.remove(&task);
                self.update(&task, |entry, jitter| entry.finish(verdict, now, place, jitter));
            }
            Event::Timer => {}
            Event::Slots(slots) => self.slots = slots,
            Event::Returned => self.lent -= 1,
            Event::Stop => self.stopping = true,
        }
        while let Some((_, task)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.update(&task, |entry, _| entry.expire_timers(now, place));
        }
        std::iter::from_fn(|| self.start_next()).collect()
    }

    /// Takes a slot for other work, if there is one to spare. A quarter of them are never lent, so
    /// that a load balancer's task does not wait for a hundred machines to be built.
    pub fn lend(&mut self) -> bool {
        let most = (self.slots - self.slots.div_ceil(4)).max(1);
        let may = !self.stopping && self.taken() < self.slots && self.lent < most;
        self.lent += usize::from(may);
        may
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn phase(&self, task: &TaskName) -> Option<Phase> {
        self.entries.get(task).map(TaskEntry::phase)
    }

    /// The dependencies that keep the task from starting.
    pub fn waiting_for(&self, task: &TaskName) -> Vec<TaskName> {
        let Some(entry) = self.entries.get(task) else { return Vec::new() };
        let waits = |name: &&TaskName| {
            self.with_children(name).any(|(name, _)| self.running.contains_key(name))
                || self.lags(name, entry)
        };
        entry.policy().after.iter().filter(waits).cloned().collect()
    }

    /// The background plans without which a real run could start now. The caller ends them
    /// early, with `Verdict::Deferred`.
    pub fn to_preempt(&self) -> Vec<TaskName> {
        let is_full = self.taken() >= self.slots;
        let delays = |plan: &TaskName| {
            self.real_runs_in_line().any(|(rank, task)| {
                let obstacles = Vec::from_iter(self.obstacles(*rank, task));
                obstacles.iter().all(|(_, seat)| seat.rank.is_background())
                    && (is_full || obstacles.iter().any(|(name, _)| *name == plan))
            })
        };
        let plans = self.running.iter().filter(|(_, seat)| seat.rank.is_background());
        plans.map(|(task, _)| task).filter(|plan| delays(plan)).cloned().collect()
    }

    pub fn is_idle(&self) -> bool {
        self.taken() == 0
    }

    fn taken(&self) -> usize {
        self.running.len() + self.lent
    }

    /// Every change to an entry goes through here, which keeps `line` and `timers` true to it.
    fn update<T>(
        &mut self,
        task: &TaskName,
        change: impl FnOnce(&mut TaskEntry, &mut fastrand::Rng) -> T,
    ) -> Option<T> {
        let entry = self.entries.get_mut(task)?;
        entry.rank().map(|rank| self.line.remove(&(rank, task.clone())));
        entry.timer().map(|at| self.timers.remove(&(at, task.clone())));
        let result = change(entry, &mut self.jitter);
        self.line.extend(entry.rank().map(|rank| (rank, task.clone())));
        self.timers.extend(entry.timer().map(|at| (at, task.clone())));
        Some(result)
    }

    fn start_next(&mut self) -> Option<Start> {
        if self.stopping || self.taken() >= self.slots {
            return None;
        }
        // Background plans leave at least half of the slots free.
        let spare = self.taken() < (self.slots / 2).max(1);
        let mut line = self.line.iter().take_while(|(rank, _)| spare || !rank.is_background());
        let (rank, task) = line.find(|(rank, task)| self.may_start(*rank, task))?.clone();
        self.running.insert(task.clone(), self.seat(rank, &task));
        let (trigger, force) = self.update(&task, |entry, _| entry.start())?;
        Some(Start { task, trigger, force })
    }

    fn may_start(&self, rank: Rank, task: &TaskName) -> bool {
        // Otherwise two background plans could keep a real run waiting for ever, each starting
        // again as the other is preempted.
        let would_delay = || {
            let seat = self.seat(rank, task);
            self.real_runs_in_line().any(|(real, other)| self.clash(*real, other, (task, &seat)))
        };
        self.is_its_time(rank, task)
            && self.obstacles(rank, task).next().is_none()
            && !(rank.is_background() && would_delay())
    }

    fn seat(&self, rank: Rank, task: &TaskName) -> Seat {
        let Policy { lock, parent, .. } = self.entries[task].policy();
        Seat { rank, lock: lock.clone(), parent: parent.clone() }
    }

    /// The tasks that wait for nothing but runs in progress.
    fn real_runs_in_line(&self) -> impl Iterator<Item = &(Rank, TaskName)> {
        let real = self.line.iter().take_while(|(rank, _)| !rank.is_background());
        real.filter(|(rank, task)| self.is_its_time(*rank, task))
    }

    /// Whether all that the task depends on has run, and succeeded.
    fn is_its_time(&self, rank: Rank, task: &TaskName) -> bool {
        let entry = &self.entries[task];
        rank.is_request() || !entry.policy().after.iter().any(|name| self.lags(name, entry))
    }

    fn lags(&self, dependency: &TaskName, dependent: &TaskEntry) -> bool {
        self.with_children(dependency).any(|(_, entry)| entry.holds_back(dependent))
    }

    fn with_children<'a>(
        &'a self,
        task: &'a TaskName,
    ) -> impl Iterator<Item = (&'a TaskName, &'a TaskEntry)> {
        let named_after = self
            .entries
            .range(task..)
            .take_while(|(name, _)| name.as_str().starts_with(task.as_str()));
        named_after.filter(move |(name, entry)| {
            *name == task || entry.policy().parent.as_ref() == Some(task)
        })
    }

    /// The runs in progress that the task may not overlap.
    fn obstacles<'a>(
        &'a self,
        rank: Rank,
        task: &'a TaskName,
    ) -> impl Iterator<Item = (&'a TaskName, &'a Seat)> {
        self.running.iter().filter(move |run| self.clash(rank, task, *run))
    }

    fn clash(&self, rank: Rank, task: &TaskName, (other, seat): (&TaskName, &Seat)) -> bool {
        let Policy { lock, after, .. } = self.entries[task].policy();
        other == task
            || lock.is_some() && seat.lock == *lock
            || !rank.is_request() && after.contains(seat.parent.as_ref().unwrap_or(other))
    }
}
