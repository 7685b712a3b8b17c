//! What a route can demand of its caller.

use serde::{Deserialize, Serialize};

use crate::config::AccessRole;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    /// Nothing: the probes and the dashboard's files.
    Public,
    /// A machine's own password. The command checks it, because only the store knows it.
    MachinePassword,
    /// To see tasks, runs, machines and metrics. Such a route changes nothing and starts no plan.
    Read,
    /// To run, sync, inspect, cancel, enable and disable a task.
    Operate,
    /// To approve and reject holds, restore a state, and begin and lift freezes.
    Approve,
    /// To create and delete tasks, change machines, reload and read the audit trail.
    Administer,
}

impl Permission {
    /// The least role that has it; `None` if it needs none.
    pub fn role(self) -> Option<AccessRole> {
        match self {
            Self::Public | Self::MachinePassword => None,
            Self::Read => Some(AccessRole::Viewer),
            Self::Operate => Some(AccessRole::Operator),
            Self::Approve => Some(AccessRole::Approver),
            Self::Administer => Some(AccessRole::Admin),
        }
    }

    /// Whether the route lets a client change something or start a plan.
    pub fn is_command(self) -> bool {
        matches!(self, Self::Operate | Self::Approve | Self::Administer)
    }
}
