//! What a task hands to the tasks that depend on it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Values;

/// The outputs of a task's module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outputs {
    pub values: Values,
    /// The names of those that the module marks as sensitive.
    pub sensitive: Vec<String>,
}

impl Outputs {
    /// Each string in a sensitive output.
    pub fn secrets(&self) -> Vec<&str> {
        let mut pending: Vec<&Value> =
            self.sensitive.iter().filter_map(|name| self.values.get(name)).collect();
        let mut found = Vec::new();
        while let Some(value) = pending.pop() {
            found.extend(value.as_str());
            pending.extend(value.as_array().into_iter().flatten());
            pending.extend(value.as_object().into_iter().flat_map(Values::values));
        }
        found
    }
}
