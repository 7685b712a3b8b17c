//! One task's watches on the catalogs, seen together.

use futures_util::future::{select_all, try_join_all};

use crate::builtin;
use crate::catalog::{CatalogError, Catalogs, Watch};
use crate::config::DriverConfig;
use crate::task::{
    Answer, Inputs, LastApply, Role, Skipped, Stale, StringMap, Task, TaskName, Variable,
};

#[derive(Clone)]
pub struct Feeds(Vec<Subscription>);

#[derive(Clone)]
struct Subscription {
    catalog: String,
    variable: Variable,
    role: Role,
    user_meta: StringMap,
    key_suffix: String,
    ignore_changes: Vec<String>,
    watch: Watch,
}

impl Feeds {
    pub fn open(task: &Task, catalogs: &Catalogs, driver: &DriverConfig) -> Self {
        let options = task.arguments.get("server_options").or(task.variables.get("server_options"));
        // Names that resolve here say nothing about the machine of a remote run.
        let with_hosts = matches!(driver, DriverConfig::Terraform(_))
            && builtin::needs_resolvable_hosts(&task.module, options.and_then(|it| it.as_str()));
        let subscriptions = task.inputs.iter().flat_map(|input| {
            input.feeds.iter().map(|feed| Subscription {
                catalog: feed.query.catalog.clone(),
                variable: input.variable,
                role: input.role,
                user_meta: feed.user_meta.clone(),
                key_suffix: feed.key_suffix.clone(),
                ignore_changes: input.ignore_changes.clone(),
                watch: match with_hosts && input.variable == Variable::Services {
                    true => catalogs.watch_with_hosts(&feed.query),
                    false => catalogs.watch(&feed.query),
                },
            })
        });
        Self(subscriptions.collect())
    }

    /// `None` until each watch has answered once. `last` is called only if an entry is odd.
    pub fn inputs(&self, last: impl FnOnce() -> LastApply) -> Option<Inputs> {
        let answer = |one: &Subscription| {
            Some(Answer {
                variable: one.variable,
                role: one.role,
                user_meta: one.user_meta.clone(),
                key_suffix: one.key_suffix.clone(),
                ignore_changes: one.ignore_changes.clone(),
                snapshot: one.watch.current().snapshot?,
            })
        };
        Some(Inputs::screened(self.0.iter().map(answer).collect::<Option<_>>()?, last))
    }

    /// Of the watch that has been stale the longest.
    pub fn stale(&self) -> Option<Stale> {
        self.0.iter().filter_map(|one| one.watch.current().stale).min_by_key(|stale| stale.since)
    }

    pub fn stale_in(&self, catalog: &str) -> impl Iterator<Item = Stale> {
        self.0
            .iter()
            .filter(move |one| one.catalog == catalog)
            .filter_map(|one| one.watch.current().stale)
    }

    /// Waits for news from any watch. Safe to cancel.
    pub async fn changed(&mut self) {
        if self.0.is_empty() {
            std::future::pending::<()>().await;
        }
        select_all(self.0.iter_mut().map(|one| Box::pin(one.watch.changed()))).await;
    }

    /// Returns once `inputs` is at least as new as the catalogs were at the call.
    pub async fn refresh(&self) -> Result<(), CatalogError> {
        try_join_all(self.0.iter().map(|one| one.watch.refresh())).await.map(drop)
    }
}

/// Warns of each entry that `inputs` skip, unless it is among those that were `logged` before.
pub fn log_skipped(task_name: &TaskName, inputs: &Inputs, logged: &[Skipped]) {
    // Both lists are sorted, and can be long.
    let is_new =
        |entry: &&Skipped| logged.binary_search_by_key(&entry.fault(), Skipped::fault).is_err();
    for Skipped { service, namespace, key, field, reason, kept, .. } in
        inputs.skipped().iter().filter(is_new)
    {
        let [service, namespace, key] =
            [service, namespace, key].map(|text| Some(text).filter(|text| !text.is_empty()));
        tracing::warn!(%task_name, service, namespace, key, field, reason, kept, "entry skipped");
    }
}
