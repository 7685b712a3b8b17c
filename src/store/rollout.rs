//! The marks that decide how far a new edition of a task reaches among its children.

use std::collections::BTreeMap;

use super::Store;
use super::error::StoreError;
use super::fact::Fact;
use super::key::KeyKind;
use crate::task::{RolloutMark, TaskName};

impl Store {
    /// Few children have one: the first to try an edition, and those that have failed with it.
    pub async fn rollout_marks(&self) -> Result<BTreeMap<String, RolloutMark>, StoreError> {
        self.storage().get_all(KeyKind::Task, Fact::Rollout).await
    }

    pub async fn rollout_mark(&self, task: &TaskName) -> Result<Option<RolloutMark>, StoreError> {
        self.storage().get(&KeyKind::Task.key(task), Fact::Rollout).await
    }

    pub async fn set_rollout_mark(
        &self,
        task: &TaskName,
        mark: Option<RolloutMark>,
    ) -> Result<(), StoreError> {
        self.storage().write(&KeyKind::Task.key(task), vec![Fact::Rollout.set(mark)]).await
    }
}
