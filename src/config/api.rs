//! Where the API listens and who may call it. Creating a task runs code, so an address that other
//! machines can reach needs a token, client certificates or an explicit waiver.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::decode::{Block, Spanned};
use super::{Host, Identity, TokenHolder, tokens};
use crate::task::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct ApiConfig {
    pub address: IpAddr,
    pub port: u16,
    pub token: Option<Secret>,
    pub holders: Vec<TokenHolder>,
    pub tls: Option<ServerTls>,
    /// With no token and no client certificates, whoever can reach the address may do everything.
    pub allow_unauthenticated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServerTls {
    pub identity: Identity,
    /// A PEM file, or a directory of them. Every client must show a certificate that one signed.
    pub client_ca: Option<PathBuf>,
    /// The same, whether or not clients are checked. It vouches for the cluster's other members.
    pub ca: Option<PathBuf>,
}

impl ServerTls {
    pub fn checks_clients(&self) -> bool {
        self.client_ca.is_some()
    }
}

impl ApiConfig {
    /// Whether clients are told apart by `api_token` or by `token` blocks.
    pub fn has_tokens(&self) -> bool {
        self.token.is_some() || !self.holders.is_empty()
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Where other machines are most likely to reach it; no `/` at the end.
    pub fn url(&self) -> String {
        let authority = match self.address.is_unspecified() {
            true => format!("{}:{}", super::host::name(), self.port),
            false => SocketAddr::new(self.address, self.port).to_string(),
        };
        format!("{}://{authority}", self.scheme())
    }
}

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub fn decode(root: &mut Block, host: &Host) -> ApiConfig {
    let token = token(root, host);
    let tls = tls(root.block("tls"), host);
    let allow_unauthenticated = root.get("allow_unauthenticated").unwrap_or(false);
    let checks_clients = tls.as_ref().is_some_and(ServerTls::checks_clients);
    let holders = tokens::decode(root, token.as_ref(), checks_clients, host);
    let is_guarded =
        allow_unauthenticated || token.is_some() || root.has("token") || checks_clients;
    let address = root.get("address").and_then(|Spanned::<String> { value, span }| {
        root.report.ok(match ip_address(&value) {
            None => Err(span
                .error("expected an IP address, such as \"127.0.0.1\" or \"0.0.0.0\"")
                .help("the port goes in `port`")),
            Some(address) if address.is_loopback() || is_guarded => Ok(address),
            Some(_) => Err(span.error("anybody who reaches this address could run code here").help(
                "add a `token` block, or set `api_token` or `tls.verify_incoming`, or else `allow_unauthenticated = true`",
            )),
        })
    });
    let port = root.get("port").unwrap_or(8558);
    ApiConfig {
        address: address.unwrap_or(LOOPBACK),
        port,
        token,
        holders,
        tls,
        allow_unauthenticated,
    }
}

fn ip_address(text: &str) -> Option<IpAddr> {
    match text.trim().trim_matches(['[', ']']) {
        name if name.eq_ignore_ascii_case("localhost") => Some(LOOPBACK),
        address => address.parse().ok().map(|address: IpAddr| address.to_canonical()),
    }
}

fn token(root: &mut Block, host: &Host) -> Option<Secret> {
    let written = root.text("api_token").map(|text| text.trim().to_owned());
    // With `token` blocks, the variable has the token of whoever started the process.
    let inherited = host.var("TFSYNC_TOKEN").filter(|_| !root.has("token"));
    written.filter(|text| !text.is_empty()).or(inherited).map(Secret::new)
}

fn tls(mut block: Block, host: &Host) -> Option<ServerTls> {
    let enabled = block.get("enabled").unwrap_or(!block.is_empty());
    let verify_incoming = block.get("verify_incoming").unwrap_or(false);
    let [cert, key, ca_cert, ca_path] =
        ["cert", "key", "ca_cert", "ca_path"].map(|key| block.text(key).map(|to| host.path(to)));
    if let (Some(_), Some(_), Some(entry)) = (&ca_cert, &ca_path, block.all("ca_path").last()) {
        let warning = entry.key_span.warning("`ca_path` is not used, because `ca_cert` is set");
        block.report.add(warning.help("keep one"));
    }
    let ca = ca_cert.or(ca_path);
    if verify_incoming && ca.is_none() {
        block.lacks("`ca_cert` or `ca_path` for `verify_incoming`");
    }
    if key.is_none() && cert.is_some() || enabled && cert.is_none() {
        block.lacks("both `cert` and `key`");
    }
    let identity = Identity { cert: cert?, key: key? };
    enabled.then(|| ServerTls { identity, client_ca: ca.clone().filter(|_| verify_incoming), ca })
}
