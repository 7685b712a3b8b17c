//! The `high_availability` block, as CTS Enterprise reads it.

use std::time::Duration;

use reqwest::Url;

use super::consul::Consul;
use super::decode::{Block, Spanned};
use super::{ApiConfig, Backend, ConsulConfig};

/// Consul's own bounds, but for its `session_ttl_min`, which only it knows.
const TTLS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(86400);

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterConfig {
    pub name: String,
    pub consul: ConsulConfig,
    /// The prefix of all the cluster's keys, with no `/` at either end.
    pub prefix: String,
    pub namespace: Option<String>,
    pub session_ttl: Duration,
    pub member_id: String,
    pub service_name: String,
    /// Where the other members reach this one's API; no `/` at the end.
    pub url: String,
}

pub fn decode(
    root: &mut Block,
    consul: &Consul,
    api: &ApiConfig,
    backend: Option<&Backend>,
) -> Option<ClusterConfig> {
    let report = root.report;
    let written = root.once("high_availability");
    let mut block =
        Block::new("`high_availability`", written.iter().map(|entry| &entry.node), report);
    let address = block.block("instance").get::<Spanned<String>>("address");
    if !block.has("cluster") {
        block.lacks("a `cluster` block with a `name`");
    }
    let mut cluster = block.block("cluster");
    let name: Option<Spanned<String>> = cluster.require("name");
    let (mut parent, mut namespace, mut ttl) = (None, None, None);
    // The label is optional.
    let mut storage = cluster.block("storage");
    for mut settings in [storage.block("consul"), storage] {
        parent = settings.text("parent_path").or(parent);
        namespace = settings.text("namespace").or(namespace);
        ttl = settings.get::<Spanned<Duration>>("session_ttl").or(ttl);
    }
    let (span, name) = (&written.first()?.key_span, name?);

    if name.value.is_empty() || name.value.contains('/') {
        report.add(name.span.error("expected a name without `/`"));
    }
    if let Some(ttl) = ttl.as_ref().filter(|ttl| !TTLS.contains(&ttl.value)) {
        report.add(ttl.span.error("expected a time from 1s to 24h"));
    }
    if let Some(help) = backend.and_then(Backend::cannot_lock) {
        let message = "a cluster needs a backend that its members share, and that locks";
        report.add(span.error(message).help(help));
    }
    let url = match address.filter(|address| !address.value.is_empty()) {
        Some(Spanned { value, span }) => report.ok(url_of(&value, api).ok_or_else(|| {
            span.error(
                "expected HOST, HOST:PORT or a URL, at which the other members reach this one",
            )
        }))?,
        None => url_of(&api.url(), api)?,
    };
    let parent = parent.unwrap_or_else(|| "consul-terraform-sync".to_owned());
    let path = parent.split('/').filter(|part| !part.is_empty()).chain([&*name.value]);
    Some(ClusterConfig {
        prefix: Vec::from_iter(path).join("/"),
        name: name.value,
        consul: consul.config.clone(),
        namespace,
        session_ttl: ttl.map_or(Duration::from_secs(15), |ttl| ttl.value),
        member_id: consul.id.clone(),
        service_name: consul.service_name.clone(),
        url,
    })
}

/// A bare host has the API's own scheme and port.
fn url_of(address: &str, api: &ApiConfig) -> Option<String> {
    let scheme = api.scheme();
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let text = match address.contains("://") {
        true => address.to_owned(),
        false if has_port => format!("{scheme}://{address}"),
        false => format!("{scheme}://{address}:{}", api.port),
    };
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    (url.username().is_empty() && url.password().is_none())
        .then(|| url.as_str().trim_end_matches('/').to_owned())
}
