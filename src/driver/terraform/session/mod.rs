//! Terraform's commands, for one job in one directory.

mod invoke;

use std::path::{Path, PathBuf};

use super::plan::{self, PlanSummary};
use super::{Terraform, output, rotation};
use crate::config::Backend;
use crate::driver::{DriverError, Intent, Job, State, diagnostics};
use crate::files;
use crate::process::Work;
use crate::secrets::mask;
use crate::task::{Changes, Outputs, Plan};

const QUIET: [&str; 2] = ["-no-color", "-input=false"];

pub struct Session<'a> {
    terraform: &'a Terraform,
    job: &'a Job,
    place: RootLocation,
    backend: &'a Backend,
    plugin_cache: Option<&'a Path>,
    work: Work,
}

/// Where the root module is, and whether tfsync may write there.
#[derive(Clone)]
pub enum RootLocation {
    /// The task's directory, which this process owns.
    Owned,
    /// The task's directory, which another process may own.
    Visited,
    /// A stand-in for the task's directory.
    Scratch(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkspaceChoice {
    /// The task's workspace. Any command but `init` creates it if it is missing.
    Task,
    /// The workspace `default`, which always exists.
    Default,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Push {
    /// Terraform refuses to replace a later state, or one of another lineage.
    IfNewer,
    Forced,
}

impl<'a> Session<'a> {
    pub fn new(terraform: &'a Terraform, job: &'a Job, place: RootLocation) -> Self {
        let backend = &terraform.config.backend;
        Self { terraform, job, place, backend, plugin_cache: None, work: Work::Vital }
    }

    /// For a directory whose backend is not the configured one.
    pub fn with_backend(self, backend: &'a Backend) -> Self {
        Self { backend, ..self }
    }

    pub fn dir(&self) -> &Path {
        match &self.place {
            RootLocation::Owned | RootLocation::Visited => &self.job.task.working_dir,
            RootLocation::Scratch(dir) => dir,
        }
    }

    pub async fn get_modules(&self) -> Result<(), DriverError> {
        self.run(&["get", "-no-color"], WorkspaceChoice::Default, None).await.map(drop)
    }

    pub async fn init(
        &self,
        workspace: WorkspaceChoice,
        plugin_cache: Option<&Path>,
    ) -> Result<(), DriverError> {
        let session = Session { plugin_cache, place: self.place.clone(), ..*self };
        // With no backend remembered and no stray local state (see `backend`), `-force-copy` only
        // answers the question whether to copy the local backend's state onto itself.
        let quiet: &[&str] = if self.must_answer_init() { &["-no-color"] } else { &QUIET };
        let args = [&["init", "-force-copy"], quiet].concat();
        let result = match session.run(&args, workspace, None).await {
            Err(error) if output::asks_for_upgrade(&error) => {
                session.run(&[&args, &["-upgrade"][..]].concat(), workspace, None).await
            }
            result => result,
        };
        result.map(drop)
    }

    /// Before 1.0, `init` may ask that question in spite of `-force-copy`, and fails if it cannot.
    fn must_answer_init(&self) -> bool {
        self.backend.kind == "local" && !self.terraform.is_at_least(1, 0)
    }

    pub async fn apply(&self, intent: Intent) -> Result<Changes, DriverError> {
        let command = if intent == Intent::Destroy { "destroy" } else { "apply" };
        let mut args = [&[command, "-auto-approve"], &QUIET[..]].concat();
        // Terraform's time to print the diff of a long text is quadratic in its lines, and delays
        // the apply. With `-json` it prints no diffs.
        if self.job.root.has_parts() && self.terraform.is_at_least(1, 0) {
            args.push("-json");
        }
        self.applied_changes(command, &self.run(&args, WorkspaceChoice::Task, None).await?)
    }

    pub async fn apply_plan(&self, saved: &Path) -> Result<Changes, DriverError> {
        let saved = saved.to_string_lossy();
        let args = [&["apply"], &QUIET[..], &[&saved]].concat();
        match self.run(&args, WorkspaceChoice::Task, None).await {
            Err(error) if output::refuses_plan(&error) => Err(DriverError::StalePlan),
            result => self.applied_changes("apply", &result?),
        }
    }

    fn applied_changes(&self, command: &str, printed: &str) -> Result<Changes, DriverError> {
        output::applied_changes(printed)
            .ok_or_else(|| self.unconfirmed(command, "that it is complete"))
    }

    pub async fn plan_json(&self, saved: &Path) -> Result<Vec<u8>, DriverError> {
        self.read_json(&["show", "-json", &saved.to_string_lossy()]).await
    }

    pub async fn outputs(&self) -> Result<Outputs, DriverError> {
        let json = self.read_json(&["output", "-json", "tfsync"]).await?;
        serde_json::from_slice(&json)
            .map_err(|source| DriverError::Unreadable { command: "output", source })
    }

    pub async fn validate(&self) -> Result<(), DriverError> {
        self.run(&["validate", "-no-color"], WorkspaceChoice::Default, None).await.map(drop)
    }

    /// Plans into the file `saved`.
    pub async fn plan(&self, saved: &Path, extra: &[String]) -> Result<Plan, DriverError> {
        // Terraform would make the plan readable by anyone, but it keeps the mode of an existing
        // file.
        files::write_whole(saved, b"", 0o600)?;
        let out = format!("-out={}", saved.display());
        let mut args = [&["plan", &out], &QUIET[..]].concat();
        args.extend(extra.iter().map(String::as_str));
        let text = self.run(&args, WorkspaceChoice::Task, None).await?;
        let json = self.plan_json(saved).await?;
        let PlanSummary { changes, changes_present, resources, deleted, undeclared } =
            plan::summary(&json)
                .map_err(|source| DriverError::Unreadable { command: "show -json", source })?;
        if changes_present && !self.job.root.secrets.is_empty() {
            rotation::remember_replaced(&json);
        }
        Ok(Plan {
            text: mask(&diagnostics::without_footer(&text)).into_owned(),
            changes_present,
            resources: Some(resources),
            deleted,
            undeclared,
            changes,
            url: None,
        })
    }

    /// A plan that takes no lock, and leaves the processor and the warm providers to real runs.
    pub async fn background_plan(&self, file: &Path) -> Result<Plan, DriverError> {
        let session = Session { work: Work::Dispensable, place: self.place.clone(), ..*self };
        session.plan(file, &["-lock=false".to_owned()]).await
    }

    /// It creates no workspace.
    pub async fn workspaces(&self) -> Result<Vec<String>, DriverError> {
        let listed = self.read(&["workspace", "list"], WorkspaceChoice::Default).await?;
        let names = Vec::from_iter(
            output::workspaces(&String::from_utf8_lossy(&listed)).map(str::to_owned),
        );
        // Only the `remote` backend can be without a default workspace.
        if !names.iter().any(|name| name == "default") && self.backend.kind != "remote" {
            return Err(self.unconfirmed("workspace list", "the default workspace"));
        }
        Ok(names)
    }

    pub async fn has_workspace(&self) -> Result<bool, DriverError> {
        Ok(self.workspaces().await?.iter().any(|name| name == self.job.task.state_name().as_str()))
    }

    /// As `pull_state`, but it creates no workspace.
    pub async fn state(&self) -> Result<Option<State>, DriverError> {
        if self.has_workspace().await? { self.pull_state().await } else { Ok(None) }
    }

    /// The task's state, unless nothing has ever been applied to it.
    pub async fn pull_state(&self) -> Result<Option<State>, DriverError> {
        let printed = self.read(&["state", "pull"], WorkspaceChoice::Task).await?;
        match output::json_object(&printed) {
            Some(json) => State::parse(json.to_vec()).map_err(DriverError::UnreadableState),
            None if printed.trim_ascii().is_empty() => Ok(None),
            None => Err(self.unconfirmed("state pull", "JSON")),
        }
    }

    async fn read_json(&self, args: &[&str]) -> Result<Vec<u8>, DriverError> {
        let printed = self.read(args, WorkspaceChoice::Task).await?;
        let json =
            output::json_object(&printed).ok_or_else(|| self.unconfirmed(args[0], "JSON"))?;
        Ok([json, b"\n"].concat())
    }

    fn unconfirmed(&self, command: &str, expected: &'static str) -> DriverError {
        DriverError::Unconfirmed {
            command: format!("{} {command}", self.terraform.program()),
            expected,
        }
    }

    pub async fn push_state(&self, file: &Path, push: Push) -> Result<(), DriverError> {
        let force: &[&str] = if push == Push::Forced { &["-force"] } else { &[] };
        let file = file.to_string_lossy();
        let args = [&["state", "push"], force, &[&file]].concat();
        self.run(&args, WorkspaceChoice::Task, None).await.map(drop)
    }
}
