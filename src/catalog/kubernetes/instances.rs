//! The instances of Services: the addresses at which each takes traffic, or would if healthy.
//!
//! An id is `SERVICE:ADDRESS`, and a Service has an address once. Neither a Service's name nor a
//! namespace holds a dot or a colon, and only an IP address has a node, so keys are distinct.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::objects::{KubeNode, KubeService, Metadata, Object, Port, Slice};
use super::selection::SelectedObjects;
use crate::task::{
    Addresses, Data, ExtraAttribute, Health, Instance, InstanceView, Objects, Skipped, Snapshot,
    StringMap,
};

const NO_TARGET: &str =
    "it has ready endpoints, and none of them has its port; check the Service's `targetPort`";

/// The error says why the whole answer would look emptier than it is.
pub fn all(
    selection: &SelectedObjects,
    options: &Objects,
    view: &InstanceView,
) -> Result<Snapshot, String> {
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
        let mut found = match options.addresses {
            Addresses::Pods => pods(service, slices, port_name),
            Addresses::NodePorts => node_ports(service, slices, &selection.nodes, port_name),
            Addresses::LoadBalancers => load_balancers(service, port_name),
        };
        let has_pods =
            slices.iter().flat_map(|it| &it.endpoints).any(|it| it.health() == Health::Passing);
        let has_port = choose(&service.spec.ports, port_name).is_some();
        let follows_pods = match options.addresses {
            Addresses::Pods => true,
            Addresses::NodePorts => service.spec.external_traffic_policy == "Local",
            Addresses::LoadBalancers => false,
        };
        // Either `targetPort` is wrong, or the ports were edited and the slices have yet to follow.
        if none_passes(&found)
            && (follows_pods && has_pods && has_port)
            && none_passes(&pods(service, slices, port_name))
        {
            let Metadata { name, namespace, .. } = &service.metadata;
            gaps.push(Skipped::service(name, namespace, "targetPort", NO_TARGET));
        }
        if view.has(ExtraAttribute::Annotations) {
            found
                .iter_mut()
                .for_each(|it| it.annotations = Some(service.annotations.clone().into()));
        }
        // An address can be in several slices, or pass from an old pod to a new one. Its healthiest
        // entry counts.
        found.sort_by_key(|instance| instance.status);
        let mut seen = HashSet::new();
        let distinct = found.into_iter().filter(|instance| seen.insert(instance.address.clone()));
        instances.extend(distinct.map(|instance| (instance.key(), Arc::new(instance))));
    }
    Ok(Snapshot::new(Data::Services(instances)).with_gaps(gaps))
}

/// The condition that gives an endpoint this health. Kubernetes does not say which probe failed.
fn endpoint_check(health: Health) -> Option<String> {
    match health {
        Health::Passing => None,
        Health::Warning | Health::Critical => Some("endpoint:ready".to_owned()),
        Health::Maintenance => Some("endpoint:terminating".to_owned()),
    }
}

fn none_passes(instances: &[Instance]) -> bool {
    instances.iter().all(|instance| instance.status != Health::Passing)
}

