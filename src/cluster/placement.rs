//! Who should own a group of tasks. Every member works that out for itself, from the records of them
//! all. While they disagree a group waits or stays, since it is the locks that decide who runs it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::departures::SessionHome;
use crate::task::Digest;

/// From this many groups for each member, the size of a share is capped.
const LARGE_SHARE: usize = 32;

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub id: String,
    pub service_name: String,
    pub url: String,
    pub configuration: String,
    pub leaving: bool,
    /// The digest of the key that it sends with forwarded requests. The key itself stays out of Consul.
    pub key_digest: Option<Digest>,
    /// Where its session is.
    pub home: Option<SessionHome>,
    /// For each task that it has and may own, the digest of that task's group.
    pub tasks: BTreeMap<String, u32>,
    /// The tasks that it must own for now, because it is creating one of them.
    pub claims: BTreeSet<String>,
}

/// A group, as the members that have it describe it.
#[derive(Default)]
struct Offer<'a> {
    tasks: BTreeSet<&'a str>,
    members: BTreeSet<&'a str>,
}

/// The id of the member that should own each group, by the group's digest.
///
/// It is rendezvous hashing: each group goes to the member with which it weighs most, so a member
/// that comes or goes moves only the groups that it wins. But chance leaves some shares a
/// seventh too large, and the largest sets the time of a change that wakes every task. So large
/// shares are capped, at the price of a few more moves.
pub fn owners<'a>(members: &[&'a Record]) -> BTreeMap<u32, &'a str> {
    let members = Vec::from_iter(members.iter().filter(|member| !member.leaving));
    let mut offers = BTreeMap::<u32, Offer>::new();
    for member in &members {
        for (task, group) in &member.tasks {
            let offer = offers.entry(*group).or_default();
            offer.tasks.insert(task);
            offer.members.insert(&member.id);
        }
    }
    let share = offers.len().div_ceil(members.len().max(1));
    let cap = if share < LARGE_SHARE { usize::MAX } else { share + share / 20 };

    let (mut owners, mut loads) = (BTreeMap::new(), BTreeMap::<&str, usize>::new());
    let mut offers = Vec::from_iter(offers);
    offers.sort_by_key(|(_, offer)| offer.tasks.first().copied());
    for (group, Offer { tasks, members: able }) in offers {
        let claims = |member: &&&&Record| tasks.iter().any(|task| member.claims.contains(*task));
        let claimant = members.iter().filter(claims).map(|member| member.id.as_str()).min();
        let rank = |id: &&str| {
            let has_room = loads.get(id).is_none_or(|load| *load < cap);
            (has_room, Digest::of(&(tasks.first(), id)).short())
        };
        if let Some(owner) = claimant.or_else(|| able.into_iter().max_by_key(rank)) {
            *loads.entry(owner).or_default() += 1;
            owners.insert(group, owner);
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The owner of each of so many tasks.
    fn place(tasks: u32, ids: &[&str]) -> Vec<String> {
        let tasks = BTreeMap::from_iter((0..tasks).map(|number| (format!("t{number}"), number)));
        let member =
            |id: &&str| Record { id: (*id).to_owned(), tasks: tasks.clone(), ..Record::default() };
        let members = Vec::from_iter(ids.iter().map(member));
        owners(&Vec::from_iter(&members)).into_values().map(str::to_owned).collect()
    }

    /// How many tasks a third member takes, and how many move between the other two.
    fn moves(tasks: u32) -> (usize, usize) {
        let (before, after) = (place(tasks, &["a", "b"]), place(tasks, &["a", "b", "c"]));
        assert_eq!(after.len(), tasks as usize);
        let moved =
            Vec::from_iter(before.iter().zip(&after).filter(|(before, after)| before != after));
        let taken = moved.iter().filter(|(_, after)| *after == "c").count();
        (taken, moved.len() - taken)
    }

    #[test]
    fn a_member_that_joins_takes_its_share_and_moves_little_else() {
        assert!(matches!(moves(60), (10..30, 0)), "{:?}", moves(60));
        assert!(matches!(moves(600), (180..=210, 0..20)), "{:?}", moves(600));
    }

    #[test]
    fn large_shares_are_even() {
        let owners = place(120, &["a", "b", "c"]);
        for id in ["a", "b", "c"] {
            assert!(owners.iter().filter(|owner| *owner == id).count() <= 42, "{id}");
        }
    }
}
