//! Which tasks there are, and where each came from.
//!
//! `resolve` joins the configuration with what was changed through the API, and `diff` compares the
//! result with the tasks that a daemon has. Both are pure, and take a whole batch.

mod children;
mod diff;
mod orphans;
mod resolve;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use self::children::{Generation, OfferedKeys, Offers, SurveyedParent};
pub use self::diff::{Change, Diff, diff};
pub use self::orphans::{Orphan, predecessor};
use self::resolve::{Edits, Outdated, Resolution, resolve};
pub use self::resolve::{Occupancy, inherit_state};
use super::scheduler::Begin;
use crate::config::TaskRules;
use crate::store::{Store, StoreError};
use crate::task::{AppliedDefinition, Digest, Task, Trigger};

pub struct Registry {
    /// In the order of the configuration, and then in that of creation. Children follow their parent.
    pub tasks: Vec<RegisteredTask>,
    pub orphans: Vec<Orphan>,
}

pub struct RegisteredTask {
    /// Its `enabled` is what holds now.
    pub task: Arc<Task>,
    pub origin: Origin,
    /// The `enabled` of its definition.
    pub written_enabled: bool,
    /// For a task that still waits for its first trigger, the digest of its condition's data.
    pub baseline: Option<Digest>,
    /// It is empty unless the task has `for_each`.
    pub generation: Generation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    File,
    Api,
    /// By the `for_each` of another task.
    Generated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskLife {
    /// Its name is taken, but it is not listed yet.
    Creating,
    Active,
    /// It has been deleted through the API, and goes when its run ends.
    Deleted,
    /// It is no longer in the configuration, and goes when its run ends. The store keeps all that it
    /// knows of the task, as it would over a restart.
    Dropped,
}

impl RegisteredTask {
    pub fn begin(&self, trigger: Trigger) -> Begin {
        self.baseline.map_or(Begin::Now(trigger), Begin::OnChange)
    }
}

impl TaskLife {
    pub fn is_leaving(self) -> bool {
        matches!(self, Self::Deleted | Self::Dropped)
    }
}

/// A parent that has no offer has only the children that are recorded.
pub async fn load(
    configured: &[Task],
    rules: &TaskRules,
    store: &Store,
    offers: &Offers,
) -> Result<Registry, StoreError> {
    let (registry, outdated) =
        read(configured, rules, store, store.deleted().await?, offers).await?;
    drop_outdated(store, outdated).await?;
    Ok(registry)
}

/// As `load`, but it writes nothing, and gives the edits that these tasks overrule. The configured
/// tasks that are named in `deleted` are left out.
pub(super) async fn read(
    configured: &[Task],
    rules: &TaskRules,
    store: &Store,
    deleted: BTreeSet<String>,
    offers: &Offers,
) -> Result<(Registry, Vec<Outdated>), StoreError> {
    store.check_task_names(configured).await?;
    let edits = Edits {
        created: store.created_tasks().await?,
        switches: store.switches().await?,
        baselines: store.baselines().await?,
        deleted,
    };
    let decode = |block: &_| rules.decode(block).map(|(task, _)| task);
    let definitions = store.definitions().await?;
    let Resolution { tasks, mut outdated, unfit } =
        resolve(configured, edits, &definitions, offers, decode)?;
    for (task_name, error) in unfit {
        tracing::error!(
            %task_name, %error,
            "a task that was created through the API does not fit the configuration; \
             it stays in the store, and does not run"
        );
    }
    let orphans = orphans::find(&tasks, definitions, rules, store).await?;
    let newly = orphans.iter().filter(|it| !it.definition.is_orphaned && !it.has_successor);
    outdated.extend(newly.map(|orphan| Outdated::Definition(orphan.task.name.clone())));
    Ok((Registry { tasks, orphans }, outdated))
}

pub(super) async fn drop_outdated(store: &Store, edits: Vec<Outdated>) -> Result<(), StoreError> {
    // An inspection writes nothing.
    if store.is_owned() || store.is_shared() {
        for edit in edits {
            match drop_edit(store, edit).await {
                // In a cluster, the task's owner drops it.
                Ok(()) | Err(StoreError::NotOwner(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

async fn drop_edit(store: &Store, edit: Outdated) -> Result<(), StoreError> {
    match edit {
        Outdated::Switch(name) => store.set_switch(&name, None).await,
        Outdated::Definition(name) => match store.definition(&name).await? {
            Some(it) => {
                store.set_definition(&name, &AppliedDefinition { is_orphaned: true, ..it }).await
            }
            None => Ok(()),
        },
        Outdated::Created(task_name) => {
            store.set_created(&task_name, None, None).await?;
            tracing::warn!(%task_name, "the configuration replaces the task that was created through the API");
            Ok(())
        }
    }
}
