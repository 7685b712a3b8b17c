//! Runs a root module that a team already has, in its own directory.
//!
//! Relative paths, `path.cwd` and a local state are then what they are for a person who runs
//! Terraform there. All that Terraform would write beside them goes into a *sidecar* directory.

mod checks;
mod init;
mod inputs;
mod overrides;

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub use self::inputs::evaluate;
use super::session::{RootLocation, Session};
use super::{DATA_DIR, INITIALISED, OWN_DIR, Terraform, backend, modules, output, scratch};
use crate::config::Backend;
use crate::driver::source::Declarations;
use crate::driver::{DriverError, Job, State};
use crate::files::{self, FileError};
use crate::render::{ROOT_INPUTS, ROOT_VALUES};
use crate::task::{Digest, Plan, Task};

/// The task's own sidecar, in `OWN_DIR`.
const DIRECTORY: &str = "root";
/// The file with the digest of the backend that `init` last ran for.
const BACKEND_MARKER: &str = "backend";
/// The file with the digest of the backend that people had last run `init` for by then.
const THEIR_BACKEND_MARKER: &str = "their-backend";

/// It has a `.terraform`, a lock file and the variable files, in place of the root's directory.
#[derive(Clone)]
pub struct Sidecar {
    pub dir: PathBuf,
    /// What `init` is told of the backend.
    pub init_args: Vec<String>,
}

impl Sidecar {
    pub fn of(task: &Task) -> Self {
        Self::at(task.working_dir.join(OWN_DIR).join(DIRECTORY))
    }

    fn at(dir: PathBuf) -> Self {
        Self { dir, init_args: Vec::new() }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join(DATA_DIR)
    }

    /// The CLI configuration for a command that starts providers, if it needs one.
    pub fn cli_config(&self) -> Option<PathBuf> {
        Some(self.dir.join(overrides::FILE)).filter(|file| file.exists())
    }

    pub fn variable_files(&self) -> impl Iterator<Item = PathBuf> {
        [ROOT_VALUES, ROOT_INPUTS]
            .map(|name| self.dir.join(name))
            .into_iter()
            .filter(|it| it.exists())
    }

    /// The backend as the last `init` found it.
    pub fn backend(&self) -> Backend {
        backend::noted(&self.dir).unwrap_or_else(backend::local)
    }

    /// Whether `backend` is still the root's.
    pub fn knows_backend(&self, task: &Task) -> bool {
        let has = |marker, digest: String| files::holds(&self.dir.join(marker), digest.as_bytes());
        has(BACKEND_MARKER, backend_digest(task))
            && their_backend_digest(task).is_none_or(|digest| has(THEIR_BACKEND_MARKER, digest))
    }

    /// The key of each module that tfsync has downloaded itself.
    fn own_downloads(&self) -> Vec<String> {
        let (listed, own) = (modules::listed(&self.dir), modules::directory(&self.dir));
        listed.into_iter().filter(|(_, dir)| dir.starts_with(&own)).map(|(key, _)| key).collect()
    }

    fn write_values(&self, job: &Job) -> Result<(), FileError> {
        files::create_dir(&self.data_dir(), 0o700)?;
        let values = job.root.files.iter().find(|file| file.name == ROOT_VALUES);
        let text = values.map_or("", |file| &file.text);
        files::write_whole(&self.dir.join(ROOT_VALUES), text.as_bytes(), 0o600)
    }

    /// A temporary one that starts from this one.
    fn copy(&self) -> Result<(TempDir, Self), FileError> {
        let temporary = scratch::private_dir()?;
        let (real, copy) = (&self.dir, temporary.path());
        files::create_dir(&modules::directory(copy), 0o700)?;
        scratch::reuse_providers(real, copy)?;
        let marker = Path::new(DATA_DIR).join(INITIALISED);
        let (here, own) = (
            Path::new(""),
            [BACKEND_MARKER, THEIR_BACKEND_MARKER, overrides::FILE].map(PathBuf::from),
        );
        for file in [marker, modules::manifest(here), backend::note(here)].iter().chain(&own) {
            files::copy_if_present(&real.join(file), &copy.join(file))?;
        }
        let sidecar = Self::at(copy.to_owned());
        Ok((temporary, sidecar))
    }
}

impl Terraform {
    /// Readies the task's sidecar for a plan or an apply.
    pub(super) async fn prepare_root(&self, job: &Job) -> Result<(), DriverError> {
        let sidecar = Sidecar::of(&job.task);
        sidecar.write_values(job)?;
        inputs::write(self, job, &sidecar).await?;
        if !self.is_root_initialised(&job.task, &sidecar) {
            self.init_root(job, &sidecar, RootLocation::Owned).await?;
        }
        Ok(())
    }

    pub(super) async fn inspect_root(
        &self,
        job: &Job,
        args: &[String],
    ) -> Result<Plan, DriverError> {
        self.visit_root(job, async |sidecar| {
            inputs::write(self, job, &sidecar).await?;
            let plan = sidecar.dir.join("plan");
            Session::in_root(self, job, RootLocation::Visited, sidecar).plan(&plan, args).await
        })
        .await
    }

    /// The root's state, in clear. It changes nothing.
    pub(super) async fn root_state(&self, job: &Job) -> Result<Option<State>, DriverError> {
        self.visit_root(job, async |sidecar| {
            Session::in_root(self, job, RootLocation::Visited, sidecar).pull_state().await
        })
        .await
    }

    /// Gives `work` a temporary sidecar whose backend takes no lock; and again after an `init`, if
    /// it asks for one.
    async fn visit_root<T, F: Future<Output = Result<T, DriverError>>>(
        &self,
        job: &Job,
        work: impl Fn(Sidecar) -> F,
    ) -> Result<T, DriverError> {
        let (_temporary, sidecar) = Sidecar::of(&job.task).copy()?;
        sidecar.write_values(job)?;
        backend::note_no_locks(&sidecar.dir)?;
        if self.is_root_initialised(&job.task, &sidecar) {
            match work(sidecar.clone()).await {
                Err(error) if output::asks_for_init(&error) => {}
                result => return result,
            }
        }
        self.init_root(job, &sidecar, RootLocation::Visited).await?;
        work(sidecar).await
    }
}

/// A digest of all that says where the root's state is.
fn backend_digest(task: &Task) -> String {
    let dir = task.run_dir();
    let declared = Declarations::of(dir).backend.map(|it| (it.kind, it.arguments));
    let files = task.backend_config.iter().map(|file| fs::read_to_string(dir.join(file)).ok());
    Digest::of(&(task.root_state(), declared, Vec::from_iter(files))).to_string()
}

/// A digest of the settings of the last `init` in the root, unless the task has its own.
fn their_backend_digest(task: &Task) -> Option<String> {
    let noted = backend::noted(task.run_dir()).filter(|_| task.backend_config.is_empty())?;
    Some(Digest::of(&(noted.kind, noted.arguments)).to_string())
}
