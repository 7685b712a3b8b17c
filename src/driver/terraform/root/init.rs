//! `init` for a root. It runs in a stand-in, since it would write the root's lock file.

use std::fs;
use std::path::Path;

use super::{
    BACKEND_MARKER, Sidecar, THEIR_BACKEND_MARKER, backend_digest, checks, overrides,
    their_backend_digest,
};
use crate::driver::source::{Declarations, LOCK_FILE};
use crate::driver::terraform::backend::{LOCAL_STATE, LOCAL_WORKSPACES};
use crate::driver::terraform::providers::{installed_in, packages};
use crate::driver::terraform::scratch::Scratch;
use crate::driver::terraform::session::{RootLocation, Session, WorkspaceChoice};
use crate::driver::terraform::{INITIALISED, Terraform, backend, modules, output};
use crate::driver::{DriverError, Job};
use crate::files::{self, FileError};
use crate::task::{Digest, Task};

impl Terraform {
    pub(super) fn is_root_initialised(&self, task: &Task, sidecar: &Sidecar) -> bool {
        files::holds(&sidecar.data_dir().join(INITIALISED), self.root_digest(task).as_bytes())
    }

    /// `place` says whether the sidecar is the task's own.
    pub(in crate::driver::terraform) async fn init_root(
        &self,
        job: &Job,
        sidecar: &Sidecar,
        place: RootLocation,
    ) -> Result<(), DriverError> {
        let (task, root, marker) =
            (&*job.task, job.task.run_dir(), sidecar.dir.join(BACKEND_MARKER));
        let (digest, backend) = (self.root_digest(task), backend_digest(task));
        let (is_first, is_same_backend) = (!marker.exists(), sidecar.knows_backend(task));
        let is_visit = !matches!(place, RootLocation::Owned);
        let declared = Declarations::of(root).backend.map(|it| it.kind);
        files::remove_if_present(&sidecar.data_dir().join(INITIALISED))?;
        checks::before_init(task, declared.as_deref(), is_first)?;

        // What people have downloaded in the root is used where it fits, so `path.module` is theirs.
        // But tfsync's own downloads may be in the state by now.
        files::create_dir(&modules::directory(&sidecar.dir), 0o700)?;
        if is_first || sidecar.own_downloads().is_empty() {
            files::copy_if_present(&modules::manifest(root), &modules::manifest(&sidecar.dir))?;
        }
        Session::in_root(self, job, place.clone(), sidecar.clone()).get_modules().await?;

        let note = backend::note(&sidecar.dir);
        if !is_same_backend {
            // Should the edit be undone, the marker must not vouch for a note that is gone.
            if !is_first {
                files::write_whole(&marker, b"", 0o600)?;
            }
            files::remove_if_present(&note)?;
            // Their note has the settings that they gave with `-backend-config`.
            if declared.is_some() && task.backend_config.is_empty() {
                files::copy_if_present(&backend::note(root), &note)?;
            }
        }
        match self.init_in_stand_in(job, sidecar, declared.as_deref(), is_visit).await {
            // After a first run, the checks on state notice if the block alone leads elsewhere.
            Err(error) if output::finds_backend_changed(&error) && !is_first => {
                files::remove_if_present(&note)?;
                self.init_in_stand_in(job, sidecar, declared.as_deref(), is_visit).await
            }
            Err(error) if output::finds_backend_changed(&error) => {
                Err(error.with_hint("run `init` in the root, or give the task a `backend_config`"))
            }
            Err(error) if output::asks_to_migrate(&error) => Err(error.with_hint(
                "the root has a local state beside its backend; move it there with `init`, or remove it",
            )),
            Err(error) if output::lacks_workspace(&error) => Err(checks::no_workspace(task)),
            result => result,
        }?;
        overrides::write(job, sidecar, self.config.install.distribution)?;
        checks::after_init(
            &Session::in_root(self, job, place, sidecar.clone()),
            task,
            sidecar,
            is_first,
        )
        .await?;
        if let Some(digest) = their_backend_digest(task) {
            files::write_whole(&sidecar.dir.join(THEIR_BACKEND_MARKER), digest.as_bytes(), 0o600)?;
        }
        files::write_whole(&marker, backend.as_bytes(), 0o600)?;
        Ok(files::write_whole(&sidecar.data_dir().join(INITIALISED), digest.as_bytes(), 0o600)?)
    }

    async fn init_in_stand_in(
        &self,
        job: &Job,
        sidecar: &Sidecar,
        backend: Option<&str>,
        is_visit: bool,
    ) -> Result<(), DriverError> {
        let mut init_args = Vec::new();
        if !backend::note(&sidecar.dir).exists() {
            let unlocked = (is_visit && backend == Some("consul")).then_some("lock=false");
            let settings = job.task.backend_config.iter().map(String::as_str).chain(unlocked);
            init_args.extend(settings.map(|setting| format!("-backend-config={setting}")));
        } else if is_visit {
            backend::note_no_locks(&sidecar.dir)?;
        }
        // `init` would offer to copy a local state onto itself, or make a workspace that is misspelt.
        let is_local = backend.is_none_or(|kind| kind == "local");
        let workspace = if is_local { WorkspaceChoice::Default } else { WorkspaceChoice::Task };
        let scratch = Scratch::mirror(job.task.run_dir(), |name| {
            name == LOCK_FILE || is_local && (name == LOCAL_STATE || name == LOCAL_WORKSPACES)
        })?;
        let (dir, own_lock) = (scratch.dir(), sidecar.dir.join(LOCK_FILE));
        files::copy_if_present(&own_lock, &dir.join(LOCK_FILE))?;
        job.source.impose_lock(dir)?;
        let place = RootLocation::Scratch(dir.to_owned());
        let session = Session::in_root(self, job, place, Sidecar { init_args, ..sidecar.clone() });
        match (&self.cache, is_visit) {
            (Some(cache), false) => cache.init(&session, job, workspace).await,
            (Some(cache), true) => cache.init_aside(&session, job, workspace, &sidecar.dir).await,
            (None, _) => session.init(workspace, None).await,
        }?;
        resolve_links(&sidecar.dir)?;
        files::remove_if_present(&own_lock)?;
        Ok(files::copy_if_present(&dir.join(LOCK_FILE), &own_lock)?)
    }

    /// A digest of what `init` depends on, but for what Terraform notices itself.
    fn root_digest(&self, task: &Task) -> String {
        let root = task.run_dir();
        let theirs =
            [root.join(LOCK_FILE), modules::manifest(root)].map(|it| fs::read_to_string(it).ok());
        let program = (self.program(), self.version().to_string());
        Digest::of(&(program, backend_digest(task), their_backend_digest(task), theirs)).to_string()
    }
}

/// A link to a provider may lead through the stand-in, which is about to go.
fn resolve_links(dir: &Path) -> Result<(), FileError> {
    let installed = installed_in(dir);
    let links =
        packages(&installed).into_iter().map(|it| installed.join(it)).filter(|it| it.is_symlink());
    links
        .into_iter()
        .try_for_each(|link| link.canonicalize().map_or(Ok(()), |real| files::link(&real, &link)))
}
