//! Decides which providers stay running between a task's commands.
//!
//! - A provider resolves relative paths where it was started, so it serves one task. It serves one
//!   Terraform at a time, and one set of settings and variables for life.
//! - Attached, all configurations of a provider are one process. A provider that has several is left
//!   to Terraform.
//! - Terraform checks neither the checksum nor the version of an attached provider. So none is
//!   started until a cold command has accepted these very binaries for these requirements.
//! - Only a command that succeeds hands its providers on. After any other they are killed, and the
//!   next command is cold.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

use tokio::process::Command;
use tokio::sync::OwnedSemaphorePermit;

use super::needs::Needs;
use super::pool::{Pool, lock};
use super::servers::Servers;
use super::{cli_config, installed_in, packages};
use crate::config::Distribution;
use crate::driver::Job;
use crate::driver::source::{DependencyLock, LOCK_FILE};
use crate::driver::terraform::environment;
use crate::task::{Digest, TaskName};

const MAX_SERVERS: usize = 8;
const MAX_IDLE: Duration = Duration::from_secs(10 * 60);
const MAX_START: Duration = Duration::from_secs(30);
/// A large provider spends much of a run collecting garbage. This trades memory for that time.
const GOGC: &str = "400";

pub struct Warm {
    distribution: Distribution,
    pool: Pool<RunningProviders>,
    /// For each task, the installation that Terraform last accepted.
    accepted: Mutex<HashMap<TaskName, Digest>>,
    /// For each task, the `key` of the settings with which its providers failed to start.
    refused: Mutex<HashMap<TaskName, Digest>>,
}

struct RunningProviders {
    key: Digest,
    servers: Servers,
    _room: OwnedSemaphorePermit,
}

/// One command's hold on its task's providers. Dropping it kills them.
pub struct WarmLease {
    installation: Digest,
    running: Option<RunningProviders>,
}

/// The providers in a task's directory that may be kept warm.
struct Installation {
    /// Each provider's address, with its binary.
    binaries: Vec<(String, PathBuf)>,
    digest: Digest,
}

impl Warm {
    pub fn new(distribution: Distribution) -> Self {
        let (accepted, refused) = Default::default();
        Self { distribution, pool: Pool::new(MAX_SERVERS, MAX_IDLE), accepted, refused }
    }

    /// Attaches `terraform` to warm providers if it can. `command` gives a program the directory and
    /// environment that Terraform has.
    pub async fn lend(
        &self,
        job: &Job,
        terraform: &mut Command,
        command: impl Fn(&Path) -> Command,
    ) -> Option<WarmLease> {
        let task = &job.task.name;
        let (kept, accepted) = (self.pool.take(task), lock(&self.accepted).remove(task));
        if cli_config::overrides_providers(job, self.distribution) {
            return None;
        }
        let installation = Installation::read(job).await?;
        let key = key(job, installation.digest, terraform)?;
        let mut running = None;
        if accepted == Some(installation.digest) && lock(&self.refused).get(task) != Some(&key) {
            let fits = |mut it: RunningProviders| {
                (it.key == key && it.servers.are_running()).then_some(it)
            };
            running = match kept.and_then(fits) {
                None => self.start(job, key, &installation, command).await,
                kept => kept,
            };
        }
        let running = running.filter(|it| it.servers.attach(terraform).is_ok());
        Some(WarmLease { installation: installation.digest, running })
    }

    /// Keeps the providers running for the next command. Call it after a command has succeeded.
    pub fn keep(&self, job: &Job, lease: WarmLease) {
        lock(&self.accepted).insert(job.task.name.clone(), lease.installation);
        if let Some(running) = lease.running {
            self.pool.put(&job.task.name, running);
        }
    }

    /// Records the installed providers as checked by Terraform. Call it after `init` has succeeded.
    pub async fn accept(&self, job: &Job) {
        if let Some(installation) = Installation::read(job).await {
            lock(&self.accepted).insert(job.task.name.clone(), installation.digest);
        }
    }

    async fn start(
        &self,
        job: &Job,
        key: Digest,
        installation: &Installation,
        command: impl Fn(&Path) -> Command,
    ) -> Option<RunningProviders> {
        let size = Some(installation.binaries.len()).filter(|it| (1..=MAX_SERVERS).contains(it))?;
        let _room = self.pool.reserve(size.try_into().ok()?)?;
        let start = tokio::time::timeout(MAX_START, async {
            let mut servers = Servers::new()?;
            for (address, binary) in &installation.binaries {
                let mut provider = command(binary);
                if environment::variable(job, "GOGC").is_none() {
                    provider.env("GOGC", GOGC);
                }
                servers.start(address, provider).await?;
            }
            io::Result::Ok(servers)
        });
        let task_name = &job.task.name;
        match job.cancel.run_until_cancelled(start).await?.unwrap_or_else(|it| Err(it.into())) {
            Ok(servers) => {
                tracing::debug!(%task_name, "started warm providers");
                Some(RunningProviders { key, servers, _room })
            }
            Err(error) => {
                tracing::warn!(%task_name, %error, "cannot keep the task's providers warm");
                lock(&self.refused).insert(task_name.clone(), key);
                None
            }
        }
    }
}

/// A digest of every setting that a running provider may have read.
fn key(job: &Job, installation: Digest, terraform: &Command) -> Option<Digest> {
    let settings = job.root.files.iter().filter(|file| !file.is_catalog_data()).map(|it| &it.text);
    let environment = Vec::from_iter(terraform.as_std().get_envs());
    // The inode tells a directory from one that was removed and made again at the same path.
    let dir = fs::metadata(&job.task.working_dir).ok()?;
    Some(Digest::of(&(installation, Vec::from_iter(settings), environment, dir.dev(), dir.ino())))
}

impl Installation {
    async fn read(job: &Job) -> Option<Self> {
        let dir = &job.task.working_dir;
        let needs = Some(Needs::of(dir).await).filter(|needs| !needs.is_partial)?;
        let lock_file = fs::read_to_string(dir.join(LOCK_FILE)).ok()?;
        let (lock, root) = (DependencyLock::read(dir), installed_in(dir));
        let (mut binaries, mut stamps) = (Vec::new(), Vec::new());
        for package in packages(&root) {
            let Some(address) = lock.address_of(&package) else { continue };
            let kind = address.rsplit('/').next()?;
            if needs.configured_elsewhere.contains(kind) {
                continue;
            }
            let binary = executable(&root.join(&package), kind)?;
            let file = fs::metadata(&binary).ok()?;
            stamps.push((file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
            binaries.push((address, binary));
        }
        let digest = Digest::of(&(lock_file, needs.requirements, stamps));
        Some(Self { binaries, digest })
    }
}

/// The file that Terraform would choose.
fn executable(package: &Path, kind: &str) -> Option<PathBuf> {
    let stem = format!("terraform-provider-{kind}");
    let is_named = |path: &PathBuf| {
        let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(&stem));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.'])) && path.is_file()
    };
    fs::read_dir(package).ok()?.flatten().map(|entry| entry.path()).filter(is_named).min()
}
