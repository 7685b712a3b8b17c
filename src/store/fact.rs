//! The facts that the store keeps under a key. Each is JSON text.

use std::fmt;

use serde::Serialize;
use uuid::Uuid;

use super::key::KeyKind;
use crate::task::Digest;

/// A fact's new text, or `None` to remove it.
pub type FactUpdate = (Fact, Option<String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    Created,
    Switch,
    Baseline,
    Deleted,
    Revisions,
    /// The id of the newest revision, while the infrastructure is known to match it.
    Current,
    /// A large part of a revision, under the digest of its content.
    Object(Digest),
    /// All that a run has changed in the inputs. It comes and goes with that run.
    Changes(Uuid),
    Outputs,
    Hold,
    Definition,
    /// What the task retains, and since when.
    Removals,
    /// Which instances each of the task's slices has.
    Slices,
    /// How a generated task has fared with a new edition of its parent.
    Rollout,
    /// The latest comings and goings of its instances, and those before.
    Journal,
    OlderJournal,
    Machine,
    Scale,
    /// Whether a set's machines are known to be all in the store.
    Surveyed,
    /// When a cluster's store lost its data, and so perhaps what it knew under this key.
    Lost,
}

/// How much of a task or a machine the store is to lose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forget {
    All,
    /// For a task that will be back. Its switch stays, and so do the revisions that its guards
    /// compare with.
    History,
}

impl Fact {
    /// What `Forget::History` removes, besides the runs.
    pub const FORGOTTEN_WITH_HISTORY: [Self; 3] = [Self::Current, Self::Hold, Self::Definition];

    /// All that a key of this kind can have, but for objects and changes.
    pub fn of(kind: KeyKind) -> &'static [Self] {
        use Fact::*;
        match kind {
            KeyKind::Task => &[
                Created,
                Switch,
                Baseline,
                Deleted,
                Revisions,
                Current,
                Outputs,
                Hold,
                Definition,
                Removals,
                Slices,
                Rollout,
                Journal,
                OlderJournal,
                Lost,
            ],
            KeyKind::Machine => &[Machine, Revisions, Current, Outputs, Hold],
            KeyKind::Set => &[Scale, Surveyed, Lost],
        }
    }

    /// Whether it comes from a change to a task through the API.
    pub fn is_edit(self) -> bool {
        matches!(self, Self::Created | Self::Switch | Self::Baseline | Self::Deleted)
    }

    /// Whether a run wrote it, so that another run could work it out again.
    pub fn is_history(self) -> bool {
        !self.is_edit()
            && !matches!(self, Self::Machine | Self::Scale | Self::Surveyed | Self::Lost)
    }

    pub fn set(self, value: Option<impl Serialize>) -> FactUpdate {
        (self, value.as_ref().map(json))
    }

    pub fn remove(self) -> FactUpdate {
        (self, None)
    }
}

/// How the stored formats spell it.
impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Created => "created",
            Self::Switch => "switch",
            Self::Baseline => "baseline",
            Self::Deleted => "deleted",
            Self::Revisions => "revisions",
            Self::Current => "current",
            Self::Object(address) => return write!(f, "object/{address}"),
            Self::Changes(run) => return write!(f, "changes/{run}"),
            Self::Outputs => "outputs",
            Self::Hold => "hold",
            Self::Machine => "machine",
            Self::Definition => "definition",
            Self::Removals => "removals",
            Self::Slices => "slices",
            Self::Rollout => "rollout",
            Self::Journal => "journal",
            Self::OlderJournal => "older_journal",
            Self::Scale => "scale",
            Self::Surveyed => "surveyed",
            Self::Lost => "lost",
        })
    }
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("what is stored has only text for keys")
}
