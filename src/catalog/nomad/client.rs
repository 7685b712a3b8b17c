//! A thin client for Nomad's HTTP API, within a budget of connections. A listing counts only if it
//! is Nomad's own and the cluster has a leader. No error of its making holds the token.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::catalog::publisher::ReadFailure;
use crate::config::NomadConfig;
use crate::net::NetError;
use crate::net::upstream::{Product, Upstream, UpstreamResponse};

// Nomad allows 100 connections for each client address. Checks have a budget of their own.
const BLOCKING_READS: usize = 48;
const SHORT_READS: usize = 16;

/// How long a blocking query lasts. It is short because its end is what shows that the connection,
/// the leader and the token's permissions are still there.
const WAIT: Duration = Duration::from_secs(5);
/// Nomad holds a request for 5 s while it looks for a leader, and its own error is the better one.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(8);
/// How often Nomad is polled when the budget has no blocking query left.
const POLL: Duration = Duration::from_secs(1);
const NOMAD: Product =
    Product { name: "Nomad", token_header: "X-Nomad-Token", max_answer: 256 << 20 };

pub struct NomadClient {
    config: NomadConfig,
    upstream: Upstream,
    blocking_reads: Semaphore,
    short_reads: Semaphore,
}

#[derive(Debug)]
pub enum NomadError {
    /// Nomad says the same of an unknown token as of a missing permission.
    Denied {
        namespace: String,
    },
    NotFound(String),
    Failed(ReadFailure),
}

pub struct NomadReply<T> {
    pub index: u64,
    pub body: T,
}

impl NomadClient {
    /// Reads the certificates, and makes no request.
    pub fn new(config: &NomadConfig) -> Result<Self, NetError> {
        Ok(Self {
            upstream: Upstream::new(NOMAD, &config.endpoint, &config.tls, &config.transport)?,
            config: config.clone(),
            blocking_reads: Semaphore::new(BLOCKING_READS),
            short_reads: Semaphore::new(SHORT_READS),
        })
    }

    /// Replaces the connections after a failure, which an idle connection or an old certificate may
    /// have caused.
    pub fn reconnect(&self) {
        self.upstream.reconnect();
    }

    /// Asks the leader for what follows `/v1/`.
    pub async fn read<T: DeserializeOwned>(
        &self,
        path: &[&str],
        namespace: &str,
    ) -> Result<NomadReply<T>, NomadError> {
        let _permit = self.short_reads.acquire().await;
        interpret(&self.send(path, namespace, None).await?)
    }

    /// As `read`, once the answer has moved past `index` or some seconds have gone by.
    pub async fn read_after<T: DeserializeOwned>(
        &self,
        path: &[&str],
        namespace: &str,
        index: u64,
    ) -> Result<NomadReply<T>, NomadError> {
        if let Ok(_permit) = self.blocking_reads.try_acquire() {
            let reply = interpret(&self.send(path, namespace, Some(index)).await?)?;
            // A lower index is a restarted or restored cluster, or a leader that was deposed.
            if reply.index >= index {
                return Ok(reply);
            }
        } else {
            tokio::time::sleep(POLL).await;
        }
        self.read(path, namespace).await
    }

    /// Asks for something whose answer need have no index, as a client's has not. The caller
    /// bounds how many of these there are.
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        namespace: &str,
    ) -> Result<T, NomadError> {
        parse(&self.send(path, namespace, None).await?)
    }

    async fn send(
        &self,
        path: &[&str],
        namespace: &str,
        after: Option<u64>,
    ) -> Result<UpstreamResponse, NomadError> {
        let path = path.iter().map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        let path = path.fold("/v1".to_owned(), |path, part| format!("{path}/{part}"));
        let mut request =
            self.upstream.request(Method::GET, &path).query(&[("namespace", namespace)]);
        if let Some(region) = &self.config.region {
            request = request.query(&[("region", region)]);
        }
        let mut limit = RESPONSE_TIMEOUT;
        if let Some(index) = after {
            let wait = format!("{}s", WAIT.as_secs());
            request = request.query(&[("index", index.to_string()), ("wait", wait)]);
            limit += WAIT;
        }
        let token = self.config.token.as_ref();
        let answer = self.upstream.send(request, token, limit).await;
        let answer = answer.map_err(|error| lost(error.to_string()))?;
        match answer.status {
            StatusCode::OK => Ok(answer),
            status => Err(refusal(status, &answer.complaint(token), namespace)),
        }
    }
}

impl From<NomadError> for ReadFailure {
    fn from(error: NomadError) -> Self {
        match error {
            NomadError::Denied { namespace } => Self::Query(format!(
                "the Nomad token is missing, wrong, expired or deleted, or lacks read-job \
                 in the namespace {namespace:?}"
            )),
            NomadError::NotFound(reason) => Self::Catalog(reason),
            NomadError::Failed(failure) => failure,
        }
    }
}

fn lost(reason: impl Into<String>) -> NomadError {
    NomadError::Failed(ReadFailure::Catalog(reason.into()))
}

fn interpret<T: DeserializeOwned>(answer: &UpstreamResponse) -> Result<NomadReply<T>, NomadError> {
    let index =
        answer.header("X-Nomad-Index").and_then(|index| index.parse().ok()).ok_or_else(|| {
            lost("the answer has no X-Nomad-Index; check the address, and any proxy on the way")
        })?;
    if answer.header("X-Nomad-KnownLeader") == Some("false") {
        return Err(lost("Nomad has no leader"));
    }
    Ok(NomadReply { index, body: parse(answer)? })
}

fn parse<T: DeserializeOwned>(answer: &UpstreamResponse) -> Result<T, NomadError> {
    serde_json::from_slice(&answer.body).map_err(|error| {
        lost(format!("Nomad's answer is not as expected at {}:{}", error.line(), error.column()))
    })
}

fn refusal(status: StatusCode, text: &str, namespace: &str) -> NomadError {
    let reason = format!("Nomad refused the request with {} ({text})", status.as_u16());
    match status {
        StatusCode::FORBIDDEN => NomadError::Denied { namespace: namespace.to_owned() },
        StatusCode::NOT_FOUND => NomadError::NotFound(reason),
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
            interpret::<Vec<u8>>(&UpstreamResponse::sample(200, headers, body)).is_ok()
        };
        let index = ("X-Nomad-Index", "7");
        assert!(counts(&[index], "[]"));
        assert!(!counts(&[], "[]"));
        assert!(!counts(&[index], ""));
        assert!(!counts(&[index, ("X-Nomad-KnownLeader", "false")], "[]"));
    }
}
