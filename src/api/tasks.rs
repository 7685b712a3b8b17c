//! `/v1/tasks`: list, create, enable, disable and delete.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::error::{Accepted, ApiError, RequestId};
use super::extract::{Body, NamedTask, Params, TaskPath};
use super::guard::Permit;
use super::object::{TaskObject, TaskRequest};
use crate::driver::Intent;
use crate::engine::daemon::{Apply, CommandError, Handle, Inspection, TaskStatus};
use crate::task::{Digest, Plan, TaskName};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunParams {
    /// `now` applies before the reply; `inspect` plans and changes nothing.
    run: Option<String>,
    /// From an inspection. With `run=now`, the answer is 409 if the inputs have moved since.
    #[param(value_type = Option<String>)]
    digest: Option<Digest>,
}

enum RunMode {
    Inspect,
    Change(Apply),
}

impl RunParams {
    fn mode(self) -> Result<RunMode, ApiError> {
        match (self.run.as_deref(), self.digest) {
            (None, None) => Ok(RunMode::Change(Apply::Later)),
            (Some("now"), digest) => Ok(RunMode::Change(Apply::Now(digest))),
            (Some("inspect"), None) => Ok(RunMode::Inspect),
            (None | Some("inspect"), _) => Err(ApiError::bad_request("`digest` needs `run=now`")),
            _ => Err(ApiError::bad_request("`run` takes only `now` or `inspect`")),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct TaskList {
    request_id: RequestId,
    tasks: Vec<TaskObject>,
}

#[derive(Serialize, ToSchema)]
pub struct TaskReply {
    request_id: RequestId,
    #[serde(skip_serializing_if = "Option::is_none")]
    run: Option<PlanReply>,
    task: TaskObject,
}

#[derive(Default, Serialize, ToSchema)]
struct PlanReply {
    changes_present: bool,
    plan: String,
    /// Where the service that made the plan shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    /// `url` again, under the name that CTS Enterprise gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    tfc_run_url: Option<String>,
    /// Why a guard would hold the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    hold: Option<String>,
    /// For `run=now&digest=`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    digest: Option<Digest>,
}

#[derive(ToSchema)]
pub struct Update {
    enabled: bool,
}

#[derive(Serialize, ToSchema)]
pub struct UpdateReply {
    #[serde(skip_serializing_if = "Option::is_none")]
    inspect: Option<PlanReply>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeleteParams {
    /// Destroys the task's resources before the reply.
    destroy: Option<bool>,
    /// With `destroy=true`, `inspect` plans that and changes nothing.
    run: Option<String>,
    /// From that inspection. The answer is 409 if the inputs have moved since.
    #[param(value_type = Option<String>)]
    digest: Option<Digest>,
}

#[derive(Serialize, ToSchema)]
pub struct DestroyPlan {
    request_id: RequestId,
    inspect: PlanReply,
}

/// Every task: those of the configuration, then those that were created
#[utoipa::path(
    get, path = "/v1/tasks", operation_id = "list_tasks",
    responses((status = 200, body = TaskList), (status = "default", body = ApiError)),
)]
pub async fn list(daemon: Handle, permit: Permit) -> Result<Json<TaskList>, ApiError> {
    let tasks =
        permit.visible_tasks(&daemon).await?.iter().map(|one| TaskObject::of(&one.task)).collect();
    Ok(Json(TaskList { request_id: RequestId::fresh(), tasks }))
}

/// One task
#[utoipa::path(
    get, path = "/v1/tasks/{name}", operation_id = "get_task", params(TaskPath),
    responses((status = 200, body = TaskReply), (status = "default", body = ApiError)),
)]
pub async fn show(daemon: Handle, NamedTask(name): NamedTask) -> Result<Json<TaskReply>, ApiError> {
    let task = TaskObject::of(&find(&daemon, name).await?.task);
    Ok(Json(TaskReply { request_id: RequestId::fresh(), run: None, task }))
}

/// Create a task, or plan what it would do
#[utoipa::path(
    post, path = "/v1/tasks", operation_id = "create_task", params(RunParams),
    request_body = TaskRequest,
    responses(
        (status = 200, body = TaskReply, description = "Inspected"),
        (status = 201, body = TaskReply, description = "Created"),
        (status = "default", body = ApiError),
    ),
)]
pub async fn create(
    daemon: Handle,
    Params(params): Params<RunParams>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    // A form on another site can send any body, but not with this Content-Type.
    if !is_json(&headers) {
        return Err(ApiError::bad_request("the Content-Type must be application/json"));
    }
    let posted = TaskRequest::read(&body)?;
    let block = posted.to_block()?;
    let (status, run, task) = match params.mode()? {
        RunMode::Change(apply) => {
            (StatusCode::CREATED, None, TaskObject::of(&*daemon.create(block, apply).await?))
        }
        RunMode::Inspect => {
            let (task, inspection) = daemon.inspect_new(block).await.map_err(|why| match why {
                CommandError::Failed(why) => CommandError::Invalid(why),
                other => other,
            })?;
            let mut run = PlanReply::from(inspection);
            if !task.enabled {
                run.changes_present = false;
                run.plan = "The task is disabled, so creating it applies nothing.".to_owned();
            }
            (StatusCode::OK, Some(run), TaskObject::of(&task).limited_to(&posted))
        }
    };
    Ok((status, Json(TaskReply { request_id: RequestId::fresh(), run, task })).into_response())
}

