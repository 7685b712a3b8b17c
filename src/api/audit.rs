//! `/v1/audit`.

use std::collections::BTreeSet;

use axum::Json;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::error::{ApiError, RequestId};
use super::extract::Params;
use super::guard::Permit;
use crate::engine::daemon::{CommandError, Handle};
use crate::task::{AuditEntry, NamePattern, TaskName};

const DEFAULT_LIMIT: usize = 1000;

/// An entry must match each of these that is given.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    actor: Option<String>,
    action: Option<String>,
    /// A name, or a pattern with `*`.
    #[param(value_type = Option<String>)]
    task: Option<NamePattern>,
    allowed: Option<bool>,
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<Timestamp>,
    /// Only entries that are older than the one with this id, for the next page.
    before: Option<String>,
    /// How many of the newest matching entries; 1,000 by default.
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct AuditReply {
    request_id: RequestId,
    /// Newest first.
    entries: Vec<AuditEntry>,
}

impl AuditFilter {
    /// `relatives` are the parents and the children of the tasks that it asks for.
    fn admits(&self, entry: &AuditEntry, relatives: &BTreeSet<&str>) -> bool {
        let concerns = |asked: &NamePattern, name: &str| match name.parse::<NamePattern>() {
            Ok(given) if given.name().is_none() => {
                asked.matches(name)
                    || relatives.iter().chain([&asked.as_str()]).any(|it| given.matches(it))
            }
            _ => asked.matches(name) || relatives.contains(name),
        };
        self.actor.as_ref().is_none_or(|it| *it == entry.actor)
            && self.action.as_ref().is_none_or(|it| *it == entry.action)
            && self.task.as_ref().is_none_or(|it| names(entry).any(|name| concerns(it, name)))
            && self.allowed.is_none_or(|it| it == entry.allowed)
            && self.since.is_none_or(|it| it <= entry.time)
            && self.before.as_ref().is_none_or(|it| entry.id < *it)
    }
}

/// The commands that were given, allowed or refused
#[utoipa::path(
    get, path = "/v1/audit", operation_id = "get_audit_trail", params(AuditFilter),
    responses((status = 200, body = AuditReply), (status = "default", body = ApiError)),
)]
pub async fn list(
    daemon: Handle,
    permit: Permit,
    Params(filter): Params<AuditFilter>,
) -> Result<Json<AuditReply>, ApiError> {
    let (trail, own) = (
        daemon.engine().await?.runner.store.audit_trail().await,
        permit.visible_names(&daemon).await?,
    );
    let is_own = |name: &str| permit.tasks().matches(name) || own.contains(name);
    let is_visible = |entry: &AuditEntry| {
        permit.tasks().is_all() || entry.task.is_some() && names(entry).all(is_own)
    };
    let (tasks, mut relatives) = (daemon.statuses().await?, BTreeSet::new());
    for (child, parent) in tasks.iter().filter_map(|it| Some((&it.task.name, it.task.parent()?))) {
        let is_asked_for =
            |name: &TaskName| filter.task.as_ref().is_some_and(|it| it.matches(name.as_str()));
        relatives.extend(is_asked_for(child).then_some(parent.as_str()));
        relatives.extend(is_asked_for(parent).then_some(child.as_str()));
    }
    let matching = trail
        .map_err(CommandError::from)?
        .into_iter()
        .filter(|it| is_visible(it) && filter.admits(it, &relatives));
    let entries = matching.take(filter.limit.unwrap_or(DEFAULT_LIMIT)).collect();
    Ok(Json(AuditReply { request_id: RequestId::fresh(), entries }))
}

fn names(entry: &AuditEntry) -> impl Iterator<Item = &str> {
    entry.task.iter().flat_map(|it| it.split(','))
}
