//! A task, validated and fully defaulted. It refers to nothing else in the configuration, so two
//! tasks that compare equal do the same thing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::{
    Backoff, DriftPolicy, Guard, Hook, Links, Query, Schedule, Secret, StringMap, TaskName, Values,
    Variable,
};
use crate::sensitive;

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub name: TaskName,
    pub purpose: Purpose,
    pub description: String,
    pub enabled: bool,
    /// A Terraform module source, as written.
    pub module: String,
    pub version: Option<String>,
    pub providers: Vec<Provider>,
    /// Module arguments from `variables` and `variable_files`. They may hold secrets.
    pub variables: Values,
    /// The names of those that are declared to be secret.
    pub sensitive_variables: BTreeSet<String>,
    /// Module arguments from `arguments`. No name is also in `variables`.
    pub arguments: Values,
    /// The task's own directory; absolute.
    pub working_dir: PathBuf,
    /// `None`: a change runs the task at once.
    pub buffer: Option<BufferPeriod>,
    /// With a schedule, no input has the role of a condition.
    pub schedule: Option<Schedule>,
    /// At most one for each variable.
    pub inputs: Vec<Input>,
    pub depends_on: Vec<TaskName>,
    /// Whether the module gets the outputs of `depends_on`, and a change in them runs the task.
    pub takes_outputs: bool,
    /// Filled in once all the tasks are known.
    pub links: Links,
    /// Tasks with the same lock never overlap.
    pub lock: Option<String>,
    /// For one run, its hooks included.
    pub timeout: Duration,
    pub retry: Backoff,
    pub drift: Option<DriftPolicy>,
    pub guard: Guard,
    pub hooks: Vec<Hook>,
    pub workspace: Workspace,
    pub written: Written,
}

/// What its module is given, besides its own variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// `services`, and whatever else its inputs feed.
    Catalog,
    /// Nothing: it is the task of one machine.
    Machine,
}

/// How the task's workspace is set up, where a service runs Terraform.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Workspace {
    /// `None`: on the service's own machines.
    pub agent_pool: Option<AgentPool>,
    pub terraform_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum AgentPool {
    Id(String),
    Name(String),
}

/// What the API shows as it was written. No run depends on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Written {
    /// The text of the inline variables that may be shown. Any other variable is hidden.
    pub variables: StringMap,
    /// The task's own `buffer_period` block.
    pub buffer: Option<OwnBuffer>,
    /// The deprecated `services` list.
    pub services: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnBuffer {
    pub enabled: bool,
    pub min: Option<Duration>,
    pub max: Option<Duration>,
}

/// A run starts after `min` of quiet, and at most `max` after the first change. `min <= max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferPeriod {
    pub min: Duration,
    pub max: Duration,
}

/// A condition or `module_input` block.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub variable: Variable,
    pub role: Role,
    /// Their answers are joined. There is one for each catalog, or for each `service` block.
    pub feeds: Vec<Feed>,
    /// Attributes of instances (`node_meta`), or keys in them (`meta.build`), that trigger nothing.
    pub ignore_changes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A change runs the task, and the module gets the data.
    Condition,
    /// A change runs the task, but the module does not get the data (`use_as_module_input = false`).
    TriggerOnly,
    /// The module gets the data as it is when something else runs the task.
    ModuleInput,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Feed {
    pub query: Query,
    /// Becomes `cts_user_defined_meta` of each instance.
    pub user_meta: StringMap,
    /// Ends the key of each instance or node, so that those of two catalogs cannot collide.
    pub key_suffix: String,
}

/// A provider that a task lists, with what its `terraform_provider` block says, if it has one.
#[derive(Clone, Debug, PartialEq)]
pub struct Provider {
    /// As the task lists it: `name` or `name.alias`.
    pub id: String,
    pub name: String,
    /// Its entry in `required_providers`: a constraint or an object.
    pub requirement: Option<Value>,
    /// Without `alias`, `task_env` and `auto_commit`. A nested block is an object, and a repeated
    /// one a list of objects. They may hold secrets, and templates until a run resolves them.
    pub arguments: Values,
    /// From `task_env`.
    pub env: BTreeMap<String, Secret>,
    /// Whether an apply is followed by a commit on the firewall. It acts only for `panos`.
    pub auto_commit: bool,
}

impl Task {
    /// Without what may differ between the members of a cluster that agree on the task.
    pub fn anywhere(&self) -> Self {
        Self { enabled: true, working_dir: PathBuf::new(), links: Links::default(), ..self.clone() }
    }

    /// Those among its variables and arguments, declared or recognised.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        let declared = self.sensitive_variables.iter().filter_map(|name| self.variables.get(name));
        let all = self.variables.iter().chain(&self.arguments);
        let recognised = all.flat_map(|(name, value)| sensitive::secrets_in(name, value));
        declared.flat_map(sensitive::scalars).chain(recognised)
    }

    /// The tasks whose outputs it takes.
    pub fn output_sources(&self) -> &[TaskName] {
        if self.takes_outputs { &self.depends_on } else { &[] }
    }
}

/// Whether a module's `source` is a directory on this machine, rather than something to download.
pub fn is_local_source(source: &str) -> bool {
    ["./", "../", "/"].iter().any(|start| source.starts_with(start))
}

impl Role {
    pub fn triggers(self) -> bool {
        self != Self::ModuleInput
    }

    pub fn reaches_module(self) -> bool {
        self != Self::TriggerOnly
    }
}
