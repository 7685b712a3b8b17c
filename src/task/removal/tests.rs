use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::task::{Answer, Data, Health, Instance, Role, Snapshot, by_key};

use Health::{Critical, Maintenance, Passing};

/// A task, its catalog and a clock. An instance's service is the first letter of its id.
struct Bench {
    policy: RemovalPolicy,
    guard: Guard,
    watches: Watches,
    locations: Option<u32>,
    catalog: BTreeMap<String, Health>,
    continuity: Continuity,
    applied: AppliedEntries,
    record: RemovalRecord,
    now: Timestamp,
    inputs: Inputs,
}

fn watches(services: &[&str]) -> Watches {
    let subjects = BTreeMap::from_iter(services.iter().map(|it| (format!("service {it}"), 0)));
    serde_json::from_value(serde_json::json!(subjects)).unwrap()
}

fn policy(change: impl FnOnce(&mut RemovalPolicy)) -> RemovalPolicy {
    let mut policy = RemovalPolicy::DEFAULT;
    change(&mut policy);
    policy
}

fn ids(inputs: &Inputs) -> String {
    Vec::from_iter(inputs.services().into_keys()).join(" ")
}

impl Bench {
    fn serving(all: &str, policy: RemovalPolicy) -> Self {
        let (guard, catalog, applied, record, inputs) = Default::default();
        let (watches, now) = (watches(&["a", "b"]), Timestamp::UNIX_EPOCH);
        let continuity = Continuity { position: 100, broke_at: None };
        let locations = Some(0);
        let mut bench = Self {
            policy,
            guard,
            watches,
            locations,
            catalog,
            continuity,
            applied,
            record,
            now,
            inputs,
        };
        bench.set(all, Some(Passing));
        bench
    }

    fn look(&mut self) -> String {
        let instance = |(id, status): (&String, &Health)| {
            let (id, name, status) = (id.clone(), id[..1].to_owned(), *status);
            Arc::new(Instance { id, name, status, ..Instance::default() })
        };
        let data = Data::Services(by_key(self.catalog.iter().map(instance)));
        let snapshot = Arc::new(Snapshot::new(data).with_continuity(self.continuity));
        let (user_meta, key_suffix, ignore_changes, view) = Default::default();
        let (variable, role) = (Variable::Services, Role::Condition);
        let answer =
            Answer { variable, role, user_meta, key_suffix, ignore_changes, view, snapshot };
        let Self { policy, guard, ref watches, ref applied, now, .. } = *self;
        let stage = RemovalStage {
            policy,
            guard,
            watches,
            locations: self.locations,
            applied,
            hidden: None,
            ignores_edits: false,
            now,
        };
        self.inputs =
            stage.apply(Inputs::screened(vec![answer], Default::default), &mut self.record);
        ids(&self.inputs)
    }

    /// Applies the inputs unless they must be held, until they stay as they are.
    fn settle(&mut self) -> String {
        while self.look() != ids(self.applied.inputs()) && self.inputs.findings.objection.is_none()
        {
            self.apply(self.inputs.clone());
        }
        ids(self.applied.inputs())
    }

    fn apply(&mut self, inputs: Inputs) {
        self.applied = AppliedEntries::new(inputs.into_applied(), self.watches.clone());
    }

    fn change(&mut self, ids: &str, status: Option<Health>) {
        for id in ids.split_whitespace() {
            match status {
                Some(status) => self.catalog.insert(id.to_owned(), status),
                None => self.catalog.remove(id),
            };
        }
    }

    fn set(&mut self, ids: &str, status: Option<Health>) -> String {
        self.change(ids, status);
        self.settle()
    }

    fn wait(&mut self, seconds: u64) -> String {
        self.now = after(self.now, Duration::from_secs(seconds));
        self.settle()
    }

    fn lose_history(&mut self) {
        self.continuity = self.continuity.then(self.continuity.position - 1, self.now);
    }

    /// All that the task remembers goes through the store, and its reader is a new one.
    fn restart(&mut self) {
        let stored = serde_json::json!(self.record.stored().unwrap_or_default());
        self.record = serde_json::from_value(stored).unwrap();
        self.continuity.broke_at = None;
    }

    fn retention(&self) -> Arc<Retention> {
        self.inputs.findings.retention.clone().expect("something is retained")
    }
}

