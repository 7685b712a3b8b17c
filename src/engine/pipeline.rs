//! A task's input pipeline: from its watches on the catalogs and other tasks' outputs to one
//! immutable `Inputs`. Every mode gets its inputs here, and the stages themselves are pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{select_all, try_join_all};

use crate::builtin;
use crate::catalog::{CatalogError, Catalogs, Watch};
use crate::config::DriverConfig;
use crate::store::Store;
use crate::task::{
    Answer, Inputs, LastApply, Outputs, Role, Skipped, Stale, StringMap, Task, TaskName, Variable,
};

#[derive(Clone)]
pub struct Pipeline {
    task_name: TaskName,
    subscriptions: Vec<Subscription>,
    /// The tasks whose outputs it takes.
    sources: Vec<TaskName>,
}

#[derive(Debug, thiserror::Error)]
pub enum MissingInput {
    #[error("the catalog gave no answer")]
    Answer,
    #[error("the outputs of task '{0}' are not known; run it first")]
    Outputs(TaskName),
}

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

impl Pipeline {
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
        let (task_name, sources) = (task.name.clone(), task.output_sources().to_vec());
        Self { task_name, subscriptions: subscriptions.collect(), sources }
    }

    /// Assembles the inputs from the watches' newest answers. `last` is called only if an entry is odd.
    pub fn inputs(
        &self,
        last: impl FnOnce() -> LastApply,
        outputs: impl Fn(&TaskName) -> Option<Arc<Outputs>>,
    ) -> Result<Inputs, MissingInput> {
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
        let answers: Option<_> = self.subscriptions.iter().map(answer).collect();
        let answers = answers.ok_or(MissingInput::Answer)?;
        let of_source = |source: &TaskName| match outputs(source) {
            Some(outputs) => Ok((source.clone(), outputs)),
            None => Err(MissingInput::Outputs(source.clone())),
        };
        let outputs = self.sources.iter().map(of_source).collect::<Result<_, _>>()?;
        Ok(Inputs::screened(answers, last).with_outputs(outputs))
    }

    /// As `inputs`, for a mode that keeps nothing in memory. `unstored` gives the outputs of a task
    /// if the store has none.
    pub async fn inputs_from_store(
        &self,
        store: &Store,
        unstored: impl AsyncFn(&TaskName) -> Result<Option<Outputs>, String>,
    ) -> Result<Inputs, String> {
        let mut outputs = BTreeMap::new();
        for source in &self.sources {
            let applied = store.applied(source).await.map_err(|error| error.to_string())?;
            let found = match applied.and_then(|applied| applied.outputs) {
                Some(stored) => Some(stored),
                None => unstored(source).await?.map(Arc::new),
            };
            outputs.extend(found.map(|found| (source, found)));
        }
        let name = &self.task_name;
        let last = async { store.last_apply(name, &store.revisions(name).await?).await };
        let last = last.await.map_err(|error| error.to_string())?;
        let inputs = self.inputs(|| last.unpack(), |source| outputs.get(source).cloned());
        let inputs = inputs.map_err(|missing| missing.to_string())?;
        log_skipped(&self.task_name, &inputs, &[]);
        log_left_out(&self.task_name, &inputs, None);
        Ok(inputs)
    }

    /// The staleness of whichever watch has been stale the longest.
    pub fn stale(&self) -> Option<Stale> {
        self.subscriptions
            .iter()
            .filter_map(|one| one.watch.current().stale)
            .min_by_key(|stale| stale.since)
    }

    pub fn stale_in(&self, catalog: &str) -> impl Iterator<Item = Stale> {
        self.subscriptions
            .iter()
            .filter(move |one| one.catalog == catalog)
            .filter_map(|one| one.watch.current().stale)
    }

    /// Waits for news from any watch. Safe to cancel.
    pub async fn changed(&mut self) {
        if self.subscriptions.is_empty() {
            std::future::pending::<()>().await;
        }
        select_all(self.subscriptions.iter_mut().map(|one| Box::pin(one.watch.changed()))).await;
    }

    /// Returns once `inputs` is at least as new as the catalogs were at the call.
    pub async fn refresh(&self) -> Result<(), CatalogError> {
        try_join_all(self.subscriptions.iter().map(|one| one.watch.refresh())).await.map(drop)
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

/// Logs each instance that `inputs` leave out, unless those `before` did for the same reason.
pub fn log_left_out(task_name: &TaskName, inputs: &Inputs, before: Option<&Inputs>) {
    if !tracing::enabled!(tracing::Level::DEBUG) {
        return;
    }
    let logged = BTreeMap::from_iter(before.into_iter().flat_map(Inputs::left_out));
    for (key, one) in inputs.left_out() {
        if logged.get(&key).is_none_or(|logged| logged.reason != one.reason) {
            let (service, address) = (&one.instance.name, &one.instance.address);
            let reason = one.reason.to_string();
            tracing::debug!(%task_name, service, key, address, reason, "instance left out");
        }
    }
}
