//! Decides what runs when: a state machine with no I/O and no clock, `(event, now) → starts`.
//!
//! It guarantees, and `tests` holds it to these over thousands of histories:
//! - a task never runs twice at once, nor before each of its inputs has answered;
//! - no more than `slots` tasks run at once;
//! - no change is lost, and any number of changes during a run give exactly one more;
//! - a run waits for its buffer period, and no longer than the period's maximum;
//! - a task that fails is tried again, and holds up none but those that depend on it;
//! - tasks with one lock never overlap, and a task waits for those that it depends on.

mod entry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use self::entry::{Entry, Rank};
pub use self::entry::{Phase, Policy};
use crate::task::{Digest, TaskName, Trigger};

pub struct Scheduler {
    entries: BTreeMap<TaskName, Entry>,
    slots: usize,
    running: usize,
    /// Counts up, so that the task that has waited longest goes first.
    places: u64,
    jitter: fastrand::Rng,
    stopping: bool,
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
    /// Somebody wants a turn with the task, enabled or not, ahead of all that is merely due.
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
    /// The turn ended without an attempt to apply.
    Untouched,
}

/// The caller runs the task, and reports `Event::Finished` whatever happens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub task: TaskName,
    /// `Request` is the turn of the task's oldest request.
    pub trigger: Trigger,
    /// Apply even if nothing has changed since the last successful apply.
    pub force: bool,
}

impl Scheduler {
    pub fn new(slots: usize, jitter: fastrand::Rng) -> Self {
        Self { entries: BTreeMap::new(), slots, running: 0, places: 0, jitter, stopping: false }
    }

    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Start> {
        self.places += 1;
        let place = self.places;
        match event {
            Event::Configured(task, policy) => {
                self.entries.entry(task).or_default().configure(policy)
            }
            Event::Removed(task) => _ = self.entries.remove(&task),
            Event::Enabled(task, begin) => {
                self.update(&task, |entry, _| entry.enable(begin, now, place));
            }
            Event::Disabled(task) => self.update(&task, |entry, _| entry.disable()),
            Event::Requested(task) => self.update(&task, |entry, _| entry.request(place)),
            Event::Observed(task, digest) => {
                self.update(&task, |entry, _| entry.observe(digest, now, place));
            }
            Event::Tick(task) => self.update(&task, |entry, _| entry.tick(place)),
            Event::Finished(task, verdict) => {
                self.running -= 1;
                self.update(&task, |entry, jitter| entry.finish(verdict, now, place, jitter));
            }
            Event::Timer => {}
            Event::Slots(slots) => self.slots = slots,
            Event::Stop => self.stopping = true,
        }
        for entry in self.entries.values_mut() {
            entry.expire_timers(now, place);
        }
        std::iter::from_fn(|| self.start_next()).collect()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.entries.values().filter_map(Entry::timer).min()
    }

    pub fn phase(&self, task: &TaskName) -> Option<Phase> {
        self.entries.get(task).map(Entry::phase)
    }

    /// Those of its dependencies that keep the task from starting.
    pub fn waiting_for(&self, task: &TaskName) -> Vec<TaskName> {
        self.entries.get(task).into_iter().flat_map(|entry| self.blockers(entry)).cloned().collect()
    }

    fn blockers<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a TaskName> {
        let blocks =
            |name: &&TaskName| self.entries.get(name).is_some_and(|other| other.holds_back(entry));
        entry.policy().after.iter().filter(blocks)
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0
    }

    fn update(&mut self, task: &TaskName, change: impl FnOnce(&mut Entry, &mut fastrand::Rng)) {
        if let Some(entry) = self.entries.get_mut(task) {
            change(entry, &mut self.jitter);
        }
    }

    fn start_next(&mut self) -> Option<Start> {
        if self.stopping || self.running >= self.slots {
            return None;
        }
        // Checks leave at least half of the slots free for real changes.
        let spare = self.running < (self.slots / 2).max(1);
        let locks: BTreeSet<&String> = self.entries.values().filter_map(Entry::held_lock).collect();
        let may_start = |rank: Rank, entry: &Entry| {
            (spare || !rank.is_background())
                && entry.policy().lock.as_ref().is_none_or(|lock| !locks.contains(lock))
                && (rank.is_request() || self.blockers(entry).next().is_none())
        };
        let candidates = self.entries.iter().filter_map(|(task, entry)| {
            entry.rank().filter(|rank| may_start(*rank, entry)).map(|rank| (rank, task))
        });
        let task = candidates.min()?.1.clone();
        let (trigger, force) = self.entries.get_mut(&task)?.start();
        self.running += 1;
        Some(Start { task, trigger, force })
    }
}
