//! What a saved plan would do, read from the plan itself. An exit code cannot be trusted with that:
//! wrappers such as that of GitHub's setup-terraform report "changes" as "none".

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{Error as _, IgnoredAny};
use serde_json::Value;

use crate::task::{Changes, Footprint, Signature};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct PlanSummary {
    pub changes: Changes,
    /// Also true where it only moves, imports or forgets a resource, or changes an output.
    pub changes_present: bool,
    /// How many resources the state has.
    pub resources: usize,
    /// How many it deletes without replacing them.
    pub deleted: usize,
    /// How many of those the module no longer declares.
    pub undeclared: usize,
    /// The resources that there are afterwards.
    pub addresses: Vec<String>,
    pub footprint: Footprint,
}

#[derive(Deserialize)]
struct PlanJson {
    format_version: String,
    #[serde(default)]
    terraform_version: String,
    /// What tells a plan from a state, which has a `format_version` too.
    #[serde(rename = "planned_values")]
    _planned_values: IgnoredAny,
    #[serde(default)]
    errored: bool,
    #[serde(default)]
    resource_changes: Vec<PlannedResource>,
    #[serde(default)]
    output_changes: BTreeMap<String, PlannedChange>,
    #[serde(default)]
    action_invocations: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct PlannedResource {
    #[serde(default)]
    address: String,
    mode: String,
    previous_address: Option<IgnoredAny>,
    action_reason: Option<String>,
    change: PlannedChange,
}

#[derive(Deserialize)]
#[serde(from = "WrittenChange")]
struct PlannedChange {
    /// The planned actions, without those that do nothing.
    actions: Vec<String>,
}

#[derive(Deserialize)]
struct WrittenChange {
    actions: Vec<String>,
    importing: Option<IgnoredAny>,
    #[serde(flatten)]
    values: BTreeMap<String, Value>,
}

impl From<WrittenChange> for PlannedChange {
    fn from(WrittenChange { mut actions, importing, values }: WrittenChange) -> Self {
        let is_same = |before: &str, after: &str| values.get(before) == values.get(after);
        // Terraform only notes a new sensitive mark in the state, and calls no provider for it.
        let only_marks = actions == ["update"]
            && is_same("before", "after")
            && !is_same("before_sensitive", "after_sensitive")
            && !values.get("after_unknown").is_some_and(has_true);
        actions.retain(|action| action != "no-op" && !only_marks);
        actions.extend(importing.map(|_| "import".to_owned()));
        Self { actions }
    }
}

fn has_true(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_true),
        Value::Object(entries) => entries.values().any(has_true),
        _ => *value == true,
    }
}

