//! The `consul` block. An environment variable counts only where no file has the key.

use std::time::Duration;

use super::decode::{Block, Spanned, parse_bool};
use super::syntax::Diagnostic;
use super::{BasicAuth, ClientTls, ConsulConfig, Endpoint, Host, Identity, Token, Transport};
use super::{RegistrationConfig, registration};
use crate::task::{Secret, Values};

pub struct Consul {
    pub is_written: bool,
    pub config: ConsulConfig,
    /// The arguments of the Consul backend, where its own block does not give them.
    pub backend_defaults: Values,
    pub registration: Option<RegistrationConfig>,
    /// The daemon's own, whether or not it registers.
    pub id: String,
    pub service_name: String,
}

/// `id` is the daemon's own, as a service.
pub fn decode(mut block: Block, id: Option<String>, host: &Host) -> Consul {
    block.ignore("kv_namespace");
    let (tls_enabled, tls) = tls(block.block("tls"), "CONSUL", host);
    let tls_enabled = tls_enabled
        || host.var("CONSUL_HTTP_SSL").is_some_and(|text| parse_bool(&text) == Some(true));

    let written: Option<Spanned<String>> = block.get("address");
    let address = match &written {
        Some(address) => Some(address.value.trim().to_owned()).filter(|text| !text.is_empty()),
        None => host.var("CONSUL_HTTP_ADDR"),
    };
    let address = address.unwrap_or_else(|| "localhost:8500".to_owned());
    let endpoint = endpoint(&address, tls_enabled, host).map_err(|help| {
        let error = match written {
            Some(address) => address.span.error("this is not an address of Consul"),
            None => Diagnostic::error("CONSUL_HTTP_ADDR is not an address of Consul"),
        };
        error.help(help)
    });

    let mut backend_defaults = Values::new();
    let mut default = |key: &str, value| backend_defaults.insert(key.to_owned(), value);
    default("address", address.trim_end_matches('/').into());
    default("gzip", true.into());
    default("path", state_path(block.text("kv_path")).into());
    if tls_enabled {
        default("scheme", "https".into());
        let identity = tls.identity.as_ref();
        let files = [
            ("ca_file", tls.ca.as_ref().filter(|path| !path.is_dir())),
            ("cert_file", identity.map(|identity| &identity.cert)),
            ("key_file", identity.map(|identity| &identity.key)),
        ];
        for (key, path) in files.into_iter().filter_map(|(key, path)| Some((key, path?))) {
            default(key, path.to_string_lossy().into());
        }
    }

    let config = ConsulConfig {
        endpoint: block.report.ok(endpoint).unwrap_or(Endpoint::Url(address)),
        token: token(&mut block, host),
        auth: auth(block.block("auth"), host),
        namespace: host.var("CONSUL_NAMESPACE"),
        partition: host.var("CONSUL_PARTITION"),
        tls,
        transport: transport(block.block("transport")),
    };
    let (service, registers) =
        registration::decode(block.block("service_registration"), id, &config);
    let (id, service_name) = (service.id.clone(), service.name.clone());
    let registration = registers.then_some(service);
    Consul {
        is_written: block.is_written(),
        config,
        backend_defaults,
        registration,
        id,
        service_name,
    }
}

/// Like Consul's own client, this never falls back to HTTP once TLS is asked for.
pub fn endpoint(address: &str, tls: bool, host: &Host) -> Result<Endpoint, &'static str> {
    let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        "unix" if !rest.is_empty() => return Ok(Endpoint::Unix(host.path(rest))),
        _ if rest.contains('@') => return Err("put the user name and password in an `auth` block"),
        "http" if !tls && !rest.is_empty() => "http",
        "http" | "https" if !rest.is_empty() => "https",
        _ => return Err("write HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix://PATH"),
    };
    let implied_host = if rest.starts_with(':') { "localhost" } else { "" };
    Ok(Endpoint::Url(format!("{scheme}://{implied_host}{}", rest.trim_end_matches('/'))))
}

