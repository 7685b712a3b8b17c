//! The layers that take a request to the member that owns what it is about: a task, or the machines.
//!
//! A command is tried again only while it is certain not to have been carried out. A read waits
//! briefly, and one of a task is then answered from what this member knows.

use std::time::Duration;
use std::{fmt, io};

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::peers::{Failure, Sender};
use super::{Cluster, READ_PATIENCE, Scope, Unheard, absence, others};
use crate::api::error::ApiError;
use crate::api::extract::{Name, read_body};
use crate::api::guard::takes_password;
use crate::cluster::{Member, View};
use crate::engine::daemon::{Handle, Refusal, Stopped};
use crate::machines::Fleet;
use crate::task::{Stale, TaskName};

/// Outlasts the move of a dead member's tasks, at the default `session_ttl`.
const COMMANDS_WAIT: Duration = Duration::from_secs(45);
/// Outlasts a clean handover.
const READS_WAIT: Duration = Duration::from_secs(1);
/// An owner can become able to answer without any change in the view.
const BETWEEN_TRIES: Duration = Duration::from_millis(250);

pub async fn to_owner(
    State(daemon): State<Handle>,
    scope: Scope,
    name: Result<Name, ApiError>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    match (scope, name) {
        (Scope::Alone, _) | (_, Err(_)) => Ok(next.run(request).await),
        (Scope::Own(_), Ok(Name(name))) => match daemon.status(name.clone()).await? {
            Some(status) if !status.is_own => Err(Refusal::Elsewhere(name).into()),
            _ => Ok(next.run(request).await),
        },
        (Scope::All(cluster), Ok(Name(name))) => {
            Errand::new(cluster, Subject::Task(daemon, name), request, next).await?.run().await
        }
    }
}

pub async fn to_keeper(
    Extension(fleet): Extension<Fleet>,
    scope: Scope,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    match scope {
        // A daemon that is alone lets its machines go only when it stops.
        Scope::Alone if fleet.view().is_err() => Err(Stopped.into()),
        Scope::Alone | Scope::Own(_) => Ok(next.run(request).await),
        Scope::All(cluster) => {
            Errand::new(cluster, Subject::Machines(fleet), request, next).await?.run().await
        }
    }
}

/// What a request is about.
enum Subject {
    Task(Handle, TaskName),
    Machines(Fleet),
}

impl Subject {
    /// `None` if this member does not know of it.
    async fn is_own(&self) -> Result<Option<bool>, Stopped> {
        Ok(match self {
            Self::Task(daemon, name) => daemon.status(name.clone()).await?.map(|it| it.is_own),
            Self::Machines(fleet) => Some(fleet.view().is_ok()),
        })
    }

    fn owner<'a>(&self, view: &'a View) -> Option<&'a String> {
        match self {
            Self::Task(_, name) => view.owners.get(name.as_str()),
            Self::Machines(_) => view.machines.as_ref(),
        }
    }

    fn absence(&self, view: &View) -> String {
        let what = if matches!(self, Self::Task(..)) { "the task" } else { "the machines" };
        absence(view, self.owner(view), what)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(_, name) => write!(f, "task '{name}'"),
            Self::Machines(_) => f.write_str("the list of machines"),
        }
    }
}

/// A request, kept so that it can be made again.
struct Errand {
    cluster: Cluster,
    subject: Subject,
    parts: Parts,
    body: Bytes,
    next: Next,
}

impl Errand {
    async fn new(
        cluster: Cluster,
        subject: Subject,
        request: Request,
        next: Next,
    ) -> Result<Self, ApiError> {
        let (parts, body) = request.into_parts();
        Ok(Self { cluster, subject, parts, body: read_body(body).await?.into(), next })
    }

    async fn run(self) -> Result<Response, ApiError> {
        let mut views = self.cluster.views.clone();
        let wait = if self.is_read() { READS_WAIT } else { COMMANDS_WAIT };
        // It starts at the first failure, since a `sync` can wait long before its task moves.
        let mut deadline = None;
        let failure = loop {
            views.mark_unchanged();
            let failure = match self.attempt().await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let is_late = Instant::now() >= *deadline.get_or_insert(Instant::now() + wait);
            if is_late || !matches!(failure, Failure::Undelivered(_)) {
                break failure;
            }
            tokio::select! {
                Ok(()) = views.changed() => {}
                () = sleep(BETWEEN_TRIES) => {}
                () = self.cluster.closing.cancelled() => break failure,
            }
        };
        self.give_up(failure).await
    }

