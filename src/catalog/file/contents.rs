//! The definitions of all files joined into one catalog, and its answers to queries.
//!
//! Nothing wins by order: what is defined twice is an error that names both places.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::definitions::{Definitions, Node, Service};
use super::fields::{Checked, twice};
use crate::task::{
    self, Data, Health, Instance, Labels, Query, Selector, StringMap, Subject, by_key,
};

/// Consul's own default.
const DEFAULT_DATACENTER: &str = "dc1";

#[derive(Default)]
pub struct Contents {
    /// By their key in `var.services`.
    instances: BTreeMap<String, Arc<Instance>>,
    kv: BTreeMap<String, String>,
    /// By their key in `var.nodes`.
    nodes: BTreeMap<String, Arc<task::Node>>,
}

impl Contents {
    pub fn join<'a>(files: impl Iterator<Item = &'a Definitions> + Clone) -> Checked<Self> {
        let nodes = Nodes::index(files.clone().flat_map(|file| &file.nodes))?;
        let mut contents = Self::default();

        let (mut places, mut instances) = (HashMap::new(), Vec::new());
        for service in files.clone().flat_map(|file| &file.services) {
            let instance = nodes.place(service)?;
            if let Some(first) =
                places.insert(instance.key_parts().map(String::from), &service.span)
            {
                let key = instance.key();
                let error = twice(&format!("the instance {key:?}"), first, &service.span);
                return Err(error.help("give each its own `id` or `node`"));
            }
            instances.push(Arc::new(instance));
        }
        contents.instances = by_key(instances);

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

    pub fn answer(&self, query: &Query) -> Data {
        let instances = self.instances.iter().filter(|(_, instance)| is_in_scope(instance, query));
        match &query.subject {
            // The configuration allows no filter on this catalog.
            Subject::Services { select, filter: _ } => {
                let names = match select {
                    Selector::Names(names) => lowercase(names),
                    Selector::Regexp(_) => HashSet::new(),
                };
                let wanted = instances.filter(|(_, instance)| {
                    instance.status == Health::Passing
                        && match select {
                            Selector::Names(_) => {
                                names.contains(&instance.name.to_ascii_lowercase())
                            }
                            Selector::Regexp(pattern) => pattern.is_match(&instance.name),
                        }
                });
                Data::Services(by_key(wanted.map(|(_, one)| one.clone())))
            }
            Subject::CatalogServices { regexp, node_meta } => {
                let mut services = BTreeMap::<String, BTreeSet<String>>::new();
                for (_, instance) in instances {
                    if regexp.is_match(&instance.name) && has_all(&instance.node_meta, node_meta) {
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
                let counted =
                    instances.filter(|(_, it)| !aside.contains(&it.name.to_ascii_lowercase()));
                // A slip in a name's letter case must not cost a machine that is in use.
                let used = BTreeSet::from_iter(counted.map(|(_, it)| it.node.to_lowercase()));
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

impl From<&Node> for task::Node {
    fn from(node: &Node) -> Self {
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
struct Nodes<'a>(HashMap<&'a str, BTreeMap<Option<&'a str>, &'a Node>>);

impl<'a> Nodes<'a> {
    fn index(nodes: impl Iterator<Item = &'a Node>) -> Checked<Self> {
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
    fn place(&self, service: &Service) -> Checked<Instance> {
        let node = self.find(service)?;
        let datacenter = service.datacenter.as_deref().or_else(|| node?.datacenter.as_deref());
        let mut instance = service.instance.clone();
        instance.node_datacenter = datacenter.unwrap_or(DEFAULT_DATACENTER).to_owned();
        if let Some(node) = node {
            instance.node_id = node.id.clone();
            instance.node_address = node.address.clone();
            instance.node_meta = node.meta.clone().into();
            instance.node_tagged_addresses = node.tagged_addresses.clone().into();
            if instance.address.is_empty() {
                instance.address = node.address.clone();
            }
        }
        Ok(instance)
    }

    fn find(&self, service: &Service) -> Checked<Option<&'a Node>> {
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
