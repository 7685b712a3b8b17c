//! A task in the API's spelling, which is CTS's. `posted` turns it into configuration, and `shown`
//! makes it from a task.
//!
//! A new key is a field here and a line in `shown`; it reaches the configuration's decoder as it is.

mod inputs;
mod posted;
mod safety;
mod shown;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use self::inputs::{Condition, ModuleInput};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TaskRequest {
    task: TaskObject,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Task)]
pub struct TaskObject {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
    module: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    providers: Option<Vec<String>>,
    condition: Condition,
    #[serde(skip_serializing_if = "Option::is_none")]
    module_input: Option<ModuleInput>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buffer_period: Option<BufferPeriod>,
    /// Each an HCL or JSON literal in a string. In a reply, a secret reads `(hidden)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    variables: Option<BTreeMap<String, String>>,
    /// The names of the variables that replies give as `(hidden)`, though a plan may show them.
    #[schema(write_only)]
    #[serde(skip_serializing_if = "Option::is_none")]
    hidden_variables: Option<Vec<String>>,
    /// The names of the variables that no reply, plan or log may show.
    #[schema(write_only)]
    #[serde(skip_serializing_if = "Option::is_none")]
    sensitive_variables: Option<Vec<String>>,
    /// For the module, of any type.
    #[schema(value_type = Option<Object>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<serde_json::Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    depends_on: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<safety::Retry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    drift: Option<safety::Drift>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guard: Option<safety::Guard>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hook: Option<safety::Hooks>,
    /// Deprecated: it belongs in `terraform_cloud_workspace`.
    #[schema(write_only)]
    #[serde(skip_serializing_if = "Option::is_none")]
    terraform_version: Option<String>,
    /// With the `terraform-cloud` driver.
    #[serde(skip_serializing_if = "Option::is_none")]
    terraform_cloud_workspace: Option<BTreeMap<String, String>>,
}

/// Durations are as in `1m30s`, and `0s` means unset.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BufferPeriod {
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<String>,
}
