//! The driver for HCP Terraform and Terraform Enterprise: a workspace for each task, and for each
//! run an upload.
//!
//! It remembers nothing. A task's saved plan is tfsync's newest run in the workspace, so a restart,
//! or another member of a cluster, carries on where this process left off.

mod archive;
mod follow;
mod launch;
mod logs;
mod outputs;
mod resource;
mod run;
mod transport;
mod variables;
mod workspace;

use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;

use self::follow::{RunFollower, plan_path, unless_stopped};
use self::launch::{Launched, WorkspaceAccess, launch};
use self::run::{PollInterval, RemoteRun, RunKind, Stage};
use self::transport::{HcpApi, HcpHost};
use self::workspace::RemoteWorkspace;
use super::{
    Consent, DiscardResult, Driver, DriverError, Intent, Job, RemoteDecision, State, StateAccess,
    TaskSource,
};
use crate::config::{CloudConfig, Endpoint};
use crate::net::{NetError, Server};
use crate::render::Site;
use crate::secrets::Secrets;
use crate::task::{Changes, Digest, Lease, Outputs, Plan, Task};

/// The wait before a held run is looked for again, when it could not be read.
const LISTEN_AGAIN: Duration = Duration::from_secs(10);

pub struct Hcp {
    config: CloudConfig,
    secrets: Secrets,
    host: HcpHost,
}

/// The fields that every plan in JSON has.
#[derive(Deserialize)]
struct PlanDocument {
    #[serde(rename = "format_version")]
    _format_version: String,
}

impl Hcp {
    /// It makes no request, so that an outage of the service fails runs rather than the start.
    pub fn new(config: &CloudConfig, secrets: Secrets) -> Result<Self, NetError> {
        let server =
            Server::new(&Endpoint::Url(config.url.clone()), &config.tls, &config.transport)?;
        Ok(Self { config: config.clone(), secrets, host: HcpHost::new(config.url.clone(), server) })
    }

    /// The token is read afresh for each piece of work, so that it can be rotated.
    async fn api(&self, lease: &Lease) -> Result<HcpApi<'_>, DriverError> {
        let token = self.secrets.evaluate(&self.config.token, "the driver's `token`").await;
        let token = token.map_err(|error| DriverError::Service(error.to_string()))?;
        if token.expose().is_empty() {
            return Err(DriverError::Service("the driver's `token` is empty".to_owned()));
        }
        Ok(HcpApi { host: &self.host, token, lease: lease.clone() })
    }

    async fn speculate(
        &self,
        job: &Job,
        purpose: RunKind,
        access: WorkspaceAccess,
    ) -> Result<Plan, DriverError> {
        let api = self.api(&job.lease).await?;
        let Launched { workspace, run, withheld } =
            launch(&api, &self.config, job, purpose, access).await?;
        let mut plan = RunFollower::new(&api, job, &workspace, run).planned().await?;
        if !withheld.is_empty() {
            plan.text.push_str(&format!(
                "\nThis plan has the workspace's values for {}, which may differ from the task's: \
                 an inspection changes no variable.\n",
                withheld.join(", ")
            ));
        }
        Ok(plan)
    }

    async fn latest(
        &self,
        api: &HcpApi<'_>,
        task: &Task,
    ) -> Result<Option<(RemoteWorkspace, RemoteRun)>, DriverError> {
        let Some(workspace) = RemoteWorkspace::find(api, &self.config, task).await? else {
            return Ok(None);
        };
        Ok(RemoteRun::latest(api, &workspace).await?.map(|run| (workspace, run)))
    }

    /// The saved plan, if it is of this job.
    async fn saved(
        &self,
        api: &HcpApi<'_>,
        job: &Job,
    ) -> Result<(RemoteWorkspace, RemoteRun), DriverError> {
        let latest = unless_stopped(job, self.latest(api, &job.task)).await?;
        let fits = |run: &RemoteRun| {
            [RunKind::Plan, RunKind::Apply].iter().any(|purpose| run.is_for(*purpose, job.digest))
                && run.stage() != Stage::Dropped
        };
        latest.filter(|(_, run)| fits(run)).ok_or(DriverError::StalePlan)
    }

    async fn await_decision(&self, task: &Task) -> Result<RemoteDecision, DriverError> {
        let (api, mut poll) = (self.api(&Lease::default()).await?, PollInterval::default());
        let (_, mut run) = self.latest(&api, task).await?.ok_or(DriverError::StalePlan)?;
        loop {
            match run.stage() {
                Stage::Passing | Stage::Confirmable | Stage::Blocked => poll.wait().await,
                Stage::Dropped if !run.has_applied(&api).await? => {
                    return Ok(RemoteDecision::Rejected);
                }
                // The run has been confirmed. `apply_plan` reports its result.
                _ => return Ok(RemoteDecision::Approved),
            }
            run.refresh(&api).await?;
        }
    }

    /// The service keeps every version of a state and refuses an older one, so all that tfsync
    /// needs to know is whether there is one.
    async fn state(&self, task: &Task) -> Result<Option<State>, DriverError> {
        let api = self.api(&Lease::default()).await?;
        match RemoteWorkspace::find(&api, &self.config, task).await? {
            Some(workspace) => Ok(workspace.has_state(&api).await?.then(State::default)),
            None => Ok(None),
        }
    }
}

