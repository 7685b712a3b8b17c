//! A thin client for Consul's HTTP API: one request, one bounded answer. It neither retries nor
//! caches, and no error of its making holds a credential.

mod acl;
pub mod kv;
mod request;

use std::time::Duration;

use reqwest::StatusCode;
use serde::de::DeserializeOwned;

pub use self::acl::AclPermission;
pub use self::request::{Request, Scope};
use crate::config::ConsulConfig;
use crate::net::NetError;
use crate::net::upstream::{Product, Upstream, UpstreamResponse};
use crate::task::Secret;

/// The most operations in one transaction, on the oldest Consul.
pub const MAX_TXN_OPS: usize = 64;

/// Consul holds a request for 7 s while it looks for a leader, and its own error is the better one.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
const CONSUL: Product =
    Product { name: "Consul", token_header: "X-Consul-Token", max_answer: 256 << 20 };

pub struct Client {
    config: ConsulConfig,
    upstream: Upstream,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// No request can succeed for now: the network, the cluster or the credentials are at fault.
    #[error("{0}")]
    Unavailable(String),
    /// A refusal, worded as Consul's own client words it, since people and alerts search for that.
    #[error("Consul refused the request: Unexpected response code: {} ({text})", status.as_u16())]
    Refused { status: StatusCode, text: String },
    /// The request cannot be made, or its answer cannot be read.
    #[error("{0}")]
    Invalid(String),
}

/// A successful answer, or Consul's own answer that there is no such key.
pub struct Reply {
    /// The index for the next blocking query. It is never 0, which would not block.
    pub index: u64,
    pub filtering: Filtering,
    body: Option<Vec<u8>>,
}

/// Whether ACLs removed anything from an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filtering {
    Filtered,
    Complete,
    /// This version of Consul does not report filtering.
    Unknown,
}

impl Client {
    /// Reads the certificates, and makes no request.
    pub fn new(config: &ConsulConfig) -> Result<Self, NetError> {
        let upstream = Upstream::new(CONSUL, &config.endpoint, &config.tls, &config.transport)?;
        Ok(Self { config: config.clone(), upstream })
    }

    /// Replaces the connections after a failure, which an idle connection or an old certificate may
    /// have caused.
    pub fn reconnect(&self) {
        self.upstream.reconnect();
    }

    pub async fn send(&self, request: &Request) -> Result<Reply, Error> {
        let token = self.config.token.as_ref().map(|it| self.upstream.token(it)).transpose()?;
        let mut http = request.build(&self.upstream, &self.config)?;
        if let Some(auth) = &self.config.auth {
            http = http.basic_auth(&auth.username, Some(auth.password.expose()));
        }
        let timeout = REQUEST_TIMEOUT + request.longest_wait();
        let answer = self.upstream.send(http, token.as_ref(), timeout).await?;
        if request.reports_conflicts && answer.status == StatusCode::CONFLICT {
            // A refusal's headers are ignored, since a recent Consul denies having a leader in them.
            return Ok(Reply { index: 1, filtering: Filtering::Unknown, body: Some(answer.body) });
        }
        interpret(answer, token.as_ref())
    }

    /// Succeeds if the agent answers and knows of a leader. It needs no permission.
    pub async fn ping(&self) -> Result<(), Error> {
        let leader: String = self.send(&Request::get("status/leader")).await?.json()?;
        if leader.is_empty() { Err(leaderless()) } else { Ok(()) }
    }

    pub fn has_token(&self) -> bool {
        self.config.token.is_some()
    }
}

