//! Provider blocks. They name only variables, so that their values stay in one private file.
//!
//! Only a provider's schema says whether `login { … }` is a block or a map, and CTS's language
//! cannot tell the two apart. Terraform's JSON syntax leaves that to the schema too. So plain
//! arguments go into `main.tf`, and nested ones into a JSON override of the same block.

use serde::Serialize;
use serde_json::{Value, json};

use super::RenderError;
use super::literal::Identifier;
use crate::task::{Provider, Task, Values};

#[derive(Serialize)]
pub struct ProviderBlock<'a> {
    name: Identifier,
    /// The root variable that holds its settings.
    variable: Identifier,
    plain_arguments: Vec<Identifier>,
    #[serde(skip)]
    provider: &'a Provider,
}

impl<'a> ProviderBlock<'a> {
    pub fn new(provider: &'a Provider, task: &Task) -> Result<Self, RenderError> {
        let suffix = if task.variables.contains_key(&provider.name) { "_provider" } else { "" };
        let plain = provider.arguments.iter().filter(|(_, value)| !is_nested(value));
        Ok(Self {
            name: Identifier::new(&provider.name)?,
            variable: Identifier::new(&format!("{}{suffix}", provider.name))?,
            plain_arguments: plain
                .map(|(name, _)| Identifier::new(name))
                .collect::<Result<_, _>>()?,
            provider,
        })
    }

    /// The name and value of the root variable that holds the provider's settings.
    pub fn setting(&self) -> (String, Value) {
        (self.variable.as_str().to_owned(), self.provider.arguments.clone().into())
    }
}

/// The text of the override file, if any provider has nested arguments.
pub fn nested_arguments(blocks: &[ProviderBlock]) -> Option<String> {
    let mut providers = Values::new();
    for block in blocks {
        let mut nested = block.provider.arguments.clone();
        nested.retain(|_, value| is_nested(value));
        if !nested.is_empty() {
            let body = references(&nested.into(), &format!("var.{}", block.variable.as_str()));
            providers.insert(block.provider.name.clone(), body);
        }
    }
    (!providers.is_empty()).then(|| format!("{:#}\n", json!({ "provider": providers })))
}

fn is_nested(value: &Value) -> bool {
    match value {
        Value::Object(_) => true,
        Value::Array(items) => items.iter().any(Value::is_object),
        _ => false,
    }
}

/// The shape of `value`, with a reference under `path` in place of each leaf.
fn references(value: &Value, path: &str) -> Value {
    match value {
        // An object with a key that is no identifier can only be a map, which may go whole.
        Value::Object(entries) if entries.keys().all(|key| Identifier::new(key).is_ok()) => {
            let entry = |(key, value): (&String, &Value)| {
                (key.clone(), references(value, &format!("{path}.{key}")))
            };
            Value::Object(entries.iter().map(entry).collect())
        }
        Value::Array(items) if is_nested(value) => {
            let item = |(at, item): (usize, &Value)| references(item, &format!("{path}[{at}]"));
            items.iter().enumerate().map(item).collect()
        }
        _ => format!("${{{path}}}").into(),
    }
}
