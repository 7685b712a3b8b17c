//! A task's `retry`, `drift`, `guard` and `hook`. Replies leave out what is at its default, so that
//! a task of CTS reads as it does there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::shown::{HIDDEN, as_in_go};
use crate::api::error::ApiError;
use crate::task::{self, Approval, Backoff, DriftPolicy, HookAction};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Drift {
    #[serde(skip_serializing_if = "Option::is_none")]
    interval: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repair: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Guard {
    #[serde(skip_serializing_if = "Option::is_none")]
    min_instances: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_shrink_percent: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_destroy: Option<usize>,
    /// `never`, `destroy` or `always`.
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<String>,
}

/// By event.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Hooks(BTreeMap<String, OneOrMore>);

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    expecting = "expected a hook with `command` or `url`, and perhaps `timeout`; or a list of them"
)]
#[schema(as = HooksOfEvent)]
enum OneOrMore {
    More(Vec<Hook>),
    One(Hook),
}

/// Exactly one of `command` and `url`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Hook {
    /// In a reply, each argument reads `(hidden)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<Vec<String>>,
    /// In a reply, `(hidden)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<String>,
}

impl Retry {
    pub fn of(retry: Backoff) -> Option<Self> {
        let [min, max] = [retry.min, retry.max].map(|time| Some(as_in_go(time)));
        (retry != Backoff::DEFAULT).then_some(Self { min, max })
    }
}

impl Drift {
    pub fn of(DriftPolicy { interval, repair }: DriftPolicy) -> Self {
        Self { interval: Some(as_in_go(interval)), repair: Some(repair) }
    }
}

impl Guard {
    pub fn of(guard: task::Guard) -> Option<Self> {
        let task::Guard { min_instances, max_shrink_percent, max_destroy, approval } = guard;
        let approval = match approval {
            Approval::Never => None,
            Approval::Destroy => Some("destroy".to_owned()),
            Approval::Always => Some("always".to_owned()),
        };
        let shown = Self { min_instances, max_shrink_percent, max_destroy, approval };
        (guard != task::Guard::default()).then_some(shown)
    }
}

impl Hooks {
    pub fn of(hooks: &[task::Hook]) -> Option<Self> {
        let mut events = BTreeMap::new();
        for hook in hooks {
            let (event, hook) = (hook.event.to_string(), Hook::of(hook));
            let all = match events.remove(&event) {
                None => OneOrMore::One(hook),
                Some(OneOrMore::One(first)) => OneOrMore::More(vec![first, hook]),
                Some(OneOrMore::More(all)) => {
                    OneOrMore::More(all.into_iter().chain([hook]).collect())
                }
            };
            events.insert(event, all);
        }
        (!events.is_empty()).then_some(Self(events))
    }

    /// As the configuration has them in JSON: a labelled block each.
    pub fn to_blocks(&self) -> Result<Value, ApiError> {
        let mut blocks = Vec::new();
        for (event, hooks) in &self.0 {
            let hooks = match hooks {
                OneOrMore::One(hook) => std::slice::from_ref(hook),
                OneOrMore::More(hooks) => hooks,
            };
            for hook in hooks {
                if hook.command.iter().flatten().chain(&hook.url).any(|word| word == HIDDEN) {
                    return Err(ApiError::bad_request(format!(
                        "task.hook.{event}: {HIDDEN} is from a reply; put the real value back"
                    )));
                }
                blocks.push(json!({event: hook}));
            }
        }
        Ok(blocks.into())
    }
}

impl Hook {
    fn of(hook: &task::Hook) -> Self {
        let (command, url) = match &hook.action {
            HookAction::Command { program, args } => {
                let args = args.iter().map(|_| HIDDEN.to_owned());
                (Some([program.clone()].into_iter().chain(args).collect()), None)
            }
            HookAction::Url(_) => (None, Some(HIDDEN.to_owned())),
        };
        Self { command, url, timeout: Some(as_in_go(hook.timeout)) }
    }
}
