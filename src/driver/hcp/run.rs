//! A run in the service. Its message says that it is tfsync's, what for and of which inputs, so
//! nothing has to be remembered to pick it up again. Nobody else's run is ever touched.

use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use uuid::Uuid;

use super::resource::{HcpResource, relation};
use super::transport::{HcpApi, HcpError, RETRIES, back_off};
use super::workspace::RemoteWorkspace;
use crate::task::Digest;

const SIGNATURE: &str = "tfsync: ";
/// How often tfsync searches for a run whose creation was not answered, before it asks again.
const MAX_SEARCHES: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunKind {
    /// The run applies by itself, if the workspace has auto-apply.
    Apply,
    /// It waits to be confirmed.
    Plan,
    Destroy,
    Inspect,
    InspectDestroy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Queued, planning or being checked; or a status that tfsync does not know.
    Passing,
    Confirmable,
    /// Only a person with the right to override can let it go on.
    Blocked,
    Applying,
    Applied,
    /// It had nothing to apply, or was only a plan.
    Planned,
    /// Discarded or cancelled.
    Dropped,
    Failed,
}

#[derive(Clone)]
pub struct RemoteRun(pub HcpResource);

/// The waits between polls. They are short at first, since most runs end soon.
pub struct PollInterval(Duration);

impl RunKind {
    pub fn is_speculative(self) -> bool {
        matches!(self, Self::Inspect | Self::InspectDestroy)
    }

    /// How the message of such a run starts. Other versions of tfsync read it.
    fn label(self, digest: Digest) -> String {
        let word = match self {
            Self::Apply => "apply",
            Self::Plan => "plan",
            Self::Destroy => "destroy",
            Self::Inspect => "inspect",
            Self::InspectDestroy => "inspect-destroy",
        };
        format!("{SIGNATURE}{word} {digest} ")
    }
}

impl RemoteRun {
    /// Creates one run and never two: after a lost reply, it searches for the run before it asks
    /// again.
    pub async fn create(
        api: &HcpApi<'_>,
        workspace: &RemoteWorkspace,
        configuration: &str,
        (purpose, digest): (RunKind, Digest),
        variables: &[Value],
    ) -> Result<Self, HcpError> {
        let message = format!("{}({:08x})", purpose.label(digest), Uuid::new_v4().as_fields().0);
        let mut attributes = json!({
            "message": message,
            "is-destroy": matches!(purpose, RunKind::Destroy | RunKind::InspectDestroy),
        });
        match purpose {
            RunKind::Apply | RunKind::Destroy => {}
            RunKind::Plan => attributes["auto-apply"] = json!(false),
            RunKind::Inspect | RunKind::InspectDestroy => attributes["plan-only"] = json!(true),
        }
        if !variables.is_empty() {
            attributes["variables"] = json!(variables);
        }
        let data = json!({ "type": "runs", "attributes": attributes, "relationships": {
            "workspace": relation("workspaces", &workspace.resource.id),
            "configuration-version": relation("configuration-versions", configuration),
        }});
        let (what, mut faults) = (format!("create a run in the workspace {}", workspace.name), 0);
        loop {
            let error = match api.create(&what, "runs", data.clone()).await {
                Err(error) if error.is_unsure() => error,
                result => return result.map(Self),
            };
            // The list leaves speculative runs out unless it is asked for them.
            let path = workspace.path(match purpose.is_speculative() {
                true => "/runs?filter%5Boperation%5D=plan_only",
                false => "/runs",
            });
            // If a gateway timed out, the service may still be creating the run.
            for search in 1..=MAX_SEARCHES {
                back_off(search).await;
                let newest =
                    api.list_until("look for the run just created", &path, |_| true).await?;
                if let Some(run) = newest.into_iter().find(|run| run.text("message") == message) {
                    return Ok(Self(run));
                }
            }
            if faults == RETRIES {
                return Err(error);
            }
            faults += 1;
        }
    }

    /// tfsync's newest run that is not speculative. tfsync creates no run while another is
    /// unfinished.
    pub async fn latest(
        api: &HcpApi<'_>,
        workspace: &RemoteWorkspace,
    ) -> Result<Option<Self>, HcpError> {
        match Self::current(api, workspace).await? {
            Some(run) if is_ours(&run.0) => Ok(Some(run)),
            _ => Self::listed(api, workspace).await,
        }
    }

    /// tfsync's newest run, if it is unfinished. An idle workspace's runs are not listed, since
    /// listing has a low rate limit.
    pub async fn unfinished(
        api: &HcpApi<'_>,
        workspace: &RemoteWorkspace,
    ) -> Result<Option<Self>, HcpError> {
        match Self::current(api, workspace).await? {
            Some(run) if is_ours(&run.0) => Ok(Some(run)),
            None if !workspace.resource.flag("locked") => Ok(None),
            _ => Ok(Self::listed(api, workspace).await?.filter(|run| !run.is_over())),
        }
    }

    async fn current(
        api: &HcpApi<'_>,
        workspace: &RemoteWorkspace,
    ) -> Result<Option<Self>, HcpError> {
        let Some(id) = workspace.resource.related("current-run") else { return Ok(None) };
        Ok(Some(Self::read(api, id).await?).filter(|run| !run.is_over()))
    }

