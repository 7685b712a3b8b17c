//! What the scheduler knows of one task. A task is due at most once, so it is never queued twice.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::{Begin, Verdict};
use crate::task::{Backoff, BufferPeriod, Digest, TaskName, Trigger};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub buffer: Option<BufferPeriod>,
    /// `None`: a failure is final.
    pub retry: Option<Backoff>,
    /// How long after an apply, or the last background plan, to check for drift.
    pub drift: Option<Duration>,
    /// Whether a reload that finds nothing changed is followed by a check, as a start is.
    pub checks_reload: bool,
    pub lock: Option<String>,
    /// All that the task depends on, directly or not.
    pub after: BTreeSet<TaskName>,
    /// The task that generated it, whose dependents wait for this one too. Its name starts with that one's.
    pub parent: Option<TaskName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Idle,
    Buffering,
    Queued,
    Running,
    Retrying { at: Instant },
    Held,
}

#[derive(Default)]
pub struct TaskEntry {
    policy: Policy,
    enabled: bool,
    pub is_frozen: bool,
    /// The digest of the condition's data; `None` until every input has answered.
    digest: Option<Digest>,
    /// While there is no digest, the last one that there was. The next is compared with it.
    baseline: Option<Digest>,
    /// Why the task is due, with the place in line that it got then.
    due: Option<(Due, u64)>,
    /// The place in line of each command that waits for a permit.
    requests: VecDeque<u64>,
    running: Option<Running>,
    has_run: bool,
    standing: Standing,
    upkeep: Option<Upkeep>,
}

/// Why the task is to run again, with the timer that it waits for.
#[derive(Clone, Copy)]
enum Due {
    Buffering { since: Instant, until: Instant },
    Retrying { at: Instant },
    Queued { trigger: Trigger, place: u64 },
}

struct Running {
    trigger: Trigger,
    digest: Option<Digest>,
}

/// How the task's last run left it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    Good,
    /// It has failed this many times in a row.
    Failed(u32),
    Held,
}

/// Work for when there is nothing better to do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Upkeep {
    /// The start found nothing changed, and Terraform has yet to show that to be true.
    Check,
    DriftAt(Instant),
    Drift {
        place: u64,
    },
}

/// How urgent a run is. A lower rank goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Requested(u64),
    Queued(u64),
    Check,
    Drift(u64),
}

impl Rank {
    pub fn is_request(self) -> bool {
        matches!(self, Self::Requested(_))
    }

    pub fn is_background(self) -> bool {
        self >= Self::Check
    }
}

impl TaskEntry {
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn configure(&mut self, policy: Policy) {
        if policy.drift != self.policy.drift {
            self.upkeep.take_if(|upkeep| *upkeep != Upkeep::Check);
        }
        self.policy = policy;
    }

    pub fn enable(&mut self, begin: Begin, now: Instant, place: u64) {
        self.enabled = true;
        match (begin, self.digest) {
            (Begin::Now(trigger), _) => self.queue(trigger, place),
            (Begin::OnChange(baseline), None) => self.baseline = Some(baseline),
            (Begin::OnChange(baseline), Some(digest)) if baseline != digest => {
                self.buffer(now, place)
            }
            (Begin::OnChange(_), Some(_)) => {}
        }
    }

    pub fn disable(&mut self) {
        (self.enabled, self.due, self.upkeep) = (false, None, None);
    }

    pub fn request(&mut self, place: u64) {
        self.requests.push_back(place);
    }

    pub fn observe(&mut self, digest: Option<Digest>, now: Instant, place: u64) {
        let before = std::mem::replace(&mut self.digest, digest).or(self.baseline.take());
        if digest.is_none() {
            self.baseline = before;
        } else if self.enabled && before.is_some() && before != digest {
            self.buffer(now, place);
        }
    }

    /// As in CTS, a cron time that comes during a run is skipped; but not during a background
    /// plan or a command, which may apply nothing.
    pub fn tick(&mut self, place: u64) {
        let applying = self
            .running
            .as_ref()
            .is_some_and(|run| !run.trigger.is_background() && run.trigger != Trigger::Request);
        if self.enabled && !applying {
            self.queue(Trigger::Schedule, place);
        }
    }

    pub fn timer(&self) -> Option<Instant> {
        let due = match self.due() {
            Some(Due::Buffering { until: at, .. } | Due::Retrying { at }) => Some(at),
            Some(Due::Queued { .. }) | None => None,
        };
        match self.upkeep {
            Some(Upkeep::DriftAt(at)) => Some(due.map_or(at, |due| due.min(at))),
            _ => due,
        }
    }

    pub fn expire_timers(&mut self, now: Instant, place: u64) {
        match self.due() {
            Some(Due::Buffering { until, .. }) if until <= now => {
                self.queue(Trigger::Change, place)
            }
            Some(Due::Retrying { at }) if at <= now => self.queue(Trigger::Retry, place),
            _ => {}
        }
        if matches!(self.upkeep, Some(Upkeep::DriftAt(at)) if at <= now) {
            self.upkeep = Some(Upkeep::Drift { place });
        }
    }

