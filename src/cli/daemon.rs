//! `tfsync start`.

use indicatif::MultiProgress;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::args::ConfigFlags;
use super::exit::{Code, Failure, OrExit};
use super::setup;
use crate::api::Server;
use crate::engine::daemon::{Daemon, Handle};
use crate::registration::Registration;
use crate::store::Store;
use crate::systemd;

pub async fn start(flags: &ConfigFlags) -> Result<Code, Failure> {
    // First, or an early SIGHUP would end the process. It is acted on once the daemon runs.
    let hangups = signal(SignalKind::hangup()).or_exit(Code::Failed)?;
    let progress = MultiProgress::new();
    let loaded = setup::configure(flags, &progress)?;
    let config = &loaded.config;
    let store = Store::open(&config.working_dir).or_exit(Code::Failed)?;
    let server = Server::bind(&config.api).await.or_exit(Code::Failed)?;
    let tasks = setup::tasks(&loaded, &store).await?;
    let stop = setup::stop_on_signals().or_exit(Code::Failed)?;
    let catalogs = setup::catalogs(&loaded, None)?;
    let engine = setup::engine(&loaded, catalogs, store, stop.clone(), &progress).await?;

    let daemon = Daemon::new(engine, tasks).await.or_exit(Code::Failed)?;
    let serving = server.serve(daemon.handle(), None);
    let registration = config.registration.as_ref().map(|it| Registration::start(it, &config.api));
    let registration = registration.transpose().or_exit(Code::BadConfiguration)?;
    systemd::ready();
    tokio::spawn(reload_on(hangups, daemon.handle(), stop.drain.clone()));
    tokio::spawn(systemd::attend(daemon.handle(), stop.drain.clone()));
    daemon.run().await;
    // An idle daemon gets here before `attend` has heard of the stop.
    systemd::stopping();
    if let Some(registration) = registration {
        registration.end().await;
    }
    serving.close().await;
    tracing::info!("stopped");
    Ok(Code::Success)
}

async fn reload_on(mut hangups: Signal, daemon: Handle, drain: CancellationToken) {
    let reloads = async {
        while hangups.recv().await.is_some() {
            systemd::reloading();
            // The daemon logs a refusal, and goes on as it was.
            _ = daemon.reload().await;
            systemd::ready();
        }
    };
    drain.run_until_cancelled(reloads).await;
}
