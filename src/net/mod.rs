//! HTTP clients. They obey the proxy variables except on loopback, and trust what Go programs
//! trust, so settings that work for Consul's own tools work here.

mod acceptor;
mod owner;
mod p521;
mod peer;
mod proxy;
mod server;
mod tls;
pub mod upstream;

use std::error::Error;
use std::path::Path;
use std::time::Duration;

pub use acceptor::{acceptor, common_name};
pub use owner::Connection;
pub use peer::peer_client;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
pub use server::{Server, read_body};

use crate::config::ClientTls;
use crate::text;

/// Large enough for a bundle of the certificates of every public authority.
const MAX_CREDENTIAL: u64 = 8 << 20;

/// Says what could not be set up or read. It holds no secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct NetError(String);

/// A client for any URL, with the system's roots. It follows redirects, so give it no credentials.
pub fn default_client() -> Result<reqwest::Client, NetError> {
    trusting_the_system()?
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(60))
        .build()
        .map_err(NetError::from)
}

/// The parameters that have a value, as they follow the `?` in a URL.
pub fn query<const N: usize>(parameters: [(&str, Option<String>); N]) -> String {
    let given = parameters.into_iter().filter_map(|(name, value)| {
        Some(format!("{name}={}", utf8_percent_encode(&value?, NON_ALPHANUMERIC)))
    });
    Vec::from_iter(given).join("&")
}

/// Reads a file that holds a token, a key or certificates.
pub fn read_text(path: &Path) -> Result<String, NetError> {
    text::read(path, MAX_CREDENTIAL).map_err(|error| NetError(error.to_string()))
}

/// A client that follows no redirect, which would turn a `POST` into a `GET` and report success.
pub fn webhook_client() -> Result<reqwest::Client, NetError> {
    Ok(trusting_the_system()?.redirect(reqwest::redirect::Policy::none()).build()?)
}

/// Installs the process-wide provider of cryptography, for the libraries that use it.
#[cfg(feature = "kubernetes")]
pub fn install_provider() {
    // This fails only if a provider is installed already.
    let _ = tls::provider().install_default();
}

/// A client with the identity in `tls`, which judges servers as every other client here does.
#[cfg(feature = "kubernetes")]
pub fn adopt(
    mut tls: rustls::ClientConfig,
    verify: bool,
    roots: Option<Vec<Vec<u8>>>,
    server_name: Option<&str>,
) -> Result<reqwest::ClientBuilder, NetError> {
    tls::replace_verifier(&mut tls, verify, roots, server_name)?;
    Ok(builder(tls))
}

fn trusting_the_system() -> Result<reqwest::ClientBuilder, NetError> {
    let tls = ClientTls { verify: true, ca: None, identity: None, server_name: None };
    Ok(builder(tls::client_config(&tls)?))
}

fn builder(tls: rustls::ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("tfsync/", env!("CARGO_PKG_VERSION")))
        .tls_backend_preconfigured(tls)
        .proxy(reqwest::Proxy::custom(proxy::for_url))
}

impl From<reqwest::Error> for NetError {
    /// Keeps the innermost cause: the outer ones say only that a request failed, and name its URL.
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut cause: &dyn Error = &error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        Self(tls::with_likely_cause(cause.to_string()))
    }
}
