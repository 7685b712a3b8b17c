//! Requests to other members. They carry a `Sender`'s credentials and nothing else of the caller's,
//! so the other's guard judges them as it does any client's.

use axum::body::Bytes;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderValue, Method, StatusCode};
use reqwest::{Client, Response};

use crate::cluster::Member;
use crate::config::ApiConfig;
use crate::net::{self, NetError};
use crate::task::Secret;

/// Asks a member to answer for its own tasks only. It narrows the answer, and grants nothing.
pub const FORWARDED: &str = "tfsync-forwarded";

#[derive(Clone)]
pub struct Peers {
    client: Result<Client, NetError>,
    token: Option<Secret>,
}

/// In whose name a request is made.
#[derive(Clone, Copy)]
pub enum Sender<'a> {
    Member,
    /// By its `Authorization`, which this member cannot judge, and so must not vouch for.
    Caller(Option<&'a HeaderValue>),
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The request has not been carried out.
    #[error("{0}")]
    Undelivered(String),
    /// Nor has it, and asking again will not help.
    #[error("{0}")]
    Refused(String),
    /// It may have been carried out.
    #[error("{0}")]
    Unanswered(String),
}

impl Peers {
    pub fn new(config: &ApiConfig) -> Self {
        let client = net::peer_client(config.tls.as_ref());
        if let Err(error) = &client {
            tracing::error!(%error, "the API cannot call the cluster's other members");
        }
        Self { client, token: config.token.clone() }
    }

    /// `path` includes the query.
    pub async fn send(
        &self,
        member: &Member,
        sender: Sender<'_>,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Response, Failure> {
        let Member { id, url, .. } = member;
        let cannot = |why: &NetError| format!("cannot reach member '{id}' at {url}: {why}");
        let client = self.client.as_ref().map_err(|why| Failure::Refused(cannot(why)))?;
        let mut request = client.request(method, format!("{url}{path}")).header(FORWARDED, "1");
        match (sender, &self.token) {
            (Sender::Member, Some(token)) => request = request.bearer_auth(token.expose()),
            (Sender::Caller(Some(own)), _) => request = request.header(AUTHORIZATION, own),
            _ => {}
        }
        let response =
            request.body(body).send().await.map_err(|error| match error.is_connect() {
                true => Failure::Undelivered(cannot(&error.into())),
                false => Failure::unanswered(member, NetError::from(error)),
            })?;
        match response.status() {
            StatusCode::MISDIRECTED_REQUEST => {
                Err(Failure::Undelivered(format!("member '{id}' does not own it now")))
            }
            // Passed on, these would blame the caller's credentials.
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
                if matches!(sender, Sender::Member) =>
            {
                Err(Failure::Refused(format!(
                    "member '{id}' refuses this member ({status}); give both the same `api_token`, \
                     or with none, run both as one user"
                )))
            }
            _ => Ok(response),
        }
    }

    /// Any answer but 200 is a failure.
    pub async fn get(&self, member: &Member, path: &str) -> Result<Response, Failure> {
        let response = self.send(member, Sender::Member, Method::GET, path, Bytes::new()).await?;
        match response.status() {
            StatusCode::OK => Ok(response),
            status => Err(Failure::unanswered(member, status)),
        }
    }
}

impl Failure {
    pub fn unanswered(member: &Member, why: impl std::fmt::Display) -> Self {
        Self::Unanswered(format!("member '{}' did not answer: {why}", member.id))
    }

    pub fn late(member: &Member) -> Self {
        Self::unanswered(member, "it took too long")
    }
}
