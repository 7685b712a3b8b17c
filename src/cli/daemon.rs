//! `tfsync start`.

use indicatif::MultiProgress;

use super::args::ConfigFlags;
use super::exit::{Code, Failure, OrExit};
use super::setup;
use crate::api::Server;
use crate::engine::daemon::Daemon;
use crate::registration::Registration;
use crate::store::Store;

pub async fn start(flags: &ConfigFlags) -> Result<Code, Failure> {
    let progress = MultiProgress::new();
    let loaded = setup::configure(flags, &progress)?;
    let config = &loaded.config;
    let store = Store::open(&config.working_dir).or_exit(Code::Failed)?;
    let server = Server::bind(&config.api).await.or_exit(Code::Failed)?;
    let tasks = setup::tasks(&loaded, &store).await?;
    let engine = setup::engine(&loaded, store, &progress).await?;

    let daemon = Daemon::new(engine, tasks).await.or_exit(Code::Failed)?;
    let serving = server.serve(daemon.handle());
    let registration = config.registration.as_ref().map(|it| Registration::start(it, &config.api));
    let registration = registration.transpose().or_exit(Code::BadConfiguration)?;
    daemon.run().await;
    if let Some(registration) = registration {
        registration.end().await;
    }
    serving.close().await;
    tracing::info!("stopped");
    Ok(Code::Success)
}
