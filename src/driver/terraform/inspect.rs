//! A plan that touches nothing: it takes no lock, and writes to neither the task's directory nor
//! the backend.

use super::scratch::{self, Scratch};
use super::session::{Push, RootLocation, Session, WorkspaceChoice};
use super::{Terraform, backend, environment, modules, output, rotation, task_dir};
use crate::driver::source::refuse_a_root;
use crate::driver::{DriverError, Intent, Job, StateCopies};
use crate::files::{self, blocking};
use crate::task::Plan;

pub async fn inspect(
    terraform: &Terraform,
    job: &Job,
    intent: Intent,
) -> Result<Plan, DriverError> {
    let mut args = vec!["-lock=false".to_owned()];
    args.extend((intent == Intent::Destroy).then(|| "-destroy".to_owned()));
    rotation::remember_listed(&job.task);
    if job.task.root.is_some() {
        return terraform.inspect_root(job, &args).await;
    }
    match in_place(terraform, job, args.clone()).await {
        Ok(Some(plan)) => Ok(plan),
        Err(error) if !output::asks_for_init(&error) => Err(error),
        Ok(None) | Err(_) => in_scratch(terraform, job, &args).await,
    }
}

/// Where only values have changed, the task's own directory gives the truest plan, with no `init`.
async fn in_place(
    terraform: &Terraform,
    job: &Job,
    mut args: Vec<String>,
) -> Result<Option<Plan>, DriverError> {
    let session = Session::new(terraform, job, RootLocation::Visited);
    let usable = !backend::locks_to_read(&terraform.config.backend)
        && terraform.is_initialised(job)
        && task_dir::has_same_configuration(session.dir(), &job.root);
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
    let mut state = terraform.state_in_clear(job).await?.map(|state| state.text);
    let has_state = state.is_some() || terraform.time(&job.task).is_some();
    // An OpenTofu that encrypts refuses to find a state in clear, so it must write the copy itself.
    let to_push = state.take_if(|_| environment::encrypts(job));
    let scratch = {
        let job = job.clone();
        blocking(move || -> Result<Scratch, DriverError> {
            let scratch = Scratch::of_task(&job.task.working_dir)?;
            task_dir::write(scratch.dir(), &job.root)?;
            modules::forget_if_moved(scratch.dir(), &job)?;
            modules::link_surroundings(scratch.dir(), &job)?;
            job.source.impose_lock(scratch.dir())?;
            use_local_state(&scratch, &job, state.as_deref())?;
            Ok(scratch)
        })
        .await?
    };
    let session = Session::new(terraform, job, RootLocation::Scratch(scratch.dir().to_owned()));
    match &terraform.cache {
        Some(cache) => {
            cache.init_aside(&session, job, WorkspaceChoice::Task, scratch.outside()).await?
        }
        None => session.init(WorkspaceChoice::Task, None).await?,
    }
    if let Some(sign) = modules::sign_that_it_is_a_root(scratch.dir(), &job.task) {
        refuse_a_root(&job.task, sign, has_state)?;
    }
    if let Some(state) = to_push {
        let file = scratch.outside().join("pulled");
        files::write_whole(&file, &state, 0o600)?;
        session.push_state(&file, Push::Forced).await?;
    }
    session.plan(&scratch.outside().join("plan"), args).await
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
