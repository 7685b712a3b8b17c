//! Who should own a group of tasks. Every member works that out for itself, from the records of them
//! all. While they disagree a group waits or stays, since it is the locks that decide who runs it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::task::Digest;

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: String,
    pub service_name: String,
    pub url: String,
    pub configuration: String,
    pub leaving: bool,
    /// For each task that it has and may own, the digest of that task's group.
    pub tasks: BTreeMap<String, u32>,
    /// Those that it needs for now, because it is creating one of them.
    pub claims: BTreeSet<String>,
}

/// Whether `me` should own its group of these `tasks`, the first of which names it. `others` are
/// the other members.
pub fn is_mine(tasks: &[&str], me: &Record, others: &[&Record]) -> bool {
    let members = || others.iter().copied().chain([me]).filter(|member| !member.leaving);
    let claimants =
        members().filter(|member| tasks.iter().any(|task| member.claims.contains(*task)));
    if let Some(first) = claimants.map(|member| &member.id).min() {
        return *first == me.id;
    }
    let agrees =
        |member: &&Record| tasks.iter().all(|task| member.tasks.get(*task) == me.tasks.get(*task));
    // Rendezvous hashing: a member that comes or goes changes the winner only where it is that.
    let weight =
        |member: &&Record| (Digest::of(&(tasks.first(), &member.id)).short(), member.id.clone());
    members().filter(agrees).max_by_key(weight).is_some_and(|it| it.id == me.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(id: &str, tasks: &[(String, u32)]) -> Record {
        let (id, tasks) = (id.to_owned(), tasks.iter().cloned().collect());
        Record { id, tasks, ..Record::default() }
    }

    /// The one member that takes the task for its own.
    fn owner(task: &str, members: &[Record]) -> String {
        let wants = |me: &&Record| {
            let others = Vec::from_iter(members.iter().filter(|other| other.id != me.id));
            me.tasks.contains_key(task) && is_mine(&[task], me, &others)
        };
        let owners = Vec::from_iter(members.iter().filter(wants));
        assert_eq!(owners.len(), 1, "{task}");
        owners[0].id.clone()
    }

    #[test]
    fn a_member_that_joins_takes_its_share_and_moves_nothing_else() {
        let tasks = Vec::from_iter((0..300).map(|number| (format!("t{number}"), 0)));
        let members = ["a", "b", "c"].map(|id| member(id, &tasks));
        let mut moved = 0;
        for (task, _) in &tasks {
            let (before, after) = (owner(task, &members[..2]), owner(task, &members));
            assert!(after == before || after == "c");
            moved += usize::from(after == "c");
        }
        assert!((75..125).contains(&moved), "{moved}");
    }
}
