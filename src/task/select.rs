//! Selects, from instances of any health, those that a task takes.
//!
//! The selection is made once for each snapshot and kept in it, so tasks that share a snapshot
//! share its selection too. A snapshot in which every instance is taken is not copied at all.

use std::sync::Arc;

use super::entry::are_plain;
use super::{Data, LeftOut, Snapshot, by_key};

/// A snapshot, split into the instances that a task takes and the others.
#[derive(Clone, Debug)]
pub(super) struct Selected {
    taken: Arc<Snapshot>,
    left_out: Vec<LeftOut>,
}

impl Snapshot {
    /// The snapshot as it would be if the catalog had only the instances that a task takes.
    pub fn selected(self: &Arc<Self>) -> &Arc<Self> {
        self.split().map_or(self, |split| &split.taken)
    }

    /// The instances that `selected` does not have.
    pub(super) fn unselected(&self) -> &[LeftOut] {
        self.split().map_or(&[], |split| &split.left_out)
    }

    fn split(&self) -> Option<&Selected> {
        self.selection.get_or_init(|| Selected::of(self)).as_ref()
    }
}

impl Selected {
    /// Returns `None` if nothing is left out.
    fn of(all: &Snapshot) -> Option<Self> {
        let Data::Services(instances) = all.data() else { return None };
        let failing = instances.values().filter(|one| !all.selects(one));
        let left_out = Vec::from_iter(failing.map(LeftOut::unhealthy));
        if left_out.is_empty() {
            return None;
        }
        let mut taken = instances.clone();
        taken.retain(|_, one| all.selects(one));
        // An instance that shared its key with a failing one gets the key to itself.
        if !are_plain(&taken) {
            taken = by_key(taken.into_values());
        }
        let taken = Snapshot::new(Data::Services(taken))
            .with_gaps(all.gaps().to_vec())
            .with_hosts(all.hosts().clone());
        Some(Self { taken: Arc::new(taken), left_out })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::{
        Answer, Exclusion, Health, Inputs, Instance, LastApply, Role, StringMap, Variable,
    };

    fn instance(id: &str, node: &str, status: Health) -> Instance {
        Instance { id: id.into(), node: node.into(), name: "web".into(), status, ..<_>::default() }
    }

    fn snapshot(instances: &[Instance]) -> Snapshot {
        Snapshot::new(Data::Services(by_key(instances.iter().cloned().map(Arc::new))))
    }

    fn inputs(role: Role, snapshot: impl Into<Arc<Snapshot>>) -> Inputs {
        let (user_meta, key_suffix, ignore_changes, view) = Default::default();
        let (variable, snapshot) = (Variable::Services, snapshot.into());
        let answer =
            Answer { variable, role, user_meta, key_suffix, ignore_changes, view, snapshot };
        Inputs::screened(vec![answer], LastApply::default)
    }

    fn left_out(inputs: &Inputs) -> Vec<(String, Exclusion)> {
        inputs.left_out().into_iter().map(|(key, one)| (key, one.reason.clone())).collect()
    }

    /// Stores hold digests that are made from these, so other values would make an upgrade apply.
    #[test]
    fn the_digests_are_those_of_the_passing_instances_and_never_change() {
        let all = [instance("a", "n", Health::Passing), instance("b", "n", Health::Critical)];
        let inputs = inputs(Role::Condition, snapshot(&all));
        assert_eq!(
            inputs.trigger().to_string(),
            "96a1a55b5a928b29153612c4f718e6a6c5ffbc579936c6f9e5166714294284b1"
        );
        let index = serde_json::json!({ "services": { "a.n": 3_545_714_571_u32 } });
        assert_eq!(serde_json::json!(inputs.index()), index);
    }

    #[test]
    fn a_failing_instance_changes_nothing_even_if_it_has_the_key_of_a_passing_one() {
        let passing = [instance("a.b", "c", Health::Passing)];
        for role in [Role::Condition, Role::TriggerOnly] {
            let alone = inputs(role, snapshot(&passing));
            for status in [Health::Warning, Health::Critical, Health::Maintenance] {
                for (id, node) in [("x", "n"), ("a", "b.c")] {
                    let both = [passing[0].clone(), instance(id, node, status)];
                    let both = inputs(role, snapshot(&both));
                    assert_eq!((both.trigger(), both.index()), (alone.trigger(), alone.index()));
                    assert_eq!((both.instance_count(), both.skipped().len()), (1, 0));
                    assert!(left_out(&both).iter().map(|it| &it.0).eq([&format!("{id}.{node}")]));
                }
            }
        }
    }

    #[test]
    fn the_reason_tells_maintenance_from_failure_and_names_the_checks() {
        for (status, checks, reason) in [
            (Health::Warning, &[][..], "its status is warning, which `statuses` leaves out"),
            (Health::Critical, &["http", "disk"], "its status is critical (checks: http, disk)"),
            (Health::Maintenance, &["drain"], "it is in maintenance (checks: drain)"),
        ] {
            let failing_checks = checks.iter().map(ToString::to_string).collect();
            let one = Instance { failing_checks, ..instance("a", "n", status) };
            let inputs = inputs(Role::Condition, snapshot(&[one]));
            assert_eq!(left_out(&inputs)[0].1.to_string(), reason);
        }
    }

    #[test]
    fn a_failing_instance_that_is_odd_is_not_skipped() {
        let twins = StringMap::from(["\u{e9}", "e\u{301}"].map(|key| (key.into(), String::new())));
        let odd = |status| Instance { meta: twins.clone().into(), ..instance("a", "n", status) };
        let skipped = |status| inputs(Role::Condition, snapshot(&[odd(status)])).skipped().len();
        assert_eq!((skipped(Health::Passing), skipped(Health::Critical)), (1, 0));
    }

    #[test]
    fn the_names_and_outputs_of_checks_are_in_no_digest() {
        let digests = |check: &str| {
            let failing_checks =
                crate::task::FailingChecks::with_outputs([(check.to_owned(), check)]);
            let one = Instance { failing_checks, ..instance("a", "n", Health::Warning) };
            let inputs = inputs(Role::Condition, snapshot(&[one]).filtered_by_health(true));
            (inputs.trigger(), inputs.index())
        };
        assert_eq!(digests("http"), digests("disk"));
    }

    #[test]
    fn a_filter_on_health_takes_whatever_the_catalog_matched() {
        let all = snapshot(&[instance("a", "n", Health::Critical)]).filtered_by_health(true);
        let inputs = inputs(Role::Condition, all);
        assert_eq!((inputs.services().len(), left_out(&inputs)), (1, vec![]));
    }

    #[test]
    fn an_instance_that_screening_drops_has_its_reason_too() {
        let rivals = [instance("a.b", "c", Health::Passing), instance("a", "b.c", Health::Passing)];
        let inputs = inputs(Role::Condition, snapshot(&rivals));
        let reason = Exclusion::Skipped(inputs.skipped()[0].clone().into());
        assert_eq!(left_out(&inputs), [("a.b.c".to_owned(), reason)]);
    }

    #[test]
    fn tasks_that_share_a_snapshot_share_its_selection() {
        for status in [Health::Passing, Health::Critical] {
            let shared = Arc::new(snapshot(&[instance("a", "n", status)]));
            let [first, second] = [(); 2].map(|()| inputs(Role::Condition, shared.clone()));
            let taken = &first.answers[0].snapshot;
            assert!(Arc::ptr_eq(taken, &second.answers[0].snapshot));
            assert_eq!(Arc::ptr_eq(taken, &shared), status == Health::Passing);
        }
    }
}
