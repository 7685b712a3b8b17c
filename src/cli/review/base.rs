//! `inspect -base`: what a change does to the tasks themselves, which no plan shows. It compares
//! two configurations, and so needs no store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::{self, ConfigError};
use crate::engine::registry::Orphan;
use crate::task::{AppliedDefinition, Approval, Guard, Signature, Task, TaskName};

#[derive(Default)]
pub struct BaseComparison {
    /// The tasks that only the base has, as the orphans that they would become.
    pub removed: Vec<Orphan>,
    /// For the tasks that stay, what a reviewer must not miss.
    pub warnings: BTreeMap<TaskName, Vec<String>>,
}

/// `dir` is a checkout that has the configuration at the same `paths`, or else is itself a
/// directory of configuration files.
pub fn load(dir: &Path, paths: &[PathBuf]) -> Result<Vec<Task>, ConfigError> {
    let is_checkout = paths.iter().all(|path| path.is_relative() && dir.join(path).exists());
    let loaded =
        if is_checkout { config::load_in(dir, paths) } else { config::load(&[dir.to_owned()]) };
    Ok(loaded?.config.tasks)
}

pub fn compare(base: Vec<Task>, tasks: &[Task]) -> BaseComparison {
    let by_name = tasks
        .iter()
        .flat_map(|task| task.moved_from.iter().chain([&task.name]).map(move |name| (name, task)));
    let (by_name, mut comparison) = (BTreeMap::from_iter(by_name), BaseComparison::default());
    for old in base {
        let Some(task) = by_name.get(&old.name) else {
            let definition = AppliedDefinition::of(&old, &Signature::of(&old, None, false));
            comparison.removed.push(Orphan::of(old, definition, None));
            continue;
        };
        let mut warnings = lost_guards(old.guard, task.guard);
        if old.enabled && !task.enabled {
            warnings.push("it is newly disabled, and will no longer follow its catalog".to_owned());
        }
        if old.state_name() != task.state_name() {
            warnings.push(format!(
                "it no longer names the state of '{}'; a daemon remembers that state, but a fresh \
                 directory would build everything again",
                old.state_name()
            ));
        }
        if !warnings.is_empty() {
            comparison.warnings.insert(task.name.clone(), warnings);
        }
    }
    comparison
}

fn lost_guards(old: Guard, new: Guard) -> Vec<String> {
    let strictness = |approval| match approval {
        Approval::Never => None,
        Approval::Destroy => Some(1),
        Approval::Always => Some(2),
    };
    let lower_is_stricter = |limit: Option<usize>| limit.map(|it| usize::MAX - it);
    let guards = [
        ("min_instances", old.min_instances, new.min_instances),
        (
            "max_shrink_percent",
            lower_is_stricter(old.max_shrink_percent),
            lower_is_stricter(new.max_shrink_percent),
        ),
        ("max_destroy", lower_is_stricter(old.max_destroy), lower_is_stricter(new.max_destroy)),
        ("approval", strictness(old.approval), strictness(new.approval)),
    ];
    let weaker = guards.into_iter().filter(|(_, old, new)| new < old);
    let describe = |(key, _, new): (_, _, Option<_>)| match new {
        None => format!("it has lost its guard `{key}`"),
        Some(_) => format!("its guard `{key}` is weaker"),
    };
    weaker.map(describe).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config::test_task;

    fn warnings(old: Value, new: Value) -> Vec<String> {
        let BaseComparison { removed, warnings } =
            compare(vec![test_task("", old)], &[test_task("", new)]);
        assert!(removed.is_empty());
        warnings.into_values().flatten().collect()
    }

    #[test]
    fn a_guard_that_is_gone_or_weaker_is_reported_and_a_stricter_one_is_not() {
        let guard = |guard: Value| json!({ "guard": guard });
        let strict = guard(json!({ "min_instances": 2, "max_destroy": 1, "approval": "always" }));
        let loose = guard(json!({ "max_destroy": 5, "approval": "destroy" }));
        assert_eq!(
            warnings(strict.clone(), loose.clone()),
            [
                "it has lost its guard `min_instances`",
                "its guard `max_destroy` is weaker",
                "its guard `approval` is weaker"
            ]
        );
        assert!(warnings(loose, strict).is_empty());
    }

    #[test]
    fn a_task_that_moved_is_not_removed_but_one_that_drops_moved_from_is_warned_of() {
        let moved = json!({ "name": "u", "moved_from": "t" });
        assert!(warnings(json!({}), moved.clone()).is_empty());
        assert!(warnings(moved, json!({ "name": "u" }))[0].contains("the state of 't'"));
    }
}
