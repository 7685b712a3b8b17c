//! Every route, with the permission that it needs and what it is about. That decides whether a limited
//! token may use it, and which member of a cluster answers it. The
//! router and the OpenAPI document are both made from [`table`].
//!
//! A new route is a handler with `#[utoipa::path]` and a line in that table.

use axum::extract::Request;
use axum::handler::Handler;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::{IntoParams, OpenApi, openapi};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use super::cluster::{self, ClusterLink, members};
use super::error::ApiError;
use super::error_code::ErrorCode;
use super::events::streams;
use super::extract::Reasoned;
use super::guard::{self, Authorizer, Gatekeeper, Permission, RouteSubject, RouterState};
use super::metrics::{Totals, scrape};
use super::{
    audit, caller, explain, freezes, machine_sets, machines, ready, runs, status, steering, tasks,
    ui,
};
use crate::engine::daemon::Handle;
use crate::machines::Fleet;

enum RouteHandler {
    /// Its path and method are those of its `#[utoipa::path]`.
    Documented(UtoipaMethodRouter<RouterState>),
    /// A page, or another spelling of a documented path.
    Undocumented(&'static str, MethodRouter<RouterState>),
}

fn table() -> Vec<(Permission, RouteSubject, RouteHandler)> {
    use Permission::{Administer, Approve, MachinePassword, Operate, Public, Read};
    use RouteHandler::{Documented, Undocumented};
    use RouteSubject::{
        Caller, Everything, Freeze, Machine, NewFreeze, NewTask, Set, Task, Visible,
        VisibleMachines,
    };
    vec![
        (Public, Visible, Documented(routes!(health))),
        (Public, Visible, Documented(routes!(ready::show))),
        (Public, Visible, Undocumented("/ui", get(ui::page))),
        (Public, Visible, Undocumented("/ui/", get(ui::to_page))),
        (Public, Visible, Undocumented("/ui/{file}", get(ui::file))),
        (Read, Visible, Documented(routes!(document))),
        (Read, Visible, Documented(routes!(scrape::show))),
        (Read, Visible, Documented(routes!(streams::all))),
        (Read, Visible, Documented(routes!(members::show))),
        (Read, Visible, Documented(routes!(status::summary))),
        (Read, Visible, Undocumented("/v1/status/", get(status::summary))),
        (Read, Visible, Documented(routes!(status::all))),
        (Read, Visible, Undocumented("/v1/status/tasks/", get(status::all))),
        (Read, Visible, Documented(routes!(tasks::list))),
        (Read, Visible, Documented(routes!(freezes::list))),
        (Read, Visible, Documented(routes!(explain::search))),
        (Read, Caller, Documented(routes!(caller::show))),
        (Read, Task, Documented(routes!(explain::instances))),
        (Read, Task, Documented(routes!(status::one))),
        (Read, Task, Documented(routes!(tasks::show))),
        (Read, Task, Documented(routes!(runs::list))),
        (Read, Task, Documented(routes!(runs::show))),
        (Read, Task, Documented(routes!(streams::output))),
        (Read, VisibleMachines, Documented(routes!(machines::list))),
        (Read, Machine, Documented(routes!(machines::show))),
        (Read, Machine, Documented(routes!(machines::instance))),
        (Read, Machine, Documented(routes!(machines::run))),
        (Read, VisibleMachines, Documented(routes!(machine_sets::list))),
        (Read, Set, Documented(routes!(machine_sets::show))),
        (Operate, Task, Documented(routes!(tasks::update))),
        (Operate, Task, Documented(routes!(runs::start))),
        (Operate, Task, Documented(routes!(steering::sync))),
        (Operate, Task, Documented(routes!(steering::cancel))),
        (Approve, Task, Documented(routes!(steering::approve))),
        (Approve, Task, Documented(routes!(steering::reject))),
        (Approve, Task, Documented(routes!(steering::restore))),
        (Approve, Set, Documented(routes!(machine_sets::approve))),
        (Approve, NewFreeze, Documented(routes!(freezes::begin))),
        (Approve, Freeze, Documented(routes!(freezes::lift))),
        (Administer, Visible, Documented(routes!(audit::list))),
        (Administer, Everything, Documented(routes!(steering::reload))),
        (Administer, NewTask, Documented(routes!(tasks::create))),
        (Administer, Task, Documented(routes!(tasks::delete))),
        (Administer, Machine, Documented(routes!(machines::remove))),
        (Administer, Set, Documented(routes!(machine_sets::scale))),
        (MachinePassword, Machine, Documented(routes!(machines::report))),
    ]
}

pub fn router(
    daemon: Handle,
    fleet: Fleet,
    authorizer: Authorizer,
    cluster: Option<ClusterLink>,
) -> Router {
    let (totals, keeper) = (Totals::follow(&daemon), Gatekeeper::new(authorizer, &daemon));
    let backend =
        RouterState::new(daemon.with_forwarder(cluster.clone().map(ClusterLink::forwarder)), fleet);
    let mut router = OpenApiRouter::new();
    for (permission, subject, handler) in table() {
        let guarded = |route: MethodRouter<RouterState>| {
            let route = match subject {
                RouteSubject::Task => {
                    route.route_layer(from_fn_with_state(backend.clone(), cluster::to_task_owner))
                }
                RouteSubject::Set | RouteSubject::Machine | RouteSubject::VisibleMachines => route
                    .route_layer(from_fn_with_state(backend.clone(), cluster::to_machines_owner)),
                _ => route,
            };
            // Some load balancers probe with OPTIONS, and have no token.
            let route =
                if permission == Permission::Public { route.options(other_method) } else { route };
            let guard = from_fn_with_state((keeper.clone(), permission, subject), guard::require);
            route.route_layer(from_fn(refuse_head)).route_layer(guard)
        };
        router = match handler {
            RouteHandler::Documented((schemas, paths, route)) => {
                router.routes((schemas, paths, guarded(route)))
            }
            RouteHandler::Undocumented(path, route) => router.route(path, guarded(route)),
        };
    }
    let by_method = from_fn_with_state(keeper, guard::require_by_method);
    Router::from(router)
        .method_not_allowed_fallback(other_method.layer(by_method.clone()))
        .fallback(other_path.layer(by_method))
        .layer(Extension(cluster))
        .layer(Extension(totals))
        .with_state(backend)
}

#[derive(OpenApi)]
#[openapi(security((), ("token" = [])))]
struct ApiDocument;

/// Whether the process lives
#[utoipa::path(get, path = "/v1/health", responses((status = 200, body = Object)))]
async fn health() -> Json<Value> {
    Json(json!({}))
}

/// This document
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = 200, body = Object)))]
async fn document() -> Json<openapi::OpenApi> {
    let mut router = OpenApiRouter::with_openapi(ApiDocument::openapi());
    for (permission, _, handler) in table() {
        let RouteHandler::Documented((schemas, mut paths, route)) = handler else { continue };
        let is_change = paths.paths.values().all(|path| path.get.is_none());
        let operations = paths.paths.values_mut().flat_map(|path| {
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete]
        });
        for operation in operations.flatten() {
            let extensions = operation.extensions.get_or_insert_default();
            extensions.insert("x-permission".to_owned(), json!(permission));
            extensions.insert("x-role".to_owned(), json!(permission.role()));
            if permission.is_command() && is_change {
                operation
                    .parameters
                    .get_or_insert_default()
                    .extend(Reasoned::into_params(|| None).into_iter().map(Into::into));
            }
            if permission == Permission::Public {
                operation.security = Some(vec![SecurityRequirement::default()]);
            }
        }
        router = router.routes((schemas, paths, route));
    }
    let mut document = router.into_openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    Json(document)
}

