//! A Terraform state as tfsync sees it: what a driver finds, and what the store expects.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Digest, Signature};

/// A state that something has been applied to, without the attributes of its resources.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateSummary {
    /// It stays the same for the life of a state. It is empty if the driver cannot read it.
    pub lineage: String,
    /// It grows with each change to the state.
    pub serial: u64,
    /// The addresses of the managed resource instances. `None` if they cannot be read, as in an
    /// encrypted state.
    pub resources: Option<Vec<String>>,
    /// The digest of the resources with their attributes.
    pub contents: Option<Digest>,
    pub signature: Option<Signature>,
}

/// A `StateSummary` as a revision keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateRecord {
    pub lineage: String,
    pub serial: u64,
    pub resource_count: Option<usize>,
    /// The address of the object that lists the resources, if that is stored.
    pub resources: Option<Digest>,
    pub contents: Option<Digest>,
    /// When the state was read. A later revision that could not read it repeats this record.
    pub time: Option<Timestamp>,
}

/// The state that a task must still have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExpectedState {
    pub time: Timestamp,
    /// `None` if all that is known is that there was a state.
    pub record: Option<StateRecord>,
}

/// How a state differs from the expected one, so that an apply could build twice or forget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateMismatch {
    Gone,
    Older,
    OtherLineage,
}

impl StateSummary {
    pub fn may_have_resources(&self) -> bool {
        self.resources.as_ref().is_none_or(|all| !all.is_empty())
    }

    pub fn record(&self, time: Timestamp) -> StateRecord {
        StateRecord {
            lineage: self.lineage.clone(),
            serial: self.serial,
            resource_count: self.resources.as_ref().map(Vec::len),
            resources: None,
            contents: self.contents,
            time: Some(time),
        }
    }
}

impl ExpectedState {
    pub fn resource_count(&self) -> Option<usize> {
        self.record.as_ref()?.resource_count
    }

    /// Whether nobody has written to the state since.
    pub fn is_exactly(&self, found: &StateSummary) -> bool {
        let record = self.record.as_ref();
        record.is_some_and(|it| it.lineage == found.lineage && it.serial == found.serial)
    }

    /// A later serial is a person's own apply. The same resources under another lineage or serial
    /// are a state that was copied from one backend to another.
    pub fn mismatch(&self, found: Option<&StateSummary>) -> Option<StateMismatch> {
        // Nothing is lost with a state that had no resources.
        let had_resources = self.resource_count() != Some(0);
        let Some(found) = found else { return had_resources.then_some(StateMismatch::Gone) };
        let left = self.record.as_ref()?;
        let is_comparable = !left.lineage.is_empty() && !found.lineage.is_empty();
        if !is_comparable || left.contents.is_some() && left.contents == found.contents {
            None
        } else if left.lineage != found.lineage {
            had_resources.then_some(StateMismatch::OtherLineage)
        } else {
            (found.serial < left.serial).then_some(StateMismatch::Older)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::StateMismatch::{Gone, Older, OtherLineage};
    use super::*;

    fn state(lineage: &str, serial: u64, resources: &[&str]) -> StateSummary {
        StateSummary {
            lineage: lineage.to_owned(),
            serial,
            resources: Some(resources.iter().map(ToString::to_string).collect()),
            contents: Some(Digest::of(resources)),
            signature: None,
        }
    }

    #[test]
    fn only_a_state_that_may_lack_what_was_left_is_a_mismatch() {
        let time = Timestamp::UNIX_EPOCH;
        let left = |state: StateSummary| ExpectedState { time, record: Some(state.record(time)) };
        let expected = left(state("l", 5, &["a", "b"]));
        for (found, mismatch) in [
            (Some(state("l", 5, &["a", "b"])), None),
            (Some(state("l", 6, &[])), None),
            (Some(state("copied", 1, &["a", "b"])), None),
            (Some(state("l", 4, &["a"])), Some(Older)),
            (Some(state("other", 9, &["a"])), Some(OtherLineage)),
            (None, Some(Gone)),
        ] {
            assert_eq!(expected.mismatch(found.as_ref()), mismatch, "{found:?}");
        }
        assert_eq!(left(state("l", 5, &[])).mismatch(None), None);
        assert_eq!(left(state("l", 5, &[])).mismatch(Some(&state("new", 1, &["a"]))), None);
        let unread = ExpectedState { time, record: None };
        assert_eq!(unread.mismatch(None), Some(Gone));
        assert_eq!(unread.mismatch(Some(&state("any", 1, &["a"]))), None);
    }
}