#[test]
fn instances_that_all_fail_stay_until_one_passes_or_they_are_deregistered() {
    let mut bench = Bench::serving("a1 a2 a3 b1", RemovalPolicy::DEFAULT);
    let digest = bench.inputs.trigger();
    assert_eq!(bench.set("a1 a2 a3", Some(Critical)), "a1 a2 a3 b1");
    assert_eq!((bench.inputs.trigger(), bench.retention().until), (digest, None));
    assert!(bench.retention().concerns("A") && !bench.retention().concerns("b"));
    assert_eq!(bench.set("b2", Some(Passing)), "a1 a2 a3 b1 b2");
    assert_eq!(bench.wait(100_000), "a1 a2 a3 b1 b2");
    assert_eq!(bench.set("a1 a2", None), "a3 b1 b2");
    assert_eq!(bench.set("a4", Some(Passing)), "a4 b1 b2");
}

#[test]
fn the_last_instance_to_fail_stays_but_one_alone_or_in_maintenance_goes() {
    let mut bench = Bench::serving("a1 a2 b1", RemovalPolicy::DEFAULT);
    assert_eq!(bench.set("a1 b1", Some(Critical)), "a2");
    bench.wait(30);
    assert_eq!(bench.set("a2", Some(Critical)), "a2");
    assert_eq!(bench.set("a1 a2", Some(Passing)), "a1 a2");
    assert_eq!(bench.set("a1 a2", Some(Maintenance)), "");
}

#[test]
fn instances_that_go_at_once_stay_for_the_grace_and_those_that_go_one_by_one_do_not() {
    let mut bench = Bench::serving("a1 a2 b1 b2", RemovalPolicy::DEFAULT);
    assert_eq!(bench.set("a1 a2 b1", None), "a1 a2 b2");
    assert_eq!(bench.set("b2", None), "a1 a2");
    assert_eq!(bench.inputs.findings.due, Some(after(bench.now, bench.policy.grace)));
    bench.wait(599);
    bench.restart();
    assert_eq!((bench.wait(0), bench.wait(1)), ("a1 a2".into(), String::new()));
}

#[test]
fn single_steps_within_one_buffer_period_are_no_wipe_but_a_quick_loop_is() {
    for (pause, left) in [(2000, ""), (100, "a1 a2 a3")] {
        let mut bench = Bench::serving("a1 a2 a3", RemovalPolicy::DEFAULT);
        for id in ["a1", "a2", "a3"] {
            bench.now = after(bench.now, Duration::from_millis(pause));
            bench.change(id, None);
            bench.look();
        }
        assert_eq!(bench.settle(), left);
    }
}

#[test]
fn an_instance_that_a_run_is_removing_is_no_part_of_the_next_step() {
    let mut bench = Bench::serving("a1 a2", RemovalPolicy::DEFAULT);
    bench.change("a1", None);
    bench.look();
    bench.record.note_run();
    assert_eq!(bench.set("a2", None), "");
}

#[test]
fn a_wipe_during_a_run_also_keeps_what_that_run_adds() {
    let mut bench = Bench::serving("a1 a2", RemovalPolicy::DEFAULT);
    bench.change("a3", Some(Passing));
    bench.look();
    let running = bench.inputs.clone();
    assert_eq!(bench.set("a1 a2 a3", None), "a1 a2");
    bench.apply(running);
    assert_eq!(bench.wait(5), "a1 a2 a3");
}

#[test]
fn after_a_break_nothing_goes_for_the_grace_and_an_empty_service_waits_for_a_person() {
    for is_stopped in [false, true] {
        let mut bench = Bench::serving("a1 a2 b1", RemovalPolicy::DEFAULT);
        bench.lose_history();
        if is_stopped {
            bench.restart();
        }
        assert_eq!(bench.set("a2 b1", None), "a1 a2 b1");
        assert_eq!(bench.wait(600), "a1 b1");
        bench.restart();
        assert_eq!((bench.wait(100_000), bench.retention().until), ("a1 b1".into(), None));
        assert_eq!(bench.set("a1", None), "b1");
        let retention = bench.retention();
        bench.record.release(&retention);
        assert_eq!(bench.settle(), "");
    }
}

