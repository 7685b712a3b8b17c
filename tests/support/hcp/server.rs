//! The two ports, the token, and the faults that a test injects.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

use super::wire::{Answer, Refusal, Reply, Request, error, require};
use super::{Service, TOKEN, archive, runs, workspaces};

const BASE: &str = "/api/v2/";
const MEDIA_TYPE: &str = "application/vnd.api+json";

#[derive(Clone, Copy)]
pub enum Fault {
    /// 429, with the time to wait.
    RateLimit,
    /// This status from a proxy, with a body that is not JSON. The request has no effect.
    Unavailable(u16),
    /// The request takes effect, and the connection breaks.
    LostReply,
    /// A run has a status that the documentation does not list, and that only sounds like an apply.
    UnknownStatus,
    /// The resource in the answer lacks these attributes.
    Without(&'static [&'static str]),
    /// The resource in the answer has this text in an attribute.
    With(&'static str, &'static str),
    /// 404, which is what the service says to a token that lacks a permission.
    NotPermitted,
}

pub struct Planned {
    pub pattern: String,
    pub fault: Fault,
    pub times: usize,
}

impl Planned {
    fn strikes(&mut self, request: &Request) -> Option<Fault> {
        let (method, path) = self.pattern.split_once(' ')?;
        let path: Vec<_> = path.split('/').collect();
        let alike = path.len() == request.path.len()
            && path.iter().zip(request.path).all(|(want, got)| *want == "*" || want == got);
        (alike && method == request.method && self.times > 0).then(|| {
            self.times -= 1;
            self.fault
        })
    }
}

/// Both ports are served until the runtime is dropped.
pub fn start(service: &Arc<Service>) -> Runtime {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let routers = [
        ("hcp", Router::new().fallback(api)),
        ("hcp-archive", Router::new().fallback(archive::serve)),
    ];
    for (name, router) in routers {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, service.world.port(name))).unwrap();
        socket.set_nonblocking(true).unwrap();
        let router = router.layer(DefaultBodyLimit::disable()).with_state(service.clone());
        runtime.spawn(async {
            axum::serve(tokio::net::TcpListener::from_std(socket).unwrap(), router).await
        });
    }
    runtime
}

async fn api(
    State(service): State<Arc<Service>>,
    Query(query): Query<HashMap<String, String>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if uri.path() == "/.well-known/terraform.json" {
        return axum::Json(json!({ "tfe.v2": BASE, "tfe.v2.1": BASE, "tfe.v2.2": BASE }))
            .into_response();
    }
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if header("authorization") != format!("Bearer {TOKEN}") {
        // A gateway may repeat what it was sent, and the client must not pass that on.
        return respond(error(401, &format!("unauthorized: {}", header("authorization"))));
    }
    let path: Vec<_> = uri.path().strip_prefix(BASE).unwrap_or_default().split('/').collect();
    let json = serde_json::from_slice(&body).unwrap_or_default();
    let request = Request { method: method.as_str(), path: &path, query, body: json };

    let fault = service.state().faults.iter_mut().find_map(|one| one.strikes(&request));
    match fault {
        Some(Fault::RateLimit) => {
            let limits = [("x-ratelimit-limit", "30"), ("x-ratelimit-reset", "0.125")];
            return (limits, respond(error(429, "Too many requests"))).into_response();
        }
        Some(Fault::Unavailable(status)) => {
            return (code(status), "<html>try again later</html>").into_response();
        }
        Some(Fault::NotPermitted) => return respond(error(404, "not found")),
        _ => {}
    }

    let typed =
        require(body.is_empty() || header("content-type") == MEDIA_TYPE, "wrong media type");
    let mut answer = match typed.and_then(|()| route(&service, &request)) {
        Ok(answer) => answer,
        Err(Refusal::Status(status, title)) => error(status, title),
        Err(Refusal::Misuse(rule)) => {
            service.state().complaints.push(format!("{method} {uri}: {rule}"));
            error(422, &rule)
        }
    };
    match (fault, &mut answer) {
        (Some(Fault::LostReply), _) => {
            let broken = futures_util::stream::iter([Err::<Bytes, _>(io::Error::other("lost"))]);
            return Body::from_stream(broken).into_response();
        }
        (Some(Fault::UnknownStatus), Answer::Document(_, document)) => {
            let attributes = &mut document["data"]["attributes"];
            attributes["status"] = json!("pondering_apply");
            attributes["actions"] = runs::actions("pondering_apply");
        }
        (Some(Fault::Without(names)), Answer::Document(_, document)) => {
            let attributes = document["data"]["attributes"].as_object_mut().unwrap();
            attributes.retain(|name, _| !names.contains(&name.as_str()));
        }
        (Some(Fault::With(name, text)), Answer::Document(_, document)) => {
            document["data"]["attributes"][name] = json!(text);
        }
        _ => {}
    }
    respond(answer)
}

fn route(service: &Arc<Service>, request: &Request) -> Reply {
    let state = &mut *service.state();
    match request.path {
        ["ping"] => Ok(Answer::Empty(204)),
        ["organizations", ..]
        | ["workspaces", _]
        | ["workspaces", _, "vars" | "relationships", ..] => {
            workspaces::route(&mut state.all, request)
        }
        _ => runs::route(service, state, request),
    }
}

fn respond(answer: Answer) -> Response {
    match answer {
        Answer::Document(status, document) => {
            (code(status), [("content-type", MEDIA_TYPE)], document.to_string()).into_response()
        }
        Answer::Empty(status) => code(status).into_response(),
        Answer::Redirect(url) => Redirect::temporary(&url).into_response(),
    }
}

fn code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).unwrap()
}
