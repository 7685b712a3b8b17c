//! The route, and the gauges of tasks, catalogs and the cluster.

use std::collections::HashSet;

use axum::Extension;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;

use super::machines;
use super::series::{gauge, gauges, of, own_tasks};
use super::totals::Totals;
use crate::api::cluster::TaskScope;
use crate::api::conditions::{self, ConditionType};
use crate::api::error::ApiError;
use crate::api::error_code::ErrorCode;
use crate::api::guard::Permit;
use crate::cluster::ClusterView;
use crate::engine::Phase;
use crate::engine::daemon::{CatalogStatus, Handle, TaskStatus};
use crate::machines::Fleet;
use crate::task::Stale;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Metrics in the OpenMetrics text format
#[utoipa::path(
    get, path = "/metrics", operation_id = "get_metrics",
    responses((status = 200, body = String, content_type = "application/openmetrics-text")),
)]
pub async fn show(
    daemon: Handle,
    scope: TaskScope,
    fleet: Fleet,
    permit: Permit,
    Extension(totals): Extension<Totals>,
) -> Result<impl IntoResponse, ApiError> {
    let (mut tasks, catalogs) =
        (own_tasks(&daemon).await?, fleet.add_staleness(daemon.catalogs().await?));
    totals.keep_only(&tasks);
    tasks.retain(|it| permit.tasks().covers_task(&it.task));
    let mut registry = Registry::with_prefix("tfsync");
    totals.register(&mut registry);
    describe_tasks(&mut registry, &tasks);
    let orphans = permit
        .visible_tasks(&daemon)
        .await?
        .iter()
        .filter(|it| it.orphan.is_some() || it.departure.is_some())
        .count();
    registry.register(
        "orphaned_tasks",
        "Tasks that have left the configuration with resources, or whose services are gone",
        gauge(orphans),
    );
    describe_catalogs(&mut registry, &catalogs);
    if let Some(view) = fleet
        .view()
        .ok()
        .map(|it| it.limited_to(permit.tasks()))
        .filter(|view| !view.sets.is_empty())
    {
        machines::describe(&mut registry, &view);
    }
    if let Some(view) = scope.view() {
        describe_cluster(&mut registry, &view, tasks.len());
    }

    let mut text = String::new();
    encode(&mut text, &registry).map_err(|error| ApiError::new(ErrorCode::Failed, error))?;
    Ok((
        [(CONTENT_TYPE, OPENMETRICS)],
        if permit.tasks().is_all() { text } else { only_of(&tasks, &text) },
    ))
}

/// The totals are counted for all tasks together, and cannot be taken apart before they are text.
fn only_of(tasks: &[TaskStatus], text: &str) -> String {
    let names = HashSet::<_>::from_iter(tasks.iter().map(|it| it.task.name.as_str()));
    let task_of =
        |line| str::split_once(line, "task=\"").and_then(|(_, rest)| rest.split('"').next());
    text.split_inclusive('\n')
        .filter(|line| task_of(line).is_none_or(|name| names.contains(name)))
        .collect()
}

fn describe_tasks(registry: &mut Registry, tasks: &[TaskStatus]) {
    let mut each = |name: &str, help: &str, value: fn(&TaskStatus) -> Option<i64>| {
        let values = tasks.iter().filter_map(|one| Some((of(&one.task.name), value(one)?)));
        registry.register(name, help, gauges(values));
    };
    each("task_enabled", "1 if the task is enabled", |one| Some(one.task.enabled.into()));
    each("task_skipped", "Entries of the catalog that its module cannot be given", |one| {
        one.skipped.len().try_into().ok()
    });
    each(
        "task_retained",
        "Instances that stay although the catalog no longer offers them",
        |one| one.retention.as_ref().map_or(0, |it| it.keys.len()).try_into().ok(),
    );
    each("task_instances", "Instances that its module would get now", |one| {
        one.instances?.try_into().ok()
    });

    let conditions = Vec::from_iter(tasks.iter().map(conditions::of_task));
    for (name, help, kind) in [
        ("task_failing", "1 if its last run failed", ConditionType::Failing),
        ("task_held", "1 if a plan waits for a person", ConditionType::Held),
        ("task_rejected", "1 if its last plan was rejected", ConditionType::Rejected),
        ("task_drifted", "1 if drift was found and not repaired", ConditionType::Drifted),
        ("task_frozen", "1 if a freeze governs it", ConditionType::Frozen),
        ("task_stale", "1 if a catalog cannot answer for it", ConditionType::Stale),
    ] {
        let values = conditions.iter().map(|all| i64::from(conditions::has(all, kind)));
        registry.register(
            name,
            help,
            gauges(tasks.iter().map(|one| of(&one.task.name)).zip(values)),
        );
    }

    let mut total = |name: &str, help: &str, phase: Phase| {
        let count = tasks.iter().filter(|one| one.phase == phase).count();
        registry.register(name, help, gauge(count));
    };
    total(
        "queue_depth",
        "Tasks that wait for a slot, a lock, a dependency or their inputs",
        Phase::Queued,
    );
    total("running_tasks", "Tasks that are running", Phase::Running);
}

fn describe_cluster(registry: &mut Registry, view: &ClusterView, owned: usize) {
    let mut add = |name: &str, help: &str, value| registry.register(name, help, gauge(value));
    add("cluster_joined", "1 if this member is in the cluster", view.trouble.is_none().into());
    add("cluster_members", "Members that this one last saw, with itself", view.members.len());
    add("cluster_owned_tasks", "Tasks that this member owns", owned);
    add(
        "cluster_configurations_differ",
        "1 if the members do not define the same tasks",
        view.configurations_differ().into(),
    );
}

fn describe_catalogs(registry: &mut Registry, catalogs: &[CatalogStatus]) {
    // At least 1, so that 0 always means fresh.
    let age = |stale: &Stale| Timestamp::now().duration_since(stale.since).as_secs().max(1);
    let ages = catalogs
        .iter()
        .map(|one| ([("catalog", label_text(&one.name))], one.stale.as_ref().map_or(0, age)));
    registry.register(
        "catalog_stale_seconds",
        "For how long a query to it has had no answer; 0 if none",
        gauges(ages),
    );
}

/// A catalog's name can be any text, and the encoder writes a label's value as it is given.
fn label_text(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '"' | '\\'), "_")
}
