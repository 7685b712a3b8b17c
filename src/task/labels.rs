//! A small map of strings that is only read.

use serde::{Deserialize, Serialize, Serializer};

use super::StringMap;

/// Each of tens of thousands of instances has three of these. A `StringMap` takes half a kilobyte
/// for its first entry, which would be most of the daemon's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "StringMap")]
pub struct Labels {
    /// Each key and then its value, in the order of the keys.
    text: Box<str>,
    /// The length of each key and of its value.
    lengths: Box<[(usize, usize)]>,
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lengths.iter().scan(&*self.text, |rest, (key, value)| {
            let entry;
            (entry, *rest) = rest.split_at(key + value);
            Some(entry.split_at(*key))
        })
    }
}

impl From<StringMap> for Labels {
    fn from(map: StringMap) -> Self {
        let pieces = Vec::from_iter(map.iter().flat_map(|(key, value)| [&**key, &**value]));
        let lengths = map.iter().map(|(key, value)| (key.len(), value.len())).collect();
        Self { text: pieces.concat().into(), lengths }
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
