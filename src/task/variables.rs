//! A task's variables. Tasks that read the same variable file share one copy of its values.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::{Digest, Values};

/// Layers of values, of which a later one replaces a variable of an earlier one. Any value may be a
/// secret. Cloning, comparing and hashing cost the same whatever the size of the values.
///
/// Terraform is given each variable as it was written. The values here are outlines (see
/// `hcl2::Expression`), which serve to find secrets and to tell whether anything has changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variables(Vec<Arc<VariableLayer>>);

struct VariableLayer {
    values: Values,
    sources: HashMap<String, VariableSource>,
    digest: Digest,
}

#[derive(Clone)]
pub struct Assignment {
    pub name: String,
    pub outline: Value,
    /// `None` for a value that tfsync has made itself.
    pub source: Option<VariableSource>,
}

#[derive(Clone)]
pub struct VariableSource {
    /// An expression in HCL 2, fit to follow the `=` of an attribute.
    pub text: String,
    pub line: Option<SourceLine>,
}

/// Where a person wrote something, for an error about it. All are equal, since a task whose lines
/// have moved does the same as before.
#[derive(Clone, Debug)]
pub struct SourceLine {
    pub file: String,
    pub line: usize,
}

impl Variables {
    /// Puts `later` over these, without copying its values.
    pub fn overlay(&mut self, later: &Self) {
        self.0.extend(later.0.iter().cloned());
    }

    pub fn insert(&mut self, name: String, value: Value) {
        self.overlay(&Self::from_iter([Assignment { name, outline: value, source: None }]));
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.layer_of(name)?.values.get(name)
    }

    pub fn source(&self, name: &str) -> Option<&VariableSource> {
        self.layer_of(name)?.sources.get(name)
    }

    /// A copy of one variable.
    pub fn assignment(&self, name: &str) -> Option<Assignment> {
        let (outline, source) = (self.get(name)?.clone(), self.source(name).cloned());
        Some(Assignment { name: name.to_owned(), outline, source })
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Whether more than one layer sets this variable.
    pub fn is_replaced(&self, name: &str) -> bool {
        self.0.iter().filter(|layer| layer.values.contains_key(name)).count() > 1
    }

    /// In the order in which the names first appear, each with its last value.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0.iter().enumerate().flat_map(move |(at, layer)| {
            let is_new =
                move |name: &&String| self.0[..at].iter().all(|it| !it.values.contains_key(*name));
            layer.values.keys().filter(is_new).filter_map(move |name| Some((name, self.get(name)?)))
        })
    }

    /// Copies every value.
    pub fn to_values(&self) -> Values {
        self.iter().map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// It is not keyed, so it must go into a keyed digest before it leaves the process.
    pub fn digest(&self) -> Digest {
        Digest::of(&Vec::from_iter(self.0.iter().map(|layer| layer.digest)))
    }

    fn layer_of(&self, name: &str) -> Option<&VariableLayer> {
        self.0.iter().rfind(|layer| layer.values.contains_key(name)).map(Arc::as_ref)
    }
}

impl FromIterator<Assignment> for Variables {
    fn from_iter<T: IntoIterator<Item = Assignment>>(assignments: T) -> Self {
        let (mut values, mut sources) = (Values::new(), HashMap::new());
        for Assignment { name, outline, source } in assignments {
            sources.extend(source.map(|source| (name.clone(), source)));
            values.insert(name, outline);
        }
        if values.is_empty() {
            return Self::default();
        }
        Self(vec![Arc::new(VariableLayer { digest: Digest::of(&values), values, sources })])
    }
}

impl PartialEq for VariableLayer {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl PartialEq for SourceLine {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Only the names.
impl fmt::Debug for VariableLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values.keys()).finish()
    }
}
