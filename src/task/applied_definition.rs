//! What the store remembers of a task's definition. With it, an edit can be told from a change of
//! the catalog, and a task that has left the configuration can still be listed and destroyed.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Provider, Signature, Task, TaskName, Variable, redact_expressions};
use crate::sensitive::redact;

/// The definition with which Terraform last ran for a task. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedDefinition {
    pub signature: Signature,
    pub state_name: TaskName,
    pub moved_from: Option<TaskName>,
    /// Those of `RECIPE` that the task has, in JSON and redacted.
    pub recipe: Value,
    /// The variables that its catalogs fed.
    pub feeds: Vec<Variable>,
    /// The ids of its providers that had settings. `None` if that was not recorded.
    pub configured_providers: Option<Vec<String>>,
    /// Whether the task has been seen to be gone from the configuration since.
    pub is_orphaned: bool,
}

impl AppliedDefinition {
    /// The keys that it takes to destroy what a task or a machine has made.
    pub const RECIPE: [&str; 8] = [
        "module",
        "version",
        "providers",
        "arguments",
        "variable_files",
        "sensitive_variables",
        "timeout",
        "terraform_cloud_workspace",
    ];

    /// The keys that it takes for a task alone, besides `inputs`.
    const OF_TASKS: [&str; 4] = ["working_dir", "root", "workspace", "backend_config"];

    pub fn of(task: &Task, signature: &Signature) -> Self {
        let Value::Object(mut recipe) = json!(task.spec) else { unreachable!("a spec is a block") };
        let inputs = recipe.get("inputs").map(redact_expressions);
        recipe.retain(|key, _| Self::RECIPE.iter().chain(&Self::OF_TASKS).any(|it| it == key));
        let mut recipe = redact("", &recipe.into());
        inputs.into_iter().for_each(|inputs| recipe["inputs"] = inputs);
        let fed = task.inputs.iter().filter(|input| input.role.reaches_module());
        let configured = task.providers.iter().filter(|provider| provider.is_configured());
        Self {
            signature: Signature { daemon: None, ..signature.clone() },
            state_name: task.state_name().clone(),
            moved_from: task.moved_from.clone(),
            recipe,
            feeds: fed.map(|input| input.variable).collect(),
            configured_providers: Some(configured.map(|provider| provider.id.clone()).collect()),
            is_orphaned: false,
        }
    }
}

impl Provider {
    pub fn is_configured(&self) -> bool {
        !self.arguments.is_empty() || !self.env.is_empty()
    }
}
