//! One download and one copy of each provider, for all tasks.
//!
//! Terraform's plugin cache is not safe to share: `init` unpacks into it in place, under other
//! `init`s and running providers. So each `init` gets a cache of its own that links to what the
//! shared one has, and tfsync moves what it downloaded into the shared one by a rename. An entry is
//! whole or absent however a process ends, and taking turns only saves downloads, so no task needs
//! to wait long for another.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use walkdir::WalkDir;

use super::checksums::{self, Fit};
use super::needs::Needs;
use super::{cli_config, installed_in, packages};
use crate::config::{Distribution, TerraformConfig};
use crate::driver::source::{DependencyLock, LOCK_FILE};
use crate::driver::terraform::session::{Session, WorkspaceChoice};
use crate::driver::{DriverError, Job};
use crate::files::{self, FileError, blocking, cannot, link};
use crate::task::Digest;

/// The shared cache, in the working directory. No task's name starts with a dot.
const SHARED: &str = ".providers";
/// Where downloads arrive. It is inside the shared cache, so that a rename can move them there.
const INCOMING: &str = ".tfsync-incoming";
/// The directory in a task's `.terraform` for a build that differs from the shared one.
const PRIVATE: &str = "tfsync-providers";
/// How long an `init` waits for the downloads of others before it makes its own.
const DOWNLOAD_WAIT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Cache {
    default_dir: PathBuf,
    distribution: Distribution,
    /// For each type of provider, held by the `init` that may be downloading it.
    turns: Mutex<HashMap<String, Arc<Mutex<()>>>>,
    /// For each kind of `init` that has succeeded, the packages that it led to.
    met: Mutex<HashMap<Digest, Vec<PathBuf>>>,
}

impl Cache {
    pub fn new(config: &TerraformConfig) -> Self {
        Self {
            default_dir: config.working_dir.join(SHARED),
            distribution: config.install.distribution,
            turns: Mutex::default(),
            met: Mutex::default(),
        }
    }

    /// Runs `init` in the task's directory, and shares what it downloads.
    pub async fn init(
        &self,
        session: &Session<'_>,
        job: &Job,
        workspace: WorkspaceChoice,
    ) -> Result<(), DriverError> {
        let (dir, shared) = (session.dir(), self.dir(job));
        let own = shared
            .join(INCOMING)
            .join(Digest::of(&job.task.working_dir.to_string_lossy()).to_string());
        let view = CacheView { shared, own, installed: installed_in(session.data_parent()) };

        let mut needs = Needs::of(dir).await;
        let lock_file = fs::read_to_string(dir.join(LOCK_FILE)).ok();
        let kind = Digest::of(&(
            (job.task.source(), &job.task.version, view.shared.to_string_lossy()),
            (&needs.types, &needs.requirements, lock_file),
        ));
        if needs.is_partial && job.task.root.is_none() && !self.is_met(kind).await {
            // Modules are fetched without holding a provider's lock. If that fails, `init` reports
            // it.
            let _ = session.get_modules().await;
            needs = Needs::of(dir).await;
        }
        let turns = tokio::time::timeout(DOWNLOAD_WAIT_TIMEOUT, self.take_turns(kind, &needs));
        let _turns = job.cancel.run_until_cancelled(turns).await;

        view.init(session, workspace, Downloads::Shared).await?;
        let used = packages(&view.installed).into_iter().map(|it| view.installed.join(it));
        let used = used.filter_map(|link| fs::read_link(link).ok()).collect();
        self.met.lock().await.insert(kind, used);
        Ok(())
    }

    /// Runs `init` in a scratch directory, and writes to `aside` in place of the shared cache.
    pub async fn init_aside(
        &self,
        session: &Session<'_>,
        job: &Job,
        workspace: WorkspaceChoice,
        aside: &Path,
    ) -> Result<(), DriverError> {
        let (own, installed) = (aside.join("plugin-cache"), installed_in(session.data_parent()));
        let view = CacheView { shared: self.dir(job), own, installed };
        view.init(session, workspace, Downloads::Private).await
    }

    fn dir(&self, job: &Job) -> PathBuf {
        cli_config::plugin_cache(job, self.distribution).unwrap_or_else(|| self.default_dir.clone())
    }

    async fn is_met(&self, kind: Digest) -> bool {
        self.met.lock().await.get(&kind).is_some_and(|used| used.iter().all(|it| it.exists()))
    }

