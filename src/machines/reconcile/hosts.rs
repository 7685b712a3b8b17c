//! Which containers are on which hosts, and where the next one goes.

use std::collections::{HashMap, HashSet};

use super::Machines;
use crate::task::{Life, Machine, Placement, TaskName};

pub struct Hosts<'a> {
    machines: &'a Machines,
    /// A container counts until its record is gone.
    loads: HashMap<&'a TaskName, usize>,
    /// Those that have a successor.
    replaced: HashSet<&'a TaskName>,
}

impl<'a> Hosts<'a> {
    pub fn new(machines: &'a Machines) -> Self {
        let mut loads = HashMap::new();
        for host in machines.values().filter_map(|machine| machine.host.as_ref()) {
            *loads.entry(&host.id).or_default() += 1;
        }
        let alive = machines.values().filter(|machine| machine.life == Life::Alive);
        Self { machines, loads, replaced: alive.filter_map(|it| it.replaces.as_ref()).collect() }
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
    pub fn place(&mut self, set: &TaskName, wanted: Option<&str>) -> Result<Placement, String> {
        let alive = self.machines.values().filter(|it| it.set == *set && it.life == Life::Alive);
        let able = alive.filter_map(|host| {
            let provision = host.provision.as_ref()?;
            let mut kinds = provision.supported_containers.iter();
            Some((host, provision, kinds.find(|kind| wanted.is_none_or(|it| it == *kind))?))
        });
        let best = able.min_by_key(|(host, ..)| {
            let is_last_resort = host.has_failed() || self.replaced.contains(&host.id);
            (is_last_resort, self.load(&host.id), host.created)
        });
        let (host, provision, kind) = best.ok_or_else(|| {
            let kind = wanted.map(|kind| format!("{kind:?} ")).unwrap_or_default();
            format!("waiting for a host: no machine of '{set}' has reported support for {kind}containers")
        })?;
        *self.loads.entry(&host.id).or_default() += 1;
        let (id, instance_id) = (host.id.clone(), provision.instance_id.clone());
        Ok(Placement { id, instance_id, container_type: kind.clone() })
    }
}
