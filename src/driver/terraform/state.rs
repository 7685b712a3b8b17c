//! Reads states where that takes no Terraform: with the local and Consul backends.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::Value;

use super::backend;
use crate::config::{Backend, ConsulConfig, Endpoint, TerraformConfig, Token};
use crate::consul::{Client, Reply, Request, Scope};
use crate::driver::State;
use crate::driver::state::is_truncated;
use crate::files::{MAX_INLINE_BYTES, blocking_if_large};
use crate::task::{Secret, Task};

/// The Consul backend's keys are its `path`, this, and the workspace's name.
const CONSUL_SEPARATOR: &str = "-env:";
/// About how much larger a state is than its gzip.
const GZIP_RATIO: usize = 16;

/// What the Consul backend writes in place of a state that is too large for one key.
#[derive(Deserialize)]
struct ChunkedState {
    chunks: Vec<String>,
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

/// `None` with any other backend, and if the state cannot be read or is damaged.
pub async fn peek(
    backend: &Backend,
    consul: Option<&Client>,
    task: &Task,
) -> Option<Option<State>> {
    let text = match backend::local_state(backend, task) {
        Some(path) => match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Some(None),
            result => result.ok()?,
        },
        None => match read_from_consul(backend, consul?, task).await? {
            nothing if nothing.is_empty() => return Some(None),
            text => text,
        },
    };
    blocking_if_large(text.len(), move || State::parse(text).ok()).await
}

/// The workspaces that may have a state; `None` if only Terraform can tell.
pub async fn names(backend: &Backend, consul: Option<&Client>, task: &Task) -> Option<Vec<String>> {
    if let Some(workspaces) = backend::local_path(backend, task) {
        // A relative path gives each task its own workspaces, inside its own directory.
        return Some([entries(&workspaces), entries(task.working_dir.parent()?)].concat());
    }
    let prefix = format!("{}{CONSUL_SEPARATOR}", text(backend, "path")?);
    let request = Request::get(format!("kv/{prefix}")).param("keys", "").param("separator", "/");
    let keys: Vec<String> = send(backend, consul?, request).await?.json().ok()?;
    Some(keys.iter().filter_map(|key| Some(key.strip_prefix(&prefix)?.to_owned())).collect())
}

/// The names in a directory, which need not exist.
pub fn entries(dir: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

pub fn is_local_and_truncated(backend: &Backend, task: &Task) -> bool {
    let text = backend::local_state(backend, task).and_then(|path| std::fs::read(path).ok());
    text.is_some_and(|text| is_truncated(&text))
}

async fn read_from_consul(backend: &Backend, consul: &Client, task: &Task) -> Option<Vec<u8>> {
    let read = async |key: &str| {
        let request = Request::get(format!("kv/{key}")).param("raw", "true");
        Some(send(backend, consul, request).await?.bytes().to_vec())
    };
    let mut bytes = match (text(backend, "path")?, task.state_name().as_str()) {
        (path, "default") => read(path).await?,
        (path, workspace) => read(&format!("{path}{CONSUL_SEPARATOR}{workspace}")).await?,
    };
    if bytes.len() <= MAX_INLINE_BYTES
        && let Ok(ChunkedState { chunks }) = serde_json::from_slice(&bytes)
    {
        bytes.clear();
        for key in chunks {
            bytes.extend(read(&key).await.filter(|chunk| !chunk.is_empty())?);
        }
    }
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Some(bytes);
    }
    blocking_if_large(bytes.len().saturating_mul(GZIP_RATIO), move || {
        let mut plain = Vec::new();
        GzDecoder::new(&*bytes).read_to_end(&mut plain).ok().map(|_| plain)
    })
    .await
}

/// Asks in the Consul backend's datacenter.
async fn send(backend: &Backend, consul: &Client, request: Request) -> Option<Reply> {
    let scope =
        Scope { datacenter: text(backend, "datacenter").map(str::to_owned), ..Scope::default() };
    // A server that has just restarted answers an ordinary read before it has replayed its log.
    consul.send(&request.within(&scope).consistent()).await.ok()
}

/// Local state can hold secrets, and Terraform lets anyone read it and its backup. That of a
/// root is left as its people have it.
pub fn make_private(backend: &Backend, task: &Task) {
    let Some(state) = backend::local_state(backend, task).filter(|_| task.root.is_none()) else {
        return;
    };
    for file in [state.with_added_extension("backup"), state] {
        let _ = std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o600));
    }
}

fn text<'a>(backend: &'a Backend, key: &str) -> Option<&'a str> {
    backend.arguments.get(key).and_then(Value::as_str).filter(|text| !text.is_empty())
}
