//! Runs and plans, as they are reported and remembered.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Digest, EntryChange, Footprint, InputDiff, ModuleIdentity};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    #[schema(value_type = String, format = "uuid")]
    pub id: Uuid,
    pub trigger: Trigger,
    /// Who caused it with a command, by their name in the audit trail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub start_time: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub end_time: Timestamp,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// How its inputs differed from those of the last successful apply.
    pub inputs: InputDiff,
    /// The first of those, with their addresses, reasons, and old and new values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<EntryChange>,
    /// It is there only if the module differed from that of the apply before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module_change: Option<ModuleChange>,
    /// The resources that a Terraform was creating when it was killed, and that the state lacks.
    /// They may exist all the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unaccounted: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModuleChange {
    pub from: ModuleIdentity,
    pub to: ModuleIdentity,
}

/// Why a task ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// The daemon started.
    Start,
    /// The daemon started and found nothing changed, so it makes sure when it has time.
    Check,
    /// It came to this member of a cluster.
    Handover,
    /// The condition's data changed.
    Change,
    Schedule,
    /// The run before failed.
    Retry,
    /// `tfsync run`.
    Once,
    /// It was enabled, and had missed something.
    Enable,
    /// Somebody asked for this run through the API.
    Request,
    /// Somebody waits for the catalog as it is now to be applied.
    Sync,
    /// The configuration was read again, or another task now takes this one's outputs.
    Reload,
    /// Its module has changed again, after an edit that may have been a checkout in progress.
    Module,
    /// A change of its parent's module or definition has come to this child.
    Rollout,
    Approval,
    /// Its freeze has ended.
    Thaw,
    /// The periodic plan.
    Drift,
    /// The task is being deleted with its resources, or the machine was retired.
    Destroy,
    /// A machine is being made.
    Provision,
    /// A machine was retired before its provision had succeeded, so that is applied once more.
    Retire,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Outcome {
    Applied {
        changes: Changes,
    },
    /// All was as at the last successful apply, so nothing was applied.
    Unchanged,
    /// It was planned, and waits for a person.
    Held {
        hold_id: String,
        reason: String,
        changes: Changes,
    },
    /// A person turned the held plan down.
    Rejected {
        /// Why it was held, and why the person has turned it down.
        #[serde(default)]
        reason: String,
        #[serde(default)]
        changes: Changes,
    },
    /// Something else has changed the infrastructure, and this would undo it.
    Drifted {
        changes: Changes,
    },
    Failed {
        error: String,
    },
    /// A freeze has put it off. Such a run is in no history.
    Frozen {
        freeze: String,
        /// Why removals wait too, although the freeze allows them.
        obstacle: Option<String>,
    },
}

/// Counts of resources. One that is replaced counts as added and as destroyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Changes {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
}

/// What an apply would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// As Terraform prints it, without colour.
    pub text: String,
    /// Also true where only outputs change.
    pub changes_present: bool,
    pub changes: Changes,
    /// How many resources there are before it, if the driver can tell. A hold has no use for it.
    #[serde(skip)]
    pub resources: Option<usize>,
    /// How many resources it deletes without replacing them.
    #[serde(skip)]
    pub deleted: usize,
    /// How many of those go because the module no longer declares them, if the driver can tell.
    #[serde(skip)]
    pub undeclared: usize,
    /// The resources that there are after it, if the driver can tell.
    #[serde(skip)]
    pub addresses: Vec<String>,
    /// `None` if the driver cannot tell.
    #[serde(skip)]
    pub footprint: Option<Footprint>,
    /// The slices whose plans it is the sum of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<u32>,
    /// The page that shows it, if a service such as HCP Terraform made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// A plan that waits for a person. It is the driver's saved plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub id: String,
    pub reason: String,
    pub since: Timestamp,
    pub plan: Plan,
    /// The digest of all that the plan was made from, and of the guard.
    pub digest: Digest,
    /// A rejected hold waits no more. It is kept so that the same inputs are not held again.
    pub rejected: bool,
    /// What was wrong with the state, if that is the reason. The hold stands only for as long as
    /// the state stays so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_fault: Option<HeldFault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldFault {
    pub digest: Digest,
    /// Whether to put this machine's copy back would mend it.
    pub can_restore: bool,
}

impl Run {
    pub fn duration(&self) -> Duration {
        self.end_time.duration_since(self.start_time).try_into().unwrap_or_default()
    }

    /// Why the run left the infrastructure out of step with the catalog, if it did.
    pub fn error(&self) -> Option<String> {
        match &self.outcome {
            Outcome::Failed { error } => Some(error.clone()),
            Outcome::Held { reason, .. } => Some(format!("held: {reason}")),
            Outcome::Frozen { freeze, obstacle: None } => Some(freeze.clone()),
            Outcome::Frozen { freeze, obstacle: Some(why) } => {
                Some(format!("{freeze}; removals wait too, since {why}"))
            }
            Outcome::Rejected { .. } => Some("the held plan was rejected".to_owned()),
            Outcome::Applied { .. } | Outcome::Unchanged | Outcome::Drifted { .. } => None,
        }
    }
}

impl Trigger {
    /// Whether a person, a script or the machines' controller is waiting for this run.
    pub fn is_asked_for(self) -> bool {
        matches!(self, Self::Request | Self::Sync | Self::Once | Self::Provision | Self::Retire)
    }

    /// Whether a held task is planned again, although nothing that it depends on has changed.
    pub fn replans_hold(self) -> bool {
        matches!(self, Self::Request | Self::Once | Self::Handover | Self::Provision | Self::Retire)
    }

    /// Whether the run is a background plan, which applies only if it finds a change. Any other run
    /// preempts it.
    pub fn is_background(self) -> bool {
        matches!(self, Self::Check | Self::Drift)
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl std::ops::Add for Changes {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        let Self { add, change, destroy } = self;
        Self { add: add + more.add, change: change + more.change, destroy: destroy + more.destroy }
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "+{} ~{} -{}", self.add, self.change, self.destroy)
    }
}

impl fmt::Display for ModuleChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the module has changed from {} to {}", self.from, self.to)
    }
}
