//! What was changed through the API. Nothing could work it out again, so unlike the rest of the
//! store each write reaches the disk before it returns.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Fact, Store, StoreError, shared};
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

/// How much of a task the store is to lose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Forget {
    All,
    /// For a task that will be back: what its guards compare with stays, and so does its switch.
    History,
}

impl Forget {
    pub(super) fn facts(self) -> &'static [Fact] {
        match self {
            Self::All => &Fact::ALL[..Fact::ALL.len() - 1],
            Self::History => &[Fact::Digest, Fact::Hold],
        }
    }
}

impl Store {
    pub async fn created_tasks(&self) -> Result<BTreeMap<String, Created>, StoreError> {
        self.of_every_task(Fact::Created).await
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
        self.backend()
            .write(
                task,
                vec![Fact::Created.is(created), Fact::Baseline.is(baseline), Fact::Switch.gone()],
            )
            .await
    }

    /// For each task that was created without a run, the digest of its condition's data then. It is
    /// gone once an apply has begun, or the task has been enabled or disabled.
    pub async fn baselines(&self) -> Result<BTreeMap<String, Digest>, StoreError> {
        self.of_every_task(Fact::Baseline).await
    }

    pub async fn baseline(&self, task: &TaskName) -> Result<Option<Digest>, StoreError> {
        self.get(task, Fact::Baseline).await
    }

    pub async fn switches(&self) -> Result<BTreeMap<String, Switch>, StoreError> {
        self.of_every_task(Fact::Switch).await
    }

    pub async fn set_switch(
        &self,
        task: &TaskName,
        switch: Option<Switch>,
    ) -> Result<(), StoreError> {
        self.backend().write(task, vec![Fact::Switch.is(switch), Fact::Baseline.gone()]).await
    }

    /// In a cluster, `Forget::History` also marks the task as deleted, for the other members.
    pub async fn forget(&self, task: &TaskName, what: Forget) -> Result<(), StoreError> {
        self.backend().forget(task, what).await
    }

    /// The tasks of the configuration that were deleted through some member's API.
    pub async fn deleted(&self) -> Result<BTreeSet<String>, StoreError> {
        Ok(self.backend().of_every_task(Fact::Deleted).await?.into_keys().collect())
    }

    /// Clears those marks. Any member may, since such a task has no owner.
    pub async fn restore_deleted(&self) -> Result<(), StoreError> {
        match &self.shared {
            Some(shared) if self.local.is_owned() => shared.restore_deleted().await,
            _ => Ok(()),
        }
    }
}
