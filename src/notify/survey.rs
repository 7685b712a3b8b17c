//! What is wrong with this process's tasks and sets, and with the catalogs.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::broadcast::Receiver;

use super::outages::OutageClaims;
use super::tracker::{HealthReport, ReportKind, Trouble};
use crate::config::NotifyEvent::{self, Drifted, Failed, Held, Retained, Stale};
use crate::engine::daemon::{CatalogStatus, EndedRun, Handle, Stopped, TaskStatus};
use crate::machines::{Fleet, FleetView, SetStatus};
use crate::task::{Outcome, Run, RunResult, Task, TaskName};

/// `ended` has the runs since the last survey, whose trouble may be over already.
pub async fn take(
    daemon: &Handle,
    fleet: &Fleet,
    ended: &mut Receiver<EndedRun>,
    claims: &mut OutageClaims,
) -> Result<Vec<HealthReport>, Stopped> {
    let mut runs = HashMap::<TaskName, Vec<Arc<Run>>>::new();
    for EndedRun { task, run, .. } in (0..ended.len()).filter_map(|_| ended.try_recv().ok()) {
        runs.entry(task).or_default().push(run);
    }
    let tasks = daemon.statuses().await?.into_iter().filter(|it| it.is_own);
    let mut all = Vec::from_iter(
        tasks.map(|it| of_task(&it, &runs.remove(&it.task.name).unwrap_or_default())),
    );
    let view = fleet.view().ok();
    all.extend(view.iter().flat_map(|view| view.sets.iter().map(|set| of_set(set, view))));
    let store = daemon.engine().await?.runner.store;
    for catalog in fleet.add_staleness(daemon.catalogs().await?) {
        let is_ours_to_tell =
            claims.is_ours_to_tell(&catalog.name, catalog.stale.as_ref(), &store).await;
        all.push(of_catalog(catalog, is_ours_to_tell));
    }
    Ok(all)
}

fn of_task(status: &TaskStatus, ended: &[Arc<Run>]) -> HealthReport {
    let TaskStatus { task, runs, hold, retention, drift, frozen, refusals, .. } = status;
    let streak = |result| {
        runs.iter().take_while(move |it| it.outcome.result() == result).last().map(|it| it.end_time)
    };
    let lately = || runs.first().into_iter().chain(ended);
    let failure =
        lately().find(|it| it.outcome.result() == RunResult::Failed).and_then(|it| it.error());
    let repaired = ended.iter().find_map(|it| {
        if let Outcome::Drifted { changes } = it.outcome { Some(changes) } else { None }
    });
    let drift = drift.as_ref().map(|it| it.plan.changes).or(repaired);
    let stuck = frozen.as_ref().and_then(|it| {
        Some(format!(
            "{}; removals wait too, since {}",
            it.freeze.describe(),
            it.obstacle.as_ref()?
        ))
    });
    let troubles = [
        trouble(Failed, failure.or(refusals.first().cloned()), streak(RunResult::Failed)),
        trouble(Held, hold.as_ref().map(|it| it.reason.clone()).or(stuck), streak(RunResult::Held)),
        trouble(
            Retained,
            retention.as_ref().map(|it| format!("it {}", it.describe())),
            retention.as_ref().map(|it| it.since),
        ),
        trouble(
            Drifted,
            drift
                .map(|it| format!("it was changed outside Terraform, and to undo that takes {it}")),
            None,
        ),
    ];
    HealthReport {
        kind: ReportKind::Task,
        name: task.name.to_string(),
        selectors: selectors(task).collect(),
        troubles: troubles.into_iter().flatten().filter(|_| task.enabled).collect(),
        is_stale: status.stale.is_some(),
        is_set_aside: !task.enabled
            || frozen.as_ref().is_some_and(|it| it.is_put_off && it.obstacle.is_none())
            || streak(RunResult::Rejected).is_some(),
    }
}

fn of_set(set: &SetStatus, view: &FleetView) -> HealthReport {
    let failed = view.machines.iter().find(|it| it.set == set.name && it.failed);
    let failure =
        set.error.clone().or(failed.map(|it| format!("machine {}: {}", it.id, it.message)));
    let troubles = [
        trouble(Failed, failure, None),
        trouble(Held, set.hold.as_ref().map(|it| it.reason.clone()), None),
    ];
    HealthReport {
        kind: ReportKind::MachineSet,
        name: set.name.clone(),
        selectors: Vec::from_iter(set.name.parse()),
        troubles: troubles.into_iter().flatten().collect(),
        is_stale: set.stale.is_some(),
        is_set_aside: false,
    }
}

fn of_catalog(
    CatalogStatus { name, stale, stale_for }: CatalogStatus,
    is_ours_to_tell: bool,
) -> HealthReport {
    HealthReport {
        kind: ReportKind::Catalog,
        name,
        selectors: stale_for,
        is_stale: stale.is_some(),
        troubles: Vec::from_iter(trouble(
            Stale,
            stale.filter(|_| is_ours_to_tell).map(|it| it.reason),
            None,
        )),
        is_set_aside: false,
    }
}

fn selectors(task: &Task) -> impl Iterator<Item = TaskName> {
    [&task.name].into_iter().chain(task.parent()).cloned()
}

fn trouble(
    event: NotifyEvent,
    cause: Option<String>,
    since: Option<jiff::Timestamp>,
) -> Option<Trouble> {
    Some(Trouble { event, cause: cause?, since })
}
