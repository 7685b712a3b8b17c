//! A task's input pipeline: from its watches on the catalogs and other tasks' outputs to one
//! immutable `Inputs`. Every mode gets its inputs here, and the stages themselves are pure.

mod precedent;
mod vetting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{select_all, try_join_all};
use jiff::Timestamp;

pub use self::precedent::Precedent;
use self::vetting::{Vetting, VettingState};
use super::registry::OfferedKeys;
use crate::builtin;
use crate::catalog::{CatalogError, Catalogs, Observation, Watch};
use crate::config::DriverConfig;
use crate::store::Store;
use crate::task::{
    Answer, AppliedEntries, Digest, Freeze, Guard, Inputs, Outputs, Query, RemovalPolicy,
    RemovalRecord, RemovalStage, Retention, Role, Skipped, Snapshot, Stale, StringMap, Task,
    TaskName, Variable, WaitingChanges, Watches,
};

const VET_AGAIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Pipeline {
    task_name: TaskName,
    predecessor: Option<TaskName>,
    subscriptions: Vec<Subscription>,
    /// The tasks whose outputs it takes.
    sources: Vec<TaskName>,
    policy: RemovalPolicy,
    guard: Guard,
    watches: Arc<Watches>,
    /// A short digest of where its catalogs are.
    locations: Option<u32>,
    catalogs: Catalogs,
    vetting: Arc<Vetting>,
    freeze: Option<Arc<Freeze>>,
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
    query: Arc<Query>,
    variable: Variable,
    role: Role,
    user_meta: StringMap,
    key_suffix: String,
    ignore_changes: Vec<String>,
    watch: Watch,
    /// The key of the part that a child takes of the answer.
    part: Option<String>,
    /// What `changed` last woke for, if it takes a part.
    seen: Observation,
}

impl Subscription {
    fn current(&self) -> Observation {
        let Observation { snapshot, stale } = self.watch.current();
        let own = |whole: Arc<Snapshot>| match self.part.as_ref().zip(whole.parts()) {
            Some((key, parts)) => parts.get(key).clone(),
            None => whole,
        };
        Observation { snapshot: snapshot.map(own), stale }
    }

    /// A child sleeps through the changes of its siblings. Safe to cancel.
    async fn changed(&mut self) {
        loop {
            self.watch.changed().await;
            if self.part.is_none() {
                return;
            }
            let (now, place) =
                (self.current(), |it: &Observation| it.snapshot.as_ref().map(Arc::as_ptr));
            if place(&now) != place(&self.seen) || now.stale != self.seen.stale {
                return self.seen = now;
            }
        }
    }
}

impl Pipeline {
    pub fn open(task: &Task, catalogs: &Catalogs, driver: &DriverConfig) -> Self {
        let options = task.arguments.get("server_options").or(task.variables.get("server_options"));
        // Names that resolve here say nothing about the machine of a remote run.
        let with_hosts = matches!(driver, DriverConfig::Terraform(_))
            && builtin::needs_resolvable_hosts(&task.module, options.and_then(|it| it.as_str()));
        let subscriptions = task.inputs.iter().flat_map(|input| {
            input.feeds.iter().map(|feed| Subscription {
                query: Arc::new(feed.query.clone()),
                variable: input.variable,
                role: input.role,
                user_meta: feed.user_meta.clone(),
                key_suffix: feed.key_suffix.clone(),
                ignore_changes: input.ignore_changes.clone(),
                watch: match with_hosts && input.variable == Variable::Services {
                    true => catalogs.watch_with_hosts(&feed.query),
                    false => catalogs.watch(&feed.query),
                },
                part: feed
                    .query
                    .view
                    .for_each
                    .as_ref()
                    .and(task.generated.as_ref())
                    .map(|it| it.key.clone()),
                seen: Observation::default(),
            })
        });
        let feeds = task.inputs.iter().flat_map(|input| &input.feeds);
        let locations: Option<BTreeSet<_>> =
            feeds.map(|feed| catalogs.location(&feed.query)).collect();
        Self {
            task_name: task.name.clone(),
            predecessor: None,
            locations: locations.map(|it| Digest::of(&it).short()),
            subscriptions: subscriptions.collect(),
            sources: task.output_sources().to_vec(),
            policy: task.removal,
            guard: task.guard,
            watches: Arc::new(Watches::of(task)),
            catalogs: catalogs.clone(),
            vetting: Arc::default(),
            freeze: None,
        }
    }

