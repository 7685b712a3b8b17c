//! The conditions of a task or a machine set: what about it needs attention. They are worked out
//! here alone, and the status, the metrics, the command line and the dashboard all show these.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::engine::RolloutLag;
use crate::engine::daemon::{Departure, TaskStatus};
use crate::machines::SetStatus;
use crate::secrets::mask;
use crate::task::{Outcome, Stale};
use crate::words::{count, one_line};

/// Lists and event streams carry every task's conditions, and an error can have many pages.
const MAX_MESSAGE_CHARS: usize = 200;

/// Conditions are listed in this order, the most pressing first. Later versions may add types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConditionType {
    Orphaned,
    Disabled,
    Unconfigured,
    Held,
    Failing,
    Rejected,
    Retaining,
    Stale,
    Frozen,
    Drifted,
    Skipping,
    RollingOut,
    Waiting,
    Starting,
    /// The daemon never sends it. It is how a client reads a type that is new to it.
    #[serde(other)]
    Unknown,
}

/// A condition that is true now. One that is false is not listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StatusCondition {
    #[serde(rename = "type")]
    pub kind: ConditionType,
    /// One line for a person. Its wording may change.
    pub message: String,
    /// When the condition became true, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
}

impl StatusCondition {
    pub fn new(kind: ConditionType, message: &str) -> Self {
        // Masking comes first, because a secret that has been cut is no longer recognised.
        Self { kind, message: one_line(&mask(message), MAX_MESSAGE_CHARS), since: None }
    }

    fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    fn stale(stale: &Stale) -> Self {
        Self::new(ConditionType::Stale, &stale.reason).since(stale.since)
    }
}

pub fn has(conditions: &[StatusCondition], kind: ConditionType) -> bool {
    conditions.iter().any(|condition| condition.kind == kind)
}

pub fn of_task(status: &TaskStatus) -> Vec<StatusCondition> {
    use ConditionType::{
        Disabled, Drifted, Failing, Held, Orphaned, Rejected, Retaining, RollingOut, Skipping,
        Starting, Waiting,
    };
    let TaskStatus { task, hold, runs, stale, drift, skipped, waiting_for, starting, .. } = status;
    let new = StatusCondition::new;
    let all = [
        status.orphan.as_ref().map(|orphan| new(Orphaned, &orphan.describe())),
        status.departure.map(|Departure { since, destroy_at }| {
            let end = destroy_at
                .map_or("`tfsync task delete -destroy` destroys it".to_owned(), |time| {
                    format!("it is destroyed from {time:.0}")
                });
            new(Orphaned, &format!("orphaned, since its services are gone; {end}")).since(since)
        }),
        (!task.enabled && status.orphan.is_none()).then(|| new(Disabled, "the task is disabled")),
        hold.as_ref().map(|hold| new(Held, &hold.reason).since(hold.since)),
        runs.first().and_then(|run| match run.outcome {
            Outcome::Failed { .. } => Some(new(Failing, &run.error()?)),
            Outcome::Rejected { .. } => Some(new(Rejected, &run.error()?).since(run.end_time)),
            _ => None,
        }),
        status.refusals.first().map(|why| new(Failing, why)),
        status.retention.as_ref().map(|it| new(Retaining, &it.describe()).since(it.since)),
        stale.as_ref().map(StatusCondition::stale),
        status.frozen.as_ref().map(|it| {
            let obstacle = it
                .obstacle
                .as_ref()
                .map(|why| format!("removals wait, since {why}; "))
                .unwrap_or_default();
            new(ConditionType::Frozen, &format!("{obstacle}{}", it.freeze.describe()))
                .since(it.freeze.since)
        }),
        drift
            .as_ref()
            .map(|it| new(Drifted, &format!("drifted {}", it.plan.changes)).since(it.since)),
        (!skipped.is_empty()).then(|| new(Skipping, &format!("{} skipped", skipped.len()))),
        (status.rollout == Some(RolloutLag::Waiting))
            .then(|| new(RollingOut, "a change of its parent has not come to it yet")),
        (!waiting_for.is_empty()).then(|| {
            let names = Vec::from_iter(waiting_for.iter().map(|name| name.as_str()));
            new(Waiting, &format!("waiting for {}", names.join(", ")))
        }),
        status
            .waits_for_last_owner
            .then(|| new(Waiting, "its last owner may still be applying it")),
        starting.then(|| new(Starting, "its first run has not ended")),
    ];
    all.into_iter().flatten().collect()
}

pub fn of_set(set: &SetStatus) -> Vec<StatusCondition> {
    use ConditionType::{Failing, Held, Unconfigured};
    let new = StatusCondition::new;
    let all = [
        (!set.configured).then(|| new(Unconfigured, "no longer in the configuration")),
        set.hold.as_ref().map(|hold| new(Held, &hold.reason)),
        set.error
            .clone()
            .or((set.failed > 0).then(|| format!("{} failed", count(set.failed, "machine"))))
            .map(|it| new(Failing, &it)),
        set.stale.as_ref().map(StatusCondition::stale),
        set.frozen
            .as_ref()
            .map(|it| new(ConditionType::Frozen, &it.freeze.describe()).since(it.freeze.since)),
    ];
    all.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_message_is_one_bounded_line() {
        let message = |text: &str| StatusCondition::new(ConditionType::Failing, text).message;
        assert_eq!(message("Error:\n\n  no route\n"), "Error: no route");
        let longest = "é".repeat(MAX_MESSAGE_CHARS);
        assert_eq!(message(&longest), longest);
        assert_eq!(message(&format!("{longest}é")), format!("{longest}…"));
    }

    #[test]
    fn a_set_has_only_the_conditions_that_are_true_the_most_pressing_first() {
        let set = json!({ "name": "s", "configured": true, "alive": 1 });
        let mut set: SetStatus = from_value(set).unwrap();
        assert_eq!(of_set(&set), []);

        set.stale = Some(Stale { since: Timestamp::UNIX_EPOCH, reason: "no leader".into() });
        (set.configured, set.error) = (false, Some("a hook refused".into()));
        let expected = json!([
            { "type": "unconfigured", "message": "no longer in the configuration" },
            { "type": "failing", "message": "a hook refused" },
            { "type": "stale", "message": "no leader", "since": "1970-01-01T00:00:00Z" },
        ]);
        assert_eq!(json!(of_set(&set)), expected);
    }
}
