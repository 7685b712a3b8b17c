//! Which resources a plan touches, so that two plans can be compared.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Digest;

/// Of each kind, in a footprint that is stored.
const MAX_STORED: usize = 1000;

/// It has short digests of the addresses, which may hold any text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    /// Created, updated or replaced.
    written: BTreeSet<u32>,
    deleted: BTreeSet<u32>,
}

impl Footprint {
    pub fn new<'a>(
        written: impl IntoIterator<Item = &'a str>,
        deleted: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let short = |address| Digest::of(address).short();
        Self {
            written: written.into_iter().map(short).collect(),
            deleted: deleted.into_iter().map(short).collect(),
        }
    }

    pub fn union(mut self, other: Self) -> Self {
        self.written.extend(other.written);
        self.deleted.extend(other.deleted);
        self
    }

    pub fn to_store(&self) -> Self {
        let first = |all: &BTreeSet<u32>| all.iter().copied().take(MAX_STORED).collect();
        Self { written: first(&self.written), deleted: first(&self.deleted) }
    }

    /// Whether it has a change that `other` would make too, to a resource that is not `excused`.
    pub fn shares_change_with(&self, other: &Self, excused: &Self) -> bool {
        let written = self.written.iter().filter(|it| other.touches(it));
        written.chain(self.deleted.intersection(&other.deleted)).any(|it| !excused.touches(it))
    }

    fn touches(&self, resource: &u32) -> bool {
        self.written.contains(resource) || self.deleted.contains(resource)
    }
}
