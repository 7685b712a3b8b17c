//! The `vault` block. An environment variable counts only where no file has the key.

use super::decode::{Block, Spanned, parse_bool};
use super::{ClientTls, ConsulConfig, Endpoint, Host, Identity, Token, Transport, consul};
use crate::task::Secret;

const DEFAULT_ADDRESS: &str = "https://127.0.0.1:8200";

/// Where the templates of providers read from.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretsConfig {
    /// The `consul` block, whether or not Consul is a catalog.
    pub consul: ConsulConfig,
    /// `None` unless a template reads from it.
    pub vault: Option<VaultConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VaultConfig {
    pub endpoint: Endpoint,
    pub namespace: Option<String>,
    /// `None` suits an agent or proxy that adds its own.
    pub token: Option<Token>,
    pub unwrap_token: bool,
    pub renew_token: bool,
    pub tls: ClientTls,
    pub transport: Transport,
}

/// `None` if Vault is not enabled.
pub fn decode(mut block: Block, host: &Host) -> Option<VaultConfig> {
    let written: Option<Spanned<String>> = block.get("address");
    let address = written.as_ref().map(|address| address.value.trim().to_owned());
    let address = address.or_else(|| host.var("VAULT_ADDR")).filter(|text| !text.is_empty());
    let enabled = block.get("enabled").unwrap_or(address.is_some());
    let endpoint = endpoint(address.as_deref().unwrap_or(DEFAULT_ADDRESS), host);
    if let (None, true, Some(written)) = (&endpoint, enabled, written) {
        let error = written.span.error("this is not an address of Vault");
        block.report.add(error.help("write https://HOST:PORT, http://HOST:PORT or unix://PATH"));
    }

    let agent_file = block.text("vault_agent_token_file").map(|path| host.path(path));
    let home_file = host.var("HOME").map(|home| host.path(home).join(".vault-token"));
    let value = setting(&mut block, host, "token", "VAULT_TOKEN");
    let renew_token = flag(&mut block, host, "renew_token", "VAULT_RENEW_TOKEN");
    let config = VaultConfig {
        namespace: setting(&mut block, host, "namespace", "VAULT_NAMESPACE"),
        unwrap_token: flag(&mut block, host, "unwrap_token", "VAULT_UNWRAP_TOKEN").unwrap_or(false),
        renew_token: renew_token.unwrap_or(agent_file.is_none()),
        token: (agent_file.map(Token::File))
            .or_else(|| value.map(|token| Token::Value(Secret::new(token.trim()))))
            .or_else(|| home_file.filter(|path| path.exists()).map(Token::File)),
        tls: tls(block.block("tls"), host),
        transport: consul::transport(block.block("transport")),
        endpoint: endpoint?,
    };
    enabled.then_some(config)
}

/// With no scheme, HTTPS: the token must not travel in the clear by default.
fn endpoint(address: &str, host: &Host) -> Option<Endpoint> {
    let (scheme, rest) = address.split_once("://").unwrap_or(("https", address));
    let scheme = scheme.to_ascii_lowercase();
    match scheme.as_str() {
        "unix" if !rest.is_empty() => Some(Endpoint::Unix(host.path(rest))),
        "http" | "https" if !rest.is_empty() && !rest.contains('@') => {
            Some(Endpoint::Url(format!("{scheme}://{}", rest.trim_end_matches('/'))))
        }
        _ => None,
    }
}

fn tls(mut block: Block, host: &Host) -> ClientTls {
    // The address's scheme decides.
    block.ignore("enabled");
    let skip = host.var("VAULT_SKIP_VERIFY").and_then(|text| parse_bool(&text));
    let verify = block.get("verify").unwrap_or(skip != Some(true));
    let server_name = setting(&mut block, host, "server_name", "VAULT_TLS_SERVER_NAME");
    let ca_is_in_path = block.has("ca_path") && !block.has("ca_cert");
    let mut path = |key, variable| setting(&mut block, host, key, variable).map(|p| host.path(p));
    let (file, dir) = (path("ca_cert", "VAULT_CACERT"), path("ca_path", "VAULT_CAPATH"));
    let (cert, key) = (path("cert", "VAULT_CLIENT_CERT"), path("key", "VAULT_CLIENT_KEY"));
    if cert.is_none() && key.is_some() {
        block.lacks("a `cert` for its `key`");
    }
    let identity = Identity::of(cert, key);
    let ca = if ca_is_in_path { dir.or(file) } else { file.or(dir) };
    ClientTls { verify, ca, identity, server_name }
}

fn setting(block: &mut Block, host: &Host, key: &'static str, variable: &str) -> Option<String> {
    block.get(key).or_else(|| host.var(variable)).filter(|text: &String| !text.is_empty())
}

fn flag(block: &mut Block, host: &Host, key: &'static str, variable: &str) -> Option<bool> {
    block.get(key).or_else(|| parse_bool(&host.var(variable)?))
}
