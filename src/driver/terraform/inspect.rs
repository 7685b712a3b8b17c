//! A plan that touches nothing: it takes no lock, and writes to neither the task's directory nor
//! the backend.

use std::path::Path;

use serde::Deserialize;

use super::backend::{self, Probe};
use super::scratch::{self, Scratch};
use super::session::{Push, RootLocation, Session, WorkspaceChoice};
use super::{Terraform, environment, output, rescue, root, rotation, state};
use crate::config::Backend;
use crate::driver::{DriverError, Intent, Job};
use crate::files::{self, blocking, cannot};
use crate::task::{Outputs, Plan};

pub async fn inspect(
    terraform: &Terraform,
    job: &Job,
    intent: Intent,
) -> Result<Plan, DriverError> {
    let mut args = vec!["-lock=false".to_owned()];
    args.extend((intent == Intent::Destroy).then(|| "-destroy".to_owned()));
    rotation::remember_listed(&job.task);
    match in_place(terraform, job, args.clone()).await {
        Ok(Some(plan)) => Ok(plan),
        Err(error) if !output::asks_for_init(&error) => Err(error),
        Ok(None) | Err(_) => in_scratch(terraform, job, &args).await,
    }
}

pub async fn lacks_state(terraform: &Terraform, job: &Job) -> Result<bool, DriverError> {
    let backend = &terraform.config.backend;
    let exists = state::exists(backend, terraform.consul.as_ref(), &job.task);
    // A run would first save a state that an apply left behind, or move one from another backend.
    if !state::is_watched(backend) || exists.await == Some(true) || rescue::is_due(&job.task) {
        return Ok(false);
    }
    Ok(state(terraform, job).await?.is_none_or(|text| state::is_blank(&text)))
}

pub async fn last_outputs(
    terraform: &Terraform,
    job: &Job,
) -> Result<Option<Outputs>, DriverError> {
    #[derive(Deserialize)]
    struct StateOutputs {
        #[serde(default)]
        outputs: RootOutputs,
    }
    #[derive(Default, Deserialize)]
    struct RootOutputs {
        tfsync: Option<StateOutput>,
    }
    #[derive(Deserialize)]
    struct StateOutput {
        value: Outputs,
    }

    let Some(text) = state(terraform, job).await?.filter(|text| !state::is_blank(text)) else {
        return Ok(None);
    };
    let StateOutputs { outputs } = serde_json::from_slice(&text)
        .map_err(|source| DriverError::Unreadable { command: "state pull", source })?;
    Ok(outputs.tfsync.map(|output| output.value))
}

/// Where only values have changed, the task's own directory gives the truest plan, with no `init`.
async fn in_place(
    terraform: &Terraform,
    job: &Job,
    mut args: Vec<String>,
) -> Result<Option<Plan>, DriverError> {
    let session = Session::new(terraform, job, RootLocation::Visited);
    let usable = !locks_to_read(&terraform.config.backend)
        && terraform.is_initialised(job)
        && root::has_same_configuration(session.dir(), &job.root);
    // Even a plan would create a workspace that is missing.
    if !usable || !session.has_workspace().await? {
        return Ok(None);
    }
    let aside = scratch::private_dir()?;
    for file in job.root.files.iter().filter(|file| file.is_values()) {
        let path = aside.path().join(file.name);
        files::write_whole(&path, file.text.as_bytes(), 0o600)?;
        args.push(format!("-var-file={}", path.display()));
    }
    session.plan(&aside.path().join("plan"), &args).await.map(Some)
}

/// Plans against a copy of the state, in a stand-in for the task's directory.
async fn in_scratch(
    terraform: &Terraform,
    job: &Job,
    args: &[String],
) -> Result<Plan, DriverError> {
    let mut state = state(terraform, job).await?;
    // An OpenTofu that encrypts refuses to find a state in clear, so it must write the copy itself.
    let to_push = state.take_if(|_| environment::variable(job, "TF_ENCRYPTION").is_some());
    let scratch = {
        let job = job.clone();
        blocking(move || -> Result<Scratch, DriverError> {
            let scratch = Scratch::mirror(&job.task.working_dir)?;
            root::write(scratch.dir(), &job.root)?;
            use_local_state(&scratch, &job, state.as_deref())?;
            Ok(scratch)
        })
        .await?
    };
    let session = Session::new(terraform, job, RootLocation::Scratch(scratch.dir().to_owned()));
    match &terraform.cache {
        Some(cache) => cache.init_aside(&session, job, scratch.outside()).await?,
        None => session.init(WorkspaceChoice::Task, None).await?,
    }
    if let Some(state) = to_push {
        let file = scratch.outside().join("pulled");
        files::write_whole(&file, &state, 0o600)?;
        session.push_state(&file, Push::Forced).await?;
    }
    session.plan(&scratch.outside().join("plan"), args).await
}

/// The state that an apply would start from, in clear: the backend's, else the one it would move there.
async fn state(terraform: &Terraform, job: &Job) -> Result<Option<Vec<u8>>, DriverError> {
    let current = &terraform.config.backend;
    for backend in [Some(current.clone()), backend::previous(current, &job.task)].iter().flatten() {
        let local = backend::local_state(backend, &job.task).map(|file| read_if_present(&file));
        let state = match local.transpose()? {
            Some(read) if !read.as_deref().is_some_and(state::is_encrypted) => read,
            _ => Probe::open(terraform, job, &without_locks(backend)).await?.state().await?,
        };
        if state.is_some() {
            return Ok(state);
        }
    }
    Ok(None)
}

/// The Consul backend locks a workspace as it opens it, whatever `-lock` says. That would fail
/// during an apply, and could make one fail.
fn locks_to_read(backend: &Backend) -> bool {
    backend.kind == "consul"
}

fn without_locks(backend: &Backend) -> Backend {
    let mut unlocked = backend.clone();
    if locks_to_read(backend) {
        unlocked.arguments.insert("lock".to_owned(), false.into());
    }
    unlocked
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, DriverError> {
    match std::fs::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        result => Ok(Some(result.map_err(cannot("read", path))?)),
    }
}

/// Overrides the root module's backend with a local one that holds `state`.
fn use_local_state(scratch: &Scratch, job: &Job, state: Option<&[u8]>) -> Result<(), DriverError> {
    let local = backend::local_at(&scratch.outside().join("state"), &job.task);
    if let Some(file) = backend::local_state(&local, &job.task) {
        files::create_dir(file.parent().unwrap_or(&file), 0o700)?;
        state.map(|state| files::write_whole(&file, state, 0o600)).transpose()?;
    }
    let path = scratch.dir().join("tfsync_inspect_override.tf.json");
    Ok(files::write_whole(&path, backend::only(&local).as_bytes(), 0o600)?)
}
