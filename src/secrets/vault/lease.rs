//! A dynamic secret. Each read would make a new one, so it is kept and renewed while it is good
//! for a run: while more than a third of its first duration is left.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::{RETRY, VaultClient, VaultError, lease_duration};
use crate::task::Secret;

pub struct VaultLease {
    pub answer: Value,
    /// The token that took the lease. The lease ends when the token does.
    token: Option<Secret>,
    duration: Duration,
    ends: Instant,
}

impl VaultLease {
    /// `None` if the secret has no lease.
    pub fn of(answer: &Value, token: Option<Secret>) -> Option<Self> {
        answer["lease_id"].as_str().filter(|id| !id.is_empty())?;
        let duration = lease_duration(answer);
        Some(Self { answer: answer.clone(), token, duration, ends: Instant::now() + duration })
    }

    pub fn serves(&self, token: Option<&Secret>) -> bool {
        self.token.as_ref() == token && self.left() > self.duration / 3
    }

    /// Gives how long to wait before the next renewal, unless there is no point in one.
    pub async fn renew(&mut self, client: &VaultClient) -> Option<Duration> {
        if self.answer["renewable"] != true || self.left().is_zero() {
            return None;
        }
        let body = json!({
            "lease_id": self.answer["lease_id"],
            "increment": self.duration.as_secs(),
        });
        let asked = Instant::now();
        match client.send("sys/leases/renew", self.token.as_ref(), Some(body)).await {
            Ok(answer) => self.ends = asked + lease_duration(&answer),
            // It has been revoked.
            Err(VaultError::Refused { status: StatusCode::BAD_REQUEST, .. }) => self.ends = asked,
            Err(error) => tracing::warn!(%error, "cannot renew the lease of a Vault secret"),
        }
        Some(self.pause())
    }

    pub fn pause(&self) -> Duration {
        (self.left() / 3).max(RETRY / 4)
    }

    fn left(&self) -> Duration {
        self.ends.saturating_duration_since(Instant::now())
    }
}
