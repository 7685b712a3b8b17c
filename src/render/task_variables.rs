//! The root variables that carry a task's own variables, and the outputs that it takes.

use super::RenderError;
use super::literal::Attribute;
use crate::task::{Inputs, Outputs, Task, Values};

/// The task's own variables, and the outputs of other tasks. Either may hold secrets. An input
/// takes the place of a variable of its name.
pub fn task_values(task: &Task, inputs: &Inputs) -> Result<Values, RenderError> {
    let mut values = task.variables.to_values();
    values.retain(|name, _| {
        name == Outputs::VARIABLE || task.expressions.iter().all(|it| !it.contains_key(name))
    });
    if task.takes_outputs {
        let is_argument =
            task.expressions.is_none() && task.arguments.contains_key(Outputs::VARIABLE);
        if is_argument || values.contains_key(Outputs::VARIABLE) {
            return Err(RenderError::OutputsTaken);
        }
        let outputs = inputs.outputs().iter().map(|(task, it)| (task.as_str(), it.values.clone()));
        values.insert(Outputs::VARIABLE.to_owned(), outputs.collect());
    }
    Ok(values)
}

/// Whether the module gets this one of `task_values` as it is, and not only through an expression.
pub fn is_passed_on(task: &Task, name: &str) -> bool {
    name != Outputs::VARIABLE
        || task.expressions.is_none() && !(task.root.is_some() && task.takes_outputs)
}

/// Each of the task's variables among `values` in the words in which it was written.
pub fn as_written(task: &Task, values: &Values) -> Result<Vec<Attribute>, RenderError> {
    let one = |(name, value): (&String, _)| match task.variables.source(name) {
        Some(source) => Attribute::as_written(name, &source.text),
        None => Attribute::new(name, value, 0),
    };
    values.iter().map(one).collect()
}
