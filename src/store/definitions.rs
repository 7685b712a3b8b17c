//! The definitions with which tasks were last applied, and the move of a record to a new name.

use std::collections::{BTreeMap, BTreeSet};

use super::Store;
use super::error::StoreError;
use super::fact::{Fact, Forget};
use super::key::KeyKind;
use crate::task::{AppliedDefinition, Task, TaskName};

impl Store {
    pub async fn definitions(&self) -> Result<BTreeMap<String, AppliedDefinition>, StoreError> {
        self.storage().get_all(KeyKind::Task, Fact::Definition).await
    }

    pub async fn definition(
        &self,
        task: &TaskName,
    ) -> Result<Option<AppliedDefinition>, StoreError> {
        self.storage().get(&KeyKind::Task.key(task), Fact::Definition).await
    }

    pub async fn set_definition(
        &self,
        task: &TaskName,
        definition: &AppliedDefinition,
    ) -> Result<(), StoreError> {
        let update = Fact::Definition.set(Some(definition));
        self.storage().write(&KeyKind::Task.key(task), vec![update]).await
    }

    /// The names of the tasks whose last run succeeded. Format 1 stored no definitions, so only
    /// this shows a task that was removed before the upgrade.
    pub async fn current_tasks(&self) -> Result<BTreeSet<String>, StoreError> {
        Ok(self.storage().facts(KeyKind::Task, Fact::Current).await?.into_keys().collect())
    }

    /// Gives a renamed task all that is known of the applies under its old name, unless it has
    /// a state of its own, and forgets the old name. If it is cut short, it can be called again.
    pub async fn carry_over(&self, old: &TaskName, task: &Task) -> Result<(), StoreError> {
        let (storage, old_key, new) = (self.storage(), KeyKind::Task.key(old), &task.name);
        let revisions = self.revisions(old).await?;
        let has_another_state = |own: AppliedDefinition| own.state_name != *task.state_name();
        if revisions.newest().is_none()
            || self.definition(new).await?.is_some_and(has_another_state)
        {
            return Ok(());
        }
        if self.revisions(new).await?.newest().is_none() {
            let objects = revisions.objects().into_iter().map(Fact::Object);
            let facts = Vec::from_iter(
                [Fact::Revisions, Fact::Outputs, Fact::Removals, Fact::Slices]
                    .into_iter()
                    .chain([Fact::Journal, Fact::OlderJournal])
                    .chain(objects),
            );
            let texts = storage.facts_of(&old_key, &facts).await?;
            let mut updates = Vec::from_iter(facts.into_iter().zip(texts));
            let definition = self.definition(old).await?.map(|definition| AppliedDefinition {
                moved_from: task.moved_from.clone(),
                is_orphaned: false,
                ..definition
            });
            updates.push(Fact::Definition.set(definition));
            storage.write(&KeyKind::Task.key(new), updates).await?;
        }
        match storage.forget(&old_key, Forget::All).await {
            // In a cluster, a task has the lock of its old name only while it has `moved_from`.
            Err(StoreError::NotOwner(_)) => Ok(()),
            result => result,
        }
    }
}