impl From<NetError> for Error {
    fn from(error: NetError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl Reply {
    /// The body, which is empty for a missing key.
    pub fn bytes(&self) -> &[u8] {
        self.body.as_deref().unwrap_or_default()
    }

    /// A missing key reads as the default value.
    pub fn json<T: DeserializeOwned + Default>(&self) -> Result<T, Error> {
        self.body.as_deref().map_or_else(|| Ok(T::default()), serde_json::from_slice).map_err(|e| {
            // serde's own message can quote a value, and a value can be a secret.
            let (line, column) = (e.line(), e.column());
            Error::Invalid(format!("Consul's answer is not as expected at {line}:{column}"))
        })
    }
}

fn leaderless() -> Error {
    Error::Unavailable("Consul has no leader".into())
}

fn interpret(answer: UpstreamResponse, token: Option<&Secret>) -> Result<Reply, Error> {
    let index = answer.header("X-Consul-Index").and_then(|index| index.parse::<u64>().ok());
    // A proxy's 404 has no index, and says nothing about the key.
    let missing = answer.status == StatusCode::NOT_FOUND && index.is_some();
    if !answer.status.is_success() && !missing {
        return Err(refusal(answer.status, answer.complaint(token)));
    }
    // The dump of nodes is given without a leader, even to a consistent read.
    if answer.header("X-Consul-KnownLeader") == Some("false") {
        return Err(leaderless());
    }
    let filtering = filtering(&answer, token.is_some());
    Ok(Reply {
        index: index.unwrap_or(1).max(1),
        filtering,
        body: (!missing).then_some(answer.body),
    })
}

fn filtering(answer: &UpstreamResponse, has_token: bool) -> Filtering {
    if answer.header("X-Consul-Results-Filtered-By-ACLs") == Some("true") {
        return Filtering::Filtered;
    }
    // That header is left out when false, and for a request without a token. This one shows a
    // Consul of about the same age, and says "allow" where ACLs are off.
    match answer.header("X-Consul-Default-ACL-Policy") {
        Some(policy) if has_token || policy == "allow" => Filtering::Complete,
        _ => Filtering::Unknown,
    }
}

fn refusal(status: StatusCode, text: String) -> Error {
    /// What an agent says when it has lost the server that it forwards to.
    const NO_SERVER: [&str; 3] =
        ["No known Consul servers", "rpc error getting client", "rpc error making call: EOF"];

    if text.contains("No cluster leader") {
        leaderless()
    } else if text.contains("ACL not found") {
        Error::Unavailable("Consul does not know the token: it is deleted, expired or wrong".into())
    } else if matches!(status.as_u16(), 429 | 502..=504)
        || NO_SERVER.iter().any(|it| text.contains(it))
    {
        Error::Unavailable(Error::Refused { status, text }.to_string())
    } else {
        Error::Refused { status, text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, headers: &[(&str, &str)], body: &str) -> Result<Reply, Error> {
        interpret(UpstreamResponse::sample(status, headers, body), Some(&Secret::new("s3cret")))
    }

    #[test]
    fn only_consuls_own_404_means_no_such_key() {
        let reply = answer(404, &[("X-Consul-Index", "0")], "").unwrap();
        assert_eq!((reply.index, reply.json::<Vec<u8>>().unwrap()), (1, vec![]));
        assert!(matches!(answer(404, &[], "no route"), Err(Error::Refused { .. })));
    }

    #[test]
    fn an_answer_without_a_leader_is_no_answer() {
        let stale = answer(200, &[("X-Consul-KnownLeader", "false")], "[]");
        assert!(matches!(stale, Err(Error::Unavailable(_))));
        assert!(matches!(answer(500, &[], "No cluster leader"), Err(Error::Unavailable(_))));
    }

    #[test]
    fn a_rate_limit_or_a_lost_token_is_an_outage_and_a_missing_permission_is_not() {
        for (status, text, is_outage) in [
            (429, "rate limit exceeded, try a different server", true),
            (503, "rate limit exceeded, try again later", true),
            (403, "token does not exist: ACL not found", true),
            (403, "Permission denied: anonymous token lacks permission 'key:read'", false),
        ] {
            let outcome = answer(status, &[], text);
            assert_eq!(matches!(outcome, Err(Error::Unavailable(_))), is_outage, "{text}");
        }
    }

    #[test]
    fn filtering_is_known_only_where_consul_reports_it() {
        let policy = |policy| ("X-Consul-Default-ACL-Policy", policy);
        for (header, has_token, expected) in [
            (("X-Consul-Results-Filtered-By-ACLs", "true"), true, Filtering::Filtered),
            (policy("deny"), true, Filtering::Complete),
            (policy("deny"), false, Filtering::Unknown),
            (policy("allow"), false, Filtering::Complete),
            (("X-Consul-Index", "7"), true, Filtering::Unknown),
        ] {
            let answer = UpstreamResponse::sample(200, &[header], "[]");
            assert_eq!(filtering(&answer, has_token), expected, "{header:?}");
        }
    }

    #[test]
    fn a_refusal_is_one_line_without_the_token() {
        let error = answer(400, &[], "bad\ns3cret\n").err().unwrap();
        assert!(error.to_string().ends_with("code: 400 (bad (token))"), "{error}");
    }
}
