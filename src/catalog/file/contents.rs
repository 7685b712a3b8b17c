//! The definitions of all files joined into one catalog, and its answers to queries.
//!
//! Nothing wins by order: what is defined twice is an error that names both places.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::definitions::{DEFAULT_DATACENTER, FileDefinitions, NodeDefinition, ServiceDefinition};
use super::fields::{Checked, twice};
use super::services::ServiceIndex;
use crate::task::{self, Data, Instance, Labels, Query, Selector, StringMap, Subject, by_key};

#[derive(Default)]
pub struct Contents {
    /// One more than that of the contents which these replaced.
    generation: u64,
    has_files: bool,
    services: ServiceIndex,
    kv: BTreeMap<String, String>,
    /// The nodes, by their key in `var.nodes`.
    nodes: BTreeMap<String, Arc<task::Node>>,
}

impl Contents {
    /// Makes the contents that replace `self`.
    pub fn join<'a>(
        &self,
        files: impl Iterator<Item = &'a FileDefinitions> + Clone,
    ) -> Checked<Self> {
        let nodes = NodeDefinitions::index(files.clone().flat_map(|file| &file.nodes))?;
        let has_files = files.clone().next().is_some();
        let mut contents = Self { generation: self.generation + 1, has_files, ..Self::default() };

        let services = files.clone().flat_map(|file| &file.services);
        let instances = services.clone().map(|service| nodes.place(service));
        let instances = instances.collect::<Checked<Vec<_>>>()?;
        let mut places = HashMap::with_capacity(instances.len());
        for (instance, service) in instances.iter().zip(services) {
            if let Some(first) = places.insert(instance.key_parts(), &service.span) {
                let key = instance.key();
                let error = twice(&format!("the instance {key:?}"), first, &service.span);
                return Err(error.help("give each its own `id` or `node`"));
            }
        }
        contents.services = ServiceIndex::new(instances, &self.services);

        let (mut places, mut nodes) = (HashMap::new(), Vec::new());
        for defined in files.clone().flat_map(|file| &file.nodes) {
            let node = task::Node::from(defined);
            if let Some(first) = places.insert(node.key_parts().map(String::from), &defined.span) {
                return Err(twice(&format!("the node {:?}", node.key()), first, &defined.span));
            }
            nodes.push(Arc::new(node));
        }
        contents.nodes = by_key(nodes);

        let mut places = HashMap::new();
        for pair in files.flat_map(|file| &file.pairs) {
            if let Some(first) = places.insert(&pair.key, &pair.span) {
                return Err(twice(&format!("the key {:?}", pair.key), first, &pair.span));
            }
            contents.kv.insert(pair.key.clone(), pair.value.clone());
        }
        Ok(contents)
    }

    pub fn has_files(&self) -> bool {
        self.has_files
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether the answer to `query` may differ from the one that an earlier `generation` gave.
    /// This spares a regular expression from being tried on every name after each change.
    pub fn may_differ_from(&self, generation: u64, query: &Query) -> bool {
        match &query.subject {
            Subject::Services { select: Selector::Regexp(regexp), .. }
            | Subject::CatalogServices { regexp, .. }
                if self.generation == generation + 1 =>
            {
                self.services.has_changed(regexp)
            }
            _ => self.generation != generation,
        }
    }

    pub fn answer(&self, query: &Query) -> Data {
        let in_scope = |instance: &&Arc<Instance>| is_in_scope(instance, query);
        match &query.subject {
            // The configuration allows no filter on this catalog.
            Subject::Services { select: Selector::Names(names), filter: _ } => {
                Data::Services(by_key(self.services.named(names).filter(in_scope).cloned()))
            }
            Subject::Services { select: Selector::Regexp(regexp), filter: _ } => {
                Data::Services(by_key(self.services.matching(regexp).filter(in_scope).cloned()))
            }
            Subject::CatalogServices { regexp, node_meta } => {
                let mut services = BTreeMap::<String, BTreeSet<String>>::new();
                for instance in self.services.matching(regexp).filter(in_scope) {
                    if has_all(&instance.node_meta, node_meta) {
                        services
                            .entry(instance.name.clone())
                            .or_default()
                            .extend(instance.tags.clone());
                    }
                }
                let listed = services.into_iter().map(|(name, tags)| (name, Vec::from_iter(tags)));
                Data::CatalogServices(listed.collect())
            }
            Subject::Nodes { node_meta, filter: _ } => {
                let mut nodes = self.nodes.clone();
                nodes.retain(|_, node| {
                    query.datacenter.as_ref().is_none_or(|wanted| *wanted == node.datacenter)
                        && has_all(&node.meta, node_meta)
                });
                Data::Nodes(nodes)
            }
            Subject::Occupied { aside } => {
                let aside = lowercase(aside);
                let instances = self.services.all().filter(in_scope);
                let counted = instances.filter(|it| !aside.contains(&it.name.to_ascii_lowercase()));
                // A slip in a name's letter case must not cost a machine that is in use.
                let used = BTreeSet::from_iter(counted.map(|it| it.node.to_lowercase()));
                let names = self.nodes.values().map(|node| &node.name);
                Data::Occupied(
                    names.filter(|it| used.contains(&it.to_lowercase())).cloned().collect(),
                )
            }
            Subject::Kv { path, recurse } => {
                let onwards = self.kv.range(path.clone()..);
                let wanted =
                    onwards.take_while(
                        |(key, _)| if *recurse { key.starts_with(path) } else { *key == path },
                    );
                Data::Kv(wanted.map(|(key, value)| (key.clone(), value.clone().into())).collect())
            }
        }
    }
}

