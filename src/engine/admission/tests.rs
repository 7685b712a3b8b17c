use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::config::test_task;

const CHANGE: Operation = Operation::Converge(Trigger::Change);

static SOUND: Assessment = Assessment { fault: None, suspicion: None, needs_plan: false };

/// All that a candidate borrows.
struct Situation {
    task: Task,
    inputs: Inputs,
    applied: Applied,
    hold: Option<Arc<Hold>>,
}

impl Situation {
    /// The last apply had two instances, and the catalog now has none.
    fn with(keys: Value) -> Self {
        let time = Timestamp::UNIX_EPOCH;
        let applied = Applied { time, instances: 2, marking: None, outputs: None };
        Self { task: test_task("", keys), inputs: Inputs::default(), applied, hold: None }
    }

    fn held(self, rejected: bool) -> Self {
        let (digest, since) = (hold_digest(&self.task, Digest::of("now")), Timestamp::UNIX_EPOCH);
        let (id, reason) = Default::default();
        let hold = Hold { id, reason, since, plan: plan(1), digest, rejected, state_fault: None };
        Self { hold: Some(Arc::new(hold)), ..self }
    }

    fn candidate<'a>(&'a self, operation: Operation<'a>) -> Candidate<'a> {
        Candidate {
            operation,
            task: &self.task,
            inputs: &self.inputs,
            desired: Digest::of("now"),
            has_lease: true,
            applied: Some(&self.applied),
            hold: self.hold.as_ref(),
            state: Some(&SOUND),
            plan: None,
            plan_of_edit: None,
            freeze: None,
            input_change: None,
            failed_removal: None,
        }
    }
}

fn plan(destroy: usize) -> Plan {
    let changes = Changes { destroy, ..Changes::default() };
    Plan { changes, changes_present: destroy > 0, ..Plan::default() }
}

fn decision(candidate: Candidate) -> String {
    match admit(&candidate) {
        Admission::Allow(Admitted(ApplyMode::Saved(_, consent))) => format!("Allow({consent:?})"),
        Admission::Allow(Admitted(mode)) => format!("Allow({mode:?})"),
        Admission::Defer(Deferral::Held(_)) => "Defer(Held)".to_owned(),
        Admission::Deny(Denial::Disabled(_)) => "Deny(Disabled)".to_owned(),
        Admission::Defer(Deferral::Frozen(_, None)) => "Frozen".to_owned(),
        Admission::Defer(Deferral::Frozen(..)) => "Frozen, and says why".to_owned(),
        Admission::Hold(_) => "Hold".to_owned(),
        other => format!("{other:?}"),
    }
}

#[test]
fn an_ordinary_change_needs_only_a_check_of_the_state() {
    let plain = Situation::with(json!({}));
    let run = plain.candidate(CHANGE);
    assert_eq!(decision(Candidate { state: None, ..run }), "Needs(State)");
    assert_eq!(decision(run), "Allow(Direct)");
}

#[test]
fn a_guard_sees_the_plan_and_holds_only_one_that_changes_something() {
    for guard in [
        json!({ "min_instances": 1 }),
        json!({ "max_shrink_percent": 50 }),
        json!({ "max_destroy": 1 }),
        json!({ "approval": "destroy" }),
    ] {
        let (guarded, empty, large) =
            (Situation::with(json!({ "guard": guard })), plan(0), plan(2));
        let run = guarded.candidate(CHANGE);
        let decisions = [None, Some(&empty), Some(&large)].map(|plan| Candidate { plan, ..run });
        assert_eq!(decisions.map(decision), ["Needs(Plan)", "Allow(Guards)", "Hold"], "{guard}");
    }
}

#[test]
fn a_lost_state_holds_even_an_empty_plan_and_denies_a_destroy() {
    let (plain, empty) = (Situation::with(json!({})), plan(0));
    let expected = crate::task::ExpectedState { time: Timestamp::UNIX_EPOCH, record: None };
    let (found, has_copy, signature, recorded, is_signer_running, orphans) = Default::default();
    let expected = Some(&expected);
    let evidence = StateEvidence {
        found,
        expected,
        has_copy,
        signature,
        recorded,
        is_signer_running,
        orphans,
        unclaimed: &[],
    };
    let lost = assess(&plain.task, &plain.inputs, &evidence);
    let state = Some(&lost);
    assert_eq!(
        decision(Candidate { state, plan: Some(&empty), ..plain.candidate(CHANGE) }),
        "Hold"
    );
    let destroy = plain.candidate(Operation::Destroy);
    assert!(decision(Candidate { state, ..destroy }).starts_with("Deny(UnfitState"));

    // An approval of a guard's hold says nothing about a state that was lost since.
    let held = plain.held(false);
    let approve = held.candidate(Operation::Approve(held.hold.as_ref().unwrap()));
    assert_eq!(decision(Candidate { state, ..approve }), "Deny(PlanOutdated)");
}

#[test]
fn an_edit_is_held_only_for_the_deletions_that_it_causes_itself() {
    let plain = Situation::with(json!({}));
    let of_four = |add: usize, deleted: usize| {
        let changes = Changes { add, change: 0, destroy: deleted };
        Plan { changes, changes_present: true, resources: Some(4), deleted, ..Plan::default() }
    };
    let judge = |asks_less, plan: &Plan, plan_of_edit| {
        let suspicion = Some(Suspicion::Edit { parts: "module".to_owned(), asks_less });
        let state = Assessment { fault: None, suspicion, needs_plan: false };
        decision(Candidate {
            state: Some(&state),
            plan: Some(plan),
            plan_of_edit,
            ..plain.candidate(CHANGE)
        })
    };
    let (half, most, swapped, harmless) =
        (of_four(0, 2), of_four(0, 3), of_four(4, 4), of_four(0, 0));
    assert_eq!(judge(false, &half, None), "Allow(Guards)");
    assert_eq!(judge(false, &most, None), "Needs(PlanOfEdit)");
    assert_eq!(judge(false, &most, Some(Some(&most))), "Hold");
    assert_eq!(judge(false, &most, Some(Some(&harmless))), "Allow(Guards)");
    assert_eq!(judge(false, &most, Some(None)), "Hold");
    assert_eq!(judge(false, &swapped, Some(None)), "Allow(Guards)");
    assert_eq!(judge(true, &swapped, None), "Hold");
    assert_eq!(judge(false, &Plan { undeclared: 4, ..swapped.clone() }, None), "Hold");
    assert_eq!(judge(true, &Plan { deleted: 0, ..swapped.clone() }, None), "Allow(Guards)");
}

