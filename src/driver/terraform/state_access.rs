//! The ways in which the driver comes by a task's state, and puts a copy back in its place.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::PathBuf;

use async_trait::async_trait;
use futures_util::FutureExt;
use jiff::Timestamp;

use super::backend::{self, Probe, without_locks};
use super::root::Sidecar;
use super::session::{Push, RootLocation, Session};
use super::{Terraform, copies, environment, rescue, state};
use crate::config::Backend;
use crate::driver::{Driver, DriverError, Job, State, StateCopies, StateCopy};
use crate::files::{self, blocking};
use crate::task::Task;

impl Terraform {
    /// The state that an apply will start from, once it is in its place.
    pub(super) async fn settled_state(&self, job: &Job) -> Result<Option<State>, DriverError> {
        if let Some(seen) = self.peek_if_settled(&job.task).await {
            return Ok(seen);
        }
        self.wait_for_earlier_run(job).await?;
        if let Some(file) = self.local_state(&job.task) {
            copies::mend_local_state(&self.config, &job.task, &file)?;
        }
        self.prepare(job).await?;
        match self.peek_state(&job.task).await {
            Some(seen) => Ok(seen),
            None => self.in_task_dir(job, |session| session.pull_state().boxed()).await,
        }
    }

    pub(super) async fn state_as_left(&self, job: &Job) -> Result<Option<State>, DriverError> {
        match self.peek_state(&job.task).await {
            Some(seen) => Ok(seen),
            None => Session::new(self, job, RootLocation::Owned).pull_state().await,
        }
    }

    /// The state that `settled_state` would give. It changes nothing.
    pub(super) async fn visited_state(&self, job: &Job) -> Result<Option<State>, DriverError> {
        match rescue::unsaved_state(&job.task) {
            Some(unsaved) => Ok(Some(unsaved)),
            None => self.state_in_clear(job).await,
        }
    }

    /// The backend's state, or else the one that a run would move there. It changes nothing.
    pub(super) async fn state_in_clear(&self, job: &Job) -> Result<Option<State>, DriverError> {
        let (current, task) = (&self.config.backend, &*job.task);
        if task.root.is_some() {
            return match self.peek_state(task).await {
                Some(seen) if !seen.as_ref().is_some_and(State::is_encrypted) => Ok(seen),
                _ => self.root_state(job).await,
            };
        }
        let previous = backend::previous(current, task);
        for (backend, consul) in [(current, self.consul.as_ref())]
            .into_iter()
            .chain(previous.iter().map(|it| (it, None)))
        {
            let found = match state::peek(backend, consul, task).await {
                Some(seen) if !seen.as_ref().is_some_and(State::is_encrypted) => seen,
                _ => Probe::new(self, job, &without_locks(backend))?.state().await?,
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    pub(super) async fn all_state_names(&self, job: &Job) -> Result<BTreeSet<String>, DriverError> {
        let backend = &self.config.backend;
        let in_backend = match state::names(backend, self.consul.as_ref(), &job.task).await {
            Some(names) => names,
            None => Probe::new(self, job, &without_locks(backend))?.workspaces().await?,
        };
        Ok(self.names().into_iter().chain(in_backend).collect())
    }

    /// Where the task's state is; `None` for a root that `init` has yet to look at.
    pub(super) fn backend_of(&self, task: &Task) -> Option<Cow<'_, Backend>> {
        let Some(sidecar) = task.root.as_ref().map(|_| Sidecar::of(task)) else {
            return Some(Cow::Borrowed(&self.config.backend));
        };
        sidecar.knows_backend(task).then(|| Cow::Owned(sidecar.backend()))
    }

    fn local_state(&self, task: &Task) -> Option<PathBuf> {
        backend::local_state(&*self.backend_of(task)?, task)
    }

    /// As `peek_state`, unless a state has yet to be saved or moved in.
    async fn peek_if_settled(&self, task: &Task) -> Option<Option<State>> {
        let seen = self.peek_state(task).await.filter(|_| !rescue::is_due(task))?;
        (seen.is_some() || backend::previous(&self.config.backend, task).is_none()).then_some(seen)
    }
}

#[async_trait]
impl StateCopies for Terraform {
    fn names(&self) -> Vec<String> {
        let files = state::entries(&copies::directory(&self.config));
        files.iter().filter_map(|file| Some(copies::name_of(file)?.to_owned())).collect()
    }

    fn time(&self, task: &Task) -> Option<Timestamp> {
        copies::time(&copies::path(&self.config, task))
    }

    async fn read(&self, task: &Task) -> Option<StateCopy> {
        let path = copies::path(&self.config, task);
        blocking(move || copies::read(&path)).await
    }

    async fn write(&self, job: &Job, state: State) -> Result<(), DriverError> {
        // A state that is encrypted at rest must not lie here in clear, and OpenTofu would not push
        // an encrypted one. Only a local one can be put back as it is.
        let is_encrypted = state.is_encrypted() || environment::encrypts(job);
        if is_encrypted && self.local_state(&job.task).is_none() {
            return self.remove(&job.task);
        }
        let path = copies::path(&self.config, &job.task);
        Ok(blocking(move || copies::write(&path, &state.text)).await?)
    }

    fn set_aside(&self, task: &Task) -> Result<(), DriverError> {
        Ok(copies::set_aside(&copies::path(&self.config, task))?)
    }

    fn remove(&self, task: &Task) -> Result<(), DriverError> {
        Ok(files::remove_if_present(&copies::path(&self.config, task))?)
    }

    async fn restore(&self, job: &Job, found: Option<State>) -> Result<(), DriverError> {
        let copy = copies::path(&self.config, &job.task);
        if let Some(found) = found {
            copies::write(&copies::aside(&copy, "replaced"), &found.text)?;
        }
        self.prepare(job).await?;
        match self.local_state(&job.task) {
            Some(file) => {
                let text = std::fs::read(&copy).map_err(files::cannot("read", &copy))?;
                Ok(copies::put_back(&job.task, &file, &text)?)
            }
            None => {
                Session::new(self, job, RootLocation::Owned).push_state(&copy, Push::Forced).await
            }
        }
    }
}
