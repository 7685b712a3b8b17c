//! `/metrics`, for Prometheus. Runs are counted as they end; the rest is read at each scrape, so a
//! task that is deleted leaves no series behind. Nor does one that moves to another member, so
//! sums over a cluster are right.

mod machines;
mod totals;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub use self::totals::Totals;
use super::cluster::Scope;
use super::error::ApiError;
use crate::cluster::View;
use crate::engine::Phase;
use crate::engine::daemon::{CatalogStatus, Handle, Stopped, TaskStatus};
use crate::machines::Fleet;
use crate::task::{Outcome, Stale, TaskName};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const N: usize> = [(&'static str, String); N];

async fn own_tasks(daemon: &Handle) -> Result<Vec<TaskStatus>, Stopped> {
    Ok(daemon.statuses().await?.into_iter().filter(|task| task.is_own).collect())
}

fn of(task: &TaskName) -> Labels<1> {
    [("task", task.to_string())]
}

/// Metrics in the OpenMetrics text format
#[utoipa::path(
    get, path = "/metrics", operation_id = "get_metrics",
    responses((status = 200, body = String, content_type = "application/openmetrics-text")),
)]
pub async fn show(
    State(daemon): State<Handle>,
    scope: Scope,
    Extension(fleet): Extension<Fleet>,
    Extension(totals): Extension<Totals>,
) -> Result<impl IntoResponse, ApiError> {
    let (tasks, catalogs) = (own_tasks(&daemon).await?, daemon.catalogs().await?);
    totals.keep_only(&tasks);
    let mut registry = Registry::with_prefix("tfsync");
    totals.register(&mut registry);
    describe_tasks(&mut registry, &tasks);
    describe_catalogs(&mut registry, &catalogs);
    if let Some(view) = fleet.view().ok().filter(|view| !view.sets.is_empty()) {
        machines::describe(&mut registry, &view);
    }
    if let Some(view) = scope.view() {
        describe_cluster(&mut registry, &view, tasks.len());
    }

    let mut text = String::new();
    encode(&mut text, &registry)
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(CONTENT_TYPE, OPENMETRICS)], text))
}

fn describe_tasks(registry: &mut Registry, tasks: &[TaskStatus]) {
    let mut each = |name: &str, help: &str, value: fn(&TaskStatus) -> Option<i64>| {
        let values = tasks.iter().filter_map(|one| Some((of(&one.task.name), value(one)?)));
        registry.register(name, help, gauges(values));
    };
    each("task_enabled", "1 if the task is enabled", |one| Some(one.task.enabled.into()));
    each("task_failing", "1 if its last run failed", |one| {
        Some(
            one.runs
                .first()
                .is_some_and(|run| matches!(run.outcome, Outcome::Failed { .. }))
                .into(),
        )
    });
    each("task_held", "1 if a plan waits for a person", |one| Some(one.hold.is_some().into()));
    each("task_drifted", "1 if drift was found and not repaired", |one| {
        Some(one.drift.is_some().into())
    });
    each("task_stale", "1 if a catalog cannot answer for it", |one| {
        Some(one.stale.is_some().into())
    });
    each("task_skipped", "Entries of the catalog that its module cannot be given", |one| {
        one.skipped.len().try_into().ok()
    });
    each("task_instances", "Instances in the catalog now", |one| one.instances?.try_into().ok());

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

fn describe_cluster(registry: &mut Registry, view: &View, owned: usize) {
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

fn gauge(value: usize) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value.try_into().unwrap_or(i64::MAX));
    gauge
}

fn gauges<const N: usize>(
    values: impl IntoIterator<Item = (Labels<N>, i64)>,
) -> Family<Labels<N>, Gauge> {
    let family = Family::<Labels<N>, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value);
    }
    family
}
