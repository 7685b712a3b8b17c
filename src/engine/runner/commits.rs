//! Holds a module in Git to one commit, so that a run applies the code that an inspection showed.
//!
//! A task stays at the commit of its last apply, which the store has. Only a reload, or a command
//! that reads the configuration for one pass, asks what its branch or tag stands for now.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::{RunError, RunRequest, Runner};
use crate::driver::follows_a_ref;
use crate::secrets::mask;
use crate::sensitive::redact_urls;
use crate::store::TaskRecord;
use crate::task::{Inputs, Purpose, Task};

/// How long a reload waits for one repository.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(120);

/// What this process has found each source to stand for. Clones share their contents.
#[derive(Clone, Default)]
pub struct Commits(Arc<Mutex<HashMap<String, FoundCommit>>>);

pub struct FoundCommit {
    commit: String,
    /// What tasks were at when it was found, and are to leave. A task at any other commit got there
    /// later, through another member of the cluster. `None` stands for a download of unknown commit.
    replaces: HashSet<Option<String>>,
}

impl Commits {
    /// Takes up what `newer_commits` has found.
    pub fn adopt(&self, found: Vec<(String, FoundCommit)>) {
        let mut all = self.lock();
        for (source, mut found) in found {
            if let Some(FoundCommit { commit, replaces }) = all.remove(&source) {
                found.replaces.extend(replaces.into_iter().chain([Some(commit)]));
            }
            all.insert(source, found);
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, FoundCommit>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Runner {
    /// The commit for this run. `None` leaves the source as it is written.
    pub(super) async fn commit(
        &self,
        request: &RunRequest,
        record: &TaskRecord,
    ) -> Result<Option<String>, RunError> {
        if let Some(pinned) = &request.task.pinned_module {
            return Ok(pinned.commit.clone());
        }
        let (task, recorded) = (&request.task, recorded_commit(&request.task, record));
        // CTS records no commit, and its download stays in use.
        let has_own = recorded.is_some() || self.driver.has_download(task);
        if let Some(found) = self.commits.lock().get(&task.module)
            && (!has_own || found.replaces.contains(&recorded))
        {
            return Ok(Some(found.commit.clone()));
        }
        if has_own {
            return Ok(recorded);
        }
        let Some(commit) = self.newest_commit(request).await? else { return Ok(None) };
        let found = FoundCommit { commit, replaces: HashSet::new() };
        Ok(Some(self.commits.lock().entry(task.module.clone()).or_insert(found).commit.clone()))
    }

    /// Asks once for each source. One that cannot be fetched stays where it is.
    pub async fn newer_commits(
        &self,
        tasks: Vec<Arc<Task>>,
        cancel: &CancellationToken,
    ) -> Vec<(String, FoundCommit)> {
        let mut by_source = BTreeMap::<String, Vec<Arc<Task>>>::new();
        for task in tasks.into_iter().filter(|task| is_held_to_a_commit(task)) {
            by_source.entry(task.module.clone()).or_default().push(task);
        }
        let look_up = |(source, tasks): (String, Vec<Arc<Task>>)| async move {
            let found = self.newer_commit(&tasks, cancel).await.inspect_err(|error| {
                let (task_name, error) = (&tasks[0].name, mask(&error.to_string()).into_owned());
                tracing::warn!(%task_name, error, "cannot look for a newer commit of the module");
            });
            Some((source, found.ok()??))
        };
        let lookups =
            stream::iter(by_source).map(look_up).buffer_unordered(self.config.max_parallel_tasks);
        lookups.filter_map(std::future::ready).collect().await
    }

    async fn newer_commit(
        &self,
        tasks: &[Arc<Task>],
        cancel: &CancellationToken,
    ) -> Result<Option<FoundCommit>, RunError> {
        let mut task = Task::clone(&tasks[0]);
        task.timeout = task.timeout.min(REFRESH_TIMEOUT);
        let request = RunRequest::new(Arc::new(task), Inputs::default(), cancel);
        let Some(commit) = request.within_timeout(self.newest_commit(&request)).await? else {
            return Ok(None);
        };
        let mut replaces = HashSet::new();
        for task in tasks {
            replaces.insert(recorded_commit(task, &self.store.record(&task.name).await?));
        }
        Ok(Some(FoundCommit { commit, replaces }))
    }

    async fn newest_commit(&self, request: &RunRequest) -> Result<Option<String>, RunError> {
        Ok(self.driver.newest_commit(&self.render(request, None).await?.job).await?)
    }
}

/// A machine is made once, from what its source is then.
pub(super) fn is_held_to_a_commit(task: &Task) -> bool {
    task.purpose == Purpose::Catalog && follows_a_ref(&task.module)
}

fn recorded_commit(task: &Task, record: &TaskRecord) -> Option<String> {
    let module = &record.definition.as_ref()?.signature.module;
    module.commit.clone().filter(|_| module.source == redact_urls(&task.module))
}
