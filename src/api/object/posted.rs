//! A posted task to a `task` block in JSON. The API's types are strict, which is checked here. The
//! configuration's decoder does the rest, so both accept the same tasks.

use serde_json::Value;

use super::types::{HIDDEN, TaskObject, TaskRequest};
use crate::api::error::ApiError;
use crate::api::extract::Body;
use crate::sensitive::{MASK, scalars};
use crate::task::Values;
use crate::task::spec::{Redaction, SpecKey, TASK_KEYS, ValueType};
use crate::words;

/// The keys for which `null` means the default, as CTS's command line sends it.
const NULLABLE: &[&str] = &[
    "enabled",
    "recurse",
    "use_as_module_input",
    "node_meta",
    "cts_user_defined_meta",
    "arguments",
];

impl TaskRequest {
    pub fn read(body: &Body) -> Result<TaskObject, ApiError> {
        body.parse().map(|Self { task }| task)
    }
}

impl TaskObject {
    pub fn to_block(&self) -> Result<Value, ApiError> {
        self.checked_block().map_err(ApiError::bad_request)
    }

    pub(super) fn checked_block(&self) -> Result<Value, String> {
        let mut task = block(&self.0, &TASK_KEYS, "task")?;
        let condition = task.get("condition").and_then(Value::as_object);
        let Some(condition) = condition.filter(|kinds| kinds.len() == 1) else {
            return Err("task.condition: needs exactly one of `services`, `catalog_services`, \
                        `consul_kv`, `nodes` and `schedule`"
                .to_owned());
        };
        let is_scheduled = condition.contains_key("schedule");
        if let Some(Value::Object(buffer)) = task.get_mut("buffer_period") {
            buffer.retain(|_, value| value != "0s");
        }
        // CTS's tools send these two for any task, and each would draw a warning.
        task.retain(|key, value| match key.as_str() {
            "terraform_version" => value != "",
            "buffer_period" => !(is_scheduled && value["enabled"] == false),
            _ => true,
        });
        Ok(task.into())
    }
}

fn block(posted: &Values, keys: &[SpecKey], path: &str) -> Result<Values, String> {
    let keys = Vec::from_iter(keys.iter().filter(|key| !key.is_file_only));
    let names = Vec::from_iter(keys.iter().map(|key| key.api_name()));
    let mut block = Values::new();
    for (name, posted) in posted {
        let Some(at) = names.iter().position(|known| known == name) else {
            let name = String::from_iter(name.chars().take(100));
            let help = match words::nearest(&name, names.iter().map(String::as_str)) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None if names.is_empty() => "there are no fields here".to_owned(),
                None => format!("expected one of: {}", names.join(", ")),
            };
            return Err(format!("{path}: unknown field `{name}`; {help}"));
        };
        if posted.is_null() && NULLABLE.contains(&name.as_str()) {
            continue;
        }
        block.insert(keys[at].name.to_owned(), key(posted, keys[at], &format!("{path}.{name}"))?);
    }
    match keys.iter().find(|key| key.is_required && !block.contains_key(key.name)) {
        Some(key) => Err(format!("{path}: missing field `{}`", key.api_name())),
        None => Ok(block),
    }
}

fn key(posted: &Value, key: &SpecKey, path: &str) -> Result<Value, String> {
    let texts = || scalars(posted).into_iter();
    let stand_in = match key.redaction {
        Redaction::Urls | Redaction::Recognised | Redaction::Expressions => {
            texts().any(|it| it.contains(MASK)).then_some(MASK)
        }
        Redaction::AllButFirst | Redaction::Everything => {
            texts().any(|it| it == HIDDEN).then_some(HIDDEN)
        }
        // The decoder refuses `(hidden)` as a variable, since it is no constant.
        Redaction::Nothing | Redaction::Variables => None,
    };
    if let Some(stand_in) = stand_in {
        return Err(format!("{path}: {stand_in} is from a reply; put the real value back"));
    }
    match (&key.value_type, posted) {
        (ValueType::List(item), one) if key.is_one_or_more && !one.is_array() => {
            Ok(vec![value(one, item, path)?].into())
        }
        // CTS's schema lets an entry of this map be null.
        (wanted, Value::Object(entries)) if key.name == "cts_user_defined_meta" => {
            let set = entries.clone().into_iter().filter(|(_, value)| !value.is_null());
            value(&set.collect(), wanted, path)
        }
        (wanted, _) => value(posted, wanted, path),
    }
}

/// An error never quotes the value, which may be a secret.
fn value(posted: &Value, wanted: &ValueType, path: &str) -> Result<Value, String> {
    use ValueType::*;
    let expected = match (wanted, posted) {
        (Any, _) | (Bool, Value::Bool(_)) => return Ok(posted.clone()),
        (Text(_) | Word { .. } | Duration { .. }, Value::String(_)) => return Ok(posted.clone()),
        (Count, _) if posted.is_u64() => return Ok(posted.clone()),
        (Block(keys), Value::Object(entries)) => return Ok(block(entries, keys, path)?.into()),
        (List(item), Value::Array(items)) => {
            let items = items.iter().enumerate();
            return items.map(|(at, one)| value(one, item, &format!("{path}[{at}]"))).collect();
        }
        (Map(item) | Arguments(item), Value::Object(entries)) => {
            let entry = |(name, one): (&String, &Value)| {
                Ok((name.clone(), value(one, item, &format!("{path}.{name}"))?))
            };
            return entries.iter().map(entry).collect();
        }
        (_, Value::Null) => return Err(format!("{path}: cannot be null; leave it out")),
        (Bool, _) => "`true` or `false`",
        (Count, _) => "a whole number of 0 or more",
        (Text(_) | Word { .. } | Duration { .. }, _) => "a string",
        (List(_), _) => "a list",
        (Map(_) | Arguments(_) | Block(_), _) => "an object",
    };
    Err(format!("{path}: expected {expected}"))
}
