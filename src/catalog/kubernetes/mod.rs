//! Kubernetes as a catalog: Services with their EndpointSlices, ConfigMaps, Nodes and Pods.
//!
//! A `mirror` keeps a copy of one collection by list and watch, for all the queries that need it.
//! A query takes its `selection` from its mirrors, and is answered again only when that differs.
//! It is answered only while all its mirrors are whole and current.

mod answer;
mod api;
mod credentials;
mod follower;
mod instances;
mod mirror;
mod objects;
mod pod;
mod selection;

use std::sync::Arc;

use futures_util::future::{join_all, select_all};

use self::api::Api;
use self::mirror::{Health, Mirrors, Pulse};
use self::selection::Sources;
use super::publisher::{Failure, Publisher};
use crate::config::KubernetesConfig;
use crate::task::Query;

#[derive(Clone)]
pub(super) struct Kubernetes(Arc<Cluster>);

struct Cluster {
    services: Mirrors<objects::Service>,
    slices: Mirrors<objects::Slice>,
    config_maps: Mirrors<objects::ConfigMap>,
    nodes: Mirrors<objects::Node>,
    pods: Mirrors<pod::Pod>,
}

impl Kubernetes {
    /// Reads no file and makes no request.
    pub fn new(config: &KubernetesConfig) -> Self {
        let api = Arc::new(Api::new(config.clone()));
        Self(Arc::new(Cluster {
            services: Mirrors::new(&api),
            slices: Mirrors::new(&api),
            config_maps: Mirrors::new(&api),
            nodes: Mirrors::new(&api),
            pods: Mirrors::new(&api),
        }))
    }

    pub async fn serve(self, query: Query, mut publisher: Publisher) {
        let sources = Sources::open(&self.0, &query);
        let mut pulses = sources.pulses();
        let mut answered = None;
        loop {
            let read = publisher.begin();
            if read.is_refresh() {
                join_all(pulses.iter().map(Pulse::refresh)).await;
            }
            match pulses.iter_mut().map(Pulse::health).fold(Health::Current, Health::and) {
                Health::Current => {
                    let selection = sources.select(&query);
                    let is_news = answered.as_ref() != Some(&selection);
                    match is_news.then(|| answer::to(&query, &selection)).transpose() {
                        Ok(snapshot) => {
                            publisher.report(read, snapshot, None);
                            answered = Some(selection);
                        }
                        Err(reason) => publisher.fail(read, Failure::Query(reason)),
                    }
                }
                Health::Failed(failure) => publisher.fail(read, failure),
                Health::Unlisted => {}
            }
            tokio::select! {
                _ = select_all(pulses.iter_mut().map(|pulse| Box::pin(pulse.changed()))) => {}
                () = publisher.refresh_wanted() => {}
            }
        }
    }
}
