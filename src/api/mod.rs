//! The HTTP API. It translates requests to the daemon's commands and back, and holds no task state.

mod error;
mod status;

use std::io;
use std::net::SocketAddr;

use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;
use tokio::net::TcpListener;

use crate::config::ApiConfig;
use crate::engine::daemon::Handle;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; stop what uses it, or set another `port`")]
pub struct ListenError {
    address: SocketAddr,
    source: io::Error,
}

pub struct Server(TcpListener);

impl Server {
    pub async fn bind(config: &ApiConfig) -> Result<Self, ListenError> {
        let address = SocketAddr::from((std::net::Ipv4Addr::LOCALHOST, config.port));
        let listener = TcpListener::bind(address).await;
        let listener = listener.map_err(|source| ListenError { address, source })?;
        tracing::info!(%address, "serving the API");
        Ok(Self(listener))
    }

    pub async fn serve(self, daemon: Handle) -> io::Result<()> {
        let routes = Router::new()
            .route("/v1/health", get(async || Json(json!({}))))
            .route("/v1/status/tasks", get(status::all))
            .route("/v1/status/tasks/", get(status::all))
            .route("/v1/status/tasks/{name}", get(status::one))
            .with_state(daemon);
        axum::serve(self.0, routes).await
    }
}
