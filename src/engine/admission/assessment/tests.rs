use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::config::test_task;

/// A task, and the daemon that runs it if one does.
#[derive(Clone)]
struct Actor {
    task: Task,
    signature: Signature,
}

fn job(keys: Value) -> Actor {
    let task = test_task("", keys);
    Actor { signature: Signature::of(&task, None, false), task }
}

fn daemon(store: u32, name: Option<&str>, keys: Value) -> Actor {
    let mut actor = job(keys);
    actor.signature.daemon =
        Some(DaemonIdentity { store, name: name.map(Into::into), place: None });
    actor
}

fn same() -> Value {
    json!({})
}

fn edited() -> Value {
    json!({ "arguments": { "size": 2 } })
}

fn of_db() -> Value {
    json!({ "condition": { "services": { "names": ["db"] } } })
}

impl Actor {
    fn leaves(&self, serial: u64) -> StateSummary {
        let (resources, signature) = (Some(vec!["a.b".to_owned()]), Some(self.signature.clone()));
        StateSummary { lineage: "l".to_owned(), serial, resources, contents: None, signature }
    }

    fn definition(&self) -> AppliedDefinition {
        AppliedDefinition::of(&self.task, &self.signature)
    }

    /// `record` is the definition with which its store says that it left serial 1.
    fn meets(&self, found: Option<&StateSummary>, record: Option<AppliedDefinition>) -> String {
        let time = Timestamp::UNIX_EPOCH;
        let expected = ExpectedState { time, record: Some(self.leaves(1).record(time)) };
        self.verdict(StateEvidence {
            found,
            expected: record.as_ref().map(|_| &expected),
            recorded: record.as_ref(),
            ..self.knows_nothing()
        })
    }

    fn knows_nothing(&self) -> StateEvidence<'_> {
        let (found, expected, has_copy, recorded, is_signer_running, orphans) = Default::default();
        let signature = Some(&self.signature);
        StateEvidence {
            found,
            expected,
            has_copy,
            signature,
            recorded,
            is_signer_running,
            orphans,
            unclaimed: &[],
        }
    }

    fn verdict(&self, evidence: StateEvidence) -> String {
        match assess(&self.task, &Inputs::default(), &evidence) {
            Assessment { fault: Some(fault), .. } => fault.to_string(),
            Assessment { suspicion: Some(it), .. } => {
                format!("{it:?}").split(['(', ' ']).next().unwrap().to_owned()
            }
            Assessment { .. } => "fine".to_owned(),
        }
    }
}

#[test]
fn without_a_record_the_signature_tells_an_edit_from_another_task() {
    let (a, b) = (Some("a"), Some("b"));
    for (signer, own, verdict) in [
        (job(same()), job(same()), "fine"),
        (job(same()), job(edited()), "Edit"),
        (job(same()), job(of_db()), "OtherTask"),
        // A daemon with no volume is restarted, with or without an edit.
        (daemon(1, None, same()), daemon(2, None, same()), "fine"),
        (daemon(1, a, same()), daemon(2, a, edited()), "Edit"),
        (daemon(1, a, same()), job(edited()), "Edit"),
        (daemon(1, a, same()), daemon(2, b, same()), "OtherDeployment"),
        (daemon(1, a, same()), daemon(2, b, edited()), "OtherTask"),
        (daemon(1, None, same()), daemon(2, None, of_db()), "OtherTask"),
    ] {
        assert_eq!(own.meets(Some(&signer.leaves(1)), None), verdict, "{}", own.signature);
    }
}

#[test]
fn a_state_that_nobody_signed_is_only_planned_first() {
    let (own, mut state) = (job(same()), job(of_db()).leaves(1));
    state.signature = None;
    assert_eq!(own.meets(Some(&state), None), "Unsigned");
    state.resources = Some(Vec::new());
    assert_eq!(own.meets(Some(&state), None), "fine");
}

#[test]
fn a_daemon_notices_another_that_applied_in_between_but_not_a_person_or_a_job() {
    let own = daemon(1, None, same());
    for (signer, verdict) in [
        (own.clone(), "fine"),
        (job(same()), "fine"),
        (daemon(2, None, same()), "OtherDeployment"),
        (daemon(2, None, edited()), "OtherTask"),
        (job(of_db()), "OtherTask"),
    ] {
        assert_eq!(own.meets(Some(&signer.leaves(2)), Some(own.definition())), verdict);
    }
}

#[test]
fn a_daemon_that_runs_on_this_machine_holds_even_an_identical_one() {
    let (own, state) = (daemon(2, None, same()), daemon(1, None, same()).leaves(1));
    let evidence =
        StateEvidence { found: Some(&state), is_signer_running: true, ..own.knows_nothing() };
    assert!(own.verdict(evidence).contains("which is still running"));
    let job = job(same());
    let verdict = job.verdict(StateEvidence { signature: Some(&job.signature), ..evidence });
    assert!(verdict.contains("which is still running"));
}

#[test]
fn another_query_is_an_edit_in_place_and_another_task_after_a_removal() {
    let (old, new) = (daemon(1, None, same()), daemon(1, None, of_db()));
    assert_eq!(new.meets(Some(&old.leaves(1)), Some(old.definition())), "Edit");
    let orphaned = AppliedDefinition { is_orphaned: true, ..old.definition() };
    assert_eq!(new.meets(Some(&old.leaves(1)), Some(orphaned.clone())), "OtherTask");
    assert_eq!(old.meets(Some(&old.leaves(1)), Some(orphaned)), "fine");
}

#[test]
fn a_hold_says_what_was_expected_what_was_found_and_each_way_out() {
    let (own, time) = (job(same()), Timestamp::UNIX_EPOCH);
    let expected = ExpectedState { time, record: Some(own.leaves(5).record(time)) };
    let older = own.leaves(3);
    let evidence = StateEvidence {
        found: Some(&older),
        expected: Some(&expected),
        has_copy: true,
        ..own.knows_nothing()
    };
    assert_eq!(
        own.verdict(evidence),
        "the task was applied and its state is older than the one it left, so an apply could \
         forget or repeat what was made since. Expected serial 5 of lineage l with 1 resource as \
         of 1970-01-01T00:00:00Z, and found serial 3 of lineage l with 1 resource. Ways out: \
         `tfsync task restore t` puts this machine's copy back; or restore the state yourself and \
         use `tfsync task run t`; or approve to go on from the older state"
    );
    assert!(!own.verdict(StateEvidence { has_copy: false, ..evidence }).contains("task restore"));
}

#[test]
fn only_a_new_task_with_an_orphans_module_and_query_looks_renamed() {
    let old = job(json!({ "name": "old" }));
    let orphans = [Orphan::of(old.task.clone(), old.definition(), None)];
    for (keys, is_held) in [
        (same(), true),
        (edited(), true),
        (of_db(), false),
        (json!({ "module": "other/b/c" }), false),
        (json!({ "moved_from": "old" }), false),
        (json!({ "moved_from": "misspelt" }), true),
    ] {
        let new = job(keys.clone());
        let verdict = new.verdict(StateEvidence { orphans: &orphans, ..new.knows_nothing() });
        assert_eq!(verdict.contains("moved_from = \"old\""), is_held, "{keys}: {verdict}");
    }
}
