//! Which machines a set gains and loses.
//!
//! A set's *members* are its machines that are alive, but for a *successor* whose predecessor still
//! is. `replicas` counts members, so a replacement never looks like a surplus.

use std::collections::{HashMap, HashSet};

use super::{Clock, DesiredSet, HostLoads, MachineDecision, SetPlan};
use crate::task::{Life, Machine, Presence, Reason, TaskName};

struct Sizing<'a> {
    target: &'a DesiredSet<'a>,
    hosts: &'a HostLoads<'a>,
    clock: &'a mut Clock,
    plan: &'a mut SetPlan,
    /// The members that no decision has been made about yet, oldest first.
    members: Vec<&'a Machine>,
    /// The successors, by the id of the member that each replaces.
    successors: HashMap<&'a TaskName, &'a Machine>,
}

/// `machines` are the set's, oldest first. Gives the number of its members.
pub fn decide(
    target: &DesiredSet,
    machines: &[&Machine],
    hosts: &HostLoads,
    clock: &mut Clock,
    plan: &mut SetPlan,
) -> usize {
    let alive = || machines.iter().copied().filter(|machine| machine.life == Life::Alive);
    let ids: HashSet<&TaskName> = alive().map(|machine| &machine.id).collect();
    let (mut members, mut successors) = (Vec::new(), HashMap::new());
    for machine in alive() {
        match machine.replaces.as_ref().filter(|old| ids.contains(old)) {
            Some(old) => _ = successors.insert(old, machine),
            None => members.push(machine),
        }
    }
    let count = members.len();
    plan.decisions
        .extend((count..target.replicas).map(|_| MachineDecision::Create { replaces: None }));
    if target.is_fresh {
        // A replacement is under way from a successor's birth until its predecessor is gone.
        let room = target.set.max_unavailable.saturating_sub(machines.len() - count);
        let mut sizing = Sizing { target, hosts, clock, plan, members, successors };
        match count.saturating_sub(target.replicas) {
            0 => sizing.shed_empty(),
            surplus => sizing.shed_surplus(surplus),
        }
        sizing.replace(room);
    }
    count
}

impl<'a> Sizing<'a> {
    fn shed_surplus(&mut self, count: usize) {
        let mut in_order = self.members.clone();
        in_order.sort_by_key(|machine| {
            let is_empty = matches!(machine.presence, Presence::Empty { .. });
            let is_missing = matches!(machine.presence, Presence::NoNode { .. });
            let is_host = self.hosts.load(&machine.id) > 0;
            (machine.provision.is_some(), !machine.has_failed(), !is_empty, is_host, !is_missing)
        });
        self.shed(&in_order[..count], Reason::Surplus);
    }

    fn shed_empty(&mut self) {
        let Some(ttl) = self.target.set.empty_ttl else { return };
        let joined = self.members.iter().filter(|machine| self.has_node(machine)).count();
        let mut idle = self.members.clone();
        idle.retain(|machine| match machine.presence {
            Presence::Empty { since, .. } => self.clock.is_past(since, ttl),
            _ => false,
        });
        idle.truncate(joined.saturating_sub(self.target.set.min_replicas));
        self.shed(&idle, Reason::Empty);
    }

    /// Retires members that nothing is to replace.
    fn shed(&mut self, going: &[&'a Machine], reason: Reason) {
        for machine in going {
            self.retire(machine, reason);
            if let Some(successor) = self.successors.remove(&machine.id) {
                self.retire(successor, Reason::Unneeded);
            }
        }
        let going: HashSet<&TaskName> = going.iter().map(|machine| &machine.id).collect();
        self.members.retain(|machine| !going.contains(&machine.id));
    }

    fn replace(&mut self, room: usize) {
        let mut due = Vec::new();
        for machine in std::mem::take(&mut self.members) {
            match (self.successors.get(&machine.id).copied(), self.flaw(machine)) {
                (Some(successor), flaw) => self.hand_over(machine, flaw, successor),
                // An unprovisioned machine needs no successor, and does not count against
                // `max_unavailable`.
                (None, Some(flaw)) if machine.provision.is_none() => self.retire(machine, flaw),
                (None, Some(flaw)) => due.push((flaw, machine)),
                (None, None) => {}
            }
        }
        due.sort_by_key(|(flaw, _)| *flaw);
        for (place, (flaw, machine)) in due.into_iter().enumerate() {
            if place >= room {
                self.wait(machine, format!("waiting for its turn to be replaced: {flaw}"));
            } else if flaw == Reason::NeverJoined {
                self.retire(machine, flaw);
            } else {
                self.plan
                    .decisions
                    .push(MachineDecision::Create { replaces: Some(machine.id.clone()) });
                self.wait(machine, format!("it needs a successor: {flaw}"));
            }
        }
    }

    fn hand_over(&mut self, old: &Machine, flaw: Option<Reason>, successor: &Machine) {
        // A restart resets the time for which a node has been missing. The replacement goes on even
        // so.
        let is_missing = matches!(old.presence, Presence::NoNode { .. }) && old.has_joined;
        let Some(flaw) = flaw.or(is_missing.then_some(Reason::NodeLost)) else {
            return self.retire(successor, Reason::Unneeded);
        };
        // If a container on a leaving host never joined, its successor only has to be provisioned.
        let has_joined = self.has_node(successor)
            || successor.provision.is_some() && !old.has_joined && self.hosts.is_leaving(old);
        let id = &successor.id;
        match self.flaw(successor).filter(|flaw| *flaw != Reason::Expired) {
            _ if has_joined && !successor.has_failed() => self.retire(old, flaw),
            Some(own) => self.retire(successor, own),
            None if successor.has_failed() => {
                self.wait(old, format!("waiting for its successor {id}, which has failed"));
            }
            None => self.wait(old, format!("waiting for its successor {id} to join")),
        }
    }

    /// Why the machine should be replaced.
    fn flaw(&mut self, machine: &Machine) -> Option<Reason> {
        let DesiredSet { set, current, .. } = self.target;
        // A machine that has yet to be provisioned gets the module and arguments that the set has then.
        let is_outdated = match machine.provision {
            Some(_) => !current.is_empty() && !current.contains(&machine.edition),
            None => !machine.design.is_same_kind(&set.design),
        };
        let is_missing = match machine.presence {
            Presence::NoNode { since } => {
                set.lookup.is_some() && self.clock.is_past(since, set.join_timeout)
            }
            _ => false,
        };
        let age = machine.provision.as_ref().zip(set.ttl);
        let flaws = [
            (is_missing && !machine.has_joined, Reason::NeverJoined),
            (self.hosts.is_leaving(machine), Reason::HostLeaving),
            (is_missing, Reason::NodeLost),
            (is_outdated, Reason::Outdated),
            (age.is_some_and(|(it, ttl)| self.clock.is_past(it.time, ttl)), Reason::Expired),
        ];
        flaws.into_iter().find_map(|(applies, flaw)| applies.then_some(flaw))
    }

    /// Whether the machine has joined. Without a catalog, a provisioned machine counts as joined.
    fn has_node(&self, machine: &Machine) -> bool {
        match self.target.set.lookup {
            Some(_) => !machine.presence.nodes().is_empty(),
            None => machine.provision.is_some(),
        }
    }

    fn retire(&mut self, machine: &Machine, reason: Reason) {
        self.plan.decisions.push(MachineDecision::Retire { id: machine.id.clone(), reason });
    }

    fn wait(&mut self, machine: &Machine, why: String) {
        self.plan.waits.insert(machine.id.clone(), why);
    }
}
