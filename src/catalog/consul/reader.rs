//! Follows one topic: by blocking queries if there is a slot for them, else when a lookout rings.
//! Every read but a blocking one is consistent, and they happen one after the other.

use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::sleep;

use super::ConsulCatalog;
use super::agent::Agent;
use super::confirm::Inquiry;
use super::lookout::Subscription;
use super::topic::Topic;
use crate::catalog::pace::{Backoff, Pace, jitter};
use crate::catalog::publisher::Publisher;
use crate::consul::Scope;
use crate::task::{Data, Health};

/// A lookout misses a check that fails and recovers between two of its reads. A reader that saw
/// the failure would keep it, so it looks again this long after anything new.
const ECHO: Duration = Duration::from_secs(1);
/// For what no lookout shows, such as a passing check's output that a filter asks about.
const BACKSTOP: Duration = Duration::from_secs(600);

/// How a reader learns of changes.
enum Post<'a> {
    Blocking { _slot: SemaphorePermit<'a> },
    Waiting(Subscription),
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
    let inquiry = Inquiry { agent, scope: &scope, topic: &topic };
    let link = agent.link();
    let mut post = match agent.reader_slots.try_acquire() {
        Ok(_slot) => Post::Blocking { _slot },
        Err(_) => Post::Waiting(catalog.lookouts.subscribe(agent, &scope, &topic).await),
    };
    let (mut pace, mut backoff, mut next) = (Pace::new(), Backoff::new(), Next::Start);
    loop {
        let due = async {
            match (next, &post) {
                (Next::Start, _) | (Next::Follow { .. }, Post::Blocking { .. }) => Ok(None),
                (Next::Follow { unsettled, .. }, Post::Waiting(subscription)) => tokio::select! {
                    permit = rung(agent, subscription, unsettled) => Ok(permit),
                    failure = link.lost() => Err(failure),
                },
                (Next::Retry(pause), _) => {
                    link.retry_after(pause).await;
                    Ok(agent.background.acquire().await.ok())
                }
            }
        };
        let due = tokio::select! {
            biased;
            () = publisher.refresh_wanted() => Ok(None),
            due = async { pace.turn().await; due.await } => due,
        };

        let read = publisher.begin();
        let after = match (next, &post) {
            (Next::Follow { index, .. }, Post::Blocking { .. }) if !read.is_refresh() => {
                Some(index)
            }
            _ => None,
        };
        let snapshot = publisher.snapshot();
        let previous = snapshot.as_deref().map(|snapshot| snapshot.data());
        let outcome = match due {
            Ok(_permit) => tokio::select! {
                outcome = Box::pin(inquiry.answer(after, previous)) => outcome,
                failure = link.lost() => Err(failure),
                () = publisher.refresh_wanted(), if after.is_some() => continue,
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
                let ailing = is_ailing(&answer.found);
                let data = topic.deliver(answer.found, previous);
                let unsettled = previous.map_or(ailing, |previous| *previous != data);
                next = Next::Follow { index: answer.index, unsettled };
                backoff = Backoff::new();
                publisher.publish(read, data);
            }
            Err(failure) => {
                next = Next::Retry(backoff.next());
                publisher.fail(read, failure);
            }
        }
        if let Post::Waiting(_) = post
            && let Ok(_slot) = agent.reader_slots.try_acquire()
        {
            post = Post::Blocking { _slot };
        }
    }
}

/// Waits for a reason to read. If it is no urgent one, waits for a turn too, and returns that.
async fn rung<'a>(
    agent: &'a Agent,
    subscription: &Subscription,
    unsettled: bool,
) -> Option<SemaphorePermit<'a>> {
    let routine = async {
        tokio::select! {
            () = subscription.perhaps_changed() => {}
            () = sleep(if unsettled { ECHO } else { jitter(BACKSTOP) }) => {}
        }
        agent.background.acquire().await.ok()
    };
    tokio::select! {
        () = subscription.changed() => None,
        permit = routine => permit,
    }
}

fn is_ailing(found: &Data) -> bool {
    matches!(found, Data::Services(all) if all.values().any(|one| one.status != Health::Passing))
}
