//! Keeps a store in step with the API server: list, then watch from the list's version.
//!
//! The store only moves forward: every list is consistent, and ends the watch before it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::{Events, KubeApi, ListScope, WatchEvent};
use super::mirror::{MirrorState, ObjectStore, SyncState};
use super::objects::Object;
use crate::catalog::backoff::{ReadBackoff, jitter};
use crate::catalog::publisher::ReadFailure;

/// A watch does not notice that etcd was restored to before its version.
const RELIST: Duration = Duration::from_secs(600);
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

pub struct Reflector<T> {
    pub api: Arc<KubeApi>,
    pub scope: ListScope,
    pub store: Arc<ObjectStore<T>>,
    pub state: watch::Sender<MirrorState>,
    pub asked: watch::Receiver<u64>,
}

impl<T: Object> Reflector<T> {
    pub async fn run(self) {
        let (mut asked, mut backoff) = (self.asked.clone(), ReadBackoff::new());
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
            let was_current = self.state.borrow().sync_state == SyncState::Current;
            if was_current && began.elapsed() > SHORTEST_WATCH {
                backoff = ReadBackoff::new();
            }
            let Err(failure) = outcome else { continue };
            let is_outage = matches!(failure, ReadFailure::Catalog(_));
            let state = MirrorState { sync_state: SyncState::Failed(failure), answered };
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
    async fn list(&self, answered: u64) -> Result<(Events, String), ReadFailure> {
        let (objects, version) = self.api.list(&self.scope).await?;
        let events = self.api.watch::<T>(&self.scope, &version).await?;
        self.store.replace(objects);
        self.state.send_replace(MirrorState { sync_state: SyncState::Current, answered });
        Ok((events, version))
    }

    /// Goes from one watch to the next, until the version has expired.
    async fn follow(&self, mut events: Events, mut version: String) -> Result<(), ReadFailure> {
        let mut opened = Instant::now();
        loop {
            let has_changed = match events.next(&mut version).await? {
                Some(WatchEvent::Put(object)) => self.store.put(object),
                Some(WatchEvent::Deleted(object)) => {
                    self.store.remove(&object);
                    true
                }
                Some(WatchEvent::Bookmark) => false,
                Some(WatchEvent::Expired) => {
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
