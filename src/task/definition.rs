//! A task that is ready to run: its spec, and what that resolves to in a configuration. It refers to
//! nothing else, so two tasks that compare equal do the same thing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::spec::{ServiceSpec, TaskSpec};
use super::{
    Backoff, Digest, ExtraAttribute, Generated, Hook, Links, PinnedModule, Query, RemovalPolicy,
    Schedule, Secret, SourceLine, StringMap, TaskName, Values, Variable, Variables,
    secrets_in_expression,
};
use crate::sensitive;

/// It dereferences to its spec, so a key that is used as written, such as `task.timeout`, has no
/// field here. Where a field has the name of a key, it is that key resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub spec: TaskSpec,
    pub purpose: Purpose,
    /// The name that the task first had, if it has been renamed with `moved_from`.
    pub first_name: Option<TaskName>,
    /// It is there if another task's `for_each` has made this one.
    pub generated: Option<Generated>,
    pub pinned_module: Option<PinnedModule>,
    /// The directory of the root module that it drives, if it has no `module`; absolute.
    pub root: Option<PathBuf>,
    /// Where each of its `inputs` is written.
    pub expression_lines: BTreeMap<String, SourceLine>,
    pub providers: Vec<Provider>,
    /// Module arguments from `variables` and `variable_files`. They may hold secrets.
    pub variables: Variables,
    /// The task's own directory; absolute.
    pub working_dir: PathBuf,
    /// `None`: a change runs the task at once.
    pub buffer: Option<BufferPeriod>,
    /// With a schedule, no input has the role of a condition.
    pub schedule: Option<Schedule>,
    /// At most one for each variable.
    pub inputs: Vec<Input>,
    /// The top-level `service` blocks that its `services` list refers to.
    pub service_blocks: Vec<ServiceSpec>,
    /// Whether the module gets the outputs of `depends_on`, and a change in them runs the task.
    pub takes_outputs: bool,
    /// Filled in once all the tasks are known.
    pub links: Links,
    pub retry: Backoff,
    pub removal: RemovalPolicy,
    pub hooks: Vec<Hook>,
    pub cloud_workspace: Workspace,
}

impl Deref for Task {
    type Target = TaskSpec;

    fn deref(&self) -> &TaskSpec {
        &self.spec
    }
}

impl DerefMut for Task {
    fn deref_mut(&mut self) -> &mut TaskSpec {
        &mut self.spec
    }
}

/// What a task is for, which decides what its module is given besides the task's own variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The module gets `services`, and whatever else the task's inputs feed.
    Catalog,
    /// The task makes one machine, and its module gets no catalog data.
    Machine,
}

/// How the task's workspace is set up, where a service runs Terraform.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Workspace {
    /// `None`: Terraform runs on the service's own machines.
    pub agent_pool: Option<AgentPool>,
    pub terraform_version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum AgentPool {
    Id(String),
    Name(String),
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
    /// The task without what may differ between the members of a cluster that agree on it: whether
    /// it is enabled, its paths and its links.
    pub fn anywhere(&self) -> Self {
        let mut task =
            Self { working_dir: PathBuf::new(), links: Links::default(), ..self.clone() };
        (task.spec.enabled, task.spec.working_dir) = (true, None);
        task.spec.variable_files.clear();
        task
    }

    /// The name of its workspace, its module block and by default its directory. A rename leaves
    /// these alone, since a module can see them all and would replace resources.
    pub fn state_name(&self) -> &TaskName {
        self.first_name.as_ref().unwrap_or(&self.name)
    }

    /// Its `module` or its `root`, as written.
    pub fn source(&self) -> &str {
        self.spec.root.as_ref().unwrap_or(&self.module)
    }

    /// The directory in which Terraform runs.
    pub fn run_dir(&self) -> &Path {
        self.root.as_ref().unwrap_or(&self.working_dir)
    }

    /// The workspace that has its state.
    pub fn workspace_name(&self) -> &str {
        match self.root {
            Some(_) => self.workspace.as_deref().unwrap_or("default"),
            None => self.state_name().as_str(),
        }
    }

    /// It is the same for two tasks that would apply one state of one root.
    pub fn root_state(&self) -> Option<Digest> {
        let dir = self.root.as_ref()?.to_string_lossy();
        Some(Digest::of(&(dir, self.workspace_name(), &self.backend_config)))
    }

    /// Has the task go on with the state of this name.
    pub fn take_state_of(&mut self, name: &TaskName) {
        self.first_name = (*name != self.name).then(|| name.clone());
        if self.spec.working_dir.is_none() {
            self.working_dir.set_file_name(name.as_str());
        }
    }

    /// The entries of the deprecated `services` list, each once.
    pub fn listed_services(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.spec.services.iter().filter(|id| seen.insert(*id)).cloned().collect()
    }

    /// The secrets among its variables, arguments and inputs, declared or recognised.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        let declared = self.sensitive_variables.iter().filter_map(|name| self.variables.get(name));
        let all = self.variables.iter().chain(&self.arguments);
        let recognised = all.flat_map(|(name, value)| sensitive::secrets_in(name, value));
        let expressions = self.expressions.iter().flatten();
        let written = expressions.flat_map(|(name, source)| secrets_in_expression(name, source));
        declared.flat_map(sensitive::scalars).chain(recognised).chain(written)
    }

    /// The attributes that `var.services` has beyond those of CTS.
    pub fn extra_attributes(&self) -> BTreeSet<ExtraAttribute> {
        let feeds = self.inputs.iter().flat_map(|input| &input.feeds);
        feeds.flat_map(|feed| &feed.query.view.attributes).copied().collect()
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

impl Provider {
    pub fn alias(&self) -> Option<&str> {
        self.id.split_once('.').map(|(_, alias)| alias)
    }
}

impl Role {
    pub fn triggers(self) -> bool {
        self != Self::ModuleInput
    }

    pub fn reaches_module(self) -> bool {
        self != Self::TriggerOnly
    }
}
