//! The plans of a task's slices, as one plan.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::PoisonError;

use serde_json::Value;

use super::SliceSet;
use crate::driver::{DriverError, Intent};
use crate::engine::runner::plans::PlanKind;
use crate::engine::runner::{Prepared, RunError, Runner};
use crate::secrets::mask;
use crate::task::{Footprint, Plan, SliceMembers, inside_module};

/// The lists in a plan's JSON that have an entry for each resource or module.
const LISTS: [&str; 4] = [
    "/resource_changes",
    "/resource_drift",
    "/planned_values/root_module/child_modules",
    "/prior_state/values/root_module/child_modules",
];

const SERVICES: &str = "/variables/services/value";

impl Runner {
    /// Fails if two slices would have the same resource.
    pub(in crate::engine::runner) async fn plan_slices(
        &self,
        run: &Prepared,
        set: &SliceSet,
        kind: PlanKind,
    ) -> Result<Plan, RunError> {
        let is_saved = matches!(kind, PlanKind::Saved | PlanKind::Creations);
        let planned = async {
            let (numbers, plan) = (&set.due - &run.request.failed_slices, |it| {
                self.plan_own(&set.examined[&it], kind)
            });
            let (mut plans, mut errors) = (BTreeMap::new(), BTreeMap::new());
            for (number, plan) in self.for_slices(run, &numbers, plan).await {
                match plan {
                    Ok(plan) => _ = plans.insert(number, plan),
                    Err(error) => _ = errors.insert(number, error),
                }
            }
            let may_go_on = is_saved && !plans.is_empty() && may_leave_out_slices(run);
            if !may_go_on && let Some((_, error)) = errors.pop_first() {
                return Err(error);
            }
            *set.plan_errors.lock().unwrap_or_else(PoisonError::into_inner) = errors;
            if kind != PlanKind::Inspection(Intent::Destroy) {
                let probe = if set.needs_probe(run) { self.probe(run, set).await? } else { None };
                refuse_repeats(
                    set,
                    plans.iter().chain(probe.iter().map(|(number, it)| (number, it))),
                )?;
            }
            Ok(sum(set, plans))
        };
        let planned = planned.await;
        if planned.is_err() && is_saved {
            _ = self.discard_slices(&run.job.task, set.due.iter().copied()).await;
        }
        if let Some(marking) = set.examined().find_map(|it| it.marking.get()) {
            _ = run.marking.set(marking.clone());
        }
        planned
    }

    /// The plan of a slice that has no instances. A module that cannot plan one shows nothing by that.
    async fn probe(&self, run: &Prepared, set: &SliceSet) -> Result<Option<(u32, Plan)>, RunError> {
        let number = set.ledger.next.max(1);
        let empty = self.prepare_slice(run, number, &SliceMembers::new()).await?;
        let plan = self.plan_own(&empty, PlanKind::Inspection(Intent::Converge)).await;
        Ok(plan.ok().map(|plan| (number, plan)))
    }

    /// The saved plans as one, so that a policy judges all that the run does.
    pub(in crate::engine::runner) async fn json_of_slices(
        &self,
        run: &Prepared,
        set: &SliceSet,
        saved: &Plan,
    ) -> Result<Vec<u8>, RunError> {
        let read = |number| async move {
            let job = &set.examined[&number].job;
            let json = job.root.with_whole_variables(self.driver.plan_json(job).await?);
            serde_json::from_slice::<Value>(&json)
                .map_err(|source| DriverError::Unreadable { command: "show -json", source })
        };
        let mut whole = Value::Null;
        for (_, plan) in
            self.for_slices(run, &BTreeSet::from_iter(saved.slices.clone()), read).await
        {
            whole = join(plan?, whole);
        }
        Ok(whole.to_string().into_bytes())
    }
}

/// A slice that cannot be planned stops no other, unless admission must judge the whole task: after
/// an edit, or when a state is in doubt.
fn may_leave_out_slices(run: &Prepared) -> bool {
    let assessment = run.state.get().map(|it| &it.assessment);
    !run.job.cancel.is_cancelled()
        && assessment.is_some_and(|it| it.fault.is_none() && it.suspicion.is_none())
}

/// A resource that one slice would make while another destroys it counts too.
fn refuse_repeats<'a>(
    set: &SliceSet,
    plans: impl Iterator<Item = (&'a u32, &'a Plan)>,
) -> Result<(), RunError> {
    let known = set
        .ledger
        .slices
        .iter()
        .flat_map(|(number, it)| it.resources.iter().map(|it| (it.clone(), *number)));
    let mut owners = HashMap::<String, u32>::from_iter(known);
    for (number, plan) in plans {
        for address in inside_module(&plan.addresses) {
            let address = mask(&address).into_owned();
            if owners.insert(address.clone(), *number).is_some_and(|other| other != *number) {
                return Err(RunError::InTwoSlices(address));
            }
        }
    }
    Ok(())
}

fn sum(set: &SliceSet, plans: BTreeMap<u32, Plan>) -> Plan {
    let at_rest = set.ledger.slices.iter().filter(|(number, _)| !plans.contains_key(number));
    let resources = Some(at_rest.map(|(_, slice)| slice.resources.len()).sum());
    let mut whole = Plan { resources, footprint: Some(Footprint::default()), ..Plan::default() };
    let left_out = Vec::from_iter(set.due.iter().filter(|number| !plans.contains_key(number)));
    let mut texts = Vec::new();
    for (number, plan) in plans {
        whole.changes = whole.changes + plan.changes;
        whole.changes_present |= plan.changes_present;
        whole.resources = whole.resources.zip(plan.resources).map(|(all, own)| all + own);
        whole.deleted += plan.deleted;
        whole.undeclared += plan.undeclared;
        whole.footprint = whole.footprint.zip(plan.footprint).map(|(all, own)| all.union(own));
        whole.slices.push(number);
        texts.extend(
            plan.changes_present.then(|| format!("Slice {number}:\n\n{}\n", plan.text.trim())),
        );
    }
    texts.extend(left_out.iter().map(|it| format!("Slice {it} has failed, and is left out.\n")));
    for key in set.wanted.movers.keys() {
        texts.push(format!(
            "{key:?} moves to another slice, and is created there right after this.\n"
        ));
    }
    whole.text =
        if texts.is_empty() { "No changes in any slice.\n".to_owned() } else { texts.join("\n") };
    whole
}

/// Adds the resources and the instances of `plan` to those of `whole`.
fn join(mut plan: Value, mut whole: Value) -> Value {
    if whole.is_null() {
        return plan;
    }
    for list in LISTS {
        let Some(Value::Array(more)) = plan.pointer_mut(list).map(Value::take) else { continue };
        let place = list.split('/').skip(1).fold(&mut whole, |value, key| &mut value[key]);
        match place {
            Value::Array(all) => all.extend(more),
            _ => *place = more.into(),
        }
    }
    if let (Some(Value::Object(all)), Some(Value::Object(more))) =
        (whole.pointer_mut(SERVICES), plan.pointer_mut(SERVICES).map(Value::take))
    {
        all.extend(more);
    }
    whole
}
