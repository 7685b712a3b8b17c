//! Builds an engine from a configuration, and another from a changed one.

use std::path::PathBuf;
use std::sync::Arc;

use indicatif::{MultiProgress, ProgressDrawTarget};
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::registry::Orphan;
use super::runner::{Commits, Trials};
use super::{Engine, Runner, Stop};
use crate::catalog::{CatalogError, Catalogs};
use crate::config::Loaded;
use crate::driver::{self, SetupError};
use crate::net::NetError;
use crate::secrets::Secrets;
use crate::store::{Store, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum AssemblyError {
    #[error(transparent)]
    Catalog(#[from] CatalogError),
    #[error(transparent)]
    Secrets(#[from] NetError),
    #[error(transparent)]
    Driver(#[from] SetupError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Engine {
    pub async fn new(
        loaded: &Loaded,
        catalogs: Catalogs,
        store: Store,
        orphans: Vec<Orphan>,
        stop: Stop,
        progress: &MultiProgress,
    ) -> Result<Self, AssemblyError> {
        let Loaded { config, rules, paths, .. } = loaded;
        let config = Arc::new(config.clone());
        let secrets = Secrets::new(&config)?;
        let runner = Runner {
            driver: driver::new(&config.driver, &secrets, progress).await?,
            store,
            secrets,
            config: config.clone(),
            notifications: TaskTracker::new(),
            orphans: Arc::new(orphans),
            commits: Commits::default(),
            trials: Trials::default(),
            freeze_records: Default::default(),
            freeze_reading: Arc::default(),
            is_daemon: false,
            process: Uuid::new_v4(),
        };
        runner.read_freezes().await?;
        let paths: Arc<[PathBuf]> = paths.clone().into();
        Ok(Self { config, paths, rules: rules.clone(), catalogs, runner, stop })
    }

    /// Keeps each part whose settings are the same, with its watches, leases and connections.
    pub(super) async fn reconfigured(
        &self,
        Loaded { config, rules, .. }: &Loaded,
    ) -> Result<Self, AssemblyError> {
        let mut next = self.clone();
        if config.catalogs != self.config.catalogs {
            next.catalogs = Catalogs::new(&config.catalogs)?;
        }
        next.runner.secrets = self.runner.secrets.reconfigured(config)?;
        if config.driver != self.config.driver || config.secrets != self.config.secrets {
            let unseen = MultiProgress::with_draw_target(ProgressDrawTarget::hidden());
            next.runner.driver = driver::new(&config.driver, &next.runner.secrets, &unseen).await?;
        }
        next.runner.config = Arc::new(config.clone());
        Ok(Self { config: next.runner.config.clone(), rules: rules.clone(), ..next })
    }

    /// Waits for the hooks that are still reporting the last runs.
    pub(super) async fn wind_down(&self) {
        self.runner.notifications.close();
        self.stop.interrupt.run_until_cancelled(self.runner.notifications.wait()).await;
    }
}
