//! A task's `inputs`, as Terraform is given them.
//!
//! Each expression is pasted as it was written. Terraform has no way to give a value a bare name
//! but a `for`, so one over a list of one binds each name that the expression uses.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::RenderError;
use super::literal::Identifier;
use super::variables::FedVariable;
use crate::hcl2;
use crate::task::{Generated, Outputs, Task, Values};

#[derive(Serialize)]
pub struct InputExpression {
    pub name: Identifier,
    source: String,
    /// `var` sorts last, so it is bound innermost, and hides the root's variables from no other binding.
    names: BTreeSet<String>,
}

/// A root that has no `inputs` gets what a module would get.
pub fn of(task: &Task, fed: &[FedVariable]) -> Result<Vec<InputExpression>, RenderError> {
    let given = fed.iter().map(|it| it.name).chain(task.takes_outputs.then_some(Outputs::VARIABLE));
    let written = match &task.expressions {
        Some(written) => written,
        None if task.root.is_some() => &given.map(|name| (name.to_owned(), name.into())).collect(),
        None => &Values::new(),
    };
    let one = |(name, source): (&String, &serde_json::Value)| {
        let source = source.as_str().unwrap_or_default().trim_end();
        // Only one whole expression may be pasted.
        let used =
            hcl2::expression(source).map_err(|_| RenderError::NotAnExpression(name.clone()))?;
        let names = used.names.into_iter().map(|name| source[name].to_owned()).collect();
        Ok(InputExpression { name: Identifier::new(name)?, source: source.to_owned(), names })
    };
    written.iter().map(one).collect()
}

/// What each name stands for. `variables` has the reference to each of the task's variables, and to
/// the outputs that it takes.
pub fn scope<'a>(
    generated: Option<&Generated>,
    fed: &'a [FedVariable],
    variables: &BTreeMap<&str, String>,
) -> BTreeMap<&'a str, String> {
    let mut scope = BTreeMap::from_iter(fed.iter().map(|it| (it.name, it.reference())));
    scope.extend(variables.get(Outputs::VARIABLE).map(|it| (Outputs::VARIABLE, it.clone())));
    scope.extend(generated.map(|each| {
        let [key, name] = [&each.key, &each.name()].map(|text| hcl2::quoted(text));
        ("each", format!("{{ key = {key}, name = {name} }}"))
    }));
    let entries = variables.iter().map(|(name, reference)| format!("\"{name}\" = {reference}"));
    scope.insert("var", format!("{{ {} }}", Vec::from_iter(entries).join(", ")));
    scope
}
