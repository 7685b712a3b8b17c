//! Consul as a catalog.
//!
//! One service, one list of services or nodes, or one key prefix is a `Topic`, which a `reader` follows. A
//! query for several services is a `join` of ordinary watches, one for each name, so a service is
//! read once however many queries want it. Readers hold a blocking query each while the budget
//! lasts, and the rest share a `lookout`. Nothing is taken to be gone until `confirm` agrees,
//! which asks the servers for the token's `access` to it.
//!
//! `occupancy` is apart from these, as it needs the whole catalog, and `sight` of all of it.

mod absences;
mod access;
mod agent;
mod confirm;
mod join;
mod lookout;
mod occupancy;
mod reader;
mod sight;
mod topic;

use std::sync::Arc;

use self::absences::Absences;
use self::agent::Agent;
use self::lookout::Lookouts;
use self::topic::Topic;
use super::Catalogs;
use super::publisher::{Failure, Publisher};
use crate::config::ConsulConfig;
use crate::consul::{Client, Error, Scope};
use crate::task::{Query, Selector, Subject};

#[derive(Clone)]
pub(super) struct ConsulCatalog {
    agent: Arc<Agent>,
    lookouts: Arc<Lookouts>,
    absences: Absences,
}

impl ConsulCatalog {
    pub fn new(config: &ConsulConfig) -> Result<Self, String> {
        let client = Client::new(config).map_err(|error| error.to_string())?;
        Ok(Self {
            agent: Arc::new(Agent::new(client)),
            lookouts: Arc::default(),
            absences: Absences::default(),
        })
    }

    pub async fn serve(self, catalogs: Catalogs, query: Query, publisher: Publisher) {
        let scope =
            Scope { datacenter: query.datacenter.clone(), namespace: query.namespace.clone() };
        let topic = match query.subject.clone() {
            Subject::Services { select: Selector::Names(mut names), filter }
                if names.len() == 1 =>
            {
                Topic::Service { name: names.remove(0), filter }
            }
            Subject::Services { select, filter } => {
                return Box::pin(join::serve(catalogs, query, select, filter, publisher)).await;
            }
            Subject::CatalogServices { regexp, node_meta } => Topic::List { regexp, node_meta },
            Subject::Kv { path, recurse } => Topic::Kv { path, recurse },
            Subject::Nodes { node_meta, filter } => Topic::Nodes { node_meta, filter },
            Subject::Occupied { aside } => {
                return Box::pin(occupancy::serve(self, scope, aside, publisher)).await;
            }
        };
        reader::serve(self, scope, topic, publisher).await;
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(reason) => Self::Catalog(reason),
            Error::Refused { .. } | Error::Invalid(_) => Self::Query(error.to_string()),
        }
    }
}
