//! What was changed through the API. Nothing could work it out again, so unlike the rest of the
//! store each write reaches the disk before it returns.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::StoreError;
use super::fact::Fact;
use super::key::KeyKind;
use super::{Store, shared};
use crate::task::{Digest, TaskName};

/// A task that is not in the configuration.
#[derive(Serialize, Deserialize)]
pub struct Created {
    pub time: Timestamp,
    /// A `task` block in JSON.
    pub block: Value,
}

/// A task was enabled or disabled.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Switch {
    pub enabled: bool,
    /// What its definition said at the time.
    pub written: bool,
}

impl Store {
    pub async fn created_tasks(&self) -> Result<BTreeMap<String, Created>, StoreError> {
        self.storage().get_all(KeyKind::Task, Fact::Created).await
    }

    /// Why a task with this block may not be stored, and what to do instead.
    pub fn can_keep(&self, block: &Value) -> Result<(), String> {
        if self.is_shared() { shared::secrets::check_block(block) } else { Ok(()) }
    }

    pub async fn set_created(
        &self,
        task: &TaskName,
        created: Option<Created>,
        baseline: Option<Digest>,
    ) -> Result<(), StoreError> {
        if let Some(Created { block, .. }) = &created {
            self.can_keep(block)
                .map_err(|reason| StoreError::Unfit { task: task.clone(), reason })?;
        }
        let updates =
            vec![Fact::Created.set(created), Fact::Baseline.set(baseline), Fact::Switch.remove()];
        self.storage().write(&KeyKind::Task.key(task), updates).await
    }

    /// For each task that was created without a run, the digest of its condition's data then. It is
    /// gone once an apply has begun, or the task has been enabled or disabled.
    pub async fn baselines(&self) -> Result<BTreeMap<String, Digest>, StoreError> {
        self.storage().get_all(KeyKind::Task, Fact::Baseline).await
    }

    pub async fn baseline(&self, task: &TaskName) -> Result<Option<Digest>, StoreError> {
        self.storage().get(&KeyKind::Task.key(task), Fact::Baseline).await
    }

    pub async fn switches(&self) -> Result<BTreeMap<String, Switch>, StoreError> {
        self.storage().get_all(KeyKind::Task, Fact::Switch).await
    }

    pub async fn set_switch(
        &self,
        task: &TaskName,
        switch: Option<Switch>,
    ) -> Result<(), StoreError> {
        let updates = vec![Fact::Switch.set(switch), Fact::Baseline.remove()];
        self.storage().write(&KeyKind::Task.key(task), updates).await
    }

    /// The tasks of the configuration that were deleted through some member's API.
    pub async fn deleted(&self) -> Result<BTreeSet<String>, StoreError> {
        Ok(self.storage().facts(KeyKind::Task, Fact::Deleted).await?.into_keys().collect())
    }

    /// Clears the marks of deleted tasks. Any member may, since such a task has no owner.
    pub async fn restore_deleted(&self) -> Result<(), StoreError> {
        match &self.shared {
            Some(shared) if self.local.is_owned() => shared.restore_deleted().await,
            _ => Ok(()),
        }
    }
}
