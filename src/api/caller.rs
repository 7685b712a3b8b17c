//! `/v1/caller`, by which the dashboard knows which buttons to show.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use super::error::{ApiError, RequestId};
use super::guard::Permit;
use crate::config::AccessRole;
use crate::task::NamePatterns;

#[derive(Serialize, ToSchema)]
pub struct CallerReply {
    request_id: RequestId,
    /// The caller's name in the audit trail.
    actor: String,
    role: Option<AccessRole>,
    tasks: NamePatterns,
}

/// Who the client is taken for, and what it may do
#[utoipa::path(
    get, path = "/v1/caller", operation_id = "get_caller",
    responses((status = 200, body = CallerReply), (status = "default", body = ApiError)),
)]
pub async fn show(permit: Permit) -> Json<CallerReply> {
    let (actor, role, tasks) = (permit.caller().actor(), permit.role(), permit.tasks().clone());
    Json(CallerReply { request_id: RequestId::fresh(), actor, role, tasks })
}
