//! `tfsync start`.

use std::time::Duration;

use indicatif::MultiProgress;
use jiff::Timestamp;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::args::ConfigFlags;
use super::exit::{Code, ExitError, OrExit};
use super::setup;
use crate::api::ApiServer;
use crate::cluster::Cluster;
use crate::config::Loaded;
use crate::consul::kv::Kv;
use crate::engine::daemon::{Daemon, Handle, Ownership};
use crate::engine::registry::Registry;
use crate::machines::Fleet;
use crate::registration::Registration;
use crate::store::{Store, StoreError};
use crate::task::AuditEntry;
use crate::{notify, systemd};

pub async fn start(flags: &ConfigFlags) -> Result<Code, ExitError> {
    // This comes first, or an early SIGHUP would end the process. The reload waits for the daemon.
    let hangups = signal(SignalKind::hangup()).or_exit(Code::Failed)?;
    let progress = MultiProgress::new();
    let loaded = setup::configure(flags, &progress)?;
    let config = &loaded.config;
    let local = Store::open(&config.working_dir).or_exit(Code::Failed)?;
    let server = ApiServer::bind(&config.api).await.or_exit(Code::Failed)?;
    let stop = setup::stop_on_signals().or_exit(Code::Failed)?;
    let kv = config.cluster.as_ref().map(Kv::new).transpose().or_exit(Code::BadConfiguration)?;
    let Some(registered_tasks) =
        stop.drain.run_until_cancelled(wait_for_tasks(&loaded, local)).await
    else {
        return Ok(Code::Success);
    };
    let (store, Registry { tasks, orphans }) = registered_tasks.or_exit(Code::Failed)?;
    let catalogs = setup::catalogs(&loaded)?;
    let mut engine =
        setup::engine(&loaded, catalogs, store.clone(), orphans, stop.clone(), &progress).await?;
    engine.runner.is_daemon = true;

    let started = Timestamp::now();
    let daemon = Daemon::new(engine.clone(), tasks).await.or_exit(Code::Failed)?;
    let fleet = Fleet::new(daemon.handle());
    let (mut cluster, mut keeping) = (None, None);
    if let Some((config, kv)) = config.cluster.as_ref().zip(kv) {
        let (daemon, fleet) = (daemon.handle(), fleet.clone());
        cluster = Some(Cluster::join(config, kv, daemon, fleet, store, stop.clone()));
        drop(engine);
    } else {
        let kept = fleet.keep(engine, Ownership::alone(&stop), stop.drain.child_token()).await;
        keeping = Some(tokio::spawn(kept.or_exit(Code::Failed)?));
    }
    let views = cluster.as_ref().map(|it| it.view.clone());
    let notifying =
        tokio::spawn(notify::attend(daemon.handle(), fleet.clone(), views.clone(), started));
    let serving = server.serve(daemon.handle(), fleet, views);
    let registration = config.registration.as_ref().map(|it| Registration::start(it, &config.api));
    let registration = registration.transpose().or_exit(Code::BadConfiguration)?;
    systemd::ready();
    tokio::spawn(reload_on(hangups, daemon.handle(), stop.drain.clone()));
    tokio::spawn(systemd::attend(daemon.handle(), stop.drain.clone()));
    // On a worker, a change goes from its catalog to its run without waking another thread.
    tokio::spawn(daemon.run()).await.or_exit(Code::Failed)?;
    // An idle daemon gets here before `attend` has heard of the stop.
    systemd::stopping();
    if let Some(keeping) = keeping {
        _ = keeping.await;
    }
    if let Some(cluster) = cluster {
        cluster.leave().await;
    }
    if let Some(registration) = registration {
        registration.end().await;
    }
    serving.close().await;
    _ = notifying.await;
    tracing::info!("stopped");
    Ok(Code::Success)
}

/// A cluster's store is in Consul, and the daemon waits for an absent Consul.
async fn wait_for_tasks(loaded: &Loaded, local: Store) -> Result<(Store, Registry), StoreError> {
    let mut said = String::new();
    loop {
        match setup::registered_tasks(loaded, local.clone()).await {
            Err(StoreError::Unavailable(reason)) if reason != said => {
                tracing::warn!(reason, "waiting for the cluster's store");
                said = reason;
            }
            Err(StoreError::Unavailable(_)) => tokio::time::sleep(Duration::from_secs(1)).await,
            result => return result,
        }
    }
}

async fn reload_on(mut hangups: Signal, daemon: Handle, drain: CancellationToken) {
    let reloads = async {
        while hangups.recv().await.is_some() {
            systemd::reloading();
            daemon.audit(&AuditEntry::new("signal".to_owned(), "reload")).await;
            // The daemon logs a refusal, and goes on as it was.
            _ = daemon.reload().await;
            systemd::ready();
        }
    };
    drain.run_until_cancelled(reloads).await;
}