/// Refuses a port that none of the Services has. That is a slip or a renaming, not an empty service.
fn check_port(selection: &SelectedObjects, options: &Objects) -> Result<(), String> {
    let (name, needs_node_port) =
        (options.port_name.as_deref(), options.addresses == Addresses::NodePorts);
    let has_it = |service: &Arc<KubeService>| {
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

fn pods(service: &KubeService, slices: &[&Slice], port_name: Option<&str>) -> Vec<Instance> {
    let mut found = Vec::new();
    for slice in slices {
        let Some(port) = pod_port(service, slice, port_name) else { continue };
        for endpoint in &slice.endpoints {
            let pod =
                if endpoint.target_ref.kind == "Pod" { &*endpoint.target_ref.name } else { "" };
            let place = [("pod", pod), ("zone", &endpoint.zone)].into_iter();
            let place = place.filter(|it| !it.1.is_empty()).map(|it| (it.0.into(), it.1.into()));
            let place = StringMap::from_iter(place);
            found.extend(endpoint.addresses.iter().map(|address| Instance {
                status: endpoint.health(),
                failing_checks: endpoint_check(endpoint.health()).into_iter().collect(),
                node: endpoint.node_name.clone(),
                node_meta: place.clone().into(),
                ..instance(service, address, port)
            }));
        }
    }
    found
}

/// `None` if the slice's pods lack the port, and 0 if there are no ports to speak of.
fn pod_port(service: &KubeService, slice: &Slice, name: Option<&str>) -> Option<i64> {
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
    service: &KubeService,
    slices: &[&Slice],
    nodes: &[Arc<KubeNode>],
    port_name: Option<&str>,
) -> Vec<Instance> {
    let port = choose(&service.spec.ports, port_name).and_then(|port| port.node_port);
    let Some(port) = port else { return Vec::new() };
    let families = Vec::from_iter(service.spec.ip_families.iter().map(|it| Some(it.as_str())));
    let mut found = Vec::new();
    // kube-proxy serves each family on its own. A Service that names none is taken to have any.
    for family in if families.is_empty() { vec![None] } else { families } {
        let mut slices = slices.to_vec();
        slices.retain(|slice| family.is_none_or(|family| slice.address_type == family));
        let mut healthiest = HashMap::new();
        for Instance { node, status, .. } in pods(service, &slices, port_name) {
            let best = healthiest.entry(node).or_insert(status);
            *best = status.min(*best);
        }
        let on_node = |node: &Arc<KubeNode>| {
            let address = family.map_or_else(|| node.address(), |it| node.address_in(it))?;
            // Under the policy `Local` a node forwards only to its own pods, and is no instance
            // without any.
            let of_pods = match &*service.spec.external_traffic_policy {
                "Local" => *healthiest.get(&node.metadata.name)?,
                _ => Health::Passing,
            };
            Some(node_port(node, of_pods, instance(service, address, port)))
        };
        let included = nodes.iter().filter(|node| !node.is_excluded_from_load_balancers());
        found.extend(included.filter_map(on_node));
    }
    found
}

fn node_port(node: &KubeNode, of_pods: Health, instance: Instance) -> Instance {
    let of_node = node.failing_checks().map(|(health, name)| (health, name.to_owned()));
    let of_pods = endpoint_check(of_pods).map(|name| (of_pods, name));
    let mut checks = Vec::from_iter(of_pods.into_iter().chain(of_node));
    checks.sort_by_key(|(health, _)| Reverse(*health));
    Instance {
        status: checks.first().map_or(Health::Passing, |(worst, _)| *worst),
        failing_checks: checks.into_iter().map(|(_, name)| name).collect(),
        node: node.metadata.name.clone(),
        node_id: node.metadata.uid.clone(),
        node_address: instance.address.clone(),
        node_tagged_addresses: node.tagged_addresses(),
        node_meta: node.metadata.labels.clone(),
        ..instance
    }
}

fn load_balancers(service: &KubeService, port_name: Option<&str>) -> Vec<Instance> {
    let port = choose(&service.spec.ports, port_name).and_then(|port| port.port);
    let ingress = service.status.load_balancer.ingress.iter();
    let addresses = ingress.filter_map(|it| it.ip.as_ref().or(it.hostname.as_ref()));
    addresses.filter_map(|address| Some(instance(service, address, port?))).collect()
}

fn choose<'a>(ports: &'a [Port], name: Option<&str>) -> Option<&'a Port> {
    ports.iter().find(|port| name.is_none_or(|name| port.name == name))
}

