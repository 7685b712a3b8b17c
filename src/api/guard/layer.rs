//! The middleware that takes a request through `authorize`, keeps it to its caller's tasks, and
//! puts it into the audit trail.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::StreamExt;
use serde_json::json;
use tokio::sync::watch;

use super::authorize::{AccessRequest, Authorizer, Permit};
use super::intent::{RequestIntent, RouteSubject};
use super::permission::Permission;
use crate::api::error::{ApiError, RequestId};
use crate::api::error_code::ErrorCode;
use crate::api::extract::read_body;
use crate::config::Config;
use crate::engine::daemon::Handle;
use crate::net::Connection;
use crate::task::Caller;

/// How long an event stream may outlive its token.
const STREAM_CHECK: Duration = Duration::from_secs(1);
/// How long a client that prefers an early answer waits for the real one.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Gatekeeper {
    authorizer: Arc<Authorizer>,
    configs: watch::Receiver<Arc<Config>>,
    daemon: Handle,
}

/// The common name of the certificate that the client has shown.
#[derive(Clone)]
pub struct ClientName(pub Option<Arc<str>>);

impl Gatekeeper {
    pub fn new(authorizer: Authorizer, daemon: &Handle) -> Self {
        Self { authorizer: Arc::new(authorizer), configs: daemon.reloads(), daemon: daemon.clone() }
    }

    fn authorize(
        &self,
        permission: Permission,
        parts: &Parts,
        connection: Connection,
    ) -> (Caller, Result<Permit, ApiError>) {
        let request = AccessRequest {
            headers: &parts.headers,
            address: connection.peer_address(),
            common_name: parts.extensions.get().and_then(|ClientName(name)| name.as_deref()),
            uid: &move || connection.peer_uid(),
        };
        let config = self.configs.borrow().clone();
        self.authorizer.authorize(&config.api, permission, &request)
    }

    /// Ends an event stream once its request would no longer get the same permit.
    fn while_permitted(
        self,
        response: Response,
        permit: Permit,
        parts: Parts,
        connection: Connection,
    ) -> Response {
        if response.headers().get(CONTENT_TYPE).is_none_or(|it| it != "text/event-stream") {
            return response;
        }
        let revoked = async move {
            while self
                .authorize(permit.permission(), &parts, connection)
                .1
                .is_ok_and(|it| it == permit)
            {
                tokio::time::sleep(STREAM_CHECK).await;
            }
        };
        response.map(|body| Body::from_stream(body.into_data_stream().take_until(revoked)))
    }
}

/// Passes the request on with its permit, or refuses it.
pub async fn require(
    State((keeper, permission, subject)): State<(Gatekeeper, Permission, RouteSubject)>,
    Extension(connection): Extension<Connection>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let (caller, mut permit) = keeper.authorize(permission, &parts, connection);
    if subject == RouteSubject::Caller {
        permit = keeper.authorize(Permission::Administer, &parts, connection).1.or(permit);
    }
    // The member that forwarded a request has done all of the following.
    let is_own = !permit.as_ref().is_ok_and(Permit::is_forwarded);
    let is_command = permission.is_command() && parts.method != Method::GET && is_own;
    let is_known = permit.is_ok() || !matches!(caller, Caller::Anonymous { .. });
    let body = match is_command && is_known {
        true => read_body(body).await.map(|bytes| (bytes.clone(), bytes.into())),
        false => Ok((Vec::new(), body)),
    };
    let bytes = body.as_ref().map_or(&[][..], |(bytes, _)| bytes);
    let mut intent = RequestIntent::read(subject, &mut parts, bytes).await;
    if let (Ok(granted), true) = (&permit, is_own) {
        let found = intent.look_up_freeze(&keeper.daemon).await;
        permit =
            found.and(intent.must_be_within(granted.tasks(), &keeper.daemon).await).and(permit);
    }

    let mut entry = None;
    if is_command || permission.is_command() && permit.is_err() {
        let mut new = intent.audit_entry(&caller, is_known);
        let refusal = permit.as_ref().err().map(ApiError::code);
        (new.allowed, new.status) = (refusal.is_none(), refusal.map(|code| code.status().as_u16()));
        // The query is left out of a refusal, since the client may have put its token there.
        let path = parts
            .uri
            .path_and_query()
            .filter(|_| new.allowed)
            .map_or(parts.uri.path(), |it| it.as_str());
        super::log::command(&new, &caller, &parts.method, path, refusal);
        entry = keeper.daemon.audit(&new).await.then_some(new).filter(|it| it.allowed);
    }
    let may_answer_early = is_command
        && permit.is_ok()
        && parts.headers.get("prefer").is_some_and(|it| it == "respond-async");
    let answer = async move {
        let response = match (permit, body) {
            (Ok(permit), Ok((_, body))) => {
                parts.extensions.insert(permit.clone());
                let response = next.run(Request::from_parts(parts.clone(), body)).await;
                keeper.clone().while_permitted(response, permit, parts, connection)
            }
            (Ok(_), Err(error)) if parts.method == Method::PATCH => error.bare().into_response(),
            (Err(error), _) | (_, Err(error)) => error.into_response(),
        };
        if let Some(mut entry) = entry {
            entry.status = Some(response.status().as_u16());
            keeper.daemon.audit(&entry).await;
        }
        response
    };
    if may_answer_early { within_patience(answer).await } else { answer.await }
}

/// A browser has only six connections to a host, so it must not keep one for a whole apply.
async fn within_patience(answer: impl Future<Output = Response> + Send + 'static) -> Response {
    match tokio::time::timeout(PATIENCE, tokio::spawn(answer)).await {
        Ok(answer) => {
            answer.unwrap_or_else(|error| ApiError::new(ErrorCode::Failed, error).into_response())
        }
        Err(_) => (
            StatusCode::ACCEPTED,
            Json(json!({ "request_id": RequestId::fresh(), "pending": true })),
        )
            .into_response(),
    }
}

/// For a request that matches no route. A caller who may not use the API learns nothing of its routes.
pub async fn require_by_method(
    State(keeper): State<Gatekeeper>,
    connection: Extension<Connection>,
    request: Request,
    next: Next,
) -> Response {
    let permission =
        if request.method().is_safe() { Permission::Read } else { Permission::Operate };
    require(State((keeper, permission, RouteSubject::NoRoute)), connection, request, next).await
}
