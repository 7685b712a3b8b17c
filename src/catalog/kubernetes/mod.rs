//! Kubernetes as a catalog: Services with their EndpointSlices, ConfigMaps, Nodes and Pods.
//!
//! A `mirror` keeps a copy of one collection by list and watch, for all the queries that need it.
//! A query takes its `selection` from its mirrors, and is answered again only when that differs.
//! It is answered only while all its mirrors are whole and current.

mod answer;
mod api;
mod credentials;
mod instances;
mod mirror;
mod objects;
mod pod;
mod reflector;
mod selection;

use std::sync::Arc;

use futures_util::future::{join_all, select_all};

use self::api::KubeApi;
use self::mirror::{MirrorHandle, Mirrors, SyncState};
use self::selection::QueryMirrors;
use super::publisher::{Publisher, ReadFailure};
use crate::config::KubernetesConfig;
use crate::task::Query;

#[derive(Clone)]
pub(super) struct Kubernetes(Arc<ClusterMirrors>);

struct ClusterMirrors {
    services: Mirrors<objects::KubeService>,
    slices: Mirrors<objects::Slice>,
    config_maps: Mirrors<objects::ConfigMap>,
    nodes: Mirrors<objects::KubeNode>,
    pods: Mirrors<pod::Pod>,
}

impl Kubernetes {
    /// Reads no file and makes no request.
    pub fn new(config: &KubernetesConfig) -> Self {
        let api = Arc::new(KubeApi::new(config.clone()));
        Self(Arc::new(ClusterMirrors {
            services: Mirrors::new(&api),
            slices: Mirrors::new(&api),
            config_maps: Mirrors::new(&api),
            nodes: Mirrors::new(&api),
            pods: Mirrors::new(&api),
        }))
    }

    pub async fn serve(self, query: Query, mut publisher: Publisher) {
        let sources = QueryMirrors::open(&self.0, &query);
        let mut handles = sources.handles();
        let mut answered = None;
        loop {
            let read = publisher.begin();
            if read.is_refresh() {
                join_all(handles.iter().map(MirrorHandle::refresh)).await;
            }
            match handles
                .iter_mut()
                .map(MirrorHandle::sync_state)
                .fold(SyncState::Current, SyncState::and)
            {
                SyncState::Current => {
                    let selection = sources.select(&query);
                    let is_recorded = answered.as_ref() != Some(&selection);
                    match is_recorded.then(|| answer::to(&query, &selection)).transpose() {
                        Ok(snapshot) => {
                            publisher.report(read, snapshot, None);
                            answered = Some(selection);
                        }
                        Err(reason) => publisher.fail(read, ReadFailure::Query(reason)),
                    }
                }
                SyncState::Failed(failure) => publisher.fail(read, failure),
                SyncState::Unlisted => {}
            }
            tokio::select! {
                _ = select_all(handles.iter_mut().map(|handle| Box::pin(handle.changed()))) => {}
                () = publisher.refresh_wanted() => {}
            }
        }
    }
}
