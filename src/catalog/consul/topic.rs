//! What one request to Consul can ask, and its answer as a module sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde::Deserialize;

use crate::consul::{Error, Filtering, Reply, Request, Scope};
use crate::secrets::mask;
use crate::task::{
    self, Data, ExtraAttribute, FailingChecks, Health, Instance, InstanceView, Labels, Pattern,
    Snapshot, StringMap, by_key, filters_by_health,
};

pub enum Topic {
    Service { name: String, filter: Option<String>, view: InstanceView },
    List { regexp: Pattern, node_meta: StringMap },
    Kv { path: String, recurse: bool },
    Nodes { node_meta: StringMap, filter: Option<String> },
}

/// What one read of a topic gave.
pub struct Fetched {
    /// Instances of any health. An instance that turns failing is still listed, so no second read
    /// is needed to show that an ACL has not hidden it.
    pub found: Data,
    pub index: u64,
    pub filtering: Filtering,
}

impl Topic {
    pub fn request(&self, scope: &Scope) -> Request {
        let filtered = |request: Request, filter: &Option<String>| {
            filter.iter().fold(request, |request, filter| request.param("filter", filter))
        };
        let on_nodes = |path: &str, node_meta: &StringMap| {
            node_meta.iter().fold(Request::get(path), |request, (key, value)| {
                request.param("node-meta", format!("{key}:{value}"))
            })
        };
        let request = match self {
            Self::Service { name, filter, .. } => {
                // The order does not matter, but to ask for one keeps a blocking query off the
                // streaming backend. That says that there is no leader when there is one, never
                // reports filtering, and may give an empty answer when a token is revoked.
                let request = Request::get(format!("health/service/{name}"));
                filtered(request.param("near", "_agent"), filter)
            }
            Self::List { node_meta, .. } => on_nodes("catalog/services", node_meta),
            Self::Nodes { node_meta, filter } => {
                filtered(on_nodes("catalog/nodes", node_meta), filter)
            }
            Self::Kv { path, recurse: false } => Request::get(format!("kv/{path}")),
            Self::Kv { path, .. } => Request::get(format!("kv/{path}")).param("recurse", ""),
        };
        request.within(scope)
    }

    pub fn parse(&self, reply: Reply) -> Result<Fetched, Error> {
        let found = match self {
            Self::Service { view, .. } => {
                let entries = reply.json::<Vec<ServiceEntry>>()?.into_iter();
                let mut found =
                    Data::Services(by_key(entries.map(|it| Arc::new(it.instance(view)))));
                view.fit(&mut found);
                found
            }
            Self::List { regexp, .. } => {
                let all: BTreeMap<String, Option<BTreeSet<String>>> = reply.json()?;
                let matching = all.into_iter().filter(|(name, _)| regexp.is_match(name));
                let tags = |tags: Option<_>| tags.into_iter().flatten().collect();
                Data::CatalogServices(matching.map(|(name, set)| (name, tags(set))).collect())
            }
            Self::Nodes { .. } => {
                let nodes = reply.json::<Vec<ConsulNode>>()?.into_iter().map(task::Node::from);
                Data::Nodes(by_key(nodes.map(Arc::new)))
            }
            Self::Kv { .. } => {
                let pairs = reply.json::<Vec<KvEntry>>()?.into_iter().map(KvEntry::decode);
                Data::Kv(pairs.collect::<Result<_, _>>()?)
            }
        };
        Ok(Fetched { found, index: reply.index, filtering: reply.filtering })
    }

    /// Makes a snapshot of `found`. Instances that are in `previous` too share their memory.
    pub fn snapshot(&self, mut found: Data, previous: Option<&Data>) -> Snapshot {
        if let (Data::Services(instances), Some(Data::Services(previous))) = (&mut found, previous)
        {
            for (key, instance) in instances {
                if let Some(same) = previous.get(key).filter(|old| *old == instance) {
                    *instance = same.clone();
                }
            }
        }
        let by_health =
            matches!(self, Self::Service { filter, .. } if filters_by_health(filter.as_deref()));
        Snapshot::new(found).filtered_by_health(by_health)
    }
}

/// Which characters are unprintable depends on Consul's version, so only its refusal is certain.
pub const UNPRINTABLE: &str =
    "Consul cannot be asked for a name with an unprintable character; rename it";

