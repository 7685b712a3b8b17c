//! The root variables that carry what the catalogs say.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::RenderError;
use super::literal::{refuse_colliding_keys, refuse_twin_keys, write_json};
use crate::task::{Inputs, Instance, StringMap, Values, Variable, Variables};

#[derive(Serialize)]
struct ServiceValue<'a> {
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
    /// The file, in Terraform's JSON syntax, that gives those that carry parts their defaults; or
    /// empty. A value that is given is copied into the plan, with the type of each attribute, and
    /// read back from it; that would double the time of the run.
    pub in_parts: String,
    /// The task's variables. Beside `inputs`, one may have the name of the catalog's data.
    own: Variables,
}

#[derive(Serialize)]
pub struct FedVariable {
    pub name: &'static str,
    /// The root variable that carries it.
    root: String,
    in_parts: bool,
}

impl FedVariable {
    /// An expression for its whole value.
    pub fn reference(&self) -> String {
        if self.in_parts {
            format!("merge(var.{}...)", self.root)
        } else {
            format!("var.{}", self.root)
        }
    }
}

/// `services` is always there, since every module declares it; the others only when fed.
pub fn fed(inputs: &Inputs, own: &Variables) -> Result<Fed, RenderError> {
    let mut fed = Fed { own: own.clone(), ..Fed::default() };
    fed.add(Variable::Services, inputs.services(), |(instance, meta)| {
        json!(ServiceValue { instance, cts_user_defined_meta: meta })
    })?;
    if inputs.feeds(Variable::CatalogServices) {
        fed.add(Variable::CatalogServices, inputs.catalog_services(), |tags| json!(tags))?;
    }
    if inputs.feeds(Variable::Nodes) {
        fed.add(Variable::Nodes, inputs.nodes(), |node| json!(node))?;
    }
    if inputs.feeds(Variable::ConsulKv) {
        fed.add(Variable::ConsulKv, inputs.kv(), Value::from)?;
    }
    if !fed.in_parts.is_empty() {
        fed.in_parts.push_str("}}\n");
    }
    Ok(fed)
}

impl Fed {
    fn add<K: AsRef<str> + Into<String>, V>(
        &mut self,
        variable: Variable,
        entries: BTreeMap<K, V>,
        value: impl Fn(V) -> Value,
    ) -> Result<(), RenderError> {
        let name = variable.name();
        // A map of strings needs no conversion.
        let in_parts = entries.len() > MAX_WHOLE && variable != Variable::ConsulKv;
        let root = match (in_parts, self.own.contains_key(name)) {
            (true, _) => format!("tfsync_{name}_parts"),
            (false, true) => format!("tfsync_{name}"),
            (false, false) => name.to_owned(),
        };
        if in_parts {
            refuse_twin_keys(entries.keys().map(K::as_ref)).map_err(|error| error.within(name))?;
        }
        let entries = entries.into_iter().map(|(key, entry)| (key.into(), value(entry)));
        if in_parts {
            self.write_parts(&root, entries).map_err(|error| error.within(name))?;
        } else {
            self.values.insert(root.clone(), Values::from_iter(entries).into());
        }
        self.variables.push(FedVariable { name, root, in_parts });
        Ok(())
    }

    /// Writes one part at a time, since an instance takes ten times the memory as a `Value` that it
    /// takes as text.
    fn write_parts(
        &mut self,
        root: &str,
        mut entries: impl Iterator<Item = (String, Value)>,
    ) -> Result<(), RenderError> {
        let out = &mut self.in_parts;
        out.push_str(if out.is_empty() { r#"{"variable":{"# } else { "," });
        write_json(out, &root.into());
        out.push_str(r#":{"default":["#);
        let next = || Some(Values::from_iter(entries.by_ref().take(PART)));
        let parts = std::iter::from_fn(next).take_while(|part| !part.is_empty());
        for (position, part) in parts.enumerate() {
            refuse_colliding_keys(&part)?;
            if position > 0 {
                out.push(',');
            }
            write_json(out, &part.into());
        }
        out.push_str("]}");
        Ok(())
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The text is part of the desired digest, so another spelling would make an upgrade apply.
    #[test]
    fn parts_are_written_as_the_whole_value_would_be() {
        let nodes = BTreeMap::from_iter((0..=MAX_WHOLE).map(|it| (format!("n\u{e9}{it}"), it)));
        let mut fed = Fed::default();
        for variable in [Variable::Services, Variable::Nodes] {
            fed.add(variable, nodes.clone(), Value::from).unwrap();
        }
        let entries = Vec::from_iter(nodes.into_iter().map(|(key, it)| (key, json!(it))));
        let parts = Vec::from_iter(entries.chunks(PART).map(|it| Values::from_iter(it.to_vec())));
        let block = json!({ "default": parts });
        let blocks = json!({ "tfsync_services_parts": block, "tfsync_nodes_parts": block });
        let whole = json!({ "variable": blocks }).to_string().replace('\u{e9}', r"\u00e9");
        assert_eq!(fed.in_parts + "}}", whole);
    }

    #[test]
    fn keys_that_collide_are_refused_even_in_different_parts() {
        let keys = (0..MAX_WHOLE).map(|it| format!("f{it}"));
        let keys = keys.chain(["\u{e9}", "e\u{301}"].map(String::from));
        let added =
            Fed::default().add(Variable::Nodes, keys.zip(0..).collect(), |it: u32| json!(it));
        assert!(added.unwrap_err().to_string().starts_with("nodes has the keys"));
    }
}
