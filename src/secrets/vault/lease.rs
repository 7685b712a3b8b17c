//! A dynamic secret. Each read would make a new one, so it is kept and renewed while it is good
//! for a run: while more than a third of its first duration is left.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::{RETRY, VaultClient, VaultError, lease_duration};
use crate::task::Secret;

/// For a secret that does not say how long it lasts. It then serves for five minutes, as in consul-template.
const UNSTATED: Duration = Duration::from_secs(450);

pub struct VaultLease {
    pub answer: Value,
    /// The token that took the lease. The lease ends when the token does.
    token: Option<Secret>,
    duration: Duration,
    ends: Instant,
}

impl VaultLease {
    /// Without a lease it lasts until the certificate, token or id in it expires. `ttl` is what was asked for.
    pub fn of(answer: &Value, ttl: Option<Duration>, token: Option<Secret>) -> Self {
        let seconds =
            |count: i64| Duration::from_secs(count.clamp(1, u32::MAX.into()).unsigned_abs());
        let field = |name| answer["data"][name].as_i64().filter(|it| *it > 0);
        let of_data = field("expiration")
            .map(|end| end - Timestamp::now().as_second())
            .or(field("secret_id_ttl"));
        let leased =
            [answer, &answer["auth"]].map(lease_duration).into_iter().find(|it| !it.is_zero());
        let duration = leased
            .or(of_data.map(seconds))
            .or(ttl.map(|it| it.min(seconds(i64::MAX))))
            .unwrap_or(UNSTATED);
        Self { answer: answer.clone(), token, duration, ends: Instant::now() + duration }
    }

    pub fn is_renewable(&self) -> bool {
        self.answer["renewable"] == true || self.answer["auth"]["renewable"] == true
    }

    pub fn serves(&self, token: Option<&Secret>) -> bool {
        let ends_with_token = self.answer["lease_id"] != "" || self.answer["auth"].is_object();
        (!ends_with_token || self.token.as_ref() == token) && self.left() > self.duration / 3
    }

    /// Gives how long to wait before the next renewal, unless there is no point in one.
    pub async fn renew(&mut self, client: &VaultClient) -> Option<Duration> {
        if !self.is_renewable() || self.left().is_zero() {
            return None;
        }
        let body = json!({
            "lease_id": self.answer["lease_id"],
            "increment": self.duration.as_secs(),
        });
        let asked = Instant::now();
        let issued = self.answer["auth"]["client_token"].as_str().map(Secret::new);
        let renewal = match &issued {
            Some(issued) => client
                .send("auth/token/renew-self", Some(issued), Some(body))
                .await
                .map(|mut it| it["auth"].take()),
            None => client.send("sys/leases/renew", self.token.as_ref(), Some(body)).await,
        };
        match renewal {
            Ok(answer) => self.ends = asked + lease_duration(&answer),
            // It has been revoked.
            Err(VaultError::Refused { status, .. })
                if status == StatusCode::BAD_REQUEST || issued.is_some() =>
            {
                self.ends = asked
            }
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
