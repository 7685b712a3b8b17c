//! Reads the services of one namespace, or of `*`, and tells what is gone from what is hidden.
//!
//! Nomad refuses a namespace that the token may not read if it is asked for by name. Under `*` it
//! leaves it out and answers 200, so a namespace that vanishes from there is asked for by name.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::client::{NomadClient, NomadError, NomadReply};
use crate::catalog::publisher::ReadFailure;
use crate::task::{Continuity, Instance, Selector, Skipped, StringMap};

/// The key of an instance's `meta` that names its allocation.
pub const ALLOCATION_ID: &str = "alloc_id";

const ALL: &str = "*";
const LIST: &[&str] = &["services"];
/// Bounds the repeats, since under constant churn each list is outdated before its services are read.
const REREADS: usize = 2;

#[derive(Default)]
pub struct NamespaceListing {
    /// By name and then namespace.
    services: BTreeMap<(String, String), NomadService>,
    pub continuity: Continuity,
}

/// A later index alone is no news.
impl PartialEq for NamespaceListing {
    fn eq(&self, other: &Self) -> bool {
        (&self.services, self.continuity.broke_at) == (&other.services, other.continuity.broke_at)
    }
}

#[derive(Default, PartialEq, Eq)]
pub struct NomadService {
    pub tags: Vec<String>,
    /// `None` if nobody wants them.
    instances: Option<Vec<Arc<Instance>>>,
    /// It was listed once, and the token may no longer read its namespace.
    hidden: bool,
}

pub struct Lister<'a> {
    client: &'a NomadClient,
    namespace: &'a str,
    /// The last good listing.
    last: Option<Arc<NamespaceListing>>,
    /// The index of `last`, unless a read has failed since: the cluster may then be another one.
    index: Option<u64>,
}

/// Nomad's list of names, without instances.
pub type List = Result<NomadReply<Vec<ListedNamespace>>, NomadError>;

impl NamespaceListing {
    /// The selected services with their names, unless one of them is hidden.
    pub fn select(&self, selector: &Selector) -> Result<Vec<(&str, &NomadService)>, ReadFailure> {
        self.selected(selector)
            .into_iter()
            .map(|((name, namespace), service)| match service.hidden {
                true => Err(NomadError::Denied { namespace: namespace.clone() }.into()),
                false => Ok((name.as_str(), service)),
            })
            .collect()
    }

    /// The selected services whose instances cannot be read.
    pub fn gaps(&self, selector: &Selector) -> Vec<Skipped> {
        let reason = "Nomad cannot be asked for a name that has a slash, or is empty, `.` or `..`; \
                      rename it";
        let odd = self.selected(selector).into_iter().filter(|((name, _), _)| !is_askable(name));
        odd.map(|((name, namespace), _)| Skipped::service(name, namespace, "name", reason))
            .collect()
    }

    /// Names are found without a scan, since each of thousands of queries asks after each change.
    fn selected(&self, selector: &Selector) -> Vec<(&(String, String), &NomadService)> {
        match selector {
            Selector::Names(names) => {
                let mut found = Vec::new();
                for name in BTreeSet::from_iter(names) {
                    let onwards = self.services.range((name.clone(), String::new())..);
                    found.extend(onwards.take_while(|(key, _)| key.0 == *name));
                }
                found
            }
            Selector::Regexp(regexp) => {
                self.services.iter().filter(|((name, _), _)| regexp.is_match(name)).collect()
            }
        }
    }

    fn extend(&mut self, list: Vec<ListedNamespace>) {
        for ListedNamespace { namespace, services } in list {
            for ListedService { service_name, tags } in services {
                let mut tags = tags.unwrap_or_default();
                tags.sort();
                let service = NomadService { tags, ..NomadService::default() };
                self.services.insert((service_name, namespace.clone()), service);
            }
        }
    }

    fn namespaces(&self) -> BTreeSet<String> {
        self.services.keys().map(|(_, namespace)| namespace.clone()).collect()
    }
}

impl NomadService {
    pub fn instances(&self) -> &[Arc<Instance>] {
        self.instances.as_deref().unwrap_or_default()
    }
}

