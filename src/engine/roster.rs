//! Which tasks there are: those of the configuration, with what was changed through the API.
//!
//! The later word wins. A task stays enabled or disabled as the API left it until its `enabled` is
//! edited, and a task that is written into the configuration replaces a created one of its name.

use std::sync::Arc;

use crate::config::TaskRules;
use crate::store::{Created, Store, StoreError};
use crate::task::{Digest, Task};

pub struct Member {
    /// Its `enabled` is what holds now.
    pub task: Arc<Task>,
    /// What its definition says.
    pub written_enabled: bool,
    /// For a task that was created through the API, the digest of its condition's data then.
    pub baseline: Option<Digest>,
}

/// In the order of the configuration, then in that of creation.
pub async fn gather(
    configured: &[Task],
    rules: &TaskRules,
    store: &Store,
) -> Result<Vec<Member>, StoreError> {
    let (mut created, switches) = (store.created_tasks().await?, store.switches().await?);
    let mut tasks = Vec::new();
    for task in configured {
        if created.remove(task.name.as_str()).is_some() && store.is_owned() {
            tracing::warn!(task_name = %task.name, "the configuration replaces the task that was created through the API");
            store.set_switch(&task.name, None).await?;
            store.set_created(&task.name, None).await?;
            tasks.push((task.clone(), None, None));
        } else {
            tasks.push((task.clone(), None, switches.get(task.name.as_str())));
        }
    }

    let mut created: Vec<(String, Created)> = created.into_iter().collect();
    created.sort_by_key(|(_, created)| created.time);
    for (task_name, Created { block, baseline, .. }) in created {
        let decoded = rules.decode(&block).map_err(|error| format!("{error:#}"));
        match decoded.and_then(|(task, _)| own_directory(task, configured.iter())) {
            Ok(task) => tasks.push((task, Some(baseline), switches.get(&task_name))),
            Err(error) => tracing::error!(
                %task_name, %error,
                "a task that was created through the API does not fit the configuration; \
                 it stays in the store, and does not run"
            ),
        }
    }

    let mut members = Vec::new();
    for (mut task, baseline, switch) in tasks {
        let written_enabled = task.enabled;
        match switch {
            Some(switch) if switch.written == written_enabled => task.enabled = switch.enabled,
            Some(_) if store.is_owned() => store.set_switch(&task.name, None).await?,
            _ => {}
        }
        members.push(Member { task: Arc::new(task), written_enabled, baseline });
    }
    Ok(members)
}

/// The task, unless one of the others has its directory.
pub(super) fn own_directory<'a>(
    task: Task,
    mut others: impl Iterator<Item = &'a Task>,
) -> Result<Task, String> {
    match others.find(|other| other.working_dir == task.working_dir) {
        Some(other) => Err(format!("task '{}' has the directory that this task needs", other.name)),
        None => Ok(task),
    }
}
