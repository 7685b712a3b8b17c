//! What the modes do before they differ: read the configuration, and build the engine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::MultiProgress;
use tokio::signal::unix::{SignalKind, signal};

use super::args::ConfigFlags;
use super::exit::{Code, Failure, OrExit};
use crate::catalog::Catalogs;
use crate::config::{self, Loaded};
use crate::driver::terraform::Terraform;
use crate::engine::roster::{self, Member};
use crate::engine::{Engine, Runner, Stop};
use crate::logging;
use crate::secrets::Secrets;
use crate::store::Store;

const DEFAULT_FILE: &str = "tfsync.hcl";

/// Reads the configuration, and starts to log as it says.
pub fn configure(flags: &ConfigFlags, progress: &MultiProgress) -> Result<Loaded, Failure> {
    let loaded = config::load(&paths(flags)?).or_exit(Code::BadConfiguration)?;
    logging::start(&loaded.config.log, progress).or_exit(Code::BadConfiguration)?;
    for warning in &loaded.warnings {
        tracing::warn!("{}", format!("{warning:#}").trim_start_matches("warning: "));
    }
    Ok(loaded)
}

pub fn paths(flags: &ConfigFlags) -> Result<Vec<PathBuf>, Failure> {
    if !flags.paths.is_empty() {
        Ok(flags.paths.clone())
    } else if Path::new(DEFAULT_FILE).exists() {
        Ok(vec![DEFAULT_FILE.into()])
    } else {
        Err(Code::MissingArgument.because(format!(
            "there is no {DEFAULT_FILE} here; name the configuration with -config-file or -config-dir"
        )))
    }
}

pub async fn tasks(loaded: &Loaded, store: &Store) -> Result<Vec<Member>, Failure> {
    roster::gather(&loaded.config.tasks, &loaded.rules, store).await.or_exit(Code::Failed)
}

pub async fn engine(
    Loaded { config, rules, .. }: &Loaded,
    store: Store,
    progress: &MultiProgress,
) -> Result<Engine, Failure> {
    let stop = stop_on_signals().or_exit(Code::Failed)?;
    let catalogs = Catalogs::new(&config.catalogs).or_exit(Code::BadConfiguration)?;
    let driver = stop.drain.run_until_cancelled(Terraform::new(&config.terraform, progress)).await;
    let driver =
        driver.ok_or_else(|| Code::Failed.because("stopped before Terraform was installed"))?;
    let driver = Arc::new(driver.or_exit(Code::NoTerraform)?);
    let secrets = Secrets::new(config).or_exit(Code::BadConfiguration)?;
    let runner = Runner { driver, store, secrets, working_dir: config.working_dir.clone() };
    Ok(Engine {
        catalogs,
        runner,
        rules: rules.clone(),
        max_parallel_tasks: config.max_parallel_tasks,
        stop,
    })
}

/// The first signal lets running applies finish; the second interrupts them.
fn stop_on_signals() -> std::io::Result<Stop> {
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
