//! Each kind of catalog: the keys of its block, and what it can be asked.

use crate::config::decode::{Block, parse_bool};
use crate::config::{CatalogConfig, Endpoint, Host, KubernetesConfig, NomadConfig, consul};
use crate::task::Secret;

pub const KINDS: &[&str] = &["file", "kubernetes", "nomad"];

/// `None` if there is no such kind.
pub fn decode(kind: &str, block: &mut Block, host: &Host) -> Option<CatalogConfig> {
    Some(match kind {
        "file" => file(block, host),
        "kubernetes" => CatalogConfig::Kubernetes(KubernetesConfig {
            kubeconfig: block.text("kubeconfig").map(|path| host.path(path)),
            context: block.text("context"),
        }),
        "nomad" => nomad(block, host),
        _ => return None,
    })
}

/// Which of a condition's or input's optional keys the catalog honours; `None` if it does not serve
/// that kind at all.
pub fn honours(catalog: &CatalogConfig, kind: &str) -> Option<&'static [&'static str]> {
    use CatalogConfig::{Consul, File, Kubernetes, Nomad};
    Some(match (catalog, kind) {
        (Consul(_), "services") => &["datacenter", "namespace", "filter"],
        (Consul(_), "consul-kv") => &["datacenter", "namespace"],
        (Consul(_), "nodes") => &["datacenter", "node_meta", "filter"],
        (Consul(_) | File { .. }, "catalog-services") => &["datacenter", "namespace", "node_meta"],
        (File { .. } | Nomad(_), "services") | (Nomad(_), "catalog-services") => {
            &["datacenter", "namespace"]
        }
        (File { .. }, "consul-kv") => &[],
        (File { .. }, "nodes") => &["datacenter", "node_meta"],
        (Kubernetes(_), "services") => {
            &["namespace", "label_selector", "field_selector", "port_name", "addresses"]
        }
        (Kubernetes(_), "catalog-services" | "consul-kv") => {
            &["namespace", "label_selector", "field_selector"]
        }
        (Kubernetes(_), "nodes") => &["node_meta", "label_selector", "field_selector"],
        _ => return None,
    })
}

/// Whether the catalog's keys end in its name. Where possible that does not depend on `is_joined`:
/// modules use the keys in `for_each`, and adding a catalog to a task should recreate nothing.
pub fn signs_keys(catalog: &CatalogConfig, is_joined: bool) -> bool {
    match catalog {
        CatalogConfig::Consul(_) => false,
        CatalogConfig::File { .. } => is_joined,
        CatalogConfig::Kubernetes(_) | CatalogConfig::Nomad(_) => true,
    }
}

fn file(block: &mut Block, host: &Host) -> CatalogConfig {
    let path: Option<String> = block.require("path");
    if path.as_deref() == Some("") {
        block.lacks("a `path` that is not empty");
    }
    CatalogConfig::File { path: host.path(path.unwrap_or_default()) }
}

fn nomad(block: &mut Block, host: &Host) -> CatalogConfig {
    let tls = block.block("tls");
    let skips_verifying = !tls.has("verify")
        && host.var("NOMAD_SKIP_VERIFY").is_some_and(|text| parse_bool(&text) == Some(true));
    let (tls_enabled, mut tls) = consul::tls(tls, "NOMAD", host);
    tls.verify &= !skips_verifying;
    let mut setting = |key, variable| {
        let text = block.get::<String>(key).or_else(|| host.var(variable));
        text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    };
    let address = setting("address", "NOMAD_ADDR").unwrap_or_else(|| "127.0.0.1:4646".to_owned());
    let token = setting("token", "NOMAD_TOKEN").map(Secret::new);
    let (namespace, region) =
        (setting("namespace", "NOMAD_NAMESPACE"), setting("region", "NOMAD_REGION"));
    let endpoint = consul::endpoint(&address, tls_enabled, host).unwrap_or_else(|_| {
        block.lacks("an `address`, or NOMAD_ADDR, such as https://HOST:PORT or unix://PATH");
        Endpoint::Url(address)
    });
    let transport = consul::transport(block.block("transport"));
    CatalogConfig::Nomad(NomadConfig { endpoint, token, namespace, region, tls, transport }.into())
}
