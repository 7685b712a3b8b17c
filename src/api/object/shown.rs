//! A task as replies show it: its spec without the secrets, and with what CTS always writes out.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::types::{HIDDEN, TaskObject};
use crate::sensitive::{holds_secret, redact, redact_urls};
use crate::task::spec::{
    BufferSpec, ConditionSpec, InputSpec, QueryOptions, Redaction, RetrySpec, SpecBlock, SpecKey,
    TASK_KEYS, ValueType,
};
use crate::task::{Backoff, Input, Task, TaskSpec, Values, Variable, redact_expressions};

/// The keys that CTS's answer to an inspection has only if the request had them.
const ECHOED: &[&str] =
    &["description", "version", "providers", "module_input", "buffer_period", "variables"];

/// By kind of input, the options that CTS writes out even when they are empty.
const WRITTEN_OUT: &[(&str, &[&str])] = &[
    ("services", &["datacenter", "namespace", "filter"]),
    ("catalog_services", &["datacenter", "namespace", "node_meta"]),
    ("consul_kv", &["datacenter", "namespace"]),
    ("nodes", &["datacenter", "filter", "node_meta"]),
];

impl TaskObject {
    pub fn of(task: &Task) -> Self {
        let mut shown = block(&as_in_cts(task).to_values(), &TASK_KEYS, task);
        for (key, triggers) in [("condition", true), ("module_input", false)] {
            let Some(Value::Object(kinds)) = shown.get_mut(key) else { continue };
            for (kind, options) in WRITTEN_OUT {
                let Some(Value::Object(input)) = kinds.get_mut(*kind) else { continue };
                for option in *options {
                    let empty = if *option == "node_meta" { json!({}) } else { json!("") };
                    input.entry(*option).or_insert(empty);
                }
            }
            // The entries of a `services` list share no options, so only their names are shown.
            let is_here =
                |it: &Input| it.variable == Variable::Services && it.role.triggers() == triggers;
            if !task.services.is_empty() && task.inputs.iter().any(is_here) {
                let mut input = json!({ "names": task.listed_services() });
                if triggers {
                    input["use_as_module_input"] = true.into();
                }
                kinds.insert("services".to_owned(), input);
            }
        }
        Self(shown)
    }

    /// Without the optional keys that the request left out, as CTS answers an inspection.
    pub fn limited_to(mut self, posted: &Self) -> Self {
        self.0.retain(|key, _| posted.0.contains_key(key) || !ECHOED.contains(&key.as_str()));
        self
    }
}

/// The task's spec as CTS's replies give it, with some defaults filled in.
fn as_in_cts(task: &Task) -> TaskSpec {
    let mut spec = task.spec.clone();
    spec.description = redact_urls(&spec.description).into_owned();
    spec.terraform_cloud_workspace.terraform_version =
        task.cloud_workspace.terraform_version.clone();
    spec.retry = match task.retry {
        Backoff::DEFAULT => RetrySpec::default(),
        Backoff { min, max } => RetrySpec { min: Some(min), max: Some(max) },
    };
    let buffer = match task.schedule {
        Some(_) => Some(BufferSpec { enabled: Some(false), min: None, max: None }),
        None => spec.buffer_period.filter(|buffer| *buffer != BufferSpec::default()),
    };
    spec.buffer_period = buffer.map(|BufferSpec { enabled, min, max }| BufferSpec {
        enabled: enabled.or(Some(true)),
        min: Some(min.unwrap_or_default()),
        max: Some(max.unwrap_or_default()),
    });

    let (condition, module_input) = (&mut spec.condition, &mut spec.module_input);
    if *condition == ConditionSpec::default() {
        condition.services = module_input.services.take();
    }
    for input in &task.inputs {
        let block = match input.variable {
            Variable::Services => condition.services.as_mut().or(module_input.services.as_mut()),
            Variable::CatalogServices => condition.catalog_services.as_mut(),
            Variable::ConsulKv => condition.consul_kv.as_mut().or(module_input.consul_kv.as_mut()),
            Variable::Nodes => condition.nodes.as_mut().or(module_input.nodes.as_mut()),
        };
        block.into_iter().for_each(|block| name_catalogs(block, input));
    }
    spec
}