#[async_trait]
impl Driver for Hcp {
    fn site(&self, task: &Task, source: &TaskSource) -> Site<'_> {
        let (aliases, local) = (source.aliases(), source.local.as_ref());
        let source = local
            .map_or(task.module.clone(), |it| format!("./{}", archive::module_dir(it).display()));
        let version = task.cloud_workspace.terraform_version.as_deref().unwrap_or_default();
        // A signature would be a change that a workspace with manual apply asks a person about.
        Site {
            backend: None,
            source,
            aliases,
            can_sign: false,
            sensitive_variables: !version.starts_with("0.13."),
        }
    }

    fn digest(&self, task: &Task) -> Digest {
        Digest::of(&(workspace::name(&self.config, task), &task.cloud_workspace, &self.config.tags))
    }

    async fn apply(&self, job: &Job, intent: Intent) -> Result<Changes, DriverError> {
        let purpose = if intent == Intent::Destroy { RunKind::Destroy } else { RunKind::Apply };
        let api = self.api(&job.lease).await?;
        let it = launch(&api, &self.config, job, purpose, WorkspaceAccess::Owner).await?;
        // Only a person can ask for a destroy, so tfsync confirms it even in a manual workspace.
        let follower = RunFollower::new(&api, job, &it.workspace, it.run);
        match follower.applied(intent == Intent::Destroy).await {
            // tfsync would not follow this run, so it is discarded before a policy override can
            // apply it.
            Err(DriverError::Waiting { plan, .. }) if intent == Intent::Destroy => {
                self.discard_plan(&job.task).await?;
                let url = plan.url.unwrap_or_default();
                Err(DriverError::Service(format!(
                    "a policy or a run task has stopped the destroy: {url}"
                )))
            }
            result => result,
        }
    }

    async fn plan(&self, job: &Job) -> Result<Plan, DriverError> {
        let api = self.api(&job.lease).await?;
        let mut it = launch(&api, &self.config, job, RunKind::Plan, WorkspaceAccess::Owner).await?;
        if it.run.applies_by_itself(&it.workspace) {
            let interrupt = it.run.stage() != Stage::Applying;
            unless_stopped(job, async { Ok(it.run.end(&api, interrupt).await?) }).await?;
            return Err(DriverError::Service(format!(
                "the service would apply the run before a guard or a hook has seen its plan; set \
                 the workspace to manual apply at {}",
                it.workspace.url
            )));
        }
        RunFollower::new(&api, job, &it.workspace, it.run).planned().await
    }

    async fn plan_json(&self, job: &Job) -> Result<Vec<u8>, DriverError> {
        const WHAT: &str = "read the plan as JSON, which takes admin access to the workspace";
        let (api, mut poll) = (self.api(&job.lease).await?, PollInterval::default());
        let path = format!("{}/json-output", plan_path(&self.saved(&api, job).await?.1)?);
        let read = async {
            loop {
                match api.document(WHAT, &path).await? {
                    Some(json) => return Ok(json),
                    None => poll.wait().await,
                }
            }
        };
        let json = unless_stopped(job, read).await?;
        // A policy hook would pass a proxy's error page, so the reply must be checked to be a plan.
        match serde_json::from_slice::<PlanDocument>(&json) {
            Ok(_) => Ok(json),
            Err(_) => Err(DriverError::Service(
                "cannot read the plan as JSON: the answer is not a plan".to_owned(),
            )),
        }
    }

    async fn apply_plan(&self, job: &Job, consent: Consent) -> Result<Changes, DriverError> {
        let api = self.api(&job.lease).await?;
        let (workspace, run) = self.saved(&api, job).await?;
        let confirm = consent == Consent::Person || workspace.applies_by_itself();
        RunFollower::new(&api, job, &workspace, run).applied(confirm).await
    }

    async fn discard_plan(&self, task: &Task) -> Result<DiscardResult, DriverError> {
        let discard = async {
            let api = self.api(&Lease::default()).await?;
            let Some((_, mut run)) = self.latest(&api, task).await? else {
                return Ok(DiscardResult::Discarded);
            };
            run.end(&api, false).await?;
            Ok(if run.has_applied(&api).await? {
                DiscardResult::Applied
            } else {
                DiscardResult::Discarded
            })
        };
        let late = |_| DriverError::Interrupted("the wait for the task's earlier run".to_owned());
        tokio::time::timeout(task.timeout, discard).await.map_err(late)?
    }

    async fn decision(&self, task: &Task) -> RemoteDecision {
        loop {
            match self.await_decision(task).await {
                Ok(decision) => return decision,
                Err(error) => {
                    tracing::warn!(task_name = %task.name, %error, "cannot read the held run");
                }
            }
            tokio::time::sleep(LISTEN_AGAIN).await;
        }
    }

    async fn background_plan(&self, job: &Job) -> Result<Plan, DriverError> {
        self.speculate(job, RunKind::Inspect, WorkspaceAccess::Owner).await
    }

    async fn inspect(&self, job: &Job, intent: Intent) -> Result<Plan, DriverError> {
        let purpose = match intent {
            Intent::Converge => RunKind::Inspect,
            Intent::Destroy => RunKind::InspectDestroy,
        };
        self.speculate(job, purpose, WorkspaceAccess::Visitor).await
    }

    async fn validate(&self, job: &Job) -> Result<(), DriverError> {
        let check = async {
            let api = self.api(&job.lease).await?;
            if RemoteWorkspace::find(&api, &self.config, &job.task).await?.is_none() {
                workspace::may_create(&self.config, &job.task)?;
            }
            launch::pack(&self.config, job, "").await.map(drop)
        };
        unless_stopped(job, check).await
    }

    async fn outputs(&self, job: &Job) -> Result<Outputs, DriverError> {
        self.last_outputs(job).await?.ok_or_else(|| {
            DriverError::Service(format!(
                "the workspace {} shows no output `tfsync`; check that the token may read its state",
                workspace::name(&self.config, &job.task)
            ))
        })
    }

    async fn last_outputs(&self, job: &Job) -> Result<Option<Outputs>, DriverError> {
        let read = async {
            let api = self.api(&job.lease).await?;
            match RemoteWorkspace::find(&api, &self.config, &job.task).await? {
                Some(workspace) => outputs::read(&api, &workspace).await,
                None => Ok(None),
            }
        };
        unless_stopped(job, read).await
    }

    async fn peek_state(&self, task: &Task) -> Option<Option<State>> {
        self.state(task).await.ok()
    }

    async fn read_state(&self, job: &Job, _: StateAccess) -> Result<Option<State>, DriverError> {
        unless_stopped(job, self.state(&job.task)).await
    }

    async fn state_names(&self, job: &Job, prefix: &str) -> Result<Vec<String>, DriverError> {
        let list =
            async { workspace::in_use(&self.api(&job.lease).await?, &self.config, prefix).await };
        unless_stopped(job, list).await
    }
}
