//! Nomad's own service registrations as a catalog.
//!
//! Nomad has one index for all registrations, so a blocking query for each service would tell no
//! more than one for all. The queries of a namespace therefore share a `NamespaceFollower`, which reads a
//! `NamespaceListing` of what they want, and each takes its answer from that.

mod client;
mod follower;
mod listing;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::client::NomadClient;
use self::follower::NamespaceFollower;
use self::listing::NamespaceListing;
use super::publisher::{Publisher, ReadFailure};
use super::weak_cache::WeakCache;
use crate::config::NomadConfig;
use crate::task::{Data, Instance, Query, Selector, Snapshot, Subject, by_key};

#[derive(Clone)]
pub(super) struct NomadCatalog {
    client: Arc<NomadClient>,
    /// The namespace of a query that names none.
    namespace: String,
    followers: Arc<WeakCache<String, NamespaceFollower>>,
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
        Ok(Self {
            client: Arc::new(NomadClient::new(config).map_err(|error| error.to_string())?),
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
        loop {
            let read = publisher.begin();
            if read.is_refresh() {
                subscription.ask();
            }
            let listing = tokio::select! {
                listing = subscription.next() => listing,
                () = publisher.refresh_wanted(), if !read.is_refresh() => continue,
            };
            match listing.and_then(|listing| nomad_query.answer(&listing)) {
                Ok(snapshot) => publisher.report(read, Some(snapshot), None),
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

    fn answer(&self, listing: &NamespaceListing) -> Result<Snapshot, ReadFailure> {
        let gaps = self.instances_needed().map(|select| listing.gaps(&select)).unwrap_or_default();
        Ok(Snapshot::new(self.data(listing)?).with_gaps(gaps))
    }

    fn data(&self, listing: &NamespaceListing) -> Result<Data, ReadFailure> {
        let services = listing.select(&self.select)?;
        let here = |instance: &&Arc<Instance>| {
            self.datacenter.as_ref().is_none_or(|wanted| *wanted == instance.node_datacenter)
        };
        let instances = services.iter().flat_map(|(_, service)| service.instances()).filter(here);
        if !self.names_only {
            return Ok(Data::Services(by_key(instances.cloned())));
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
        Ok(Data::CatalogServices(names))
    }
}