fn instance(service: &KubeService, address: &str, port: i64) -> Instance {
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

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;
    use crate::catalog::kubernetes::objects::SERVICE_NAME;

    fn object<T: DeserializeOwned>(value: Value) -> Arc<T> {
        Arc::new(serde_json::from_value(value).unwrap())
    }

    #[test]
    fn endpoints_and_nodes_that_take_no_traffic_are_delivered_with_their_health() {
        use Health::{Critical, Maintenance, Passing};
        fn endpoint(address: &str, node: &str, conditions: Value) -> Value {
            json!({ "addresses": [address], "nodeName": node, "conditions": conditions })
        }
        let node = |(name, ready): (&str, &str)| {
            let addresses = json!([{ "type": "InternalIP", "address": name }]);
            let conditions = json!([{ "type": "Ready", "status": ready }]);
            let status = json!({ "addresses": addresses, "conditions": conditions });
            object(json!({ "metadata": { "name": name }, "status": status }))
        };
        let selection = SelectedObjects {
            services: vec![object(json!({
                "metadata": { "name": "web" },
                "spec": { "ports": [{ "nodePort": 30080 }], "externalTrafficPolicy": "Local" },
            }))],
            slices: vec![object(json!({
                "metadata": { "name": "web-1", "labels": { SERVICE_NAME: "web" } },
                "addressType": "IPv4",
                "ports": [{ "port": 80 }],
                "endpoints": [
                    endpoint("a", "n1", json!({ "terminating": true })),
                    endpoint("a", "n1", json!({})),
                    endpoint("b", "n2", json!({ "ready": false })),
                    endpoint("c", "n2", json!({ "ready": false, "terminating": true })),
                    endpoint("d", "n3", json!({ "ready": true })),
                ],
            }))],
            nodes: [("n1", "True"), ("n2", "True"), ("n3", "False"), ("n4", "True")]
                .map(node)
                .into(),
            ..SelectedObjects::default()
        };
        let health = |addresses| {
            let snapshot = all(
                &selection,
                &Objects { addresses, ..Objects::default() },
                &InstanceView::default(),
            )
            .unwrap();
            let Data::Services(instances) = snapshot.data() else { unreachable!() };
            Vec::from_iter(instances.values().map(|one| (one.status, one.failing_checks.join(" "))))
        };
        let [passing, unready, terminating, node_down] = [
            (Passing, ""),
            (Critical, "endpoint:ready"),
            (Maintenance, "endpoint:terminating"),
            (Critical, "node:Ready"),
        ]
        .map(|(status, checks)| (status, checks.to_owned()));
        let pods = [passing.clone(), unready.clone(), terminating, passing.clone()];
        assert_eq!(health(Addresses::Pods), pods);
        assert_eq!(health(Addresses::NodePorts), [passing, unready, node_down]);
    }

    #[test]
    fn a_node_port_has_each_family_of_its_service_where_a_node_and_its_pods_do() {
        let node = |(name, addresses, taint): (&str, &[(&str, &str)], &str)| {
            let addresses = addresses.iter().map(|it| json!({ "type": it.0, "address": it.1 }));
            let conditions = json!([{ "type": "Ready", "status": "True" }]);
            object(json!({
                "metadata": { "name": name },
                "spec": { "taints": [{ "key": taint }] },
                "status": { "addresses": Value::from_iter(addresses), "conditions": conditions },
            }))
        };
        let (lan, wan) = ("InternalIP", "ExternalIP");
        let nodes: [(_, &[_], _); 3] = [
            ("n1", &[(wan, "::a"), (lan, "::1"), (lan, "10.0.0.1")], "dedicated"),
            ("n2", &[(lan, "10.0.0.2"), (wan, "::2")], "dedicated"),
            ("n3", &[(lan, "10.0.0.3")], "ToBeDeletedByClusterAutoscaler"),
        ];
        let found = |families: &[&str], policy: &str| {
            let ports = json!([{ "nodePort": 30080 }]);
            let spec =
                json!({ "ports": ports, "ipFamilies": families, "externalTrafficPolicy": policy });
            let service = object(json!({ "metadata": { "name": "web" }, "spec": spec }));
            let slice = object(json!({
                "metadata": { "name": "web-1" }, "addressType": "IPv6", "ports": [{ "port": 80 }],
                "endpoints": [{ "addresses": ["::f"], "nodeName": "n2" }],
            }));
            let found = node_ports(&service, &[&slice], &nodes.map(node), None);
            Vec::from_iter(found.iter().map(|it| format!("{} {}", it.address, it.status.name())))
        };
        let v4 = ["10.0.0.1 passing", "10.0.0.2 passing", "10.0.0.3 maintenance"];
        let v6 = ["::1 passing", "::2 passing"];
        assert_eq!(found(&["IPv4"], "Cluster"), v4);
        assert_eq!(found(&["IPv6"], "Cluster"), v6);
        assert_eq!(found(&["IPv4", "IPv6"], "Cluster"), [&v4[..], &v6].concat());
        assert_eq!(found(&["IPv4", "IPv6"], "Local"), ["::2 passing"]);
    }
}
