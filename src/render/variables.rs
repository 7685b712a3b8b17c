//! The values of the root module's variables.

use serde::Serialize;
use serde_json::{Value, json};

use super::RenderError;
use crate::task::{Inputs, Instance, StringMap, Task, Values, Variable};

#[derive(Serialize)]
struct Service<'a> {
    #[serde(flatten)]
    instance: &'a Instance,
    cts_user_defined_meta: &'a StringMap,
}

/// `services` is always there, since every module declares it; the others only when fed.
pub fn catalog_values(inputs: &Inputs) -> Result<Values, RenderError> {
    let services = inputs.services().into_iter().map(|(key, (instance, meta))| {
        (key, json!(Service { instance, cts_user_defined_meta: meta }))
    });
    let mut values = Values::new();
    values.insert(Variable::Services.name().to_owned(), services.collect());
    if inputs.feeds(Variable::CatalogServices) {
        let name = Variable::CatalogServices.name();
        values.insert(name.to_owned(), json!(inputs.catalog_services()));
    }
    if inputs.feeds(Variable::ConsulKv) {
        let entries = inputs.kv().into_iter().map(|(key, bytes)| match str::from_utf8(bytes) {
            Ok(text) => Ok((key, text)),
            Err(_) => Err(RenderError::NotText(key.to_owned())),
        });
        values.insert(Variable::ConsulKv.name().to_owned(), entries.collect::<Result<Value, _>>()?);
    }
    Ok(values)
}

/// The task's own variables, and the outputs of other tasks. Either may hold secrets.
pub fn task_values(task: &Task, inputs: &Inputs) -> Result<Values, RenderError> {
    const OUTPUTS: &str = "outputs";
    let mut values = task.variables.clone();
    if task.takes_outputs {
        if values.contains_key(OUTPUTS) || task.arguments.contains_key(OUTPUTS) {
            return Err(RenderError::OutputsTaken);
        }
        let outputs = inputs.outputs().iter().map(|(task, it)| (task.as_str(), it.values.clone()));
        values.insert(OUTPUTS.to_owned(), outputs.collect());
    }
    Ok(values)
}
