//! Keeps a task's state when its backend changes.
//!
//! Terraform's own migration copies every workspace, over whatever the new backend holds: one task
//! would overwrite the newer state of another. So tfsync moves the task's workspace alone, and only
//! if the new backend has no state for it. It removes nothing, and can be stopped at any point.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::session::{Push, RootLocation, Session, WorkspaceChoice};
use super::{DATA_DIR, Terraform, output};
use crate::config::Backend;
use crate::driver::{DriverError, Job, State};
use crate::files::{self, FileError, cannot};
use crate::task::{Task, Values};

/// Where the local backend keeps workspaces, unless told otherwise.
pub const LOCAL_WORKSPACES: &str = "terraform.tfstate.d";
pub const LOCAL_STATE: &str = "terraform.tfstate";

/// Terraform's note of the backend that a directory was initialised with. It is not state.
pub fn note(dir: &Path) -> PathBuf {
    dir.join(DATA_DIR).join("terraform.tfstate")
}

pub fn local() -> Backend {
    Backend { kind: "local".to_owned(), arguments: Values::new() }
}

/// The local backend's setting that decides where the task's state is, and its default.
fn local_setting(task: &Task) -> (&'static str, &'static str) {
    match task.workspace_name() {
        "default" => ("path", LOCAL_STATE),
        _ => ("workspace_dir", LOCAL_WORKSPACES),
    }
}

/// The value of `local_setting` as an absolute path; `None` for any other backend.
pub fn local_path(backend: &Backend, task: &Task) -> Option<PathBuf> {
    let (key, default) = local_setting(task);
    let path = backend.arguments.get(key).and_then(Value::as_str).unwrap_or(default);
    (backend.kind == "local").then(|| task.run_dir().join(path))
}

/// The file of the task's state; `None` unless the backend is local.
pub fn local_state(backend: &Backend, task: &Task) -> Option<PathBuf> {
    let path = local_path(backend, task)?;
    Some(match local_setting(task) {
        ("path", _) => path,
        _ => path.join(task.workspace_name()).join(LOCAL_STATE),
    })
}

/// A local backend that keeps the task's state at or under `path`.
pub fn local_at(path: &Path, task: &Task) -> Backend {
    let setting = (local_setting(task).0.to_owned(), json!(path.to_string_lossy()));
    Backend { arguments: Values::from_iter([setting]), ..local() }
}

/// The same backend, as it is written for use from another directory.
fn from_elsewhere(backend: &Backend, task: &Task) -> Backend {
    local_path(backend, task).map_or_else(|| backend.clone(), |path| local_at(&path, task))
}

/// A root module, in Terraform's JSON syntax, with only this backend.
pub fn only(backend: &Backend) -> String {
    json!({ "terraform": { "backend": { &backend.kind: backend.arguments } } }).to_string()
}

/// The backend that `dir` was initialised with.
pub fn noted(dir: &Path) -> Option<Backend> {
    let note: Value = serde_json::from_slice(&std::fs::read(note(dir)).ok()?).ok()?;
    let mut arguments = note["backend"]["config"].as_object()?.clone();
    arguments.retain(|_, value| !value.is_null());
    Some(Backend { kind: note["backend"]["type"].as_str()?.to_owned(), arguments })
}

/// The Consul backend locks a workspace as it opens it, whatever `-lock` says. That would fail
/// during an apply, and could make one fail.
pub fn locks_to_read(backend: &Backend) -> bool {
    backend.kind == "consul"
}

pub fn without_locks(backend: &Backend) -> Backend {
    let mut unlocked = backend.clone();
    if locks_to_read(backend) {
        unlocked.arguments.insert("lock".to_owned(), false.into());
    }
    unlocked
}

/// As `without_locks`, for a temporary directory that has been initialised.
pub fn note_no_locks(dir: &Path) -> Result<(), FileError> {
    let text = noted(dir).filter(locks_to_read).and_then(|_| std::fs::read(note(dir)).ok());
    let Some(mut text) = text.and_then(|it| serde_json::from_slice::<Value>(&it).ok()) else {
        return Ok(());
    };
    text["backend"]["config"]["lock"] = false.into();
    files::write_whole(&note(dir), text.to_string().as_bytes(), 0o600)
}