    /// Takes the lock of each provider that may be downloaded, always in the same order. It takes
    /// none if nothing has to be downloaded.
    async fn take_turns(&self, kind: Digest, needs: &Needs) -> Vec<OwnedMutexGuard<()>> {
        let mut held = Vec::new();
        for provider in &needs.types {
            if self.is_met(kind).await {
                break;
            }
            let turn = self.turns.lock().await.entry(provider.clone()).or_default().clone();
            held.push(turn.lock_owned().await);
        }
        if self.is_met(kind).await { Vec::new() } else { held }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Downloads {
    Shared,
    Private,
}

/// The shared cache as one `init` sees it.
#[derive(Clone)]
struct CacheView {
    shared: PathBuf,
    /// The directory that Terraform is given as its plugin cache.
    own: PathBuf,
    installed: PathBuf,
}

impl CacheView {
    async fn init(
        &self,
        session: &Session<'_>,
        workspace: WorkspaceChoice,
        mut downloads: Downloads,
    ) -> Result<(), DriverError> {
        let (shared, dir) = (self.shared.clone(), session.dir().to_owned());
        // Terraform would unpack a download that it prefers through the link, over the shared copy.
        let judged: Vec<(PathBuf, Fit)> = blocking(move || {
            let lock = DependencyLock::read(&dir);
            packages(&shared)
                .into_iter()
                .map(|it| (it.clone(), checksums::judge(&lock, &shared, &it)))
                .collect()
        })
        .await;
        let those = |fit: Fit| {
            Vec::from_iter(judged.iter().filter(|it| it.1 == fit).map(|it| it.0.clone()))
        };
        let (offered, damaged) = (those(Fit::Usable), those(Fit::Damaged));
        let mut view = self.clone();
        if downloads == Downloads::Shared && !those(Fit::Foreign).is_empty() {
            (view.own, downloads) = (self.installed.with_file_name(PRIVATE), Downloads::Private);
        }
        if let Err(error) = view.open(&offered) {
            tracing::warn!(%error, "not sharing providers between tasks");
            return session.init(workspace, None).await;
        }
        let result = session.init(workspace, Some(&view.own)).await;
        if downloads == Downloads::Shared {
            blocking(move || view.close(&damaged)).await?;
        }
        result
    }

    fn open(&self, offered: &[PathBuf]) -> Result<(), FileError> {
        // Anything in this directory was left by an `init` that was killed.
        let _ = fs::remove_dir_all(&self.own);
        for link in packages(&self.installed).iter().map(|package| self.installed.join(package)) {
            if !link.exists() {
                files::remove_if_present(&link)?;
            }
        }
        files::create_dir(&self.own, 0o750)?;
        let mut offered = offered.iter().filter(|package| self.shared.join(package).is_dir());
        offered.try_for_each(|it| link(&self.shared.join(it), &self.own.join(it)))
    }

    /// Shares what `init` has downloaded. Terraform links a package only once it is complete and
    /// checked, so this is safe after a failed `init` too.
    fn close(&self, damaged: &[PathBuf]) -> Result<(), FileError> {
        for package in packages(&self.installed) {
            let [installed, own, shared] =
                [&self.installed, &self.own, &self.shared].map(|root| root.join(&package));
            if !own.exists() || installed.canonicalize().ok() != own.canonicalize().ok() {
                continue;
            }
            // A link leads to the shared cache, or to a mirror on this machine.
            let target = match fs::read_link(&own) {
                Ok(target) => target,
                Err(_) => {
                    if damaged.contains(&package) || !shared.exists() {
                        let _ = fs::rename(&shared, own.with_extension("replaced"));
                    }
                    publish(&own, &shared).map_err(cannot("create", &shared))?;
                    shared
                }
            };
            link(&target, &installed)?;
        }
        fs::remove_dir_all(&self.own).map_err(cannot("remove", &self.own))
    }
}

fn publish(package: &Path, entry: &Path) -> io::Result<()> {
    // Without a sync, a power cut could leave a short file, which a task with no lock file would
    // trust.
    for file in WalkDir::new(package).into_iter().flatten().filter(|it| it.file_type().is_file()) {
        File::open(file.path())?.sync_all()?;
    }
    fs::create_dir_all(entry.parent().unwrap_or(entry))?;
    match fs::rename(package, entry) {
        Ok(()) => checksums::record(entry),
        // Another task has shared the same package meanwhile.
        Err(_) if entry.is_dir() => Ok(()),
        Err(error) => Err(error),
    }
}
