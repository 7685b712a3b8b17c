//! `init`, which moves no provider that it need not, and opens the workspace `default` only where it must.

use std::path::Path;

use super::{QUIET, RootLocation, Session, WorkspaceChoice};
use crate::driver::source::DependencyLock;
use crate::driver::terraform::{DATA_DIR, output};
use crate::driver::{DriverError, Job, Transcript};
use crate::files;

impl Session<'_> {
    pub async fn get_modules(&self) -> Result<(), DriverError> {
        self.run(&["get", "-no-color"], WorkspaceChoice::Default, None).await.map(drop)
    }

    /// A provider whose locked version no longer meets its constraint is chosen anew, unless it is
    /// the module's or the root's own lock file that has it.
    pub async fn init(
        &self,
        workspace: WorkspaceChoice,
        plugin_cache: Option<&Path>,
    ) -> Result<(), DriverError> {
        let session = Session { plugin_cache, ..self.clone() };
        loop {
            let Err(error) = session.init_backend(workspace).await else { return Ok(()) };
            let outgrown = output::outgrown_providers(&error);
            let theirs = self.job.source.lock();
            if outgrown.iter().any(|address| theirs.get(address).is_some()) {
                return Err(error.with_hint("update the lock file beside the module or the root"));
            }
            if !DependencyLock::release(self.dir(), &outgrown)? {
                return Err(error);
            }
        }
    }

    async fn init_backend(&self, workspace: WorkspaceChoice) -> Result<(), DriverError> {
        if workspace == WorkspaceChoice::Task || self.backend.has_free_default() {
            return self.run_init(workspace).await;
        }
        match self.run_init(WorkspaceChoice::Task).await {
            Err(error) if output::lacks_workspace(&error) => {}
            result => return result,
        }
        // This backend has no `default`, and is noted although `init` has failed.
        if self.backend.kind == "remote" {
            let create = ["workspace", "new", "-no-color", self.job.task.workspace_name()];
            self.run(&create, WorkspaceChoice::Task, None).await?;
            return self.run_init(WorkspaceChoice::Task).await;
        }
        // The first `init` locks `default` to write an empty state there, so it runs alone.
        let mut is_first = false;
        let first = self.terraform.default_workspace.get_or_try_init(|| {
            is_first = true;
            self.run_init(workspace)
        });
        first.await?;
        if is_first { Ok(()) } else { self.run_init(workspace).await }
    }

    /// The workspaces, where the backend has not been initialised. It writes nothing there.
    pub async fn offered_workspaces(&self) -> Result<Vec<String>, DriverError> {
        let job = Job { transcript: Transcript::default(), is_trial: true, ..self.job.clone() };
        match (Session { job: &job, ..self.clone() }).run_init(WorkspaceChoice::Missing).await {
            Err(error) if !output::lacks_workspace(&error) => Err(error),
            _ if self.backend.kind == "remote" => self.workspaces().await,
            _ => Ok(output::offered_workspaces(&job.transcript.text())),
        }
    }

    async fn run_init(&self, workspace: WorkspaceChoice) -> Result<(), DriverError> {
        let mut args = vec!["init"];
        match &self.root {
            // A root's state is never moved, and its modules have been fetched in its own directory.
            Some(root) => {
                args.extend(["-get=false"].into_iter().chain(root.init_args.iter().map(|it| &**it)))
            }
            // With no backend remembered and no stray local state (see `backend`), this only answers
            // the question whether to copy the local backend's state onto itself.
            None => args.push("-force-copy"),
        }
        let may_ask = self.must_answer_init() || workspace == WorkspaceChoice::Missing;
        args.extend(if may_ask { &["-no-color"][..] } else { &QUIET });
        // If the workspace is missing and there is only one other, `init` selects that, and then
        // makes the missing one all the same. It stops if it cannot write down its selection.
        let is_named = self.root.is_none() || self.job.task.workspace.is_some();
        let must_exist =
            workspace != WorkspaceChoice::Default && !matches!(self.place, RootLocation::Owned);
        let selection = self.data_parent().join(DATA_DIR).join("environment");
        if is_named && must_exist && !selection.exists() {
            files::create_dir(&selection, 0o700)?;
        }
        let result = self.run(&args, workspace, None).await;
        _ = std::fs::remove_dir(selection);
        result.map(drop)
    }

    /// Before 1.0, `init` may ask that question in spite of `-force-copy`, and fails if it cannot.
    pub(super) fn must_answer_init(&self) -> bool {
        self.root.is_none() && self.backend.kind == "local" && !self.terraform.is_at_least(1, 0)
    }
}
