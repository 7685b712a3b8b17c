//! A Consul session, and the lease that follows from it.
//!
//! Consul ends a session no sooner than its TTL after the last renewal was sent. The lease runs out
//! after two thirds of that, so runs are interrupted before any other member can have their locks.
//! The exception is an agent that leaves or is deregistered: its sessions end at once, and
//! `departures` has a new owner wait.

use std::time::{Duration, Instant};

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::ClusterConfig;
use crate::consul::Error;
use crate::consul::kv::{Kv, Op};
use crate::engine::daemon::Ownership;
use crate::task::Lease;

/// How long an absent Consul may delay the exit.
const END_TIMEOUT: Duration = Duration::from_secs(3);

pub struct ConsulSession {
    pub id: String,
    pub ownership: Ownership,
    kv: Kv,
    _renewer: AbortOnDropHandle<()>,
}

impl ConsulSession {
    /// `lost` is cancelled when the lease runs out.
    pub async fn create(
        kv: &Kv,
        config: &ClusterConfig,
        lost: CancellationToken,
    ) -> Result<Self, Error> {
        #[derive(Default, Deserialize)]
        struct NewSession {
            #[serde(rename = "ID")]
            id: String,
        }

        let (ttl, sent) = (config.session_ttl, Instant::now());
        // With a health check it could end at any moment, and the lease would mean nothing. The lease
        // also does the work of a lock delay.
        let settings = json!({
            "Name": format!("tfsync {} of {}", config.member_id, config.name),
            "TTL": format!("{}ms", ttl.as_millis()), "Behavior": "delete", "LockDelay": "0s",
            "Checks": [], "NodeChecks": [],
        });
        let NewSession { id } = kv.put("session/create", settings).await?.json()?;
        let ownership =
            Ownership { lease: Lease::until(sent + lease_time(ttl)), lost, contested_until: None };
        let (renewing, watching) =
            (renew(kv.clone(), id.clone(), ttl, ownership.clone()), watch(ownership.clone()));
        let renewer = tokio::spawn(async { _ = tokio::join!(renewing, watching) });
        Ok(Self { id, ownership, kv: kv.clone(), _renewer: AbortOnDropHandle::new(renewer) })
    }

    /// Returns whether every key was locked. Even if not, some of them may have been.
    pub async fn lock(&self, keys: &[&String], value: &[u8]) -> Result<bool, Error> {
        let lock = |key: &&String| Op::Lock((*key).clone(), value.to_vec(), self.id.clone());
        let mut all = true;
        for keys in keys.chunks(Kv::MAX_OPS) {
            all &= self.kv.txn(keys.iter().map(lock).collect()).await?;
        }
        Ok(all)
    }

    pub async fn unlock(&self, keys: &[&String]) -> Result<(), Error> {
        let unlock = |key: &&String| {
            [Op::CheckSession((*key).clone(), self.id.clone()), Op::Delete((*key).clone())]
        };
        for keys in keys.chunks(Kv::MAX_OPS / 2) {
            self.kv.txn(keys.iter().flat_map(unlock).collect()).await?;
        }
        Ok(())
    }

    /// Frees its locks at once. If Consul cannot be reached, they are freed when the TTL runs out.
    pub async fn end(self) {
        _ = timeout(END_TIMEOUT, destroy(&self.kv, &self.id)).await;
    }
}

/// How long after a renewal was sent a member may go on running its tasks.
pub fn lease_time(ttl: Duration) -> Duration {
    ttl * 2 / 3
}

pub async fn destroy(kv: &Kv, id: &str) -> Result<(), Error> {
    kv.put(&format!("session/destroy/{id}"), Value::Null).await.map(drop)
}

/// Goes on after the lease has run out: the longer the locks stay, the longer a run has to end.
async fn renew(kv: Kv, id: String, ttl: Duration, ownership: Ownership) {
    let (path, mut pause) = (format!("session/renew/{id}"), ttl / 8);
    loop {
        sleep(pause).await;
        let sent = Instant::now();
        pause = match timeout(ttl / 3, kv.put(&path, Value::Null)).await {
            Ok(Ok(_)) => {
                ownership.lease.extend_to(sent + lease_time(ttl));
                ttl / 8
            }
            Ok(Err(Error::Refused { status: StatusCode::NOT_FOUND, .. })) => {
                ownership.lease.extend_to(sent);
                return ownership.lost.cancel();
            }
            _ => {
                kv.reconnect();
                ttl / 30
            }
        };
    }
}

async fn watch(Ownership { lease, lost, .. }: Ownership) {
    while let Some(end) = lease.end().filter(|_| lease.holds()) {
        sleep_until(end.into()).await;
    }
    lost.cancel();
}
