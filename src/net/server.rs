//! A client for one configured server, over TCP, TLS or a Unix socket.

use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{HOST, HeaderMap};
use reqwest::{Method, RequestBuilder, Response, Url, redirect};

use super::{NetError, builder, proxy, tls};
use crate::config::{ClientTls, Endpoint, Transport};

/// How long a body may make no progress.
const STALL: Duration = Duration::from_secs(10);

/// A client that follows no redirect, so credentials go to this server only. Clones share their
/// connections.
#[derive(Clone)]
pub struct Server {
    client: reqwest::Client,
    base: String,
}

impl Server {
    /// Reads the certificates, and makes no request.
    pub fn new(
        endpoint: &Endpoint,
        tls: &ClientTls,
        transport: &Transport,
    ) -> Result<Self, NetError> {
        let mut url = Url::parse(match endpoint {
            Endpoint::Url(url) => url,
            Endpoint::Unix(_) => "http://localhost",
        })
        .map_err(|error| NetError(format!("the address is not a URL: {error}")))?;
        let secure = url.scheme() == "https";
        let config = if secure { tls::client_config(tls)? } else { tls::trusting_nobody()? };
        let mut builder = builder(config)
            .redirect(redirect::Policy::none())
            .pool_max_idle_per_host(transport.max_idle_conns)
            .pool_idle_timeout(unless_zero(transport.idle_conn_timeout))
            .tcp_keepalive(unless_zero(transport.dial_keep_alive));
        if let Some(dial) = unless_zero(transport.dial_timeout) {
            builder = builder.connect_timeout(dial.saturating_add(transport.tls_handshake_timeout));
        }
        if let Endpoint::Unix(path) = endpoint {
            builder = builder.unix_socket(path.as_path());
        }
        if proxy::for_url(&url).is_none() {
            builder = builder.no_proxy();
            // reqwest announces the URL's host in the handshake. To announce another name, put
            // that in the URL and resolve it to the real host. A proxy would resolve it itself.
            if let Some(name) = tls.server_name.as_ref().filter(|n| secure && tls::is_dns_name(n)) {
                let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
                let authority = url.authority().rsplit('@').next().unwrap_or_default();
                let headers = authority.parse().map(|value| (HOST, value));
                builder = builder
                    .default_headers(HeaderMap::from_iter(headers))
                    .dns_resolver(Arc::new(Always(host)));
                url.set_host(Some(name))
                    .map_err(|error| NetError(format!("server_name {name:?}: {error}")))?;
            }
        }
        Ok(Self { client: builder.build()?, base: url.as_str().trim_end_matches('/').to_owned() })
    }

    /// `path` starts with `/` and is percent-encoded already.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.base))
    }
}

/// Reads a whole body, unless it stalls or is longer than `limit` bytes.
pub async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, NetError> {
    let mut body = Vec::new();
    let stalled = |_| NetError(format!("the answer stalled for {STALL:?}"));
    while let Some(chunk) =
        tokio::time::timeout(STALL, response.chunk()).await.map_err(stalled)??
    {
        if body.len() + chunk.len() > limit {
            return Err(NetError(format!("the answer is longer than the limit of {limit} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// As in Go, zero turns a time limit off.
fn unless_zero(duration: Duration) -> Option<Duration> {
    (!duration.is_zero()).then_some(duration)
}

/// Resolves every name as this host.
struct Always(String);

impl Resolve for Always {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}
