//! Matches machines to a catalog's nodes. A node that is no machine's is never looked at.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::hosts::HostLoads;
use crate::task::{Machine, Node, Presence, TaskName};

pub struct NodeIndex<'a> {
    names_by_provider_id: HashMap<&'a str, Vec<&'a str>>,
    /// The nodes that are occupied; `None` if that is unknown.
    occupied: Option<&'a BTreeSet<String>>,
}

impl<'a> NodeIndex<'a> {
    pub fn new(
        nodes: impl Iterator<Item = &'a Node>,
        occupied: Option<&'a BTreeSet<String>>,
    ) -> Self {
        let mut names_by_provider_id = HashMap::<_, Vec<_>>::new();
        for node in nodes {
            names_by_provider_id.entry(&*node.provider_id).or_default().push(&*node.name);
        }
        Self { names_by_provider_id, occupied }
    }
}

/// Those of `machines` whose presence has changed. With `was_blind`, the catalog could not be read
/// until now, so a node counts as empty or missing only from `now`.
pub fn observe(
    machines: &[&Machine],
    hosts: &HostLoads,
    nodes: &NodeIndex,
    was_blind: bool,
    now: Timestamp,
) -> Vec<(TaskName, Presence)> {
    let changes = machines.iter().filter_map(|machine| {
        let names = nodes.names_by_provider_id.get(machine.instance_id()?);
        let before = (!was_blind).then_some(&machine.presence);
        let is_empty = |node: &str| {
            nodes.occupied.is_some_and(|it| !it.contains(node)) && hosts.load(&machine.id) == 0
        };
        let presence = match (names.map_or(&[][..], Vec::as_slice), before) {
            ([], Some(Presence::NoNode { .. })) => return None,
            ([], _) => Presence::NoNode { since: now },
            ([node], _) if !is_empty(node) => Presence::Joined { node: node.to_string() },
            ([node], Some(Presence::Empty { node: same, .. })) if node == same => return None,
            ([node], _) => Presence::Empty { node: node.to_string(), since: now },
            (nodes, _) => {
                Presence::SeveralNodes { nodes: nodes.iter().map(ToString::to_string).collect() }
            }
        };
        (presence != machine.presence).then(|| (machine.id.clone(), presence))
    });
    changes.collect()
}