    /// For a task whose last apply the store may have under another name.
    pub fn with_predecessor(self, name: Option<&TaskName>) -> Self {
        Self { predecessor: name.cloned(), ..self }
    }

    /// Takes the place of a task's `earlier` pipeline.
    pub fn succeeding(self, earlier: &Self) -> Self {
        let vetting = if self.policy.protect { earlier.vetting.clone() } else { self.vetting };
        Self { vetting, ..self }
    }

    pub fn set_freeze(&mut self, freeze: Option<&Freeze>) {
        self.freeze = freeze.cloned().map(Arc::new);
    }

    /// Assembles the inputs from the watches' newest answers, and brings `record` up to date.
    pub fn inputs(
        &self,
        precedent: &Precedent,
        record: &mut RemovalRecord,
        outputs: impl Fn(&TaskName) -> Option<Arc<Outputs>>,
    ) -> Result<Inputs, MissingInput> {
        if matches!(*self.vetting.state.borrow(), VettingState::Due(_)) {
            return Err(MissingInput::Answer);
        }
        let (inputs, hidden) = (self.screened(precedent)?, self.hidden());
        let of_source = |source: &TaskName| match outputs(source) {
            Some(outputs) => Ok((source.clone(), outputs)),
            None => Err(MissingInput::Outputs(source.clone())),
        };
        let outputs = self.sources.iter().map(of_source).collect::<Result<_, _>>()?;
        let applied = self.freeze.as_ref().map(|_| precedent.completed().entries(&inputs));
        let limit = applied.filter(|it| {
            it.is_known() && self.freeze.as_deref().is_some_and(Freeze::allows_removals)
        });
        let stage = RemovalStage {
            policy: self.policy,
            guard: self.guard,
            watches: &self.watches,
            locations: self.locations,
            applied: precedent.entries(&inputs),
            hidden: hidden.as_ref().map(|(entries, _)| &**entries),
            ignores_edits: limit.is_some(),
            now: Timestamp::now(),
        };
        record.note_presence(self.is_gone(), stage.now);
        let Some(limit) = limit.map(AppliedEntries::inputs) else {
            let inputs = stage.apply(inputs, record).with_outputs(outputs);
            let waiting = applied.map(|it| WaitingChanges::between(it.inputs(), &inputs));
            return Ok(waiting.into_iter().fold(inputs, Inputs::with_frozen));
        };
        let limited = inputs.as_applied_but_for_removals(limit);
        let mut waiting = WaitingChanges::between(&limited, &inputs);
        waiting.with_removals = Some(WaitingChanges::between(limit, &inputs).diff);
        let outputs = if limit.outputs().is_empty() { outputs } else { limit.outputs().clone() };
        Ok(stage.apply(limited, record).with_outputs(outputs).with_frozen(waiting))
    }

    /// For a parent, once its catalogs have answered: the keys that they have instances for.
    pub fn offered(&self) -> Option<OfferedKeys> {
        let mut offered = None;
        for one in self.subscriptions.iter().filter(|one| one.part.is_none()) {
            let Some(by) = &one.query.view.for_each else { continue };
            let all = offered.get_or_insert_with(|| OfferedKeys {
                by: by.clone(),
                keys: BTreeSet::new(),
                has_own_state: false,
            });
            all.keys.extend(one.watch.current().snapshot?.parts()?.keys().cloned());
        }
        offered
    }

    /// Whether it is a child's, and its catalogs are known to have no instance for it.
    pub fn is_gone(&self) -> bool {
        let mut parts =
            self.subscriptions.iter().filter_map(|one| Some((one, one.part.as_ref()?))).peekable();
        parts.peek().is_some()
            && parts.all(|(one, key)| {
                one.watch
                    .current()
                    .snapshot
                    .is_some_and(|it| it.parts().is_some_and(|it| it.lacks(key)))
            })
    }

