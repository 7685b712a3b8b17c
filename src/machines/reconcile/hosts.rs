//! Which containers are on which hosts, and where the next one goes.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use jiff::Timestamp;

use super::Machines;
use crate::task::{Life, Machine, Placement, Provision, TaskName};

/// A host that could take a container. The fields are in the order in which hosts are compared.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HostCandidate<'a> {
    is_last_resort: bool,
    /// The host's number of containers when it was queued. Containers of another type may have been
    /// added since.
    load: usize,
    created: Timestamp,
    id: &'a TaskName,
    instance_id: &'a str,
    container_type: &'a str,
}

/// The best candidate comes first.
type HostQueue<'a> = BinaryHeap<Reverse<HostCandidate<'a>>>;

pub struct HostLoads<'a> {
    machines: &'a Machines,
    /// A container counts until its record is gone.
    loads: HashMap<&'a TaskName, usize>,
    /// The hosts that have a successor.
    replaced: HashSet<&'a TaskName>,
    /// By host set and container type, so that many containers cost one search.
    candidates: HashMap<(&'a TaskName, Option<&'a str>), HostQueue<'a>>,
}

impl<'a> HostLoads<'a> {
    pub fn new(machines: &'a Machines) -> Self {
        let mut loads = HashMap::new();
        for host in machines.values().filter_map(|machine| machine.host.as_ref()) {
            *loads.entry(&host.id).or_default() += 1;
        }
        let alive = machines.values().filter(|machine| machine.life == Life::Alive);
        let replaced = alive.filter_map(|it| it.replaces.as_ref()).collect();
        Self { machines, loads, replaced, candidates: HashMap::new() }
    }

    pub fn load(&self, host: &TaskName) -> usize {
        self.loads.get(host).copied().unwrap_or(0)
    }

    /// Whether this is a container whose host is no longer alive.
    pub fn is_leaving(&self, container: &Machine) -> bool {
        let is_alive = |id| self.machines.get(id).is_some_and(|host| host.life == Life::Alive);
        container.host.as_ref().is_some_and(|host| !is_alive(&host.id))
    }

    /// Takes room on the least loaded host of `set` that supports the type, or says why there is
    /// none. One that has failed or is about to be replaced is a last resort.
    pub fn place(
        &mut self,
        set: &'a TaskName,
        wanted: Option<&'a str>,
    ) -> Result<Placement, String> {
        let key = (set, wanted);
        if !self.candidates.contains_key(&key) {
            self.candidates.insert(key, self.find_candidates(set, wanted));
        }
        let queue = self.candidates.entry(key).or_default();
        while let Some(mut best) = queue.peek_mut() {
            let load = self.loads.entry(best.0.id).or_default();
            if best.0.load < *load {
                best.0.load = *load;
                continue;
            }
            *load += 1;
            let HostCandidate { id, instance_id, container_type, .. } = best.0;
            let (instance_id, container_type) = (instance_id.into(), container_type.into());
            return Ok(Placement { id: id.clone(), instance_id, container_type });
        }
        let kind = wanted.map(|kind| format!("{kind:?} ")).unwrap_or_default();
        Err(format!(
            "waiting for a host: no machine of '{set}' has reported support for {kind}containers"
        ))
    }

    fn find_candidates(&self, set: &TaskName, wanted: Option<&str>) -> HostQueue<'a> {
        let alive = self.machines.values().filter(|it| it.set == *set && it.life == Life::Alive);
        let candidates = alive.filter_map(|host| {
            let Provision { instance_id, supported_containers, .. } = host.provision.as_ref()?;
            let is_wanted = |kind: &&String| wanted.is_none_or(|it| it == *kind);
            Some(Reverse(HostCandidate {
                is_last_resort: host.has_failed() || self.replaced.contains(&host.id),
                load: self.load(&host.id),
                created: host.created,
                id: &host.id,
                instance_id,
                container_type: supported_containers.iter().find(is_wanted)?,
            }))
        });
        candidates.collect()
    }
}
