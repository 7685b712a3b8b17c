//! Machines, and the sizes of their sets. A machine that is forgotten leaks, so each write reaches
//! the disk before it returns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Store;
use super::error::StoreError;
use super::fact::Fact;
use super::key::KeyKind;
use crate::task::{Machine, Task, TaskName};

/// A set was scaled through the API, or lost an empty machine.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Scale {
    pub replicas: usize,
    /// What its definition said at the time.
    pub written: usize,
    pub written_min: usize,
}

impl Store {
    /// The same store, in which a name with revisions, a hold and runs is a machine's id.
    pub fn for_machines(&self) -> Self {
        Self { kind: KeyKind::Machine, ..self.clone() }
    }

    pub async fn machines(&self) -> Result<Vec<Machine>, StoreError> {
        Ok(self.storage().get_all(KeyKind::Machine, Fact::Machine).await?.into_values().collect())
    }

    /// Fails if a machine has the name of one of the tasks.
    pub async fn check_task_names(&self, tasks: &[Task]) -> Result<(), StoreError> {
        let machines = self.storage().facts(KeyKind::Machine, Fact::Machine).await?;
        let taken = tasks.iter().find(|task| machines.contains_key(task.name.as_str()));
        taken.map_or(Ok(()), |task| Err(StoreError::NameOfMachine(task.name.clone())))
    }

    pub async fn set_machine(&self, machine: &Machine) -> Result<(), StoreError> {
        let key = KeyKind::Machine.key(&machine.id);
        self.storage().write(&key, vec![Fact::Machine.set(Some(machine))]).await
    }

    pub async fn scales(&self) -> Result<BTreeMap<TaskName, Scale>, StoreError> {
        let scales = self.storage().get_all(KeyKind::Set, Fact::Scale).await?.into_iter();
        Ok(scales.filter_map(|(set, scale)| Some((set.parse().ok()?, scale))).collect())
    }

    /// For each set that has been surveyed, whether that survey has ended.
    pub async fn surveys(&self) -> Result<BTreeMap<String, bool>, StoreError> {
        self.storage().get_all(KeyKind::Set, Fact::Surveyed).await
    }

    pub async fn set_surveyed(&self, set: &TaskName, has_ended: bool) -> Result<(), StoreError> {
        self.storage()
            .write(&KeyKind::Set.key(set), vec![Fact::Surveyed.set(Some(has_ended))])
            .await
    }

    /// Whether the set was in the configuration when the cluster's store lost its data.
    pub async fn has_lost_set(&self, set: &TaskName) -> Result<bool, StoreError> {
        Ok(self.storage().fact(&KeyKind::Set.key(set), Fact::Lost).await?.is_some())
    }

    pub async fn set_scale(&self, set: &TaskName, scale: Option<Scale>) -> Result<(), StoreError> {
        self.storage().write(&KeyKind::Set.key(set), vec![Fact::Scale.set(scale)]).await
    }
}