    fn is_read(&self) -> bool {
        self.parts.method == Method::GET
    }

    async fn attempt(&self) -> Result<Response, Failure> {
        let is_own = match self.subject.is_own().await {
            Ok(is_own) => is_own,
            Err(stopped) => return Ok(ApiError::from(stopped).into_response()),
        };
        let view = self.cluster.view();
        let id = self.subject.owner(&view);
        let owner = others(&view).find(|member| Some(&member.id) == id);
        let response = match (is_own, owner) {
            // Without the task or an owner, the handler says that it does not exist.
            (Some(true), _) | (None, None) => self.here(self.parts.clone()).await,
            (_, Some(owner)) => return self.there(owner).await,
            (Some(false), None) => None,
        };
        response.ok_or_else(|| Failure::Undelivered(self.subject.absence(&self.cluster.view())))
    }

    /// `None` if it takes the owner, which this member is not.
    async fn here(&self, parts: Parts) -> Option<Response> {
        let request = Request::from_parts(parts, self.body.clone().into());
        let response = self.next.clone().run(request).await;
        (response.status() != StatusCode::MISDIRECTED_REQUEST).then_some(response)
    }

    async fn there(&self, owner: &Member) -> Result<Response, Failure> {
        let Parts { method, uri, headers, .. } = &self.parts;
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        let sender = match takes_password(method, uri.path()) {
            true => Sender::Caller(headers.get(AUTHORIZATION)),
            false => Sender::Member,
        };
        let sending =
            self.cluster.peers.send(owner, sender, method.clone(), path, self.body.clone());
        let patience = if self.is_read() { READ_PATIENCE } else { Duration::MAX };
        let answer = tokio::select! {
            answer = timeout(patience, sending) => answer.map_err(|_| Failure::late(owner))?,
            () = self.cluster.loses(&owner.id) => {
                Err(Failure::unanswered(owner, "it is no longer seen in the cluster"))
            }
        };
        Ok(pass_on(answer?, self.cluster.clone(), owner.id.clone()))
    }

    async fn give_up(&self, failure: Failure) -> Result<Response, ApiError> {
        let subject = &self.subject;
        if self.is_read() && subject.is_own().await?.is_some() {
            let mut parts = self.parts.clone();
            let stale = Stale { since: Timestamp::now(), reason: failure.to_string() };
            parts.extensions.insert(Unheard(stale));
            if let Some(response) = self.here(parts).await {
                return Ok(response);
            }
        }
        Err(match failure {
            Failure::Unanswered(why) if !self.is_read() => ApiError::new(
                StatusCode::BAD_GATEWAY,
                format!("{why}; the request may have been carried out, so look at {subject}"),
            ),
            why => ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{subject} is out of reach, and nothing was changed: {why}"),
            ),
        })
    }
}

/// Streams the owner's answer, for as long as the owner is in the cluster.
fn pass_on(answer: reqwest::Response, cluster: Cluster, owner: String) -> Response {
    let mut response = Response::default();
    *response.status_mut() = answer.status();
    for name in ["content-type", "content-length", "x-accel-buffering"] {
        if let Some(value) = answer.headers().get(name) {
            response.headers_mut().insert(name, value.clone());
        }
    }
    let is_endless = answer.headers().get(CONTENT_TYPE).is_some_and(|it| it == "text/event-stream");
    let chunks = stream::try_unfold(answer, |mut answer| async {
        let chunk = answer.chunk().await.map_err(io::Error::other)?;
        io::Result::Ok(chunk.map(|chunk| (chunk, answer)))
    });
    *response.body_mut() = Body::from_stream(chunks.take_until(async move {
        tokio::select! {
            () = cluster.loses(&owner) => {}
            () = cluster.closing.cancelled(), if is_endless => {}
        }
    }));
    response
}
