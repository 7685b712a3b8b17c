//! The instances of Services: the addresses at which each takes traffic.
//!
//! An id is `SERVICE:ADDRESS`, and a Service has an address once. Neither a Service's name nor a
//! namespace holds a dot or a colon, and only an IP address has a node, so keys are distinct.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::objects::{Metadata, Node, Object, Port, Service, Slice};
use super::selection::Selection;
use crate::task::{Addresses, Data, Instance, Objects, Skipped, Snapshot, StringMap};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

const NO_TARGET: &str =
    "it has ready endpoints, and none of them has its port; check the Service's `targetPort`";

/// The error says why the whole answer would look emptier than it is.
pub fn all(selection: &Selection, options: &Objects) -> Result<Snapshot, String> {
    check_port(selection, options)?;
    let mut slices: HashMap<_, Vec<&Slice>> = HashMap::new();
    // As kube-proxy does, this leaves out slices of host names, for which no meaning is defined.
    for slice in selection.slices.iter().filter(|slice| slice.address_type != "FQDN") {
        slices.entry((&*slice.metadata.namespace, slice.subject())).or_default().push(slice);
    }
    let port_name = options.port_name.as_deref();
    let (mut instances, mut gaps) = (BTreeMap::new(), Vec::new());
    for service in selection.services.iter().filter(|it| it.spec.r#type != "ExternalName") {
        let slices = slices.get(&(&*service.metadata.namespace, service.subject()));
        let slices = slices.map(Vec::as_slice).unwrap_or_default();
        let found = match options.addresses {
            Addresses::Pods => pods(service, slices, port_name),
            Addresses::NodePorts => node_ports(service, slices, &selection.nodes, port_name),
            Addresses::LoadBalancers => load_balancers(service, port_name),
        };
        let has_pods = slices.iter().flat_map(|it| &it.endpoints).any(|it| it.takes_traffic());
        let has_port = choose(&service.spec.ports, port_name).is_some();
        let follows_pods = match options.addresses {
            Addresses::Pods => true,
            Addresses::NodePorts => service.spec.external_traffic_policy == "Local",
            Addresses::LoadBalancers => false,
        };
        // Besides a slip, this is the moment between an edit of the ports and that of the slices.
        if found.is_empty()
            && (follows_pods && has_pods && has_port)
            && pods(service, slices, port_name).is_empty()
        {
            let Metadata { name, namespace, .. } = &service.metadata;
            gaps.push(Skipped::service(name, namespace, "targetPort", NO_TARGET));
        }
        let mut seen = HashSet::new();
        let distinct = found.into_iter().filter(|instance| seen.insert(instance.address.clone()));
        instances.extend(distinct.map(|instance| (instance.key(), Arc::new(instance))));
    }
    Ok(Snapshot::new(Data::Services(instances)).with_gaps(gaps))
}

/// Refuses a port that none of the Services has. That is a slip or a renaming, not an empty service.
fn check_port(selection: &Selection, options: &Objects) -> Result<(), String> {
    let (name, needs_node_port) =
        (options.port_name.as_deref(), options.addresses == Addresses::NodePorts);
    let has_it = |service: &Arc<Service>| {
        choose(&service.spec.ports, name)
            .is_some_and(|it| !needs_node_port || it.node_port.is_some())
    };
    let first = selection.services.iter().find(|service| !service.spec.ports.is_empty());
    let Some(service) = first.filter(|_| !selection.services.iter().any(has_it)) else {
        return Ok(());
    };
    let kind = if needs_node_port { "node port" } else { "port" };
    let named = name.map(|name| format!(" named {name:?}")).unwrap_or_default();
    Err(format!(
        "the Service {:?} has no {kind}{named}; add it, or change the task's `port_name` or `addresses`",
        service.metadata.name
    ))
}

fn pods(service: &Service, slices: &[&Slice], port_name: Option<&str>) -> Vec<Instance> {
    let mut found = Vec::new();
    for slice in slices {
        let Some(port) = pod_port(service, slice, port_name) else { continue };
        for endpoint in slice.endpoints.iter().filter(|endpoint| endpoint.takes_traffic()) {
            let pod =
                if endpoint.target_ref.kind == "Pod" { &*endpoint.target_ref.name } else { "" };
            let place = [("pod", pod), ("zone", &endpoint.zone)].into_iter();
            let place = place.filter(|it| !it.1.is_empty()).map(|it| (it.0.into(), it.1.into()));
            let place = StringMap::from_iter(place);
            found.extend(endpoint.addresses.iter().map(|address| Instance {
                node: endpoint.node_name.clone(),
                node_meta: place.clone().into(),
                ..instance(service, address, port)
            }));
        }
    }
    found
}

/// `None` if the slice's pods lack the port, and 0 if there are no ports to speak of.
fn pod_port(service: &Service, slice: &Slice, name: Option<&str>) -> Option<i64> {
    let declared = &service.spec.ports;
    let port = match (name, declared.first()) {
        (Some(_), _) => choose(&slice.ports, name)?,
        (None, None) => return Some(slice.ports.first().and_then(|it| it.port).unwrap_or(0)),
        // Slices list ports in an order of their own, so "first" is the Service's first. One that
        // is written by hand may not use the Service's names at all.
        (None, Some(first)) => choose(&slice.ports, Some(&first.name)).or_else(|| {
            slice.ports.first().filter(|port| choose(declared, Some(&port.name)).is_none())
        })?,
    };
    Some(port.port.unwrap_or(0))
}

fn node_ports(
    service: &Service,
    slices: &[&Slice],
    nodes: &[Arc<Node>],
    port_name: Option<&str>,
) -> Vec<Instance> {
    let port = choose(&service.spec.ports, port_name).and_then(|port| port.node_port);
    let Some(port) = port else { return Vec::new() };
    let hosts =
        HashSet::<_>::from_iter(pods(service, slices, port_name).into_iter().map(|it| it.node));
    let forwards = |node: &Node| {
        node.is_ready()
            && node.metadata.labels.get(EXCLUDED).is_none()
            && (service.spec.external_traffic_policy != "Local"
                || hosts.contains(&node.metadata.name))
    };
    let on_node = |node: &Arc<Node>| {
        let address = node.address()?;
        Some(Instance {
            node: node.metadata.name.clone(),
            node_id: node.metadata.uid.clone(),
            node_address: address.to_owned(),
            node_tagged_addresses: node.tagged_addresses(),
            node_meta: node.metadata.labels.clone(),
            ..instance(service, address, port)
        })
    };
    nodes.iter().filter(|node| forwards(node)).filter_map(on_node).collect()
}

fn load_balancers(service: &Service, port_name: Option<&str>) -> Vec<Instance> {
    let port = choose(&service.spec.ports, port_name).and_then(|port| port.port);
    let ingress = service.status.load_balancer.ingress.iter();
    let addresses = ingress.filter_map(|it| it.ip.as_ref().or(it.hostname.as_ref()));
    addresses.filter_map(|address| Some(instance(service, address, port?))).collect()
}

fn choose<'a>(ports: &'a [Port], name: Option<&str>) -> Option<&'a Port> {
    ports.iter().find(|port| name.is_none_or(|name| port.name == name))
}

fn instance(service: &Service, address: &str, port: i64) -> Instance {
    let metadata = &service.metadata;
    Instance {
        id: format!("{}:{address}", metadata.name),
        name: metadata.name.clone(),
        address: address.to_owned(),
        port,
        meta: metadata.labels.clone(),
        namespace: metadata.namespace.clone(),
        ..Instance::default()
    }
}