#[test]
fn a_break_is_over_once_all_is_back() {
    let mut bench = Bench::serving("a1 a2", RemovalPolicy::DEFAULT);
    bench.lose_history();
    assert_eq!(bench.set("a1 a2", None), "a1 a2");
    bench.set("a1 a2", Some(Passing));
    assert_eq!(bench.set("a2", None), "a1");
}

#[test]
fn what_an_edit_no_longer_asks_for_goes_unless_nothing_is_left() {
    let mut bench = Bench::serving("a1 a2 b1 b2", RemovalPolicy::DEFAULT);
    bench.watches = watches(&["a"]);
    assert_eq!(bench.set("b1 b2", None), "a1 a2");
    bench.watches = watches(&["typo"]);
    assert_eq!(bench.set("a1 a2", None), "a1 a2");
    assert!(bench.inputs.findings.objection.unwrap().contains("finds nothing"));
}

#[test]
fn an_edit_that_still_asks_for_a_service_drops_nothing_that_is_retained() {
    let edited = [("services matching ^[ab]", 0), ("service a", 1)];
    for (subject, options) in edited {
        for status in [Some(Critical), None] {
            let mut bench = Bench::serving("a1 a2 b1", RemovalPolicy::DEFAULT);
            bench.set("a1 a2", status);
            let subjects = serde_json::json!({ subject: options, "service b": 0 });
            bench.watches = serde_json::from_value(subjects).unwrap();
            assert_eq!(bench.look(), "a1 a2 b1", "{subject}, {status:?}");
        }
    }
}

#[test]
fn a_wider_query_hides_no_break_and_maintenance_of_one_unprotects_no_other() {
    let mut bench = Bench::serving("a1 b1", RemovalPolicy::DEFAULT);
    bench.lose_history();
    bench.restart();
    bench.watches = watches(&["a", "b", "c"]);
    assert_eq!(bench.set("a1", None), "a1 b1");

    let mut bench = Bench::serving("a1 a2", RemovalPolicy::DEFAULT);
    bench.set("a1", Some(Maintenance));
    assert_eq!(bench.set("a2", Some(Critical)), "a2");
}

#[test]
fn a_guard_that_would_hold_gets_the_run_and_protect_can_be_turned_off() {
    for (min_instances, is_held) in [(1, false), (2, true)] {
        let mut bench = Bench::serving("a1 a2 b1", RemovalPolicy::DEFAULT);
        bench.guard.min_instances = Some(min_instances);
        bench.change("a1 a2", None);
        assert_eq!(bench.look(), if is_held { "b1" } else { "a1 a2 b1" });
        assert_eq!(bench.inputs.findings.objection.is_some(), is_held);
    }
    let mut bench = Bench::serving("a1 a2", policy(|it| it.protect = false));
    bench.lose_history();
    assert_eq!(bench.set("a1 a2", None), "");
}

#[test]
fn an_instance_that_flaps_causes_no_run_and_delays_no_other() {
    let seconds = Duration::from_secs;
    let damped = policy(|it| (it.delay, it.return_delay) = (seconds(10), seconds(20)));
    let mut bench = Bench::serving("a1 a2", damped);
    for status in [Critical, Passing, Critical, Passing] {
        bench.set("a1", Some(status));
        assert_eq!(bench.wait(9), "a1 a2");
    }
    bench.set("a1", Some(Critical));
    assert_eq!(bench.set("a3", Some(Passing)), "a1 a2 a3");
    assert_eq!((bench.wait(10), &bench.inputs.findings.retention), ("a2 a3".into(), &None));
    for status in [Passing, Critical, Passing] {
        bench.set("a1", Some(status));
        assert_eq!(bench.wait(19), "a2 a3");
    }
    assert_eq!(bench.wait(1), "a1 a2 a3");

    for (status, after_sync) in [(Critical, "a2 a3"), (Passing, "a1 a2 a3")] {
        let before = bench.set("a1", Some(status));
        bench.record.skip_delays(Some("b"));
        assert_eq!(bench.settle(), before);
        bench.record.skip_delays(None);
        assert_eq!(bench.settle(), after_sync);
    }
}

