//! The records of the machines and the sizes of their sets. A change is in the store before
//! anything can act on it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::broadcast;

use super::MachineError;
use super::reconcile::Machines;
use super::view::MachineStatus;
use crate::store::{Forget, Scale, Store, StoreError};
use crate::task::{Machine, MachineSet, TaskName};

pub struct MachineStore {
    /// `None` for an inspection, whose changes stay in memory.
    store: Option<Store>,
    machines: Machines,
    /// The ids of the provisioned machines, by their set and instance id.
    by_instance: BTreeMap<(TaskName, String), BTreeSet<TaskName>>,
    scales: BTreeMap<TaskName, Scale>,
    /// For each set that has been surveyed, whether that survey has ended.
    surveys: BTreeMap<String, bool>,
    lives: broadcast::Sender<MachineStatus>,
}

impl MachineStore {
    /// `lives` hears of each machine that is recorded, and of each change in its life.
    pub async fn read(
        store: &Store,
        lives: broadcast::Sender<MachineStatus>,
    ) -> Result<Self, StoreError> {
        let (machines, scales, surveys) =
            tokio::try_join!(store.machines(), store.scales(), store.surveys())?;
        let (store, by_instance) = (Some(store.for_machines()), BTreeMap::new());
        let mut read =
            Self { store, machines: Machines::new(), by_instance, scales, surveys, lives };
        machines.into_iter().for_each(|machine| read.insert(machine));
        Ok(read)
    }

    pub fn in_memory(self) -> Self {
        Self { store: None, ..self }
    }

    pub fn is_in_memory(&self) -> bool {
        self.store.is_none()
    }

    /// Whether the store has every machine of the set. A set whose machines an earlier release
    /// made was never surveyed, and needs no survey.
    pub async fn is_surveyed(&mut self, set: &TaskName) -> Result<bool, StoreError> {
        if !self.surveys.contains_key(set.as_str()) && self.of_set(set).next().is_some() {
            self.set_surveyed(set, true).await?;
        }
        Ok(self.surveys.get(set.as_str()) == Some(&true))
    }

    pub async fn set_surveyed(
        &mut self,
        set: &TaskName,
        has_ended: bool,
    ) -> Result<(), StoreError> {
        if let Some(store) = &self.store {
            store.set_surveyed(set, has_ended).await?;
        }
        self.surveys.insert(set.to_string(), has_ended);
        Ok(())
    }

    pub fn machines(&self) -> &Machines {
        &self.machines
    }

    pub fn of_set(&self, set: &TaskName) -> impl Iterator<Item = &Machine> {
        self.machines.values().filter(move |machine| machine.set == *set)
    }

    pub fn get(&self, id: &TaskName) -> Result<&Machine, MachineError> {
        self.machines.get(id).ok_or_else(|| MachineError::NoSuchMachine(id.to_string()))
    }

    /// The other machine of its set that has the instance which this one's module gave.
    pub fn twin_of(&self, id: &TaskName) -> Option<&TaskName> {
        let Machine { set, claim, .. } = self.machines.get(id)?;
        self.by_instance.get(&(set.clone(), claim.clone()?))?.iter().find(|other| *other != id)
    }

    pub async fn put(&mut self, machine: Machine) -> Result<(), StoreError> {
        let before = self.machines.get(&machine.id);
        if let Some(store) = self.store.as_ref().filter(|_| before != Some(&machine)) {
            store.set_machine(&machine).await?;
            if before.is_none_or(|before| before.life != machine.life) {
                let Machine { id, set, life, reason, .. } = &machine;
                let reason = reason.map(tracing::field::display);
                tracing::info!(machine = %id, %set, reason, "machine is {life}");
            }
            // Whoever follows a host first hears of a container when it is placed there.
            if before.is_none_or(|it| (it.life, &it.host) != (machine.life, &machine.host)) {
                _ = self.lives.send(MachineStatus::new(&machine, None));
            }
        }
        self.insert(machine);
        Ok(())
    }

    pub async fn update(
        &mut self,
        id: &TaskName,
        change: impl FnOnce(&mut Machine),
    ) -> Result<(), MachineError> {
        let mut machine = self.get(id)?.clone();
        change(&mut machine);
        Ok(self.put(machine).await?)
    }

    /// Changes a machine in memory only: for what a restart may lose, and what must hold although
    /// the store has failed. The change must leave the machine's instance id alone.
    pub fn note(&mut self, id: &TaskName, change: impl FnOnce(&mut Machine)) {
        self.machines.get_mut(id).map(change);
    }

    /// Deletes the machine's record, with its runs.
    pub async fn forget(&mut self, id: &TaskName) -> Result<(), StoreError> {
        if let Some(store) = &self.store {
            store.forget(id, Forget::All).await?;
        }
        self.remove(id);
        Ok(())
    }

    /// The later word wins: a scale holds until `replicas` is edited, or `min_replicas` is raised
    /// above it.
    pub fn replicas(&self, set: &MachineSet) -> usize {
        match self.scales.get(&set.name).filter(|scale| scale.written == set.replicas) {
            None => set.replicas,
            Some(it) if set.min_replicas > it.written_min => it.replicas.max(set.min_replicas),
            Some(it) => it.replicas,
        }
    }

    pub async fn scale(&mut self, set: &MachineSet, replicas: usize) -> Result<(), StoreError> {
        let scale = Scale { replicas, written: set.replicas, written_min: set.min_replicas };
        self.set_scale(&set.name, Some(scale)).await
    }

    /// Drops each scale that an edit has overtaken, or whose set is gone with all its machines.
    pub async fn tidy<'a>(
        &mut self,
        configured: impl Fn(&TaskName) -> Option<&'a MachineSet>,
    ) -> Result<(), StoreError> {
        for (name, scale) in self.scales.clone() {
            let holds = match configured(&name) {
                Some(set) => set.replicas == scale.written,
                None => self.of_set(&name).next().is_some(),
            };
            if !holds {
                self.set_scale(&name, None).await?;
            }
        }
        Ok(())
    }

    fn insert(&mut self, machine: Machine) {
        self.remove(&machine.id);
        if let Some(key) = instance_key(&machine) {
            self.by_instance.entry(key).or_default().insert(machine.id.clone());
        }
        self.machines.insert(machine.id.clone(), machine);
    }

    fn remove(&mut self, id: &TaskName) {
        let key = self.machines.remove(id).as_ref().and_then(instance_key);
        if let Some(Entry::Occupied(mut ids)) = key.map(|key| self.by_instance.entry(key)) {
            ids.get_mut().remove(id);
            if ids.get().is_empty() {
                ids.remove();
            }
        }
    }

    async fn set_scale(&mut self, set: &TaskName, scale: Option<Scale>) -> Result<(), StoreError> {
        if let Some(store) = &self.store {
            store.set_scale(set, scale).await?;
        }
        match scale {
            Some(scale) => self.scales.insert(set.clone(), scale),
            None => self.scales.remove(set),
        };
        Ok(())
    }
}

fn instance_key(machine: &Machine) -> Option<(TaskName, String)> {
    Some((machine.set.clone(), machine.instance_id()?.to_owned()))
}
