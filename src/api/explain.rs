//! `/v1/explain` and a task's instances: which are in the pool, since when, and why.

use std::collections::BTreeSet;

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::cluster::{OwnerUnreachable, TaskScope};
use super::error::{ApiError, RequestId};
use super::extract::{NamedTask, Params, TaskPath};
use super::guard::Permit;
use crate::engine::daemon::{CommandError, Explanation, Handle};
use crate::net;
use crate::task::{InstanceState, TaskName};

const DEFAULT_MATCHES: usize = 1000;
/// Of each member's tasks, in one answer.
const MAX_DOUBTS: usize = 5;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExplainParams {
    /// A whole address, `address:port`, id, key, node or service. It is required unless there is a `task`.
    q: Option<String>,
    /// Only this task, or the children of this parent.
    #[param(value_type = Option<String>)]
    task: Option<TaskName>,
    /// How many matches to give; 1,000 by default.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InstanceFilter {
    /// Only those in whose key, address or state this text occurs.
    contains: Option<String>,
    /// How many to give; all by default. With it, those that are not simply applied come first.
    limit: Option<usize>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Explanations {
    matches: Vec<Explanation>,
    /// How many there are, whatever the limit.
    count: usize,
    /// Why the answer may be incomplete or out of date.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ExplainReply {
    request_id: RequestId,
    #[serde(flatten)]
    found: Explanations,
}

#[derive(Serialize, ToSchema)]
pub struct InstancesReply {
    request_id: RequestId,
    instances: Vec<Explanation>,
    /// How many there are, whatever the limit.
    count: usize,
    /// Why the answer may be incomplete or out of date.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

/// Whether an instance is in each task's pool, why, and when it came and went
#[utoipa::path(
    get, path = "/v1/explain", operation_id = "explain", params(ExplainParams),
    responses((status = 200, body = ExplainReply), (status = "default", body = ApiError)),
)]
pub async fn search(
    daemon: Handle,
    scope: TaskScope,
    permit: Permit,
    Params(params): Params<ExplainParams>,
) -> Result<Json<ExplainReply>, ApiError> {
    let text = params.q.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    if text.is_none() && params.task.is_none() {
        return Err(ApiError::bad_request(
            "give `q`: an instance's address, id, key, node or service",
        ));
    }
    let limit = params.limit.unwrap_or(DEFAULT_MATCHES);
    let found = find(&daemon, &scope, &permit, (text, params.task), limit).await?;
    Ok(Json(ExplainReply { request_id: RequestId::fresh(), found }))
}

/// The instances that a task has applied or that its catalogs have, each with its state
#[utoipa::path(
    get, path = "/v1/tasks/{name}/instances", operation_id = "list_instances", params(TaskPath, InstanceFilter),
    responses((status = 200, body = InstancesReply), (status = "default", body = ApiError)),
)]
pub async fn instances(
    daemon: Handle,
    scope: TaskScope,
    permit: Permit,
    NamedTask(name): NamedTask,
    unreachable: Option<axum::Extension<OwnerUnreachable>>,
    Params(InstanceFilter { contains, limit }): Params<InstanceFilter>,
) -> Result<Json<InstancesReply>, ApiError> {
    let status =
        daemon.status(name.clone()).await?.ok_or_else(|| CommandError::NoSuchTask(name.clone()))?;
    if let Some(axum::Extension(OwnerUnreachable(stale))) = unreachable {
        return Err(CommandError::Unavailable(stale.reason).into());
    }
    let scope = if status.task.for_each.is_some() { scope } else { TaskScope::Alone };
    let Explanations { matches: mut instances, warnings, .. } =
        find(&daemon, &scope, &permit, (None, Some(name)), usize::MAX).await?;
    if let Some(text) = contains.map(|it| it.trim().to_lowercase()) {
        let texts = |it: &Explanation| {
            [
                it.standing.key.to_lowercase(),
                it.standing.identity.address.to_lowercase(),
                it.standing.state.to_string(),
            ]
        };
        instances.retain(|it| texts(it).iter().any(|it| it.contains(&text)));
    }
    let count = instances.len();
    if let Some(limit) = limit {
        instances.sort_by_key(|it| it.standing.state == InstanceState::Applied);
        instances.truncate(limit);
    }
    Ok(Json(InstancesReply { request_id: RequestId::fresh(), instances, count, warnings }))
}

/// Each member of a cluster knows the instances of its own tasks.
async fn find(
    daemon: &Handle,
    scope: &TaskScope,
    permit: &Permit,
    (text, task): (Option<String>, Option<TaskName>),
    limit: usize,
) -> Result<Explanations, ApiError> {
    let mut tasks = permit.visible_tasks(daemon).await?;
    tasks.retain(|it| {
        task.as_ref().is_none_or(|name| it.task.name == *name || it.task.parent() == Some(name))
    });
    if let Some(name) = task.as_ref().filter(|_| tasks.is_empty()) {
        return Err(CommandError::NoSuchTask(name.clone()).into());
    }
    let query = net::query([
        ("q", text.clone()),
        ("task", task.map(|it| it.to_string())),
        ("limit", Some(limit.to_string())),
    ]);
    let mut doubts = Vec::from_iter(
        tasks
            .iter()
            .filter(|it| it.is_own)
            .filter_map(|it| Some((it.task.name.clone(), it.doubt()?))),
    );
    let (own, others) = tokio::join!(
        daemon.explain(tasks, text),
        scope.ask_others::<Explanations>(format!("/v1/explain?{query}"), Some(permit.principal()))
    );
    let mut all = Explanations { matches: own?, ..Explanations::default() };
    all.count = all.matches.len();
    if !all.matches.is_empty() {
        let matching = BTreeSet::from_iter(all.matches.iter().map(|it| &it.task));
        doubts.retain(|(name, _)| matching.contains(name));
    }
    all.warnings.extend(doubts.into_iter().take(MAX_DOUBTS).map(|(_, doubt)| doubt));
    for answer in others.into_values() {
        match answer {
            Ok(Explanations { matches, count, warnings }) => {
                all.matches.extend(matches);
                all.warnings.extend(warnings);
                all.count += count;
            }
            Err(why) => all.warnings.push(format!("some tasks are left out: {why}")),
        }
    }
    all.matches.sort_by(|one, other| one.task.cmp(&other.task));
    all.matches.truncate(limit);
    Ok(all)
}
