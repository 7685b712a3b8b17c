//! What a member knows of its cluster.

use std::collections::BTreeMap;

use crate::task::{Digest, Secret};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterView {
    pub name: String,
    /// This member's id.
    pub me: String,
    /// The random key by which this member proves to the others that a request is from it.
    pub key: Option<Secret>,
    /// The members that have a session, the longest-standing first.
    pub members: Vec<Member>,
    /// From a task's name to the id of whoever holds its lock.
    pub owners: BTreeMap<String, String>,
    /// The id of whoever holds the lock of the machines.
    pub machines: Option<String>,
    /// Why this member is out of the cluster. The rest is then as it was last seen.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub id: String,
    pub service_name: String,
    /// The URL of its API, with no `/` at the end.
    pub url: String,
    /// A digest of its tasks' definitions.
    pub configuration: String,
    /// It is stopping, and takes no more tasks.
    pub leaving: bool,
    /// The digest of its [`ClusterView::key`].
    pub key_digest: Option<Digest>,
}

impl ClusterView {
    pub fn has_member_with_key(&self, key: &str) -> bool {
        let digest = Some(Digest::of(key));
        self.members.iter().any(|member| member.key_digest == digest)
    }

    pub fn configurations_differ(&self) -> bool {
        self.members.iter().any(|member| member.configuration != self.members[0].configuration)
    }
}