/// Existing state is found under this key, so it follows CTS, Go's `path.Join` included. But no key in
/// Consul can start with a slash.
fn state_path(kv_path: Option<String>) -> String {
    let kv_path = kv_path.unwrap_or_else(|| "consul-terraform-sync".to_owned());
    if kv_path.ends_with("/terraform") {
        return kv_path.trim_start_matches('/').to_owned();
    }
    let parts = kv_path.split('/').filter(|part| !matches!(*part, "" | "."));
    parts.chain(["terraform"]).collect::<Vec<_>>().join("/")
}

fn token(block: &mut Block, host: &Host) -> Option<Token> {
    let value = |text: String| Token::Value(Secret::new(text));
    match block.get::<String>("token") {
        Some(written) => Some(written.trim().to_owned()).filter(|text| !text.is_empty()).map(value),
        None => (host.var("CONSUL_TOKEN").map(value))
            .or_else(|| host.var("CONSUL_HTTP_TOKEN_FILE").map(|path| Token::File(host.path(path))))
            .or_else(|| host.var("CONSUL_HTTP_TOKEN").map(value)),
    }
}

fn auth(mut block: Block, host: &Host) -> Option<BasicAuth> {
    let (username, password) = (block.text("username"), block.text("password"));
    let (username, password) = match block.get("enabled") {
        Some(false) => return None,
        None if username.is_none() && password.is_none() => {
            let both = host.var("CONSUL_HTTP_AUTH")?;
            let (username, password) = both.split_once(':').unwrap_or((&both, ""));
            (username.to_owned(), password.to_owned())
        }
        _ => (username.unwrap_or_default(), password.unwrap_or_default()),
    };
    Some(BasicAuth { username, password: Secret::new(password) })
}

/// Also whether the block turns TLS on, which the environment's certificates alone do not.
/// Their variables start with `product`.
pub fn tls(mut block: Block, product: &str, host: &Host) -> (bool, ClientTls) {
    let enabled = block.get("enabled").unwrap_or(!block.is_empty());
    let ca_is_in_path = block.has("ca_path") && !block.has("ca_cert");
    let mut setting = |key, variable: &str| {
        let inherited = || host.var(&format!("{product}_{variable}"));
        block.get(key).or_else(inherited).filter(|text: &String| !text.is_empty())
    };
    let (file, dir) = (setting("ca_cert", "CACERT"), setting("ca_path", "CAPATH"));
    let ca = if ca_is_in_path { dir.or(file) } else { file.or(dir) };
    let server_name = setting("server_name", "TLS_SERVER_NAME");
    let [cert, key] = [setting("cert", "CLIENT_CERT"), setting("key", "CLIENT_KEY")]
        .map(|it| Some(host.path(it?)));
    if enabled && cert.is_none() && key.is_some() {
        block.lacks("a `cert` for its `key`");
    }
    let identity = Identity::of(cert, key);
    let verify = block.get("verify").unwrap_or(true);
    (enabled, ClientTls { verify, ca: ca.map(|path| host.path(path)), identity, server_name })
}

pub(super) fn transport(mut block: Block) -> Transport {
    let in_all = block.get("max_idle_conns").filter(|&limit| limit != 0).unwrap_or(usize::MAX);
    let per_host = block.get("max_idle_conns_per_host").unwrap_or(100);
    let keeps_none = block.get("disable_keep_alives").unwrap_or(false);
    let mut seconds = |key, default| block.get(key).unwrap_or(Duration::from_secs(default));
    Transport {
        dial_keep_alive: seconds("dial_keep_alive", 30),
        dial_timeout: seconds("dial_timeout", 30),
        idle_conn_timeout: seconds("idle_conn_timeout", 5),
        tls_handshake_timeout: seconds("tls_handshake_timeout", 10),
        max_idle_conns: if keeps_none { 0 } else { in_all.min(per_host) },
    }
}

#[cfg(test)]
impl ConsulConfig {
    /// Of an agent that is not there.
    pub fn sample() -> Self {
        let host = Host { dir: "/".into(), env: Default::default(), cores: 1 };
        let config = decode(Block::new("", [], &Default::default()), None, &host).config;
        Self { endpoint: Endpoint::Url("http://127.0.0.1:1".into()), ..config }
    }
}
