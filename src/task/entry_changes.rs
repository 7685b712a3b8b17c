//! What came, went and changed between two runs' inputs: with addresses, reasons, and old and new values.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{InputDiff, Inputs, Instance, Variable};
use crate::sensitive::redact;
use crate::words::one_line;

const MAX_VALUE_CHARS: usize = 200;
const MAX_FIELDS: usize = 20;
pub const DEREGISTERED: &str = "it was deregistered, or no longer matches the task's query";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Removed,
    Changed,
}

/// By what people know an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct InstanceIdentity {
    pub service: String,
    pub id: String,
    pub node: String,
    pub address: String,
    pub port: i64,
}

/// One entry of a module's variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EntryChange {
    pub variable: String,
    pub key: String,
    pub change: ChangeKind,
    /// It is there for an instance whose value is on record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceIdentity>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<ValueChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ValueChange {
    /// Such as `port`, `meta.version`, or `value` for a key of `consul_kv`.
    pub field: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

/// How a run's inputs differ from those of the last successful apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunChanges {
    pub inputs: InputDiff,
    pub entries: Vec<EntryChange>,
}

/// What one apply did to a task's instances. A task's journal has these, newest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    pub time: Timestamp,
    pub run: Uuid,
    pub changes: Vec<EntryChange>,
}

impl std::fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl From<&Instance> for InstanceIdentity {
    fn from(Instance { name, id, node, address, port, .. }: &Instance) -> Self {
        Self {
            service: name.clone(),
            id: id.clone(),
            node: node.clone(),
            address: address.clone(),
            port: *port,
        }
    }
}

impl RunChanges {
    /// `inputs` has the keys that differ between `before` and `now`. `mask` hides known secrets.
    pub fn of(
        inputs: InputDiff,
        before: &Inputs,
        now: &Inputs,
        mask: impl Fn(&str) -> String,
    ) -> Self {
        let (was_out, is_out) = (before.exclusions(), now.exclusions());
        let mut entries = Vec::new();
        for (variable, diff) in &inputs.0 {
            let kinds = [
                (ChangeKind::Removed, &diff.removed),
                (ChangeKind::Changed, &diff.changed),
                (ChangeKind::Added, &diff.added),
            ];
            for (change, key) in kinds
                .into_iter()
                .flat_map(|(kind, keys)| keys.keys.iter().map(move |key| (kind, key)))
            {
                let is_instance = variable == Variable::Services.name();
                let [old, new] = [before, now].map(|it| it.instance(key).filter(|_| is_instance));
                let values = match change {
                    ChangeKind::Changed => {
                        value_changes(before.value(variable, key), now.value(variable, key), &mask)
                    }
                    _ => Vec::new(),
                };
                let reason = match change {
                    _ if !is_instance => String::new(),
                    ChangeKind::Removed => is_out
                        .get(key)
                        .map_or(DEREGISTERED.to_owned(), |it| mask(&it.reason.to_string())),
                    ChangeKind::Added if was_out.contains_key(key) => {
                        "it is no longer left out".to_owned()
                    }
                    ChangeKind::Added => "the catalog offers it".to_owned(),
                    ChangeKind::Changed => describe(&values),
                };
                let instance = new.or(old).map(Into::into);
                entries.push(EntryChange {
                    variable: variable.clone(),
                    key: key.clone(),
                    change,
                    instance,
                    reason,
                    values,
                });
            }
        }
        Self { inputs, entries }
    }

    /// With no more than this many keys in each list. Their counts stay right.
    pub fn shortened(&self, keys: usize, entries: usize) -> Self {
        let mut inputs = self.inputs.clone();
        inputs.truncate(keys);
        Self { inputs, entries: self.entries.iter().take(entries).cloned().collect() }
    }
}

/// "its port changed from 80 to 81"
pub(super) fn describe(values: &[ValueChange]) -> String {
    let text = |value: &Option<String>| value.clone().unwrap_or_else(|| "nothing".to_owned());
    let each =
        Vec::from_iter(values.iter().map(|it| {
            format!("its {} changed from {} to {}", it.field, text(&it.old), text(&it.new))
        }));
    if each.is_empty() { "its attributes changed".to_owned() } else { each.join("; ") }
}

/// Nothing, if either value is not on record.
pub(super) fn value_changes(
    old: Option<Value>,
    new: Option<Value>,
    mask: &impl Fn(&str) -> String,
) -> Vec<ValueChange> {
    let Some((old, new)) = old.zip(new) else { return Vec::new() };
    let (old, new) = (fields(old), fields(new));
    let shown = |name: &str, value: Option<&Value>| {
        let value = redact(name, value?);
        Some(one_line(
            &mask(&value.as_str().map_or_else(|| value.to_string(), Into::into)),
            MAX_VALUE_CHARS,
        ))
    };
    let differing = BTreeSet::from_iter(old.keys().chain(new.keys()))
        .into_iter()
        .filter(|it| old.get(*it) != new.get(*it));
    let change = |name: &String| ValueChange {
        field: name.clone(),
        old: shown(name, old.get(name)),
        new: shown(name, new.get(name)),
    };
    differing.take(MAX_FIELDS).map(change).collect()
}

/// An entry's attributes, with each key of a map as one of its own.
fn fields(entry: Value) -> serde_json::Map<String, Value> {
    let Value::Object(attributes) = entry else {
        return [("value".to_owned(), entry)].into_iter().collect();
    };
    let flat = attributes.into_iter().flat_map(|(name, value)| match value {
        Value::Object(map) => {
            map.into_iter().map(|(key, it)| (format!("{name}.{key}"), it)).collect()
        }
        value => vec![(name, value)],
    });
    flat.collect()
}

impl Inputs {
    /// The instance that has this key in `var.services`, or that only triggers the task.
    pub(super) fn instance(&self, key: &str) -> Option<&Instance> {
        self.answers.iter().rev().find_map(|it| {
            Some(&**it.snapshot.data().instances()?.get(key.strip_suffix(&it.key_suffix)?)?)
        })
    }

    /// `None` for a value that the module is not given, since that may be a secret which no plan shows.
    fn value(&self, variable: &str, key: &str) -> Option<Value> {
        use super::Data::{CatalogServices, Kv, Nodes, Occupied, Services};
        self.passed().filter(|it| it.variable.name() == variable).find_map(|answer| {
            let own = key.strip_suffix(&answer.key_suffix)?;
            Some(match answer.snapshot.data() {
                Services(all) => json!(all.get(own)?),
                Nodes(all) => json!(all.get(own)?),
                CatalogServices(all) => json!({ "tags": all.get(own)? }),
                Kv(all) => Some(String::from_utf8_lossy(all.get(own)?).into())
                    .filter(|it| redact(own, it) == *it)?,
                Occupied(_) => return None,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_values_are_given_field_by_field_but_for_secrets() {
        let entry = |port: u16, password: &str| {
            Some(
                json!({ "id": "a", "port": port, "meta": { "zone": "a", "db_password": password } }),
            )
        };
        let changes =
            value_changes(entry(80, "first-secret"), entry(81, "second-secret"), &str::to_owned);
        assert_eq!(
            describe(&changes),
            "its meta.db_password changed from (sensitive) to (sensitive); its port changed from 80 to 81"
        );
    }
}
