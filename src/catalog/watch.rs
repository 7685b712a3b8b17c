//! The subscribers' side of a query: one reader for each distinct query, for as long as it has a watch.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::outages::Outages;
use super::publisher::{Channels, Publisher, ReadFailure};
use super::{CatalogError, Observation};
use crate::task::Query;

/// The longest that a refresh can take. Sources normally time out sooner, with a better reason.
const REFRESH_LIMIT: Duration = Duration::from_secs(60);

/// A subscription to one query. Reading stops when the last watch of a query is dropped.
#[derive(Clone)]
pub struct Watch {
    reader: Arc<Reader>,
    observed: watch::Receiver<Observation>,
}

/// The readers that are running.
#[derive(Clone, Default)]
pub(super) struct Readers(Arc<Mutex<HashMap<Arc<Query>, Weak<Reader>>>>);

struct Reader {
    query: Arc<Query>,
    channels: Arc<Channels>,
    task: AbortHandle,
    readers: Readers,
}

impl Watch {
    pub fn current(&self) -> Observation {
        self.observed.borrow().clone()
    }

    /// Waits until the observation differs from when this last returned. Safe to cancel.
    pub async fn changed(&mut self) {
        self.observed.changed().await.expect("a watch keeps its own sender alive");
    }

    /// Reads consistently, and returns once `current` is at least as new as the catalog was at the
    /// call. It fails within seconds if the catalog cannot answer.
    pub async fn refresh(&self) -> Result<(), CatalogError> {
        self.try_refresh()
            .await
            .map_err(|failure| CatalogError::new(&self.reader.query.catalog, failure))
    }

    /// As `refresh`, but the error does not name the catalog.
    pub(super) async fn try_refresh(&self) -> Result<(), ReadFailure> {
        tokio::time::timeout(REFRESH_LIMIT, self.reader.channels.refresh()).await.unwrap_or_else(
            |_| Err(ReadFailure::Catalog(format!("no answer within {REFRESH_LIMIT:?}"))),
        )
    }
}

impl Readers {
    /// Joins the reader of `query`, which `serve` makes if there is none.
    pub(super) fn watch<F: Future<Output = ()> + Send + 'static>(
        &self,
        query: &Query,
        outages: Arc<Outages>,
        serve: impl FnOnce(Publisher) -> F,
    ) -> Watch {
        let mut readers = self.lock();
        let reader = readers.get(query).and_then(Weak::upgrade).unwrap_or_else(|| {
            let query = Arc::new(query.clone());
            let channels = Arc::new(Channels::default());
            let task =
                tokio::spawn(serve(Publisher::new(channels.clone(), outages, query.view.clone())));
            let reader = Arc::new(Reader {
                query: query.clone(),
                channels,
                task: task.abort_handle(),
                readers: self.clone(),
            });
            readers.insert(query, Arc::downgrade(&reader));
            reader
        });
        Watch { observed: reader.channels.subscribe(), reader }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Arc<Query>, Weak<Reader>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.task.abort();
        let mut readers = self.readers.lock();
        // A successor may have taken the entry already.
        if readers.get(&self.query).is_some_and(|reader| reader.strong_count() == 0) {
            readers.remove(&self.query);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;
    use crate::catalog::publisher::ReadFailure;
    use crate::task::{Data, Subject};

    fn query() -> Query {
        let subject = Subject::Kv { path: "k".into(), recurse: false };
        Query::new("c", subject)
    }

    fn data(value: &str) -> Data {
        Data::Kv([("k".into(), value.into())].into())
    }

    fn pair(readers: &Readers) -> (Watch, Publisher) {
        let mut taken = None;
        let watch = readers.watch(&query(), Outages::new("c"), |publisher| {
            taken = Some(publisher);
            async {}
        });
        (watch, taken.unwrap())
    }

    #[tokio::test]
    async fn equal_queries_share_a_reader_that_stops_with_the_last_watch() {
        let readers = Readers::default();
        let (alive, stopped) = oneshot::channel::<()>();
        let first = readers.watch(&query(), Outages::new("c"), |_| async move {
            let _alive = alive;
            std::future::pending().await
        });
        let second = readers.watch(&query(), Outages::new("c"), |_| async {});
        assert!(Arc::ptr_eq(&first.reader, &second.reader));
        drop((first, second));
        assert!(stopped.await.is_err());
        assert!(readers.lock().is_empty());
    }

    #[tokio::test]
    async fn an_unchanged_answer_wakes_nobody() {
        let (mut watch, mut publisher) = pair(&Readers::default());
        for (value, wakes) in [("a", true), ("a", false), ("b", true)] {
            let read = publisher.begin();
            publisher.publish(read, data(value));
            assert_eq!(watch.changed().now_or_never().is_some(), wakes);
        }
    }

    #[tokio::test]
    async fn a_late_watch_is_told_of_the_answer_that_is_there() {
        let readers = Readers::default();
        let (_first, mut publisher) = pair(&readers);
        let read = publisher.begin();
        publisher.publish(read, data("a"));
        let mut late = readers.watch(&query(), Outages::new("c"), |_| async {});
        assert!(late.changed().now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_failure_keeps_the_snapshot_and_the_time_it_began() {
        let (watch, mut publisher) = pair(&Readers::default());
        let read = publisher.begin();
        publisher.publish(read, data("a"));
        publisher.fail(read, ReadFailure::Catalog("down".into()));
        let since = watch.current().stale.unwrap().since;
        publisher.fail(read, ReadFailure::Catalog("no leader".into()));
        let Observation { snapshot, stale } = watch.current();
        assert_eq!(snapshot.unwrap().data(), &data("a"));
        assert_eq!(stale.map(|s| (s.since, s.reason)), Some((since, "no leader".into())));
        publisher.publish(read, data("a"));
        assert!(watch.current().stale.is_none());
    }

    #[tokio::test]
    async fn a_refresh_is_answered_only_by_a_read_that_began_after_it() {
        let (watch, mut publisher) = pair(&Readers::default());
        let early = publisher.begin();
        let mut refresh = Box::pin(watch.refresh());
        assert!((&mut refresh).now_or_never().is_none());
        publisher.publish(early, data("old"));
        assert!((&mut refresh).now_or_never().is_none());

        publisher.refresh_wanted().await;
        let late = publisher.begin();
        assert!(late.is_refresh() && !early.is_refresh());
        publisher.fail(late, ReadFailure::Query("denied".into()));
        assert_eq!(refresh.await.unwrap_err().to_string(), "catalog \"c\": denied");
        assert!(publisher.refresh_wanted().now_or_never().is_none());
    }
}
