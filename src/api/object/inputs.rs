//! A task's condition and module inputs in the API's spelling.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::task::{Addresses, Feed, Input, Query, Selector, Subject, Task};

/// Exactly one.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    #[serde(skip_serializing_if = "Option::is_none")]
    services: Option<Services>,
    #[serde(skip_serializing_if = "Option::is_none")]
    catalog_services: Option<CatalogServices>,
    #[serde(skip_serializing_if = "Option::is_none")]
    consul_kv: Option<ConsulKv>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Nodes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule: Option<Schedule>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ModuleInput {
    #[serde(skip_serializing_if = "Option::is_none")]
    services: Option<Services>,
    #[serde(skip_serializing_if = "Option::is_none")]
    consul_kv: Option<ConsulKv>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Nodes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    outputs: Option<Outputs>,
}

/// Those of the tasks in `depends_on`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Outputs {}

/// A struct with these fields, and those that every query to a catalog has. `flatten` would do, but
/// it cannot refuse unknown keys.
macro_rules! catalog_query {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Default, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        struct $name {
            $($own)*
            /// Left out of a reply if it is `consul`.
            #[serde(skip_serializing_if = "Option::is_none")]
            catalog: Option<Catalog>,
            /// Options for one catalog each.
            #[serde(skip_serializing_if = "Option::is_none")]
            from: Option<BTreeMap<String, Options>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            label_selector: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            field_selector: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            datacenter: Option<String>,
            /// In a condition only.
            #[serde(skip_serializing_if = "Option::is_none")]
            use_as_module_input: Option<bool>,
        }
    };
}

catalog_query!(Services {
    #[serde(skip_serializing_if = "Option::is_none")]
    names: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    regexp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    addresses: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cts_user_defined_meta: Option<BTreeMap<String, Option<String>>>,
    /// In a condition only.
    #[serde(skip_serializing_if = "Option::is_none")]
    ignore_changes: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
});

catalog_query!(CatalogServices {
    regexp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_meta: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
});

catalog_query!(ConsulKv {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    recurse: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
});

catalog_query!(Nodes {
    #[serde(skip_serializing_if = "Option::is_none")]
    node_meta: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<String>,
});

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a name or a list of names")]
enum Catalog {
    One(String),
    Joined(Vec<String>),
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    datacenter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_meta: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label_selector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field_selector: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    addresses: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Schedule {
    cron: String,
}

pub fn of(task: &Task) -> (Condition, ModuleInput) {
    let schedule = task.schedule.as_ref().map(|at| Schedule { cron: at.as_str().to_owned() });
    let mut condition = Condition { schedule, ..Condition::default() };
    let mut others = Condition::default();
    for input in &task.inputs {
        let kinds = if input.role.triggers() { &mut condition } else { &mut others };
        kinds.add(input, &task.written.services);
    }
    let Condition { services, consul_kv, nodes, .. } = others;
    let outputs = task.takes_outputs.then_some(Outputs {});
    (condition, ModuleInput { services, consul_kv, nodes, outputs })
}

impl Condition {
    pub fn is_schedule(&self) -> bool {
        self.schedule.is_some()
    }

    /// `listed` is the task's deprecated `services` list, whose entries share no settings.
    fn add(&mut self, input: &Input, listed: &[String]) {
        let queries = Vec::from_iter(input.feeds.iter().map(|feed| &feed.query));
        let Some(Feed { query, user_meta, .. }) = input.feeds.first() else { return };
        let (catalog, from, options) = match queries[..] {
            [one] => {
                let name = Some(one.catalog.clone()).filter(|name| name != "consul");
                (name.map(Catalog::One), None, Options::of(one))
            }
            _ => {
                let names = queries.iter().map(|query| query.catalog.clone());
                let from = names.clone().zip(queries.iter().copied().map(Options::of)).collect();
                (Some(Catalog::Joined(names.collect())), Some(from), Options::default())
            }
        };
        let Options { label_selector, field_selector, port_name, addresses, .. } = options;
        // CTS writes these out when they are empty.
        let [datacenter, namespace, filter] =
            [options.datacenter, options.namespace, options.filter]
                .map(|text| Some(text.unwrap_or_default()));
        let node_meta = Some(options.node_meta.unwrap_or_default());
        let use_as_module_input = input.role.triggers().then(|| input.role.reaches_module());
        match &query.subject {
            Subject::Services { .. } if !listed.is_empty() => {
                let names = Some(listed.to_vec());
                self.services =
                    Some(Services { names, use_as_module_input, ..Services::default() });
            }
            Subject::Services { select, .. } => {
                let (names, regexp) = match select {
                    Selector::Names(names) => (Some(names.clone()), None),
                    Selector::Regexp(pattern) => (None, Some(pattern.to_string())),
                };
                let meta = user_meta.iter().map(|(key, value)| (key.clone(), Some(value.clone())));
                self.services = Some(Services {
                    names,
                    regexp,
                    filter,
                    port_name,
                    addresses,
                    cts_user_defined_meta: Some(meta.collect()),
                    ignore_changes: Some(input.ignore_changes.clone())
                        .filter(|all| !all.is_empty()),
                    catalog,
                    from,
                    label_selector,
                    field_selector,
                    datacenter,
                    namespace,
                    use_as_module_input,
                });
            }
            Subject::CatalogServices { regexp, .. } => {
                self.catalog_services = Some(CatalogServices {
                    regexp: regexp.to_string(),
                    node_meta,
                    catalog,
                    from,
                    label_selector,
                    field_selector,
                    datacenter,
                    namespace,
                    use_as_module_input,
                });
            }
            Subject::Kv { path, recurse } => {
                self.consul_kv = Some(ConsulKv {
                    path: path.clone(),
                    recurse: Some(*recurse),
                    catalog,
                    from,
                    label_selector,
                    field_selector,
                    datacenter,
                    namespace,
                    use_as_module_input,
                });
            }
            Subject::Nodes { .. } => {
                self.nodes = Some(Nodes {
                    node_meta,
                    filter,
                    catalog,
                    from,
                    label_selector,
                    field_selector,
                    datacenter,
                    use_as_module_input,
                });
            }
            // No task asks this.
            Subject::Occupied { .. } => {}
        }
    }
}

impl Options {
    fn of(Query { datacenter, namespace, objects, subject, .. }: &Query) -> Self {
        let (filter, node_meta) = match subject {
            Subject::Services { filter, .. } => (filter.clone(), None),
            Subject::CatalogServices { node_meta, .. } => (None, Some(node_meta)),
            Subject::Nodes { node_meta, filter } => (filter.clone(), Some(node_meta)),
            Subject::Kv { .. } | Subject::Occupied { .. } => (None, None),
        };
        let addresses = Some(objects.addresses).filter(|kind| *kind != Addresses::Pods);
        Self {
            datacenter: datacenter.clone(),
            namespace: namespace.clone(),
            filter,
            node_meta: node_meta.filter(|meta| !meta.is_empty()).cloned(),
            label_selector: objects.label_selector.clone(),
            field_selector: objects.field_selector.clone(),
            port_name: objects.port_name.clone(),
            addresses: addresses.and_then(|kind| Some(json!(kind).as_str()?.to_owned())),
        }
    }
}
