//! The driver for a Terraform or OpenTofu binary on this machine.
//!
//! A run in the steady state is one process. `init` runs only when what it depends on has changed,
//! or when Terraform asks for it; the workspace, named after the task as in CTS, is chosen through
//! the environment and created by the first apply. A task's own `root` is the job of `root`.

mod backend;
mod copies;
mod cpu_share;
mod environment;
mod hash;
mod inspect;
mod install;
mod modules;
mod output;
mod plan;
mod providers;
mod rescue;
mod root;
mod rotation;
mod scratch;
mod session;
mod state;
mod state_access;
mod task_dir;

use std::path::PathBuf;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, FutureExt};
use indicatif::MultiProgress;
use semver::Version;
use tokio::sync::OnceCell;

use self::cpu_share::CpuShare;
use self::install::Binary;
pub use self::install::InstallError;
use self::providers::{Cache, Warm};
use self::root::Sidecar;
use self::session::{RootLocation, Session, WorkspaceChoice};
pub use self::task_dir::{write_copy, write_variables};
use super::source::{ModuleLayout, refuse_a_root};
use super::{
    Consent, DiscardResult, Driver, DriverError, Intent, Job, State, StateAccess, StateCopies,
    TaskSource,
};
use crate::config::TerraformConfig;
use crate::files::{self, blocking_if_large};
use crate::render::{ROOT_VALUES, Site};
use crate::task::{Changes, Digest, Outputs, Plan, Task};

/// Terraform's own files in a task's directory.
const DATA_DIR: &str = ".terraform";
/// tfsync's own files in a task's directory.
const OWN_DIR: &str = ".tfsync";
/// The file with the digest of what `init` last ran for. It is in `DATA_DIR`, so it is removed with
/// that.
const INITIALISED: &str = "tfsync-init";

pub struct Terraform {
    binary: Binary,
    config: TerraformConfig,
    /// A client to read the state with, if the backend is Consul.
    consul: Option<crate::consul::Client>,
    /// The provider cache. It needs Terraform 0.14, which introduced the lock file.
    cache: Option<Cache>,
    warm: Option<Warm>,
    cpu_share: CpuShare,
    /// Set once an `init` has opened the workspace `default`.
    default_workspace: OnceCell<()>,
}