#[test]
fn max_percent_slows_a_pool_that_shrinks_in_steps_but_not_one_that_turns_over() {
    let mut bench = Bench::serving("a1 a2 a3 a4 a5 a6 a7 a8", policy(|it| it.max_percent = 50));
    assert_eq!(bench.set("a1 a2 a3 a4", None), "a5 a6 a7 a8");
    bench.wait(100);
    assert_eq!(bench.set("a5 a6", None), "a5 a6 a7 a8");
    assert!(bench.retention().reason.contains("max_percent"));
    assert_eq!((bench.wait(499), bench.wait(1)), ("a5 a6 a7 a8".into(), "a7 a8".into()));
    bench.change("a7 a8", None);
    assert_eq!(bench.set("a1 a2", Some(Passing)), "a1 a2");
}

#[test]
fn nothing_is_invented_or_kept_without_a_reason_and_a_quiet_catalog_is_reached() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let policy = RemovalPolicy {
            protect: rng.u8(..4) > 0,
            delay: Duration::from_secs(rng.u64(..2) * 30),
            return_delay: Duration::from_secs(rng.u64(..2) * 30),
            max_percent: [100, 100, 50, 10][rng.usize(..4)],
            ..RemovalPolicy::DEFAULT
        };
        let mut bench = Bench::serving("a1 a2 b1", policy);
        let mut offered = BTreeSet::from_iter(bench.catalog.keys().cloned());
        let passing = |bench: &Bench| {
            let all = bench.catalog.iter().filter(|(_, status)| **status == Passing);
            BTreeSet::from_iter(all.map(|(id, _)| id.clone()))
        };
        let given = |bench: &Bench| BTreeSet::from_iter(bench.inputs.services().into_keys());
        let retained = |bench: &Bench| {
            BTreeSet::from_iter(
                bench.inputs.findings.retention.iter().flat_map(|it| it.keys.clone()),
            )
        };
        for _ in 0..40 {
            match rng.u8(..10) {
                0 => bench.lose_history(),
                1 => bench.restart(),
                2 => bench.record.skip_delays(None),
                3..6 => bench.apply(bench.inputs.clone()),
                _ => {
                    let status =
                        [None, Some(Passing), Some(Passing), Some(Critical), Some(Maintenance)];
                    let ids =
                        ["a1", "a2", "a3", "a4", "b1", "b2"].into_iter().filter(|_| rng.bool());
                    let ids = Vec::from_iter(ids).join(" ");
                    bench.change(&ids, status[rng.usize(..5)]);
                }
            }
            bench.now = after(bench.now, Duration::from_secs([0, 2, 20, 400][rng.usize(..4)]));
            bench.look();
            offered.extend(passing(&bench));
            assert!(given(&bench).is_subset(&offered), "seed {seed}");
            let unexplained = &(&given(&bench) - &passing(&bench)) - &retained(&bench);
            let is_damped = !policy.delay.is_zero() && bench.inputs.findings.due.is_some();
            assert!(unexplained.is_empty() || is_damped, "seed {seed}");
        }
        bench.settle();
        for _ in 0..20 {
            let Some(due) = bench.inputs.findings.due else { break };
            assert!(due > bench.now, "seed {seed}");
            bench.now = due;
            bench.settle();
        }
        assert_eq!(bench.inputs.findings.due, None, "seed {seed}");
        assert_eq!(given(&bench), &passing(&bench) | &retained(&bench), "seed {seed}");
        if let Some(retention) = bench.inputs.findings.retention.clone() {
            bench.record.release(&retention);
            bench.settle();
        }
        assert_eq!(given(&bench), passing(&bench), "seed {seed}");
    }
}

#[test]
fn a_catalog_at_another_address_is_another_only_if_a_service_goes_whole_with_the_move() {
    let mut bench = Bench::serving("a1 a2 b1", RemovalPolicy::DEFAULT);
    bench.restart();
    bench.locations = Some(1);
    assert_eq!(bench.set("a2", None), "a1 b1");

    bench.restart();
    bench.locations = Some(2);
    assert_eq!(bench.set("a1", None), "a1 b1");
    bench.restart();
    assert_eq!(bench.wait(86_400), "a1 b1");

    bench.locations = Some(1);
    assert_eq!(bench.set("a1 a2", Some(Passing)), "a1 a2 b1");
    assert_eq!(bench.set("b1", None), "a1 a2");

    // These went before the move, so their wait ends as it would have.
    assert_eq!(bench.set("a1 a2", None), "a1 a2");
    bench.restart();
    bench.locations = Some(3);
    assert_eq!(bench.wait(600), "");
}
