//! `/v1/freezes`: begin, list and lift.

use axum::Json;
use axum::http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::error::{Accepted, ApiError, RequestId};
use super::error_code::ErrorCode;
use super::extract::{Body, Params, Reasoned, Segment};
use super::guard::Permit;
use crate::engine::daemon::Handle;
use crate::secrets::mask;
use crate::task::spec::duration;
use crate::task::{Allowance, Freeze, Freezes, NamePatterns};

const MAX_PATTERNS: usize = 100;
const MAX_REASON_BYTES: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FreezeRequest {
    /// Names of tasks and machine sets, in which `*` stands for any text.
    tasks: NamePatterns,
    /// Such as `2h`.
    duration: String,
    reason: Option<String>,
    #[serde(default)]
    allow: Vec<Allowance>,
}

#[derive(Serialize, ToSchema)]
pub struct FreezeReply {
    request_id: RequestId,
    freeze: Freeze,
    /// The tasks and machine sets that it covers now.
    covers: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct FreezeList {
    request_id: RequestId,
    /// Oldest first.
    freezes: Vec<Freeze>,
}

/// Keep tasks and machine sets from changing anything for a time
#[utoipa::path(
    post, path = "/v1/freezes", operation_id = "begin_freeze", request_body = FreezeRequest,
    responses((status = 201, body = FreezeReply), (status = "default", body = ApiError)),
)]
pub async fn begin(
    daemon: Handle,
    permit: Permit,
    Params(query): Params<Reasoned>,
    body: Body,
) -> Result<(StatusCode, Json<FreezeReply>), ApiError> {
    let FreezeRequest { tasks, duration, reason, allow } = body.parse()?;
    let (since, reason) =
        (Timestamp::now(), mask(&reason.or(query.reason).unwrap_or_default()).into_owned());
    let until = duration::parse(&duration)
        .filter(|it| !it.is_zero())
        .and_then(|it| since.checked_add(it).ok());
    let until = until.ok_or_else(|| {
        ApiError::bad_request("`duration` must be a time such as \"30m\" or \"48h\"")
    })?;
    if !(1..=MAX_PATTERNS).contains(&tasks.0.len()) {
        return Err(ApiError::bad_request(format!(
            "`tasks` must have from 1 to {MAX_PATTERNS} names or patterns"
        )));
    }
    if reason.len() > MAX_REASON_BYTES {
        return Err(ApiError::bad_request(format!(
            "`reason` may have at most {MAX_REASON_BYTES} bytes"
        )));
    }
    let id = format!("{:08x}", Uuid::new_v4().as_fields().0);
    let freeze =
        Freeze { id, tasks, allow, reason, since, until, actor: Some(permit.caller().actor()) };
    daemon.freeze(freeze.clone()).await?;

    let (only, config) =
        (Freezes { all: vec![freeze.clone()], next_change: None }, daemon.engine().await?.config);
    let tasks = permit.visible_tasks(&daemon).await?.into_iter().map(|it| it.task);
    let sets = config
        .machine_sets
        .iter()
        .map(|it| it.name.to_string())
        .filter(|it| only.over_set(it).is_some());
    let covers = tasks
        .filter(|it| only.over(it).is_some())
        .map(|it| it.name.to_string())
        .chain(sets)
        .collect();
    Ok((StatusCode::CREATED, Json(FreezeReply { request_id: RequestId::fresh(), freeze, covers })))
}

/// The freezes that are in force
#[utoipa::path(
    get, path = "/v1/freezes", operation_id = "list_freezes",
    responses((status = 200, body = FreezeList), (status = "default", body = ApiError)),
)]
pub async fn list(daemon: Handle, permit: Permit) -> Result<Json<FreezeList>, ApiError> {
    let (mut freezes, mut own) = (daemon.freezes().await?, permit.visible_names(&daemon).await?);
    let visible = permit.visible_tasks(&daemon).await?;
    own.extend(visible.iter().filter_map(|it| Some(it.task.parent()?.to_string())));
    freezes.retain_mut(|Freeze { tasks, .. }| {
        tasks.0.retain(|it| {
            permit.tasks().matches(it.as_str()) || own.iter().any(|name| it.matches(name))
        });
        !tasks.0.is_empty()
    });
    Ok(Json(FreezeList { request_id: RequestId::fresh(), freezes }))
}

/// End a freeze; one from the configuration begins again at its next time
#[utoipa::path(
    delete, path = "/v1/freezes/{id}", operation_id = "lift_freeze", params(("id" = String, Path)),
    responses((status = 200, body = Accepted), (status = "default", body = ApiError)),
)]
pub async fn lift(daemon: Handle, Segment(id): Segment) -> Result<Json<Accepted>, ApiError> {
    let missing =
        || ApiError::new(ErrorCode::NoSuchFreeze, format!("no freeze '{id}' is in force"));
    daemon
        .unfreeze(daemon.freezes().await?.into_iter().find(|it| it.id == id).ok_or_else(missing)?)
        .await?;
    Ok(Accepted::reply())
}
