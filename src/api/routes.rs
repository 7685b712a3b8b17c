//! Which handler answers which request, the OpenAPI document of them all, and what the rest get.
//!
//! A new route is a handler with `#[utoipa::path]`, a line in [`all`] and a name in [`Document`].

use axum::extract::Request;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Extension, Json, Router};
use serde_json::{Value, json};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{OpenApi, openapi};

use super::cluster::{self, Cluster};
use super::error::ApiError;
use super::guard::{self, Guard};
use super::{events, machine_sets, machines, metrics, ready, runs, status, steering, tasks, ui};
use crate::engine::daemon::Handle;
use crate::machines::Fleet;

pub fn all(daemon: Handle, fleet: Fleet, guard: Guard, cluster: Option<Cluster>) -> Router {
    Router::new()
        .route("/metrics", get(metrics::show).layer(Extension(metrics::Totals::follow(&daemon))))
        .route("/v1/health", get(health))
        .route("/v1/ready", get(ready::show))
        .route("/v1/reload", post(steering::reload))
        .route("/v1/openapi.json", get(document))
        .route("/v1/status", get(status::summary))
        .route("/v1/status/", get(status::summary))
        .route("/v1/status/cluster", get(cluster::show))
        .route("/v1/status/tasks", get(status::all))
        .route("/v1/status/tasks/", get(status::all))
        .route("/v1/tasks", get(tasks::list).post(tasks::create))
        .merge(of_one_task(&daemon))
        .merge(of_machines())
        .route("/v1/events", get(events::all))
        .route("/ui", get(ui::page))
        .route("/ui/", get(ui::to_page))
        .route("/ui/{file}", get(ui::file))
        .method_not_allowed_fallback(other_method)
        .route_layer(middleware::from_fn(refuse_head))
        .fallback(other_path)
        .layer(middleware::from_fn_with_state(guard, guard::check))
        .layer(Extension(cluster))
        .layer(Extension(fleet))
        .with_state(daemon)
}

/// In a cluster, the task's owner answers these.
fn of_one_task(daemon: &Handle) -> Router<Handle> {
    Router::new()
        .route("/v1/status/tasks/{name}", get(status::one))
        .route("/v1/tasks/{name}", get(tasks::show).patch(tasks::update).delete(tasks::delete))
        .route("/v1/tasks/{name}/run", post(runs::start))
        .route("/v1/tasks/{name}/sync", post(steering::sync))
        .route("/v1/tasks/{name}/cancel", post(steering::cancel))
        .route("/v1/tasks/{name}/approve", post(steering::approve))
        .route("/v1/tasks/{name}/reject", post(steering::reject))
        .route("/v1/tasks/{name}/runs", get(runs::list))
        .route("/v1/tasks/{name}/runs/{id}", get(runs::show))
        .route("/v1/tasks/{name}/output", get(events::output))
        .route_layer(middleware::from_fn_with_state(daemon.clone(), cluster::to_owner))
}

/// In a cluster, the member that keeps the machines answers these.
fn of_machines() -> Router<Handle> {
    Router::new()
        .route("/v1/machines", get(machines::list))
        .route("/v1/machines/{id}", get(machines::show).delete(machines::remove))
        .route("/v1/machines/{id}/instance", get(machines::instance))
        .route("/v1/machines/{id}/status", put(machines::report))
        .route("/v1/machine-sets", get(machine_sets::list))
        .route("/v1/machine-sets/{name}", get(machine_sets::show).patch(machine_sets::scale))
        .route("/v1/machine-sets/{name}/approve", post(machine_sets::approve))
        .route_layer(middleware::from_fn(cluster::to_keeper))
}

#[derive(OpenApi)]
#[openapi(
    security((), ("token" = [])),
    paths(
        health,
        document,
        metrics::show,
        status::summary,
        status::all,
        status::one,
        cluster::show,
        tasks::list,
        tasks::create,
        tasks::show,
        tasks::update,
        tasks::delete,
        runs::start,
        runs::list,
        runs::show,
        events::all,
        events::output,
        ready::show,
        steering::sync,
        steering::cancel,
        steering::approve,
        steering::reject,
        steering::reload,
        machines::list,
        machines::show,
        machines::instance,
        machines::remove,
        machines::report,
        machine_sets::list,
        machine_sets::show,
        machine_sets::scale,
        machine_sets::approve,
    )
)]
struct Document;

/// Whether the process lives
#[utoipa::path(get, path = "/v1/health", responses((status = 200, body = Object)))]
async fn health() -> Json<Value> {
    Json(json!({}))
}

/// This document
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = 200, body = Object)))]
async fn document() -> Json<openapi::OpenApi> {
    let mut document = Document::openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    Json(document)
}

/// axum would answer it as a GET, which CTS does not.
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
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, why).bare().into_response()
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