/// Names the catalogs that `input` reads. With several, each one's options go under `from`.
fn name_catalogs(block: &mut InputSpec, input: &Input) {
    let names = Vec::from_iter(input.feeds.iter().map(|feed| feed.query.catalog.clone()));
    let options = names.iter().map(|name| {
        let mut options = block.options.to_values();
        options.extend(block.from.get(name).map(QueryOptions::to_values).unwrap_or_default());
        (name.clone(), QueryOptions::from_values(&options))
    });
    let mut from = BTreeMap::from_iter(options);
    let only = if from.len() == 1 { from.pop_first() } else { None };
    (block.options, block.from) = (only.map(|(_, options)| options).unwrap_or_default(), from);
    block.catalog = Some(names).filter(|names| *names != ["consul"]);
}

fn block(set: &Values, keys: &[SpecKey], task: &Task) -> Values {
    let shown = |key: &SpecKey| {
        // The one optional key that CTS always shows is `version`, as an empty string.
        let default = if key.default.is_null() { &json!("") } else { &key.default };
        let written = set.get(key.name).or(key.is_always_shown.then_some(default))?;
        let shown = match redacted(value(written, &key.value_type, task), key.redaction, task) {
            Value::Array(mut items) if key.is_one_or_more && items.len() == 1 => items.remove(0),
            other => other,
        };
        Some((key.api_name(), shown))
    };
    keys.iter().filter(|key| !key.is_file_only && !key.is_write_only).filter_map(shown).collect()
}

fn value(written: &Value, value_type: &ValueType, task: &Task) -> Value {
    match (value_type, written) {
        (ValueType::Block(keys), Value::Object(set)) => block(set, keys, task).into(),
        (ValueType::List(item), Value::Array(items)) => {
            items.iter().map(|one| value(one, item, task)).collect()
        }
        (ValueType::Map(item), Value::Object(entries)) => {
            entries.iter().map(|(name, one)| (name.clone(), value(one, item, task))).collect()
        }
        _ => written.clone(),
    }
}

fn redacted(value: Value, redaction: Redaction, task: &Task) -> Value {
    match (redaction, value) {
        (Redaction::Nothing, value) => value,
        (Redaction::Variables, _) => variables(task),
        (Redaction::Expressions, value) => redact_expressions(&value),
        (Redaction::Urls, Value::String(text)) => redact_urls(&text).into(),
        (Redaction::Urls | Redaction::Recognised, value) => redact("", &value),
        (Redaction::AllButFirst, Value::Array(mut items)) => {
            items.iter_mut().skip(1).for_each(|item| *item = HIDDEN.into());
            items.into()
        }
        (_, Value::Array(items)) => items.iter().map(|_| HIDDEN).collect(),
        (_, Value::Object(entries)) => entries.keys().map(|name| (name.clone(), HIDDEN)).collect(),
        _ => HIDDEN.into(),
    }
}

/// Each variable as written, or as hidden. The values of a file are never looked at.
fn variables(task: &Task) -> Value {
    let may_show = |name: &String, value: &Value| {
        !task.variables.is_replaced(name)
            && !task.hidden_variables.contains(name)
            && !task.sensitive_variables.contains(name)
            // CTS's command line posts a variable file's values with nothing to mark them.
            && !holds_secret(name, value)
    };
    let shown = task.variables.iter().map(|(name, value)| {
        let text = task.spec.variables.get(name).filter(|_| may_show(name, value));
        (name.clone(), text.cloned().unwrap_or_else(|| HIDDEN.into()))
    });
    BTreeMap::from_iter(shown).into_iter().collect()
}
