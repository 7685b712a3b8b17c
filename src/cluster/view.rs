//! What a member knows of its cluster.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub name: String,
    /// This member's id.
    pub me: String,
    /// Those that have a session, the longest-standing first.
    pub members: Vec<Member>,
    /// From a task's name to the id of whoever holds its lock.
    pub owners: BTreeMap<String, String>,
    /// The id of whoever holds the lock of the machines.
    pub machines: Option<String>,
    /// Why this member is out of the cluster. The rest is then as it was last seen.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: String,
    pub service_name: String,
    /// Of its API; no `/` at the end.
    pub url: String,
    /// A digest of its tasks' definitions.
    pub configuration: String,
    /// It is stopping, and takes no more tasks.
    pub leaving: bool,
}

impl View {
    pub fn configurations_differ(&self) -> bool {
        self.members.iter().any(|member| member.configuration != self.members[0].configuration)
    }
}
