//! Asks Consul what the token may read. Reads alone do not tell: they leave out what is forbidden.

use std::fmt;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Client, Error, Request, Scope};

/// The most that Consul takes in one request.
const BATCH: usize = 64;

/// The right to read one thing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Permission {
    Service(String),
    Node(String),
    Key(String),
}

#[derive(Debug)]
pub enum Verdict {
    /// The agent has ACLs turned off.
    NoAcls,
    /// Those of the permissions that the token does not have; perhaps none.
    Lacks(Vec<Permission>),
    /// The endpoint is missing, or something in front of Consul keeps it shut.
    Withheld(Error),
}

#[derive(Deserialize)]
struct Decision {
    #[serde(rename = "Allow")]
    allow: bool,
}

impl Client {
    pub async fn authorize(&self, scope: &Scope, wanted: &[Permission]) -> Result<Verdict, Error> {
        let mut lacks = Vec::new();
        for batch in wanted.chunks(BATCH) {
            let body = batch.iter().map(|permission| self.question(scope, permission)).collect();
            let request = Request::with_body(Method::POST, "internal/acl/authorize", body);
            let decisions: Vec<Decision> = match self.send(&request.within(scope)).await {
                Ok(reply) => reply.json()?,
                Err(Error::Refused { text, .. }) if text.contains("ACL support disabled") => {
                    return Ok(Verdict::NoAcls);
                }
                Err(error @ Error::Refused { status, .. }) if status.is_client_error() => {
                    return Ok(Verdict::Withheld(error));
                }
                Err(error) => return Err(error),
            };
            let allowed = |i: usize| decisions.get(i).is_some_and(|decision| decision.allow);
            lacks.extend((0..batch.len()).filter(|&i| !allowed(i)).map(|i| batch[i].clone()));
        }
        Ok(Verdict::Lacks(lacks))
    }

    fn question(&self, scope: &Scope, permission: &Permission) -> Value {
        let (resource, name) = permission.parts();
        let mut question = json!({ "Resource": resource, "Segment": name, "Access": "read" });
        // Community Consul refuses these fields, even when they are empty.
        if let Some(namespace) = scope.namespace.as_ref().or(self.config.namespace.as_ref()) {
            // Nodes belong to the default namespace, whichever their services are in.
            question["Namespace"] = json!(if resource == "node" { "default" } else { namespace });
        }
        if let Some(partition) = self.config.partition.as_ref().filter(|name| *name != "default") {
            question["Partition"] = json!(partition);
        }
        question
    }
}

impl Permission {
    fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Service(name) => ("service", name),
            Self::Node(name) => ("node", name),
            Self::Key(name) => ("key", name),
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (resource, name) = self.parts();
        write!(f, "{resource}:read on {name:?}")
    }
}
