//! The `consul.service_registration` block: how the daemon appears in Consul.

use reqwest::Url;

use super::decode::{Block, Spanned};
use super::{ConsulConfig, DefaultCheck, RegistrationConfig};

/// Gives the settings, and whether registration is on. `id` is the value of the top-level key.
pub fn decode(
    mut block: Block,
    id: Option<String>,
    consul: &ConsulConfig,
) -> (RegistrationConfig, bool) {
    let registration = RegistrationConfig {
        consul: consul.clone(),
        id: id.unwrap_or_else(|| format!("cts-{}", super::host::name())),
        name: block.text("service_name").unwrap_or_else(|| "consul-terraform-sync".to_owned()),
        address: block.text("address"),
        namespace: block.text("namespace"),
        check: check(block.block("default_check")),
        cluster: None,
    };
    (registration, block.get("enabled").unwrap_or(true))
}

fn check(mut block: Block) -> DefaultCheck {
    let written = block.get("address").filter(|text: &Spanned<String>| !text.value.is_empty());
    if block.get("enabled") == Some(false) {
        return DefaultCheck::Off;
    }
    let Some(Spanned { value, span }) = written else { return DefaultCheck::OfApi };
    // A URL parser lets a placeholder such as `${host}` pass as a name.
    let is_host = |host: &str| host.chars().all(|c| c.is_alphanumeric() || "-._:[]".contains(c));
    let is_usable = Url::parse(&value).is_ok_and(|url| {
        matches!(url.scheme(), "http" | "https") && url.host_str().is_some_and(is_host)
    });
    if !is_usable {
        let help = "write where Consul reaches the API, such as \"http://localhost:8558\"";
        block.report.add(span.error("expected an http:// or https:// URL").help(help));
    }
    DefaultCheck::At(value.trim_end_matches('/').to_owned())
}
