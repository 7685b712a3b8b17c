//! The tasks that `for_each` makes of one task: its *children*. The *parent* itself never runs.

use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Digest, Instance, ModuleIdentity, Signature, Task, TaskName, as_slice};

/// How many bytes of a key stay in `each.name`.
const MAX_NAME_BYTES: usize = 80;
/// How many digits of its digest end the name of a key that is not safe as it is.
const DIGITS: usize = 12;

/// What a task's `for_each` says.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ForEach(String);

/// What makes a task a child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generated {
    pub parent: TaskName,
    pub by: ForEach,
    /// The value of `each.key`.
    pub key: String,
    /// The `settings` of the parent's signature, which are the same for all its children.
    pub settings: u32,
}

/// The module that a task last applied, in place of the one that its `module` leads to now.
#[derive(Clone, Debug, PartialEq)]
pub struct PinnedModule {
    /// A copy of a local module.
    pub dir: Option<PathBuf>,
    pub commit: Option<String>,
}

/// How a child has fared with a new edition, where that decides whether its siblings may have it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutMark {
    pub edition: Digest,
    pub step: TrialStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialStep {
    /// It is the first to have the edition, and its run has not ended or is held.
    Trying,
    /// It was the first to apply the edition.
    Proved,
    Failed,
    /// It was the first, and has not applied the edition. But it was in trouble before, so a child
    /// that is not may still try.
    Inconclusive,
}

impl ForEach {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The key of the child that has this instance, if any has.
    pub fn key_of<'a>(&self, instance: &'a Instance) -> Option<&'a str> {
        match self.0.strip_prefix("meta.") {
            Some(key) => {
                let found =
                    instance.meta.iter().find(|(name, value)| *name == key && !value.is_empty());
                found.map(|(_, value)| value)
            }
            None => self.key_of_service(&instance.name, &instance.namespace),
        }
    }

    /// The key of the child that has all of this service; `None` if its instances decide.
    pub fn key_of_service<'a>(&self, name: &'a str, namespace: &'a str) -> Option<&'a str> {
        match &*self.0 {
            "service" => Some(name),
            "namespace" => Some(if namespace.is_empty() { "default" } else { namespace }),
            _ => None,
        }
    }
}

impl FromStr for ForEach {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        match ["service", "namespace"].contains(&text)
            || text.strip_prefix("meta.").is_some_and(|it| !it.is_empty())
        {
            true => Ok(Self(text.to_owned())),
            false => Err("expected \"service\", \"namespace\" or \"meta.KEY\""),
        }
    }
}

impl Generated {
    /// How many children a task can have.
    pub const LIMIT: usize = 5000;
    /// What stands for the child's name in its parent's `arguments`.
    pub const PLACEHOLDER: &str = "${each.name}";

    /// The value of `each.name`. Two keys never have the same: one that looks like a name with a
    /// digest, or like a slice's, gets a digest too.
    pub fn name(&self) -> String {
        let (key, is_safe) =
            (&self.key, |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        let is_digest =
            |end: &str| end.len() == DIGITS && end.bytes().all(|it| it.is_ascii_hexdigit());
        let is_own_name = (1..=MAX_NAME_BYTES).contains(&key.len())
            && key.chars().all(is_safe)
            && !key.starts_with('-')
            && !key.rsplit_once("--").is_some_and(|(_, end)| is_digest(end))
            && as_slice(&format!("-{key}")).is_none();
        if is_own_name {
            return key.clone();
        }
        let safe = key.trim_start_matches('-').chars().map(|c| if is_safe(c) { c } else { '_' });
        let start = String::from_iter(safe.take(MAX_NAME_BYTES));
        format!(
            "{}--{}",
            if start.is_empty() { "_" } else { &start },
            &Digest::of(key).to_string()[..DIGITS]
        )
    }

    /// The digest of the parent's module and settings. A rotated secret makes no new edition.
    pub fn edition(&self, module: &ModuleIdentity) -> Digest {
        Digest::of(&(&self.parent, &self.by, self.settings, module))
    }
}

impl Task {
    pub fn parent(&self) -> Option<&TaskName> {
        Some(&self.generated.as_ref()?.parent)
    }

