//! A client of the daemon's API. A flag wins over its variable, and no request has a time limit,
//! since an answer may wait for a whole apply.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use super::flags::{GoSwitch, go_bool};
use super::output::complain;
use crate::api::{ErrorCode, ErrorDetail, ErrorReply};
use crate::config::{ClientTls, Endpoint, Identity, Transport};
use crate::net::{self, NetError, Server};
use crate::task::Secret;

const DEFAULT_ADDRESS: &str = "http://localhost:8558";
const MAX_ANSWER: usize = 256 << 20;
const TRANSPORT: Transport = Transport {
    dial_keep_alive: Duration::from_secs(30),
    dial_timeout: Duration::from_secs(30),
    tls_handshake_timeout: Duration::from_secs(10),
    // A connection that is kept across a prompt may have been closed meanwhile.
    idle_conn_timeout: Duration::ZERO,
    max_idle_conns: 0,
};

#[derive(Args, Default)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// The daemon's address [env: CTS_ADDRESS] [default: http://localhost:8558]
    #[arg(long, value_name = "URL")]
    http_addr: Option<String>,
    /// Deprecated: replaces the port of CTS_ADDRESS or of the default
    #[arg(long)]
    port: Option<u16>,
    /// A file that holds the API token [default: the value of TFSYNC_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Why you give a command that changes something, for the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The authority that signed the daemon's certificate [env: CTS_CACERT]
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// A directory of authorities, used if there is no -ca-cert [env: CTS_CAPATH]
    #[arg(long, value_name = "DIR")]
    ca_path: Option<PathBuf>,
    /// A certificate to show to the daemon [env: CTS_CLIENT_CERT]
    #[arg(long, value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// Its key [env: CTS_CLIENT_KEY]
    #[arg(long, value_name = "FILE")]
    client_key: Option<PathBuf>,
    /// Check the daemon's certificate [env: CTS_SSL_VERIFY] [default: true]
    #[arg(long, switch = true, default_value = None)]
    ssl_verify: Option<bool>,
}

pub struct ApiClient {
    server: Server,
    url: Url,
    token: Option<Secret>,
    reason: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{status}: {message}")]
    Refused { status: StatusCode, code: ErrorCode, message: String },
    #[error("{0}")]
    Other(String),
}

impl ClientError {
    /// For `-json`. The code is `unknown` if the daemon gave none.
    pub fn detail(&self) -> ErrorDetail {
        let code = match self {
            Self::Refused { code, .. } => *code,
            Self::Other(_) => ErrorCode::Unknown,
        };
        ErrorDetail { message: self.to_string(), code }
    }
}

impl From<NetError> for ClientError {
    fn from(error: NetError) -> Self {
        Self::Other(error.to_string())
    }
}

fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl ConnectionFlags {
    /// Reads the certificates and the token, and makes no request.
    pub fn open(&self) -> Result<ApiClient, ClientError> {
        let url = self.url()?;
        let server = Server::new(&Endpoint::Url(url.to_string()), &self.tls()?, &TRANSPORT)?;
        let token = match &self.token_file {
            Some(path) => Some(net::read_text(path)?.trim().to_owned()),
            None => var("TFSYNC_TOKEN"),
        };
        if token.as_ref().is_some_and(|text| text.is_empty() || text.contains(char::is_control)) {
            return Err(ClientError::Other("the token must be one line of text".to_owned()));
        }
        Ok(ApiClient { server, url, token: token.map(Secret::new), reason: self.reason.clone() })
    }

    fn url(&self) -> Result<Url, ClientError> {
        let address = self.http_addr.clone().or_else(|| var("CTS_ADDRESS"));
        let url = Url::parse(address.as_deref().unwrap_or(DEFAULT_ADDRESS)).ok();
        let mut url =
            url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
                ClientError::Other(format!(
                    "the address must start with http:// or https://, as in {DEFAULT_ADDRESS}"
                ))
            })?;
        if self.port.is_some() {
            complain("warning: -port is deprecated; use -http-addr");
            if self.http_addr.is_none() {
                // It fails only for a URL with no host, and both schemes demand one.
                let _ = url.set_port(self.port);
            }
        }
        Ok(url)
    }

    fn tls(&self) -> Result<ClientTls, ClientError> {
        let path =
            |flag: &Option<PathBuf>, name| flag.clone().or_else(|| var(name).map(Into::into));
        let cert = path(&self.client_cert, "CTS_CLIENT_CERT");
        let key = path(&self.client_key, "CTS_CLIENT_KEY");
        if cert.is_some() != key.is_some() {
            let advice = "give both -client-cert and -client-key, or neither";
            return Err(ClientError::Other(advice.to_owned()));
        }
        let verify = self.ssl_verify.or_else(|| go_bool(&var("CTS_SSL_VERIFY")?).ok());
        Ok(ClientTls {
            verify: verify.unwrap_or(true),
            ca: path(&self.ca_cert, "CTS_CACERT").or_else(|| path(&self.ca_path, "CTS_CAPATH")),
            identity: cert.zip(key).map(|(cert, key)| Identity { cert, key }),
            server_name: None,
        })
    }
}

impl ApiClient {
    pub async fn get(&self, path: &str) -> Result<Value, ClientError> {
        self.call(Method::GET, path, None).await
    }

    /// The JSON of a successful answer.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, ClientError> {
        let reason = self.reason.as_ref().filter(|_| method != Method::GET);
        let mut request = self.server.request(method, path);
        if let Some(reason) = reason {
            request = request.query(&[("reason", reason)]);
        }
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose());
        }
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = request.send().await.map_err(|error| self.explain(error))?;
        let status = response.status();
        let body = net::read_body(response, MAX_ANSWER).await?;
        if status.is_success() {
            let json = serde_json::from_slice(&body);
            return json.map_err(|error| ClientError::Other(format!("not a JSON answer: {error}")));
        }
        let (code, mut message) = match serde_json::from_slice(&body) {
            Ok(ErrorReply { error }) => (error.code, error.message),
            Err(_) => (
                ErrorCode::Unknown,
                String::from_utf8_lossy(&body).trim().chars().take(500).collect(),
            ),
        };
        if status == StatusCode::UNAUTHORIZED {
            message += "\nGive the daemon's token with -token-file or TFSYNC_TOKEN.";
        }
        Err(ClientError::Refused { status, code, message })
    }

    /// Says what to do, in the words that Go's TLS errors have taught CTS's users.
    fn explain(&self, error: reqwest::Error) -> ClientError {
        let connected = !error.is_connect();
        let cause = NetError::from(error).to_string();
        let has = |words: &[&str]| words.iter().any(|word| cause.contains(word));
        let advice = if has(&["InvalidContentType"]) {
            "The server gave an HTTP response to HTTPS client; use http:// in the address."
        } else if has(&["UnknownIssuer", "BadSignature", "CaUsedAsEndEntity"]) {
            "Its certificate is signed by unknown authority; name the authority with -ca-cert."
        } else if has(&["peer certificate"]) {
            "Check that its certificate is current, and is for this host name."
        } else if has(&["fatal alert"]) || (connected && self.url.scheme() == "https") {
            "A daemon with verify_incoming hangs up on a bad certificate or none (certificate \
             required); check -client-cert and -client-key."
        } else if connected {
            "If the daemon is still running, this may have sent an HTTP request to an HTTPS \
             server; consider using https scheme."
        } else {
            "Is the daemon running? Name its address with -http-addr or CTS_ADDRESS."
        };
        let origin = self.url.origin().ascii_serialization();
        ClientError::Other(format!("no answer from {origin}: {cause}\n{advice}"))
    }
}
