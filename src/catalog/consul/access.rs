//! Finds out whether the token has some permissions now.
//!
//! The servers filter answers by the current policy, while a client agent goes by a cached one. So
//! the agent's word would take a revocation for a removal, and hold removals up after a grant. It
//! is asked only about what the servers cannot be.

use futures_util::future::try_join_all;

use super::agent::Agent;
use crate::consul::{AclPermission, Error, MAX_TXN_OPS, Scope};

/// How many permissions are asked for singly at a time.
const AT_ONCE: usize = 8;

/// The requests that a proxy must allow, for the error message after [`Access::Withheld`].
pub const REQUESTS: &str = "PUT /v1/txn, GET /v1/config/service-defaults/* and \
                            GET /v1/coordinate/node/*";

pub enum Access {
    /// The token has all the permissions, or there are no ACLs.
    Granted,
    /// The first permission that the token does not have.
    Lacks(AclPermission),
    /// Something in front of Consul does not pass the question on.
    Withheld(Error),
}

pub async fn check(
    agent: &Agent,
    scope: &Scope,
    wanted: &[AclPermission],
) -> Result<Access, Error> {
    match first_lacking(agent, scope, wanted).await {
        Ok(lacking) => Ok(lacking.cloned().map_or(Access::Granted, Access::Lacks)),
        Err(error @ Error::Refused { status, .. }) if status.is_client_error() => {
            Ok(Access::Withheld(error))
        }
        Err(error) => Err(error),
    }
}

/// Only the agent's own word that ACLs are off counts. That is its configuration, and not cached.
pub async fn are_acls_off(agent: &Agent, scope: &Scope) -> bool {
    let anything = AclPermission::Service(AclPermission::ANY.into());
    matches!(agent.ask(|client| client.may_read_by_cache(scope, &anything)).await, Ok(None))
}

async fn first_lacking<'a>(
    agent: &Agent,
    scope: &Scope,
    wanted: &'a [AclPermission],
) -> Result<Option<&'a AclPermission>, Error> {
    for batch in wanted.chunks(MAX_TXN_OPS) {
        let verdicts = agent.ask(|client| client.may_read_each(scope, batch)).await?;
        let mut open = Vec::from_iter(batch.iter().zip(verdicts));
        open.retain(|(_, verdict)| *verdict != Some(true));
        for few in open.chunks(AT_ONCE) {
            let asked = few.iter().map(|&(one, verdict)| may_read(agent, scope, one, verdict));
            let allowed = try_join_all(Vec::from_iter(asked)).await?;
            if let Some(position) = allowed.iter().position(|allowed| !allowed) {
                return Ok(Some(few[position].0));
            }
        }
    }
    Ok(None)
}

/// A transaction's denial is checked too, since only a plain read is sure to be made in the
/// namespace and partition that the token implies.
async fn may_read(
    agent: &Agent,
    scope: &Scope,
    wanted: &AclPermission,
    by_transaction: Option<bool>,
) -> Result<bool, Error> {
    match (agent.ask(|client| client.may_read(scope, wanted)).await, by_transaction) {
        (Ok(Some(allowed)), _) | (Ok(None) | Err(Error::Refused { .. }), Some(allowed)) => {
            Ok(allowed)
        }
        (Ok(None), None) => {
            Ok(agent.ask(|client| client.may_read_by_cache(scope, wanted)).await?.unwrap_or(true))
        }
        (Err(error), _) => Err(error),
    }
}
