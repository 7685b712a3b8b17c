//! A thin client for Consul's HTTP API: one request, one bounded answer. It neither retries nor
//! caches, and no error of its making holds a credential.

mod acl;
pub mod kv;
mod request;

use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderValue};
use serde::de::DeserializeOwned;

pub use self::acl::{Permission, Verdict};
pub use self::request::{Request, Scope};
use crate::config::{ConsulConfig, Endpoint, Token, Transport};
use crate::net::{self, NetError, Server};
use crate::task::Secret;

/// Consul holds a request for 7 s while it looks for a leader, and its own error is the better one.
const PATIENCE: Duration = Duration::from_secs(8);
const MAX_ANSWER: usize = 256 << 20;
/// Idle connections count towards Consul's limit for each client address too.
const MAX_IDLE: usize = 16;

pub struct Client {
    config: ConsulConfig,
    server: RwLock<Server>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// No request can succeed for now: the network, the cluster or the credentials are at fault.
    #[error("{0}")]
    Unavailable(String),
    /// In the words of Consul's own client, which people search for and alerts match.
    #[error("Consul refused the request: Unexpected response code: {} ({text})", status.as_u16())]
    Refused { status: StatusCode, text: String },
    /// The request cannot be made, or its answer cannot be read.
    #[error("{0}")]
    Invalid(String),
}

/// A success, or Consul's own word that there is no such key.
pub struct Reply {
    /// For the next blocking query. Never 0, which would not block.
    pub index: u64,
    pub filtering: Filtering,
    body: Option<Vec<u8>>,
}

/// Whether ACLs removed anything from an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filtering {
    Filtered,
    Complete,
    /// This Consul does not say.
    Unknown,
}

impl Client {
    /// Reads the certificates, and makes no request.
    pub fn new(config: &ConsulConfig) -> Result<Self, NetError> {
        Ok(Self { server: RwLock::new(connect(config)?), config: config.clone() })
    }

    /// Forgets the idle connections, which may be dead, and reads the certificates again.
    pub fn reconnect(&self) {
        match connect(&self.config) {
            Ok(server) => *self.server.write().unwrap_or_else(PoisonError::into_inner) = server,
            Err(error) => tracing::debug!(%error, "keeping the certificates that were loaded"),
        }
    }

    pub async fn send(&self, request: &Request) -> Result<Reply, Error> {
        let token = self.token()?;
        let server = self.server.read().unwrap_or_else(PoisonError::into_inner).clone();
        let mut http = request.build(&server, &self.config)?;
        if let Some(token) = &token {
            let mut value = HeaderValue::from_str(token.expose()).map_err(|_| {
                Error::Unavailable("the Consul token must be one line of plain text".into())
            })?;
            value.set_sensitive(true);
            http = http.header("X-Consul-Token", value);
        }
        if let Some(auth) = &self.config.auth {
            http = http.basic_auth(&auth.username, Some(auth.password.expose()));
        }

        let limit = PATIENCE + request.longest_wait();
        let response = tokio::time::timeout(limit, http.send())
            .await
            .map_err(|_| self.unreachable(format!("no answer within {} s", limit.as_secs())))?
            .map_err(|error| self.unreachable(NetError::from(error)))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = net::read_body(response, MAX_ANSWER).await.map_err(|e| self.unreachable(e))?;
        interpret(status, &headers, body, token.as_ref())
    }

    /// Succeeds if the agent answers and knows of a leader. It needs no permission.
    pub async fn ping(&self) -> Result<(), Error> {
        let leader: String = self.send(&Request::get("status/leader")).await?.json()?;
        if leader.is_empty() { Err(leaderless()) } else { Ok(()) }
    }

    pub fn has_token(&self) -> bool {
        self.config.token.is_some()
    }

    fn token(&self) -> Result<Option<Secret>, Error> {
        match &self.config.token {
            None => Ok(None),
            Some(Token::Value(token)) => Ok(Some(token.clone())),
            // An empty file is being rewritten. To go on without a token would hide the catalog.
            Some(Token::File(path)) => match net::read_text(path).as_deref().map(str::trim) {
                Ok("") => Err(format!("the token file {} is empty", path.display())),
                Ok(token) => Ok(Some(Secret::new(token))),
                Err(error) => Err(format!("no Consul token: {error}")),
            }
            .map_err(Error::Unavailable),
        }
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        let address = match &self.config.endpoint {
            // Without the user name and password that a URL can hold.
            Endpoint::Url(url) => url.rsplit('@').next().unwrap_or_default().to_owned(),
            Endpoint::Unix(path) => path.display().to_string(),
        };
        Error::Unavailable(format!("cannot reach Consul at {address}: {why}"))
    }
}

impl Reply {
    /// Empty for a missing key.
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

fn connect(config: &ConsulConfig) -> Result<Server, NetError> {
    let max_idle_conns = config.transport.max_idle_conns.min(MAX_IDLE);
    Server::new(&config.endpoint, &config.tls, &Transport { max_idle_conns, ..config.transport })
}

fn leaderless() -> Error {
    Error::Unavailable("Consul has no leader".into())
}

fn interpret(
    status: StatusCode,
    headers: &HeaderMap,
    body: Vec<u8>,
    token: Option<&Secret>,
) -> Result<Reply, Error> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let index = header("X-Consul-Index").and_then(|index| index.parse::<u64>().ok());
    // A proxy's 404 has no index, and says nothing about the key.
    let missing = status == StatusCode::NOT_FOUND && index.is_some();
    if !status.is_success() && !missing {
        return Err(refusal(status, &body, token));
    }
    if header("X-Consul-KnownLeader") == Some("false") {
        return Err(leaderless());
    }
    let filtering = match header("X-Consul-Results-Filtered-By-ACLs") {
        Some("true") => Filtering::Filtered,
        // That header is left out when false. This one shows a Consul of about the same age.
        _ if header("X-Consul-Default-ACL-Policy").is_some() => Filtering::Complete,
        _ => Filtering::Unknown,
    };
    Ok(Reply { index: index.unwrap_or(1).max(1), filtering, body: (!missing).then_some(body) })
}

fn refusal(status: StatusCode, body: &[u8], token: Option<&Secret>) -> Error {
    /// What an agent says when it has lost the server that it forwards to.
    const NO_SERVER: [&str; 3] =
        ["No known Consul servers", "rpc error getting client", "rpc error making call: EOF"];

    let mut text = String::from_utf8_lossy(body).into_owned();
    if let Some(token) = token.map(Secret::expose).filter(|token| !token.is_empty()) {
        text = text.replace(token, "(token)");
    }
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let text: String = text.trim().chars().take(300).map(printable).collect();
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
        let headers = headers.iter().map(|(k, v)| (k.parse().unwrap(), v.parse().unwrap()));
        let token = Secret::new("s3cret");
        interpret(status.try_into().unwrap(), &headers.collect(), body.into(), Some(&token))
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
    fn filtering_is_known_only_where_consul_reports_it() {
        let filtering = |headers| answer(200, headers, "[]").unwrap().filtering;
        let filtered = [("X-Consul-Results-Filtered-By-ACLs", "true")];
        assert_eq!(filtering(&filtered), Filtering::Filtered);
        assert_eq!(filtering(&[("X-Consul-Default-ACL-Policy", "deny")]), Filtering::Complete);
        assert_eq!(filtering(&[]), Filtering::Unknown);
    }

    #[test]
    fn a_refusal_is_one_line_without_the_token() {
        let error = answer(400, &[], "bad\ns3cret\n").err().unwrap();
        assert!(error.to_string().ends_with("code: 400 (bad (token))"), "{error}");
    }
}
