//! Brings a cluster's store back after Consul has lost its data. Every member writes back what it
//! knows, and then waits for the others to do the same before it runs anything.

use jiff::Timestamp;

use super::ClusterView;
use crate::config::{ClusterConfig, Config};
use crate::store::{MemberKnowledge, Store, StoreError};
use crate::task::TaskName;

/// For a running member, which has `tasks` and last saw the cluster as `view`.
pub(super) async fn recover(
    store: &Store,
    (cluster, config): (&ClusterConfig, &Config),
    tasks: Vec<TaskName>,
    view: &ClusterView,
) -> Result<(), StoreError> {
    let is_anothers = |task: Option<&TaskName>| {
        let owner = task.map_or(view.machines.as_ref(), |task| view.owners.get(task.as_str()));
        owner.is_some_and(|owner| *owner != view.me)
    };
    store
        .write_back(&MemberKnowledge { tasks, sets: set_names(config), is_anothers: &is_anothers })
        .await?;
    tokio::time::sleep(cluster.session_ttl).await;
    // The member that had the machines has the copies of their states, so it is to join first.
    if is_anothers(None) && !config.machine_sets.is_empty() {
        tokio::time::sleep(cluster.session_ttl / 2).await;
    }
    store.accept_recovery().await
}

/// For a process that has just opened the store, in case that is being written back.
pub async fn wait_for_recovery(
    store: &Store,
    cluster: &ClusterConfig,
    config: &Config,
) -> Result<(), StoreError> {
    let since = store.lost_at().map(|lost| Timestamp::now().duration_since(lost).unsigned_abs());
    let Some(left) = since.and_then(|since| cluster.session_ttl.checked_sub(since)) else {
        return Ok(());
    };
    tracing::warn!(
        "Consul has lost the cluster's store; waiting for running members to write it back"
    );
    let tasks = config.tasks.iter().map(|task| task.name.clone()).collect();
    store
        .write_back(&MemberKnowledge { tasks, sets: set_names(config), is_anothers: &|_| true })
        .await?;
    tokio::time::sleep(left).await;
    Ok(())
}

fn set_names(config: &Config) -> Vec<TaskName> {
    config.machine_sets.iter().map(|set| set.name.clone()).collect()
}
