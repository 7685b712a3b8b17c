//! Terraform's commands, for one job in one directory.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::{Terraform, environment, output};
use crate::config::Backend;
use crate::driver::transcript::Clipped;
use crate::driver::{DriverError, Intent, Job, diagnostics};
use crate::files::{self, cannot};
use crate::process::{self, Ended, OutputFile, Work};
use crate::secrets::mask;
use crate::task::{Changes, Outputs, Plan};

/// How much of one command's output is kept, and so the longest plan that is shown whole.
const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// How often a command is tried again after colliding with another.
const COLLISIONS: usize = 8;
/// The commands that start providers.
const WITH_PROVIDERS: [&str; 5] = ["apply", "destroy", "plan", "show", "validate"];
const QUIET: [&str; 2] = ["-no-color", "-input=false"];

pub struct Session<'a> {
    terraform: &'a Terraform,
    job: &'a Job,
    place: Place,
    backend: &'a Backend,
    plugin_cache: Option<&'a Path>,
    work: Work,
}

/// Where the root module is, and whether tfsync may write there.
#[derive(Clone)]
pub enum Place {
    /// The task's directory, which this process owns.
    Owned,
    /// The task's directory, which another process may own.
    Visited,
    /// A stand-in for the task's directory.
    Scratch(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workspace {
    /// The task's. Any command but `init` creates it if it is missing.
    Task,
    /// The one that always exists.
    Default,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Push {
    /// Terraform refuses to replace a later state, or one of another lineage.
    IfNewer,
    Forced,
}

/// How a command ended, where that is no error.
struct Finished {
    code: i32,
    output: String,
}

impl<'a> Session<'a> {
    pub fn new(terraform: &'a Terraform, job: &'a Job, place: Place) -> Self {
        let backend = &terraform.config.backend;
        Self { terraform, job, place, backend, plugin_cache: None, work: Work::Vital }
    }

    /// For a directory whose backend is not the configured one.
    pub fn with_backend(self, backend: &'a Backend) -> Self {
        Self { backend, ..self }
    }

    pub fn dir(&self) -> &Path {
        match &self.place {
            Place::Owned | Place::Visited => &self.job.task.working_dir,
            Place::Scratch(dir) => dir,
        }
    }

    pub async fn get_modules(&self) -> Result<(), DriverError> {
        self.run(&["get", "-no-color"], Workspace::Default, None).await.map(drop)
    }

    pub async fn init(
        &self,
        workspace: Workspace,
        plugin_cache: Option<&Path>,
    ) -> Result<(), DriverError> {
        let session = Session { plugin_cache, place: self.place.clone(), ..*self };
        // With no backend remembered and no stray local state (see `backend`), `-force-copy` only
        // answers the question whether to copy the local backend's state onto itself.
        let args = [&["init", "-force-copy"], &QUIET[..]].concat();
        let result = match session.run(&args, workspace, None).await {
            Err(error) if output::asks_for_upgrade(&error) => {
                session.run(&[&args, &["-upgrade"][..]].concat(), workspace, None).await
            }
            result => result,
        };
        result.map(drop)
    }

    pub async fn apply(&self, intent: Intent) -> Result<Changes, DriverError> {
        let command = if intent == Intent::Destroy { "destroy" } else { "apply" };
        let args = [&[command, "-auto-approve"], &QUIET[..]].concat();
        Ok(output::applied_changes(&self.run(&args, Workspace::Task, None).await?.output))
    }

    pub async fn apply_plan(&self, saved: &Path) -> Result<Changes, DriverError> {
        let saved = saved.to_string_lossy();
        let args = [&["apply"], &QUIET[..], &[&saved]].concat();
        match self.run(&args, Workspace::Task, None).await {
            Err(error) if output::refuses_plan(&error) => Err(DriverError::StalePlan),
            result => Ok(output::applied_changes(&result?.output)),
        }
    }

    pub async fn plan_json(&self, saved: &Path) -> Result<Vec<u8>, DriverError> {
        self.read(&["show", "-json", &saved.to_string_lossy()], Workspace::Task).await
    }

    pub async fn outputs(&self) -> Result<Outputs, DriverError> {
        let json = self.read(&["output", "-json", "tfsync"], Workspace::Task).await?;
        serde_json::from_slice(&json)
            .map_err(|source| DriverError::Unreadable { command: "output", source })
    }

    pub async fn validate(&self) -> Result<(), DriverError> {
        self.run(&["validate", "-no-color"], Workspace::Default, None).await.map(drop)
    }

    /// Plans into the file `saved`.
    pub async fn plan(&self, saved: &Path, extra: &[String]) -> Result<Plan, DriverError> {
        // Terraform would let anyone read it, but keeps the mode of a file that exists.
        files::write_whole(saved, b"", 0o600)?;
        let out = format!("-out={}", saved.display());
        let mut args = [&["plan", "-detailed-exitcode", &out], &QUIET[..]].concat();
        args.extend(extra.iter().map(String::as_str));
        let Finished { code, output: text } = self.run(&args, Workspace::Task, None).await?;
        let changes_present = code != 0;
        let changes = if changes_present {
            output::planned_changes(&self.plan_json(saved).await?)
                .map_err(|source| DriverError::Unreadable { command: "show -json", source })?
        } else {
            Changes::default()
        };
        Ok(Plan {
            text: mask(&diagnostics::without_footer(&text)).into_owned(),
            changes_present,
            changes,
            url: None,
        })
    }

    /// A plan that takes no lock, and leaves the processor and the warm providers to real runs.
    pub async fn look(&self, file: &Path) -> Result<Plan, DriverError> {
        let session = Session { work: Work::Dispensable, place: self.place.clone(), ..*self };
        session.plan(file, &["-lock=false".to_owned()]).await
    }

    /// Asks without creating it.
    pub async fn has_workspace(&self) -> Result<bool, DriverError> {
        let listed = self.read(&["workspace", "list"], Workspace::Default).await?;
        let listed = String::from_utf8_lossy(&listed);
        Ok(output::workspaces(&listed).any(|name| name == self.job.task.name.as_str()))
    }

    pub async fn pull_state(&self) -> Result<Vec<u8>, DriverError> {
        self.read(&["state", "pull"], Workspace::Task).await
    }

    pub async fn push_state(&self, file: &Path, push: Push) -> Result<(), DriverError> {
        let force: &[&str] = if push == Push::Forced { &["-force"] } else { &[] };
        let file = file.to_string_lossy();
        let args = [&["state", "push"], force, &[&file]].concat();
        self.run(&args, Workspace::Task, None).await.map(drop)
    }

    /// Waits for a Terraform that an earlier tfsync left in the directory.
    pub async fn wait_until_vacant(&self) -> Result<(), DriverError> {
        let interrupted = || DriverError::Interrupted("the wait for an earlier Terraform".into());
        self.output_file().await?.ok_or_else(interrupted)?.release();
        Ok(())
    }

    /// Runs a command whose standard output is data, and may hold secrets: it is not recorded.
    async fn read(&self, args: &[&str], workspace: Workspace) -> Result<Vec<u8>, DriverError> {
        let temporary = std::env::temp_dir();
        let unusable = || cannot("use a temporary file in", &temporary);
        let mut file = tempfile::tempfile().map_err(unusable())?;
        self.run(args, workspace, Some(&file)).await?;
        let mut data = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut data)).map_err(unusable())?;
        Ok(data)
    }

    /// Tries again where the command only collided with another task's, and so has done nothing.
    async fn run(
        &self,
        args: &[&str],
        workspace: Workspace,
        stdout: Option<&std::fs::File>,
    ) -> Result<Finished, DriverError> {
        for _ in 0..COLLISIONS {
            match self.run_once(args, workspace, stdout).await {
                Err(error)
                    if self.backend.kind == "pg" && output::is_postgres_collision(&error) =>
                {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(50..500))).await;
                }
                result => return result,
            }
        }
        self.run_once(args, workspace, stdout).await
    }

    async fn run_once(
        &self,
        args: &[&str],
        workspace: Workspace,
        stdout: Option<&std::fs::File>,
    ) -> Result<Finished, DriverError> {
        let Terraform { binary, config, .. } = self.terraform;
        let Job { task, cancel, transcript, .. } = self.job;
        let name = format!("{} {}", self.terraform.program(), args[0]);
        let Some(output_file) = self.output_file().await? else {
            return Err(DriverError::Interrupted(name));
        };
        let line = format!("{} {}", self.terraform.program(), args.join(" "));
        transcript.push(&format!("$ {line}\n"));
        match config.log {
            true => tracing::info!(task_name = %task.name, "running {line}"),
            false => tracing::debug!(task_name = %task.name, "running {line}"),
        }

        // Not masked until it has been read: a secret may be one of Terraform's own words.
        let mut output = Clipped::new(MAX_OUTPUT_BYTES);
        let sink = |lines: &str| {
            output.push(lines);
            transcript.push(&mask(lines));
            for line in lines.lines().filter(|line| config.log && !line.is_empty()) {
                tracing::info!(task_name = %task.name, "{line}");
            }
        };
        let mut command = self.command(args, workspace);
        let may_be_warm = matches!((&self.place, self.work), (Place::Owned, Work::Vital))
            && WITH_PROVIDERS.contains(&args[0]);
        let warm = self.terraform.warm.as_ref().filter(|_| may_be_warm);
        let lease = match warm {
            Some(warm) => warm.lend(self.job, &mut command, |it| self.program(it, workspace)).await,
            None => None,
        };
        if !self.job.lease.holds() {
            return Err(DriverError::Interrupted(name));
        }
        let _running = self.terraform.crowd.join(&mut command, self.job);
        let ended = process::run(command, self.work, output_file, stdout, cancel, sink);
        let Ended::Exited(status) = ended.await.map_err(cannot("run", &binary.path))? else {
            return Err(DriverError::Interrupted(name));
        };
        let output = output.text();
        match status.code() {
            Some(code) if code == 0 || code == 2 && args.contains(&"-detailed-exitcode") => {
                if let Some((warm, lease)) = warm.zip(lease).filter(|_| !cancel.is_cancelled()) {
                    warm.keep(self.job, lease);
                }
                Ok(Finished { code, output })
            }
            code => {
                let mut diagnostics = mask(&diagnostics::errors(&output)).into_owned();
                if code.is_none() || diagnostics.is_empty() {
                    diagnostics = format!("{diagnostics}\n({status})").trim().to_owned();
                }
                Err(DriverError::Failed { command: name, diagnostics })
            }
        }
    }

    fn command(&self, args: &[&str], workspace: Workspace) -> Command {
        let home = &self.job.task.working_dir;
        let mut command = self.program(&self.terraform.binary.path, workspace);
        // `path.cwd` is where Terraform was started, so a module sees the same from a stand-in.
        if let Place::Scratch(dir) = &self.place
            && self.terraform.is_at_least(0, 14)
            && home.is_dir()
        {
            command.current_dir(home).arg(format!("-chdir={}", dir.display()));
        }
        if let Some(dir) = self.plugin_cache {
            // Without the second, a task that has no lock file yet would download again.
            command.env("TF_PLUGIN_CACHE_DIR", dir);
            command.env("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "1");
        }
        command.args(args).stdin(Stdio::null());
        command
    }

    /// Terraform or a provider, in the session's directory and environment.
    fn program(&self, path: &Path, workspace: Workspace) -> Command {
        let (config, task) = (&self.terraform.config, &self.job.task);
        let mut command = Command::new(path);
        let consul = (self.backend.kind == "consul").then_some(&*config.consul);
        environment::set(command.current_dir(self.dir()), consul, self.job);
        let workspace = if workspace == Workspace::Task { task.name.as_str() } else { "default" };
        command.env("TF_WORKSPACE", workspace);
        if config.persist_log && matches!(self.place, Place::Owned) {
            command.env("TF_LOG", "TRACE").env("TF_LOG_PATH", self.dir().join("terraform.log"));
        }
        command
    }

    async fn output_file(&self) -> Result<Option<OutputFile>, DriverError> {
        if !matches!(self.place, Place::Owned) {
            let temporary = std::env::temp_dir();
            let file = OutputFile::anonymous().map_err(cannot("create a file in", &temporary))?;
            return Ok(Some(file));
        }
        let path = self.dir().join(super::OWN_DIR).join("output");
        Ok(OutputFile::claim(&path, &self.job.cancel).await.map_err(cannot("open", &path))?)
    }
}
