//! Carries out one of a session's commands: the process, its environment, and what it prints.

use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::{RootLocation, Session, WorkspaceChoice};
use crate::config::Distribution;
use crate::driver::plain::plain;
use crate::driver::terraform::root::Sidecar;
use crate::driver::terraform::{OWN_DIR, Terraform, environment, output, rescue, state};
use crate::driver::{DriverError, Job, diagnostics};
use crate::files::cannot;
use crate::process::{self, Ended, OutputFile, Printed, Work};
use crate::secrets::{Segmenter, mask};

/// How often a command is tried again after colliding with another.
const COLLISIONS: usize = 8;
/// The commands that start providers.
const WITH_PROVIDERS: [&str; 5] = ["apply", "destroy", "plan", "show", "validate"];

impl Session<'_> {
    /// Waits for a Terraform that an earlier tfsync left in the directory, and gives what it printed.
    pub async fn wait_until_vacant(&self) -> Result<String, DriverError> {
        let interrupted = || DriverError::Interrupted("the wait for an earlier Terraform".into());
        let mut file = self.output_file().await?.ok_or_else(interrupted)?;
        let left_over = file.take_left_over();
        file.release();
        Ok(plain(&left_over))
    }

    /// Runs a command whose standard output is data, and may hold secrets: it is not recorded.
    pub(super) async fn read(
        &self,
        args: &[&str],
        workspace: WorkspaceChoice,
    ) -> Result<Vec<u8>, DriverError> {
        let temporary = std::env::temp_dir();
        let unusable = || cannot("use a temporary file in", &temporary);
        let mut file = tempfile::tempfile().map_err(unusable())?;
        self.run(args, workspace, Some(&file)).await?;
        let mut data = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut data)).map_err(unusable())?;
        Ok(data)
    }

    /// Gives its output, not yet masked. Tries again where the command only collided with another
    /// task's, and so has done nothing.
    pub(super) async fn run(
        &self,
        args: &[&str],
        workspace: WorkspaceChoice,
        stdout: Option<&std::fs::File>,
    ) -> Result<String, DriverError> {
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
        workspace: WorkspaceChoice,
        stdout: Option<&std::fs::File>,
    ) -> Result<String, DriverError> {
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

        // This copy is parsed, so it is not masked: a secret may be one of Terraform's own words.
        let mut output = String::new();
        let is_json = stdout.is_none() && args.contains(&"-json");
        let is_logged = config.log && !self.job.is_trial;
        let mut keep = |segment: String| {
            output.push_str(&segment);
            let lines = mask(&segment);
            transcript.push(&lines);
            for line in lines.lines().filter(|line| is_logged && !line.is_empty()) {
                tracing::info!(task_name = %task.name, "{line}");
            }
        };
        let mut segmenter = Segmenter::default();
        let sink = |printed: Printed| match printed {
            // `plain` would end a piece of a long line, perhaps in the middle of a secret.
            Printed::Lines(lines) if is_json && lines.ends_with('\n') => {
                keep(segmenter.push(Printed::Lines(&plain(lines))));
            }
            printed => keep(segmenter.push(printed)),
        };
        let mut command = self.command(args, workspace);
        if args[0] == "init" && self.must_answer_init() {
            command.env_remove("TF_INPUT").stdin(yes().map_err(cannot("run", &binary.path))?);
        }
        let may_be_warm = matches!((&self.place, self.work), (RootLocation::Owned, Work::Vital))
            && self.root.is_none()
            && WITH_PROVIDERS.contains(&args[0]);
        let warm = self.terraform.warm.as_ref().filter(|_| may_be_warm);
        let lease = match warm {
            Some(warm) => warm.lend(self.job, &mut command, |it| self.program(it, workspace)).await,
            None => None,
        };
        if !self.job.lease.holds() {
            return Err(DriverError::Interrupted(name));
        }
        let _running = self.terraform.cpu_share.join(&mut command, self.job);
        let ended = process::run(command, self.work, output_file, stdout, cancel, sink).await;
        keep(segmenter.flush());
        let ended = ended.map_err(cannot("run", &binary.path))?;
        // Only a failure needs to know, and the search takes a while in a long output.
        let has_begun = || ["apply", "destroy"].contains(&args[0]) && output::has_begun(&output);
        if let Some(why) = self.why_state_is_unsaved(&ended, &output).filter(|_| has_begun()) {
            let creating = output::creations(&output);
            return Err(DriverError::CutShort { command: name, why, creating });
        }
        let Ended::Exited(status) = ended else { return Err(DriverError::Interrupted(name)) };
        // Before 1.0 it may leave work undone when it is interrupted, and still report success.
        if !self.terraform.is_at_least(1, 0) && output::was_interrupted(&output) {
            return Err(DriverError::Interrupted(name));
        }
        match status.code() {
            Some(0) => {
                if let Some((warm, lease)) = warm.zip(lease).filter(|_| !cancel.is_cancelled()) {
                    warm.keep(self.job, lease);
                }
                Ok(output)
            }
            code => {
                let mut diagnostics = diagnostics::errors(&output, self.job);
                if code.is_none() || diagnostics.is_empty() {
                    diagnostics = format!("{diagnostics}\n({status})").trim().to_owned();
                }
                Err(DriverError::Failed {
                    command: name,
                    diagnostics,
                    may_have_changed: has_begun(),
                })
            }
        }
    }

    /// `None` if Terraform has written its state, or at least `errored.tfstate`.
    fn why_state_is_unsaved(&self, ended: &Ended, output: &str) -> Option<String> {
        let status = ended.status().filter(|status| !status.success())?;
        let task = &self.job.task;
        let is_unwritten = || {
            rescue::has_failed(task)
                || !rescue::is_due(task) && state::is_local_and_truncated(&self.backend, task)
        };
        // A wrapper that is a shell reports a signal as 128 and its number.
        if status.code().is_none_or(|code| code > 128) || output::was_aborted(output) {
            Some(format!("it was killed, {status}"))
        } else {
            is_unwritten().then(|| "it could not write it; see whether the disk is full".to_owned())
        }
    }

    fn command(&self, args: &[&str], workspace: WorkspaceChoice) -> Command {
        let home = self.job.task.run_dir();
        let mut command = self.program(&self.terraform.binary.path, workspace);
        // `path.cwd` is where Terraform was started, so a module sees the same from a stand-in.
        if let RootLocation::Scratch(dir) = &self.place
            && self.terraform.is_at_least(0, 14)
            && home.is_dir()
        {
            command.current_dir(home).arg(format!("-chdir={}", dir.display()));
        }
        if let Some(dir) = self.plugin_cache {
            // Without the second variable, a task that has no lock file yet would download again.
            command.env("TF_PLUGIN_CACHE_DIR", dir);
            command.env("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE", "1");
        }
        // Options come between the command's own words and its operands.
        let (words, rest) =
            args.split_at(if ["state", "workspace"].contains(&args[0]) { 2 } else { 1 });
        command.args(words);
        if let Some(sidecar) = &self.root {
            self.use_sidecar(&mut command, sidecar, args);
        }
        command.args(rest).stdin(Stdio::null());
        command
    }

    fn use_sidecar(&self, command: &mut Command, sidecar: &Sidecar, args: &[&str]) {
        command.env("TF_DATA_DIR", sidecar.data_dir());
        if let Some(file) = sidecar.cli_config().filter(|_| !["get", "init"].contains(&args[0])) {
            command.env("TF_CLI_CONFIG_FILE", file);
        }
        let is_tofu = self.terraform.config.install.distribution == Distribution::OpenTofu;
        let takes_variables = match args[0] {
            "plan" | "destroy" => true,
            // Older versions refuse them beside a saved plan. Newer ones compare the plan's values with
            // those of the root's own files, and need the ephemeral ones again.
            "apply" => {
                args.contains(&"-auto-approve")
                    || self.terraform.is_at_least(1, if is_tofu { 9 } else { 11 })
            }
            // OpenTofu lets a backend or a module's source use variables.
            _ => is_tofu && self.terraform.is_at_least(1, 8),
        };
        for file in sidecar.variable_files().filter(|_| takes_variables) {
            command.arg(format!("-var-file={}", file.display()));
        }
    }

    /// Terraform or a provider, in the session's directory and environment.
    fn program(&self, path: &Path, workspace: WorkspaceChoice) -> Command {
        let (config, task) = (&self.terraform.config, &self.job.task);
        let mut command = Command::new(path);
        let consul =
            (self.backend.kind == "consul" && self.root.is_none()).then_some(&*config.consul);
        environment::set(command.current_dir(self.dir()), consul, self.job);
        let is_asked = workspace == WorkspaceChoice::Missing;
        let workspace = match (&self.root, workspace) {
            // A `cloud` block may choose the workspace itself.
            (Some(_), WorkspaceChoice::Task) => task.workspace.as_deref(),
            (Some(_), _) => None,
            (None, WorkspaceChoice::Missing) => Some("0-missing"),
            (None, WorkspaceChoice::Task) => Some(task.workspace_name()),
            (None, WorkspaceChoice::Default) => Some("default"),
        };
        command.envs(workspace.map(|name| ("TF_WORKSPACE", name)));
        match self.place {
            _ if is_asked => _ = command.env_remove("TF_INPUT"),
            RootLocation::Owned if config.persist_log => {
                command
                    .env("TF_LOG", "TRACE")
                    .env("TF_LOG_PATH", task.working_dir.join("terraform.log"));
            }
            // These are meant for the root.
            RootLocation::Evaluation(_) => {
                command
                    .env_remove("TF_CLI_ARGS")
                    .env_remove("TF_CLI_ARGS_apply")
                    .env_remove("TF_ENCRYPTION");
            }
            _ => {}
        }
        command
    }

    async fn output_file(&self) -> Result<Option<OutputFile>, DriverError> {
        if !matches!(self.place, RootLocation::Owned) {
            let temporary = std::env::temp_dir();
            let file = OutputFile::anonymous().map_err(cannot("create a file in", &temporary))?;
            return Ok(Some(file));
        }
        let path = self.job.task.working_dir.join(OWN_DIR).join("output");
        Ok(OutputFile::claim(&path, &self.job.cancel).await.map_err(cannot("open", &path))?)
    }
}

/// Standard input that agrees to one question.
fn yes() -> io::Result<io::PipeReader> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(b"yes\n").map(|()| reader)
}
