//! A blocking HTTP client for one server on loopback.

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::TIMEOUT;

#[derive(Clone)]
pub struct Http {
    client: Client,
    base: String,
    headers: Vec<(String, String)>,
}

#[derive(Debug, Default)]
pub struct Reply {
    /// 0 when no answer came; `text` then says why.
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// `Null` when the body is not JSON.
    pub json: Value,
}

impl Http {
    pub fn new(port: u16) -> Self {
        // It fails only when another test has installed the same provider already.
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, which loopback can do without"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            // A pooled connection would outlive a server that the test restarts.
            .pool_max_idle_per_host(0)
            .timeout(TIMEOUT);
        let base = format!("http://127.0.0.1:{port}");
        Self { client: client.build().unwrap(), base, headers: Vec::new() }
    }

    /// A client that also sends this header with every request.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut http = self.clone();
        http.headers.push((name.to_owned(), value.to_owned()));
        http
    }

    pub fn without_headers(&self) -> Self {
        Self { headers: Vec::new(), ..self.clone() }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request("GET", path))
    }

    /// Sends `body` as JSON; `Null` sends none.
    pub fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        let request = self.request(method, path);
        Reply::to(if body.is_null() { request } else { request.json(&body) })
    }

    /// For anything else: finish the request and hand it to [`Reply::to`].
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.client.request(method.parse().unwrap(), self.url(path));
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value))
    }
}

impl Reply {
    pub fn to(request: RequestBuilder) -> Self {
        let answer = request.send().and_then(|response| {
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let text = response.text()?;
            Ok(Self {
                status,
                headers,
                json: serde_json::from_str(&text).unwrap_or_default(),
                text,
            })
        });
        answer.unwrap_or_else(|error| Self { text: format!("{error:?}"), ..Self::default() })
    }

    /// Asserts the status and gives the body.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "wrong status: {}", self.text);
        self.json
    }
}
