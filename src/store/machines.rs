//! Machines, and the sizes of their sets. A machine that is forgotten leaks, so each write reaches
//! the disk before it returns.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Fact, Store, StoreError};
use crate::consul::kv::Kv;
use crate::task::{Machine, TaskName};

/// A set was scaled through the API, or lost an empty machine.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Scale {
    pub replicas: usize,
    /// What its definition said at the time.
    pub written: usize,
    pub written_min: usize,
}

impl Store {
    /// The same store. In a cluster, its writes depend on the one lock of all machines.
    pub fn for_machines(&self) -> Self {
        let mut store = self.clone();
        if let Some(shared) = &mut store.shared {
            Arc::make_mut(shared).lock = Some(Kv::MACHINES_LOCK);
        }
        store
    }

    pub async fn machines(&self) -> Result<Vec<Machine>, StoreError> {
        Ok(self.of_every_task(Fact::Machine).await?.into_values().collect())
    }

    pub async fn set_machine(&self, machine: &Machine) -> Result<(), StoreError> {
        self.backend().write(&machine.id, vec![Fact::Machine.is(Some(machine))]).await
    }

    pub async fn scales(&self) -> Result<BTreeMap<TaskName, Scale>, StoreError> {
        let scales = self.of_every_task(Fact::Scale).await?.into_iter();
        Ok(scales.filter_map(|(set, scale)| Some((set.parse().ok()?, scale))).collect())
    }

    pub async fn set_scale(&self, set: &TaskName, scale: Option<Scale>) -> Result<(), StoreError> {
        self.backend().write(set, vec![Fact::Scale.is(scale)]).await
    }
}
