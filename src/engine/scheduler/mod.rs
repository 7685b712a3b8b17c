//! Decides what runs when: a state machine with no I/O and no clock, `(event, now) → starts`.
//!
//! It guarantees, and `tests` holds it to these over thousands of histories:
//! - a task never runs twice at once, nor before each of its inputs has answered;
//! - no more than `slots` tasks run at once;
//! - no change is lost, and any number of changes during a run give exactly one more;
//! - a run waits for its buffer period, and no longer than the period's maximum;
//! - a task that fails is tried again, and holds up no other.

mod entry;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Instant;

use self::entry::Entry;
pub use self::entry::{Backoff, Phase, Policy};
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
    /// Each of the task's inputs has answered, and its condition's data has this digest.
    Observed(TaskName, Digest),
    /// One of the task's cron times has come.
    Tick(TaskName),
    Finished(TaskName, Verdict),
    /// The time that `next_timer` gave has come.
    Timer,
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
    /// A request ended without an attempt to apply.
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
                self.entries.entry(task).or_default().policy = policy
            }
            Event::Removed(task) => _ = self.entries.remove(&task),
            Event::Enabled(task, begin) => {
                self.update(&task, |entry, _| entry.enable(begin, now, place));
            }
            Event::Disabled(task) => self.update(&task, |entry, _| entry.disable()),
            Event::Requested(task) => self.update(&task, |entry, _| entry.request(place)),
            Event::Observed(task, digest) => {
                self.update(&task, |entry, _| entry.observe(digest, now));
            }
            Event::Tick(task) => self.update(&task, |entry, _| entry.tick(place)),
            Event::Finished(task, verdict) => {
                self.running -= 1;
                self.update(&task, |entry, jitter| entry.finish(verdict, now, jitter));
            }
            Event::Timer => {}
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
        let waiting = self.entries.iter_mut();
        let (_, task, entry) = waiting
            .filter_map(|(task, entry)| Some((entry.rank()?, task, entry)))
            .filter(|(rank, ..)| spare || !rank.is_background())
            .min_by_key(|(rank, ..)| *rank)?;
        self.running += 1;
        let (trigger, force) = entry.start();
        Some(Start { task: task.clone(), trigger, force })
    }
}
