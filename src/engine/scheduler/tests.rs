//! The scheduler in virtual time: worked examples, then seeded random histories.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::task::{Backoff, BufferPeriod};

const SECOND: Duration = Duration::from_secs(1);
const BUFFER: BufferPeriod =
    BufferPeriod { min: Duration::from_secs(5), max: Duration::from_secs(20) };
const RETRY: Backoff = Backoff { min: SECOND, max: Duration::from_secs(60) };

fn policy(buffer: Option<BufferPeriod>) -> Policy {
    Policy { buffer, retry: Some(RETRY), ..Policy::default() }
}

/// A scheduler, with a model of the catalog, the runner and the infrastructure around it. It checks
/// the scheduler's guarantees at every step.
struct SchedulerWorld {
    scheduler: Scheduler,
    slots: usize,
    now: Instant,
    tasks: Vec<ModelTask>,
}

struct ModelTask {
    name: TaskName,
    policy: Policy,
    enabled: bool,
    requests: usize,
    catalog: Option<u8>,
    /// `None` after a failure, which may have left anything.
    applied: Option<u8>,
    running: Option<(Start, u8)>,
    /// The first and the last change that no run has taken yet.
    changes: Option<(Instant, Instant)>,
    starts: Vec<(Trigger, Instant)>,
}

impl SchedulerWorld {
    fn new(slots: usize, policies: &[Policy]) -> Self {
        let scheduler = Scheduler::new(slots, fastrand::Rng::with_seed(1));
        let mut world = Self { scheduler, slots, now: Instant::now(), tasks: Vec::new() };
        for (number, policy) in policies.iter().enumerate() {
            let name: TaskName = format!("t{number}").parse().unwrap();
            let (catalog, applied, running, changes, starts) = Default::default();
            let model = ModelTask {
                name: name.clone(),
                policy: policy.clone(),
                enabled: false,
                requests: 0,
                catalog,
                applied,
                running,
                changes,
                starts,
            };
            world.tasks.push(model);
            world.tell(Event::Configured(name, policy.clone()));
            world.enable(number, Some(Trigger::Start));
        }
        world
    }

    /// One task, whose first run is over.
    fn settled(buffer: Option<BufferPeriod>) -> Self {
        let mut world = Self::new(4, &[policy(buffer)]);
        world.change(0, 0);
        world.finish(0, true);
        world.tasks[0].starts.clear();
        world
    }

    fn tell(&mut self, event: Event) {
        for start in self.scheduler.handle(event, self.now) {
            assert!(
                !self.scheduler.to_preempt().contains(&start.task),
                "a background plan starts only to be preempted"
            );
            let policy = &self.tasks.iter().find(|task| task.name == start.task).unwrap().policy;
            for other in &self.tasks {
                let same_lock = policy.lock.is_some() && other.policy.lock == policy.lock;
                let upstream =
                    policy.after.contains(&other.name) && start.trigger != Trigger::Request;
                assert!(other.running.is_none() || !(same_lock || upstream), "an overlap");
            }
            let task = self.tasks.iter_mut().find(|task| task.name == start.task).unwrap();
            assert!(task.running.is_none(), "two runs of one task");
            match start.trigger {
                Trigger::Request => task.requests -= 1,
                _ => assert!(task.enabled, "a disabled task ran"),
            }
            let changes = task.changes.take();
            let requested = task.starts.iter().any(|(trigger, _)| *trigger == Trigger::Request);
            if let (Trigger::Change, Some(buffer), false) =
                (start.trigger, task.policy.buffer, requested)
            {
                assert!(self.now >= changes.unwrap().0 + buffer.min, "a run came too early");
            }
            task.starts.push((start.trigger, self.now));
            task.running = Some((start, task.catalog.expect("a run before its inputs")));
        }
        if let Some(plan) = self.scheduler.to_preempt().pop() {
            let task = self.tasks.iter_mut().find(|task| task.name == plan).unwrap();
            assert!(task.running.take().unwrap().0.trigger.is_background(), "an apply gave way");
            return self.tell(Event::Finished(plan, Verdict::Deferred));
        }
        let is_real = |(start, _): &&(Start, u8)| !start.trigger.is_background();
        let running = self.tasks.iter().filter(|task| task.running.is_some()).count();
        let real = self.tasks.iter().flat_map(|task| &task.running).filter(is_real).count();
        assert!(running <= self.slots, "too many runs");
        for task in self.tasks.iter().filter(|task| {
            task.enabled
                && !task.running.iter().any(|run| is_real(&run))
                && task.policy.lock.is_none()
                && task.policy.after.is_empty()
        }) {
            if let Some((first, last)) = task.changes {
                let due =
                    task.policy.buffer.map_or(first, |it| (last + it.min).min(first + it.max));
                assert!(
                    self.now < due || real == self.slots,
                    "a change waits beside a slot that is free, or has only a background plan"
                );
            }
        }
    }

