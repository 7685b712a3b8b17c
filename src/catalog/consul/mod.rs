//! Consul as a catalog.
//!
//! One service, one list of services or nodes, or one key prefix is a `Topic`, which a `reader` follows. A
//! query for several services is a `join` of ordinary watches, one for each name, so a service is
//! read once however many queries want it. Readers hold a blocking query each while the budget
//! lasts, and the rest share an index watcher. Nothing is taken to be gone until `confirm`
//! has asked the servers whether the token has `access` to it.
//!
//! `occupancy` reads the whole catalog, so `acl_check` must show that the token may read all of it.

mod absences;
mod access;
mod acl_check;
mod agent;
mod confirm;
mod index_watcher;
mod join;
mod occupancy;
mod reader;
mod topic;

use std::sync::Arc;

use self::absences::Absences;
use self::agent::Agent;
use self::index_watcher::IndexWatchers;
use self::topic::Topic;
use super::Catalogs;
use super::publisher::{Publisher, ReadFailure};
use crate::config::ConsulConfig;
use crate::consul::{Client, Error, Scope};
use crate::task::{Data, Query, Selector, Subject};

#[derive(Clone)]
pub(super) struct ConsulCatalog {
    agent: Arc<Agent>,
    index_watchers: Arc<IndexWatchers>,
    absences: Absences,
    /// Whether its readers wait for changes, or read again only when they are asked to.
    follows: bool,
}

impl ConsulCatalog {
    pub fn new(config: &ConsulConfig, follows: bool) -> Result<Self, String> {
        let client = Client::new(config).map_err(|error| error.to_string())?;
        Ok(Self {
            agent: Arc::new(Agent::new(client)),
            index_watchers: Arc::default(),
            absences: Absences::default(),
            follows,
        })
    }

    pub async fn why_node_may_be_hidden(
        &self,
        query: &Query,
        node: Option<&str>,
    ) -> Result<Option<String>, ReadFailure> {
        acl_check::why_node_may_be_hidden(&self.agent, &scope_of(query), node).await
    }

    pub async fn confirm_gone(&self, query: &Query, entries: &Data) -> Result<(), ReadFailure> {
        confirm::require_sight_of(&self.agent, &scope_of(query), entries).await
    }

    pub async fn serve(self, catalogs: Catalogs, query: Query, publisher: Publisher) {
        let scope = scope_of(&query);
        let topic = match query.subject.clone() {
            Subject::Services { select: Selector::Names(mut names), filter }
                if names.len() == 1 =>
            {
                Topic::Service { name: names.remove(0), filter, view: query.view.clone() }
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

fn scope_of(query: &Query) -> Scope {
    Scope { datacenter: query.datacenter.clone(), namespace: query.namespace.clone() }
}

impl From<Error> for ReadFailure {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(reason) => Self::Catalog(reason),
            Error::Refused { .. } | Error::Invalid(_) => Self::Query(error.to_string()),
        }
    }
}
