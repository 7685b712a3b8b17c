//! Which tasks have series, and how their labels and gauges are made.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::engine::daemon::{Handle, Stopped, TaskStatus};
use crate::task::TaskName;

pub type LabelSet<const N: usize> = [(&'static str, String); N];

pub async fn own_tasks(daemon: &Handle) -> Result<Vec<TaskStatus>, Stopped> {
    Ok(daemon.statuses().await?.into_iter().filter(|task| task.is_own).collect())
}

pub fn of(task: &TaskName) -> LabelSet<1> {
    [("task", task.to_string())]
}

pub fn gauge(value: usize) -> Gauge {
    let gauge = Gauge::default();
    gauge.set(value.try_into().unwrap_or(i64::MAX));
    gauge
}

pub fn gauges<const N: usize>(
    values: impl IntoIterator<Item = (LabelSet<N>, i64)>,
) -> Family<LabelSet<N>, Gauge> {
    let family = Family::<LabelSet<N>, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value);
    }
    family
}