    /// `None` disables it.
    fn enable(&mut self, number: usize, trigger: Option<Trigger>) {
        let task = &mut self.tasks[number];
        if std::mem::replace(&mut task.enabled, trigger.is_some()) != trigger.is_some() {
            task.changes = None;
        }
        let name = task.name.clone();
        self.tell(match trigger {
            Some(trigger) => Event::Enabled(name, Begin::Now(trigger)),
            None => Event::Disabled(name),
        });
    }

    fn request(&mut self, number: usize) {
        self.tasks[number].requests += 1;
        self.tell(Event::Requested(self.tasks[number].name.clone()));
    }

    fn change(&mut self, number: usize, value: u8) {
        let (now, task) = (self.now, &mut self.tasks[number]);
        if task.catalog.replace(value).is_some_and(|before| before != value) {
            task.changes = Some((task.changes.map_or(now, |(first, _)| first), now));
        }
        let event = Event::Observed(task.name.clone(), Some(Digest::of(&value)));
        self.tell(event);
    }

    fn finish(&mut self, number: usize, works: bool) {
        let task = &mut self.tasks[number];
        let Some((start, value)) = task.running.take() else { return };
        let verdict = match works {
            _ if start.trigger == Trigger::Drift => {
                return self.tell(Event::Finished(start.task, Verdict::Untouched));
            }
            _ if !start.force && task.applied == Some(value) => Verdict::Unchanged,
            true => Verdict::Applied,
            false => Verdict::Failed,
        };
        task.applied = (verdict != Verdict::Failed).then_some(value);
        if start.trigger == Trigger::Request && task.catalog == Some(value) {
            task.changes = None;
        }
        self.tell(Event::Finished(start.task, verdict));
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(timer) = self.scheduler.next_timer().filter(|timer| *timer <= end) {
            assert!(timer > self.now, "a timer in the past would spin the loop");
            self.now = timer;
            self.tell(Event::Timer);
        }
        self.now = end;
    }

    /// Lets every run end, those of `broken` in failure, until nothing else is left to do.
    fn settle(&mut self, broken: Option<usize>) {
        for _ in
            0..4 * self.tasks.len() + self.tasks.iter().map(|task| task.requests).sum::<usize>()
        {
            self.wait(RETRY.max);
            (0..self.tasks.len()).for_each(|task| self.finish(task, Some(task) != broken));
        }
    }

    fn triggers(&self, task: usize) -> Vec<Trigger> {
        self.tasks[task].starts.iter().map(|(trigger, _)| *trigger).collect()
    }
}

#[test]
fn a_burst_gives_one_run_after_the_quiet_period() {
    let mut world = SchedulerWorld::settled(Some(BUFFER));
    let began = world.now;
    for value in 1..=3 {
        world.change(0, value);
        world.wait(2 * SECOND);
    }
    world.wait(60 * SECOND);
    assert_eq!(world.tasks[0].starts, [(Trigger::Change, began + 9 * SECOND)]);
}

#[test]
fn endless_changes_run_at_the_maximum() {
    let mut world = SchedulerWorld::settled(Some(BUFFER));
    let began = world.now;
    for value in 1..=30 {
        world.change(0, value);
        world.wait(SECOND);
    }
    assert_eq!(world.tasks[0].starts, [(Trigger::Change, began + BUFFER.max)]);
}

#[test]
fn changes_during_a_run_give_exactly_one_more() {
    let mut world = SchedulerWorld::settled(None);
    (1..=5).for_each(|value| world.change(0, value));
    world.settle(None);
    assert_eq!(world.triggers(0), [Trigger::Change; 2]);
    assert_eq!(world.tasks[0].applied, Some(5));
}

#[test]
fn the_back_off_grows_up_to_its_cap() {
    let mut world = SchedulerWorld::settled(None);
    world.change(0, 1);
    for full in [1, 2, 4, 8, 16, 32, 60, 60].map(Duration::from_secs) {
        world.finish(0, false);
        let wait = world.scheduler.next_timer().unwrap() - world.now;
        assert!(full.mul_f64(0.8) <= wait && wait <= full, "{wait:?} for {full:?}");
        world.wait(wait);
    }
}