#[async_trait]
impl Driver for Terraform {
    fn site(&self, task: &Task, source: &TaskSource) -> Site<'_> {
        Site {
            backend: Some(&self.config.backend),
            source: source.address(task),
            aliases: source.aliases(),
            // A person's plan in a root would show the signature as a change.
            can_sign: task.root.is_none(),
            sensitive_variables: self.is_at_least(0, 14),
        }
    }

    fn digest(&self, _: &Task) -> Digest {
        Digest::of(&self.version().to_string())
    }

    async fn apply(&self, job: &Job, intent: Intent) -> Result<Changes, DriverError> {
        let applied = self.in_task_dir(job, |session| session.apply(intent).boxed()).await;
        self.after_apply(job, applied)
    }

    async fn plan(&self, job: &Job) -> Result<Plan, DriverError> {
        let plan = self.in_task_dir(job, |session| {
            let saved = saved_plan(&job.task);
            async move { session.plan(&saved, &[]).await }.boxed()
        });
        plan.await
    }

    async fn plan_creations(&self, job: &Job) -> Result<Plan, DriverError> {
        self.in_task_dir(job, |session| {
            let saved = saved_plan(&job.task);
            async move { session.plan_creations(&saved).await }.boxed()
        })
        .await
    }

    async fn background_plan(&self, job: &Job) -> Result<Plan, DriverError> {
        let aside = scratch::private_dir()?;
        let plan = self.in_task_dir(job, |session| {
            let file = aside.path().join("plan");
            async move { session.background_plan(&file).await }.boxed()
        });
        plan.await
    }

    async fn plan_json(&self, job: &Job) -> Result<Vec<u8>, DriverError> {
        Session::new(self, job, RootLocation::Owned).plan_json(&existing_plan(&job.task)?).await
    }

    async fn apply_plan(&self, job: &Job, _: Consent) -> Result<Changes, DriverError> {
        let saved = existing_plan(&job.task)?;
        self.prepare(job).await?;
        rotation::remember(job)?;
        let session = Session::new(self, job, RootLocation::Owned);
        let changes = self.after_apply(job, session.apply_plan(&saved).await)?;
        files::remove_if_present(&saved)?;
        Ok(changes)
    }

    async fn discard_plan(&self, task: &Task) -> Result<DiscardResult, DriverError> {
        files::remove_if_present(&saved_plan(task))?;
        Ok(DiscardResult::Discarded)
    }

    fn take_over(&self, task: &Task, applied: Option<jiff::Timestamp>) -> Result<(), DriverError> {
        files::remove_if_present(&saved_plan(task))?;
        Ok(applied.map_or(Ok(()), |time| rescue::set_aside_if_older(task, time))?)
    }

    async fn outputs(&self, job: &Job) -> Result<Outputs, DriverError> {
        Session::new(self, job, RootLocation::Owned).outputs().await
    }

    async fn peek_state(&self, task: &Task) -> Option<Option<State>> {
        // A root's Consul is the one that Terraform finds, which need not be tfsync's.
        let consul = self.consul.as_ref().filter(|_| task.root.is_none());
        state::peek(&*self.backend_of(task)?, consul, task).await
    }

    async fn read_state(
        &self,
        job: &Job,
        access: StateAccess,
    ) -> Result<Option<State>, DriverError> {
        match access {
            StateAccess::Settle => self.settled_state(job).await,
            StateAccess::AsLeft => self.state_as_left(job).await,
            StateAccess::Visit => self.visited_state(job).await,
        }
    }

    async fn state_names(&self, job: &Job, prefix: &str) -> Result<Vec<String>, DriverError> {
        let mut names = self.all_state_names(job).await?;
        names.retain(|name| name.starts_with(prefix));
        Ok(Vec::from_iter(names))
    }

    async fn remove_state(&self, job: &Job) -> Result<(), DriverError> {
        self.in_task_dir(job, |session| session.delete_workspace().boxed()).await?;
        self.remove(&job.task)?;
        let dir = &job.task.working_dir;
        Ok(std::fs::remove_dir_all(dir).map_err(files::cannot("remove", dir))?)
    }

    fn copies(&self) -> Option<&dyn StateCopies> {
        Some(self)
    }

    async fn wait_for_earlier_run(&self, job: &Job) -> Result<Option<Vec<String>>, DriverError> {
        task_dir::claim(&job.task)?;
        let printed = Session::new(self, job, RootLocation::Owned).wait_until_vacant().await?;
        Ok(Some(output::creations(&printed)))
    }

    async fn validate(&self, job: &Job) -> Result<(), DriverError> {
        self.in_task_dir(job, |session| session.validate().boxed()).await
    }

    async fn inspect(&self, job: &Job, intent: Intent) -> Result<Plan, DriverError> {
        inspect::inspect(self, job, intent).await
    }

    async fn last_outputs(&self, job: &Job) -> Result<Option<Outputs>, DriverError> {
        let state = self.state_in_clear(job).await?;
        let outputs = |state: State| match job.task.root {
            Some(_) => state.root_outputs().map(Some),
            None => state.outputs(),
        };
        state.map_or(Ok(None), outputs).map_err(DriverError::UnreadableState)
    }

    async fn newest_commit(&self, job: &Job) -> Result<Option<String>, DriverError> {
        modules::newest_commit(self, job).await
    }

    fn has_download(&self, task: &Task) -> bool {
        modules::has_download(task)
    }

    async fn root_variables(&self, job: &Job) -> Result<String, DriverError> {
        let values = job.root.files.iter().filter(|file| file.name == ROOT_VALUES);
        let inputs = root::evaluate(self, job).await?;
        Ok(values.map(|file| &*file.text).chain(["\n", &inputs]).collect())
    }

    async fn prepare(&self, job: &Job) -> Result<(), DriverError> {
        let (task, root) = (job.task.clone(), job.root.clone());
        let session = || Session::new(self, job, RootLocation::Owned);
        task_dir::claim(&task)?;
        session().wait_until_vacant().await?;
        let bytes: usize = root.files.iter().map(|file| file.text.len()).sum();
        blocking_if_large(bytes, move || task_dir::write(&task.working_dir, &root)).await?;
        if job.task.root.is_some() {
            self.prepare_root(job).await?;
        } else if !self.is_initialised(job) {
            self.init(job, WorkspaceChoice::Default).await?;
        }
        rescue::save_state(&session(), &job.task).await
    }
}

impl Terraform {
    /// Finds or installs the binary.
    pub async fn new(
        config: &TerraformConfig,
        progress: &MultiProgress,
    ) -> Result<Self, InstallError> {
        let binary = install::ensure(&config.install, progress).await?;
        tracing::info!(path = %binary.path.display(), version = %binary.version, "found the binary");
        Ok(Self {
            cache: ((binary.version.major, binary.version.minor) >= (0, 14))
                .then(|| Cache::new(config)),
            warm: config.warm_providers.then(|| Warm::new(config.install.distribution)),
            consul: state::consul_client(config),
            config: config.clone(),
            cpu_share: CpuShare::new(),
            default_workspace: OnceCell::new(),
            binary,
        })
    }

