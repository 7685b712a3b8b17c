//! Reads the services of one namespace, or of `*`, and tells what is gone from what is hidden.
//!
//! Nomad refuses a namespace that the token may not read if it is asked for by name. Under `*` it
//! leaves it out and answers 200, so a namespace that vanishes from there is asked for by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::client::{Client, Error, Reply};
use crate::catalog::publisher::Failure;
use crate::task::{Instance, Selector, Skipped, StringMap};

const ALL: &str = "*";
const LIST: &[&str] = &["services"];
/// Under constant churn each list is outdated by the time its services are read. The last stands.
const REREADS: usize = 2;

/// By namespace and name.
#[derive(Default, PartialEq, Eq)]
pub struct Listing(BTreeMap<(String, String), Service>);

#[derive(Default, PartialEq, Eq)]
pub struct Service {
    pub tags: Vec<String>,
    /// `None` if nobody wants them.
    instances: Option<Vec<Arc<Instance>>>,
    /// It was listed once, and the token may no longer read its namespace.
    hidden: bool,
}

pub struct Lister<'a> {
    client: &'a Client,
    namespace: &'a str,
    /// The last good listing.
    last: Option<Arc<Listing>>,
    /// Its index, unless a read has failed since: the cluster may then be another one.
    index: Option<u64>,
}

/// Nomad's list of names, without instances.
pub type List = Result<Reply<Vec<ListedNamespace>>, Error>;

impl Listing {
    /// The selected services with their names, unless one of them is hidden.
    pub fn select(&self, selector: &Selector) -> Result<Vec<(&str, &Service)>, Failure> {
        let selected = self.0.iter().filter(|((_, name), _)| selects(selector, name));
        selected
            .map(|((namespace, name), service)| match service.hidden {
                true => Err(Error::Denied { namespace: namespace.clone() }.into()),
                false => Ok((name.as_str(), service)),
            })
            .collect()
    }

    /// The selected services whose instances cannot be read.
    pub fn gaps(&self, selector: &Selector) -> Vec<Skipped> {
        let reason = "Nomad cannot be asked for a name that has a slash, or is empty, `.` or `..`; \
                      rename it";
        let odd = self.0.keys().filter(|(_, name)| !is_askable(name) && selects(selector, name));
        odd.map(|(namespace, name)| Skipped::service(name, namespace, "name", reason)).collect()
    }

    fn extend(&mut self, list: Vec<ListedNamespace>) {
        for ListedNamespace { namespace, services } in list {
            for ListedService { service_name, tags } in services {
                let mut tags = tags.unwrap_or_default();
                tags.sort();
                let service = Service { tags, ..Service::default() };
                self.0.insert((namespace.clone(), service_name), service);
            }
        }
    }

    fn namespaces(&self) -> BTreeSet<String> {
        self.0.keys().map(|(namespace, _)| namespace.clone()).collect()
    }
}

impl Service {
    pub fn instances(&self) -> &[Arc<Instance>] {
        self.instances.as_deref().unwrap_or_default()
    }
}

impl<'a> Lister<'a> {
    pub fn new(client: &'a Client, namespace: &'a str) -> Self {
        Self { client, namespace, last: None, index: None }
    }

    /// Gives the list once something may have changed. Safe to cancel.
    pub async fn wait(&self) -> List {
        match self.index {
            Some(index) => self.client.read_after(LIST, self.namespace, index).await,
            None => self.client.read(LIST, self.namespace).await,
        }
    }

    /// Makes a listing from what `wait` has `heard`, or else from a fresh list.
    pub async fn read(
        &mut self,
        mut heard: Option<List>,
        wanted: &[Arc<Selector>],
    ) -> Result<Arc<Listing>, Failure> {
        let mut known = self.index.take();
        let mut rereads = 0;
        loop {
            let list = match heard.take() {
                Some(list) => list?,
                None => self.client.read(LIST, self.namespace).await?,
            };
            let index = list.index;
            let mut listing = self.confirm(list).await?;
            self.fill(&mut listing, wanted, index, known.take() == Some(index)).await?;
            // A listed service without instances has gone since, and its successor may be unlisted.
            let outdated = listing.0.values().any(|it| it.instances.as_deref() == Some(&[]));
            if !outdated || rereads == REREADS {
                self.index = Some(index);
                return Ok(self.last.insert(Arc::new(listing)).clone());
            }
            rereads += 1;
        }
    }

