//! Resolves a task's `retry`, `guard` and `hook` blocks.

use crate::config::spec::Location;
use crate::task::spec::{HookSpec, HooksSpec, RetrySpec};
use crate::task::{Backoff, Guard, Hook, HookAction, HookEvent, Input, Variable};

/// A bound that is left out never contradicts the one that is written.
pub fn backoff(RetrySpec { min, max }: RetrySpec) -> Backoff {
    let max = max.unwrap_or(Backoff::DEFAULT.max);
    let min = min.unwrap_or(Backoff::DEFAULT.min.min(max));
    Backoff { min, max: max.max(min) }
}

pub fn check_guard(guard: &Guard, inputs: &[Input], at: &Location) {
    if inputs.iter().any(|input| input.variable == Variable::Services) {
        return;
    }
    let limits =
        [("min_instances", guard.min_instances), ("max_shrink_percent", guard.max_shrink_percent)];
    for (key, _) in limits.iter().filter(|(_, limit)| limit.is_some()) {
        let error =
            at.at(key).span().error(format!("`{key}` counts instances, and this task has none"));
        at.report.add(error.help("give it a `services` condition or input, or use `max_destroy`"));
    }
}

/// The hooks of each event are in the order written.
pub fn hooks(spec: &HooksSpec) -> Vec<Hook> {
    let events = [
        (HookEvent::BeforeReconcile, &spec.before_reconcile),
        (HookEvent::AfterReconcile, &spec.after_reconcile),
        (HookEvent::BeforeApply, &spec.before_apply),
        (HookEvent::AfterApply, &spec.after_apply),
        (HookEvent::OnFailure, &spec.on_failure),
        (HookEvent::OnHold, &spec.on_hold),
        (HookEvent::OnDrift, &spec.on_drift),
    ];
    let each = events.into_iter().flat_map(|(event, all)| all.iter().map(move |it| (event, it)));
    each.filter_map(|(event, spec)| hook(event, spec)).collect()
}

/// `None` for a block whose fault has been reported.
fn hook(event: HookEvent, spec: &HookSpec) -> Option<Hook> {
    let action = match &spec.url {
        Some(url) => HookAction::Url(url.clone()),
        None => {
            let (program, args) = spec.command.as_ref()?.split_first()?;
            HookAction::Command { program: program.clone(), args: args.to_vec() }
        }
    };
    Some(Hook { event, action, timeout: spec.timeout })
}