/// Why Consul's API cannot be asked for the instances of a service that it lets anyone register.
pub fn unaskable(service: &str) -> Option<&'static str> {
    /// Consul refuses a path with anything that Go does not call printable.
    static NEVER_PRINTABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[^\pL\pM\pN\pP\pS ]").expect("the pattern is valid"));
    /// Once encoded, a longer name can exceed the longest URL that the client sends.
    const MAX_BYTES: usize = 16 << 10;

    let mut parts = service.strip_suffix('/').unwrap_or(service).split('/');
    if parts.any(|part| matches!(part, "" | "." | "..")) {
        Some(
            "Consul cannot be asked for a name with an empty, `.` or `..` part between slashes; rename it",
        )
    } else if !service.bytes().all(|it| it.is_ascii_graphic()) && NEVER_PRINTABLE.is_match(service)
    {
        Some(UNPRINTABLE)
    } else {
        (service.len() > MAX_BYTES).then_some("the name is too long for a URL; rename it")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceEntry {
    node: ConsulNode,
    service: ConsulService,
    checks: Option<Vec<HealthCheck>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct ConsulNode {
    #[serde(rename = "ID")]
    id: String,
    node: String,
    address: String,
    datacenter: String,
    tagged_addresses: Option<Labels>,
    meta: Option<Labels>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct ConsulService {
    #[serde(rename = "ID")]
    id: String,
    service: String,
    kind: String,
    namespace: String,
    address: String,
    port: i64,
    /// Since Consul 1.22, a service may have these in place of `port`.
    ports: Option<Vec<NamedPort>>,
    tags: Option<Vec<String>>,
    meta: Option<Labels>,
    weights: Option<ConsulWeights>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct ConsulWeights {
    passing: u32,
    warning: u32,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct NamedPort {
    port: i64,
    default: bool,
}

#[derive(Deserialize)]
struct HealthCheck {
    #[serde(rename = "CheckID")]
    id: String,
    #[serde(rename = "Status")]
    status: String,
    #[serde(rename = "Output", default)]
    output: String,
    /// It has the reason of a maintenance.
    #[serde(rename = "Notes", default)]
    notes: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct KvEntry {
    key: String,
    value: Option<String>,
}

impl ServiceEntry {
    fn instance(self, view: &InstanceView) -> Instance {
        let Self { node, service, checks } = self;
        let default_port = service.ports.iter().flatten().find(|named| named.default);
        let port = default_port.map_or(service.port, |named| named.port);
        let mut tags = service.tags.unwrap_or_default();
        tags.sort();
        tags.shrink_to_fit();
        let mut failing = checks.unwrap_or_default();
        let checks = view.has(ExtraAttribute::Checks).then(|| {
            let statuses = failing.iter().map(|it| (it.id.clone(), it.health().name().to_owned()));
            Box::new(StringMap::from_iter(statuses).into())
        });
        failing.retain(|check| check.health() != Health::Passing);
        failing.sort_by(|a, b| b.health().cmp(&a.health()).then_with(|| a.id.cmp(&b.id)));
        let status = failing.first().map_or(Health::Passing, HealthCheck::health);
        let weights = service.weights.filter(|_| view.has(ExtraAttribute::Weight));
        Instance {
            weight: weights.map(|it| status.weight(it.passing, it.warning)),
            checks,
            annotations: None,
            id: service.id,
            name: service.service,
            kind: service.kind,
            address: if service.address.is_empty() {
                node.address.clone()
            } else {
                service.address
            },
            port,
            meta: service.meta.unwrap_or_default(),
            tags,
            namespace: service.namespace,
            status,
            node: node.node,
            node_id: node.id,
            node_address: node.address,
            node_datacenter: node.datacenter,
            node_tagged_addresses: node.tagged_addresses.unwrap_or_default(),
            node_meta: node.meta.unwrap_or_default(),
            failing_checks: FailingChecks::with_outputs(
                failing.iter().map(|it| (it.id.clone(), mask(it.said()))),
            ),
        }
    }
}

impl From<ConsulNode> for task::Node {
    fn from(
        ConsulNode { id, node: name, address, datacenter, tagged_addresses, meta }: ConsulNode,
    ) -> Self {
        let (meta, tagged_addresses) =
            (meta.unwrap_or_default(), tagged_addresses.unwrap_or_default());
        let provider_id = meta.get(Self::PROVIDER_ID).unwrap_or_default().to_owned();
        Self { id, name, address, datacenter, meta, tagged_addresses, provider_id }
    }
}

impl HealthCheck {
    fn said(&self) -> &str {
        if self.health() == Health::Maintenance { &self.notes } else { &self.output }
    }

    fn health(&self) -> Health {
        if self.id == "_node_maintenance" || self.id.starts_with("_service_maintenance:") {
            return Health::Maintenance;
        }
        match self.status.as_str() {
            "passing" => Health::Passing,
            "warning" => Health::Warning,
            _ => Health::Critical,
        }
    }
}

impl KvEntry {
    fn decode(self) -> Result<(String, Vec<u8>), Error> {
        match BASE64_STANDARD.decode(self.value.unwrap_or_default()) {
            Ok(value) => Ok((self.key, value)),
            Err(_) => Err(Error::Invalid(format!("the value of {:?} is not base64", self.key))),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn instance(id: &str, node: &str, checks: Value) -> Arc<Instance> {
        let entry = json!({
            "Node": { "Node": node, "Meta": null },
            "Service": { "ID": id, "Tags": null },
            "Checks": checks,
        });
        Arc::new(
            serde_json::from_value::<ServiceEntry>(entry)
                .unwrap()
                .instance(&InstanceView::default()),
        )
    }

    #[test]
    fn the_status_is_that_of_the_worst_check() {
        let status = |checks: &[(&str, &str)]| {
            let checks = checks.iter().map(|(id, status)| json!({"CheckID": id, "Status": status}));
            instance("a", "n", checks.collect()).status
        };
        assert_eq!(status(&[]), Health::Passing);
        assert_eq!(status(&[("a", "warning"), ("b", "passing")]), Health::Warning);
        assert_eq!(status(&[("a", "warning"), ("b", "unknown")]), Health::Critical);
        assert_eq!(status(&[("_node_maintenance", "critical")]), Health::Maintenance);
    }

    #[test]
    fn a_failing_instance_is_delivered_with_its_checks_and_taken_only_under_a_filter_on_health() {
        let checks = [("disk", "warning"), ("serfHealth", "passing"), ("http", "critical")];
        let checks = checks.map(|(id, status)| json!({ "CheckID": id, "Status": status }));
        let failing = instance("a", "n", json!(checks));
        assert_eq!(*failing.failing_checks, ["http", "disk"]);

        let found = Data::Services(by_key([failing]));
        for (filter, is_taken) in [
            (None, false),
            (Some(r#""v2" in Service.Tags"#), false),
            (Some(r#"Checks.Status != "critical""#), true),
        ] {
            let topic = Topic::Service {
                name: "web".into(),
                filter: filter.map(str::to_owned),
                view: InstanceView::default(),
            };
            let delivered = Arc::new(topic.snapshot(found.clone(), None));
            assert_eq!(delivered.data(), &found);
            assert_eq!(delivered.selected().data() == &found, is_taken, "{filter:?}");
        }
    }

    #[test]
    fn a_service_is_never_read_from_the_streaming_backend() {
        let topic =
            Topic::Service { name: "web".into(), filter: None, view: InstanceView::default() };
        assert!(topic.request(&Scope::default()).has_param("near"));
    }

    #[test]
    fn a_service_with_several_ports_has_its_default_one() {
        let ports = json!([{ "Name": "admin", "Port": 9090 }, { "Port": 8080, "Default": true }]);
        let entry = json!({ "Node": {}, "Service": { "Port": 0, "Ports": ports } });
        assert_eq!(
            serde_json::from_value::<ServiceEntry>(entry)
                .unwrap()
                .instance(&InstanceView::default())
                .port,
            8080
        );
    }

    #[test]
    fn a_name_is_asked_for_unless_no_url_can_carry_it() {
        for name in ["web", "a/b", "a/", "a b?#%", "caf\u{e9}", "..."] {
            assert_eq!(unaskable(name), None, "{name}");
        }
        for name in ["/a", "a//b", "/", ".", "a/..", "a\n", "a\u{a0}", &"a".repeat(70_000)] {
            assert!(unaskable(name).is_some(), "{name}");
        }
    }
}
