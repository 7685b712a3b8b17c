//! The values of the variables that carry catalog data.

use serde::Serialize;
use serde_json::{Value, json};

use super::RenderError;
use crate::task::{Inputs, Instance, StringMap, Values, Variable};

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