    async fn listed(
        api: &HcpApi<'_>,
        workspace: &RemoteWorkspace,
    ) -> Result<Option<Self>, HcpError> {
        let what = format!("list the runs of the workspace {}", workspace.name);
        let path = workspace.path("/runs");
        let runs = api.list_until(&what, &path, |page| page.iter().any(is_ours)).await?;
        Ok(runs.into_iter().find(is_ours).map(Self))
    }

    async fn read(api: &HcpApi<'_>, id: &str) -> Result<Self, HcpError> {
        api.get(&format!("read the run {id}"), &format!("runs/{id}")).await.map(Self)
    }

    /// Reads the run again. During an outage it keeps its last status, since the run itself goes
    /// on.
    pub async fn refresh(&mut self, api: &HcpApi<'_>) -> Result<(), HcpError> {
        match Self::read(api, &self.0.id).await {
            Ok(run) => *self = run,
            Err(error) if error.is_unsure() => tracing::warn!(%error, "still following the run"),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Sends `apply`, `discard` or `cancel`. If the run's status no longer allows that, the next
    /// poll shows its new status.
    pub async fn act(&self, api: &HcpApi<'_>, action: &str) -> Result<(), HcpError> {
        let (id, body) = (&self.0.id, json!({ "comment": "By tfsync" }));
        let (what, path) =
            (format!("{action} the run {id}"), format!("runs/{id}/actions/{action}"));
        match api.write(&what, Method::POST, &path, Some(body)).await {
            Err(error) if error.status == Some(StatusCode::CONFLICT) => Ok(()),
            result => result,
        }
    }

    /// Ends the run as soon as that is safe. An apply is waited for, unless `interrupt` is set.
    pub async fn end(&mut self, api: &HcpApi<'_>, interrupt: bool) -> Result<(), HcpError> {
        let (mut poll, mut cancelled) = (PollInterval::default(), false);
        while !self.is_over() {
            // A plan that applies by itself may be applying by the time a cancel arrives.
            let may_cancel = interrupt
                || matches!(self.status(), "pending" | "planning") && !self.0.flag("auto-apply");
            if self.can("is-discardable") {
                self.act(api, "discard").await?;
            } else if may_cancel && !cancelled && self.can("is-cancelable") {
                self.act(api, "cancel").await?;
                cancelled = true;
            }
            poll.wait().await;
            self.refresh(api).await?;
        }
        Ok(())
    }

    pub fn is_for(&self, purpose: RunKind, digest: Digest) -> bool {
        self.0.text("message").starts_with(&purpose.label(digest))
    }

    pub fn status(&self) -> &str {
        self.0.text("status")
    }

    pub fn stage(&self) -> Stage {
        match self.status() {
            "applied" => Stage::Applied,
            "planned_and_finished" => Stage::Planned,
            "policy_soft_failed" if self.0.flag("plan-only") => Stage::Planned,
            "policy_soft_failed" if self.can("is-discardable") => Stage::Blocked,
            "errored" | "policy_soft_failed" => Stage::Failed,
            "discarded" | "canceled" | "force_canceled" => Stage::Dropped,
            "policy_override" | "tf_policy_override" => Stage::Blocked,
            status if status.ends_with("_awaiting_decision") => Stage::Blocked,
            _ if self.can("is-confirmable") => Stage::Confirmable,
            // These statuses count as somebody's approval, so each is listed and none is matched by
            // a pattern.
            "confirmed"
            | "pre_apply_running"
            | "pre_apply_completed"
            | "queuing_apply"
            | "apply_queued"
            | "applying"
            | "post_apply_running"
            | "post_apply_completed" => Stage::Applying,
            _ => Stage::Passing,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage(), Stage::Applied | Stage::Planned | Stage::Dropped | Stage::Failed)
    }

    /// A service that does not know a run's own `auto-apply` goes by the workspace's.
    pub fn applies_by_itself(&self, workspace: &RemoteWorkspace) -> bool {
        self.0.stated("auto-apply").unwrap_or(workspace.applies_by_itself())
    }

    /// Whether it has begun to change infrastructure, or is about to.
    pub async fn has_applied(&self, api: &HcpApi<'_>) -> Result<bool, HcpError> {
        Ok(match (self.stage(), self.part("apply")) {
            (Stage::Applying | Stage::Applied, _) => true,
            (Stage::Failed | Stage::Dropped, Some(path)) if self.status() != "discarded" => {
                let apply = api.get("read the run's apply", &path).await?;
                !["pending", "unreachable"].contains(&apply.text("status"))
            }
            _ => false,
        })
    }

    /// The path of its `plan` or its `apply`.
    pub fn part(&self, name: &str) -> Option<String> {
        let collection = if name == "plan" { "plans" } else { "applies" };
        Some(format!("{collection}/{}", self.0.related(name)?))
    }

    fn can(&self, action: &str) -> bool {
        self.0.attributes["actions"][action] == true
    }
}

fn is_ours(run: &HcpResource) -> bool {
    run.text("message").starts_with(SIGNATURE) && !run.flag("plan-only")
}

impl Default for PollInterval {
    fn default() -> Self {
        Self(Duration::from_millis(100))
    }
}

impl PollInterval {
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = self.0.mul_f32(1.2).min(Duration::from_secs(2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_waits_for_the_override_of_any_policy_is_blocked() {
        for status in ["policy_override", "tf_policy_override"] {
            let resource = serde_json::json!({ "id": "run-1", "attributes": { "status": status } });
            let run = RemoteRun(serde_json::from_value(resource).unwrap());
            assert!(matches!(run.stage(), Stage::Blocked), "{status}");
        }
    }
}
