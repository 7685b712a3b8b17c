//! Which tasks there are: those of the configuration, with what was changed through the API.
//!
//! The later word wins. A task stays enabled or disabled as the API left it until its `enabled` is
//! edited, and a task that is written into the configuration replaces a created one of its name.

use std::sync::Arc;

use super::scheduler::Begin;
use crate::config::TaskRules;
use crate::store::{Created, Store, StoreError};
use crate::task::{Digest, Links, Task, Trigger};

pub struct Member {
    /// Its `enabled` is what holds now.
    pub task: Arc<Task>,
    /// What its definition says.
    pub written_enabled: bool,
    /// For a task that still waits for its first trigger, the digest of its condition's data.
    pub baseline: Option<Digest>,
}

impl Member {
    pub fn begin(&self, trigger: Trigger) -> Begin {
        self.baseline.map_or(Begin::Now(trigger), Begin::OnChange)
    }
}

/// In the order of the configuration, then in that of creation.
pub async fn gather(
    configured: &[Task],
    rules: &TaskRules,
    store: &Store,
) -> Result<Vec<Member>, StoreError> {
    let (mut created, switches) = (store.created_tasks().await?, store.switches().await?);
    let baselines = store.baselines().await?;
    let mut tasks = Vec::new();
    let deleted = store.deleted().await?;
    for task in configured.iter().filter(|task| !deleted.contains(task.name.as_str())) {
        if created.remove(task.name.as_str()).is_some()
            && tidy(store, store.set_switch(&task.name, None)).await?
        {
            tracing::warn!(task_name = %task.name, "the configuration replaces the task that was created through the API");
            tidy(store, store.set_created(&task.name, None, None)).await?;
            tasks.push((task.clone(), None, None));
        } else {
            tasks.push((task.clone(), None, switches.get(task.name.as_str())));
        }
    }

    let mut created: Vec<(String, Created)> = created.into_iter().collect();
    created.sort_by_key(|(_, created)| created.time);
    for (task_name, Created { block, .. }) in created {
        let decoded = rules.decode(&block);
        let others = || tasks.iter().map(|(task, ..)| task);
        match decoded.and_then(|(task, _)| fit(task, others())) {
            Ok(task) => {
                tasks.push((task, baselines.get(&task_name).copied(), switches.get(&task_name)))
            }
            Err(error) => tracing::error!(
                %task_name, %error,
                "a task that was created through the API does not fit the configuration; \
                 it stays in the store, and does not run"
            ),
        }
    }

    let mut links = Links::of_each(tasks.iter().map(|(task, ..)| task));
    let mut members = Vec::new();
    for (mut task, baseline, switch) in tasks {
        task.links = links.remove(&task.name).unwrap_or_default();
        let written_enabled = task.enabled;
        match switch {
            Some(switch) if switch.written == written_enabled => task.enabled = switch.enabled,
            Some(_) => _ = tidy(store, store.set_switch(&task.name, None)).await?,
            None => {}
        }
        members.push(Member { task: Arc::new(task), written_enabled, baseline });
    }
    Ok(members)
}

/// Drops an edit that the configuration has overtaken, if that is for this process to do: in a
/// cluster it is for the task's owner.
async fn tidy(
    store: &Store,
    write: impl Future<Output = Result<(), StoreError>>,
) -> Result<bool, StoreError> {
    if !(store.is_owned() || store.is_shared()) {
        return Ok(false);
    }
    match write.await {
        Err(StoreError::NotOwner(_)) => Ok(false),
        result => result.map(|()| true),
    }
}

/// The task, if it has a directory of its own and all that it depends on is among the others.
pub(super) fn fit<'a>(task: Task, others: impl Iterator<Item = &'a Task>) -> Result<Task, String> {
    let others: Vec<&Task> = others.collect();
    if let Some(other) = others.iter().find(|other| other.working_dir == task.working_dir) {
        return Err(format!("task '{}' has the directory that this task needs", other.name));
    }
    match task.depends_on.iter().find(|name| others.iter().all(|other| other.name != **name)) {
        Some(name) => Err(format!("`depends_on` names '{name}', which does not exist")),
        None => Ok(task),
    }
}
