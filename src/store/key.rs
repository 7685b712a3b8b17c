//! What the store keeps facts about. A task, a machine and a machine set may have the same name,
//! and still share nothing.

use std::fmt;

use crate::task::TaskName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KeyKind {
    Task,
    Machine,
    Set,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoreKey {
    pub kind: KeyKind,
    pub name: TaskName,
}

impl KeyKind {
    pub const ALL: [Self; 3] = [Self::Task, Self::Machine, Self::Set];

    /// How the stored formats spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Machine => "machine",
            Self::Set => "set",
        }
    }

    pub fn key(self, name: &TaskName) -> StoreKey {
        StoreKey { kind: self, name: name.clone() }
    }
}

impl fmt::Display for StoreKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}'", self.kind.as_str(), self.name)
    }
}

/// A collection of JSON texts, each under an id. Any member of a cluster may write to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    Freezes,
    Outages,
    Decisions,
    Routine,
    Refused,
    Anonymous,
}

impl Shelf {
    /// The parts of the audit trail, each with how many entries it keeps. None pushes another's out.
    pub const AUDIT: [(Self, usize); 4] = [
        (Self::Decisions, 10_000),
        (Self::Routine, 10_000),
        (Self::Refused, 1000),
        (Self::Anonymous, 1000),
    ];

    /// Its folder in Consul, where the members watch `roster/`, and its `fact` in SQLite.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Freezes => "roster/freezes",
            Self::Outages => "outages",
            Self::Decisions => "audit/decisions",
            Self::Routine => "audit/routine",
            Self::Refused => "audit/refused",
            Self::Anonymous => "audit/anonymous",
        }
    }

    /// Whether an entry must reach the disk before it counts as written.
    pub fn is_durable(self) -> bool {
        matches!(self, Self::Freezes | Self::Decisions)
    }
}
