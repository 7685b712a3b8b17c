//! The keys in a saved catalog, and which queries they are the whole answer to.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::SavedScope;
use crate::task::Data;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SavedKeys {
    pub from: SavedScope,
    /// Every key that starts with one of these is in `values`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    prefixes: BTreeSet<String>,
    /// `None` for a key that is known not to exist.
    #[serde(deserialize_with = "super::distinct")]
    values: BTreeMap<String, Option<Content>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = r#"a key's value must be a string, null or {"base64": "…"}"#)]
enum Content {
    Text(String),
    Binary { base64: String },
}

impl SavedKeys {
    pub fn new(from: SavedScope) -> Self {
        Self { from, prefixes: BTreeSet::new(), values: BTreeMap::new() }
    }

    pub fn add(&mut self, path: &str, recurse: bool, values: &BTreeMap<String, Vec<u8>>) {
        if recurse {
            self.prefixes.insert(path.to_owned());
        } else {
            self.values.insert(path.to_owned(), None);
        }
        self.values
            .extend(values.iter().map(|(key, bytes)| (key.clone(), Some(Content::of(bytes)))));
    }

    pub fn check(&self) -> Result<(), String> {
        let broken = |value: &Content| value.bytes().is_none();
        match self.values.iter().find(|(_, value)| value.as_ref().is_some_and(broken)) {
            Some((key, _)) => Err(format!("the value of the key {key:?} is not valid base64")),
            None => Ok(()),
        }
    }

    /// The error names what is missing.
    pub fn answer(&self, path: &str, recurse: bool) -> Result<Data, String> {
        let mut starts = (0..=path.len()).filter_map(|end| path.get(..end));
        let covered = starts.any(|start| self.prefixes.contains(start));
        if recurse && !covered {
            return Err(format!("all the keys under {path:?}"));
        }
        if !covered && !self.values.contains_key(path) {
            return Err(format!("the key {path:?}"));
        }
        let is_wanted = |key: &str| if recurse { key.starts_with(path) } else { key == path };
        let wanted = self.values.range(path.to_owned()..).take_while(|(key, _)| is_wanted(key));
        let present =
            wanted.filter_map(|(key, value)| Some((key.clone(), value.as_ref()?.bytes()?)));
        Ok(Data::Kv(present.collect()))
    }
}

impl Content {
    fn of(bytes: &[u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.to_owned()),
            Err(_) => Self::Binary { base64: STANDARD.encode(bytes) },
        }
    }

    fn bytes(&self) -> Option<Vec<u8>> {
        match self {
            Self::Text(text) => Some(text.clone().into_bytes()),
            Self::Binary { base64 } => STANDARD.decode(base64).ok(),
        }
    }
}
