//! Provider blocks. They name only variables, so that their values stay in one private file.
//!
//! Only a provider's schema says whether `login { … }` is a block or a map, and CTS's language
//! cannot tell the two apart. Terraform's JSON syntax leaves that to the schema too. So a
//! provider with nested arguments has its block in JSON, and any other in `main.tf`. No block is
//! split by an override file, since Terraform ignores the unknown arguments of such a block.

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
    arguments: Vec<Identifier>,
    is_nested: bool,
    #[serde(skip)]
    provider: &'a Provider,
}

impl<'a> ProviderBlock<'a> {
    pub fn new(provider: &'a Provider, task: &Task) -> Result<Self, RenderError> {
        let suffix = if task.variables.contains_key(&provider.name) { "_provider" } else { "" };
        let names = provider.arguments.keys().map(|name| Identifier::new(name));
        Ok(Self {
            name: Identifier::new(&provider.name)?,
            variable: Identifier::new(&format!("{}{suffix}", provider.name))?,
            arguments: names.collect::<Result<_, _>>()?,
            is_nested: provider.arguments.values().any(is_nested),
            provider,
        })
    }

    /// The name and value of the root variable that holds the provider's settings.
    pub fn setting(&self) -> (String, Value) {
        (self.variable.as_str().to_owned(), self.provider.arguments.clone().into())
    }
}

/// The JSON blocks of the providers that have nested arguments, if there are any.
pub fn nested_blocks(blocks: &[ProviderBlock]) -> Option<String> {
    let providers = Values::from_iter(blocks.iter().filter(|block| block.is_nested).map(|block| {
        let (variable, arguments) = block.setting();
        (block.provider.name.clone(), references(&arguments, &format!("var.{variable}")))
    }));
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
