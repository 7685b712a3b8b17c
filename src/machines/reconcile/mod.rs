//! Decides what happens to machines: a pure function from sets, machines, nodes and time to actions.
//!
//! It guarantees, and `tests` holds it to these over seeded histories:
//! - a set comes to have `replicas` machines, and never more than `max_unavailable` successors;
//! - a machine that works is replaced only by one that has joined and has not failed;
//! - nothing is retired while the catalog is stale, nor from a set that is no longer configured;
//! - only an empty node counts as empty, and retiring those leaves `min_replicas` that have joined;
//! - a host is destroyed only when it has no container left.

mod freeze;
mod guard;
mod hosts;
mod presence;
mod size;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

pub use self::guard::HeldDecisions;
pub use self::hosts::HostLoads;
pub use self::presence::{NodeIndex, observe};
use crate::task::{
    Digest, Freeze, Life, Machine, MachineSet, Placement, Presence, Reason, TaskName,
};

pub type Machines = BTreeMap<TaskName, Machine>;

/// A configured set, with the other inputs of its plan.
pub struct DesiredSet<'a> {
    pub set: &'a MachineSet,
    /// The present size, which a scale may have made different from the configured one.
    pub replicas: usize,
    /// The edition that a machine gets if it is made now.
    pub edition: Digest,
    /// The editions that are not outdated: that of the last start or reload, and those that
    /// machines have been made with since. With none, the module is away and no machine is outdated.
    pub current: &'a [Digest],
    /// Whether the machines' presence is what the catalog says now.
    pub is_fresh: bool,
    /// The id of a hold that a person has approved.
    pub approved: Option<&'a str>,
}

/// A change in which machines there are. Guards and hooks have a say in these.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum MachineDecision {
    Create { replaces: Option<TaskName> },
    Retire { id: TaskName, reason: Reason },
}

/// Work on one machine that follows from earlier decisions.
#[derive(Clone, Debug, PartialEq)]
pub enum MachineStep {
    Place(TaskName, Placement),
    Provision(TaskName),
    Destroy(TaskName),
}

#[derive(Debug, Default)]
pub struct SetPlan {
    pub decisions: Vec<MachineDecision>,
    pub steps: Vec<MachineStep>,
    /// The decisions that wait for a person.
    pub hold: Option<HeldDecisions>,
    /// Whether `decisions` has some that a person approved.
    pub is_approved: bool,
    /// Whether nothing is decided until the set's machines have been looked for.
    pub needs_survey: bool,
    /// What each machine that cannot go on is waiting for.
    pub waits: BTreeMap<TaskName, String>,
    /// The set's freeze, and the decisions that wait for its end.
    pub frozen: Option<(Freeze, Vec<MachineDecision>)>,
}

#[derive(Debug)]
pub struct FleetPlan {
    /// The sets that are configured or have machines.
    pub sets: BTreeMap<TaskName, SetPlan>,
    /// When the passing of time alone could next change the plan.
    pub next: Option<Timestamp>,
}

/// Tells whether a time has come, and remembers the earliest that has not.
struct Clock {
    now: Timestamp,
    next: Option<Timestamp>,
}

/// The machines of each set that has any, oldest first.
pub fn by_set(machines: &Machines) -> BTreeMap<&TaskName, Vec<&Machine>> {
    let mut by_set = BTreeMap::<_, Vec<_>>::new();
    machines.values().for_each(|machine| by_set.entry(&machine.set).or_default().push(machine));
    by_set.values_mut().for_each(|machines| machines.sort_by_key(|machine| machine.created));
    by_set
}

pub fn plan(targets: &[DesiredSet], machines: &Machines, now: Timestamp) -> FleetPlan {
    let targets = BTreeMap::from_iter(targets.iter().map(|it| (&it.set.name, it)));
    let mut by_set = by_set(machines);
    targets.keys().for_each(|name| _ = by_set.entry(*name).or_default());
    let (mut clock, mut hosts) = (Clock { now, next: None }, HostLoads::new(machines));

    let mut sets = BTreeMap::new();
    for (&name, own) in &by_set {
        let target = targets.get(name);
        let mut plan = SetPlan::default();
        if let Some(target) = target {
            let members = size::decide(target, own, &hosts, &mut clock, &mut plan);
            guard::judge(target, members, &mut plan);
        }
        for machine in own.iter().filter(|machine| !machine.is_busy) {
            match next_step(machine, target.is_some(), &mut hosts, &mut clock) {
                Ok(step) => plan.steps.extend(step),
                Err(wait) => _ = plan.waits.insert(machine.id.clone(), wait),
            }
        }
        sets.insert(name.clone(), plan);
    }
    FleetPlan { sets, next: clock.next }
}

/// The machine's next step, if any. The error says what the machine is waiting for.
fn next_step<'a>(
    machine: &'a Machine,
    is_configured: bool,
    hosts: &mut HostLoads<'a>,
    clock: &mut Clock,
) -> Result<Option<MachineStep>, String> {
    let id = || machine.id.clone();
    let retry_at = machine.failure.as_ref().and_then(|failure| failure.retry_at);
    if retry_at.is_some_and(|at| !clock.is_past(at, Duration::ZERO)) {
        return Ok(None);
    }
    match (machine.life, &machine.design.host_set) {
        (Life::Dying | Life::Dead, _) => match hosts.load(&machine.id) {
            0 => Ok(Some(MachineStep::Destroy(id()))),
            count => Err(format!("waiting for its containers to move: {count} left")),
        },
        _ if !is_configured => Err("its set is no longer in the configuration".to_owned()),
        _ if machine.provision.is_some() => match (&machine.presence, &machine.hidden_by) {
            (Presence::NoNode { .. }, Some(why)) => {
                Err(format!("its node may only be hidden, so it is kept: {why}"))
            }
            _ => Ok(None),
        },
        (_, Some(set)) if machine.host.is_none() => {
            let host = hosts.place(set, machine.design.container_type.as_deref())?;
            Ok(Some(MachineStep::Place(id(), host)))
        }
        _ if hosts.is_leaving(machine) => Err(Reason::HostLeaving.to_string()),
        _ => Ok(Some(MachineStep::Provision(id()))),
    }
}

impl Clock {
    fn is_past(&mut self, since: Timestamp, wait: Duration) -> bool {
        let at = since.checked_add(wait).unwrap_or(Timestamp::MAX);
        if at > self.now {
            self.next = Some(self.next.map_or(at, |next| next.min(at)));
        }
        at <= self.now
    }
}

impl FleetPlan {
    /// Takes out one set's plan. A set that is not configured and has no machines has an empty one.
    pub fn take(&mut self, set: &TaskName) -> SetPlan {
        self.sets.remove(set).unwrap_or_default()
    }
}

impl SetPlan {
    pub fn has_work(&self) -> bool {
        self.needs_survey || !self.decisions.is_empty() || !self.steps.is_empty()
    }
}

impl MachineStep {
    pub fn machine(&self) -> &TaskName {
        let (Self::Place(id, _) | Self::Provision(id) | Self::Destroy(id)) = self;
        id
    }
}

impl MachineDecision {
    /// The machine that it replaces or retires, unless its reason has nothing to do with a node.
    pub fn may_be_for_want_of_a_node(&self) -> Option<&TaskName> {
        match self {
            Self::Create { replaces } => replaces.as_ref(),
            Self::Retire { id, reason: Reason::NeverJoined | Reason::NodeLost } => Some(id),
            Self::Retire { .. } => None,
        }
    }

    pub fn retires(&self) -> bool {
        matches!(self, Self::Retire { .. })
    }
}