    /// The name under which a task is written down: its parent's, or else its own.
    pub fn written_name(&self) -> &TaskName {
        self.parent().unwrap_or(&self.name)
    }

    /// A child for each key, if this task has `for_each`.
    pub fn children<'a>(&'a self, keys: impl IntoIterator<Item = &'a String>) -> Vec<Self> {
        let Some(by) = &self.for_each else { return Vec::new() };
        let settings = Signature::of(self, None, true).settings;
        let child = |key: &String| {
            let (parent, by, key) = (self.name.clone(), by.clone(), key.clone());
            self.child(Generated { parent, by, key, settings })
        };
        keys.into_iter().map(child).collect()
    }

    fn child(&self, generated: Generated) -> Self {
        let (mut child, name) = (self.clone(), generated.name());
        child.spec.for_each = None;
        child.spec.name = self.name.with_suffix(&name);
        child.spec.moved_from = self.moved_from.as_ref().map(|it| it.with_suffix(&name));
        child.first_name = self.first_name.as_ref().map(|it| it.with_suffix(&name));
        child.working_dir = self.working_dir.with_file_name(child.state_name().as_str());
        child.spec.working_dir =
            self.spec.working_dir.as_ref().map(|_| child.working_dir.to_string_lossy().into());
        child.spec.arguments.values_mut().for_each(|value| fill_in(value, &name));
        Self { generated: Some(generated), ..child }
    }

    /// Why no other task can take its outputs, if none can.
    pub fn why_no_outputs(&self) -> Option<&'static str> {
        let sliced = self.slice_size.map(|_| "it has `slice_size`, and so outputs in each slice");
        self.for_each.as_ref().map(|_| "it has `for_each`, and so outputs in each child").or(sliced)
    }
}

fn fill_in(value: &mut Value, name: &str) {
    match value {
        Value::String(text) => *text = text.replace(Generated::PLACEHOLDER, name),
        Value::Array(items) => items.iter_mut().for_each(|it| fill_in(it, name)),
        Value::Object(entries) => {
            entries.values_mut().for_each(|it| fill_in(it, name));
            let named =
                |(key, value): (String, _)| (key.replace(Generated::PLACEHOLDER, name), value);
            *entries = std::mem::take(entries).into_iter().map(named).collect();
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::*;
    use crate::config::test_task;

    fn child(key: &str) -> Task {
        let arguments = json!({ "paths": ["/etc/${each.name}.cfg"], "other": "${var.x}" });
        let parent = test_task("", json!({ "for_each": "meta.team", "arguments": arguments }));
        parent.children([&key.to_owned()]).remove(0)
    }

    #[test]
    fn a_safe_key_is_its_own_name_and_only_that_is_filled_in() {
        let child = child("Shop_2-eu");
        assert_eq!(
            (child.name.as_str(), child.working_dir.ends_with("t-Shop_2-eu")),
            ("t-Shop_2-eu", true)
        );
        assert_eq!(
            json!(child.arguments),
            json!({ "paths": ["/etc/Shop_2-eu.cfg"], "other": "${var.x}" })
        );
    }

    #[test]
    fn any_key_has_a_safe_name_of_its_own_that_never_changes() {
        let long = "x".repeat(300);
        let mut keys = Vec::from_iter(
            [
                "a.b",
                "a_b",
                "a/b",
                "../../etc",
                "..",
                "-rf",
                "-",
                "é",
                "a\n\0b",
                "${x}",
                "slice-1",
                "a-slice-2",
            ]
            .map(str::to_owned),
        );
        keys.extend([format!("{long}1"), format!("{long}2")]);
        let name = |key: &String| child(key).generated.unwrap().name();
        keys.extend(Vec::from_iter(keys.iter().map(name).filter(|it| it.contains("--"))));
        for key in &keys {
            let (name, task) = (name(key), child(key));
            assert!(
                name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it)),
                "{name}"
            );
            assert!(!name.starts_with('-') && as_slice(task.name.as_str()).is_none(), "{name}");
            assert_eq!(task.name.as_str().parse::<TaskName>().ok().as_ref(), Some(&task.name));
        }
        assert_eq!(BTreeSet::from_iter(keys.iter().map(name)).len(), keys.len());
        assert_eq!(name(&keys[0]), "a_b--12734df70e88");
    }
}
