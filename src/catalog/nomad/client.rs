//! A thin client for Nomad's HTTP API, within a budget of connections. An answer counts only if it
//! is Nomad's own and the cluster has a leader. No error of its making holds the token.

use std::fmt::Display;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::catalog::publisher::Failure;
use crate::config::{Endpoint, NomadConfig, Transport};
use crate::net::{self, NetError, Server};

// Nomad allows 100 connections for each client address.
const BLOCKING_READS: usize = 48;
const SHORT_READS: usize = 16;
const MAX_IDLE: usize = 16;

/// How long a blocking query lasts. It is short because its end is what shows that the connection,
/// the leader and the token's permissions are still there.
const WAIT: Duration = Duration::from_secs(5);
/// Nomad holds a request for 5 s while it looks for a leader, and its own error is the better one.
const PATIENCE: Duration = Duration::from_secs(8);
/// Stands in for a blocking query when the budget has none left.
const POLL: Duration = Duration::from_secs(1);
const MAX_ANSWER: usize = 256 << 20;

pub struct Client {
    config: NomadConfig,
    server: RwLock<Server>,
    blocking_reads: Semaphore,
    short_reads: Semaphore,
}

#[derive(Debug)]
pub enum Error {
    /// Nomad says the same of an unknown token as of a missing permission.
    Denied {
        namespace: String,
    },
    NotFound(String),
    Failed(Failure),
}

pub struct Reply<T> {
    pub index: u64,
    pub body: T,
}

impl Client {
    /// Reads the certificates, and makes no request.
    pub fn new(config: &NomadConfig) -> Result<Self, NetError> {
        Ok(Self {
            server: RwLock::new(connect(config)?),
            config: config.clone(),
            blocking_reads: Semaphore::new(BLOCKING_READS),
            short_reads: Semaphore::new(SHORT_READS),
        })
    }

    /// Forgets the idle connections, which may be dead, and reads the certificates again.
    pub fn reconnect(&self) {
        match connect(&self.config) {
            Ok(server) => *self.server.write().unwrap_or_else(PoisonError::into_inner) = server,
            Err(error) => tracing::debug!(%error, "keeping the certificates that were loaded"),
        }
    }

    /// Asks the leader for what follows `/v1/`.
    pub async fn read<T: DeserializeOwned>(
        &self,
        path: &[&str],
        namespace: &str,
    ) -> Result<Reply<T>, Error> {
        let _permit = self.short_reads.acquire().await;
        self.send(path, namespace, None).await
    }

    /// As `read`, once the answer has moved past `index` or some seconds have gone by.
    pub async fn read_after<T: DeserializeOwned>(
        &self,
        path: &[&str],
        namespace: &str,
        index: u64,
    ) -> Result<Reply<T>, Error> {
        if let Ok(_permit) = self.blocking_reads.try_acquire() {
            let reply = self.send(path, namespace, Some(index)).await?;
            // A lower index is a restarted or restored cluster, or a leader that was deposed.
            if reply.index >= index {
                return Ok(reply);
            }
        } else {
            tokio::time::sleep(POLL).await;
        }
        self.read(path, namespace).await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        path: &[&str],
        namespace: &str,
        after: Option<u64>,
    ) -> Result<Reply<T>, Error> {
        let path = path.iter().map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        let path = path.fold("/v1".to_owned(), |path, part| format!("{path}/{part}"));
        let server = self.server.read().unwrap_or_else(PoisonError::into_inner).clone();
        let mut request = server.request(Method::GET, &path).query(&[("namespace", namespace)]);
        if let Some(region) = &self.config.region {
            request = request.query(&[("region", region)]);
        }
        let mut limit = PATIENCE;
        if let Some(index) = after {
            let wait = format!("{}s", WAIT.as_secs());
            request = request.query(&[("index", index.to_string()), ("wait", wait)]);
            limit += WAIT;
        }
        let token = self.config.token.as_ref().map(|token| token.expose());
        if let Some(token) = token {
            let mut value = HeaderValue::from_str(token)
                .map_err(|_| lost("the Nomad token must be one line of plain text"))?;
            value.set_sensitive(true);
            request = request.header("X-Nomad-Token", value);
        }

        let response = tokio::time::timeout(limit, request.send())
            .await
            .map_err(|_| self.unreachable(format!("no answer within {} s", limit.as_secs())))?
            .map_err(|error| self.unreachable(NetError::from(error)))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = net::read_body(response, MAX_ANSWER).await.map_err(|e| self.unreachable(e))?;
        if status != StatusCode::OK {
            return Err(refusal(status, &body, namespace, token));
        }
        interpret(&headers, &body)
    }

