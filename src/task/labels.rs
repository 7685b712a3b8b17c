//! A small map of strings that is only read.

use serde::{Deserialize, Serialize, Serializer};

use super::StringMap;

/// Each of tens of thousands of instances has three of these. A `StringMap` takes half a kilobyte
/// for its first entry, which would be most of the daemon's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "StringMap")]
pub struct Labels(Box<[(Box<str>, Box<str>)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| **name == *key).map(|(_, value)| &**value)
    }
}

impl From<StringMap> for Labels {
    fn from(map: StringMap) -> Self {
        Self(map.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}
