//! Reads secrets from Vault by the paths that its own command line takes.

mod client;
mod lease;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::client::{VaultClient, VaultError};
use self::lease::VaultLease;
use crate::config::VaultConfig;
use crate::net::NetError;
use crate::task::Secret;
use crate::task::spec::duration;

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%').add(b'\\');
/// How many parts of a path may be taken for its mount, where Vault does not say.
const MAX_MOUNT_PARTS: usize = 3;

type Held = Arc<Mutex<VaultLease>>;

/// With `data` it is a write, as for a certificate to be issued.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SecretRequest {
    pub path: String,
    pub data: BTreeMap<String, String>,
}

pub struct Vault {
    client: Arc<VaultClient>,
    /// A slot for each request. It is locked during a read, so that tasks share one lease.
    leases: Mutex<HashMap<SecretRequest, Arc<Mutex<Option<Held>>>>>,
    _stops_renewal: DropGuard,
}

impl Vault {
    pub fn start(config: &VaultConfig) -> Result<Self, NetError> {
        let (client, stop) = (Arc::new(VaultClient::new(config)?), CancellationToken::new());
        let renewer = client.clone();
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(async move { renewer.keep_token().await }),
        );
        Ok(Self { client, leases: Mutex::default(), _stops_renewal: stop.drop_guard() })
    }

    /// The secret as a template sees it.
    pub async fn read(&self, request: &SecretRequest) -> Result<Value, VaultError> {
        let path = request.path.trim().trim_matches('/').to_owned();
        let request = SecretRequest { path, data: request.data.clone() };
        let token = self.client.token().await?;
        let slot = self.leases.lock().await.entry(request.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(held) = &*slot {
            let mut lease = held.lock().await;
            // This gives the run the longest time, and finds out a lease that was revoked.
            lease.renew(&self.client).await;
            if lease.serves(token.as_ref()) {
                return Ok(for_templates(&lease.answer));
            }
        }
        let answer = self.fetch(&request, token.as_ref()).await?;
        let is_issued = !request.data.is_empty()
            || answer["lease_id"].as_str().is_some_and(|id| !id.is_empty());
        *slot = is_issued.then(|| {
            let ttl = request
                .data
                .get("ttl")
                .and_then(|it| duration::parse(it).or(it.parse().ok().map(Duration::from_secs)));
            let lease = VaultLease::of(&answer, ttl, token);
            let (pause, is_renewable) = (lease.pause(), lease.is_renewable());
            let held = Arc::new(Mutex::new(lease));
            if is_renewable {
                tokio::spawn(keep(Arc::downgrade(&held), pause, self.client.clone()));
            }
            held
        });
        Ok(for_templates(&answer))
    }

    async fn fetch(
        &self,
        request: &SecretRequest,
        token: Option<&Secret>,
    ) -> Result<Value, VaultError> {
        let SecretRequest { path: written, data } = request;
        let (path, query) = written.split_at(written.find('?').unwrap_or(written.len()));
        if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return Err(VaultError::Unavailable(
                "no part of a path may be empty, `.` or `..`".into(),
            ));
        }
        let url =
            |path: &str, query: &str| format!("{}{query}", utf8_percent_encode(path, ESCAPED));
        if !data.is_empty() {
            return self.client.send(&url(path, query), token, Some(json!(data))).await;
        }
        let get = |path: &str, query: &str| {
            let url = url(path, query);
            async move { self.client.send(&url, token, None).await }
        };
        match get(&format!("sys/internal/ui/mounts/{path}"), "").await {
            Ok(mount) if mount["data"]["options"]["version"] == "2" => {
                let mount = mount["data"]["path"].as_str().unwrap_or_default();
                get(&versioned(path, mount), query).await
            }
            Ok(_) => get(path, query).await,
            Err(error @ VaultError::Unavailable(_)) => Err(error),
            // The token may not ask. A secret of version 2 is then known by its shape.
            Err(_) => {
                let as_written = get(path, query).await;
                if matches!(as_written, Err(VaultError::Missing | VaultError::Refused { .. })) {
                    for (at, _) in path.match_indices('/').take(MAX_MOUNT_PARTS) {
                        if let Ok(answer) = get(&versioned(path, &path[..=at]), query).await
                            && answer["data"]["metadata"]["version"].is_u64()
                        {
                            return Ok(answer);
                        }
                    }
                }
                as_written
            }
        }
    }
}

/// Renews a lease until it is replaced or over.
async fn keep(
    held: Weak<Mutex<VaultLease>>,
    first: Duration,
    client: Arc<VaultClient>,
) -> Option<()> {
    let mut pause = first;
    loop {
        tokio::time::sleep(pause).await;
        pause = held.upgrade()?.lock().await.renew(&client).await?;
    }
}

/// The API's path for `path`, on a KV version 2 `mount` that ends in `/`.
fn versioned(path: &str, mount: &str) -> String {
    // Vault may put the namespace before the mount, and `path` is within that namespace.
    let mut tails = std::iter::successors(Some(mount), |it| Some(it.split_once('/')?.1));
    let mount = tails.find(|tail| path.starts_with(*tail)).unwrap_or_default();
    match path.strip_prefix(mount).filter(|_| !mount.is_empty()) {
        Some(rest) if !rest.starts_with("data/") && !rest.starts_with("metadata/") => {
            format!("{mount}data/{rest}")
        }
        _ => path.to_owned(),
    }
}

fn for_templates(answer: &Value) -> Value {
    json!({
        "Data": answer["data"],
        "LeaseID": answer["lease_id"],
        "LeaseDuration": answer["lease_duration"],
        "Renewable": answer["renewable"],
        "Auth": { "ClientToken": answer["auth"]["client_token"], "Accessor": answer["auth"]["accessor"] },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_goes_after_the_mount_with_or_without_its_namespace() {
        for (path, mount, expected) in [
            ("kv/app", "kv/", "kv/data/app"),
            ("kv/data/app", "kv/", "kv/data/app"),
            ("kv/app", "admin/team/kv/", "kv/data/app"),
            ("team/kv/app", "admin/team/kv/", "team/kv/data/app"),
            ("other/app", "kv/", "other/app"),
        ] {
            assert_eq!(versioned(path, mount), expected);
        }
    }
}
