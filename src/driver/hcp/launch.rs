//! From a job to its run: the workspace, the variables, the upload, and whatever run is in the way.

use serde_json::json;

use super::archive;
use super::follow::{WIND_DOWN, stopped, unless_stopped};
use super::run::{Pace, Purpose, Run};
use super::transport::{Api, RETRIES, back_off};
use super::variables::{self, Overrides};
use super::workspace::Workspace;
use crate::config::CloudConfig;
use crate::driver::{DriverError, Job};
use crate::files::blocking;

/// Whether the caller is the task's owner, in its turn, and so may change the workspace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Owner,
    Visitor,
}

pub struct Launched {
    pub workspace: Workspace,
    pub run: Run,
    /// Variables that the run has the workspace's values for, rather than the job's.
    pub withheld: Vec<String>,
}

/// Picks up the unfinished run that does just this, or else creates one.
pub async fn launch(
    api: &Api<'_>,
    config: &CloudConfig,
    job: &Job,
    purpose: Purpose,
    standing: Standing,
) -> Result<Launched, DriverError> {
    let workspace = unless_stopped(job, Workspace::find_or_create(api, config, &job.task)).await?;
    if !purpose.is_speculative()
        && let Some(run) = unless_stopped(job, resume(api, &workspace, job, purpose)).await?
    {
        return Ok(Launched { workspace, run, withheld: Vec::new() });
    }
    let ready = async {
        let archive = pack(config, job, workspace.resource.text("working-directory")).await?;
        let overrides = if standing == Standing::Visitor && workspace.is_live(api).await? {
            variables::overrides(api, &workspace, job).await?
        } else {
            workspace.align(api, config, &job.task).await?;
            variables::write(api, &workspace, job).await?;
            Overrides::default()
        };
        Ok((upload(api, &workspace, &archive, purpose).await?, overrides))
    };
    let (configuration, Overrides { variables, withheld }) = unless_stopped(job, ready).await?;
    // A stopped job still waits for the answer, or it would leave a run that nobody takes down.
    let too_late = async {
        stopped(job).await;
        tokio::time::sleep(WIND_DOWN).await;
    };
    let run = tokio::select! {
        run = Run::create(api, &workspace, &configuration, (purpose, job.digest), &variables) => run?,
        () = too_late => return Err(DriverError::Interrupted("the creation of a run".to_owned())),
    };
    Ok(Launched { workspace, run, withheld })
}

pub async fn pack(config: &CloudConfig, job: &Job, top: &str) -> Result<Vec<u8>, DriverError> {
    let (job, top, own) = (job.clone(), top.to_owned(), config.own_paths.clone());
    blocking(move || archive::pack(&job.task, &job.root, &top, &own)).await
}

/// An unfinished run of tfsync's that does something else is out of the way when this returns.
async fn resume(
    api: &Api<'_>,
    workspace: &Workspace,
    job: &Job,
    purpose: Purpose,
) -> Result<Option<Run>, DriverError> {
    let Some(mut run) = Run::unfinished(api, workspace).await? else { return Ok(None) };
    if run.is_for(purpose, job.digest) {
        return Ok(Some(run));
    }
    job.transcript.push(&format!("Waiting for the end of an earlier run, {}\n", run.0.id));
    run.end(api, false).await?;
    Ok(None)
}

/// Gives the id of a configuration version that is ready to run.
async fn upload(
    api: &Api<'_>,
    workspace: &Workspace,
    archive: &[u8],
    purpose: Purpose,
) -> Result<String, DriverError> {
    let what = format!("add a configuration to the workspace {}", workspace.name);
    let attributes = json!({ "auto-queue-runs": false, "speculative": purpose.is_speculative() });
    let data = json!({ "type": "configuration-versions", "attributes": attributes });
    let (path, mut faults) = (workspace.path("/configuration-versions"), 0);
    let version = loop {
        // One that was made and never filled does no harm.
        match api.create(&what, &path, data.clone()).await {
            Err(error) if error.is_unsure() && faults < RETRIES => back_off(faults).await,
            result => break result?,
        }
        faults += 1;
    };
    api.host.upload(version.text("upload-url"), archive).await?;
    let (path, mut pace) = (format!("configuration-versions/{}", version.id), Pace::default());
    loop {
        let version = api.get(&what, &path).await?;
        match version.text("status") {
            "uploaded" => return Ok(version.id),
            status @ ("errored" | "archived") => {
                let why = version.text("error-message");
                return Err(DriverError::Service(format!("cannot {what}: it is {status}. {why}")));
            }
            _ => pace.wait().await,
        }
    }
}
