//! What the modes do before they differ: read the configuration, and build the engine.

use std::path::{Path, PathBuf};

use indicatif::MultiProgress;
use tokio::signal::unix::{SignalKind, signal};

use super::args::ConfigFlags;
use super::exit::{Code, ExitError, OrExit};
use crate::catalog::{Catalogs, Saved};
use crate::config::{self, Loaded};
use crate::consul::kv::Kv;
use crate::driver::SetupError;
use crate::engine::registry::{self, Offers, Orphan, Registry};
use crate::engine::{AssemblyError, Engine, Stop};
use crate::store::{Store, StoreError};
use crate::{cluster, logging};

const DEFAULT_FILE: &str = "tfsync.hcl";

/// Reads the configuration, and starts to log as it says.
pub fn configure(flags: &ConfigFlags, progress: &MultiProgress) -> Result<Loaded, ExitError> {
    let loaded = config::load(&paths(flags)?).or_exit(Code::BadConfiguration)?;
    logging::start(&loaded.config.log, progress).or_exit(Code::BadConfiguration)?;
    loaded.log_warnings();
    Ok(loaded)
}

pub fn paths(flags: &ConfigFlags) -> Result<Vec<PathBuf>, ExitError> {
    if !flags.paths.is_empty() {
        Ok(flags.paths.clone())
    } else if Path::new(DEFAULT_FILE).exists() {
        Ok(vec![DEFAULT_FILE.into()])
    } else {
        Err(Code::MissingArgument.because(format!(
            "there is no {DEFAULT_FILE} here; name the configuration with -config-file or -config-dir, \
             or write one with `tfsync init`"
        )))
    }
}

/// The store, with its tasks: the cluster's if there is one, and else `local`.
pub async fn registered_tasks(
    loaded: &Loaded,
    local: Store,
) -> Result<(Store, Registry), StoreError> {
    let store = match &loaded.config.cluster {
        Some(cluster) => {
            let kv =
                Kv::new(cluster).map_err(|error| StoreError::Unavailable(error.to_string()))?;
            let store = Store::shared(kv, local).await?;
            cluster::wait_for_recovery(&store, cluster, &loaded.config).await?;
            store
        }
        None => {
            local.require_never_shared().await?;
            local
        }
    };
    let registry =
        registry::load(&loaded.config.tasks, &loaded.rules, &store, &Offers::new()).await?;
    Ok((store, registry))
}

/// Like `registered_tasks`, for a command that only reads. With a snapshot, a cluster's Consul may
/// be out of reach.
pub async fn visit(loaded: &Loaded, has_snapshot: bool) -> Result<(Store, Registry), ExitError> {
    let local = Store::visit(&loaded.config.working_dir).or_exit(Code::Failed)?;
    match registered_tasks(loaded, local.clone()).await {
        Err(error @ StoreError::Unavailable(_)) if has_snapshot => {
            tracing::warn!(%error, "going on without the cluster's store");
            let registry =
                registry::load(&loaded.config.tasks, &loaded.rules, &local, &Offers::new()).await;
            Ok((local, registry.or_exit(Code::Failed)?))
        }
        result => result.or_exit(Code::Failed),
    }
}

pub fn catalogs(loaded: &Loaded) -> Result<Catalogs, ExitError> {
    Catalogs::new(&loaded.config.catalogs).or_exit(Code::BadConfiguration)
}

/// For a command that reads them once: the configured catalogs, or a snapshot in their place.
pub fn catalogs_to_review(loaded: &Loaded, snapshot: Option<&Path>) -> Result<Catalogs, ExitError> {
    let configured = &loaded.config.catalogs;
    match snapshot {
        Some(path) => Ok(Catalogs::saved(
            configured.keys(),
            Saved::read(path).or_exit(Code::BadConfiguration)?,
        )),
        None => Catalogs::for_single_reads(configured).or_exit(Code::BadConfiguration),
    }
}

pub async fn engine(
    loaded: &Loaded,
    catalogs: Catalogs,
    store: Store,
    orphans: Vec<Orphan>,
    stop: Stop,
    progress: &MultiProgress,
) -> Result<Engine, ExitError> {
    let engine = Engine::new(loaded, catalogs, store, orphans, stop.clone(), progress);
    match stop.drain.run_until_cancelled(engine).await {
        Some(Err(AssemblyError::Driver(SetupError::Install(error)))) => {
            Err(Code::NoTerraform.because(error))
        }
        Some(Err(AssemblyError::Store(error))) => Err(Code::Failed.because(error)),
        Some(engine) => engine.or_exit(Code::BadConfiguration),
        None => Err(Code::Failed.because("stopped before Terraform was installed")),
    }
}

/// A terminal that closes may hang up twice, so that never interrupts an apply.
pub fn stop_on_signals_or_hangup() -> Result<Stop, ExitError> {
    let stop = stop_on_signals().or_exit(Code::Failed)?;
    let (mut hangup, drain) =
        (signal(SignalKind::hangup()).or_exit(Code::Failed)?, stop.drain.clone());
    tokio::spawn(async move {
        hangup.recv().await;
        tracing::info!("hung up; stopping when the running tasks end");
        drain.cancel();
    });
    Ok(stop)
}

/// The first signal lets running applies finish; the second interrupts them.
pub fn stop_on_signals() -> std::io::Result<Stop> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut quit = signal(SignalKind::quit())?;
    let stop = Stop::default();
    let stages = [
        (
            stop.drain.clone(),
            "stopping when the running tasks end; a second signal interrupts them",
        ),
        (stop.interrupt.clone(), "interrupting the running tasks"),
    ];
    tokio::spawn(async move {
        for (stage, message) in stages {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = quit.recv() => {}
            }
            tracing::info!("{message}");
            stage.cancel();
        }
    });
    Ok(stop)
}
