//! Keeps a store in step with the API server: list, then watch from the list's version.
//!
//! The store only moves forward: every list is consistent, and ends the watch before it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::{Api, Event, Events, Scope};
use super::mirror::{Health, State, Store};
use super::objects::Object;
use crate::catalog::pace::{Backoff, jitter};
use crate::catalog::publisher::Failure;

/// A watch does not notice that etcd was restored to before its version.
const RELIST: Duration = Duration::from_secs(600);
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

pub struct Follower<T> {
    pub api: Arc<Api>,
    pub scope: Scope,
    pub store: Arc<Store<T>>,
    pub state: watch::Sender<State>,
    pub asked: watch::Receiver<u64>,
}

impl<T: Object> Follower<T> {
    pub async fn run(self) {
        let (mut asked, mut backoff) = (self.asked.clone(), Backoff::new());
        loop {
            let answered = *asked.borrow_and_update();
            let began = Instant::now();
            let outcome = match self.list(answered).await {
                Ok((events, version)) => tokio::select! {
                    outcome = self.follow(events, version) => outcome,
                    Ok(()) = asked.changed() => Ok(()),
                    () = sleep(jitter(RELIST)) => Ok(()),
                },
                Err(failure) => Err(failure),
            };
            let was_current = self.state.borrow().health == Health::Current;
            if was_current && began.elapsed() > SHORTEST_WATCH {
                backoff = Backoff::new();
            }
            let Err(failure) = outcome else { continue };
            let is_outage = matches!(failure, Failure::Catalog(_));
            let state = State { health: Health::Failed(failure), answered };
            self.state.send_if_modified(|known| std::mem::replace(known, state) != *known);
            if is_outage {
                self.api.start_afresh().await;
            }
            tokio::select! {
                () = sleep(backoff.next()) => {}
                Ok(()) = asked.changed() => {}
            }
        }
    }

    /// A list counts once its watch is open, or a role without `watch` would seem to come and go.
    async fn list(&self, answered: u64) -> Result<(Events, String), Failure> {
        let (objects, version) = self.api.list(&self.scope).await?;
        let events = self.api.watch::<T>(&self.scope, &version).await?;
        self.store.replace(objects);
        self.state.send_replace(State { health: Health::Current, answered });
        Ok((events, version))
    }

    /// Goes from one watch to the next, until the version has expired.
    async fn follow(&self, mut events: Events, mut version: String) -> Result<(), Failure> {
        let mut opened = Instant::now();
        loop {
            let has_changed = match events.next(&mut version).await? {
                Some(Event::Put(object)) => self.store.put(object),
                Some(Event::Deleted(object)) => {
                    self.store.remove(&object);
                    true
                }
                Some(Event::Bookmark) => false,
                Some(Event::Expired) => {
                    tracing::debug!(resource = T::RESOURCE, "the watch has expired; listing again");
                    sleep_until(opened + jitter(SHORTEST_WATCH) / 4).await;
                    return Ok(());
                }
                None => {
                    sleep_until(opened + SHORTEST_WATCH).await;
                    opened = Instant::now();
                    events = self.api.watch::<T>(&self.scope, &version).await?;
                    false
                }
            };
            self.state.send_if_modified(|_| has_changed);
        }
    }
}
