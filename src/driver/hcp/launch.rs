//! From a job to its run: the workspace, the variables, the upload, and whatever run is in the way.

use serde_json::json;

use super::archive;
use super::follow::{GRACE_PERIOD, stopped, unless_stopped};
use super::run::{PollInterval, RemoteRun, RunKind};
use super::transport::{HcpApi, RETRIES, back_off};
use super::variables::{self, Overrides};
use super::workspace::RemoteWorkspace;
use crate::config::CloudConfig;
use crate::driver::source::{refuse_a_root, sign_of_a_root};
use crate::driver::{DriverError, Job};
use crate::files::blocking;

/// Whether the caller is the task's owner, in its turn, and so may change the workspace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkspaceAccess {
    Owner,
    Visitor,
}

pub struct Launched {
    pub workspace: RemoteWorkspace,
    pub run: RemoteRun,
    /// Variables for which the run uses the workspace's value rather than the job's.
    pub withheld: Vec<String>,
}

/// Resumes an unfinished run with the same purpose and inputs, or else creates a run.
pub async fn launch(
    api: &HcpApi<'_>,
    config: &CloudConfig,
    job: &Job,
    purpose: RunKind,
    access: WorkspaceAccess,
) -> Result<Launched, DriverError> {
    if let Some(sign) = job.source.local.as_ref().and_then(|local| sign_of_a_root(&local.real_dir))
    {
        let has_state = async {
            let found = RemoteWorkspace::find(api, config, &job.task).await?;
            Ok(if let Some(workspace) = found { workspace.has_state(api).await? } else { false })
        };
        refuse_a_root(&job.task, sign, unless_stopped(job, has_state).await?)?;
    }
    let workspace =
        unless_stopped(job, RemoteWorkspace::find_or_create(api, config, &job.task)).await?;
    if !purpose.is_speculative()
        && let Some(run) = unless_stopped(job, resume(api, &workspace, job, purpose)).await?
    {
        return Ok(Launched { workspace, run, withheld: Vec::new() });
    }
    let ready = async {
        let archive = pack(config, job, workspace.resource.text("working-directory")).await?;
        let overrides = if access == WorkspaceAccess::Visitor && workspace.is_live(api).await? {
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
        tokio::time::sleep(GRACE_PERIOD).await;
    };
    let run = tokio::select! {
        run = RemoteRun::create(api, &workspace, &configuration, (purpose, job.digest), &variables) => run?,
        () = too_late => return Err(DriverError::Interrupted("the creation of a run".to_owned())),
    };
    Ok(Launched { workspace, run, withheld })
}

pub async fn pack(config: &CloudConfig, job: &Job, top: &str) -> Result<Vec<u8>, DriverError> {
    let (job, top, own) = (job.clone(), top.to_owned(), config.own_paths.clone());
    blocking(move || archive::pack(&job, &top, &own)).await
}

/// Finds the unfinished run to resume. A run of tfsync's with another purpose or other inputs has
/// ended when this returns.
async fn resume(
    api: &HcpApi<'_>,
    workspace: &RemoteWorkspace,
    job: &Job,
    purpose: RunKind,
) -> Result<Option<RemoteRun>, DriverError> {
    let Some(mut run) = RemoteRun::unfinished(api, workspace).await? else { return Ok(None) };
    if run.is_for(purpose, job.digest) {
        return Ok(Some(run));
    }
    job.transcript.push(&format!("Waiting for the end of an earlier run, {}\n", run.0.id));
    run.end(api, false).await?;
    Ok(None)
}

/// Gives the id of a configuration version that is ready to run.
async fn upload(
    api: &HcpApi<'_>,
    workspace: &RemoteWorkspace,
    archive: &[u8],
    purpose: RunKind,
) -> Result<String, DriverError> {
    let what = format!("add a configuration to the workspace {}", workspace.name);
    let attributes = json!({ "auto-queue-runs": false, "speculative": purpose.is_speculative() });
    let data = json!({ "type": "configuration-versions", "attributes": attributes });
    let (path, mut faults) = (workspace.path("/configuration-versions"), 0);
    let version = loop {
        // Retrying is safe: a configuration version that gets no upload does no harm.
        match api.create(&what, &path, data.clone()).await {
            Err(error) if error.is_unsure() && faults < RETRIES => back_off(faults).await,
            result => break result?,
        }
        faults += 1;
    };
    api.host.upload(version.text("upload-url"), archive).await?;
    let (path, mut poll) =
        (format!("configuration-versions/{}", version.id), PollInterval::default());
    loop {
        let version = api.get(&what, &path).await?;
        match version.text("status") {
            "uploaded" => return Ok(version.id),
            status @ ("errored" | "archived") => {
                let why = version.text("error-message");
                return Err(DriverError::Service(format!("cannot {what}: it is {status}. {why}")));
            }
            _ => poll.wait().await,
        }
    }
}
