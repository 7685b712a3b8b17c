//! The layers that take a request to the member that owns what it is about: a task, or the machines.
//!
//! A command is tried again only while it is certain not to have been carried out. A read waits
//! briefly, and one of a task is then answered from what this member knows.

use std::time::Duration;
use std::{fmt, io};

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::link::{ClusterLink, READ_TIMEOUT, absence, others};
use super::peers::{Credential, PeerError};
use super::scope::{OwnerUnreachable, TaskScope};
use crate::api::error::ApiError;
use crate::api::error_code::ErrorCode;
use crate::api::extract::{NamedTask, read_body};
use crate::api::guard::{Permission, Permit};
use crate::cluster::{ClusterView, Member};
use crate::engine::daemon::{CommandError, Handle, Stopped};
use crate::machines::Fleet;
use crate::task::{Stale, TaskName};

/// How long a command is tried again. It outlasts the move of a dead member's tasks, at the
/// default `session_ttl`.
const COMMANDS_WAIT: Duration = Duration::from_secs(45);
/// How long a read is tried again. It outlasts a clean handover.
const READS_WAIT: Duration = Duration::from_secs(1);
/// An owner can become able to answer without any change in the view.
const BETWEEN_TRIES: Duration = Duration::from_millis(250);

pub async fn to_task_owner(
    daemon: Handle,
    scope: TaskScope,
    permit: Permit,
    name: Result<NamedTask, ApiError>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    match (scope, name) {
        (TaskScope::Alone, _) | (_, Err(_)) => Ok(next.run(request).await),
        (TaskScope::Own(_), Ok(NamedTask(name))) => match daemon.status(name.clone()).await? {
            Some(status) if !status.is_own => Err(CommandError::Elsewhere(name).into()),
            _ => Ok(next.run(request).await),
        },
        (TaskScope::All(cluster), Ok(NamedTask(name))) => {
            // No member knows more of a parent than any other.
            let status = daemon.status(name.clone()).await?;
            if request.method() == Method::GET
                && status.is_some_and(|it| it.task.for_each.is_some())
            {
                return Ok(next.run(request).await);
            }
            ForwardedRequest::new(cluster, Resource::Task(daemon, name), permit, request, next)
                .await?
                .run()
                .await
        }
    }
}

pub async fn to_machines_owner(
    fleet: Fleet,
    scope: TaskScope,
    permit: Permit,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    match scope {
        // Without a cluster, the machines are unavailable only while the daemon stops.
        TaskScope::Alone if fleet.view().is_err() => Err(Stopped.into()),
        TaskScope::Alone | TaskScope::Own(_) => Ok(next.run(request).await),
        TaskScope::All(cluster) => {
            ForwardedRequest::new(cluster, Resource::Machines(fleet), permit, request, next)
                .await?
                .run()
                .await
        }
    }
}

/// What a request is about.
enum Resource {
    Task(Handle, TaskName),
    Machines(Fleet),
}

impl Resource {
    /// Whether this member owns it; `None` if this member does not know of it.
    async fn is_own(&self) -> Result<Option<bool>, Stopped> {
        Ok(match self {
            Self::Task(daemon, name) => {
                // Any member can answer for an orphan, unless another still runs a task of that name.
                let status = daemon.status(name.clone()).await?;
                status.filter(|it| it.orphan.is_none()).map(|it| it.is_own)
            }
            Self::Machines(fleet) => Some(fleet.view().is_ok()),
        })
    }

    fn owner<'a>(&self, view: &'a ClusterView) -> Option<&'a String> {
        match self {
            Self::Task(_, name) => view.owners.get(name.as_str()),
            Self::Machines(_) => view.machines.as_ref(),
        }
    }

    fn absence(&self, view: &ClusterView) -> String {
        let what = if matches!(self, Self::Task(..)) { "the task" } else { "the machines" };
        absence(view, self.owner(view), what)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task(_, name) => write!(f, "task '{name}'"),
            Self::Machines(_) => f.write_str("the list of machines"),
        }
    }
}

/// A request on its way to the owner. Its body is kept, so that it can be sent again.
struct ForwardedRequest {
    cluster: ClusterLink,
    resource: Resource,
    permit: Permit,
    parts: Parts,
    body: Bytes,
    next: Next,
}

