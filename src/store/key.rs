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