#[test]
fn a_cron_time_during_a_run_is_skipped() {
    let mut world = SchedulerWorld::settled(None);
    let tick = Event::Tick(world.tasks[0].name.clone());
    world.tell(tick.clone());
    world.tell(tick);
    world.settle(None);
    assert_eq!(world.triggers(0), [Trigger::Schedule]);
}

#[test]
fn after_a_restart_changed_tasks_go_first_and_the_others_are_checked() {
    let mut world = SchedulerWorld::new(1, &[policy(None), policy(None)]);
    world.tasks.iter_mut().for_each(|task| task.applied = Some(0));
    world.change(0, 0);
    world.change(1, 1);
    world.finish(0, true);
    assert_eq!(
        (world.triggers(0), world.triggers(1)),
        (vec![Trigger::Start], vec![Trigger::Start])
    );
    world.settle(None);
    assert_eq!(world.triggers(0), [Trigger::Start, Trigger::Check]);
    assert_eq!(world.triggers(1), [Trigger::Start]);
}

#[test]
fn a_check_gives_way_to_a_change_that_needs_its_lock_and_is_made_afterwards() {
    let locked = Policy { lock: Some("firewall".to_owned()), ..policy(None) };
    let mut world = SchedulerWorld::new(4, &[locked.clone(), locked]);
    world.tasks[0].applied = Some(0);
    world.change(0, 0);
    world.finish(0, true);
    assert_eq!(world.triggers(0), [Trigger::Start, Trigger::Check]);
    world.change(1, 0);
    assert_eq!(world.triggers(1), [Trigger::Start]);
    world.finish(1, true);
    assert_eq!(world.triggers(0), [Trigger::Start, Trigger::Check, Trigger::Check]);
}

#[test]
fn the_checks_of_two_dependencies_both_give_way() {
    let after = ["t0", "t1"].map(|name| name.parse().unwrap()).into();
    let mut world =
        SchedulerWorld::new(4, &[policy(None), policy(None), Policy { after, ..policy(None) }]);
    for task in [0, 1] {
        world.tasks[task].applied = Some(0);
        world.change(task, 0);
        world.finish(task, true);
    }
    world.change(2, 0);
    assert_eq!(world.triggers(2), [Trigger::Start]);
}

#[test]
fn a_task_with_a_baseline_waits_for_a_change_from_it() {
    for (first_seen, runs) in [(0, 0), (1, 1)] {
        let mut world = SchedulerWorld::new(1, &[policy(None)]);
        world.enable(0, None);
        world.tasks[0].enabled = true;
        world.tell(Event::Enabled(world.tasks[0].name.clone(), Begin::OnChange(Digest::of(&0))));
        world.change(0, first_seen);
        assert_eq!(world.triggers(0).len(), runs);
    }
}

#[test]
fn a_task_runs_after_its_dependency_and_is_not_starved_by_it() {
    let dependent = Policy { after: ["t0".parse().unwrap()].into(), ..policy(None) };
    let mut world = SchedulerWorld::new(4, &[policy(None), dependent]);
    world.change(1, 0);
    world.change(0, 0);
    world.finish(0, false);
    assert_eq!(world.scheduler.waiting_for(&world.tasks[1].name), [world.tasks[0].name.clone()]);
    world.wait(SECOND);
    world.change(0, 1);
    assert_eq!(world.triggers(1), []);
    world.finish(0, true);
    assert_eq!(world.triggers(1), [Trigger::Start]);
}

#[test]
fn drift_is_looked_for_at_its_interval_whatever_else_finds_nothing_to_do() {
    let mut world = SchedulerWorld::new(4, &[Policy { drift: Some(10 * SECOND), ..policy(None) }]);
    world.change(0, 0);
    for _ in 0..9 {
        world.finish(0, true);
        world.tell(Event::Tick(world.tasks[0].name.clone()));
        world.finish(0, true);
        world.wait(3 * SECOND);
    }
    assert_eq!(world.triggers(0).iter().filter(|it| **it == Trigger::Drift).count(), 2);
}

#[test]
fn nothing_starts_after_a_stop() {
    let mut world = SchedulerWorld::settled(None);
    world.change(0, 1);
    world.tell(Event::Stop);
    let name = world.tasks[0].name.clone();
    for event in [
        Event::Observed(name.clone(), Some(Digest::of(&2))),
        Event::Finished(name, Verdict::Applied),
    ] {
        assert_eq!(world.scheduler.handle(event, world.now), []);
    }
    assert!(world.scheduler.is_idle());
}

