//! A posted task to a `task` block in JSON. Only what the two spell differently is checked here; the
//! configuration's decoder does the rest, so both accept the same tasks.

use serde_json::{Value, json};

use super::{TaskObject, TaskRequest};
use crate::api::error::ApiError;
use crate::api::extract::Body;
use crate::sensitive::{MASK, scalars};

/// Where `null` means the default, as CTS's command line sends it.
const NULLABLE: &[&str] = &["enabled", "recurse", "use_as_module_input", "node_meta"];
/// What may hold `null` at any depth.
const FREE_FORM: &[&str] = &["arguments", "cts_user_defined_meta"];

impl TaskRequest {
    pub fn read(body: &Body) -> Result<TaskObject, ApiError> {
        let Self { task } = body.parse()?;
        match stray_null(&body.0) {
            Some(path) => {
                Err(ApiError::bad_request(format!("{path}: cannot be null; leave it out")))
            }
            None => Ok(task),
        }
    }
}

fn stray_null(value: &Value) -> Option<String> {
    value.as_object()?.iter().find_map(|(key, value)| match value {
        _ if FREE_FORM.contains(&key.as_str()) => None,
        Value::Null => (!NULLABLE.contains(&key.as_str())).then(|| key.clone()),
        _ => stray_null(value).map(|rest| format!("{key}.{rest}")),
    })
}

impl TaskObject {
    pub fn to_block(&self) -> Result<Value, ApiError> {
        let mut block = json!(self);
        if block["condition"].as_object().is_none_or(|kinds| kinds.len() != 1) {
            return Err(ApiError::bad_request(
                "task.condition: needs exactly one of `services`, `catalog_services`, `consul_kv`, \
                 `nodes` and `schedule`",
            ));
        }
        if let Some(key) = ["module", "arguments"].iter().find(|key| is_redacted(&block[key])) {
            return Err(ApiError::bad_request(format!(
                "task.{key}: {MASK} is from a reply; put the real value back"
            )));
        }
        for key in ["condition", "module_input"] {
            if let Some(Value::Object(kinds)) = block.get_mut(key) {
                *kinds = std::mem::take(kinds).into_iter().map(labelled).collect();
            }
        }
        if let Some(hooks) = &self.hook {
            block["hook"] = hooks.to_blocks()?;
        }
        remove(block.get_mut("buffer_period"), |_, value| value == "0s");
        let scheduled = self.condition.is_schedule();
        remove(Some(&mut block), |key, value| match key {
            "terraform_version" => value == "",
            // What a reply says of a scheduled task, which would draw a warning.
            "buffer_period" => scheduled && value["enabled"] == false,
            _ => false,
        });
        Ok(block)
    }
}

fn is_redacted(value: &Value) -> bool {
    scalars(value).iter().any(|text| text.contains(MASK))
}

fn labelled((kind, mut body): (String, Value)) -> (String, Value) {
    remove(body.get_mut("cts_user_defined_meta"), |_, value| value.is_null());
    (kind.replace('_', "-"), body)
}

fn remove(object: Option<&mut Value>, unwanted: impl Fn(&str, &Value) -> bool) {
    if let Some(Value::Object(entries)) = object {
        entries.retain(|key, value| !unwanted(key, value));
    }
}
