//! The root variables that carry what the catalogs say.

use serde::Serialize;
use serde_json::{Value, json};

use super::RenderError;
use super::literal::refuse_colliding_keys;
use crate::task::{Inputs, Instance, StringMap, Values, Variable};

#[derive(Serialize)]
struct Service<'a> {
    #[serde(flatten)]
    instance: &'a Instance,
    cts_user_defined_meta: &'a StringMap,
}

/// Terraform's conversion of a map to its declared type takes time that grows with the square of
/// its size. So a larger map than this travels as a list of small ones, which the root module joins.
const MAX_WHOLE: usize = 500;
const PART: usize = 50;

/// What the catalogs give the module.
#[derive(Default)]
pub struct Fed {
    pub variables: Vec<FedVariable>,
    /// For the root variables that carry a whole map.
    pub values: Values,
    /// Blocks in Terraform's JSON syntax for those that carry parts, as their defaults. A value that
    /// is given is copied into the plan, with the type of each attribute, and read back from it; that
    /// would double the time of the run.
    pub in_parts: Values,
}

#[derive(Serialize)]
pub struct FedVariable {
    name: &'static str,
    /// The root variable that carries it.
    root: String,
    in_parts: bool,
}

pub fn fed(inputs: &Inputs) -> Result<Fed, RenderError> {
    let mut fed = Fed::default();
    for (variable, entries) in catalog_values(inputs) {
        let name = variable.name();
        // A map of strings needs no conversion.
        let in_parts = entries.len() > MAX_WHOLE && variable != Variable::ConsulKv;
        let root = if in_parts { format!("tfsync_{name}_parts") } else { name.to_owned() };
        if in_parts {
            refuse_colliding_keys(&entries).map_err(|error| error.within(name))?;
            let block = Values::from_iter([("default".to_owned(), parts(entries))]);
            fed.in_parts.insert(root.clone(), block.into());
        } else {
            fed.values.insert(root.clone(), entries.into());
        }
        fed.variables.push(FedVariable { name, root, in_parts });
    }
    Ok(fed)
}

/// Adds to a plan's `variables` the whole of each that came in parts.
pub fn join_parts(variables: &mut Values) {
    let whole = |(root, given): (&String, &Value)| {
        let name = root.strip_prefix("tfsync_")?.strip_suffix("_parts")?;
        let parts = given["value"].as_array()?.iter().filter_map(Value::as_object);
        Some((
            name.to_owned(),
            json!({ "value": Values::from_iter(parts.flat_map(Values::clone)) }),
        ))
    };
    variables.extend(Vec::from_iter(variables.iter().filter_map(whole)));
}

fn parts(entries: Values) -> Value {
    let mut entries = entries.into_iter();
    let next = || Some(Values::from_iter(entries.by_ref().take(PART))).filter(|it| !it.is_empty());
    std::iter::from_fn(next).collect()
}

/// `services` is always there, since every module declares it; the others only when fed.
fn catalog_values(inputs: &Inputs) -> Vec<(Variable, Values)> {
    let services = inputs.services().into_iter().map(|(key, (instance, meta))| {
        (key, json!(Service { instance, cts_user_defined_meta: meta }))
    });
    let mut values = vec![(Variable::Services, services.collect())];
    if inputs.feeds(Variable::CatalogServices) {
        let services = inputs.catalog_services().into_iter();
        let services = services.map(|(name, tags)| (name.to_owned(), json!(tags)));
        values.push((Variable::CatalogServices, services.collect()));
    }
    if inputs.feeds(Variable::Nodes) {
        let nodes = inputs.nodes().into_iter().map(|(key, node)| (key, json!(node)));
        values.push((Variable::Nodes, nodes.collect()));
    }
    if inputs.feeds(Variable::ConsulKv) {
        let entries = inputs.kv().into_iter().map(|(key, text)| (key.to_owned(), text.into()));
        values.push((Variable::ConsulKv, entries.collect()));
    }
    values
}
