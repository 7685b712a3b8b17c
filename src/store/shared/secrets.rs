//! Keeps secrets out of KV, which is in Consul's snapshots and which others may be able to read.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use serde_json::Value;

use crate::hcl2;
use crate::sensitive::holds_secret;
use crate::store::key::StoreKey;
use crate::task::{Applied, Outputs, secrets_in_expression};

/// The outputs of which any is sensitive, each with the time of the apply that gave them.
#[derive(Default)]
pub struct Withheld(Mutex<OutputsByKey>);

type OutputsByKey = HashMap<StoreKey, (Timestamp, Arc<Outputs>)>;

impl Withheld {
    /// Gives back the outputs of the apply at `time` if they may be stored, and otherwise keeps them.
    pub fn storable(
        &self,
        key: &StoreKey,
        time: Timestamp,
        mut outputs: Option<Arc<Outputs>>,
    ) -> Option<Arc<Outputs>> {
        match outputs.take_if(|outputs| !outputs.sensitive.is_empty()) {
            Some(outputs) => self.all().insert(key.clone(), (time, outputs)),
            None => self.all().remove(key),
        };
        outputs
    }

    /// Puts the outputs back, unless there has been another apply since, perhaps by another member.
    pub fn restore(&self, key: &StoreKey, applied: &mut Applied) {
        if let Some((_, outputs)) = self.all().get(key).filter(|(time, _)| *time == applied.time) {
            applied.outputs = Some(outputs.clone());
        }
    }

    pub fn forget(&self, key: &StoreKey) {
        self.all().remove(key);
    }

    fn all(&self) -> MutexGuard<'_, OutputsByKey> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Refuses a `task` block that has a secret in it, without quoting the secret.
pub fn check_block(block: &Value) -> Result<(), String> {
    const WHY: &str = "and a cluster writes no secret to Consul";
    const INSTEAD: &str = "define the task in each member's configuration";
    for (key, value) in entries(block) {
        match &*key.to_ascii_lowercase() {
            "module" | "source" if holds_secret("", value) => {
                return Err(format!(
                    "its module's source has a credential in it, {WHY}; give that to Git or \
                     Terraform on each member, or {INSTEAD}"
                ));
            }
            kind @ ("sensitive_variables" | "hidden_variables")
                if !value.is_null() && *value != Value::Array(Vec::new()) =>
            {
                return Err(format!(
                    "it has `{kind}`, {WHY}; put them in one of `variable_files` on each member, \
                     or {INSTEAD}"
                ));
            }
            kind @ ("variables" | "arguments") => {
                for (name, value) in entries(value) {
                    let parsed = if kind == "variables" { expression(value) } else { None };
                    if holds_secret(name, parsed.as_ref().unwrap_or(value)) {
                        return Err(format!(
                            "`{name}` in `{kind}` looks secret, {WHY}; put it in one of \
                             `variable_files` on each member, or {INSTEAD}"
                        ));
                    }
                }
            }
            "inputs" => {
                let is_secret =
                    |(name, it): &(&String, &Value)| !secrets_in_expression(name, it).is_empty();
                if let Some((name, _)) = entries(value).into_iter().find(is_secret) {
                    return Err(format!(
                        "`{name}` in `inputs` has a secret in it, {WHY}; {INSTEAD}"
                    ));
                }
            }
            "hook" if has_url_or_argument(value) => {
                return Err(format!(
                    "a hook's `url` or arguments often hold a credential, {WHY}; use a `command` \
                     without arguments, such as a script on each member, or {INSTEAD}"
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// In JSON a block is an object, or a list of them.
fn entries(block: &Value) -> Vec<(&String, &Value)> {
    match block {
        Value::Object(entries) => entries.iter().collect(),
        Value::Array(blocks) => blocks.iter().flat_map(entries).collect(),
        _ => Vec::new(),
    }
}

fn has_url_or_argument(block: &Value) -> bool {
    entries(block).into_iter().any(|(key, value)| match &*key.to_ascii_lowercase() {
        "url" => !value.is_null(),
        "command" => value.as_array().is_some_and(|words| words.len() > 1),
        _ => has_url_or_argument(value),
    })
}

/// A variable is HCL in a string, and may be an object with a secret inside.
fn expression(variable: &Value) -> Option<Value> {
    Some(hcl2::expression(variable.as_str()?).ok()?.outline)
}
