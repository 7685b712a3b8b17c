//! A query in, a stream of whole snapshots out. Nothing here knows of tasks or Terraform.
//!
//! Unknown is not empty: when a catalog cannot answer, its watches keep their last good snapshot
//! and say that it is stale. A watch never goes back to an older answer than one it has given.
//!
//! A kind of catalog is a variant of `Source`: a future that serves one query through a
//! `Publisher`, and is dropped when the query's last watch is. It delivers instances of any health.

mod backoff;
mod consul;
mod file;
mod hosts;
#[cfg(feature = "kubernetes")]
mod kubernetes;
#[cfg(test)]
mod model;
mod nomad;
mod outages;
mod publisher;
mod rate_limiter;
mod saved;
mod watch;
mod weak_cache;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::consul::ConsulCatalog;
use self::file::FileCatalog;
#[cfg(test)]
pub use self::model::ModelCatalog;
use self::nomad::NomadCatalog;
use self::outages::Outages;
use self::publisher::{Publisher, ReadFailure};
pub use self::saved::Saved;
use self::watch::Readers;
pub use self::watch::Watch;
use crate::config::CatalogConfig;
use crate::task::{Data, Query, Snapshot, Stale};

/// Every configured catalog.
#[derive(Clone)]
pub struct Catalogs {
    by_name: Arc<BTreeMap<String, Catalog>>,
    readers: Readers,
    /// The readers that add resolved host names to the answers of `readers`.
    resolvers: Readers,
}

struct Catalog {
    source: Source,
    location: Option<u32>,
    outages: Arc<Outages>,
}

#[derive(Clone)]
enum Source {
    Consul(ConsulCatalog),
    File(FileCatalog),
    #[cfg(feature = "kubernetes")]
    Kubernetes(kubernetes::Kubernetes),
    #[cfg(test)]
    Model(Arc<ModelCatalog>),
    Nomad(NomadCatalog),
    Saved(Arc<Saved>),
}

/// What is known of a query.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// The last good answer; `None` until there has been one.
    pub snapshot: Option<Arc<Snapshot>>,
    pub stale: Option<Stale>,
}

/// Says which catalog failed, why, and what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("catalog {catalog:?}: {}", .failure.reason())]
pub struct CatalogError {
    catalog: String,
    failure: ReadFailure,
}

impl Catalogs {
    /// Makes no request, so an absent server is no error here.
    pub fn new(configs: &BTreeMap<String, CatalogConfig>) -> Result<Self, CatalogError> {
        Self::open(configs, true)
    }

    /// For a command that reads and exits. Consul would count its blocking queries against the
    /// machine's connections for a minute after that.
    pub fn for_single_reads(
        configs: &BTreeMap<String, CatalogConfig>,
    ) -> Result<Self, CatalogError> {
        Self::open(configs, false)
    }

    fn open(
        configs: &BTreeMap<String, CatalogConfig>,
        follows: bool,
    ) -> Result<Self, CatalogError> {
        let mut by_name = BTreeMap::new();
        for (name, config) in configs {
            let source = Source::new(config, follows)
                .map_err(|reason| CatalogError::new(name, ReadFailure::Catalog(reason)))?;
            let (location, outages) = (Some(config.location()), Outages::new(name));
            by_name.insert(name.clone(), Catalog { source, location, outages });
        }
        Ok(Self::of(by_name))
    }

