//! `/v1/machine-sets`: their sizes and holds.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::conditions::{self, StatusCondition};
use super::error::{Accepted, ApiError, RequestId};
use super::extract::{Body, Segment};
use super::guard::Permit;
use super::steering::HoldChoice;
use crate::machines::{Fleet, MachineError, SetStatus};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MachineSetStatus {
    #[serde(flatten)]
    pub set: SetStatus,
    /// What needs attention, the most pressing first.
    pub conditions: Vec<StatusCondition>,
}

impl From<SetStatus> for MachineSetStatus {
    fn from(set: SetStatus) -> Self {
        Self { conditions: conditions::of_set(&set), set }
    }
}

#[derive(Serialize, ToSchema)]
pub struct SetsReply {
    request_id: RequestId,
    machine_sets: Vec<MachineSetStatus>,
}

#[derive(Serialize, ToSchema)]
pub struct SetReply {
    request_id: RequestId,
    /// Null if it has just gone with its last machine.
    machine_set: Option<MachineSetStatus>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Size {
    /// The size lasts until `replicas` is edited in the configuration.
    replicas: usize,
}

/// The sets that are configured or have machines
#[utoipa::path(
    get, path = "/v1/machine-sets", operation_id = "list_machine_sets",
    responses((status = 200, body = SetsReply), (status = "default", body = ApiError)),
)]
pub async fn list(fleet: Fleet, permit: Permit) -> Result<Json<SetsReply>, ApiError> {
    let machine_sets = fleet
        .view()?
        .sets
        .iter()
        .filter(|it| permit.tasks().matches(&it.name))
        .cloned()
        .map(Into::into)
        .collect();
    Ok(Json(SetsReply { request_id: RequestId::fresh(), machine_sets }))
}

/// One set
#[utoipa::path(
    get, path = "/v1/machine-sets/{name}", operation_id = "get_machine_set",
    params(("name" = String, Path)),
    responses((status = 200, body = SetReply), (status = "default", body = ApiError)),
)]
pub async fn show(fleet: Fleet, Segment(name): Segment) -> Result<Json<SetReply>, ApiError> {
    let set = fleet.view()?.set(&name).ok_or(MachineError::NoSuchSet(name))?;
    Ok(Json(SetReply { request_id: RequestId::fresh(), machine_set: Some(set.into()) }))
}

/// Change a set's size; the runs that follow are not waited for
#[utoipa::path(
    patch, path = "/v1/machine-sets/{name}", operation_id = "scale_machine_set",
    params(("name" = String, Path)), request_body = Size,
    responses(
        (status = 200, body = SetReply),
        (status = 409, body = ApiError, description = "It is no longer configured"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn scale(
    fleet: Fleet,
    Segment(name): Segment,
    body: Body,
) -> Result<Json<SetReply>, ApiError> {
    let Size { replicas } = body.parse()?;
    fleet.scale(name.clone(), replicas).await?;
    let machine_set = fleet.view().ok().and_then(|view| view.set(&name)).map(Into::into);
    Ok(Json(SetReply { request_id: RequestId::fresh(), machine_set }))
}

/// Let exactly the decisions of a hold go ahead
#[utoipa::path(
    post, path = "/v1/machine-sets/{name}/approve", operation_id = "approve_machine_set",
    params(("name" = String, Path)), request_body = HoldChoice,
    responses(
        (status = 200, body = Accepted),
        (status = 409, body = ApiError, description = "That is not the current hold"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn approve(
    fleet: Fleet,
    Segment(name): Segment,
    body: Body,
) -> Result<Json<Accepted>, ApiError> {
    let HoldChoice { id, .. } = body.parse()?;
    fleet.approve(name, id).await?;
    Ok(Accepted::reply())
}
