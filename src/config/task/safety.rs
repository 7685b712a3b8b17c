//! A task's `timeout`, `retry`, `drift`, `guard` and `hook` settings.

use std::time::Duration;

use crate::config::Report;
use crate::config::decode::{Block, FromNode, Keyword, Spanned, unknown};
use crate::config::syntax::{Diagnostic, Entry, Node};
use crate::task::{
    Approval, Backoff, DEFAULT_TIMEOUT, DriftPolicy, Guard, Hook, HookAction, HookEvent, Secret,
};

const RETRY: Backoff = Backoff::DEFAULT;
const DRIFT_INTERVAL: Duration = Duration::from_secs(3600);
const HOOK_TIMEOUT: Duration = Duration::from_secs(60);

type Hooks = &'static [(&'static str, HookEvent)];

pub const TASK_HOOKS: Hooks = &[
    ("before_apply", HookEvent::BeforeApply),
    ("after_apply", HookEvent::AfterApply),
    ("on_failure", HookEvent::OnFailure),
    ("on_hold", HookEvent::OnHold),
    ("on_drift", HookEvent::OnDrift),
];

pub const SET_HOOKS: Hooks = &[
    ("before_reconcile", HookEvent::BeforeReconcile),
    ("after_reconcile", HookEvent::AfterReconcile),
    ("before_apply", HookEvent::BeforeApply),
    ("after_apply", HookEvent::AfterApply),
    ("on_failure", HookEvent::OnFailure),
    ("on_hold", HookEvent::OnHold),
];

impl Keyword for Approval {
    const WHAT: &str = "approval";
    const WORDS: &[(&str, Self)] =
        &[("never", Self::Never), ("destroy", Self::Destroy), ("always", Self::Always)];
}

/// A duration for which zero, or a number of nanoseconds meant as seconds, would be a disaster.
struct Lasting(Duration);

impl FromNode for Lasting {
    fn from_node(node: &Node, report: &Report) -> Result<Self, Diagnostic> {
        match Duration::from_node(node, report)? {
            duration if duration >= Duration::from_millis(1) => Ok(Self(duration)),
            _ => Err(node.span.error("expected at least 1ms").help("write a unit, as in \"30s\"")),
        }
    }
}

pub fn lasting(block: &mut Block, key: &'static str) -> Option<Duration> {
    block.get(key).map(|Lasting(duration)| duration)
}

pub fn timeout(task: &mut Block) -> Duration {
    lasting(task, "timeout").unwrap_or(DEFAULT_TIMEOUT)
}

pub fn retry(mut block: Block) -> Backoff {
    let (min, max) = (lasting(&mut block, "min"), lasting(&mut block, "max"));
    let min = min.unwrap_or(RETRY.min.min(max.unwrap_or(RETRY.max)));
    Backoff { min, max: max.unwrap_or(RETRY.max).max(min) }
}

pub fn drift(mut block: Block) -> Option<DriftPolicy> {
    let interval = lasting(&mut block, "interval").unwrap_or(DRIFT_INTERVAL);
    let repair = block.get("repair").unwrap_or(false);
    block.is_written().then_some(DriftPolicy { interval, repair })
}

pub fn guard(mut block: Block, has_instances: bool) -> Guard {
    let report = block.report;
    let mut count = |key: &'static str, most: usize| {
        let Spanned { value, span } = block.get(key)?;
        if !has_instances {
            let error = span.error(format!("`{key}` counts instances, and this task has none"));
            report.add(error.help("give it a `services` condition or input, or use `max_destroy`"));
        } else if value > most {
            report.add(span.error(format!("expected at most {most}")));
        }
        Some(value)
    };
    Guard {
        min_instances: count("min_instances", usize::MAX),
        max_shrink_percent: count("max_shrink_percent", 100),
        max_destroy: block.get("max_destroy"),
        approval: block.get("approval").unwrap_or_default(),
    }
}

pub fn hooks(task: &mut Block, known: Hooks) -> Vec<Hook> {
    task.labelled("hook").into_iter().filter_map(|label| hook(label, known, task.report)).collect()
}

fn hook(label: &Entry, known: Hooks, report: &Report) -> Option<Hook> {
    let Some(&(name, event)) = known.iter().find(|(name, _)| *name == label.key) else {
        let message = format!("unknown hook `{}`", label.key);
        let names = Vec::from_iter(known.iter().map(|(name, _)| *name));
        report.add(unknown(&label.key_span, message, &label.key, &names));
        return None;
    };
    let mut block = Block::new(&format!("`hook \"{name}\"`"), [&label.node], report);
    let timeout = lasting(&mut block, "timeout").unwrap_or(HOOK_TIMEOUT);
    let command: Option<Spanned<Vec<String>>> = block.get("command");
    let action = match (command, block.get::<Spanned<String>>("url")) {
        (Some(Spanned { value, span }), None) => match value.split_first() {
            Some((program, args)) if !program.is_empty() => {
                Ok(HookAction::Command { program: program.clone(), args: args.to_vec() })
            }
            _ => Err(span.error("expected a program and its arguments")),
        },
        (None, Some(Spanned { value, span })) => match reqwest::Url::parse(&value) {
            Ok(url) if ["http", "https"].contains(&url.scheme()) => {
                Ok(HookAction::Url(Secret::new(value)))
            }
            _ => Err(span.secret().error("expected an http:// or https:// URL")),
        },
        _ => Err(label.key_span.error("a hook needs exactly one of `command` and `url`")),
    };
    Some(Hook { event, action: report.ok(action)?, timeout })
}
