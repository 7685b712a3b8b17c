//! Serves a query for several services from one watch for each name. For a regexp the names come
//! from a watch on the list of services, so health changes arrive as they do for fixed names.
//!
//! A service that cannot be read keeps its last instances and makes the whole stale, while the
//! others go on. One that can never be read, because no URL can name it, is a gap in the answer.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::topic::{UNPRINTABLE, unaskable};
use crate::catalog::publisher::{Publisher, ReadFailure};
use crate::catalog::rate_limiter::RateLimiter;
use crate::catalog::{Catalogs, Observation, Watch};
use crate::task::{
    Continuity, Data, InstanceView, Query, Selector, Skipped, Snapshot, StringMap, Subject,
    filters_by_health,
};

struct Join {
    catalogs: Catalogs,
    query: Query,
    filter: Option<String>,
    list: Option<Watch>,
    /// Each has a part or a gap.
    names: Vec<String>,
    parts: BTreeMap<String, Watch>,
    gaps: Vec<Skipped>,
    /// The names that Consul has refused as unprintable.
    refused: BTreeSet<String>,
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
    let mut limiter = RateLimiter::new();
    loop {
        let read = publisher.begin();
        let refreshed = if read.is_refresh() { join.refresh().await } else { Ok(()) };
        join.give_up_refused();
        let list = join.follow_list();
        let all = Vec::from_iter(list.into_iter().chain(join.parts.values().map(Watch::current)));
        let snapshot = join.assemble(&all, publisher.snapshot().is_some());
        let failure =
            ReadFailure::of_parts(refreshed, all.iter().find_map(|part| part.stale.as_ref()));
        if snapshot.is_some() || failure.is_some() {
            publisher.report(read, snapshot, failure);
        }
        tokio::select! {
            () = publisher.refresh_wanted() => {}
            () = async { limiter.acquire().await; join.changed().await } => {}
        }
    }
}

impl Join {
    fn new(catalogs: Catalogs, query: Query, select: Selector, filter: Option<String>) -> Self {
        let (names, parts, gaps, refused, changes) = Default::default();
        let mut join =
            Self { catalogs, query, filter, list: None, names, parts, gaps, refused, changes };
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
        let Query { catalog, datacenter, namespace, view, .. } = &self.query;
        let has_instances = matches!(subject, Subject::Services { .. });
        self.catalogs.watch(&Query {
            datacenter: datacenter.clone(),
            namespace: namespace.clone(),
            view: if has_instances {
                InstanceView { for_each: None, ..view.clone() }
            } else {
                InstanceView::default()
            },
            ..Query::new(catalog, subject)
        })
    }

    fn select<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        let mut old = std::mem::take(&mut self.parts);
        (self.names, self.gaps) = (names.cloned().collect(), Vec::new());
        self.refused.retain(|name| self.names.contains(name));
        for name in &self.names {
            let refusal = self.refused.contains(name).then_some(UNPRINTABLE);
            if let Some(reason) = refusal.or_else(|| unaskable(name)) {
                let namespace = self.query.namespace.as_deref().unwrap_or_default();
                self.gaps.push(Skipped::service(name, namespace, "name", reason));
                continue;
            }
            let part = old.remove(name).unwrap_or_else(|| {
                let select = Selector::Names(vec![name.clone()]);
                self.watch(Subject::Services { select, filter: self.filter.clone() })
            });
            self.parts.insert(name.clone(), part);
        }
        self.changes = self.list.iter().chain(self.parts.values()).cloned().map(change).collect();
    }

    /// Makes a gap of each part whose name Consul has refused.
    fn give_up_refused(&mut self) {
        let is_refused =
            |part: &Watch| part.current().stale.is_some_and(|it| it.reason == UNPRINTABLE);
        let known = self.refused.len();
        let parts = self.parts.iter().filter(|(name, part)| !name.is_ascii() && is_refused(part));
        self.refused.extend(parts.map(|(name, _)| name.clone()));
        if self.refused.len() > known {
            self.select(self.names.clone().iter());
        }
    }

    /// Makes the parts agree with the list, and returns the observation that they agree with.
    fn follow_list(&mut self) -> Option<Observation> {
        let list = self.list.as_ref()?.current();
        if let Some(Data::CatalogServices(names)) = list.snapshot.as_ref().map(|s| s.data())
            && !names.keys().eq(&self.names)
        {
            self.select(names.keys());
        }
        Some(list)
    }

    async fn refresh(&mut self) -> Result<(), ReadFailure> {
        if let Some(list) = &self.list {
            list.try_refresh().await?;
        }
        self.follow_list();
        let reads = join_all(self.parts.values().map(Watch::try_refresh)).await;
        let mut failures = reads.into_iter().filter_map(Result::err);
        failures.find(|failure| failure.reason() != UNPRINTABLE).map_or(Ok(()), Err)
    }

    /// Gives no data until everything has answered. Once there has been a whole answer, a new
    /// service that cannot be read stays out, as it was, rather than hold up the others.
    fn assemble(&self, all: &[Observation], begun: bool) -> Option<Snapshot> {
        if !all.iter().all(|part| part.snapshot.is_some() || (begun && part.stale.is_some())) {
            return None;
        }
        let joined = Snapshot::of_services(&Vec::from_iter(
            all.iter().filter_map(|it| it.snapshot.as_deref()),
        ));
        let each = all.iter().filter_map(|part| Some(part.snapshot.as_ref()?.continuity()));
        Some(
            joined
                .with_continuity(each.fold(Continuity::default(), Continuity::join))
                .with_gaps(self.gaps.clone())
                .filtered_by_health(filters_by_health(self.filter.as_deref())),
        )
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
