//! The ways to ask Consul what the token may read. Most reads do not tell: they leave out what is
//! forbidden. A few are refused instead, by the same servers that filter the others.

use std::fmt;

use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Client, Error, Request, Scope};

const DENIED: &str = "Permission denied";

/// The right to read one thing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AclPermission {
    Service(String),
    Node(String),
    Key(String),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Transaction {
    results: Option<Vec<Value>>,
    errors: Option<Vec<FailedOp>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct FailedOp {
    op_index: usize,
    what: String,
}

#[derive(Deserialize)]
struct Authorization {
    #[serde(rename = "Allow")]
    allow: bool,
}

impl Client {
    /// Asks the servers about up to [`super::MAX_TXN_OPS`] permissions, in a read-only transaction.
    /// A transaction cannot test a service, or a node that does not exist, so those give `None`.
    pub async fn may_read_each(
        &self,
        scope: &Scope,
        wanted: &[AclPermission],
    ) -> Result<Vec<Option<bool>>, Error> {
        let mut verdicts = vec![None; wanted.len()];
        let operation = |(i, permission)| Some((i, self.operation(scope, permission)?));
        let mut open: Vec<(usize, Value)> =
            wanted.iter().enumerate().filter_map(operation).collect();
        // An operation that fails hides the results of the others, so those are sent again.
        while !open.is_empty() {
            let body = open.iter().map(|(_, operation)| operation.clone()).collect();
            let request = Request::with_body(Method::PUT, "txn", body).within(scope).consistent();
            let outcome: Transaction = self.send(&request.reporting_conflicts()).await?.json()?;
            let (before, mut position) = (open.len(), 0..);
            open.retain(|&(i, _)| {
                let verdict = position.next().and_then(|at| outcome.verdict(at, &wanted[i]));
                verdict.inspect(|verdict| verdicts[i] = *verdict).is_none()
            });
            if open.len() == before {
                return Err(Error::Invalid("Consul's answer to a transaction is empty".into()));
            }
        }
        Ok(verdicts)
    }

    /// Asks the servers about one permission, by a read that they refuse without it whether or not
    /// the thing exists. `None` if that read cannot be made for this name or through this agent.
    pub async fn may_read(
        &self,
        scope: &Scope,
        wanted: &AclPermission,
    ) -> Result<Option<bool>, Error> {
        let path = match wanted {
            AclPermission::Service(name) => format!("config/service-defaults/{name}"),
            AclPermission::Node(name) => format!("coordinate/node/{name}"),
            AclPermission::Key(name) => format!("kv/{name}"),
        };
        match self.send(&Request::get(path).within(scope).consistent()).await {
            Ok(_) => Ok(Some(true)),
            Err(Error::Refused { status, text }) => match (status, wanted) {
                (StatusCode::FORBIDDEN, _) if text.contains(DENIED) => Ok(Some(false)),
                // For a node without coordinates, Consul sends neither an index nor a body.
                (StatusCode::NOT_FOUND, AclPermission::Node(_)) if text.is_empty() => {
                    Ok(Some(true))
                }
                _ if text.contains("Coordinate support disabled") => Ok(None),
                _ => Err(Error::Refused { status, text }),
            },
            Err(Error::Invalid(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Asks the agent, which answers from a cache that can be as old as its `acl.token_ttl`,
    /// `role_ttl` or `policy_ttl`. `None` if the agent has ACLs turned off.
    pub async fn may_read_by_cache(
        &self,
        scope: &Scope,
        wanted: &AclPermission,
    ) -> Result<Option<bool>, Error> {
        let (resource, name) = wanted.parts();
        let question = json!({ "Resource": resource, "Segment": name, "Access": "read" });
        let body = json!([self.placed(scope, wanted, question)]);
        let request = Request::with_body(Method::POST, "internal/acl/authorize", body);
        match self.send(&request.within(scope)).await {
            Ok(reply) => Ok(Some(reply.json::<Vec<Authorization>>()?.iter().any(|it| it.allow))),
            Err(Error::Refused { text, .. }) if text.contains("ACL support disabled") => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn operation(&self, scope: &Scope, wanted: &AclPermission) -> Option<Value> {
        let placed = |fields| self.placed(scope, wanted, fields);
        match wanted {
            AclPermission::Service(_) => None,
            AclPermission::Node(name) => {
                Some(json!({ "Node": { "Verb": "get", "Node": placed(json!({ "Node": name })) } }))
            }
            // Unlike `get`, this is refused without the permission, and returns no value.
            AclPermission::Key(name) => {
                Some(json!({ "KV": placed(json!({ "Verb": "check-index", "Key": name })) }))
            }
        }
    }

    /// Adds the namespace and partition, if any: community Consul refuses even empty ones.
    fn placed(&self, scope: &Scope, wanted: &AclPermission, mut fields: Value) -> Value {
        // A node is in no namespace.
        if let Some(namespace) = scope.namespace.as_ref().or(self.config.namespace.as_ref())
            && !matches!(wanted, AclPermission::Node(_))
        {
            fields["Namespace"] = json!(namespace);
        }
        if let Some(partition) = self.config.partition.as_ref().filter(|name| *name != "default") {
            fields["Partition"] = json!(partition);
        }
        fields
    }
}

impl Transaction {
    /// What the operation at `position` shows. `None` if it must be sent again.
    fn verdict(&self, position: usize, wanted: &AclPermission) -> Option<Option<bool>> {
        let errors = self.errors.as_deref().unwrap_or_default();
        match (errors.iter().find(|error| error.op_index == position), wanted) {
            (Some(error), _) if error.what.starts_with(DENIED) => Some(Some(false)),
            // The index is compared only once the permission has been checked.
            (Some(error), AclPermission::Key(_)) if error.what.starts_with("failed") => {
                Some(Some(true))
            }
            (Some(_), _) => Some(None),
            (None, _) if !errors.is_empty() => None,
            // Every node exists, so one that is left out is hidden.
            (None, AclPermission::Node(name)) => {
                let mut shown = self.results.iter().flatten().map(|it| it["Node"]["Node"].as_str());
                Some(Some(shown.any(|it| it.is_some_and(|it| it.eq_ignore_ascii_case(name)))))
            }
            (None, _) => Some(None),
        }
    }
}

impl AclPermission {
    /// A name that no service or node has, so that only a rule for all names covers it.
    pub const ANY: &str = "~any";

    fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Service(name) => ("service", name),
            Self::Node(name) => ("node", name),
            Self::Key(name) => ("key", name),
        }
    }
}

impl fmt::Display for AclPermission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (resource, Self::ANY) => write!(f, "{resource}:read on all {resource}s"),
            (resource, name) => write!(f, "{resource}:read on {name:?}"),
        }
    }
}