impl ForwardedRequest {
    async fn new(
        cluster: ClusterLink,
        resource: Resource,
        permit: Permit,
        request: Request,
        next: Next,
    ) -> Result<Self, ApiError> {
        let (parts, body) = request.into_parts();
        Ok(Self { cluster, resource, permit, parts, body: read_body(body).await?.into(), next })
    }

    async fn run(self) -> Result<Response, ApiError> {
        let mut views = self.cluster.views.clone();
        let wait = if self.is_read() { READS_WAIT } else { COMMANDS_WAIT };
        // The wait starts at the first failure, since a `sync` can wait long before its task moves.
        let mut deadline = None;
        let failure = loop {
            views.mark_unchanged();
            let failure = match self.attempt().await {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            let is_late = Instant::now() >= *deadline.get_or_insert(Instant::now() + wait);
            if is_late || !matches!(failure, PeerError::Undelivered(_)) {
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

    async fn attempt(&self) -> Result<Response, PeerError> {
        let is_own = match self.resource.is_own().await {
            Ok(is_own) => is_own,
            Err(stopped) => return Ok(ApiError::from(stopped).into_response()),
        };
        let view = self.cluster.view();
        let id = self.resource.owner(&view);
        let owner = others(&view).find(|member| Some(&member.id) == id);
        let response = match (is_own, owner) {
            // Without the task or an owner, the handler says that it does not exist.
            (Some(true), _) | (None, None) => self.answer_locally(self.parts.clone()).await,
            (_, Some(owner)) => return self.send_to(owner).await,
            (Some(false), None) => None,
        };
        response.ok_or_else(|| PeerError::Undelivered(self.resource.absence(&self.cluster.view())))
    }

    /// Answers locally. `None` if only the owner can answer, and this member is not the owner.
    async fn answer_locally(&self, parts: Parts) -> Option<Response> {
        let request = Request::from_parts(parts, self.body.clone().into());
        let response = self.next.clone().run(request).await;
        (response.status() != StatusCode::MISDIRECTED_REQUEST).then_some(response)
    }

    async fn send_to(&self, owner: &Member) -> Result<Response, PeerError> {
        let Parts { method, uri, headers, .. } = &self.parts;
        let path = uri.path_and_query().map_or("/", |path| path.as_str());
        let credential = match self.permit.permission() {
            Permission::MachinePassword => Credential::Client(headers.get(AUTHORIZATION)),
            _ => Credential::Member,
        };
        let (caller, body) = (Some(self.permit.principal()), self.body.clone());
        let sending =
            self.cluster.peers.send(owner, credential, caller, method.clone(), path, body);
        let time_limit = if self.is_read() { READ_TIMEOUT } else { Duration::MAX };
        let answer = tokio::select! {
            answer = timeout(time_limit, sending) => answer.map_err(|_| PeerError::late(owner))?,
            () = self.cluster.loses(&owner.id) => {
                Err(PeerError::unanswered(owner, "it is no longer seen in the cluster"))
            }
        };
        Ok(pass_on(answer?, self.cluster.clone(), owner.id.clone()))
    }

    async fn give_up(&self, failure: PeerError) -> Result<Response, ApiError> {
        let resource = &self.resource;
        if self.is_read() && resource.is_own().await?.is_some() {
            let mut parts = self.parts.clone();
            let stale = Stale { since: Timestamp::now(), reason: failure.to_string() };
            parts.extensions.insert(OwnerUnreachable(stale));
            if let Some(response) = self.answer_locally(parts).await {
                return Ok(response);
            }
        }
        Err(match failure {
            PeerError::Unanswered(why) if !self.is_read() => ApiError::new(
                ErrorCode::OutcomeUnknown,
                format!("{why}; the request may have been carried out, so look at {resource}"),
            ),
            why if self.is_read() => ApiError::new(
                ErrorCode::OwnerUnreachable,
                format!("{resource} is out of reach: {why}"),
            ),
            why => ApiError::new(
                ErrorCode::OwnerUnreachable,
                format!("{resource} is out of reach, and nothing was changed: {why}"),
            ),
        })
    }
}

/// Streams the owner's answer, for as long as the owner is in the cluster.
fn pass_on(answer: reqwest::Response, cluster: ClusterLink, owner: String) -> Response {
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
