//! The root variables that carry a task's own variables, and the outputs that it takes.

use super::RenderError;
use crate::task::{Inputs, Task, Values};

pub const OUTPUTS: &str = "outputs";

/// The task's own variables, and the outputs of other tasks. Either may hold secrets.
pub fn task_values(task: &Task, inputs: &Inputs) -> Result<Values, RenderError> {
    let mut values = task.variables.to_values();
    if task.takes_outputs {
        if values.contains_key(OUTPUTS) || task.arguments.contains_key(OUTPUTS) {
            return Err(RenderError::OutputsTaken);
        }
        let outputs = inputs.outputs().iter().map(|(task, it)| (task.as_str(), it.values.clone()));
        values.insert(OUTPUTS.to_owned(), outputs.collect());
    }
    Ok(values)
}