impl<'a> Lister<'a> {
    pub fn new(client: &'a NomadClient, namespace: &'a str) -> Self {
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
    ) -> Result<Arc<NamespaceListing>, ReadFailure> {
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
            let outdated = listing.services.values().any(|it| it.instances.as_deref() == Some(&[]));
            if !outdated || rereads == REREADS {
                self.index = Some(index);
                let before = self.last.as_ref().map(|last| last.continuity).unwrap_or_default();
                listing.continuity = before.then(index, Timestamp::now());
                return Ok(self.last.insert(Arc::new(listing)).clone());
            }
            rereads += 1;
        }
    }

    /// Gives a listing from which nothing is missing merely because it is hidden or misspelled.
    async fn confirm(
        &self,
        list: NomadReply<Vec<ListedNamespace>>,
    ) -> Result<NamespaceListing, ReadFailure> {
        // Nomad sets no index when it answers `*` for a token that may read no namespace at all.
        if list.index == 0 {
            return Err(NomadError::Denied { namespace: self.namespace.to_owned() }.into());
        }
        let mut listing = NamespaceListing::default();
        listing.extend(list.body);
        match (&self.last, self.namespace) {
            (Some(last), ALL) => {
                for namespace in last.namespaces().difference(&listing.namespaces()) {
                    match self.client.read(LIST, namespace).await {
                        Ok(reply) => listing.extend(reply.body),
                        Err(NomadError::Denied { .. }) => {
                            let hidden =
                                || NomadService { hidden: true, ..NomadService::default() };
                            let keys =
                                last.services.keys().filter(|(_, within)| within == namespace);
                            listing.services.extend(keys.map(|key| (key.clone(), hidden())));
                        }
                        Err(error) => return Err(error.into()),
                    }
                }
            }
            (None, name) if name != ALL && listing.services.is_empty() => {
                self.require(name).await?
            }
            _ => {}
        }
        Ok(listing)
    }

    /// Nomad lists a namespace that does not exist as an empty one.
    async fn require(&self, namespace: &str) -> Result<(), ReadFailure> {
        match self.client.read::<IgnoredAny>(&["namespace", namespace], namespace).await {
            // A workload's identity may read services without being allowed to ask this.
            Ok(_) | Err(NomadError::Denied { .. }) => Ok(()),
            Err(NomadError::NotFound(_)) => Err(ReadFailure::Query(format!(
                "Nomad has no namespace {namespace:?}; create it, or correct the name"
            ))),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads the wanted services' instances, except those that are known and `unchanged`.
    async fn fill(
        &self,
        listing: &mut NamespaceListing,
        wanted: &[Arc<Selector>],
        index: u64,
        unchanged: bool,
    ) -> Result<(), ReadFailure> {
        let known = self.last.as_ref().filter(|_| unchanged);
        let selected = wanted.iter().flat_map(|selector| listing.selected(selector));
        let mut keys = HashSet::new();
        for (key, _) in selected {
            if !keys.contains(key) {
                keys.insert(key.clone());
            }
        }
        let due = listing
            .services
            .iter_mut()
            .filter(|(key, service)| !service.hidden && is_askable(&key.0) && keys.contains(*key));
        let reads = due.map(|(key, service)| async move {
            let known = known.and_then(|known| known.services.get(key)?.instances.clone());
            service.instances = Some(match known {
                Some(instances) => instances,
                None => self.instances(&key.1, &key.0, index).await?,
            });
            Ok::<(), ReadFailure>(())
        });
        try_join_all(reads.collect::<Vec<_>>()).await.map(drop)
    }

    async fn instances(
        &self,
        namespace: &str,
        name: &str,
        listed_at: u64,
    ) -> Result<Vec<Arc<Instance>>, ReadFailure> {
        let reply =
            self.client.read::<Vec<ServiceRegistration>>(&["service", name], namespace).await?;
        if reply.index < listed_at {
            return Err(ReadFailure::Catalog("Nomad's index went back between two reads".into()));
        }
        Ok(reply.body.into_iter().map(|registration| Arc::new(registration.into())).collect())
    }
}

/// Nomad checks a job's names before it fills in their variables, so any text can be registered.
fn is_askable(name: &str) -> bool {
    !name.contains('/') && !matches!(name, "" | "." | "..")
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
struct ServiceRegistration {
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

impl From<ServiceRegistration> for Instance {
    /// Nomad's servers know nothing of checks, so the status is left for `checks` to set.
    fn from(registration: ServiceRegistration) -> Self {
        let mut tags = registration.tags.unwrap_or_default();
        tags.sort();
        let meta = [(ALLOCATION_ID, registration.alloc_id), ("job_id", registration.job_id)];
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_selects_its_service_in_each_namespace_and_no_other() {
        let services = ["web", "web-2", "a/b"].map(|name| json!({ "ServiceName": name }));
        let list = ["bank", "shop"].map(|name| json!({ "Namespace": name, "Services": services }));
        let mut listing = NamespaceListing::default();
        listing.extend(serde_json::from_value(json!(list)).unwrap());
        let names =
            |selector| Vec::from_iter(listing.select(&selector).unwrap().iter().map(|it| it.0));
        let named = |names: &[&str]| Selector::Names(names.iter().map(|it| (*it).into()).collect());
        assert_eq!(names(named(&["web", "web", "we"])), ["web", "web"]);
        assert_eq!(names(Selector::Regexp("-2$".parse().unwrap())), ["web-2", "web-2"]);
        let gaps = listing.gaps(&named(&["web", "a/b"]));
        let gaps = Vec::from_iter(gaps.iter().map(|gap| (&*gap.service, &*gap.namespace)));
        assert_eq!(gaps, [("a/b", "bank"), ("a/b", "shop")]);
    }
}