    fn unreachable(&self, why: impl Display) -> Error {
        let address = match &self.config.endpoint {
            // Without the user name and password that a URL can hold.
            Endpoint::Url(url) => url.rsplit('@').next().unwrap_or_default().to_owned(),
            Endpoint::Unix(path) => path.display().to_string(),
        };
        lost(format!("cannot reach Nomad at {address}: {why}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Denied { namespace } => Self::Query(format!(
                "the Nomad token is missing, wrong, expired or deleted, or lacks read-job \
                 in the namespace {namespace:?}"
            )),
            Error::NotFound(reason) => Self::Catalog(reason),
            Error::Failed(failure) => failure,
        }
    }
}

fn connect(config: &NomadConfig) -> Result<Server, NetError> {
    let max_idle_conns = config.transport.max_idle_conns.min(MAX_IDLE);
    Server::new(&config.endpoint, &config.tls, &Transport { max_idle_conns, ..config.transport })
}

fn lost(reason: impl Into<String>) -> Error {
    Error::Failed(Failure::Catalog(reason.into()))
}

fn interpret<T: DeserializeOwned>(headers: &HeaderMap, body: &[u8]) -> Result<Reply<T>, Error> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let index = header("X-Nomad-Index").and_then(|index| index.parse().ok()).ok_or_else(|| {
        lost("the answer has no X-Nomad-Index; check the address, and any proxy on the way")
    })?;
    if header("X-Nomad-KnownLeader") == Some("false") {
        return Err(lost("Nomad has no leader"));
    }
    let body = serde_json::from_slice(body).map_err(|error| {
        lost(format!("Nomad's answer is not as expected at {}:{}", error.line(), error.column()))
    })?;
    Ok(Reply { index, body })
}

fn refusal(status: StatusCode, body: &[u8], namespace: &str, token: Option<&str>) -> Error {
    let mut text = String::from_utf8_lossy(body).into_owned();
    if let Some(token) = token.filter(|token| !token.is_empty()) {
        text = text.replace(token, "(token)");
    }
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let text: String = text.trim().chars().take(300).map(printable).collect();
    let reason = format!("Nomad refused the request with {} ({text})", status.as_u16());
    match status {
        StatusCode::FORBIDDEN => Error::Denied { namespace: namespace.to_owned() },
        StatusCode::NOT_FOUND => Error::NotFound(reason),
        _ if text.contains("No cluster leader") => lost("Nomad has no leader"),
        _ => lost(reason),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_list_counts_only_from_a_nomad_that_has_a_leader() {
        let counts = |headers: &[(&str, &str)], body: &str| {
            let headers = headers.iter().map(|(k, v)| (k.parse().unwrap(), v.parse().unwrap()));
            interpret::<Vec<u8>>(&headers.collect(), body.as_bytes()).is_ok()
        };
        let index = ("X-Nomad-Index", "7");
        assert!(counts(&[index], "[]"));
        assert!(!counts(&[], "[]"));
        assert!(!counts(&[index], ""));
        assert!(!counts(&[index, ("X-Nomad-KnownLeader", "false")], "[]"));
    }

    #[test]
    fn a_refusal_is_one_line_without_the_token() {
        let error = refusal(StatusCode::BAD_GATEWAY, b"bad\ns3cret\n", "default", Some("s3cret"));
        assert!(Failure::from(error).reason().ends_with("502 (bad (token))"));
    }
}