#[test]
fn a_quarter_of_the_slots_is_never_lent() {
    for (slots, most) in [(1, 1), (2, 1), (4, 3), (16, 12)] {
        let mut world = SchedulerWorld::new(slots, &[]);
        assert_eq!((0..slots).filter(|_| world.scheduler.lend()).count(), most);
    }
}

#[test]
fn a_slot_that_comes_back_goes_to_a_task_first_and_a_stop_waits_for_the_others() {
    let mut world = SchedulerWorld::new(2, &[policy(None), policy(None)]);
    assert!(world.scheduler.lend());
    world.change(0, 0);
    let second = world.tasks[1].name.clone();
    let mut tell = |event| world.scheduler.handle(event, world.now);
    assert_eq!(tell(Event::Observed(second.clone(), Some(Digest::of(&0)))), []);
    assert_eq!(tell(Event::Returned)[0].task, second);
    assert!(!world.scheduler.lend());

    world.tell(Event::Finished(second, Verdict::Applied));
    assert!(world.scheduler.lend());
    world.tell(Event::Stop);
    world.finish(0, true);
    assert!(!world.scheduler.is_idle());
    world.tell(Event::Returned);
    assert!(world.scheduler.is_idle() && !world.scheduler.lend());
}

const TASKS: usize = 5;

#[derive(Clone, Debug)]
enum SchedulerStep {
    Change(usize, u8),
    Finish(usize, bool),
    Tick(usize),
    Enable(usize, bool),
    Request(usize),
    Wait(u64),
}

fn step() -> impl Strategy<Value = SchedulerStep> {
    // Few values, so that the catalog often changes back.
    prop_oneof![
        4 => (0..TASKS, 0..3u8).prop_map(|(task, value)| SchedulerStep::Change(task, value)),
        4 => (0..TASKS, prop::bool::weighted(0.7)).prop_map(|(task, ok)| SchedulerStep::Finish(task, ok)),
        1 => (0..TASKS).prop_map(SchedulerStep::Tick),
        1 => (0..TASKS, any::<bool>()).prop_map(|(task, on)| SchedulerStep::Enable(task, on)),
        1 => (0..TASKS).prop_map(SchedulerStep::Request),
        2 => (0..8_000u64).prop_map(SchedulerStep::Wait),
    ]
}

fn any_policy() -> impl Strategy<Value = Policy> {
    let lock = prop::option::weighted(0.3, Just("firewall".to_owned()));
    (any::<bool>(), lock)
        .prop_map(|(buffered, lock)| Policy { lock, ..policy(buffered.then_some(BUFFER)) })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_history_keeps_the_rules_and_converges_beside_a_broken_task(
        slots in 1..4usize,
        policies in prop::collection::vec(any_policy(), TASKS),
        applied_before in prop::collection::vec(prop::option::of(0..3u8), TASKS),
        steps in prop::collection::vec(step(), 0..80),
        broken in 0..TASKS,
        dependencies in 0..=2usize,
    ) {
        let mut policies = policies;
        let first_two = ["t0", "t1"].map(|name| name.parse().unwrap());
        policies[TASKS - 1].after.extend(first_two.into_iter().take(dependencies));
        let mut world = SchedulerWorld::new(slots, &policies);
        world.tasks.iter_mut().zip(applied_before).for_each(|(task, value)| task.applied = value);
        for step in steps {
            match step {
                SchedulerStep::Change(task, value) => world.change(task, value),
                SchedulerStep::Finish(task, works) => world.finish(task, works),
                SchedulerStep::Tick(task) => world.tell(Event::Tick(world.tasks[task].name.clone())),
                SchedulerStep::Enable(task, on) => world.enable(task, on.then_some(Trigger::Enable)),
                SchedulerStep::Request(task) => world.request(task),
                SchedulerStep::Wait(millis) => world.wait(Duration::from_millis(millis)),
            }
        }
        // A task waits for a dependency that has never had an answer.
        (0..2).for_each(|task| world.change(task, 0));
        for broken in [Some(broken), None] {
            world.settle(broken);
            for (number, task) in world.tasks.iter().enumerate() {
                let spared = broken.is_none_or(|broken| {
                    broken != number && !task.policy.after.contains(&world.tasks[broken].name)
                });
                if task.enabled && task.catalog.is_some() && spared {
                    prop_assert_eq!(task.applied, task.catalog, "a change was lost");
                    prop_assert_eq!(task.requests, 0, "a request was lost");
                }
            }
        }
        prop_assert!(world.scheduler.is_idle() && world.scheduler.next_timer().is_none());
    }
}
