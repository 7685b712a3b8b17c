//! From the objects that a query has selected to its answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::instances;
use super::objects::{self, Metadata};
use super::selection::{SelectedObjects, namespace};
use crate::task::{Data, Node, Query, Snapshot, Subject};

pub fn to(query: &Query, selection: &SelectedObjects) -> Result<Snapshot, String> {
    Ok(Snapshot::new(match &query.subject {
        Subject::Services { .. } => return instances::all(selection, &query.objects, &query.view),
        Subject::CatalogServices { .. } => {
            let names = selection.services.iter().map(|service| service.metadata.name.clone());
            Data::CatalogServices(names.map(|name| (name, Vec::new())).collect())
        }
        Subject::Kv { path, recurse } => Data::Kv(keys(query, selection, |key| {
            if *recurse { key.starts_with(path) } else { key == path }
        })),
        Subject::Nodes { node_meta, .. } => {
            let nodes = selection.nodes.iter().filter(|node| {
                node_meta.iter().all(|(key, value)| node.metadata.labels.get(key) == Some(value))
            });
            Data::Nodes(nodes.map(|it| node(it)).map(|node| (node.key(), Arc::new(node))).collect())
        }
        Subject::Occupied { .. } => {
            Data::Occupied(selection.pods.iter().filter_map(|pod| pod.occupies.clone()).collect())
        }
    }))
}

fn keys(
    query: &Query,
    selection: &SelectedObjects,
    wanted: impl Fn(&str) -> bool,
) -> BTreeMap<String, Vec<u8>> {
    let is_everywhere = namespace(query).is_none();
    let mut keys = BTreeMap::new();
    for config_map in &selection.config_maps {
        let Metadata { namespace, name, .. } = &config_map.metadata;
        let folder = if is_everywhere { format!("{namespace}/{name}") } else { name.clone() };
        let entries = config_map.entries().map(|(key, value)| (format!("{folder}/{key}"), value));
        keys.extend(entries.filter(|(key, _)| wanted(key)).map(|(key, value)| (key, value.into())));
    }
    keys
}

fn node(node: &objects::KubeNode) -> Node {
    Node {
        id: node.metadata.uid.clone(),
        name: node.metadata.name.clone(),
        address: node.address().unwrap_or_default().to_owned(),
        datacenter: String::new(),
        meta: node.metadata.labels.clone(),
        tagged_addresses: node.tagged_addresses(),
        provider_id: node.spec.provider_id.clone(),
    }
}