/// Summarises the output of `show -json`. Anything but a whole plan in a known format is an error.
pub fn summary(json: &[u8]) -> serde_json::Result<PlanSummary> {
    let plan: PlanJson = serde_json::from_slice(json)?;
    if !matches!(plan.format_version.split('.').next(), Some("0" | "1")) {
        let version = plan.format_version;
        return Err(serde_json::Error::custom(format!(
            "the plan has format {version}, which takes a newer tfsync"
        )));
    }
    if plan.errored {
        return Err(serde_json::Error::custom("the plan is incomplete, since planning failed"));
    }
    let mut changes = Changes::default();
    let acts = |change: &PlannedChange| !change.actions.is_empty();
    let managed = plan.resource_changes.iter().filter(|resource| resource.mode == "managed");
    let resources = managed.clone().filter(|it| it.change.actions != ["create"]).count();
    let deleted = managed.clone().filter(|it| it.change.actions == ["delete"]);
    let written = managed.clone().filter(|it| it.change.actions != ["delete"] && acts(&it.change));
    let footprint =
        Footprint::new(written.map(|it| &*it.address), deleted.clone().map(|it| &*it.address));
    let is_undeclared = |it: &&PlannedResource| {
        it.action_reason.as_deref() == Some("delete_because_no_resource_config")
    };
    let (undeclared, deleted) = (deleted.clone().filter(is_undeclared).count(), deleted.count());
    let staying = managed
        .clone()
        .filter(|it| it.change.actions != ["delete"] && it.change.actions != ["forget"]);
    let addresses = staying.map(|it| it.address.clone()).collect();
    for action in managed.flat_map(|resource| &resource.change.actions) {
        match action.as_str() {
            "create" => changes.add += 1,
            "update" => changes.change += 1,
            "import" | "forget" => {}
            // An action that tfsync does not know counts as a destroy, so that no guard passes it.
            _ => changes.destroy += 1,
        }
    }
    // Terraform 0.13 plans to create every output anew, and does not count that itself.
    let plans_outputs = !plan.terraform_version.starts_with("0.13.");
    let changes_present = !plan.action_invocations.is_empty()
        || plans_outputs
            && plan.output_changes.iter().any(|(name, it)| name != Signature::OUTPUT && acts(it))
        || plan.resource_changes.iter().any(|it| acts(&it.change) || it.previous_address.is_some());
    Ok(PlanSummary {
        changes,
        changes_present,
        resources,
        deleted,
        undeclared,
        addresses,
        footprint,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(mut plan: Value) -> Result<(bool, String), String> {
        plan["planned_values"] = json!({});
        plan.as_object_mut().unwrap().entry("format_version").or_insert(json!("1.2"));
        let summary = summary(plan.to_string().as_bytes()).map_err(|error| error.to_string())?;
        Ok((summary.changes_present, summary.changes.to_string()))
    }

    #[test]
    fn whatever_an_apply_would_do_is_a_change() {
        let one = |change: Value| json!({ "resource_changes": [{ "mode": "managed", "change": change }] });
        let marked = |after: u8, unknown: Value| {
            one(json!({
                "actions": ["update"], "before": { "a": 1 }, "after": { "a": after },
                "after_unknown": unknown, "before_sensitive": {}, "after_sensitive": { "a": true },
            }))
        };
        let output = json!({ "o": { "actions": ["create"] } });
        let moved = json!({ "mode": "managed", "previous_address": "a.b", "change": { "actions": ["no-op"] } });
        for (plan, present, counts) in [
            (json!({}), false, "+0 ~0 -0"),
            (one(json!({ "actions": ["no-op"] })), false, "+0 ~0 -0"),
            (marked(1, json!({ "b": [false] })), false, "+0 ~0 -0"),
            (marked(1, json!({ "b": [true] })), true, "+0 ~1 -0"),
            (marked(2, json!({})), true, "+0 ~1 -0"),
            (one(json!({ "actions": ["update"], "before": 1, "after": 1 })), true, "+0 ~1 -0"),
            (one(json!({ "actions": ["delete", "create"] })), true, "+1 ~0 -1"),
            (one(json!({ "actions": ["vaporise"] })), true, "+0 ~0 -1"),
            (one(json!({ "actions": ["forget"] })), true, "+0 ~0 -0"),
            (one(json!({ "actions": ["no-op"], "importing": { "id": "i" } })), true, "+0 ~0 -0"),
            (json!({ "resource_changes": [moved] }), true, "+0 ~0 -0"),
            (json!({ "output_changes": output }), true, "+0 ~0 -0"),
            (json!({ "terraform_version": "0.13.7", "output_changes": output }), false, "+0 ~0 -0"),
            (json!({ "output_changes": { Signature::OUTPUT: output["o"] } }), false, "+0 ~0 -0"),
            (json!({ "action_invocations": [{}] }), true, "+0 ~0 -0"),
        ] {
            assert_eq!(read(plan.clone()), Ok((present, counts.to_owned())), "{plan}");
        }
    }

    #[test]
    fn what_is_not_a_whole_plan_is_not_an_empty_one() {
        assert!(read(json!({ "errored": true })).unwrap_err().contains("incomplete"));
        assert!(read(json!({ "format_version": "2.0" })).unwrap_err().contains("newer tfsync"));
        for other in ["", "{}", r#"{"format_version": "1.0", "values": {}}"#] {
            assert!(summary(other.as_bytes()).is_err(), "{other}");
        }
    }
}
