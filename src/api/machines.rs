//! `/v1/machines`: listing and retiring machines, and a machine's report on itself.

use axum::Json;
use axum::extract::FromRequest;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::error::{Accepted, ApiError, RequestId};
use super::extract::{Body, Params, Segment};
use super::guard::{Permit, password};
use super::runs::RunWithOutput;
use crate::machines::{Fleet, MachineError, MachineOutput, MachineStatus};
use crate::task::OwnReport;

/// A machine must match each of these that is given.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct MachineFilter {
    set: Option<String>,
    /// The id of the machine that it is a container on.
    host: Option<String>,
    container_type: Option<String>,
}

impl MachineFilter {
    pub fn is_given(&self) -> bool {
        self.set.is_some() || self.host.is_some() || self.container_type.is_some()
    }

    pub fn admits(&self, machine: &MachineStatus) -> bool {
        let is = |wanted: &Option<String>, found| wanted.is_none() || wanted.as_ref() == found;
        is(&self.set, Some(&machine.set))
            && is(&self.host, machine.host.as_ref())
            && is(&self.container_type, machine.container_type.as_ref())
    }
}

#[derive(Serialize, ToSchema)]
pub struct MachinesReply {
    request_id: RequestId,
    machines: Vec<MachineStatus>,
}

#[derive(Serialize, ToSchema)]
pub struct MachineReply {
    request_id: RequestId,
    machine: MachineStatus,
}

#[derive(Serialize, ToSchema)]
pub struct InstanceReply {
    request_id: RequestId,
    instance_id: String,
    hardware: Value,
}

#[derive(Serialize, ToSchema)]
pub struct MachineRunReply {
    request_id: RequestId,
    /// What the run in progress has printed so far; null if there is none.
    running: Option<String>,
    /// The last run that has ended.
    run: Option<RunWithOutput>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Removal {
    /// Forget a dying machine that cannot be destroyed. Its instance and state stay.
    #[serde(default)]
    abandon: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SelfReport {
    /// One word. With `error` or `failed`, the machine counts as failed.
    status: String,
    #[serde(default)]
    message: String,
    /// It is not stored. A report with another id than the module gave is refused.
    instance_id: Option<String>,
}

/// The machines, by set and then oldest first
#[utoipa::path(
    get, path = "/v1/machines", operation_id = "list_machines", params(MachineFilter),
    responses((status = 200, body = MachinesReply), (status = "default", body = ApiError)),
)]
pub async fn list(
    fleet: Fleet,
    permit: Permit,
    Params(filter): Params<MachineFilter>,
) -> Result<Json<MachinesReply>, ApiError> {
    let machines = fleet
        .view()?
        .machines
        .iter()
        .filter(|it| permit.tasks().matches(&it.set) && filter.admits(it))
        .cloned()
        .collect();
    Ok(Json(MachinesReply { request_id: RequestId::fresh(), machines }))
}

/// One machine
#[utoipa::path(
    get, path = "/v1/machines/{id}", operation_id = "get_machine", params(("id" = String, Path)),
    responses((status = 200, body = MachineReply), (status = "default", body = ApiError)),
)]
pub async fn show(fleet: Fleet, Segment(id): Segment) -> Result<Json<MachineReply>, ApiError> {
    Ok(Json(MachineReply { request_id: RequestId::fresh(), machine: find(&fleet, id)? }))
}

/// A machine's instance id and hardware, which never change
#[utoipa::path(
    get, path = "/v1/machines/{id}/instance", operation_id = "get_instance",
    params(("id" = String, Path)),
    responses(
        (status = 200, body = InstanceReply),
        (status = 409, body = ApiError, description = "It is not provisioned"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn instance(fleet: Fleet, Segment(id): Segment) -> Result<Json<InstanceReply>, ApiError> {
    let MachineStatus { id, instance_id, hardware, .. } = find(&fleet, id)?;
    let lacking = || MachineError::Conflict(format!("machine '{id}' is not provisioned"));
    let instance_id = instance_id.ok_or_else(lacking)?;
    Ok(Json(InstanceReply { request_id: RequestId::fresh(), instance_id, hardware }))
}

/// A machine's run in progress, and its last one with the whole error and Terraform's output
#[utoipa::path(
    get, path = "/v1/machines/{id}/run", operation_id = "get_machine_run", params(("id" = String, Path)),
    responses((status = 200, body = MachineRunReply), (status = "default", body = ApiError)),
)]
pub async fn run(fleet: Fleet, Segment(id): Segment) -> Result<Json<MachineRunReply>, ApiError> {
    let MachineOutput { running, last } = fleet.output(&find(&fleet, id)?.id).await?;
    let run = last.map(|(run, output)| RunWithOutput { run, output });
    Ok(Json(MachineRunReply { request_id: RequestId::fresh(), running, run }))
}

/// Retire a machine; its set makes another
#[utoipa::path(
    delete, path = "/v1/machines/{id}", operation_id = "remove_machine",
    params(("id" = String, Path), Removal),
    responses((status = 202, body = Accepted), (status = "default", body = ApiError)),
)]
pub async fn remove(
    fleet: Fleet,
    Segment(id): Segment,
    Params(Removal { abandon }): Params<Removal>,
) -> Result<(StatusCode, Json<Accepted>), ApiError> {
    match abandon {
        true => fleet.abandon(id).await?,
        false => fleet.remove(id).await?,
    }
    Ok((StatusCode::ACCEPTED, Accepted::reply()))
}

/// A machine's report on itself, with its own password in place of the API's token
#[utoipa::path(
    put, path = "/v1/machines/{id}/status", operation_id = "report_machine_status",
    params(("id" = String, Path)), request_body = SelfReport,
    responses(
        (status = 200, body = Accepted),
        (status = 401, body = ApiError, description = "That is not this machine's password"),
        (status = 409, body = ApiError, description = "It has another instance id"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn report(
    fleet: Fleet,
    Segment(id): Segment,
    headers: HeaderMap,
    request: Request,
) -> Result<Json<Accepted>, ApiError> {
    let password = password(&headers).ok_or(MachineError::WrongPassword)?;
    let SelfReport { status, message, instance_id } =
        Body::from_request(request, &()).await?.parse()?;
    fleet.report(id, &password, OwnReport { status, message }, instance_id).await?;
    Ok(Accepted::reply())
}

fn find(fleet: &Fleet, id: String) -> Result<MachineStatus, MachineError> {
    let found = fleet.view()?.machines.iter().find(|machine| machine.id == id).cloned();
    found.ok_or(MachineError::NoSuchMachine(id))
}
