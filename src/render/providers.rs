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
    /// `None` for the default configuration.
    alias: Option<Identifier>,
    /// The root variable that holds its settings.
    variable: Identifier,
    /// Whether an earlier block has the same variable.
    shares_variable: bool,
    arguments: Vec<Identifier>,
    is_nested: bool,
    #[serde(skip)]
    provider: &'a Provider,
}

/// Of the entries for one provider, the one without an alias is its default configuration, or else
/// the first. An entry keeps its alias too if there are several, or if the module has `declared` it.
pub fn blocks<'a>(
    task: &'a Task,
    declared: &[String],
) -> Result<Vec<ProviderBlock<'a>>, RenderError> {
    let mut blocks = Vec::new();
    for provider in task.providers.iter().filter(|_| task.root.is_none()) {
        let Provider { id, name, .. } = provider;
        let all = Vec::from_iter(task.providers.iter().filter(|it| it.name == *name));
        let is_default = all.iter().find(|it| it.alias().is_none()).unwrap_or(&all[0]).id == *id;
        let variable = match provider.alias().filter(|_| !is_default) {
            Some(alias) => format!("tfsync_{name}_{alias}"),
            None if task.variables.contains_key(name) => format!("{name}_provider"),
            None => name.clone(),
        };
        if is_default {
            blocks.push(ProviderBlock::new(provider, &variable)?);
        }
        if let Some(alias) = provider.alias().filter(|_| all.len() > 1 || declared.contains(id)) {
            let (alias, block) =
                (Identifier::new(alias)?, ProviderBlock::new(provider, &variable)?);
            blocks.push(ProviderBlock { alias: Some(alias), shares_variable: is_default, ..block });
        }
    }
    Ok(blocks)
}

impl<'a> ProviderBlock<'a> {
    fn new(provider: &'a Provider, variable: &str) -> Result<Self, RenderError> {
        let names = provider.arguments.keys().map(|name| Identifier::new(name));
        Ok(Self {
            name: Identifier::new(&provider.name)?,
            alias: None,
            variable: Identifier::new(variable)?,
            shares_variable: false,
            arguments: names.collect::<Result<_, _>>()?,
            is_nested: provider.arguments.values().any(is_nested),
            provider,
        })
    }

    pub fn has_alias(&self) -> bool {
        self.alias.is_some()
    }

    /// The name and value of the root variable that holds the provider's settings.
    pub fn setting(&self) -> (String, Value) {
        (self.variable.as_str().to_owned(), self.provider.arguments.clone().into())
    }
}

/// The JSON blocks of the providers that have nested arguments, if there are any.
pub fn nested_blocks(blocks: &[ProviderBlock]) -> Option<String> {
    let mut providers = Values::new();
    for block in blocks.iter().filter(|block| block.is_nested) {
        let (variable, arguments) = block.setting();
        let mut body = references(&arguments, &format!("var.{variable}"));
        block.alias.iter().for_each(|alias| body["alias"] = json!(alias));
        match providers.get_mut(&block.provider.name) {
            Some(Value::Array(earlier)) => earlier.push(body),
            Some(earlier) => *earlier = json!([earlier.take(), body]),
            None => _ = providers.insert(block.provider.name.clone(), body),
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
