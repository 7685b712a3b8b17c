//! Terraform's commands, for one job in one directory.

mod init;
mod invoke;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::plan::{self, PlanSummary};
use super::root::Sidecar;
use super::{Terraform, backend, output, rotation};
use crate::config::Backend;
use crate::driver::state::root_outputs;
use crate::driver::{DriverError, Intent, Job, State, diagnostics};
use crate::files;
use crate::process::Work;
use crate::secrets::mask;
use crate::task::{Changes, Outputs, Plan};

const QUIET: [&str; 2] = ["-no-color", "-input=false"];

#[derive(Clone)]
pub struct Session<'a> {
    terraform: &'a Terraform,
    job: &'a Job,
    place: RootLocation,
    /// For a command in a task's `root`, or in a stand-in for that.
    root: Option<Sidecar>,
    backend: Cow<'a, Backend>,
    plugin_cache: Option<&'a Path>,
    work: Work,
}

/// Where the root module is, and whether tfsync may write there.
#[derive(Clone)]
pub enum RootLocation {
    /// The task's directory, which this process owns, or its `root`.
    Owned,
    /// The task's directory, which another process may own.
    Visited,
    /// A stand-in for the task's directory.
    Scratch(PathBuf),
    /// A temporary directory in which the inputs of a `root` are computed.
    Evaluation(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkspaceChoice {
    /// The task's workspace. Any command but `init` creates it if it is missing.
    Task,
    /// The workspace `default`, which always exists.
    Default,
    /// One that no task can have, so that `init` lists the others to choose from.
    Missing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Push {
    /// Terraform refuses to replace a later state, or one of another lineage.
    IfNewer,
    Forced,
}

impl<'a> Session<'a> {
    pub fn new(terraform: &'a Terraform, job: &'a Job, place: RootLocation) -> Self {
        let (root, backend) = match place {
            RootLocation::Evaluation(_) => (None, Cow::Owned(backend::local())),
            _ if job.task.root.is_some() => {
                return Self::in_root(terraform, job, place, Sidecar::of(&job.task));
            }
            _ => (None, Cow::Borrowed(&terraform.config.backend)),
        };
        Self { terraform, job, place, root, backend, plugin_cache: None, work: Work::Vital }
    }

    pub fn in_root(
        terraform: &'a Terraform,
        job: &'a Job,
        place: RootLocation,
        sidecar: Sidecar,
    ) -> Self {
        let (backend, root) = (Cow::Owned(sidecar.backend()), Some(sidecar));
        Self { terraform, job, place, root, backend, plugin_cache: None, work: Work::Vital }
    }

    /// For a directory whose backend is not the configured one.
    pub fn with_backend(self, backend: &'a Backend) -> Self {
        Self { backend: Cow::Borrowed(backend), ..self }
    }

    pub fn dir(&self) -> &Path {
        match &self.place {
            RootLocation::Owned | RootLocation::Visited => self.job.task.run_dir(),
            RootLocation::Scratch(dir) | RootLocation::Evaluation(dir) => dir,
        }
    }

    /// The directory that has Terraform's `.terraform`.
    pub fn data_parent(&self) -> &Path {
        self.root.as_ref().map_or(self.dir(), |sidecar| &sidecar.dir)
    }

    /// Computes the outputs of a module that has no resources.
    pub async fn evaluate(&self) -> Result<(), DriverError> {
        let args = [&["apply", "-auto-approve"], &QUIET[..]].concat();
        self.run(&args, WorkspaceChoice::Default, None).await.map(drop)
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
        let outputs = match self.root {
            Some(_) => serde_json::from_slice(&self.read_json(&["output", "-json"]).await?)
                .map(root_outputs),
            None => serde_json::from_slice(&self.read_json(&["output", "-json", "tfsync"]).await?),
        };
        outputs.map_err(|source| DriverError::Unreadable { command: "output", source })
    }

    pub async fn validate(&self) -> Result<(), DriverError> {
        self.run(&["validate", "-no-color"], WorkspaceChoice::Default, None).await.map(drop)
    }

    /// Plans into the file `saved`.
    pub async fn plan(&self, saved: &Path, extra: &[String]) -> Result<Plan, DriverError> {
        let text = self.write_plan(saved, extra).await?;
        self.read_plan(saved, text).await
    }

    /// It saves the `show` if the text names just as many new resources as it counts.
    pub async fn plan_creations(&self, saved: &Path) -> Result<Plan, DriverError> {
        let text = self.write_plan(saved, &[]).await?;
        match output::planned_creations(&text).filter(|_| self.job.root.secrets.is_empty()) {
            Some(addresses) => Ok(Plan { addresses, ..Plan::default() }),
            None => self.read_plan(saved, text).await,
        }
    }

    async fn write_plan(&self, saved: &Path, extra: &[String]) -> Result<String, DriverError> {
        // Terraform would make the plan readable by anyone, but it keeps the mode of an existing
        // file.
        files::write_whole(saved, b"", 0o600)?;
        let out = format!("-out={}", saved.display());
        let mut args = [&["plan", &out], &QUIET[..]].concat();
        args.extend(extra.iter().map(String::as_str));
        self.run(&args, WorkspaceChoice::Task, None).await
    }

    async fn read_plan(&self, saved: &Path, mut text: String) -> Result<Plan, DriverError> {
        if self.root.as_ref().is_some_and(|root| root.cli_config().is_some()) {
            text = output::without_override_warning(&text);
        }
        let json = self.plan_json(saved).await?;
        let PlanSummary {
            changes,
            changes_present,
            resources,
            deleted,
            undeclared,
            addresses,
            footprint,
        } = plan::summary(&json)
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
            addresses,
            footprint: Some(footprint),
            changes,
            ..Plan::default()
        })
    }

    /// A plan that takes no lock, and leaves the processor and the warm providers to real runs.
    pub async fn background_plan(&self, file: &Path) -> Result<Plan, DriverError> {
        let session = Session { work: Work::Dispensable, ..self.clone() };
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

    /// Terraform refuses to delete one that has resources.
    pub async fn delete_workspace(&self) -> Result<(), DriverError> {
        let args = ["workspace", "delete", self.job.task.workspace_name()];
        self.run(&args, WorkspaceChoice::Default, None).await.map(drop)
    }

    pub async fn has_workspace(&self) -> Result<bool, DriverError> {
        Ok(self.workspaces().await?.iter().any(|name| name == self.job.task.workspace_name()))
    }

    /// As `pull_state`, but it creates no workspace.
    pub async fn state(&self) -> Result<Option<State>, DriverError> {
        if self.root.is_some() || self.has_workspace().await? {
            self.pull_state().await
        } else {
            Ok(None)
        }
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
