//! Nomad's own service registrations as a catalog.
//!
//! Nomad has one index for all registrations, so a blocking query for each service would tell no
//! more than one for all. The queries of a namespace therefore share a `NamespaceFollower`, which reads a
//! `NamespaceListing` of what they want, and each takes its answer from that. `checks` adds the
//! instances' health.

mod checks;
mod client;
mod follower;
mod listing;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::checks::{CheckProbes, CheckedInstances};
use self::client::NomadClient;
use self::follower::NamespaceFollower;
use self::listing::NamespaceListing;
use super::publisher::{Publisher, ReadFailure};
use super::rate_limiter::RateLimiter;
use super::weak_cache::WeakCache;
use crate::config::NomadConfig;
use crate::task::{Data, Instance, Query, Selector, Snapshot, Subject, by_key};

#[derive(Clone)]
pub(super) struct NomadCatalog {
    client: Arc<NomadClient>,
    /// The namespace of a query that names none.
    namespace: String,
    followers: Arc<WeakCache<String, NamespaceFollower>>,
    probes: Arc<CheckProbes>,
}

/// A query that Nomad can answer.
struct NomadQuery {
    select: Selector,
    datacenter: Option<String>,
    /// Names and tags, rather than instances.
    names_only: bool,
}

impl NomadCatalog {
    pub fn new(config: &NomadConfig) -> Result<Self, String> {
        let client = Arc::new(NomadClient::new(config).map_err(|error| error.to_string())?);
        Ok(Self {
            probes: CheckProbes::new(client.clone()),
            client,
            namespace: config.namespace.clone().unwrap_or_else(|| "default".into()),
            followers: Arc::default(),
        })
    }

    pub async fn serve(self, query: Query, mut publisher: Publisher) {
        let namespace = query.namespace.as_ref().unwrap_or(&self.namespace).clone();
        let Some(nomad_query) = NomadQuery::new(query) else {
            return publisher.refuse("Nomad cannot answer such a query").await;
        };
        let mut subscription = self.follower(namespace).subscribe(nomad_query.instances_needed());
        let (mut checked, mut limiter) = (CheckedInstances::new(self.probes), RateLimiter::new());
        // Only a listing may end a failure: the results of checks say nothing of who is registered.
        let mut current = None;
        loop {
            let read = publisher.begin();
            if read.is_refresh() {
                subscription.ask();
            }
            let known = current.clone().filter(|_| !read.is_refresh());
            let answer = async {
                let rechecked = async {
                    let listing = known?;
                    checked.changed().await;
                    limiter.acquire().await;
                    Some(listing)
                };
                let listing = tokio::select! {
                    biased;
                    listing = subscription.next() => listing?,
                    Some(listing) = rechecked => listing,
                };
                let snapshot =
                    nomad_query.answer(&listing, &mut checked, read.is_refresh()).await?;
                Ok((listing, snapshot))
            };
            // A refresh that cuts this short asks for a listing of its own, so none is lost.
            let answer = tokio::select! {
                answer = answer => answer,
                () = publisher.refresh_wanted(), if !read.is_refresh() => continue,
            };
            current = answer.as_ref().ok().map(|(listing, _)| listing.clone());
            match answer {
                Ok((listing, snapshot)) => {
                    publisher.report(read, Some(snapshot.with_continuity(listing.continuity)), None)
                }
                Err(failure) => publisher.fail(read, failure),
            }
        }
    }

    fn follower(&self, namespace: String) -> Arc<NamespaceFollower> {
        self.followers
            .get_or_start(namespace, |it| NamespaceFollower::start(self.client.clone(), it.clone()))
    }
}

impl NomadQuery {
    fn new(query: Query) -> Option<Self> {
        let (select, names_only) = match query.subject {
            Subject::Services { select, filter: None } => (select, false),
            Subject::CatalogServices { regexp, node_meta } if node_meta.is_empty() => {
                (Selector::Regexp(regexp), true)
            }
            _ => return None,
        };
        // As in a job, `*` is every datacenter.
        Some(Self { select, datacenter: query.datacenter.filter(|name| name != "*"), names_only })
    }

    /// Nomad's list has names and tags, but only an instance tells its datacenter.
    fn instances_needed(&self) -> Option<Selector> {
        (!self.names_only || self.datacenter.is_some()).then(|| self.select.clone())
    }

    async fn answer(
        &self,
        listing: &NamespaceListing,
        checked: &mut CheckedInstances,
        afresh: bool,
    ) -> Result<Snapshot, ReadFailure> {
        let gaps = self.instances_needed().map(|select| listing.gaps(&select)).unwrap_or_default();
        let services = listing.select(&self.select)?;
        let here = |instance: &&Arc<Instance>| {
            self.datacenter.as_ref().is_none_or(|wanted| *wanted == instance.node_datacenter)
        };
        let instances = services.iter().flat_map(|(_, service)| service.instances()).filter(here);
        if !self.names_only {
            checked.follow(instances.cloned().collect(), afresh);
            let (instances, unknown) = checked.answer().await;
            let data = Data::Services(by_key(instances));
            return Ok(Snapshot::new(data).with_gaps([gaps, unknown].concat()));
        }
        let tagged: Vec<(&str, &Vec<String>)> = match self.datacenter {
            Some(_) => instances.map(|instance| (instance.name.as_str(), &instance.tags)).collect(),
            None => services.iter().map(|(name, service)| (*name, &service.tags)).collect(),
        };
        let mut names = BTreeMap::<String, Vec<String>>::new();
        for (name, tags) in tagged {
            let all = names.entry(name.to_owned()).or_default();
            all.extend_from_slice(tags);
            all.sort();
            all.dedup();
        }
        Ok(Snapshot::new(Data::CatalogServices(names)).with_gaps(gaps))
    }
}