    /// Catalogs of these names that answer from `saved` alone.
    pub fn saved<'a>(names: impl Iterator<Item = &'a String>, saved: Saved) -> Self {
        Self::all_from(names, Source::Saved(Arc::new(saved)))
    }

    #[cfg(test)]
    pub fn model<'a>(names: impl Iterator<Item = &'a String>, model: Arc<ModelCatalog>) -> Self {
        Self::all_from(names, Source::Model(model))
    }

    fn all_from<'a>(names: impl Iterator<Item = &'a String>, source: Source) -> Self {
        let catalog = |name: &str| Catalog {
            source: source.clone(),
            location: None,
            outages: Outages::new(name),
        };
        let by_name = names.map(|name| (name.clone(), catalog(name))).collect();
        Self::of(by_name)
    }

    fn of(by_name: BTreeMap<String, Catalog>) -> Self {
        let (readers, resolvers) = Default::default();
        Self { by_name: Arc::new(by_name), readers, resolvers }
    }

    /// Starts to read in the background, unless an equal query is being watched already.
    pub fn watch(&self, query: &Query) -> Watch {
        let catalog = self.by_name.get(&query.catalog);
        let outages = catalog.map_or_else(|| Outages::new(&query.catalog), |c| c.outages.clone());
        self.readers.watch(query, outages, |publisher| {
            let source = catalog.map(|catalog| catalog.source.clone());
            let (catalogs, query) = (self.clone(), query.clone());
            async move {
                match source {
                    Some(source) => source.serve(catalogs, query, publisher).await,
                    None => publisher.refuse("it is not configured").await,
                }
            }
        })
    }

    /// Why the answer to a query for nodes may lack the node of this name, or with `None` any node,
    /// although it exists. Only Consul leaves out what may not be read without saying so.
    pub async fn why_node_may_be_hidden(
        &self,
        query: &Query,
        node: Option<&str>,
    ) -> Result<Option<String>, CatalogError> {
        let Some(consul) = self.consul(query) else { return Ok(None) };
        let reason = consul.why_node_may_be_hidden(query, node).await;
        reason.map_err(|failure| CatalogError::new(&query.catalog, failure))
    }

    /// A short digest of where the query's catalog is. `None` for a saved one.
    pub fn location(&self, query: &Query) -> Option<u32> {
        self.by_name.get(&query.catalog)?.location
    }

    /// Whether the catalog leaves out what may not be read, without saying so.
    pub fn can_hide(&self, query: &Query) -> bool {
        self.consul(query).is_some()
    }

    /// Fails unless the catalog would show these entries in its answer to `query`, if it had them.
    pub async fn confirm_gone(&self, query: &Query, entries: &Data) -> Result<(), CatalogError> {
        let Some(consul) = self.consul(query) else { return Ok(()) };
        let confirmed = consul.confirm_gone(query, entries).await;
        confirmed.map_err(|failure| CatalogError::new(&query.catalog, failure))
    }

    fn consul(&self, query: &Query) -> Option<&ConsulCatalog> {
        match &self.by_name.get(&query.catalog)?.source {
            Source::Consul(consul) => Some(consul),
            _ => None,
        }
    }

    /// As `watch`, and each snapshot says what its instances' host names resolve to.
    pub fn watch_with_hosts(&self, query: &Query) -> Watch {
        let watch = self.watch(query);
        match self.by_name.get(&query.catalog) {
            // A saved catalog is read far from the name servers that the real run has.
            None | Some(Catalog { source: Source::Saved(_), .. }) => watch,
            Some(Catalog { outages, .. }) => {
                self.resolvers.watch(query, outages.clone(), |it| hosts::serve(watch, it))
            }
        }
    }
}

impl Source {
    fn new(config: &CatalogConfig, follows: bool) -> Result<Self, String> {
        match config {
            CatalogConfig::Consul(config) => ConsulCatalog::new(config, follows).map(Self::Consul),
            CatalogConfig::File { path } => FileCatalog::new(path.clone()).map(Self::File),
            #[cfg(feature = "kubernetes")]
            CatalogConfig::Kubernetes(config) => {
                Ok(Self::Kubernetes(kubernetes::Kubernetes::new(config)))
            }
            #[cfg(not(feature = "kubernetes"))]
            CatalogConfig::Kubernetes(_) => {
                Err("this tfsync was built without the feature `kubernetes`".to_owned())
            }
            CatalogConfig::Nomad(config) => NomadCatalog::new(config).map(Self::Nomad),
        }
    }

    /// `catalogs` lets a source build one query from others.
    async fn serve(self, catalogs: Catalogs, query: Query, publisher: Publisher) {
        match self {
            Self::Consul(consul) => consul.serve(catalogs, query, publisher).await,
            Self::File(files) => files.serve(query, publisher).await,
            #[cfg(feature = "kubernetes")]
            Self::Kubernetes(cluster) => cluster.serve(query, publisher).await,
            #[cfg(test)]
            Self::Model(model) => model.serve(query, publisher).await,
            Self::Nomad(nomad) => nomad.serve(query, publisher).await,
            Self::Saved(saved) => saved.serve(query, publisher).await,
        }
    }
}

impl CatalogError {
    fn new(catalog: &str, failure: ReadFailure) -> Self {
        Self { catalog: catalog.to_owned(), failure }
    }

    /// Whether the whole catalog is lost, as against refusing this query.
    pub fn is_outage(&self) -> bool {
        matches!(self.failure, ReadFailure::Catalog(_))
    }
}
