//! Requests to Vault, and the token that they carry.

use std::time::Duration;

use reqwest::header::HeaderValue;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::config::{Token, VaultConfig};
use crate::net::{self, NetError, Server};
use crate::secrets::remember;
use crate::task::Secret;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER: usize = 2 << 20;
/// How soon a renewal that got no answer is tried again.
pub const RETRY: Duration = Duration::from_secs(2);
/// A token file may come to hold another token, so the token is looked at this often at least.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct Client {
    config: VaultConfig,
    server: Server,
    /// The last wrapping token and what it held. It can be unwrapped only once.
    unwrapped: Mutex<Option<(Secret, Secret)>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unavailable(String),
    #[error("Vault has nothing at that path")]
    Missing,
    #[error("Vault answered {status}: {text}")]
    Refused { status: StatusCode, text: String },
}

impl Client {
    pub fn new(config: &VaultConfig) -> Result<Self, NetError> {
        let server = Server::new(&config.endpoint, &config.tls, &config.transport)?;
        Ok(Self { config: config.clone(), server, unwrapped: Mutex::default() })
    }

    /// The token as it is now.
    pub async fn token(&self) -> Result<Option<Secret>, Error> {
        let given = match &self.config.token {
            None => return Ok(None),
            Some(Token::Value(token)) => token.clone(),
            Some(Token::File(path)) => match net::read_text(path).as_deref().map(str::trim) {
                Ok("") => Err(format!("the token file {} is empty", path.display())),
                // An agent's sink holds a wrapped token as JSON.
                Ok(text) => Ok(serde_json::from_str::<Value>(text)
                    .ok()
                    .and_then(|sink| sink["token"].as_str().map(Secret::new))
                    .unwrap_or_else(|| Secret::new(text))),
                Err(error) => Err(format!("no Vault token: {error}")),
            }
            .map_err(Error::Unavailable)?,
        };
        remember(given.expose());
        let token = if self.config.unwrap_token { self.unwrap_once(given).await? } else { given };
        remember(token.expose());
        Ok(Some(token))
    }

    async fn unwrap_once(&self, wrapping: Secret) -> Result<Secret, Error> {
        let mut last = self.unwrapped.lock().await;
        if let Some((_, token)) = last.as_ref().filter(|(known, _)| *known == wrapping) {
            return Ok(token.clone());
        }
        let failed = |why: &str| Error::Unavailable(format!("cannot unwrap the token: {why}"));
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
                Err(Error::Refused { status: StatusCode::BAD_REQUEST, .. }) => LONGEST_PAUSE,
                Err(error) => {
                    if !failing {
                        tracing::warn!(%error, "cannot keep the Vault token alive");
                    }
                    if matches!(error, Error::Unavailable(_)) { RETRY } else { 15 * RETRY }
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
    ) -> Result<Value, Error> {
        let path = format!("/v1/{path}");
        let mut request = match body {
            Some(body) => self.server.request(Method::PUT, &path).json(&body),
            None => self.server.request(Method::GET, &path),
        };
        if let Some(token) = token {
            let mut value = HeaderValue::from_str(token.expose()).map_err(|_| {
                Error::Unavailable("the Vault token must be one line of plain text".into())
            })?;
            value.set_sensitive(true);
            request = request.header("X-Vault-Token", value);
        }
        if let Some(namespace) = &self.config.namespace {
            request = request.header("X-Vault-Namespace", namespace);
        }
        let unreachable = |why: NetError| Error::Unavailable(format!("cannot reach Vault: {why}"));
        // An agent or proxy may insist on this header.
        let response = request.header("X-Vault-Request", "true").timeout(PATIENCE).send().await;
        let response = response.map_err(|error| unreachable(error.into()))?;
        let status = response.status();
        let body = net::read_body(response, MAX_ANSWER).await.map_err(unreachable)?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let errors = answer["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let text = Vec::from_iter(errors.flat_map(str::split_whitespace).take(60)).join(" ");
        match status.as_u16() {
            200 if answer.is_object() => Ok(answer),
            200 => Err(Error::Unavailable("the answer is not one of Vault's".into())),
            204 | 404 => Err(Error::Missing),
            429 | 500.. => Err(Error::Unavailable(Error::Refused { status, text }.to_string())),
            _ => Err(Error::Refused { status, text }),
        }
    }
}

pub fn lease_duration(answer: &Value) -> Duration {
    Duration::from_secs(answer["lease_duration"].as_u64().unwrap_or(0).min(u32::MAX.into()))
}
