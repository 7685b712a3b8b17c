//! A parent's status, which sums up those of its children. In a cluster those come from several members.

use std::collections::BTreeMap;

use super::children_summary::{RolloutState, RolloutSummary};
use super::conditions::{self, ConditionType, StatusCondition};
use super::task_status::{Status, TaskHealth, TaskPhase};
use crate::task::TaskName;

pub fn sum_up<'a>(all: impl Iterator<Item = &'a mut Status>) {
    let (parents, others): (Vec<_>, Vec<_>) = all.partition(|it| it.children.is_some());
    let mut families = BTreeMap::<&TaskName, Vec<&Status>>::new();
    for child in others.iter().filter(|_| !parents.is_empty()) {
        child.parent.iter().for_each(|parent| families.entry(parent).or_default().push(child));
    }
    for parent in parents {
        let children = families.remove(&parent.task_name).unwrap_or_default();
        describe(parent, &children);
    }
}

fn describe(parent: &mut Status, children: &[&Status]) {
    let Some(summary) = &mut parent.children else { return };
    let with =
        |kind| Vec::from_iter(children.iter().filter(|it| conditions::has(&it.conditions, kind)));
    let (failing, held) = (with(ConditionType::Failing), with(ConditionType::Held));
    (summary.count, summary.failing, summary.held) = (children.len(), failing.len(), held.len());
    summary.orphaned = with(ConditionType::Orphaned).len();
    let enabled = Vec::from_iter(children.iter().filter(|it| it.enabled));
    let (updated, total) =
        (enabled.iter().filter(|it| it.rollout.is_none()).count(), enabled.len());
    let stopping = enabled.iter().find(|it| it.rollout == Some(RolloutState::Stopping));
    let stopped_by = stopping.map(|it| it.task_name.clone());

    let mut say =
        |kind, message: String| parent.conditions.push(StatusCondition::new(kind, &message));
    for (kind, some, word) in
        [(ConditionType::Held, held, "held"), (ConditionType::Failing, failing, "failing")]
    {
        if let Some(first) = some.first() {
            say(
                kind,
                format!(
                    "{} of {} children {word}, such as {}",
                    some.len(),
                    children.len(),
                    first.task_name
                ),
            );
        }
    }
    if updated < total {
        let stop = stopped_by.as_ref().map(|name| format!(", and has stopped at {name}"));
        say(
            ConditionType::RollingOut,
            format!(
                "a change has reached {updated} of {total} children{}",
                stop.unwrap_or_default()
            ),
        );
        summary.rollout = Some(RolloutSummary { updated, total, stopped_by });
    }
    parent.conditions.sort_by_key(|it| it.kind);

    parent.pool = children.iter().filter_map(|it| it.pool).reduce(|all, one| all + one);
    let is_starting = conditions::has(&parent.conditions, ConditionType::Starting);
    let own = [
        (!summary.refused.is_empty()).then_some(TaskHealth::Errored),
        is_starting.then_some(TaskHealth::Unknown),
    ];
    let healths =
        Vec::from_iter(enabled.iter().map(|it| it.status).chain(own.into_iter().flatten()));
    let worst_first = [TaskHealth::Critical, TaskHealth::Errored, TaskHealth::Unknown];
    parent.status =
        worst_first.into_iter().find(|it| healths.contains(it)).unwrap_or(TaskHealth::Successful);
    let busiest_first = [TaskPhase::Running, TaskPhase::Queued, TaskPhase::Buffering];
    let phase =
        busiest_first.into_iter().find(|phase| children.iter().any(|it| it.phase == *phase));
    parent.phase = phase.unwrap_or(parent.phase);
}
