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
    let mut reasons = match daemon.statuses().await {
        Ok(tasks) => tasks.iter().filter(|task| task.is_own).filter_map(reason).collect(),
        Err(stopped) => vec![stopped.to_string()],
    };
    reasons.extend(fleet.view().iter().flat_map(|view| &view.sets).filter_map(staleness));
    let trouble = scope.view().and_then(|view| view.trouble.clone());
    reasons.extend(trouble.map(|why| format!("this member is out of the cluster: {why}")));
    let ready = reasons.is_empty();
    if !permit.may_read() {
        reasons.clear();
    }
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
