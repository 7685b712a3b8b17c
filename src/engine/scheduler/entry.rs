//! What the scheduler knows of one task. A task is due at most once, so it is never queued twice.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Begin, Verdict};
use crate::task::{BufferPeriod, Digest, Trigger};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub buffer: Option<BufferPeriod>,
    /// `None`: a failure is final.
    pub retry: Option<Backoff>,
}

/// The wait doubles with each failure, from `min` up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub min: Duration,
    pub max: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Idle,
    Buffering,
    Queued,
    Running,
    Retrying { at: Instant },
}

#[derive(Default)]
pub struct Entry {
    pub policy: Policy,
    enabled: bool,
    /// Of the condition's data; `None` until every input has answered.
    digest: Option<Digest>,
    /// What the first digest is compared with.
    baseline: Option<Digest>,
    due: Option<Due>,
    /// The place in line of each.
    requests: VecDeque<u64>,
    /// Why, and with which digest.
    running: Option<(Trigger, Option<Digest>)>,
    /// Since the last run that succeeded.
    failures: u32,
    /// The start found nothing changed, and no apply has yet shown that to be true.
    unchecked: bool,
}

/// Why the task is to run again, with the timer that it waits for.
#[derive(Clone, Copy)]
enum Due {
    Buffering { since: Instant, until: Instant },
    Retrying { at: Instant },
    Queued { trigger: Trigger, place: u64 },
}

/// Lower goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Requested(u64),
    Queued(u64),
    Check,
}

impl Rank {
    pub fn is_background(self) -> bool {
        self == Self::Check
    }
}

impl Backoff {
    /// Up to a fifth shorter, so that tasks that fail together do not all come back together.
    fn wait(self, failures: u32, jitter: &mut fastrand::Rng) -> Duration {
        let full = self.min.saturating_mul(2u32.saturating_pow(failures - 1)).min(self.max);
        full.mul_f64(1.0 - jitter.f64() / 5.0).max(self.min)
    }
}

impl Entry {
    pub fn enable(&mut self, begin: Begin, now: Instant, place: u64) {
        self.enabled = true;
        match (begin, self.digest) {
            (Begin::Now(trigger), _) => self.due = Some(Due::Queued { trigger, place }),
            (Begin::OnChange(baseline), None) => self.baseline = Some(baseline),
            (Begin::OnChange(baseline), Some(digest)) if baseline != digest => self.buffer(now),
            (Begin::OnChange(_), Some(_)) => {}
        }
    }

    pub fn disable(&mut self) {
        (self.enabled, self.due, self.unchecked) = (false, None, false);
    }

    pub fn request(&mut self, place: u64) {
        self.requests.push_back(place);
    }

    pub fn observe(&mut self, digest: Digest, now: Instant) {
        let before = self.digest.replace(digest).or(self.baseline.take());
        if self.enabled && before.is_some_and(|before| before != digest) {
            self.buffer(now);
        }
    }

    fn buffer(&mut self, now: Instant) {
        let since = match self.due {
            // That run will take the new data with it.
            Some(Due::Queued { .. }) => return,
            Some(Due::Buffering { since, .. }) => since,
            // New data may be what mends a failure, so it does not wait for the back-off.
            Some(Due::Retrying { .. }) | None => now,
        };
        let until = match self.policy.buffer {
            Some(BufferPeriod { min, max }) => (now + min).min(since + max),
            None => now,
        };
        self.due = Some(Due::Buffering { since, until });
    }

    /// As in CTS, a cron time that comes during a run is skipped.
    pub fn tick(&mut self, place: u64) {
        let queued = matches!(self.due, Some(Due::Queued { .. }));
        if self.enabled && self.running.is_none() && !queued {
            self.due = Some(Due::Queued { trigger: Trigger::Schedule, place });
        }
    }

    pub fn timer(&self) -> Option<Instant> {
        match self.due? {
            Due::Buffering { until: at, .. } | Due::Retrying { at } => Some(at),
            Due::Queued { .. } => None,
        }
    }

    pub fn expire_timers(&mut self, now: Instant, place: u64) {
        let trigger = match self.due {
            Some(Due::Buffering { until, .. }) if until <= now => Trigger::Change,
            Some(Due::Retrying { at }) if at <= now => Trigger::Retry,
            _ => return,
        };
        self.due = Some(Due::Queued { trigger, place });
    }

    /// `None` unless it can start now.
    pub fn rank(&self) -> Option<Rank> {
        if self.running.is_some() || self.digest.is_none() {
            return None;
        }
        if let Some(place) = self.requests.front() {
            return Some(Rank::Requested(*place));
        }
        match self.due {
            Some(Due::Queued { place, .. }) => Some(Rank::Queued(place)),
            // A check would apply data that is still being buffered.
            Some(_) => None,
            None => self.unchecked.then_some(Rank::Check),
        }
    }

    /// Starts what `rank` offered. Says why, and whether to apply regardless.
    pub fn start(&mut self) -> (Trigger, bool) {
        let trigger = match self.due {
            _ if self.requests.pop_front().is_some() => Trigger::Request,
            Some(Due::Queued { trigger, .. }) => {
                self.due = None;
                trigger
            }
            _ => Trigger::Check,
        };
        self.running = Some((trigger, self.digest));
        // After a failure, only an apply shows that the task is well again.
        (trigger, trigger == Trigger::Check || self.failures > 0)
    }

    pub fn finish(&mut self, verdict: Verdict, now: Instant, jitter: &mut fastrand::Rng) {
        let Some((trigger, digest)) = self.running.take() else { return };
        let waiting = matches!(self.due, Some(Due::Buffering { .. } | Due::Retrying { .. }));
        if trigger == Trigger::Request
            && verdict != Verdict::Untouched
            && waiting
            && digest == self.digest
        {
            // The request has done what the timer was for.
            self.due = None;
        }
        match verdict {
            Verdict::Untouched => {}
            Verdict::Unchanged => self.unchecked |= self.enabled && trigger == Trigger::Start,
            Verdict::Applied => (self.failures, self.unchecked) = (0, false),
            Verdict::Failed => {
                (self.failures, self.unchecked) = (self.failures.saturating_add(1), false);
                if let (true, None, Some(backoff)) = (self.enabled, self.due, self.policy.retry) {
                    let at = now + backoff.wait(self.failures, jitter);
                    self.due = Some(Due::Retrying { at });
                }
            }
        }
    }

    pub fn phase(&self) -> Phase {
        match self.due {
            _ if self.running.is_some() => Phase::Running,
            _ if !self.requests.is_empty() => Phase::Queued,
            Some(Due::Buffering { .. }) => Phase::Buffering,
            Some(Due::Retrying { at }) => Phase::Retrying { at },
            Some(Due::Queued { .. }) => Phase::Queued,
            None if self.unchecked => Phase::Queued,
            None => Phase::Idle,
        }
    }
}
