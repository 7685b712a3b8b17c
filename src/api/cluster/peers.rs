//! Requests to other members. The other member authorizes them as it does any client's, by the
//! credential that they carry. A forwarded request also names its original caller.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderValue, Method, StatusCode};
use reqwest::{Client, Response};
use tokio::sync::watch;

use crate::api::error::ErrorReply;
use crate::api::error_code::ErrorCode;
use crate::api::guard::{CALLER, MEMBER_KEY, Principal};
use crate::cluster::Member;
use crate::config::Config;
use crate::net::{self, NetError};
use crate::task::Secret;

/// Asks a member to answer for its own tasks only. It narrows the answer, and grants nothing.
pub const FORWARDED: &str = "tfsync-forwarded";
pub const MAX_ANSWER: usize = 64 << 20;

#[derive(Clone)]
pub struct Peers {
    client: Result<Client, NetError>,
    /// Has `api_token` as it is now.
    configs: watch::Receiver<Arc<Config>>,
    /// Proves to the others that a request is from this member.
    key: Option<Secret>,
}

/// The credential that a request to another member carries.
#[derive(Clone, Copy)]
pub enum Credential<'a> {
    /// This member's own: its token, its certificate or its user.
    Member,
    /// The client's `Authorization` header, which this member could not check and must not replace.
    Client(Option<&'a HeaderValue>),
}

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    /// The request was not carried out, and may succeed if it is sent again.
    #[error("{0}")]
    Undelivered(String),
    /// The request was not carried out, and would be refused again.
    #[error("{0}")]
    Refused(String),
    /// No answer came, so the request may have been carried out.
    #[error("{0}")]
    Unanswered(String),
}

impl Peers {
    pub fn new(configs: watch::Receiver<Arc<Config>>, key: Option<Secret>) -> Self {
        let client = net::peer_client(configs.borrow().api.tls.as_ref());
        if let Err(error) = &client {
            tracing::error!(%error, "the API cannot call the cluster's other members");
        }
        Self { client, configs, key }
    }

    /// `path` includes the query. `caller` is the client for which the request is forwarded.
    pub async fn send(
        &self,
        member: &Member,
        credential: Credential<'_>,
        caller: Option<&Principal>,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> Result<Response, PeerError> {
        let Member { id, url, .. } = member;
        let cannot = |why: &NetError| format!("cannot reach member '{id}' at {url}: {why}");
        let client = self.client.as_ref().map_err(|why| PeerError::Refused(cannot(why)))?;
        let mut request = client.request(method, format!("{url}{path}")).header(FORWARDED, "1");
        let token = self.configs.borrow().api.token.clone();
        match (credential, token) {
            (Credential::Member, Some(token)) => request = request.bearer_auth(token.expose()),
            (Credential::Client(Some(own)), _) => request = request.header(AUTHORIZATION, own),
            _ => {}
        }
        if let Some(key) = &self.key {
            request = request.header(MEMBER_KEY, key.expose());
            if let Some(caller) = caller {
                request = request.header(CALLER, serde_json::json!(caller).to_string());
            }
        }
        let response =
            request.body(body).send().await.map_err(|error| match error.is_connect() {
                true => PeerError::Undelivered(cannot(&error.into())),
                false => PeerError::unanswered(member, NetError::from(error)),
            })?;
        match response.status() {
            StatusCode::MISDIRECTED_REQUEST => {
                Err(PeerError::Undelivered(format!("member '{id}' does not own it now")))
            }
            StatusCode::UNAUTHORIZED if matches!(credential, Credential::Client(_)) => Ok(response),
            // The client must not get these statuses, which would blame its own credential.
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(PeerError::denied(member, response).await)
            }
            _ => Ok(response),
        }
    }

    /// Any answer but 200 is a failure.
    pub async fn get(
        &self,
        member: &Member,
        path: &str,
        caller: Option<&Principal>,
    ) -> Result<Response, PeerError> {
        let response =
            self.send(member, Credential::Member, caller, Method::GET, path, Bytes::new()).await?;
        match response.status() {
            StatusCode::OK => Ok(response),
            status => Err(PeerError::unanswered(member, status)),
        }
    }
}

impl PeerError {
    pub fn unanswered(member: &Member, why: impl std::fmt::Display) -> Self {
        Self::Unanswered(format!("member '{}' did not answer: {why}", member.id))
    }

    pub fn unreadable(member: &Member, why: serde_json::Error) -> Self {
        Self::Unanswered(format!(
            "the answer of member '{}' cannot be read ({why}); run one version of tfsync on all members",
            member.id
        ))
    }

    async fn denied(Member { id, .. }: &Member, response: Response) -> Self {
        let status = response.status();
        let body = net::read_body(response, MAX_ANSWER).await.unwrap_or_default();
        match serde_json::from_slice(&body).map(|reply: ErrorReply| reply.error.code) {
            // This member has just joined, and the other has not read its record yet.
            Ok(ErrorCode::UnknownMember) => {
                Self::Undelivered(format!("member '{id}' does not see this member in the cluster"))
            }
            _ => Self::Refused(format!(
                "member '{id}' refuses this member ({status}); give both the same `api_token`, \
                 or with none, run both as one user"
            )),
        }
    }

    pub fn late(member: &Member) -> Self {
        Self::unanswered(member, "it took too long")
    }
}