/// axum would answer HEAD as it does GET, and CTS refuses it.
async fn refuse_head(request: Request, next: Next) -> Response {
    match *request.method() {
        Method::HEAD => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        _ => next.run(request).await,
    }
}

async fn other_method(method: Method, uri: Uri) -> Response {
    let path = uri.path();
    match method {
        Method::OPTIONS => StatusCode::OK.into_response(),
        _ if path == "/v1/health" => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        Method::PATCH if is_under(path, "/v1/tasks") => needs_name("/v1/tasks"),
        _ => {
            let why = format!("{method} is not supported for {path}");
            ApiError::new(ErrorCode::MethodNotAllowed, why).bare().into_response()
        }
    }
}

async fn other_path(method: Method, uri: Uri) -> Response {
    let under = |prefix| is_under(uri.path(), prefix);
    if method == Method::GET && under("/v1/status/tasks") {
        needs_name("/v1/status/tasks")
    } else if method == Method::OPTIONS
        || under("/v1/tasks")
        || method != Method::GET && under("/v1/status")
    {
        other_method(method, uri).await
    } else {
        (StatusCode::NOT_FOUND, "404 page not found\n").into_response()
    }
}

fn is_under(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn needs_name(prefix: &str) -> Response {
    ApiError::bad_request(format!("the path must be {prefix}/NAME")).bare().into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The default guard lets every local user use a route that needs only `Read`.
    #[tokio::test]
    async fn only_get_needs_no_more_than_read_and_only_the_probes_are_public() {
        let document = json!(document().await.0);
        let mut without_token = Vec::new();
        for (path, operations) in document["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                let permission = serde_json::from_value(operation["x-permission"].clone()).unwrap();
                let only_reads = matches!(permission, Permission::Public | Permission::Read);
                assert_eq!(only_reads, method == "get" && path != "/v1/audit", "{method} {path}");
                if matches!(permission, Permission::Public | Permission::MachinePassword) {
                    without_token.push(format!("{method} {path}"));
                }
            }
        }
        without_token.sort();
        assert_eq!(
            without_token,
            ["get /v1/health", "get /v1/ready", "put /v1/machines/{id}/status"]
        );
    }
}
