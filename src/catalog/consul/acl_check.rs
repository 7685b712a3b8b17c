//! Shows that the token may read every service and node, or says what to grant.
//!
//! Consul can be asked only about names, and a `deny` may be for a name that tfsync never sees.
//! A recent Consul reports that it has hidden something. With an older one, the rules must be read.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::access::{self, Access};
use super::agent::Agent;
use crate::catalog::publisher::ReadFailure;
use crate::config::syntax::{self, Format, SyntaxNode, Value};
use crate::consul::{AclPermission, Error, Filtering, Request, Scope};

/// What an answer from Consul shows about ACL filtering.
pub struct AclEvidence {
    pub filtering: Filtering,
    /// Whether the servers are recent enough to report filtering.
    pub servers_report: bool,
    pub has_namespaces: bool,
}

pub async fn require_read_of_all(
    agent: &Agent,
    scope: &Scope,
    evidence: AclEvidence,
) -> Result<(), ReadFailure> {
    if evidence.filtering == Filtering::Filtered {
        return Err(partial_view("ACLs hide some"));
    }
    let all = [AclPermission::Service, AclPermission::Node].map(|of| of(AclPermission::ANY.into()));
    // Consul does not report filtering to a request that has no token.
    let would_report =
        evidence.filtering == Filtering::Complete && evidence.servers_report && agent.has_token();
    match access::check(agent, scope, &all).await? {
        Access::Lacks(_) => Err(partial_view("the token may not read them all")),
        _ if would_report || access::are_acls_off(agent, scope).await => Ok(()),
        Access::Withheld(error) => Err(ReadFailure::Query(format!(
            "cannot tell whether ACLs hide a service; allow {} ({error})",
            access::REQUESTS
        ))),
        // A namespace adds rules of its own to those of the token.
        Access::Granted if evidence.has_namespaces => Err(ReadFailure::Query(
            "cannot tell whether ACLs hide a service in some namespace; \
             that takes a token, and Consul 1.11 or later"
                .into(),
        )),
        Access::Granted => require_no_denial(agent, scope).await,
    }
}

/// `None` if the token may read the node of this name, or without a name every node.
pub async fn why_node_may_be_hidden(
    agent: &Agent,
    scope: &Scope,
    node: Option<&str>,
) -> Result<Option<String>, ReadFailure> {
    let filtering = agent.read(Request::get("catalog/nodes").within(scope)).await?.filtering;
    let wanted = [AclPermission::Node(node.unwrap_or(AclPermission::ANY).to_owned())];
    Ok(match access::check(agent, scope, &wanted).await? {
        Access::Lacks(permission) => Some(format!("the token lacks {permission}")),
        _ if node.is_none() && filtering == Filtering::Filtered => {
            Some("ACLs hide some nodes from the token".to_owned())
        }
        Access::Withheld(error) if !access::are_acls_off(agent, scope).await => Some(format!(
            "Consul cannot be asked what ACLs hide; allow {} ({error})",
            access::REQUESTS
        )),
        Access::Granted | Access::Withheld(_) => None,
    })
}

fn partial_view(why: &str) -> ReadFailure {
    ReadFailure::Query(format!(
        "to tell which nodes are empty takes every service and node, and {why}; grant \
         `service_prefix \"\" {{ policy = \"read\" }}` and `node_prefix \"\" {{ policy = \"read\" }}` \
         in every namespace, and deny none"
    ))
}

/// A token, a role or a policy.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Grant {
    name: String,
    /// Only a policy has rules, or a legacy token from before Consul had policies.
    rules: String,
    policies: Option<Vec<AclLink>>,
    roles: Option<Vec<AclLink>>,
}

#[derive(Deserialize)]
struct AclLink {
    #[serde(rename = "ID")]
    id: String,
}

async fn require_no_denial(agent: &Agent, scope: &Scope) -> Result<(), ReadFailure> {
    let mut unread = BTreeSet::from(["token/self".to_owned()]);
    // The loop ends, since a token links to roles and policies, and a role only to policies.
    while let Some(path) = unread.pop_last() {
        let grant: Grant = read(agent, scope, &path).await?;
        if may_deny(&grant.rules) {
            return Err(partial_view(&format!("the token's policy {:?} denies some", grant.name)));
        }
        for (kind, links) in [("role", grant.roles), ("policy", grant.policies)] {
            unread.extend(links.into_iter().flatten().map(|link| format!("{kind}/{}", link.id)));
        }
    }
    Ok(())
}

async fn read(agent: &Agent, scope: &Scope, path: &str) -> Result<Grant, ReadFailure> {
    match agent.read(Request::get(format!("acl/{path}")).within(scope)).await {
        Ok(reply) => Ok(reply.json()?),
        Err(error @ Error::Unavailable(_)) if agent.has_token() => Err(error.into()),
        Err(error) => Err(ReadFailure::Query(format!(
            "this Consul does not say whether ACLs hide a service, so tfsync must read its token's \
             policies; give it a token with `acl = \"read\"`, or any token and Consul 1.11 or later \
             ({error})"
        ))),
    }
}

/// Whether the rules may deny a service or a node. Rules that cannot be parsed count as denying.
fn may_deny(rules: &str) -> bool {
    let Ok(SyntaxNode { value: Value::Object(entries), .. }) =
        syntax::parse(Format::Hcl, "rules", rules)
    else {
        return true;
    };
    entries.iter().any(|entry| {
        let resource = entry.key.to_ascii_lowercase();
        matches!(resource.trim_end_matches("_prefix"), "service" | "node")
            && denies(&entry.key, &entry.node)
    })
}

fn denies(key: &str, node: &SyntaxNode) -> bool {
    match &node.value {
        Value::Object(entries) => entries.iter().any(|entry| denies(&entry.key, &entry.node)),
        Value::List(items) => items.iter().any(|item| denies(key, item)),
        Value::String(text) => {
            key.eq_ignore_ascii_case("policy") && text.eq_ignore_ascii_case("deny")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_denied_service_or_node_hides_one() {
        for (rules, hides) in [
            ("", false),
            (r#"service_prefix "" { policy = "read", intentions = "deny" }"#, false),
            (r#"key_prefix "vault/" { policy = "deny" }"#, false),
            (r#"service "db" { policy = "deny" }"#, true),
            (r#"node_prefix = { "db-" = { policy = "DENY" } }"#, true),
            (r#"{"service_prefix": [{"db": [{"policy": "deny"}]}]}"#, true),
            ("service {", true),
        ] {
            assert_eq!(may_deny(rules), hides, "{rules}");
        }
    }
}