/// The backend that the task's directory last used, if that is not the configured one. The state of
/// a root is never moved.
pub fn previous(current: &Backend, task: &Task) -> Option<Backend> {
    let has_local_state = || task.working_dir.join(local_setting(task).1).exists();
    let previous = noted(&task.working_dir).or_else(|| has_local_state().then(local));
    let previous = previous.filter(|_| task.root.is_none())?;
    // If the two differ only in spelling, the cost is one read of the new backend, which finds the
    // state.
    (previous.kind != current.kind || previous.arguments != current.arguments).then_some(previous)
}

/// Makes the task's directory ready for an `init` with the configured backend.
pub async fn adopt(terraform: &Terraform, job: &Job) -> Result<(), DriverError> {
    let (current, task) = (&terraform.config.backend, &*job.task);
    let Some(previous) = previous(current, task) else { return Ok(()) };
    let migration = async {
        let new = Probe::new(terraform, job, current)?;
        if new.state().await?.is_none()
            && let Some(state) = Probe::new(terraform, job, &previous)?.state().await?
        {
            let file = new.dir.path().join("moved.tfstate");
            files::write_whole(&file, &state.text, 0o600)?;
            new.session.init(WorkspaceChoice::Default, None).await?;
            // The push is forced, since the empty state of a new workspace has a lineage of its
            // own.
            new.session.push_state(&file, Push::Forced).await?;
            let (from, to) = (&previous.kind, &current.kind);
            tracing::info!(task_name = %task.name, %from, %to, "moved the state to the new backend");
        }
        Ok(())
    };
    migration.await.map_err(|error| DriverError::Migration(Box::new(error)))?;
    set_stray_state_aside(current, task)?;
    Ok(files::remove_if_present(&note(&task.working_dir))?)
}

/// Renames local state that is not in use, since `init` would copy it over the backend's state.
fn set_stray_state_aside(current: &Backend, task: &Task) -> Result<(), FileError> {
    let name = local_setting(task).1;
    let stray = task.working_dir.join(name);
    let Ok(real) = stray.canonicalize() else { return Ok(()) };
    if local_path(current, task).and_then(|path| path.canonicalize().ok()) == Some(real) {
        return Ok(());
    }
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
    let aside = task.working_dir.join(format!("{name}.until-{time}"));
    std::fs::rename(&stray, aside).map_err(cannot("rename", &stray))
}

/// A temporary root module that reaches one backend without using the task's directory.
pub struct Probe<'a> {
    dir: TempDir,
    session: Session<'a>,
    has_free_default: bool,
}

impl<'a> Probe<'a> {
    pub fn new(
        terraform: &'a Terraform,
        job: &'a Job,
        backend: &'a Backend,
    ) -> Result<Self, DriverError> {
        let dir = super::scratch::private_dir()?;
        let module = only(&from_elsewhere(backend, &job.task));
        files::write_whole(&dir.path().join("backend.tf.json"), module.as_bytes(), 0o600)?;
        let session = Session::new(terraform, job, RootLocation::Scratch(dir.path().to_owned()));
        Ok(Self {
            dir,
            session: session.with_backend(backend),
            has_free_default: backend.has_free_default(),
        })
    }

    /// It writes nothing to the backend.
    pub async fn state(&self) -> Result<Option<State>, DriverError> {
        if self.has_free_default {
            self.session.init(WorkspaceChoice::Default, None).await?;
            return self.session.state().await;
        }
        match self.session.init(WorkspaceChoice::Task, None).await {
            Err(error) if output::lacks_workspace(&error) => Ok(None),
            Err(error) => Err(error),
            Ok(()) => self.session.pull_state().await,
        }
    }

    /// It writes nothing to the backend.
    pub async fn workspaces(&self) -> Result<Vec<String>, DriverError> {
        if !self.has_free_default {
            return self.session.offered_workspaces().await;
        }
        self.session.init(WorkspaceChoice::Default, None).await?;
        self.session.workspaces().await
    }
}
