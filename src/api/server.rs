//! Connections. Their number is bounded, and so is the time for which a client can hold one without
//! making progress. A reply may take as long as an apply does.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::cluster::ClusterLink;
use super::extract::CLIENT_TIMEOUT;
use super::guard::{Authorizer, ClientName};
use super::routes;
use crate::cluster::ClusterView;
use crate::config::ApiConfig;
use crate::engine::daemon::Handle;
use crate::machines::Fleet;
use crate::net::{self, Connection, NetError};

/// Leaves most of the usual 1024 file descriptors to catalogs and Terraform.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// How long the replies in progress may delay the exit.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(250);
/// The first byte of every TLS connection.
const HANDSHAKE: u8 = 0x16;

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {0}: {1}; stop what uses it, or set another `port` or `address`")]
    Bind(SocketAddr, io::Error),
    #[error("the API's `tls` block: {0}")]
    Tls(#[from] NetError),
}

pub struct ApiServer {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    config: ApiConfig,
}

pub struct Serving {
    closing: CancellationToken,
    task: JoinHandle<()>,
}

/// What all connections share.
struct Acceptor {
    routes: Router,
    tls: Option<TlsAcceptor>,
    closing: CancellationToken,
}

impl ApiServer {
    pub async fn bind(config: &ApiConfig) -> Result<Self, ListenError> {
        let tls = config.tls.as_ref().map(net::acceptor).transpose()?;
        let address = SocketAddr::from((config.address, config.port));
        let listener = TcpListener::bind(address).await;
        let listener = listener.map_err(|error| ListenError::Bind(address, error))?;
        let address = listener.local_addr().unwrap_or(address);
        tracing::info!(%address, tls = tls.is_some(), "serving the API");
        if config.has_tokens() && tls.is_none() && !config.address.is_loopback() {
            tracing::warn!("the API's token crosses the network unencrypted; add a `tls` block");
        }
        Ok(Self { listener, tls, config: config.clone() })
    }

    /// Answers in the background.
    pub fn serve(
        self,
        daemon: Handle,
        fleet: Fleet,
        cluster: Option<watch::Receiver<Arc<ClusterView>>>,
    ) -> Serving {
        let closing = CancellationToken::new();
        let authorizer = Authorizer::new(&self.config, cluster.clone());
        let cluster =
            cluster.map(|views| ClusterLink::new(views, daemon.reloads(), closing.clone()));
        let routes = routes::router(daemon, fleet, authorizer, cluster);
        let shared = Arc::new(Acceptor { routes, tls: self.tls, closing: closing.clone() });
        Serving { closing, task: tokio::spawn(shared.accept(self.listener)) }
    }
}

impl Serving {
    /// Takes no more requests, and lets the replies in progress get out.
    pub async fn close(self) {
        self.closing.cancel();
        _ = timeout(GRACE_PERIOD, self.task).await;
    }
}

impl Acceptor {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = self.closing.cancelled() => break,
                Some(_) = connections.join_next() => {}
                next = listener.accept(), if connections.len() < MAX_CONNECTIONS => match next {
                    Ok((stream, peer)) => _ = connections.spawn(self.clone().handle(stream, peer)),
                    Err(error) => {
                        tracing::warn!(%error, "the API cannot accept a connection");
                        tokio::time::sleep(AFTER_FAILED_ACCEPT).await;
                    }
                },
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    async fn handle(self: Arc<Self>, stream: TcpStream, peer: SocketAddr) {
        if let Err(error) = self.open(stream, peer).await {
            tracing::debug!(%peer, %error, "a connection to the API failed");
        }
    }

    async fn open(&self, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let (origin, routes) = (Connection::of(&stream, peer)?, self.routes.clone());
        let Some(tls) = &self.tls else {
            return self.serve_http(stream, origin, ClientName(None), routes).await;
        };
        let mut first = [0];
        timeout(CLIENT_TIMEOUT, stream.peek(&mut first)).await??;
        if first != [HANDSHAKE] {
            // Go's words, by which CTS's command line knows to suggest `https://`.
            let hint = "Client sent an HTTP request to an HTTPS server.\n";
            let routes = Router::new().fallback((StatusCode::BAD_REQUEST, hint));
            return self.serve_http(stream, origin, ClientName(None), routes).await;
        }
        let stream = timeout(CLIENT_TIMEOUT, tls.accept(stream)).await??;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let name = ClientName(certificate.and_then(net::common_name).map(Into::into));
        self.serve_http(stream, origin, name, routes).await
    }

    async fn serve_http(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        origin: Connection,
        name: ClientName,
        routes: Router,
    ) -> io::Result<()> {
        let routes = TowerToHyperService::new(routes);
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(origin);
            request.extensions_mut().insert(name.clone());
            routes.call(request)
        });
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(CLIENT_TIMEOUT));
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(CLIENT_TIMEOUT)
                .max_buf_size(MAX_HEADER_BYTES)
                .serve_connection(TokioIo::new(Box::pin(stream)), service)
        );
        let ended = match self.closing.run_until_cancelled(connection.as_mut()).await {
            Some(ended) => ended,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        ended.map_err(io::Error::other)
    }
}