    fn version(&self) -> &Version {
        &self.binary.version
    }

    /// Runs `command` in the task's directory, and again after an `init` if it asks for one.
    async fn in_task_dir<T>(
        &self,
        job: &Job,
        command: impl for<'s> Fn(&'s Session<'s>) -> BoxFuture<'s, Result<T, DriverError>>,
    ) -> Result<T, DriverError> {
        self.prepare(job).await?;
        let session = Session::new(self, job, RootLocation::Owned);
        rotation::remember(job)?;
        match command(&session).await {
            Err(error) if output::asks_for_init(&error) && job.task.root.is_some() => {
                self.init_root(job, &Sidecar::of(&job.task), RootLocation::Owned).await?;
                command(&session).await
            }
            Err(error) if output::asks_for_init(&error) => {
                // In the task's workspace `init` also sees the providers that only the state still
                // needs, but it refuses a workspace that does not exist yet.
                if self.init(job, WorkspaceChoice::Task).await.is_err() {
                    self.init(job, WorkspaceChoice::Default).await?;
                }
                command(&session).await
            }
            result => result,
        }
    }

    fn after_apply(
        &self,
        job: &Job,
        applied: Result<Changes, DriverError>,
    ) -> Result<Changes, DriverError> {
        state::make_private(&self.config.backend, &job.task);
        let changes = applied?;
        rotation::settle(job)?;
        Ok(changes)
    }

    async fn init(&self, job: &Job, workspace: WorkspaceChoice) -> Result<(), DriverError> {
        let session = Session::new(self, job, RootLocation::Owned);
        let data_dir = session.dir().join(DATA_DIR);
        // Terraform keeps the backend's credentials there, in a file that anyone may read.
        files::create_dir(&data_dir, 0o700)?;
        files::remove_if_present(&data_dir.join(INITIALISED))?;
        backend::adopt(self, job).await?;
        modules::forget_if_moved(session.dir(), job)?;
        modules::link_surroundings(session.dir(), job)?;
        job.source.impose_lock(session.dir())?;
        match &self.cache {
            Some(cache) => cache.init(&session, job, workspace).await?,
            None => session.init(workspace, None).await?,
        }
        if let Some(sign) = modules::sign_that_it_is_a_root(session.dir(), &job.task) {
            let has_state =
                self.time(&job.task).is_some() || self.state_in_clear(job).await?.is_some();
            refuse_a_root(&job.task, sign, has_state)?;
        }
        if let Some(warm) = &self.warm {
            warm.accept(job).await;
        }
        // Selects the workspace for a person who runs Terraform in the directory.
        files::write_whole(
            &data_dir.join("environment"),
            job.task.state_name().as_str().as_bytes(),
            0o644,
        )?;
        let digest = self.init_digest(job);
        Ok(files::write_whole(&data_dir.join(INITIALISED), digest.as_bytes(), 0o600)?)
    }

    fn is_initialised(&self, job: &Job) -> bool {
        let marker = job.task.working_dir.join(DATA_DIR).join(INITIALISED);
        files::holds(&marker, self.init_digest(job).as_bytes())
    }

    /// A digest of what `init` depends on. It leaves out the module's own requirements: Terraform
    /// asks for `init` when those change.
    fn init_digest(&self, Job { task, source, .. }: &Job) -> String {
        let backend = &self.config.backend;
        let local = source.local.as_ref();
        let local = local.map(|it| (it.real_dir.to_string_lossy(), ModuleLayout::of(task, it)));
        let providers =
            task.providers.iter().map(|provider| (&provider.name, &provider.requirement));
        Digest::of(&(
            (self.program(), self.version().to_string()),
            (&backend.kind, &backend.arguments),
            (task.state_name(), source.address(task), &task.version),
            (format!("{local:?}"), source.lock_file()),
            Vec::from_iter(providers),
        ))
        .to_string()
    }

    fn program(&self) -> &'static str {
        install::names(self.config.install.distribution).program
    }

    fn is_at_least(&self, major: u64, minor: u64) -> bool {
        (self.version().major, self.version().minor) >= (major, minor)
    }
}

/// The file of the saved plan. It holds secrets in clear until it is discarded.
fn saved_plan(task: &Task) -> PathBuf {
    task.working_dir.join(OWN_DIR).join("plan")
}

fn existing_plan(task: &Task) -> Result<PathBuf, DriverError> {
    Some(saved_plan(task)).filter(|path| path.exists()).ok_or(DriverError::StalePlan)
}
