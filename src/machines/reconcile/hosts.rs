//! Which containers are on which hosts, and where the next one goes.

use std::collections::{HashMap, HashSet};

use super::Machines;
use crate::task::{Life, Machine, Placement, Provision, TaskName};

/// Each host that could take a container, and where the container would then be.
type Offers<'a> = Vec<(&'a Machine, Placement)>;

pub struct Hosts<'a> {
    machines: &'a Machines,
    /// A container counts until its record is gone.
    loads: HashMap<&'a TaskName, usize>,
    /// Those that have a successor.
    replaced: HashSet<&'a TaskName>,
    /// By host set and container type, so that many containers cost one search.
    able: HashMap<(&'a TaskName, Option<&'a str>), Offers<'a>>,
}

impl<'a> Hosts<'a> {
    pub fn new(machines: &'a Machines) -> Self {
        let mut loads = HashMap::new();
        for host in machines.values().filter_map(|machine| machine.host.as_ref()) {
            *loads.entry(&host.id).or_default() += 1;
        }
        let alive = machines.values().filter(|machine| machine.life == Life::Alive);
        let replaced = alive.filter_map(|it| it.replaces.as_ref()).collect();
        Self { machines, loads, replaced, able: HashMap::new() }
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
        let able =
            self.able.entry((set, wanted)).or_insert_with(|| offers(self.machines, set, wanted));
        let (host, placement) = able
            .iter()
            .min_by_key(|(host, _)| {
                let is_last_resort = host.has_failed() || self.replaced.contains(&host.id);
                (is_last_resort, self.loads.get(&host.id), host.created)
            })
            .ok_or_else(|| {
                let kind = wanted.map(|kind| format!("{kind:?} ")).unwrap_or_default();
                format!("waiting for a host: no machine of '{set}' has reported support for {kind}containers")
            })?;
        *self.loads.entry(&host.id).or_default() += 1;
        Ok(placement.clone())
    }
}

fn offers<'a>(machines: &'a Machines, set: &TaskName, wanted: Option<&str>) -> Offers<'a> {
    let alive = machines.values().filter(|it| it.set == *set && it.life == Life::Alive);
    let offers = alive.filter_map(|host| {
        let Provision { instance_id, supported_containers, .. } = host.provision.as_ref()?;
        let kind = supported_containers.iter().find(|kind| wanted.is_none_or(|it| it == *kind))?;
        let (id, instance_id) = (host.id.clone(), instance_id.clone());
        Some((host, Placement { id, instance_id, container_type: kind.clone() }))
    });
    offers.collect()
}
