//! `/v1/ready`. Anybody may learn whether the daemon is ready, but the reasons name its tasks,
//! so they are only for a caller who may read.

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::cluster::TaskScope;
use super::guard::Permit;
use crate::engine::daemon::{Handle, TaskStatus};
use crate::machines::{Fleet, SetStatus};

#[derive(Serialize, ToSchema)]
pub struct Readiness {
    ready: bool,
    /// Only for a caller who may use the rest of the API.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    reasons: Vec<String>,
}

/// Whether every enabled task of this daemon has had its first run, and no catalog is stale
#[utoipa::path(
    get, path = "/v1/ready", operation_id = "get_readiness",
    responses((status = 200, body = Readiness), (status = 503, body = Readiness)),
)]
pub async fn show(
    daemon: Handle,
    scope: TaskScope,
    fleet: Fleet,
    permit: Permit,
) -> (StatusCode, Json<Readiness>) {
    // Each reason comes with whether it is about something that the caller may know of.
    let sees = permit.tasks();
    let mut reasons = match daemon.statuses().await {
        Ok(tasks) => Vec::from_iter(
            tasks
                .iter()
                .filter(|it| it.is_own)
                .filter_map(|it| Some((sees.covers_task(&it.task), reason(it)?))),
        ),
        Err(stopped) => vec![(true, stopped.to_string())],
    };
    reasons.extend(
        fleet
            .view()
            .iter()
            .flat_map(|view| &view.sets)
            .filter_map(|it| Some((sees.matches(&it.name), staleness(it)?))),
    );
    let trouble = scope.view().and_then(|view| view.trouble.clone());
    reasons.extend(trouble.map(|why| (true, format!("this member is out of the cluster: {why}"))));
    let ready = reasons.is_empty();
    let reasons = reasons
        .into_iter()
        .filter(|(is_seen, _)| *is_seen && permit.role().is_some())
        .map(|(_, it)| it)
        .collect();
    let status = if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(Readiness { ready, reasons }))
}

fn reason(TaskStatus { task, stale, starting, .. }: &TaskStatus) -> Option<String> {
    match stale {
        Some(stale) if task.enabled => {
            Some(format!("task '{}' is stale: {}", task.name, stale.reason))
        }
        _ => starting.then(|| format!("task '{}' has not ended its first run", task.name)),
    }
}

fn staleness(SetStatus { name, stale, .. }: &SetStatus) -> Option<String> {
    Some(format!("machine set '{name}' is stale: {}", stale.as_ref()?.reason))
}