/// Enable or disable a task, or plan what that would do
#[utoipa::path(
    patch, path = "/v1/tasks/{name}", operation_id = "update_task", params(TaskPath, RunParams),
    request_body = Update,
    responses((status = 200, body = UpdateReply), (status = "default", body = ApiError)),
)]
pub async fn update(
    daemon: Handle,
    name: Result<NamedTask, ApiError>,
    params: Result<Params<RunParams>, ApiError>,
    body: Result<Body, ApiError>,
) -> Result<Json<UpdateReply>, ApiError> {
    let mode = params.and_then(|Params(RunParams { run, digest })| {
        RunParams { run: run.map(|run| run.to_lowercase()), digest }.mode()
    });
    let mode = mode.map_err(ApiError::bare)?;
    let Update { enabled } = body.and_then(Update::read).map_err(ApiError::bare)?;
    let NamedTask(name) = name?;
    let inspect = match (mode, enabled) {
        (RunMode::Inspect, true) => Some(daemon.inspect(name, Intent::Converge).await?.into()),
        (RunMode::Inspect, false) => {
            find(&daemon, name).await.map(|_| Some(PlanReply::default()))?
        }
        (RunMode::Change(apply), true) => daemon.enable(name, apply).await.map(|()| None)?,
        (RunMode::Change(_), false) => daemon.disable(name).await.map(|()| None)?,
    };
    Ok(Json(UpdateReply { inspect }))
}

/// Delete a task once any run of it has ended; its resources stay unless `destroy=true`
#[utoipa::path(
    delete, path = "/v1/tasks/{name}", operation_id = "delete_task", params(TaskPath, DeleteParams),
    responses(
        (status = 200, body = DestroyPlan, description = "Inspected"),
        (status = 202, body = Accepted),
        (status = "default", body = ApiError),
    ),
)]
pub async fn delete(
    daemon: Handle,
    NamedTask(name): NamedTask,
    Params(DeleteParams { destroy, run, digest }): Params<DeleteParams>,
) -> Result<Response, ApiError> {
    match (destroy.unwrap_or(false), run.as_deref(), digest) {
        (false, None, None) => daemon.delete(name).await?,
        (false, ..) => return Err(ApiError::bad_request("`run` and `digest` need `destroy=true`")),
        (true, None | Some("now"), digest) => daemon.destroy(name, digest).await?,
        (true, Some("inspect"), None) => {
            let inspect = daemon.inspect(name, Intent::Destroy).await?.into();
            return Ok(
                Json(DestroyPlan { request_id: RequestId::fresh(), inspect }).into_response()
            );
        }
        (true, Some(_), _) => {
            return Err(ApiError::bad_request(
                "`run` takes only `now`, or `inspect` with no `digest`",
            ));
        }
    }
    Ok((StatusCode::ACCEPTED, Accepted::reply()).into_response())
}

async fn find(daemon: &Handle, name: TaskName) -> Result<TaskStatus, ApiError> {
    Ok(daemon.status(name.clone()).await?.ok_or(CommandError::NoSuchTask(name))?)
}

fn is_json(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json"))
}

impl Update {
    /// Reads the body as loosely as CTS does, whose own command line sends `Enabled`.
    fn read(Body(mut body): Body) -> Result<Self, ApiError> {
        body.as_object_mut().map(|all| all.shift_remove("reason"));
        let only = body.as_object().filter(|all| all.len() == 1).and_then(|all| all.iter().next());
        let text = match only.filter(|(key, _)| key.eq_ignore_ascii_case("enabled")) {
            Some((_, Value::String(text))) => text.to_lowercase(),
            Some((_, other)) => other.to_string(),
            None => String::new(),
        };
        match text.as_str() {
            "true" | "t" | "1" => Ok(Self { enabled: true }),
            "false" | "f" | "0" => Ok(Self { enabled: false }),
            _ => Err(ApiError::bad_request(
                r#"the body must be {"enabled": true} or {"enabled": false}"#,
            )),
        }
    }
}

impl From<Inspection> for PlanReply {
    fn from(Inspection { review, digest }: Inspection) -> Self {
        let (Plan { text: plan, changes_present, url, .. }, hold) = (review.plan, review.hold);
        Self { changes_present, plan, tfc_run_url: url.clone(), url, hold, digest: Some(digest) }
    }
}