    fn screened(&self, precedent: &Precedent) -> Result<Inputs, MissingInput> {
        let answer = |one: &Subscription| {
            Some(Answer {
                variable: one.variable,
                role: one.role,
                user_meta: one.user_meta.clone(),
                key_suffix: one.key_suffix.clone(),
                ignore_changes: one.ignore_changes.clone(),
                view: one.query.view.clone(),
                snapshot: one.current().snapshot?,
            })
        };
        let answers: Option<_> = self.subscriptions.iter().map(answer).collect();
        Ok(Inputs::screened(answers.ok_or(MissingInput::Answer)?, || precedent.last_apply()))
    }

    /// As `inputs`, for a mode that keeps nothing in memory. It also gives the task's record, for a
    /// mode that applies to store. `unstored` gives the outputs of a task if the store has none.
    pub async fn inputs_from_store(
        &self,
        store: &Store,
        unstored: impl AsyncFn(&TaskName) -> Result<Option<Outputs>, String>,
    ) -> Result<(Inputs, RemovalRecord), String> {
        let mut outputs = BTreeMap::new();
        for source in &self.sources {
            let applied = store.applied(source).await.map_err(|error| error.to_string())?;
            let found = match applied.and_then(|applied| applied.outputs) {
                Some(stored) => Some(stored),
                None => unstored(source).await?.map(Arc::new),
            };
            outputs.extend(found.map(|found| (source.clone(), found)));
        }
        self.inputs_with_outputs(store, outputs).await
    }

    /// As `inputs_from_store`, for a caller that has other tasks' outputs.
    pub async fn inputs_with_outputs(
        &self,
        store: &Store,
        outputs: BTreeMap<TaskName, Arc<Outputs>>,
    ) -> Result<(Inputs, RemovalRecord), String> {
        let name = &self.task_name;
        let stored = async {
            Precedent::read(store, name, self.predecessor.as_ref(), &store.record(name).await?)
                .await
        };
        let (precedent, record) = stored.await.map_err(|error| error.to_string())?;
        self.expect(&precedent);
        self.vet().await;
        let mut record = record.unwrap_or_default();
        let inputs = self.inputs(&precedent, &mut record, |source| outputs.get(source).cloned());
        let inputs = inputs.map_err(|missing| missing.to_string())?;
        log_skipped(name, &inputs, &[]);
        log_left_out(name, &inputs, None);
        inputs.findings().retention.iter().for_each(|it| log_retention(name, it));
        Ok((inputs, record))
    }

    /// The staleness of whichever watch has been stale the longest.
    pub fn stale(&self) -> Option<Stale> {
        let watches = self.subscriptions.iter().filter_map(|one| one.watch.current().stale);
        watches.chain(self.unconfirmed()).min_by_key(|stale| stale.since)
    }

    /// Why some of what the task last applied may be hidden, and not gone.
    pub fn unconfirmed(&self) -> Option<Stale> {
        self.hidden().map(|(entries, since)| Stale { since, reason: entries.reason.clone() })
    }

    pub fn stale_in(&self, catalog: &str) -> impl Iterator<Item = Stale> {
        self.subscriptions
            .iter()
            .filter(move |one| one.query.catalog == catalog)
            .filter_map(|one| one.watch.current().stale)
    }

    /// Waits until `inputs` may have changed.
    pub async fn changed(&mut self) {
        if self.subscriptions.is_empty() {
            std::future::pending::<()>().await;
        }
        let mut vetting = self.vetting.state.subscribe();
        // No watch wakes for a permission that has come back.
        let look_again = async {
            _ = vetting.wait_for(|state| !matches!(state, VettingState::Done)).await;
            tokio::time::sleep(VET_AGAIN).await;
        };
        let watches = self.subscriptions.iter_mut().map(|one| Box::pin(one.changed()));
        tokio::select! {
            biased;
            _ = select_all(watches) => {}
            () = look_again => {}
        }
        self.vet().await;
    }

    /// Returns once `inputs` is at least as new as the catalogs were at the call.
    pub async fn refresh(&self) -> Result<(), CatalogError> {
        try_join_all(self.subscriptions.iter().map(|one| one.watch.refresh())).await?;
        self.vet().await;
        Ok(())
    }
}

pub fn log_retention(task_name: &TaskName, Retention { id, keys, until, reason, .. }: &Retention) {
    let until = until.map(|time| format!("{time:.0}"));
    tracing::warn!(%task_name, id, count = keys.len(), until, reason, "instances retained");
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
