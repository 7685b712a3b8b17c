//! Follows a run until it ends or waits, and takes it down if the job is stopped first.

use std::time::{Duration, Instant};

use super::logs::Log;
use super::resource::HcpResource;
use super::run::{PollInterval, RemoteRun, Stage};
use super::transport::HcpApi;
use super::workspace::RemoteWorkspace;
use crate::driver::{DriverError, Job, diagnostics};
use crate::task::{Changes, Lease, Plan};

/// How long a stopped job waits for its run to end.
pub const GRACE_PERIOD: Duration = Duration::from_secs(30);
/// How long a run may look confirmable after it was confirmed, or before it applies by itself.
const SETTLING: Duration = Duration::from_secs(15);

pub struct RunFollower<'a> {
    api: &'a HcpApi<'a>,
    job: &'a Job,
    run: RemoteRun,
    url: String,
    /// How many resources the workspace had before the run.
    resources: Option<usize>,
    plan_log: Log,
    apply_log: Log,
}

impl<'a> RunFollower<'a> {
    pub fn new(
        api: &'a HcpApi<'a>,
        job: &'a Job,
        workspace: &RemoteWorkspace,
        run: RemoteRun,
    ) -> Self {
        let url = format!("{}/runs/{}", workspace.url, run.0.id);
        job.transcript.push(&format!("Run: {url}\n"));
        tracing::info!(task_name = %job.task.name, %url, "following the run");
        let (plan_log, apply_log) = (Log::new(&job.transcript), Log::new(&job.transcript));
        let resources = workspace.resource.stated("resource-count");
        Self { api, job, run, url, resources, plan_log, apply_log }
    }

    /// Waits for the plan of a run that does not apply by itself. Guards judge it, so it must be
    /// complete.
    pub async fn planned(mut self) -> Result<Plan, DriverError> {
        self.follow(false).await?;
        if matches!(self.run.stage(), Stage::Failed | Stage::Dropped) {
            return Err(self.failure().await);
        }
        let resource = self.read_plan().await?;
        let (plan, url) = (self.describe(&resource), &self.url);
        // A run task can stop a run before it has planned, and its counts then mean nothing.
        if let Some(status) = resource.stated::<String>("status").filter(|it| it != "finished") {
            return Err(DriverError::Service(format!(
                "the plan of {url} is {status}, so it cannot be judged; a run task may have stopped it"
            )));
        }
        if plan.changes_present && resource.stated::<usize>("resource-destructions").is_none() {
            return Err(DriverError::Service(format!(
                "the plan of {url} does not say what it destroys"
            )));
        }
        Ok(plan)
    }

    /// Follows the run to its end. With `confirm`, tfsync confirms a run that waits for that.
    pub async fn applied(mut self, confirm: bool) -> Result<Changes, DriverError> {
        self.follow(confirm).await?;
        let waits = match self.run.stage() {
            Stage::Applied => return Ok(self.plan().await?.changes),
            Stage::Planned if self.plan().await?.changes_present => {
                let why = format!("the run has ended without applying its plan: {}", self.url);
                return Err(DriverError::Service(why));
            }
            Stage::Planned => return Ok(Changes::default()),
            Stage::Confirmable => "the workspace is set to manual apply; confirm the run",
            Stage::Blocked => "a policy or a run task has stopped the run; override or discard it",
            _ => return Err(self.failure().await),
        };
        let reason = format!("{waits} at {}", self.url);
        Err(DriverError::Waiting { reason, plan: self.plan().await?.into() })
    }

    async fn follow(&mut self, confirm: bool) -> Result<(), DriverError> {
        let job = self.job;
        match unless_stopped(job, self.watch(confirm)).await {
            Err(_) if job.cancel.is_cancelled() || !job.lease.holds() => {}
            result => return result,
        }
        // The task's next owner picks the run up, and may have already.
        if !job.lease.holds() {
            return Err(DriverError::Interrupted(format!("the wait for the run {}", self.url)));
        }
        let api = HcpApi { lease: Lease::default(), ..self.api.clone() };
        let wind_down = async {
            self.run.refresh(&api).await?;
            self.run.end(&api, true).await?;
            self.finish_logs().await
        };
        let remark = match tokio::time::timeout(GRACE_PERIOD, wind_down).await {
            Err(_) | Ok(Err(_)) if !self.run.is_over() => ", which may still be going,",
            _ => "",
        };
        Err(DriverError::Interrupted(format!("the run {}{remark}", self.url)))
    }

