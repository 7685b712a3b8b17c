//! One life of the daemon, from its start to its stop or crash.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::expected::{CallResult, Listing};
use super::faults::Faults;
use super::history::{Call, Name};
use super::terraform::ModelTerraform;
use crate::catalog::{Catalogs, ModelCatalog};
use crate::config::{self, Loaded};
use crate::engine::daemon::{Apply, CommandError, Daemon, Handle};
use crate::engine::registry::Registry;
use crate::engine::{Engine, Runner, Stop, registry};
use crate::files;
use crate::secrets::Secrets;
use crate::store::Store;
use crate::task::{Outcome, Run, TaskName};

/// Nothing that is asked of the daemon may take longer, in virtual time.
const LIMIT: Duration = Duration::from_secs(6 * 3600);

/// What a process starts from and leaves behind.
pub struct Surroundings {
    pub config_file: PathBuf,
    pub module: PathBuf,
    pub store: Store,
    pub catalog: Arc<ModelCatalog>,
    pub terraform: ModelTerraform,
    pub faults: Faults,
}

/// Dropping it drops every future of the daemon where it stands, as a kill would.
pub struct Process {
    runtime: Runtime,
    crashed: CancellationToken,
    stop: Stop,
    /// Has the daemon's loop.
    main: TaskTracker,
}

pub enum ProcessEnd {
    Crashed,
    Hung,
}

impl Process {
    pub fn start(around: &Surroundings) -> Result<(Self, Handle), ProcessEnd> {
        let faults = around.faults.clone();
        files::PAUSE.set(Some(Arc::new(move || {
            let faults = faults.clone();
            Box::pin(async move { faults.pause().await })
        })));
        let process = Self {
            runtime: Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()
                .unwrap(),
            crashed: around.faults.revive(),
            stop: Stop::default(),
            main: TaskTracker::new(),
        };
        let Loaded { config, rules, paths, .. } =
            config::load(std::slice::from_ref(&around.config_file)).unwrap();
        let handle = process.run(async {
            let Registry { tasks, orphans } =
                registry::load(&config.tasks, &rules, &around.store, &Default::default())
                    .await
                    .unwrap();
            let config = Arc::new(config);
            let runner = Runner {
                driver: Arc::new(around.terraform.clone()),
                store: around.store.clone(),
                secrets: Secrets::new(&config).unwrap(),
                config: config.clone(),
                notifications: TaskTracker::new(),
                orphans: Arc::new(orphans),
                commits: Default::default(),
                trials: Default::default(),
                freeze_records: Default::default(),
                freeze_reading: Default::default(),
                process: uuid::Uuid::new_v4(),
                is_daemon: true,
            };
            let catalogs = Catalogs::model(config.catalogs.keys(), around.catalog.clone());
            let (paths, stop) = (paths.into(), process.stop.clone());
            let engine = Engine { config, paths, catalogs, runner, rules, stop };
            let daemon = Daemon::new(engine, tasks).await.unwrap();
            let handle = daemon.handle();
            process.main.spawn(daemon.run());
            handle
        })?;
        Ok((process, handle))
    }

    /// Lets the daemon work until `client` is done.
    pub fn run<T>(&self, client: impl Future<Output = T>) -> Result<T, ProcessEnd> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.crashed.cancelled() => Err(ProcessEnd::Crashed),
                result = tokio::time::timeout(LIMIT, client) => result.or(Err(ProcessEnd::Hung)),
            }
        })
    }

    pub fn stop(&self) -> Result<(), ProcessEnd> {
        self.stop.drain.cancel();
        self.main.close();
        self.run(self.main.wait())
    }
}

/// The tasks that the daemon has, but for those on their way in or out.
pub async fn listing(daemon: &Handle) -> Listing {
    let (_, tasks) = daemon.ownerships().await.unwrap();
    let staying =
        tasks.into_iter().filter(|it| !it.is_leaving && !it.is_arriving).map(|it| it.task);
    staying.map(|task| (task.name.to_string(), (task.description.clone(), task.enabled))).collect()
}

/// Also says whether the answer promises that the device has been brought up to date.
pub async fn ask(daemon: &Handle, command: &Call, module: &Path) -> (CallResult, bool) {
    let name = |task: Name| task.parse::<TaskName>().unwrap();
    let apply = |now| if now { Apply::Now(None) } else { Apply::Later };
    let is_applied = |run: Run| matches!(run.outcome, Outcome::Applied { .. });
    let hold = async |task: Name| daemon.status(name(task)).await.unwrap().and_then(|it| it.hold);
    let hold_id = async |task| hold(task).await.map(|hold| hold.id.clone()).unwrap_or_default();
    let result = match *command {
        Call::Create { definition, now } => {
            let created = daemon.create(definition.block(module), apply(now)).await;
            let is_held = hold(definition.name).await.is_some();
            created.map(|_| now && definition.enabled && !is_held)
        }
        Call::Delete(task) => daemon.delete(name(task)).await.map(|()| false),
        Call::Destroy(task) => daemon.destroy(name(task), None).await.map(|()| true),
        Call::Enable { task, now } => daemon.enable(name(task), apply(now)).await.map(|()| now),
        Call::Disable(task) => daemon.disable(name(task)).await.map(|()| false),
        Call::Run(task) => daemon.run(name(task)).await.map(is_applied),
        Call::Sync(task) => daemon.sync(name(task), None).await.map(|()| true),
        Call::Cancel(task) => daemon.cancel(name(task), None).await.map(|()| false),
        Call::Approve(task) => {
            daemon.approve(name(task), hold_id(task).await).await.map(is_applied)
        }
        Call::Reject(task) => {
            daemon.reject(name(task), hold_id(task).await, None).await.map(|()| false)
        }
        Call::Restore(task) => daemon.restore(name(task)).await.map(|()| false),
        Call::Reload => daemon.reload().await.map(|()| false),
    };
    match result {
        Ok(is_up_to_date) => (CallResult::Acknowledged, is_up_to_date),
        Err(CommandError::Failed(_) | CommandError::Unapplied(_)) => (CallResult::Unsure, false),
        Err(_) => (CallResult::Refused, false),
    }
}