    /// Gives a listing from which nothing is missing merely because it is hidden or misspelled.
    async fn confirm(&self, list: Reply<Vec<ListedNamespace>>) -> Result<Listing, Failure> {
        // Nomad sets no index when it answers `*` for a token that may read no namespace at all.
        if list.index == 0 {
            return Err(Error::Denied { namespace: self.namespace.to_owned() }.into());
        }
        let mut listing = Listing::default();
        listing.extend(list.body);
        match (&self.last, self.namespace) {
            (Some(last), ALL) => {
                for namespace in last.namespaces().difference(&listing.namespaces()) {
                    match self.client.read(LIST, namespace).await {
                        Ok(reply) => listing.extend(reply.body),
                        Err(Error::Denied { .. }) => {
                            let hidden = || Service { hidden: true, ..Service::default() };
                            let keys = last.0.keys().filter(|(within, _)| within == namespace);
                            listing.0.extend(keys.map(|key| (key.clone(), hidden())));
                        }
                        Err(error) => return Err(error.into()),
                    }
                }
            }
            (None, name) if name != ALL && listing.0.is_empty() => self.require(name).await?,
            _ => {}
        }
        Ok(listing)
    }

    /// Nomad lists a namespace that does not exist as an empty one.
    async fn require(&self, namespace: &str) -> Result<(), Failure> {
        match self.client.read::<IgnoredAny>(&["namespace", namespace], namespace).await {
            // A workload's identity may read services without being allowed to ask this.
            Ok(_) | Err(Error::Denied { .. }) => Ok(()),
            Err(Error::NotFound(_)) => Err(Failure::Query(format!(
                "Nomad has no namespace {namespace:?}; create it, or correct the name"
            ))),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads the wanted services' instances, except those that are known and `unchanged`.
    async fn fill(
        &self,
        listing: &mut Listing,
        wanted: &[Arc<Selector>],
        index: u64,
        unchanged: bool,
    ) -> Result<(), Failure> {
        let known = self.last.as_ref().filter(|_| unchanged);
        let due = listing.0.iter_mut().filter(|((_, name), service)| {
            !service.hidden
                && is_askable(name)
                && wanted.iter().any(|selector| selects(selector, name))
        });
        let reads = due.map(|(key, service)| async move {
            let known = known.and_then(|known| known.0.get(key)?.instances.clone());
            service.instances = Some(match known {
                Some(instances) => instances,
                None => self.instances(&key.0, &key.1, index).await?,
            });
            Ok::<(), Failure>(())
        });
        try_join_all(reads.collect::<Vec<_>>()).await.map(drop)
    }

    async fn instances(
        &self,
        namespace: &str,
        name: &str,
        listed_at: u64,
    ) -> Result<Vec<Arc<Instance>>, Failure> {
        let reply = self.client.read::<Vec<Registration>>(&["service", name], namespace).await?;
        if reply.index < listed_at {
            return Err(Failure::Catalog("Nomad's index went back between two reads".into()));
        }
        Ok(reply.body.into_iter().map(|registration| Arc::new(registration.into())).collect())
    }
}

/// Nomad checks a job's names before it fills in their variables, so any text can be registered.
fn is_askable(name: &str) -> bool {
    !name.contains('/') && !matches!(name, "" | "." | "..")
}

fn selects(selector: &Selector, name: &str) -> bool {
    match selector {
        Selector::Names(names) => names.iter().any(|wanted| wanted == name),
        Selector::Regexp(regexp) => regexp.is_match(name),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListedNamespace {
    namespace: String,
    services: Vec<ListedService>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedService {
    service_name: String,
    tags: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Registration {
    #[serde(rename = "ID")]
    id: String,
    service_name: String,
    namespace: String,
    #[serde(rename = "NodeID")]
    node_id: String,
    datacenter: String,
    #[serde(rename = "JobID")]
    job_id: String,
    #[serde(rename = "AllocID")]
    alloc_id: String,
    tags: Option<Vec<String>>,
    address: String,
    port: i64,
}

impl From<Registration> for Instance {
    /// Nomad's servers know nothing of checks, so whatever is registered is passing.
    fn from(registration: Registration) -> Self {
        let mut tags = registration.tags.unwrap_or_default();
        tags.sort();
        let meta = [("alloc_id", registration.alloc_id), ("job_id", registration.job_id)];
        Self {
            id: registration.id,
            name: registration.service_name,
            address: registration.address,
            port: registration.port,
            meta: StringMap::from(meta.map(|(key, value)| (key.to_owned(), value))).into(),
            tags,
            namespace: registration.namespace,
            node: registration.node_id.clone(),
            node_id: registration.node_id,
            node_datacenter: registration.datacenter,
            ..Self::default()
        }
    }
}
