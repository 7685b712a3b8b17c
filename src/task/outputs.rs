//! What a task hands to the tasks that depend on it.

use serde::{Deserialize, Serialize};

use super::Values;
use crate::sensitive::{self, Place};

/// The outputs of a task's module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outputs {
    pub values: Values,
    /// The names of those that the module marks as sensitive.
    pub sensitive: Vec<String>,
}

impl Outputs {
    /// The name under which a task gets the outputs of those that it depends on.
    pub const VARIABLE: &str = "outputs";

    /// Each string and number in a sensitive output, and whatever else looks secret.
    pub fn secrets(&self) -> Vec<String> {
        let secrets = |(name, value)| match self.sensitive.contains(name) {
            true => sensitive::scalars(value),
            false => Place::named(name).only_if_sure().secrets(value),
        };
        self.values.iter().flat_map(secrets).collect()
    }
}
