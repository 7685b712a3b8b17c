//! A dynamic secret. Each read would make a new one, so it is kept and renewed while it is good
//! for a run: while more than a third of its first duration is left.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::{RETRY, VaultClient, VaultError, lease_duration};
use crate::task::Secret;

const FOR_GOOD: Duration = Duration::from_hours(24 * 365 * 100);

pub struct VaultLease {
    pub answer: Value,
    /// The token that took the lease. The lease ends when the token does.
    token: Option<Secret>,
    duration: Duration,
    ends: Instant,
}

impl VaultLease {
    /// Without a lease it lasts until the certificate or token in it expires, or else for good.
    pub fn of(answer: &Value, token: Option<Secret>) -> Self {
        let left = |end: i64| {
            Duration::from_secs(
                end.saturating_sub(Timestamp::now().as_second()).clamp(1, FOR_GOOD.as_secs() as i64)
                    as u64,
            )
        };
        let expiry = answer["data"]["expiration"].as_i64().map(left).unwrap_or_default();
        let stated = [lease_duration(answer), lease_duration(&answer["auth"]), expiry];
        let duration = stated.into_iter().find(|it| !it.is_zero()).unwrap_or(FOR_GOOD);
        Self { answer: answer.clone(), token, duration, ends: Instant::now() + duration }
    }

    pub fn serves(&self, token: Option<&Secret>) -> bool {
        let ends_with_token = self.answer["lease_id"] != "" || self.answer["auth"].is_object();
        (!ends_with_token || self.token.as_ref() == token) && self.left() > self.duration / 3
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
