//! Follows one topic: by blocking queries if there is a slot for them, else through an index
//! watcher. Every read but a blocking one is consistent, and they happen one after the other.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture, pending};
use jiff::Timestamp;
use tokio::sync::SemaphorePermit;
use tokio::time::sleep;

use super::ConsulCatalog;
use super::agent::Agent;
use super::confirm::Inquiry;
use super::index_watcher::IndexSubscription;
use super::topic::Topic;
use crate::catalog::backoff::{ReadBackoff, jitter};
use crate::catalog::publisher::Publisher;
use crate::catalog::rate_limiter::RateLimiter;
use crate::consul::Scope;
use crate::task::{Continuity, Data, Health};

/// An index watcher misses a check that fails and recovers between two of its reads. A reader that
/// saw the failure would keep it, so it reads again this long after any change.
const RECHECK: Duration = Duration::from_secs(1);
/// How often a reader reads anyway. An index watcher misses some changes, such as one to a passing
/// check's output that a filter asks about.
const BACKSTOP: Duration = Duration::from_secs(600);

/// The pause before the blocking query that follows a change. At once, it would need a new connection,
/// and would take a core from the run that the change has just started.
const AFTER_CHANGE: Duration = Duration::from_millis(5);

/// How a reader learns of changes.
enum ReadMode<'a> {
    Blocking { _slot: SemaphorePermit<'a> },
    Subscribed(IndexSubscription),
    Never,
}

/// What a reader does before its next read.
#[derive(Clone, Copy)]
enum Next {
    Start,
    Follow { index: u64, unsettled: bool },
    Retry(Duration),
}

pub async fn serve(catalog: ConsulCatalog, scope: Scope, topic: Topic, mut publisher: Publisher) {
    let agent = &catalog.agent;
    let inquiry = &Inquiry { agent, scope: &scope, topic: &topic };
    let link = agent.link();
    let mut mode = match agent.reader_slots.try_acquire() {
        _ if !catalog.follows => ReadMode::Never,
        Ok(_slot) => ReadMode::Blocking { _slot },
        Err(_) => {
            ReadMode::Subscribed(catalog.index_watchers.subscribe(agent, &scope, &topic).await)
        }
    };
    let (mut limiter, mut backoff, mut next) =
        (RateLimiter::new(), ReadBackoff::new(), Next::Start);
    let mut continuity = Continuity::default();
    // A blocking query that a refresh has overtaken. Consul counts its connection until it ends,
    // whether or not that is closed, so it stays in use as the signal to read again.
    let mut overtaken: Option<BoxFuture<_>> = None;
    loop {
        let due = async {
            match (next, &mode) {
                (Next::Follow { .. }, _) if overtaken.is_some() => tokio::select! {
                    () = until_ended(&mut overtaken) => Ok(None),
                    failure = link.lost() => Err(failure),
                },
                (Next::Follow { .. }, ReadMode::Never) => pending().await,
                (Next::Follow { unsettled: true, .. }, ReadMode::Blocking { .. }) => {
                    sleep(AFTER_CHANGE).await;
                    Ok(None)
                }
                (Next::Start, _) | (Next::Follow { .. }, ReadMode::Blocking { .. }) => Ok(None),
                (Next::Follow { unsettled, .. }, ReadMode::Subscribed(subscription)) => {
                    tokio::select! {
                        permit = notified(agent, subscription, unsettled) => Ok(permit),
                        failure = link.lost() => Err(failure),
                    }
                }
                (Next::Retry(pause), _) => {
                    link.retry_after(pause).await;
                    Ok(agent.background.acquire().await.ok())
                }
            }
        };
        let due = tokio::select! {
            biased;
            () = publisher.refresh_wanted() => Ok(None),
            due = async { limiter.acquire().await; due.await } => due,
        };

        let read = publisher.begin();
        let after = match (next, &mode) {
            (Next::Follow { index, .. }, ReadMode::Blocking { .. }) if !read.is_refresh() => {
                Some(index)
            }
            _ => None,
        };
        let snapshot = publisher.snapshot();
        let previous = snapshot.as_deref().map(|snapshot| snapshot.data());
        // Only the removal of an instance that tasks take needs to be confirmed. Otherwise a failing
        // instance on a node that the token can no longer read would hold up all other changes.
        let taken = snapshot.as_ref().map(|snapshot| snapshot.selected().clone());
        let mut query =
            Box::pin(
                async move { inquiry.answer(after, taken.as_ref().map(|it| it.data())).await },
            );
        let outcome = match due {
            Ok(_permit) => tokio::select! {
                outcome = &mut query => outcome,
                failure = link.lost() => Err(failure),
                never = until_ended(&mut overtaken).then(|()| pending()) => never,
                () = publisher.refresh_wanted(), if after.is_some() => {
                    overtaken = Some(query);
                    continue;
                }
            },
            // A refresh that came in just now deserves a real try.
            Err(_) if read.is_refresh() => continue,
            Err(failure) => Err(failure),
        };

        match outcome {
            Ok(answer) => {
                if let (Topic::Service { name, .. }, None) = (&topic, previous)
                    && matches!(&answer.found, Data::Services(all) if all.is_empty())
                {
                    let absences = catalog.absences.clone();
                    tokio::spawn(absences.check(agent.clone(), scope.clone(), name.clone()));
                }
                let is_failing = has_failing(&answer.found);
                continuity = continuity.then(answer.index, Timestamp::now());
                let latest = topic.snapshot(answer.found, previous).with_continuity(continuity);
                let unsettled = previous.map_or(is_failing, |previous| previous != latest.data());
                next = Next::Follow { index: answer.index, unsettled };
                backoff = ReadBackoff::new();
                publisher.report(read, Some(latest), None);
            }
            Err(failure) => {
                (next, overtaken) = (Next::Retry(backoff.next()), None);
                publisher.fail(read, failure);
            }
        }
        if let ReadMode::Subscribed(_) = mode
            && let Ok(_slot) = agent.reader_slots.try_acquire()
        {
            mode = ReadMode::Blocking { _slot };
        }
    }
}

/// Its answer may be older than the refresh's, and is not used. Safe to cancel.
async fn until_ended<T>(query: &mut Option<BoxFuture<'_, T>>) {
    OptionFuture::from(query.as_mut()).await;
    *query = None;
}

/// Waits for a reason to read. A read that is not urgent also waits for a background permit.
async fn notified<'a>(
    agent: &'a Agent,
    subscription: &IndexSubscription,
    unsettled: bool,
) -> Option<SemaphorePermit<'a>> {
    let routine = async {
        tokio::select! {
            () = subscription.perhaps_changed() => {}
            () = sleep(if unsettled { RECHECK } else { jitter(BACKSTOP) }) => {}
        }
        agent.background.acquire().await.ok()
    };
    tokio::select! {
        () = subscription.changed() => None,
        permit = routine => permit,
    }
}

fn has_failing(found: &Data) -> bool {
    matches!(found, Data::Services(all) if all.values().any(|one| one.status != Health::Passing))
}