    async fn watch(&mut self, confirm: bool) -> Result<(), DriverError> {
        let (mut poll, mut status) = (PollInterval::default(), String::new());
        let mut confirmable_since: Option<Instant> = None;
        loop {
            if status != self.run.status() {
                self.run.status().clone_into(&mut status);
                tracing::debug!(task_name = %self.job.task.name, status, "the run has moved on");
                poll = PollInterval::default();
            }
            let has_settled = confirmable_since.map(|since| since.elapsed() > SETTLING);
            match self.run.stage() {
                Stage::Confirmable if confirm => {
                    if has_settled != Some(false) {
                        self.run.act(self.api, "apply").await?;
                        confirmable_since = Some(Instant::now());
                    }
                }
                Stage::Confirmable
                    if self.run.0.flag("auto-apply") && has_settled != Some(true) =>
                {
                    confirmable_since.get_or_insert_with(Instant::now);
                }
                Stage::Passing => {
                    if let Some(path) = self.run.part("plan").filter(|_| status != "pending") {
                        self.plan_log.catch_up(self.api, &path).await;
                    }
                }
                Stage::Applying => {
                    if let Some((plan, apply)) = self.run.part("plan").zip(self.run.part("apply")) {
                        self.plan_log.finish(self.api, &plan).await;
                        self.apply_log.catch_up(self.api, &apply).await;
                    }
                }
                _ => return self.finish_logs().await,
            }
            poll.wait().await;
            self.run.refresh(self.api).await?;
        }
    }

    async fn finish_logs(&mut self) -> Result<(), DriverError> {
        if let Some(path) = self.run.part("plan") {
            self.plan_log.finish(self.api, &path).await;
        }
        if self.run.has_applied(self.api).await?
            && let Some(path) = self.run.part("apply")
        {
            self.apply_log.finish(self.api, &path).await;
        }
        Ok(())
    }

    async fn plan(&self) -> Result<Plan, DriverError> {
        Ok(self.describe(&self.read_plan().await?))
    }

    async fn read_plan(&self) -> Result<HcpResource, DriverError> {
        Ok(self.api.get("read the run's plan", &plan_path(&self.run)?).await?)
    }

    fn describe(&self, plan: &HcpResource) -> Plan {
        let count = |name| plan.stated(name).unwrap_or(0);
        let changes = Changes {
            add: count("resource-additions"),
            change: count("resource-changes"),
            destroy: count("resource-destructions"),
        };
        let mut text = diagnostics::without_footer(&self.plan_log.text());
        if self.run.status() == "policy_soft_failed" {
            text.push_str(
                "\nA policy objects to this plan, so a run would wait for an override.\n",
            );
        }
        // Guards and hooks skip a plan without changes. So a plan counts as empty only if the
        // service says so, and the run can no longer be applied.
        let has_changes = [plan, &self.run.0].map(|it| it.stated("has-changes"));
        let is_unchanged = self.run.stage() == Stage::Planned
            && has_changes.contains(&Some(false))
            && !has_changes.contains(&Some(true))
            && changes == Changes::default();
        let url = Some(self.url.clone());
        Plan {
            text,
            changes_present: !is_unchanged,
            changes,
            resources: self.resources,
            // The service counts a replacement as an addition and a destruction.
            deleted: changes.destroy.saturating_sub(changes.add),
            url,
            ..Plan::default()
        }
    }

    async fn failure(&self) -> DriverError {
        let (status, url) = (self.run.status(), &self.url);
        if self.run.stage() == Stage::Dropped {
            return DriverError::Service(format!("the run was {status} in HCP Terraform: {url}"));
        }
        let (command, log) = match self.run.has_applied(self.api).await {
            Ok(true) => ("terraform apply", self.apply_log.text()),
            _ => ("terraform plan", self.plan_log.text()),
        };
        let diagnostics = match log.contains("Error: ") {
            true => format!("{}\n\nRun: {url}", diagnostics::errors(&log, self.job)),
            false => format!(
                "the run ended as {status} with no error from Terraform; a policy, a run task or \
                 the service may have stopped it\n\nRun: {url}"
            ),
        };
        DriverError::Failed { command: command.to_owned(), diagnostics, may_have_changed: true }
    }
}

pub fn plan_path(run: &RemoteRun) -> Result<String, DriverError> {
    run.part("plan").ok_or_else(|| DriverError::Service(format!("{} has no plan", run.0.id)))
}

/// Returns once the job is cancelled, or its lease has run out.
pub async fn stopped(job: &Job) {
    let run_out = async {
        while job.lease.holds() {
            match job.lease.end() {
                Some(end) => tokio::time::sleep_until(end.into()).await,
                None => std::future::pending().await,
            }
        }
    };
    job.cancel.run_until_cancelled(run_out).await;
}

/// Runs work that is safe to drop at any point, until the job is stopped.
pub async fn unless_stopped<T>(
    job: &Job,
    work: impl Future<Output = Result<T, DriverError>>,
) -> Result<T, DriverError> {
    tokio::select! {
        biased;
        () = stopped(job) => Err(DriverError::Interrupted("the work in HCP Terraform".to_owned())),
        result = work => result,
    }
}
