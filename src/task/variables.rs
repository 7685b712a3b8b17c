//! A task's variables. Tasks that read the same variable file share one copy of its values.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::{Digest, Values};

/// Layers of values, of which a later one replaces a variable of an earlier one. Any value may be a
/// secret. Cloning, comparing and hashing cost the same whatever the size of the values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variables(Vec<Arc<VariableLayer>>);

struct VariableLayer {
    values: Values,
    digest: Digest,
}

impl Variables {
    /// Puts `later` over these, without copying its values.
    pub fn overlay(&mut self, later: &Self) {
        self.0.extend(later.0.iter().cloned());
    }

    pub fn insert(&mut self, name: String, value: Value) {
        self.overlay(&Values::from_iter([(name, value)]).into());
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().rev().find_map(|layer| layer.values.get(name))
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
}

impl From<Values> for Variables {
    fn from(values: Values) -> Self {
        if values.is_empty() {
            return Self::default();
        }
        Self(vec![Arc::new(VariableLayer { digest: Digest::of(&values), values })])
    }
}

impl PartialEq for VariableLayer {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

/// Only the names.
impl fmt::Debug for VariableLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values.keys()).finish()
    }
}