    /// `None` unless it could start now, were nothing running.
    pub fn rank(&self) -> Option<Rank> {
        self.digest?;
        match (self.requests.front(), self.due(), self.upkeep) {
            (Some(place), ..) => Some(Rank::Requested(*place)),
            (None, Some(Due::Queued { place, .. }), _) => Some(Rank::Queued(place)),
            // Upkeep waits while the task is due: it would apply data that is still being buffered.
            (None, None, Some(Upkeep::Check)) => Some(Rank::Check),
            (None, None, Some(Upkeep::Drift { place })) => Some(Rank::Drift(place)),
            _ => None,
        }
    }

    /// Whether `dependent` must wait for a run of this task. Changes that come after it was queued do not
    /// count, so a task that is never at rest starves none.
    pub fn holds_back(&self, dependent: &Self) -> bool {
        let queued = match dependent.due() {
            Some(Due::Queued { place, .. }) => place,
            _ => u64::MAX,
        };
        // A new child is made due only after the change that it comes with.
        let is_new_child = self.policy.parent.is_some() && !self.has_run;
        let due_first = self.due.is_some_and(|(_, since)| since <= queued || is_new_child);
        // A failure or a hold cannot end before a freeze does.
        self.enabled && if self.standing == Standing::Good { due_first } else { !self.is_frozen }
    }

    /// Starts what `rank` offered. Says why, and whether to apply regardless.
    pub fn start(&mut self) -> (Trigger, bool) {
        let trigger = match self.due() {
            _ if self.requests.pop_front().is_some() => Trigger::Request,
            Some(Due::Queued { trigger, .. }) => {
                self.due = None;
                trigger
            }
            _ if self.upkeep.take() == Some(Upkeep::Check) => Trigger::Check,
            _ => Trigger::Drift,
        };
        self.running = Some(Running { trigger, digest: self.digest });
        // After a failure, only an apply shows that the task is well again.
        (trigger, matches!(self.standing, Standing::Failed(_)))
    }

    pub fn finish(
        &mut self,
        verdict: Verdict,
        now: Instant,
        place: u64,
        jitter: &mut fastrand::Rng,
    ) {
        let Some(Running { trigger, digest }) = self.running.take() else { return };
        self.has_run = true;
        let converged = !matches!(verdict, Verdict::Untouched | Verdict::Rejected);
        if trigger == Trigger::Request && converged && digest == self.digest {
            // The request has done what the timer was for.
            self.due.take_if(|(due, _)| !matches!(due, Due::Queued { .. }));
        }
        self.standing = match (verdict, self.standing) {
            (Verdict::Untouched | Verdict::Deferred, standing) => standing,
            (Verdict::Applied | Verdict::Unchanged | Verdict::Rejected, _) => Standing::Good,
            (Verdict::Held, _) => Standing::Held,
            (Verdict::Failed, Standing::Failed(times)) => Standing::Failed(times.saturating_add(1)),
            (Verdict::Failed, _) => Standing::Failed(1),
        };
        let next_drift = self.policy.drift.map(|interval| Upkeep::DriftAt(now + interval));
        let is_checked = matches!(trigger, Trigger::Start | Trigger::Thaw)
            || trigger == Trigger::Reload && self.policy.checks_reload;
        self.upkeep = match verdict {
            _ if !self.enabled => None,
            Verdict::Unchanged if is_checked => Some(Upkeep::Check),
            Verdict::Deferred if trigger == Trigger::Check => Some(Upkeep::Check),
            Verdict::Deferred => Some(Upkeep::Drift { place }),
            Verdict::Unchanged => self.upkeep.or(next_drift),
            Verdict::Untouched if !trigger.is_background() => self.upkeep,
            Verdict::Applied | Verdict::Untouched => next_drift,
            Verdict::Failed | Verdict::Held | Verdict::Rejected => None,
        };
        if let (Standing::Failed(times), Some(backoff)) = (self.standing, self.policy.retry)
            && self.enabled
            && self.due.is_none()
        {
            self.due = Some((Due::Retrying { at: now + backoff.wait(times, jitter) }, place));
        }
    }

    pub fn phase(&self) -> Phase {
        match self.due() {
            _ if self.running.is_some() => Phase::Running,
            _ if !self.requests.is_empty() => Phase::Queued,
            Some(Due::Buffering { .. }) => Phase::Buffering,
            Some(Due::Retrying { at }) => Phase::Retrying { at },
            Some(Due::Queued { .. }) => Phase::Queued,
            None if self.standing == Standing::Held => Phase::Held,
            None if self.upkeep == Some(Upkeep::Check) => Phase::Queued,
            None => Phase::Idle,
        }
    }

    fn due(&self) -> Option<Due> {
        self.due.map(|(due, _)| due)
    }

    /// A task that is queued stays as it is: that run will take the newest data with it.
    fn make_due(&mut self, due: Due, place: u64) {
        self.due = match self.due {
            queued @ Some((Due::Queued { .. }, _)) => queued,
            Some((_, since)) => Some((due, since)),
            None => Some((due, place)),
        };
    }

    fn queue(&mut self, trigger: Trigger, place: u64) {
        self.make_due(Due::Queued { trigger, place }, place);
    }

    /// New data may be what mends a failure, so it does not wait for the back-off.
    fn buffer(&mut self, now: Instant, place: u64) {
        let since = match self.due() {
            Some(Due::Buffering { since, .. }) => since,
            _ => now,
        };
        let until = self.policy.buffer.map_or(now, |it| (now + it.min).min(since + it.max));
        self.make_due(Due::Buffering { since, until }, place);
    }
}
