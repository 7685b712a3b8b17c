//! Tells whether a task has state, where that takes no Terraform: with the local and Consul backends.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use flate2::read::GzDecoder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::backend;
use crate::config::{Backend, ConsulConfig, Endpoint, TerraformConfig, Token};
use crate::consul::{Client, Reply, Request, Scope};
use crate::task::{Secret, Task};

/// A state that nothing was ever applied to is far smaller, so a larger one need not be read.
const MAX_BLANK_BYTES: u64 = 4096;

/// Whether this is the state of a new workspace, which some backends write when it is first opened.
/// One whose resources were all destroyed has a higher serial.
pub fn is_blank(text: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct StateHeader {
        serial: u64,
        #[serde(default)]
        resources: Vec<IgnoredAny>,
    }

    let is_new = |state: StateHeader| state.serial <= 1 && state.resources.is_empty();
    text.trim_ascii().is_empty() || serde_json::from_slice(text).is_ok_and(is_new)
}

/// OpenTofu's encryption leaves a state's serial to be read, but neither resources nor outputs.
pub fn is_encrypted(text: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct EncryptionHeader {
        encrypted_data: Option<IgnoredAny>,
    }

    serde_json::from_slice(text).is_ok_and(|state: EncryptionHeader| state.encrypted_data.is_some())
}

/// A client for the Consul that a Consul backend talks to.
pub fn consul_client(TerraformConfig { backend, consul, .. }: &TerraformConfig) -> Option<Client> {
    if backend.kind != "consul" {
        return None;
    }
    let mut config = ConsulConfig::clone(consul);
    if let Some(address) = text(backend, "address") {
        let configured_tls =
            matches!(&config.endpoint, Endpoint::Url(url) if url.starts_with("https:"));
        let scheme =
            text(backend, "scheme").unwrap_or(if configured_tls { "https" } else { "http" });
        config.endpoint = match address.split_once("://") {
            Some(("unix", path)) => Endpoint::Unix(path.into()),
            Some(_) => Endpoint::Url(address.trim_end_matches('/').to_owned()),
            None => Endpoint::Url(format!("{scheme}://{address}")),
        };
    }
    if let Some(token) = text(backend, "access_token") {
        config.token = Some(Token::Value(Secret::new(token)));
    }
    Client::new(&config).ok()
}

/// Whether `exists` can tell with this backend, as long as nothing goes wrong.
pub fn is_watched(backend: &Backend) -> bool {
    matches!(backend.kind.as_str(), "local" | "consul")
}

/// `None` if there is no telling.
pub async fn exists(backend: &Backend, consul: Option<&Client>, task: &Task) -> Option<bool> {
    if let Some(path) = backend::local_state(backend, task) {
        return match std::fs::File::open(path) {
            // Here it is the first apply that writes serial 1, so that says nothing on its own.
            Ok(file) => start_of(file).map(|start| is_encrypted(&start) || !is_blank(&start)),
            Err(error) => (error.kind() == std::io::ErrorKind::NotFound).then_some(false),
        };
    }
    let reply = read_key(backend, consul?, &consul_key(backend, task)?).await?;
    let start = match reply.bytes() {
        zipped @ [0x1f, 0x8b, ..] => start_of(GzDecoder::new(zipped))?,
        plain => start_of(plain)?,
    };
    Some(!is_blank(&start))
}

/// The key under which the Consul backend has the task's state.
pub fn consul_key(backend: &Backend, task: &Task) -> Option<String> {
    Some(match (text(backend, "path")?, task.name.as_str()) {
        (path, "default") => path.to_owned(),
        (path, workspace) => format!("{path}-env:{workspace}"),
    })
}

/// Reads a key in the Consul backend's datacenter.
pub async fn read_key(backend: &Backend, consul: &Client, key: &str) -> Option<Reply> {
    let scope =
        Scope { datacenter: text(backend, "datacenter").map(str::to_owned), ..Scope::default() };
    // A server that has just restarted answers an ordinary read before it has replayed its log.
    let request = Request::get(format!("kv/{key}")).within(&scope).param("raw", "true");
    consul.send(&request.consistent()).await.ok()
}

/// Local state can hold secrets, and Terraform lets anyone read it and its backup.
pub fn make_private(backend: &Backend, task: &Task) {
    let Some(state) = backend::local_state(backend, task) else { return };
    for file in [state.with_added_extension("backup"), state] {
        let _ = std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o600));
    }
}

fn start_of(reader: impl Read) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(MAX_BLANK_BYTES).read_to_end(&mut start).ok().map(|_| start)
}

fn text<'a>(backend: &'a Backend, key: &str) -> Option<&'a str> {
    backend.arguments.get(key).and_then(Value::as_str).filter(|text| !text.is_empty())
}