impl From<&NodeDefinition> for task::Node {
    fn from(node: &NodeDefinition) -> Self {
        Self {
            id: node.id.clone(),
            name: node.name.clone(),
            address: node.address.clone(),
            datacenter: node.datacenter.as_deref().unwrap_or(DEFAULT_DATACENTER).to_owned(),
            meta: node.meta.clone().into(),
            tagged_addresses: node.tagged_addresses.clone().into(),
            provider_id: node.meta.get(Self::PROVIDER_ID).cloned().unwrap_or_default(),
        }
    }
}

fn lowercase(names: &[String]) -> HashSet<String> {
    names.iter().map(|name| name.to_ascii_lowercase()).collect()
}

fn has_all(meta: &Labels, wanted: &StringMap) -> bool {
    wanted.iter().all(|(key, value)| meta.get(key) == Some(value))
}

/// Files have no home datacenter or namespace, so a query that names none sees them all.
fn is_in_scope(instance: &Instance, query: &Query) -> bool {
    let namespace = if instance.namespace.is_empty() { "default" } else { &instance.namespace };
    query.datacenter.as_ref().is_none_or(|wanted| *wanted == instance.node_datacenter)
        && query.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
}

/// By name and datacenter, since each datacenter may have a node of the same name.
struct NodeDefinitions<'a>(HashMap<&'a str, BTreeMap<Option<&'a str>, &'a NodeDefinition>>);

impl<'a> NodeDefinitions<'a> {
    fn index(nodes: impl Iterator<Item = &'a NodeDefinition>) -> Checked<Self> {
        let mut index = Self(HashMap::new());
        for node in nodes {
            let namesakes = index.0.entry(&node.name).or_default();
            if let Some(first) = namesakes.insert(node.datacenter.as_deref(), node) {
                return Err(twice(&format!("the node {:?}", node.name), &first.span, &node.span));
            }
        }
        Ok(index)
    }

    /// The service's instance, with the attributes of its node if that is defined.
    fn place(&self, service: &ServiceDefinition) -> Checked<Arc<Instance>> {
        let Some(node) = self.find(service)? else { return Ok(service.instance.clone()) };
        let mut instance = Instance::clone(&service.instance);
        if let (None, Some(datacenter)) = (&service.datacenter, &node.datacenter) {
            instance.node_datacenter = datacenter.clone();
        }
        instance.node_id = node.id.clone();
        instance.node_address = node.address.clone();
        instance.node_meta = node.meta.clone().into();
        instance.node_tagged_addresses = node.tagged_addresses.clone().into();
        if instance.address.is_empty() {
            instance.address = node.address.clone();
        }
        Ok(Arc::new(instance))
    }

    fn find(&self, service: &ServiceDefinition) -> Checked<Option<&'a NodeDefinition>> {
        let name = service.instance.node.as_str();
        let Some(namesakes) = self.0.get(name) else { return Ok(None) };
        let exact = namesakes.get(&service.datacenter.as_deref()).or(namesakes.get(&None));
        match (exact, &service.datacenter) {
            (None, None) if namesakes.len() > 1 => {
                let message = format!("several datacenters have a node {name:?}");
                Err(service.span.error(message).help("give this service a `datacenter`"))
            }
            (None, None) => Ok(namesakes.values().next().copied()),
            _ => Ok(exact.copied()),
        }
    }
}
