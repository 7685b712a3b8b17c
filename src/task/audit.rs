//! The entries of the audit trail.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One command, allowed or refused. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// Ids sort as their times do.
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// The name of a `token` block; or `api_token`, `uid N`, a certificate's name, or `anonymous`.
    pub actor: String,
    /// The address that the request came from; null for a signal.
    pub address: Option<String>,
    /// Such as `approve`, `disable` or `freeze`. Later versions may add actions.
    pub action: String,
    /// A task, a machine set or a machine; or the patterns of a freeze, with commas between them.
    pub task: Option<String>,
    /// The id of the hold, the retention or the freeze that it is about.
    pub hold: Option<String>,
    pub reason: Option<String>,
    /// The number that `scale` asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u64>,
    /// Whether the actor may give this command. `status` says what came of it.
    pub allowed: bool,
    /// The HTTP status of the answer; null while there is none.
    pub status: Option<u16>,
}

impl AuditEntry {
    /// An allowed command that is given now.
    pub fn new(actor: String, action: &str) -> Self {
        let (time, (address, task, hold, reason, status)) = (Timestamp::now(), Default::default());
        let id = format!("{:020}-{:04x}", time.as_nanosecond(), fastrand::u16(..));
        Self {
            id,
            time,
            actor,
            address,
            action: action.to_owned(),
            task,
            hold,
            reason,
            replicas: None,
            allowed: true,
            status,
        }
    }
}
