//! Requests to Vault, and the token that they carry.

use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::config::VaultConfig;
use crate::net::NetError;
use crate::net::upstream::{Product, Upstream, UpstreamResponse};
use crate::secrets::remember;
use crate::task::Secret;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const VAULT: Product =
    Product { name: "Vault", token_header: "X-Vault-Token", max_answer: 2 << 20 };
/// How soon a renewal that got no answer is tried again.
pub const RETRY: Duration = Duration::from_secs(2);
/// A token file may come to hold another token, so the token is looked at this often at least.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct VaultClient {
    config: VaultConfig,
    upstream: Upstream,
    /// The last wrapping token and what it held. It can be unwrapped only once.
    unwrapped: Mutex<Option<(Secret, Secret)>>,
}

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("{0}")]
    Unavailable(String),
    #[error("Vault has nothing at that path")]
    Missing,
    #[error("Vault answered {status}: {text}")]
    Refused { status: StatusCode, text: String },
}

impl VaultClient {
    pub fn new(config: &VaultConfig) -> Result<Self, NetError> {
        let upstream = Upstream::new(VAULT, &config.endpoint, &config.tls, &config.transport)?;
        Ok(Self { config: config.clone(), upstream, unwrapped: Mutex::default() })
    }

    /// The token as it is now.
    pub async fn token(&self) -> Result<Option<Secret>, VaultError> {
        let Some(token) = &self.config.token else { return Ok(None) };
        let given =
            self.upstream.token(token).map_err(|e| VaultError::Unavailable(e.to_string()))?;
        // An agent's sink holds a wrapped token as JSON.
        let sink: Value = serde_json::from_str(given.expose()).unwrap_or_default();
        let given = sink["token"].as_str().map_or(given, Secret::new);
        remember(given.expose());
        let token = if self.config.unwrap_token { self.unwrap_once(given).await? } else { given };
        remember(token.expose());
        Ok(Some(token))
    }

    async fn unwrap_once(&self, wrapping: Secret) -> Result<Secret, VaultError> {
        let mut last = self.unwrapped.lock().await;
        if let Some((_, token)) = last.as_ref().filter(|(known, _)| *known == wrapping) {
            return Ok(token.clone());
        }
        let failed = |why: &str| VaultError::Unavailable(format!("cannot unwrap the token: {why}"));
        let answer = self.send("sys/wrapping/unwrap", Some(&wrapping), Some(json!({}))).await;
        let answer = answer.map_err(|error| failed(&error.to_string()))?;
        let token = answer["auth"]["client_token"].as_str().map(Secret::new);
        let token = token.ok_or_else(|| failed("it wraps something other than a token"))?;
        *last = Some((wrapping, token.clone()));
        Ok(token)
    }

    /// Unwraps the token at once, since a wrapping is short-lived, and then keeps it renewed.
    pub async fn keep_token(&self) {
        let mut failing = false;
        loop {
            let result = match self.token().await {
                Ok(Some(token)) if self.config.renew_token => {
                    self.send("auth/token/renew-self", Some(&token), Some(json!({}))).await
                }
                Ok(_) => return,
                Err(error) => Err(error),
            };
            let pause = match &result {
                Ok(answer) => (lease_duration(&answer["auth"]) / 3).max(RETRY / 4),
                // A token that cannot be renewed, such as one that never expires.
                Err(VaultError::Refused { status: StatusCode::BAD_REQUEST, .. }) => LONGEST_PAUSE,
                Err(error) => {
                    if !failing {
                        tracing::warn!(%error, "cannot keep the Vault token alive");
                    }
                    if matches!(error, VaultError::Unavailable(_)) { RETRY } else { 15 * RETRY }
                }
            };
            failing = result.is_err();
            sleep(pause.min(LONGEST_PAUSE)).await;
        }
    }

    /// Reads `path`, or with a body writes it. It follows `/v1/`, and is encoded already.
    pub async fn send(
        &self,
        path: &str,
        token: Option<&Secret>,
        body: Option<Value>,
    ) -> Result<Value, VaultError> {
        let path = format!("/v1/{path}");
        let mut request = match body {
            Some(body) => self.upstream.request(Method::PUT, &path).json(&body),
            None => self.upstream.request(Method::GET, &path),
        };
        if let Some(namespace) = &self.config.namespace {
            request = request.header("X-Vault-Namespace", namespace);
        }
        // An agent or proxy may insist on this header.
        let request = request.header("X-Vault-Request", "true");
        let answer =
            self.upstream.send(request, token, REQUEST_TIMEOUT).await.map_err(|error| {
                // The cause may be a dead connection, or a certificate that has been replaced.
                self.upstream.reconnect();
                VaultError::Unavailable(error.to_string())
            })?;
        interpret(&answer)
    }
}

fn interpret(answer: &UpstreamResponse) -> Result<Value, VaultError> {
    let body: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let errors = body["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let text = Vec::from_iter(errors.flat_map(str::split_whitespace).take(60)).join(" ");
    let refused = VaultError::Refused { status: answer.status, text };
    match answer.status.as_u16() {
        200 if body.is_object() => Ok(body),
        200 => Err(VaultError::Unavailable("the answer is not one of Vault's".into())),
        204 | 404 => Err(VaultError::Missing),
        307 => Err(VaultError::Unavailable(
            "Vault redirects the request, as a standby does that cannot forward it, and tfsync \
             follows no redirect; make `address` lead to the active node"
                .into(),
        )),
        // 412 is from a replica that has yet to hear of the token.
        412 | 429 | 500.. => Err(VaultError::Unavailable(refused.to_string())),
        _ => Err(refused),
    }
}

pub fn lease_duration(answer: &Value) -> Duration {
    Duration::from_secs(answer["lease_duration"].as_u64().unwrap_or(0).min(u32::MAX.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_cannot_answer_for_now_says_nothing_of_the_secret_or_the_token() {
        let outcome =
            |status| interpret(&UpstreamResponse::sample(status, &[], r#"{"errors":["no"]}"#));
        for status in [307, 412, 429, 503] {
            assert!(matches!(outcome(status), Err(VaultError::Unavailable(_))), "{status}");
        }
        assert!(matches!(outcome(403), Err(VaultError::Refused { .. })));
        assert!(matches!(outcome(404), Err(VaultError::Missing)));
    }
}
