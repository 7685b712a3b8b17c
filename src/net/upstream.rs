//! What the clients of Consul, Nomad and Vault have in common: a token in a header, a bounded
//! answer, and connections that can be replaced. No error here holds a credential.

use std::fmt::Display;
use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, StatusCode};

use super::{NetError, Server, read_body, read_text};
use crate::config::{ClientTls, Endpoint, Token, Transport};
use crate::task::Secret;

/// Idle connections count towards a server's limit for each client address too.
const MAX_IDLE: usize = 16;
/// The most characters of a refusal's body that an error quotes.
const MAX_COMPLAINT: usize = 300;

pub struct Upstream {
    product: Product,
    endpoint: Endpoint,
    tls: ClientTls,
    transport: Transport,
    server: RwLock<Server>,
}

pub struct Product {
    pub name: &'static str,
    pub token_header: &'static str,
    /// The most bytes that an answer may have.
    pub max_answer: usize,
}

/// A server's whole response, whatever its status.
pub struct UpstreamResponse {
    pub status: StatusCode,
    pub body: Vec<u8>,
    headers: HeaderMap,
}

impl Upstream {
    /// Reads the certificates, and makes no request.
    pub fn new(
        product: Product,
        endpoint: &Endpoint,
        tls: &ClientTls,
        transport: &Transport,
    ) -> Result<Self, NetError> {
        let max_idle_conns = transport.max_idle_conns.min(MAX_IDLE);
        let transport = Transport { max_idle_conns, ..*transport };
        let server = RwLock::new(Server::new(endpoint, tls, &transport)?);
        Ok(Self { product, endpoint: endpoint.clone(), tls: tls.clone(), transport, server })
    }

    /// Forgets the idle connections, which may be dead, and reads the certificates again.
    pub fn reconnect(&self) {
        match Server::new(&self.endpoint, &self.tls, &self.transport) {
            Ok(server) => *self.server.write().unwrap_or_else(PoisonError::into_inner) = server,
            Err(error) => tracing::debug!(%error, "keeping the certificates that were loaded"),
        }
    }

    /// Returns the current token, which is read again if it is in a file.
    pub fn token(&self, token: &Token) -> Result<Secret, NetError> {
        let path = match token {
            Token::Value(token) => return Ok(token.clone()),
            Token::File(path) => path,
        };
        match read_text(path).as_deref().map(str::trim) {
            // An empty file is being rewritten. A read without a token would make much seem to be gone.
            Ok("") => Err(NetError(format!("the token file {} is empty", path.display()))),
            Ok(token) => Ok(Secret::new(token)),
            Err(error) => Err(NetError(format!("no {} token: {error}", self.product.name))),
        }
    }

    /// `path` starts with `/` and is percent-encoded already.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.server.read().unwrap_or_else(PoisonError::into_inner).request(method, path)
    }

    /// The answer must begin within `timeout`.
    pub async fn send(
        &self,
        mut request: RequestBuilder,
        token: Option<&Secret>,
        timeout: Duration,
    ) -> Result<UpstreamResponse, NetError> {
        let Product { name, token_header, max_answer } = self.product;
        if let Some(token) = token {
            let mut value = HeaderValue::from_str(token.expose()).map_err(|_| {
                NetError(format!("the {name} token must be one line of plain text"))
            })?;
            value.set_sensitive(true);
            request = request.header(token_header, value);
        }
        let response = tokio::time::timeout(timeout, request.send())
            .await
            .map_err(|_| self.unreachable(format!("no answer within {} s", timeout.as_secs())))?
            .map_err(|error| self.unreachable(NetError::from(error)))?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = read_body(response, max_answer).await.map_err(|e| self.unreachable(e))?;
        Ok(UpstreamResponse { status, body, headers })
    }

    fn unreachable(&self, why: impl Display) -> NetError {
        let address = match &self.endpoint {
            // The error leaves out the user name and password that a URL can hold.
            Endpoint::Url(url) => url.rsplit('@').next().unwrap_or_default().to_owned(),
            Endpoint::Unix(path) => path.display().to_string(),
        };
        NetError(format!("cannot reach {} at {address}: {why}", self.product.name))
    }
}

impl UpstreamResponse {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body of a refusal as one short line, without the token that was sent.
    pub fn complaint(&self, token: Option<&Secret>) -> String {
        let mut text = String::from_utf8_lossy(&self.body).into_owned();
        if let Some(token) = token.map(Secret::expose).filter(|token| !token.is_empty()) {
            text = text.replace(token, "(token)");
        }
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        text.trim().chars().take(MAX_COMPLAINT).map(printable).collect()
    }

    #[cfg(test)]
    pub fn sample(status: u16, headers: &[(&str, &str)], body: &str) -> Self {
        let headers = headers.iter().map(|(k, v)| (k.parse().unwrap(), v.parse().unwrap()));
        Self { status: status.try_into().unwrap(), body: body.into(), headers: headers.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_is_one_line_without_the_token() {
        let answer = UpstreamResponse::sample(400, &[], "bad\ns3cret\n");
        assert_eq!(answer.complaint(Some(&Secret::new("s3cret"))), "bad (token)");
    }
}
