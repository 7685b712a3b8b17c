//! A task's schema in the OpenAPI document.

use std::borrow::Cow;

use serde_json::{Value, json};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::types::TaskObject;
use crate::task::Values;
use crate::task::spec::{SpecKey, TASK_KEYS, ValueType};

impl ToSchema for TaskObject {
    fn name() -> Cow<'static, str> {
        "Task".into()
    }
}

impl PartialSchema for TaskObject {
    fn schema() -> RefOr<Schema> {
        serde_json::from_value(task()).expect("a test checks that this is a schema")
    }
}

pub(super) fn task() -> Value {
    let mut schema = block(&TASK_KEYS);
    // A configuration's task may go without a condition, and a posted one may not.
    if let Value::Array(required) = &mut schema["required"] {
        required.push("condition".into());
    }
    schema
}

fn block(keys: &[SpecKey]) -> Value {
    let keys = keys.iter().filter(|key| !key.is_file_only);
    let properties = Values::from_iter(keys.clone().map(|it| (it.api_name(), key(it))));
    let required = Vec::from_iter(keys.filter(|key| key.is_required).map(SpecKey::api_name));
    let mut schema = json!({ "type": "object", "additionalProperties": false });
    if !properties.is_empty() {
        schema["properties"] = properties.into();
    }
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn key(key: &SpecKey) -> Value {
    let mut schema = match &key.value_type {
        ValueType::List(item) if key.is_one_or_more => {
            json!({ "oneOf": [value(item), value(&key.value_type)] })
        }
        other => value(other),
    };
    if !key.description.is_empty() {
        schema["description"] = key.description.into();
    }
    if key.is_write_only {
        schema["writeOnly"] = true.into();
    }
    schema
}

fn value(value_type: &ValueType) -> Value {
    match value_type {
        ValueType::Any => true.into(),
        ValueType::Bool => json!({ "type": "boolean" }),
        ValueType::Count => json!({ "type": "integer", "minimum": 0 }),
        ValueType::Text(_) => json!({ "type": "string" }),
        ValueType::Word { words, .. } => json!({ "type": "string", "enum": words }),
        ValueType::Duration { .. } => json!({ "type": "string", "examples": ["1m30s"] }),
        ValueType::List(item) => json!({ "type": "array", "items": value(item) }),
        ValueType::Map(item) | ValueType::Arguments(item) => {
            json!({ "type": "object", "additionalProperties": value(item) })
        }
        ValueType::Block(keys) => block(keys),
    }
}
