//! Serves a query for several services from one watch for each name. For a regexp the names come
//! from a watch on the list of services, so health changes arrive as they do for fixed names.
//!
//! A service that cannot be read keeps its last instances and makes the whole stale, while the
//! others go on.

use std::collections::BTreeMap;

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::topic::{self, Instances};
use crate::catalog::pace::Pace;
use crate::catalog::publisher::{Failure, Publisher};
use crate::catalog::{Catalogs, Observation, Watch};
use crate::task::{Data, Query, Selector, StringMap, Subject};

struct Join {
    catalogs: Catalogs,
    query: Query,
    filter: Option<String>,
    list: Option<Watch>,
    parts: BTreeMap<String, Watch>,
    /// One for each watch; it gives the watch back when that has changed.
    changes: FuturesUnordered<BoxFuture<'static, Watch>>,
}

pub async fn serve(
    catalogs: Catalogs,
    query: Query,
    select: Selector,
    filter: Option<String>,
    mut publisher: Publisher,
) {
    let mut join = Join::new(catalogs, query, select, filter);
    let mut pace = Pace::new();
    loop {
        let read = publisher.begin();
        let refreshed = if read.is_refresh() { join.refresh().await } else { Ok(()) };
        let list = join.follow_list();
        let (data, failure) = join.assemble(list, publisher.snapshot().is_some());
        let failure = match refreshed {
            Err(Failure::Query(reason)) => Some(Failure::Part(reason)),
            Err(lost) => Some(lost),
            Ok(()) => failure,
        };
        if data.is_some() || failure.is_some() {
            publisher.report(read, data, failure);
        }
        tokio::select! {
            () = publisher.refresh_wanted() => {}
            () = async { pace.turn().await; join.changed().await } => {}
        }
    }
}

impl Join {
    fn new(catalogs: Catalogs, query: Query, select: Selector, filter: Option<String>) -> Self {
        let (parts, changes) = Default::default();
        let mut join = Self { catalogs, query, filter, list: None, parts, changes };
        match select {
            Selector::Names(names) => join.select(names.iter()),
            Selector::Regexp(regexp) => {
                let node_meta = StringMap::new();
                join.list = Some(join.watch(Subject::CatalogServices { regexp, node_meta }));
                join.select([].iter());
            }
        }
        join
    }

    fn watch(&self, subject: Subject) -> Watch {
        let Query { catalog, datacenter, namespace, .. } = &self.query;
        self.catalogs.watch(&Query {
            datacenter: datacenter.clone(),
            namespace: namespace.clone(),
            ..Query::new(catalog, subject)
        })
    }

    fn select<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        let mut old = std::mem::take(&mut self.parts);
        for name in names {
            let part = old.remove(name).unwrap_or_else(|| {
                let select = Selector::Names(vec![name.clone()]);
                self.watch(Subject::Services { select, filter: self.filter.clone() })
            });
            self.parts.insert(name.clone(), part);
        }
        self.changes = self.list.iter().chain(self.parts.values()).cloned().map(change).collect();
    }

    /// Makes the parts agree with the list, and returns the observation that they agree with.
    fn follow_list(&mut self) -> Option<Observation> {
        let list = self.list.as_ref()?.current();
        if let Some(Data::CatalogServices(names)) = list.snapshot.as_ref().map(|s| s.data())
            && !names.keys().eq(self.parts.keys())
        {
            self.select(names.keys());
        }
        Some(list)
    }

    async fn refresh(&mut self) -> Result<(), Failure> {
        if let Some(list) = &self.list {
            list.try_refresh().await?;
        }
        self.follow_list();
        try_join_all(self.parts.values().map(Watch::try_refresh)).await.map(drop)
    }

    /// Gives no data until everything has answered. Once there has been a whole answer, a new
    /// service that cannot be read stays out, as it was, rather than hold up the others.
    fn assemble(&self, list: Option<Observation>, begun: bool) -> (Option<Data>, Option<Failure>) {
        let all: Vec<_> = list.into_iter().chain(self.parts.values().map(Watch::current)).collect();
        let stale = all.iter().find_map(|part| part.stale.as_ref());
        let failure = stale.map(|stale| Failure::Part(stale.reason.clone()));
        if !all.iter().all(|part| part.snapshot.is_some() || (begun && part.stale.is_some())) {
            return (None, failure);
        }
        let mut joined = Instances::new();
        for snapshot in all.iter().filter_map(|part| part.snapshot.as_ref()) {
            let Data::Services(instances) = snapshot.data() else { continue };
            for (key, instance) in instances {
                if let Err(error) = topic::add(&mut joined, key.clone(), instance.clone()) {
                    return (None, Some(error.into()));
                }
            }
        }
        (Some(Data::Services(joined)), failure)
    }

    /// Waits for a change, and takes with it all others that have happened. Safe to cancel.
    async fn changed(&mut self) {
        let Some(first) = self.changes.next().await else {
            return std::future::pending().await;
        };
        let mut changed = vec![first];
        // Tokio's budget would end this after a hundred, and thousands can change at once.
        while let Some(Some(watch)) = tokio::task::unconstrained(self.changes.next()).now_or_never()
        {
            changed.push(watch);
        }
        self.changes.extend(changed.into_iter().map(change));
    }
}

fn change(mut watch: Watch) -> BoxFuture<'static, Watch> {
    Box::pin(async move {
        watch.changed().await;
        watch
    })
}
