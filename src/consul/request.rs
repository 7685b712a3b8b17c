//! What to ask Consul. Names and keys stay text: they are encoded here and nowhere else.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder};

use super::Error;
use crate::config::ConsulConfig;
use crate::net::upstream::Upstream;

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// `None` is the agent's own datacenter, and the configured or else the token's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub datacenter: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Request {
    method: Method,
    path: String,
    scope: Option<Scope>,
    params: Vec<(&'static str, String)>,
    body: Option<serde_json::Value>,
    wait: Duration,
    pub(super) reports_conflicts: bool,
}

impl Request {
    /// `path` is what follows `/v1/`, not encoded.
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            scope: None,
            params: Vec::new(),
            body: None,
            wait: Duration::ZERO,
            reports_conflicts: false,
        }
    }

    pub fn with_body(method: Method, path: impl Into<String>, body: serde_json::Value) -> Self {
        Self { method, body: Some(body), ..Self::get(path) }
    }

    pub fn within(self, scope: &Scope) -> Self {
        Self { scope: Some(scope.clone()), ..self }
    }

    pub fn param(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.params.push((name, value.into()));
        self
    }

    /// Asks for a consistent read, which the leader answers after confirming that it still leads.
    pub fn consistent(self) -> Self {
        self.param("consistent", "")
    }

    /// Makes this a blocking query, answered when the data has moved past `index` or after about
    /// `wait`.
    pub fn blocking(self, index: u64, wait: Duration) -> Self {
        Self { wait, ..self }
            .param("index", index.to_string())
            .param("wait", format!("{}s", wait.as_secs()))
    }

    /// Makes a transaction's failed operations an answer, rather than an error.
    pub(super) fn reporting_conflicts(self) -> Self {
        Self { reports_conflicts: true, ..self }
    }

    #[cfg(test)]
    pub fn has_param(&self, name: &str) -> bool {
        self.params.iter().any(|(known, _)| *known == name)
    }

    /// How long Consul may hold the request. It adds up to a sixteenth to `wait`, to spread its
    /// clients.
    pub(super) fn longest_wait(&self) -> Duration {
        self.wait + self.wait / 16
    }

    pub(super) fn build(
        &self,
        upstream: &Upstream,
        config: &ConsulConfig,
    ) -> Result<RequestBuilder, Error> {
        let mut http = upstream.request(self.method.clone(), &encode(&self.path)?);
        if let Some(Scope { datacenter, namespace }) = &self.scope {
            http = http.query(&[
                ("dc", datacenter.as_ref()),
                ("ns", namespace.as_ref().or(config.namespace.as_ref())),
                ("partition", config.partition.as_ref()),
            ]);
        }
        if let Some(body) = &self.body {
            http = http.json(body);
        }
        Ok(http.query(&self.params))
    }
}

fn encode(path: &str) -> Result<String, Error> {
    // However these are encoded, URL parsers and Consul's router resolve them to another path.
    if path.contains("//") || path.split('/').any(|part| matches!(part, "." | "..")) {
        return Err(Error::Invalid(format!(
            "Consul cannot be asked for {path:?}: no part between slashes may be empty, `.` or `..`"
        )));
    }
    Ok(format!("/v1/{}", utf8_percent_encode(path, ESCAPED)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_cannot_reach_beyond_its_place_in_the_url() {
        assert_eq!(encode("kv/a b/?#%+\\é/").unwrap(), "/v1/kv/a%20b/%3F%23%25%2B%5C%C3%A9/");
        for path in ["kv/../agent/self", "kv/a/.", "kv/a//b"] {
            assert!(encode(path).is_err(), "{path}");
        }
    }
}
