//! The modes that look at the machine sets once and end.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;

use super::reconcile::MachineStep;
use super::state::{ControllerMode, FleetState};
use super::store::MachineStore;
use super::survey::{Survey, Surveyor};
use super::view::Proposal;
use super::{Fleet, MachineError};
use crate::engine::daemon::{Daemon, Ownership};
use crate::engine::{Engine, Review};
use crate::task::{Changes, Plan, TaskName};
use crate::words;

/// Does all that is due, and tries nothing twice. It does not wait for a node to join, so a
/// replacement takes two runs. Gives what went wrong or is held.
pub async fn once(engine: &Engine, ownership: Ownership) -> Result<Vec<String>, MachineError> {
    // This daemon has no tasks, and only hands out slots.
    let daemon = Daemon::new(engine.clone(), Vec::new()).await?;
    let fleet = Fleet::new(daemon.handle());
    let _loop = AbortOnDropHandle::new(tokio::spawn(daemon.run()));
    let (mode, leave) = (ControllerMode::Once(Timestamp::now()), engine.stop.drain.child_token());
    let controller = fleet.open(engine.clone(), mode, ownership, leave).await?;
    let unanswered = refresh(&*controller.state.lock().await).await;
    controller.clone().run().await;

    let mut state = controller.state.lock().await;
    let plan = state.plan().await?;
    let view = state.view(&plan);
    let of_sets = view.sets.into_iter().zip(&plan.sets).filter_map(|(set, (name, plan))| {
        let held = set.hold.map(|hold| format!("held: {}", hold.reason));
        let left = plan.has_work().then(|| "tfsync was stopped".to_owned());
        let stale = unanswered.get(name).map(ToString::to_string).or(set.stale.map(|it| it.reason));
        let frozen =
            set.frozen.filter(|it| it.waiting != Proposal::default() || !plan.waits.is_empty());
        let why =
            set.error.or(held).or(frozen.map(|it| it.freeze.describe())).or(stale).or(left)?;
        Some(format!("machine set '{}' ({why})", set.name))
    });
    let failed = state.store.machines().values().filter_map(|machine| {
        Some(format!("machine {} ({})", machine.id, machine.failure.as_ref()?.message))
    });
    Ok(of_sets.chain(failed).collect())
}

/// What `once` would begin with, for each set that is configured or has machines. It changes nothing.
pub async fn inspect(
    engine: &Engine,
) -> Result<Vec<(TaskName, Result<Review, MachineError>)>, MachineError> {
    let store =
        MachineStore::read(&engine.runner.store, broadcast::Sender::new(1)).await?.in_memory();
    let mode = ControllerMode::Once(Timestamp::now());
    let mut state = FleetState::new(engine.clone(), store, mode, Arc::default()).await?;
    let mut unsurveyed = survey(&mut state).await;
    // The first plan opens any further watch that planning needs.
    state.plan().await?;
    let mut unanswered = refresh(&state).await;
    unanswered.append(&mut unsurveyed);
    let reviews = state.plan().await?.sets.into_iter().map(|(name, plan)| {
        let held = plan.hold.iter().flat_map(|hold| &hold.decisions);
        let frozen = plan.frozen.iter().flat_map(|(_, decisions)| decisions);
        let Proposal { create, replace, retire } =
            plan.decisions.iter().chain(held).chain(frozen).collect();
        let mut changes = Changes { add: create, change: 0, destroy: retire.len() };
        let mut lines = Vec::new();
        if create > replace.len() {
            lines.push(format!(
                "+ create {} for `replicas`",
                words::count(create - replace.len(), "machine")
            ));
        }
        lines.extend(replace.iter().map(|old| format!("+ create a successor for {old}")));
        lines.extend(retire.iter().map(|it| format!("- retire {}: {}", it.id, it.reason)));
        for step in &plan.steps {
            let (count, line) = match step {
                MachineStep::Place(id, _) | MachineStep::Provision(id) => {
                    (&mut changes.add, format!("+ provision {id}"))
                }
                MachineStep::Destroy(id) => (&mut changes.destroy, format!("- destroy {id}")),
            };
            *count += 1;
            lines.push(line);
        }
        let changes_present = !lines.is_empty();
        if !changes_present {
            lines.push("No machine would be created or retired.".to_owned());
        }
        lines.extend(plan.waits.iter().map(|(id, why)| format!("  {id}: {why}")));
        let review = Review {
            plan: Plan { text: lines.join("\n"), changes_present, changes, ..Plan::default() },
            hold: plan.hold.map(|hold| hold.reason),
            ..Review::default()
        };
        let review = unanswered.remove(&name).map_or(Ok(review), Err);
        (name, review)
    });
    Ok(reviews.collect())
}

/// Surveys the sets that need it, and gives those for which that fails.
async fn survey(state: &mut FleetState) -> BTreeMap<TaskName, MachineError> {
    let due = state.sets.values().filter(|tracked| matches!(tracked.survey, Survey::Due));
    let mut failures = BTreeMap::new();
    for set in Vec::from_iter(due.map(|tracked| tracked.set.clone())) {
        let ended = async {
            let survey = Surveyor::new(state, set.clone())?.run(&state.engine.stop.drain).await?;
            state.end_survey(&set.name, survey).await
        };
        failures.extend(ended.await.err().map(|error| (set.name.clone(), error)));
    }
    failures
}

/// Gives the sets whose catalog does not answer.
async fn refresh(state: &FleetState) -> BTreeMap<TaskName, MachineError> {
    let reads = state.sets.iter().map(async |(name, tracked)| {
        Some((name.clone(), tracked.node_watch.as_ref()?.refresh().await.err()?.into()))
    });
    futures_util::future::join_all(reads).await.into_iter().flatten().collect()
}
