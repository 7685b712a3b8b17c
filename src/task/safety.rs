//! The settings that make a task safe to leave alone.

use std::time::Duration;

use serde::Serialize;

use super::{Approval, Changes, Guard, Plan, Secret};

/// The wait doubles with each failure, from `min` up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub min: Duration,
    pub max: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    pub event: HookEvent,
    pub action: HookAction,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HookEvent {
    BeforeApply,
    AfterApply,
    OnFailure,
    OnHold,
    OnDrift,
    BeforeReconcile,
    AfterReconcile,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HookAction {
    /// Run with no shell.
    Command { program: String, args: Vec<String> },
    /// A webhook's address is often its credential.
    Url(Secret),
}

impl Backoff {
    pub const DEFAULT: Self = Self { min: Duration::from_secs(1), max: Duration::from_secs(300) };

    /// The wait after this many failures in a row. It is shortened at random by up to a fifth, so
    /// that tasks that fail together are not all retried together.
    pub fn wait(self, failures: u32, jitter: &mut fastrand::Rng) -> Duration {
        let full = self.min.saturating_mul(2u32.saturating_pow(failures - 1)).min(self.max);
        full.mul_f64(1.0 - jitter.f64() / 5.0).max(self.min)
    }
}

impl Guard {
    /// Why `now` instances are too few, where the last apply had `before`.
    pub fn objects_to_count(&self, now: usize, before: Option<usize>) -> Option<String> {
        if let Some(min) = self.min_instances.filter(|min| now < *min) {
            let instances = crate::words::count(now, "instance");
            return Some(format!("the catalog has {instances}, and min_instances is {min}"));
        }
        let (before, max) = (before?, self.max_shrink_percent?);
        (before.saturating_sub(now) * 100 > before * max).then(|| {
            format!(
                "the instances would go from {before} to {now}, and max_shrink_percent is {max}"
            )
        })
    }

    /// Stands in for `max_shrink_percent` where no apply is on record, as with an adopted state or
    /// a lost store: the plan's resources are counted in place of instances.
    pub fn objects_without_record(&self, now: usize, plan: &Plan) -> Option<String> {
        const WHY: &str = "no earlier apply is on record to compare with";
        let max = self.max_shrink_percent.filter(|max| *max < 100)?;
        let Changes { add, change, destroy } = plan.changes;
        if now == 0 && change + destroy > 0 {
            return Some(format!(
                "the catalog has no instance, max_shrink_percent is {max}, and {WHY}"
            ));
        }
        let fewer = destroy.saturating_sub(add);
        let before = plan.resources.unwrap_or(fewer);
        (fewer * 100 > before * max).then(|| {
            let fewer = crate::words::count(fewer, "resource");
            format!("the plan leaves {fewer} fewer, max_shrink_percent is {max}, and {WHY}")
        })
    }

    /// Whether `objects_to_plan` can ever say anything.
    pub fn reads_plans(&self) -> bool {
        self.max_destroy.is_some() || self.approval != Approval::Never
    }

    /// Why a plan that changes something must wait.
    pub fn objects_to_plan(&self, Changes { destroy, .. }: Changes) -> Option<String> {
        let destroys = format!("the plan deletes or replaces {destroy} resources");
        match (self.max_destroy, self.approval) {
            (Some(max), _) if destroy > max => {
                Some(format!("{destroys}, and max_destroy is {max}"))
            }
            (_, Approval::Destroy) if destroy > 0 => {
                Some(format!("{destroys}, which needs approval"))
            }
            (_, Approval::Always) => Some("every change to this task needs approval".to_owned()),
            _ => None,
        }
    }
}

impl std::fmt::Display for HookEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_may_be_reached_but_not_passed() {
        let guard = Guard {
            min_instances: Some(2),
            max_shrink_percent: Some(50),
            max_destroy: Some(1),
            ..Guard::default()
        };
        for (now, before, holds) in [
            (2, None, false),
            (1, None, true),
            (5, Some(10), false),
            (4, Some(10), true),
            (9, Some(0), false),
        ] {
            assert_eq!(guard.objects_to_count(now, before).is_some(), holds, "{before:?} to {now}");
        }
        for (destroy, holds) in [(1, false), (2, true)] {
            assert_eq!(
                guard.objects_to_plan(Changes { destroy, add: 9, change: 9 }).is_some(),
                holds
            );
        }
    }

    #[test]
    fn with_no_apply_on_record_the_plan_shows_how_much_would_go() {
        let guard = Guard { max_shrink_percent: Some(50), ..Guard::default() };
        for (now, (add, change, destroy), resources, holds) in [
            (5, (0, 0, 5), Some(10), false),
            (4, (0, 0, 6), Some(10), true),
            (9, (9, 0, 10), Some(10), false),
            (0, (1, 0, 0), Some(0), false),
            (0, (0, 1, 0), Some(1), true),
            (4, (0, 0, 1), None, true),
        ] {
            let plan =
                Plan { changes: Changes { add, change, destroy }, resources, ..Plan::default() };
            assert_eq!(guard.objects_without_record(now, &plan).is_some(), holds, "{plan:?}");
        }
    }

    #[test]
    fn approval_is_asked_for_what_it_names() {
        let asks = |approval, destroy| {
            Guard { approval, ..Guard::default() }
                .objects_to_plan(Changes { add: 1, change: 0, destroy })
                .is_some()
        };
        assert!(!asks(Approval::Never, 1) && !asks(Approval::Destroy, 0));
        assert!(asks(Approval::Destroy, 1) && asks(Approval::Always, 0));
    }
}
