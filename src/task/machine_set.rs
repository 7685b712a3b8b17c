//! A machine set, validated and fully defaulted.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Guard, Query, Task, TaskName, Values};

#[derive(Clone, Debug, PartialEq)]
pub struct MachineSet {
    pub name: TaskName,
    /// The task of each machine is this, with a name, a directory and variables of its own.
    pub template: Task,
    pub design: Arc<Design>,
    pub replicas: usize,
    /// The least that retiring empty machines may leave.
    pub min_replicas: usize,
    /// How many machines are replaced at a time; at least 1.
    pub max_unavailable: usize,
    pub ttl: Option<Duration>,
    pub empty_ttl: Option<Duration>,
    pub join_timeout: Duration,
    /// `None`: its machines appear in no catalog.
    pub lookup: Option<Lookup>,
    /// It counts machines, where a task's counts instances and resources.
    pub guard: Guard,
    /// Empty: tfsync's own.
    pub api_addresses: Vec<String>,
    /// `None`: that of the API.
    pub ca_cert: Option<PathBuf>,
}

/// What a machine is made from. Each machine's record has it, so it holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Design {
    /// The keys of the set's block that `template` was decoded from, in JSON and redacted. With
    /// them a machine can be destroyed by the module that made it, whatever has become of its set.
    pub recipe: Value,
    pub series: String,
    pub constraints: Values,
    pub host_set: Option<TaskName>,
    /// `None`: whichever its host supports.
    pub container_type: Option<String>,
}

impl Design {
    /// Whether the two give a module the same `var.machine`.
    pub fn is_same_kind(&self, other: &Self) -> bool {
        *self == Self { recipe: self.recipe.clone(), ..other.clone() }
    }
}

/// What a set asks of its catalog.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub nodes: Query,
    pub occupied: Query,
}

impl MachineSet {
    pub const MAX_REPLICAS: usize = 10_000;
    /// The variables that tfsync gives the module.
    pub const MACHINE: &str = "machine";
    pub const PASSWORD: &str = "machine_password";
}
