//! Tells when a member that has left may still be applying.
//!
//! A session that expires ends well after its member has interrupted its runs. But when a Consul
//! agent leaves or is deregistered, the sessions on it end at once: the member's, and that of
//! Terraform's state lock. Nothing then keeps a new owner's apply from being overtaken by the old one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::live::LiveKeys;
use super::session::lease_time;
use crate::config::ClusterConfig;
use crate::consul::Error;
use crate::consul::kv::Kv;
use crate::process::Work;

/// The node of the agent that a session was made on, and the index at which the session was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SessionHome {
    node: String,
    create_index: u64,
}

#[derive(Default)]
pub struct Departures {
    /// The other members that were last seen, by their sessions.
    seen: BTreeMap<String, SessionHome>,
    contested_until: Option<Instant>,
}

impl SessionHome {
    pub async fn of(kv: &Kv, session: &str) -> Result<Option<Self>, Error> {
        let sessions: Option<Vec<Self>> =
            kv.ask(&format!("session/info/{session}")).await?.json()?;
        Ok(sessions.into_iter().flatten().next())
    }

    /// A node that the token may not read counts as gone too.
    async fn is_gone(&self, kv: &Kv) -> Result<bool, Error> {
        let found: serde_json::Value =
            kv.ask(&format!("catalog/node/{}", self.node)).await?.json()?;
        Ok(found["Node"]["CreateIndex"].as_u64().is_none_or(|index| index > self.create_index))
    }
}

impl Departures {
    /// Until when some member that has left may still be applying.
    pub async fn contested_until(
        &mut self,
        (kv, config): (&Kv, &ClusterConfig),
        live: &LiveKeys,
    ) -> Result<Option<Instant>, Error> {
        let others = live.members.iter().filter(|(_, record)| record.id != config.member_id);
        let now = BTreeMap::from_iter(
            others.filter_map(|(session, it)| Some((session.clone(), it.home.clone()?))),
        );
        for (_, home) in self.seen.iter().filter(|(session, _)| !now.contains_key(*session)) {
            if home.is_gone(kv).await? {
                let to_notice_and_stop =
                    lease_time(config.session_ttl) + Work::Vital.grace_period();
                self.contested_until = Some(Instant::now() + to_notice_and_stop);
            }
        }
        self.seen = now;
        Ok(self.contested_until)
    }
}
