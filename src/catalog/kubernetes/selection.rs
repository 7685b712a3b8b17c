//! Which collections a query needs, and which of their objects. It opens no others, so a role need
//! grant no others.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ClusterMirrors;
use super::api::{ListScope, is_name};
use super::mirror::{Mirror, MirrorHandle};
use super::objects::{ConfigMap, KubeNode, KubeService, Object, SERVICE_NAME, Slice};
use super::pod::{Pod, UNFINISHED};
use crate::task::{Addresses, Query, Selector, Subject};

/// The mirrors that a query reads. At least one of them is set.
#[derive(Default)]
pub struct QueryMirrors {
    services: Option<Arc<Mirror<KubeService>>>,
    slices: Option<Arc<Mirror<Slice>>>,
    config_maps: Option<Arc<Mirror<ConfigMap>>>,
    nodes: Option<Arc<Mirror<KubeNode>>>,
    pods: Option<Arc<Mirror<Pod>>>,
}

/// All that an answer is made of. Comparing is cheap, as an unchanged object is the same pointer.
#[derive(Default, PartialEq, Eq)]
pub struct SelectedObjects {
    pub services: Vec<Arc<KubeService>>,
    pub slices: Vec<Arc<Slice>>,
    pub config_maps: Vec<Arc<ConfigMap>>,
    pub nodes: Vec<Arc<KubeNode>>,
    pub pods: Vec<Arc<Pod>>,
}

impl QueryMirrors {
    pub fn open(cluster: &ClusterMirrors, query: &Query) -> Self {
        let namespace = namespace(query).map(str::to_owned);
        let mut scope = ListScope {
            namespace: namespace.clone(),
            labels: query.objects.label_selector.clone(),
            fields: query.objects.field_selector.clone(),
        };
        let mut sources = Self::default();
        match &query.subject {
            Subject::Services { .. } => {
                sources.services = Some(cluster.services.open(scope));
                if query.objects.addresses != Addresses::LoadBalancers {
                    let scope =
                        ListScope { namespace, labels: Some(SERVICE_NAME.into()), fields: None };
                    sources.slices = Some(cluster.slices.open(scope));
                }
                if query.objects.addresses == Addresses::NodePorts {
                    sources.nodes = Some(cluster.nodes.open(ListScope::default()));
                }
            }
            Subject::CatalogServices { .. } => {
                sources.services = Some(cluster.services.open(scope))
            }
            Subject::Kv { path, .. } => {
                // ConfigMaps can be large and private, so a path that names one reads no other.
                if let Some((name, _)) = path.split_once('/')
                    && namespace.is_some()
                    && is_name(name)
                {
                    let others = scope.fields.map(|it| format!(",{it}")).unwrap_or_default();
                    scope.fields = Some(format!("metadata.name={name}{others}"));
                }
                sources.config_maps = Some(cluster.config_maps.open(scope));
            }
            Subject::Nodes { .. } => {
                sources.nodes = Some(cluster.nodes.open(ListScope { namespace: None, ..scope }));
            }
            Subject::Occupied { .. } => {
                let scope = ListScope { fields: Some(UNFINISHED.into()), ..ListScope::default() };
                sources.pods = Some(cluster.pods.open(scope));
            }
        }
        sources
    }

    pub fn handles(&self) -> Vec<MirrorHandle> {
        let Self { services, slices, config_maps, nodes, pods } = self;
        let all =
            [handle(services), handle(slices), handle(config_maps), handle(nodes), handle(pods)];
        all.into_iter().flatten().collect()
    }

    pub fn select(&self, query: &Query) -> SelectedObjects {
        let services = match &query.subject {
            Subject::Services { select: Selector::Names(names), .. } => {
                about(&self.services, names)
            }
            Subject::Services { select: Selector::Regexp(regexp), .. }
            | Subject::CatalogServices { regexp, .. } => {
                matching(&self.services, |service| regexp.is_match(&service.metadata.name))
            }
            Subject::Kv { .. } | Subject::Nodes { .. } | Subject::Occupied { .. } => Vec::new(),
        };
        let names = BTreeSet::from_iter(services.iter().map(|service| &service.metadata.name));
        SelectedObjects {
            slices: about(&self.slices, names),
            services,
            config_maps: matching(&self.config_maps, |_| true),
            nodes: matching(&self.nodes, |_| true),
            pods: matching(&self.pods, |_| true),
        }
    }
}

/// The namespace that a query reads; `None` stands for all namespaces.
pub fn namespace(query: &Query) -> Option<&str> {
    Some(query.namespace.as_deref().unwrap_or("default")).filter(|name| *name != "*")
}

fn handle<T>(mirror: &Option<Arc<Mirror<T>>>) -> Option<MirrorHandle> {
    mirror.as_ref().map(|mirror| mirror.handle.clone())
}

fn about<'a, T: Object>(
    mirror: &Option<Arc<Mirror<T>>>,
    subjects: impl IntoIterator<Item = &'a String>,
) -> Vec<Arc<T>> {
    mirror.as_ref().map(|mirror| mirror.store.about(subjects)).unwrap_or_default()
}

fn matching<T: Object>(
    mirror: &Option<Arc<Mirror<T>>>,
    wanted: impl Fn(&T) -> bool,
) -> Vec<Arc<T>> {
    mirror.as_ref().map(|mirror| mirror.store.matching(wanted)).unwrap_or_default()
}
