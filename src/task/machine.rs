//! A machine, as it is remembered.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Design, Digest, TaskName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// Also the name of its workspace.
    pub id: TaskName,
    pub set: TaskName,
    pub nonce: String,
    pub created: Timestamp,
    pub life: Life,
    /// Once it is no longer alive.
    pub reason: Option<Reason>,
    /// The machine that goes when this one has joined.
    pub replaces: Option<TaskName>,
    pub design: Arc<Design>,
    /// The digest of its design and its module's contents.
    pub edition: Digest,
    pub host: Option<Placement>,
    pub trace: Trace,
    /// Set once.
    pub provision: Option<Provision>,
    /// The instance id that its module last gave, even one that was refused as another's.
    pub claim: Option<String>,
    pub failure: Option<Failure>,
    /// As the catalog last showed it.
    pub presence: Presence,
    /// Whether it has ever had a node.
    pub has_joined: bool,
    /// The name of the node that it last had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_node: Option<String>,
    /// The digest of the password that it was given.
    pub password: Option<Digest>,
    pub own_report: Option<OwnReport>,
    /// A run for it is in progress, or waits for a slot.
    #[serde(skip)]
    pub is_busy: bool,
    /// Why the catalog may only be hiding its node.
    #[serde(skip)]
    pub hidden_by: Option<String>,
}

/// It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Life {
    Alive,
    Dying,
    Dead,
}

/// Why a machine is retired. Of those that call for a successor, the most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    HostLeaving,
    NodeLost,
    Outdated,
    Expired,
    NeverJoined,
    Surplus,
    /// It was a successor, and its predecessor needs none any more.
    Unneeded,
    Empty,
    Removed,
}

/// Where a container is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub id: TaskName,
    pub instance_id: String,
    pub container_type: String,
}

/// What Terraform may have made for a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trace {
    Nothing,
    /// An apply is running, or none has succeeded since one was cut short: an instance may exist
    /// that the state does not show.
    Unsure,
    /// Every apply so far has failed, and tfsync saw each to its end.
    Failed,
    InState,
}

/// What the module gave back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provision {
    pub instance_id: String,
    pub hardware: Value,
    pub supported_containers: Vec<String>,
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    /// How many runs have failed in a row.
    pub count: u32,
    /// `None`: at once, which is how a start finds it.
    #[serde(skip)]
    pub retry_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Presence {
    /// It is not provisioned, or no catalog has been asked.
    Unknown,
    NoNode {
        since: Timestamp,
    },
    SeveralNodes {
        nodes: Vec<String>,
    },
    Joined {
        node: String,
    },
    Empty {
        node: String,
        since: Timestamp,
    },
}

/// What a machine has said of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnReport {
    pub status: String,
    pub message: String,
}

impl Machine {
    /// One for which nothing exists yet. `nonce` is random, and starts with 8 hexadecimal digits.
    pub fn new(
        set: &TaskName,
        nonce: String,
        design: Arc<Design>,
        edition: Digest,
        created: Timestamp,
    ) -> Self {
        Self {
            id: set.with_suffix(&nonce[..8]),
            set: set.clone(),
            nonce,
            created,
            life: Life::Alive,
            reason: None,
            replaces: None,
            design,
            edition,
            host: None,
            trace: Trace::Nothing,
            provision: None,
            claim: None,
            failure: None,
            presence: Presence::Unknown,
            has_joined: false,
            last_node: None,
            password: None,
            own_report: None,
            is_busy: false,
            hidden_by: None,
        }
    }

    pub fn instance_id(&self) -> Option<&str> {
        self.provision.as_ref().map(|provision| provision.instance_id.as_str())
    }

    pub fn has_lacked_node_for(&self, time: Duration, now: Timestamp) -> bool {
        matches!(self.presence, Presence::NoNode { since } if since.checked_add(time).is_ok_and(|end| end <= now))
    }

    /// Whether its last run failed, or it has reported a failure itself.
    pub fn has_failed(&self) -> bool {
        let says_so = |report: &OwnReport| matches!(&*report.status, "error" | "failed");
        self.failure.is_some() || self.own_report.as_ref().is_some_and(says_so)
    }

    /// Its destruction does not wait for the back-off of a failed provision.
    pub fn retire(&mut self, reason: Reason) {
        if self.life == Life::Alive {
            (self.life, self.reason, self.failure) = (Life::Dying, Some(reason), None);
        }
    }
}

impl Presence {
    pub fn nodes(&self) -> &[String] {
        match self {
            Self::Unknown | Self::NoNode { .. } => &[],
            Self::SeveralNodes { nodes } => nodes,
            Self::Joined { node } | Self::Empty { node, .. } => std::slice::from_ref(node),
        }
    }
}

impl fmt::Display for Life {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HostLeaving => "its host is being retired",
            Self::NodeLost => "its node has been gone for `join_timeout`",
            Self::Outdated => "its module, arguments, series or constraints have changed",
            Self::Expired => "it is past its `ttl`",
            Self::NeverJoined => "its node did not join within `join_timeout`",
            Self::Surplus => "the set has more than `replicas`",
            Self::Unneeded => "the machine that it was to replace needs no successor any more",
            Self::Empty => "its node has been empty for `empty_ttl`",
            Self::Removed => "somebody removed it",
        })
    }
}
