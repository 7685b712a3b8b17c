//! Looks at states that no record leads to, for a renamed task, the machines of a set or the
//! children of a task whose store was lost.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{RunError, RunRequest, Runner};
use crate::driver::{Job, State, StateAccess};
use crate::engine::registry::SurveyedParent;
use crate::secrets::mask;
use crate::task::{Generated, Inputs, Outputs, StateSummary, Task, TaskName, as_slice};

impl Runner {
    /// Finds the parent's children that have a state, and are not `offered`. Their services went while
    /// the store was lost, and nothing else would ever take their instances out. It looks only if the
    /// store knows of no child, and a failure keeps no other child from running.
    pub async fn survey_parent(
        &self,
        parent: &Task,
        offered: &BTreeSet<String>,
        cancel: &CancellationToken,
    ) -> SurveyedParent {
        let names =
            Vec::from_iter(parent.moved_from.iter().chain([parent.state_name(), &parent.name]));
        let is_own = |it: &Generated| {
            names.contains(&&it.parent) && Some(&it.by) == parent.for_each.as_ref()
        };
        let sample = Arc::new(parent.children([&"any".to_owned()]).remove(0));
        let request = RunRequest::new(sample, Inputs::default(), cancel);
        let survey = async {
            let (definitions, mut found) =
                (self.store.definitions().await?, SurveyedParent::default());
            if definitions.values().filter_map(|it| it.signature.generated.as_ref()).any(is_own) {
                return Ok(found);
            }
            let job = self.render(&request, None).await?.job;
            if job.root.signature.is_none() {
                return Ok(found);
            }
            let known = BTreeSet::from_iter(
                parent.children(offered).iter().map(|it| it.state_name().to_string()),
            );
            for name in self.driver.state_names(&job, parent.state_name().as_str()).await? {
                let is_other = !known.contains(&name) && as_slice(&name).is_none();
                let Some(name) = name.parse().ok().filter(|_| is_other) else { continue };
                let state = self.state_named(&job, &name).await?;
                let has_resources =
                    state.as_ref().is_some_and(|it| it.summary.may_have_resources());
                found.has_own_state |= has_resources && name == *parent.state_name();
                found.forgotten.extend(
                    state
                        .and_then(|it| it.summary.signature?.generated)
                        .filter(is_own)
                        .map(|it| it.key),
                );
            }
            Ok(found)
        };
        request.within_timeout(survey).await.unwrap_or_else(|error| {
            let error = mask(&error.to_string()).into_owned();
            tracing::warn!(task_name = %parent.name, error, "cannot look for children that the store does not know");
            SurveyedParent::default()
        })
    }

    /// The states beside the job's that belong to no task that is configured or on record.
    pub(super) async fn unclaimed_states(&self, job: &Job) -> Vec<(TaskName, StateSummary)> {
        // To a child, the states of all the other children would be thousands to read.
        let is_configured = |name: &str| {
            self.config.tasks.iter().any(|task| {
                let has_children = job.task.generated.is_some() && task.for_each.is_some();
                name.strip_prefix(task.state_name().as_str())
                    .is_some_and(|rest| rest.is_empty() || has_children && rest.starts_with('-'))
            })
        };
        let survey = async {
            let mut found = Vec::new();
            if job.root.signature.is_none() {
                return Ok(found);
            }
            let definitions = self.store.definitions().await?;
            let recorded =
                BTreeSet::from_iter(definitions.values().map(|it| it.state_name.as_str()));
            let mut names = self.driver.state_names(job, "").await?;
            names.retain(|name| {
                let owner = as_slice(name).map_or(&**name, |(owner, _)| owner);
                owner != job.task.state_name().as_str()
                    && !recorded.contains(owner)
                    && !is_configured(owner)
            });
            for name in names.iter().filter_map(|name| name.parse().ok()) {
                let state = self.state_named(job, &name).await?;
                found.extend(state.map(|it| (name, it.summary)));
            }
            Ok(found)
        };
        survey.await.unwrap_or_else(|error: RunError| {
            let error = mask(&error.to_string()).into_owned();
            tracing::warn!(task_name = %job.task.name, error, "cannot look for the state that `moved_from` means");
            Vec::new()
        })
    }

    async fn state_named(&self, job: &Job, name: &TaskName) -> Result<Option<State>, RunError> {
        let mut task = Task::clone(&job.task);
        task.take_state_of(name);
        task.working_dir.set_file_name(name.as_str());
        let job = Job { task: Arc::new(task), ..job.clone() };
        Ok(self.driver.read_state(&job, StateAccess::Visit).await?)
    }

    /// The names that start with `prefix` of the states that are kept where the request's would be.
    pub async fn state_names(
        &self,
        request: &RunRequest,
        prefix: &str,
    ) -> Result<Vec<String>, RunError> {
        let list =
            async { Ok(self.driver.state_names(&self.prepare(request).await?.job, prefix).await?) };
        request.within_timeout(list).await
    }

    /// The request's state, or else this machine's copy of it, with the outputs that it exports.
    /// It changes nothing.
    pub async fn last_state(
        &self,
        request: &RunRequest,
    ) -> Result<Option<(State, Option<Outputs>)>, RunError> {
        let read = async {
            let job = self.prepare(request).await?.job;
            let state = match (
                self.driver.read_state(&job, StateAccess::Visit).await?,
                self.driver.copies(),
            ) {
                (None, Some(copies)) => copies.read(&job.task).await.map(|copy| copy.state),
                (state, _) => state,
            };
            let Some(state) = state else { return Ok(None) };
            let outputs = match state.outputs() {
                Ok(outputs) => outputs,
                Err(_) => self.driver.last_outputs(&job).await?,
            };
            Ok(Some((state, outputs)))
        };
        request.within_timeout(read).await
    }
}
