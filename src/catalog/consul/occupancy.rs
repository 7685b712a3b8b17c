//! Which nodes carry a service. Only the dump behind Consul's own UI says so in one request: the
//! lists of checks miss a service that has none, and all else is by node or by service.
//!
//! The dump is large and moves with every check, so nothing blocks on it. It is read, consistently,
//! when an index watcher sees a registration.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::ConsulCatalog;
use super::acl_check::{self, AclEvidence};
use super::agent::Agent;
use crate::catalog::backoff::{ReadBackoff, jitter};
use crate::catalog::publisher::{Publisher, ReadFailure};
use crate::consul::{Error, Reply, Request, Scope};
use crate::task::Data;

/// How often the dump is read anyway, since an index watcher sees neither a change of permissions
/// nor one in another namespace.
const BACKSTOP: Duration = Duration::from_secs(30);
/// Under constant churn, the least pause between reads, and its least multiple of a read's duration.
const REST: Duration = Duration::from_millis(500);
const REST_FACTOR: u32 = 5;
/// The first version whose servers report that ACLs have filtered an answer.
const REPORTS_FILTERING: (u32, u32) = (1, 11);

struct OccupancyReader<'a> {
    agent: &'a Agent,
    scope: &'a Scope,
    aside: &'a [String],
    /// Consul is taken to have namespaces until it says that it has none.
    has_namespaces: bool,
}

pub async fn serve(
    catalog: ConsulCatalog,
    scope: Scope,
    aside: Vec<String>,
    mut publisher: Publisher,
) {
    let agent = &catalog.agent;
    let link = agent.link();
    let registrations = catalog.index_watchers.registrations(agent, &scope).await;
    let mut survey = OccupancyReader { agent, scope: &scope, aside: &aside, has_namespaces: true };
    let mut backoff = ReadBackoff::new();
    loop {
        let (read, began, previous) = (publisher.begin(), Instant::now(), publisher.snapshot());
        let outcome = tokio::select! {
            outcome = survey.answer(previous.as_deref().map(|it| it.data())) => outcome,
            failure = link.lost() => Err(failure),
        };
        let rest = sleep(REST.max(began.elapsed() * REST_FACTOR).min(BACKSTOP));
        let retry = match outcome {
            Ok(nodes) => {
                publisher.publish(read, Data::Occupied(nodes));
                backoff = ReadBackoff::new();
                None
            }
            Err(failure) => {
                publisher.fail(read, failure);
                Some(backoff.next())
            }
        };
        let due = async {
            match retry {
                Some(pause) => link.retry_after(pause).await,
                None => tokio::select! {
                    () = registrations.changed() => {}
                    () = registrations.perhaps_changed() => {}
                    () = sleep(jitter(BACKSTOP)) => {}
                },
            }
            rest.await;
        };
        tokio::select! {
            () = due => {}
            () = publisher.refresh_wanted() => {}
            failure = link.lost(), if retry.is_none() => {
                publisher.fail(publisher.begin(), failure);
            }
        }
    }
}

impl OccupancyReader<'_> {
    async fn answer(&mut self, previous: Option<&Data>) -> Result<BTreeSet<String>, ReadFailure> {
        let nodes = self.look().await?;
        match previous {
            Some(Data::Occupied(before)) if before.is_subset(&nodes) => Ok(nodes),
            // A permission may have come back between the read and its check.
            _ => self.look().await,
        }
    }

    async fn look(&mut self) -> Result<BTreeSet<String>, ReadFailure> {
        let reply = self.dump().await?;
        let mut nodes: Vec<DumpedNode> = reply.json()?;
        nodes.retain(|node| node.peer_name.as_deref().is_none_or(str::is_empty));
        let evidence = AclEvidence {
            filtering: reply.filtering,
            servers_report: servers_report_filtering(&nodes),
            has_namespaces: self.has_namespaces,
        };
        acl_check::require_read_of_all(self.agent, self.scope, evidence).await?;
        if nodes.is_empty() {
            // There is always a server, once the leader has registered it.
            return Err(ReadFailure::Query("Consul lists no node, not even a server".into()));
        }
        Ok(occupied(nodes, self.aside))
    }

    async fn dump(&mut self) -> Result<Reply, Error> {
        let request = Request::get("internal/ui/nodes");
        if self.has_namespaces {
            let everywhere = Scope { namespace: Some("*".into()), ..self.scope.clone() };
            match self.agent.read(request.clone().within(&everywhere)).await {
                Err(Error::Refused { text, .. }) if text.contains("Consul Enterprise feature") => {
                    self.has_namespaces = false;
                }
                reply => return reply,
            }
        }
        self.agent.read(request.within(self.scope)).await
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DumpedNode {
    node: String,
    /// Set on a node of another cluster.
    peer_name: Option<String>,
    partition: Option<String>,
    /// Required, so that a Consul that leaves it out does not seem to run nothing.
    services: Vec<DumpedService>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DumpedService {
    service: String,
    meta: Option<Meta>,
}

#[derive(Deserialize)]
struct Meta {
    version: Option<String>,
}

fn occupied(nodes: Vec<DumpedNode>, aside: &[String]) -> BTreeSet<String> {
    let counts =
        |one: &DumpedService| !aside.iter().any(|name| name.eq_ignore_ascii_case(&one.service));
    let occupied = nodes.into_iter().filter(|node| node.services.iter().any(counts));
    occupied.map(|node| node.node).collect()
}

/// Each server is an instance of the service `consul`, with its version. But only the default
/// partition has those, and partitions came in the same version as the reports.
fn servers_report_filtering(nodes: &[DumpedNode]) -> bool {
    let version = |server: &DumpedService| -> Option<(u32, u32)> {
        let mut parts = server.meta.as_ref()?.version.as_ref()?.split('.');
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
    };
    let servers = nodes.iter().flat_map(|node| &node.services).filter(|it| it.service == "consul");
    let is_in_partition =
        |node: &DumpedNode| !matches!(node.partition.as_deref(), None | Some("" | "default"));
    nodes.iter().any(is_in_partition)
        || servers.map(version).min().flatten().is_some_and(|oldest| oldest >= REPORTS_FILTERING)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node(name: &str, services: Value) -> DumpedNode {
        serde_json::from_value(json!({ "Node": name, "Services": services })).unwrap()
    }

    #[test]
    fn any_service_that_is_not_set_aside_occupies_its_node() {
        let nodes = vec![
            node("bare", json!([])),
            node("idle", json!([{ "Service": "Agent", "Meta": null }])),
            node("busy", json!([{ "Service": "agent" }, { "Service": "web" }])),
        ];
        assert_eq!(occupied(nodes, &["agent".into()]), ["busy".into()].into());
    }

    #[test]
    fn filtering_is_reported_only_if_every_server_is_known_to_do_so() {
        let report = |versions: &[&str]| {
            let server =
                |it| node("s", json!([{ "Service": "consul", "Meta": { "version": it } }]));
            servers_report_filtering(&Vec::from_iter(versions.iter().map(server)))
        };
        assert!(report(&["1.11.0", "1.21.3+ent", "2.0.0"]));
        let partition = Some("east".to_owned());
        assert!(servers_report_filtering(&[DumpedNode { partition, ..node("n", json!([])) }]));
        for versions in [&[][..], &["1.9.17"], &["1.11.0", "1.10.12"], &["1.20.0", ""]] {
            assert!(!report(versions), "{versions:?}");
        }
    }
}