#[test]
fn a_hold_stands_until_the_inputs_change_or_somebody_asks_for_a_run() {
    for (rejected, stands) in [(false, "Defer(Held)"), (true, "Defer(Rejected)")] {
        let held = Situation::with(json!({ "guard": { "approval": "always" } })).held(rejected);
        let run = held.candidate(CHANGE);
        assert_eq!(decision(run), stands);
        assert_eq!(decision(Candidate { desired: Digest::of("later"), ..run }), "Needs(Plan)");
        assert_eq!(decision(held.candidate(Operation::Converge(Trigger::Request))), "Needs(Plan)");
    }
}

#[test]
fn an_approval_covers_only_the_inputs_that_were_planned() {
    let held = Situation::with(json!({ "guard": { "min_instances": 1 } })).held(false);
    let run = held.candidate(Operation::Approve(held.hold.as_ref().unwrap()));
    assert_eq!(decision(run), "Allow(Person)");
    assert_eq!(decision(Candidate { desired: Digest::of("later"), ..run }), "Deny(PlanOutdated)");
}

#[test]
fn nothing_is_applied_without_the_lease_and_a_disabled_task_is_only_destroyed() {
    for (enabled, expected) in [
        (true, ["Defer(LeaseExpired)"; 3]),
        (false, ["Deny(Disabled)", "Deny(Disabled)", "Allow(Destroy)"]),
    ] {
        let held = Situation::with(json!({ "enabled": enabled })).held(false);
        let approve = Operation::Approve(held.hold.as_ref().unwrap());
        let operations = [Operation::Converge(Trigger::Request), approve, Operation::Destroy];
        let runs = operations.map(|it| Candidate { has_lease: !enabled, ..held.candidate(it) });
        assert_eq!(runs.map(decision), expected);
    }
}

#[test]
fn a_freeze_lets_through_only_a_run_that_is_shown_to_be_a_removal_alone() {
    let freeze = |allow: &[&str]| -> Freeze {
        let time = Timestamp::UNIX_EPOCH;
        serde_json::from_value(json!({ "id": "", "tasks": ["*"], "allow": allow, "reason": "", "since": time, "until": time })).unwrap()
    };
    let (full, lenient, plain) = (freeze(&[]), freeze(&["removals"]), Situation::with(json!({})));
    let removal = |operation, freeze| Candidate {
        freeze: Some(freeze),
        input_change: Some(InputChange::Removal),
        ..plain.candidate(operation)
    };
    for (operation, freeze) in
        [(CHANGE, &full), (Operation::Destroy, &lenient), (Operation::Replay, &lenient)]
    {
        assert_eq!(decision(removal(operation, freeze)), "Frozen");
    }
    let (run, nothing, deletion) = (removal(CHANGE, &lenient), plan(0), plan(1));
    let update = Plan { changes: Changes { change: 1, ..Changes::default() }, ..plan(1) };
    let touching = |written: &[&str], deleted: &[&str]| Plan {
        footprint: Some(Footprint::new(written.to_vec(), deleted.to_vec())),
        ..update.clone()
    };
    let (retry, half_done, drifted) =
        (touching(&["pool"], &["a"]), touching(&["pool", "a"], &[]), touching(&["pool", "b"], &[]));
    let again = Candidate { failed_removal: retry.footprint.as_ref(), ..run };
    let edited = Assessment {
        suspicion: Some(Suspicion::Edit { parts: "module".into(), asks_less: false }),
        ..SOUND.clone()
    };
    for (candidate, expected) in [
        (Candidate { input_change: Some(InputChange::Other), ..run }, "Frozen"),
        (Candidate { state: Some(&edited), plan: Some(&deletion), ..run }, "Frozen, and says why"),
        (run, "Needs(Plan)"),
        (
            Candidate { plan: Some(&deletion), plan_of_edit: Some(Some(&deletion)), ..run },
            "Frozen, and says why",
        ),
        (
            Candidate { plan: Some(&retry), plan_of_edit: Some(Some(&half_done)), ..run },
            "Frozen, and says why",
        ),
        (
            Candidate { plan: Some(&retry), plan_of_edit: Some(Some(&half_done)), ..again },
            "Allow(Guards)",
        ),
        (
            Candidate { plan: Some(&drifted), plan_of_edit: Some(Some(&drifted)), ..again },
            "Frozen, and says why",
        ),
        (Candidate { plan: Some(&update), ..run }, "Needs(PlanOfEdit)"),
        (
            Candidate { plan: Some(&update), plan_of_edit: Some(Some(&nothing)), ..run },
            "Allow(Guards)",
        ),
        (
            Candidate { plan: Some(&update), plan_of_edit: Some(Some(&update)), ..run },
            "Frozen, and says why",
        ),
        (
            Candidate { plan: Some(&update), plan_of_edit: Some(None), ..run },
            "Frozen, and says why",
        ),
    ] {
        assert_eq!(decision(candidate), expected);
    }
}
