//! The source's side of a query. A source loops: `begin`, read, `publish` or `fail`, and then wait
//! for a change or for `refresh_wanted`.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::watch;

use super::Observation;
use super::outages::{Outage, Outages};
use crate::sensitive::redact_urls;
use crate::task::{Data, InstanceView, Snapshot, SnapshotParts, Stale};

/// Why a read gave no answer. The text says what went wrong and what to do, but not in which catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ReadFailure {
    /// The whole catalog is lost. Logged once, however many queries say so.
    Catalog(String),
    /// The catalog is there, but does not answer this query. Logged once for each text.
    Query(String),
    /// A query that this one is made of failed, and has been logged.
    Part(String),
}

/// The moment at which a read began: it answers the refreshes that were asked for until then.
#[derive(Clone, Copy, Debug)]
pub(super) struct Read {
    asked: u64,
    answered: u64,
}

pub(super) struct Publisher {
    channels: Arc<Channels>,
    outage: Outage,
    view: InstanceView,
}

/// What a publisher shares with its watches.
#[derive(Default)]
pub(super) struct Channels {
    observed: watch::Sender<Observation>,
    refreshes: watch::Sender<Refreshes>,
}

/// Refreshes are numbered from 1, so that one read can answer any number of them.
#[derive(Default)]
struct Refreshes {
    asked: u64,
    answered: u64,
    /// Why the read that answered the latest refresh failed, if it did.
    failure: Option<ReadFailure>,
}

impl ReadFailure {
    /// The failure of a query that is made of others, given their refresh and their staleness.
    pub fn of_parts(refreshed: Result<(), Self>, stale: Option<&Stale>) -> Option<Self> {
        match refreshed {
            Err(Self::Query(reason)) => Some(Self::Part(reason)),
            Err(lost) => Some(lost),
            Ok(()) => stale.map(|stale| Self::Part(stale.reason.clone())),
        }
    }

    pub fn reason(&self) -> &str {
        let (Self::Catalog(reason) | Self::Query(reason) | Self::Part(reason)) = self;
        reason
    }
}

impl Read {
    /// Whether somebody waits for this read, which must then be consistent and bypass any cache.
    pub fn is_refresh(self) -> bool {
        self.asked > self.answered
    }
}

impl Publisher {
    pub(super) fn new(channels: Arc<Channels>, outages: Arc<Outages>, view: InstanceView) -> Self {
        Self { channels, outage: Outage::new(outages), view }
    }

    /// To be called before the catalog is asked.
    pub fn begin(&self) -> Read {
        let refreshes = self.channels.refreshes.borrow();
        Read { asked: refreshes.asked, answered: refreshes.answered }
    }

    /// Waits until there is a refresh to answer. Safe to cancel.
    pub async fn refresh_wanted(&self) {
        let mut refreshes = self.channels.refreshes.subscribe();
        // It cannot fail: `self` holds the sender.
        let _ = refreshes.wait_for(|refreshes| refreshes.asked > refreshes.answered).await;
    }

    /// The last good answer.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.channels.observed.borrow().snapshot.clone()
    }

    /// Gives the whole answer. Watches wake only if it differs, or was stale.
    pub fn publish(&mut self, read: Read, data: Data) {
        self.report(read, Some(Snapshot::new(data)), None);
    }

    /// Keeps the last good answer, and marks it stale.
    pub fn fail(&mut self, read: Read, failure: ReadFailure) {
        self.report(read, None, Some(failure));
    }

    /// Fails every read, for a query that can never be answered.
    pub async fn refuse(mut self, reason: &str) {
        loop {
            self.fail(self.begin(), ReadFailure::Query(reason.to_owned()));
            self.refresh_wanted().await;
        }
    }

    /// Gives an answer, a failure or both. With both, `snapshot` includes the last good answer of
    /// the part that failed.
    pub fn report(&mut self, read: Read, snapshot: Option<Snapshot>, failure: Option<ReadFailure>) {
        self.outage.set(failure.as_ref());
        let reason = failure.as_ref().map(ReadFailure::reason);
        let before = self.channels.observed.borrow().snapshot.clone();
        let snapshot = snapshot.map(|snapshot| snapshot.viewed(&self.view));
        let changed = snapshot.filter(|snapshot| Some(snapshot) != before.as_deref());
        let changed = changed.map(|snapshot| self.readied(snapshot, before.as_deref()));
        self.channels.observed.send_if_modified(|observed| {
            let stale = reason.map(|reason| Stale {
                since: observed.stale.as_ref().map_or_else(Timestamp::now, |stale| stale.since),
                reason: redact_urls(reason).into_owned(),
            });
            let modified = changed.is_some() || stale != observed.stale;
            observed.snapshot = changed.or(observed.snapshot.take());
            observed.stale = stale;
            modified
        });
        self.channels.refreshes.send_if_modified(|refreshes| {
            let answers = read.asked > refreshes.answered;
            if answers {
                refreshes.answered = read.asked;
                refreshes.failure = failure.clone();
            }
            answers
        });
    }

    /// Makes the selection and its digest, so that the daemon's loop finds them ready. The children
    /// of a task need only those of their parts.
    fn readied(&self, snapshot: Snapshot, before: Option<&Snapshot>) -> Arc<Snapshot> {
        if let Some(by) = &self.view.for_each {
            let parts = SnapshotParts::of(&snapshot, by, before.and_then(Snapshot::parts));
            return Arc::new(snapshot.with_parts(parts));
        }
        let snapshot = Arc::new(snapshot);
        _ = snapshot.selected().digest();
        snapshot
    }
}

impl Channels {
    /// To a new subscriber, whatever is known already counts as a change.
    pub(super) fn subscribe(&self) -> watch::Receiver<Observation> {
        let mut observed = self.observed.subscribe();
        let Observation { snapshot, stale } = observed.borrow().clone();
        if snapshot.is_some() || stale.is_some() {
            observed.mark_changed();
        }
        observed
    }

    pub(super) async fn refresh(&self) -> Result<(), ReadFailure> {
        let mut number = 0;
        self.refreshes.send_modify(|refreshes| {
            refreshes.asked += 1;
            number = refreshes.asked;
        });
        let mut refreshes = self.refreshes.subscribe();
        let answer = refreshes.wait_for(|refreshes| refreshes.answered >= number).await;
        answer.expect("`self` holds the sender").failure.clone().map_or(Ok(()), Err)
    }
}
