//! Tasks that are gone from the configuration and have left resources behind. Such a task is listed
//! until somebody deletes it, and the store has enough of its definition to destroy it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::RegisteredTask;
use crate::config::TaskRules;
use crate::driver::local_path;
use crate::engine::recipe;
use crate::render::TASK_VALUES;
use crate::sensitive::MASK;
use crate::store::{Store, StoreError};
use crate::task::{
    AppliedDefinition, ExpectedState, ModuleIdentity, Revisions, Signature, Task, TaskName,
};
use crate::words;

#[derive(Clone)]
pub struct Orphan {
    /// As it is listed: disabled, and without its variables and its queries.
    pub task: Arc<Task>,
    pub definition: AppliedDefinition,
    /// `None` if its first apply was cut short.
    pub state: Option<ExpectedState>,
    /// Whether another task goes on with its state, so that it is no longer listed.
    pub has_successor: bool,
}

impl Orphan {
    pub fn of(task: Task, definition: AppliedDefinition, state: Option<ExpectedState>) -> Self {
        Self { task: Arc::new(task), definition, state, has_successor: false }
    }

    pub fn applied_at(&self) -> Option<Timestamp> {
        self.state.as_ref().map(|state| state.time)
    }

    pub fn resource_count(&self) -> Option<usize> {
        self.state.as_ref()?.resource_count()
    }

    /// One line for a person.
    pub fn describe(&self) -> String {
        let left =
            self.resource_count().map_or("resources".to_owned(), |it| words::count(it, "resource"));
        format!(
            "orphaned with {left}; `tfsync task delete` forgets it, and with -destroy destroys them"
        )
    }

    /// The task that destroys it. The store has no variables and no secrets, so those are read
    /// from the root module that last ran, or else from the task's variable files.
    pub fn task_to_destroy(&self, rules: &TaskRules) -> Result<Task, String> {
        let (name, AppliedDefinition { recipe, configured_providers, .. }) =
            (&self.task.name, &self.definition);
        let cannot = |why: String| {
            format!(
                "task '{name}' cannot be destroyed: {why}. Put the task back and destroy it then, or delete it without destroying"
            )
        };
        let configured = configured_providers.as_ref();
        let configured = configured.ok_or_else(|| {
            cannot("an earlier release ran it, and did not record its settings".into())
        })?;
        let (mut recipe, last_values) = (recipe.clone(), self.task.working_dir.join(TASK_VALUES));
        if last_values.exists() {
            recipe["variable_files"] = json!([last_values.to_string_lossy()]);
        }
        if recipe["inputs"].to_string().contains(MASK) {
            return Err(cannot("a secret in its `inputs` was not recorded".into()));
        }
        let mut task = rules.decode_orphan(name, &recipe).map_err(cannot)?;
        task.take_state_of(self.task.state_name());
        task.generated.clone_from(&self.definition.signature.generated);
        if let Some(dir) = local_path(&task).filter(|dir| !dir.is_dir()) {
            return Err(cannot(format!("its module {} is gone", dir.display())));
        }
        // Without its settings a provider could look in the wrong place, and find all gone.
        let bare =
            task.providers.iter().find(|it| configured.contains(&it.id) && !it.is_configured());
        if let Some(provider) = bare {
            return Err(cannot(format!(
                "the `terraform_provider` block of `{}` is gone",
                provider.id
            )));
        }
        let dir = task.working_dir.clone();
        match recipe::restore(&mut task, self.task.state_name(), &dir, None) {
            true => Ok(task),
            false => Err(cannot("the credential in its module's source is no longer known".into())),
        }
    }
}

/// The removed task whose state this one has, as after a rename.
pub fn predecessor<'a>(task: &Task, orphans: &'a [Orphan]) -> Option<&'a TaskName> {
    orphans.iter().find(|it| it.task.state_name() == task.state_name()).map(|it| &it.task.name)
}

/// The orphans that the store has beside `tasks`, in the order of their names.
pub(super) async fn find(
    tasks: &[RegisteredTask],
    mut definitions: BTreeMap<String, AppliedDefinition>,
    rules: &TaskRules,
    store: &Store,
) -> Result<Vec<Orphan>, StoreError> {
    let mut names = store.current_tasks().await?;
    names.extend(definitions.keys().cloned());
    for RegisteredTask { task, .. } in tasks {
        names.remove(task.name.as_str());
    }
    let states = BTreeSet::from_iter(tasks.iter().map(|it| it.task.state_name()));
    let mut orphans = Vec::new();
    for name in names.iter().filter_map(|name| name.parse::<TaskName>().ok()) {
        let revisions = store.revisions(&name).await?;
        let definition =
            definitions.remove(name.as_str()).unwrap_or_else(|| unrecorded(&name, &revisions));
        let has_successor = states.contains(&definition.state_name);
        if (has_successor || revisions.may_have_resources())
            && let Some(task) = listed(&name, &definition, rules)
        {
            orphans.push(Orphan {
                has_successor,
                ..Orphan::of(task, definition, revisions.expected_state())
            });
        }
    }
    Ok(orphans)
}

/// Its other keys may refer to what has left the configuration with it.
fn listed(name: &TaskName, definition: &AppliedDefinition, rules: &TaskRules) -> Option<Task> {
    let kept = ["module", "version", "root", "workspace", "working_dir"].into_iter();
    let recipe = kept.filter_map(|key| Some((key, definition.recipe.get(key)?.clone())));
    let mut task = rules.decode_orphan(name, &Value::from_iter(recipe)).ok()?;
    task.take_state_of(&definition.state_name);
    Some(Task { generated: definition.signature.generated.clone(), ..task })
}

/// The little that format 1 recorded of a task's definition.
fn unrecorded(name: &TaskName, revisions: &Revisions) -> AppliedDefinition {
    let content = revisions.newest().map(|revision| revision.content.clone()).unwrap_or_default();
    let module = ModuleIdentity {
        source: content.module,
        version: content.version,
        ..ModuleIdentity::default()
    };
    AppliedDefinition {
        recipe: json!({ "module": module.source }),
        signature: Signature { module, ..Signature::default() },
        state_name: name.clone(),
        moved_from: None,
        feeds: Vec::new(),
        configured_providers: None,
        is_orphaned: true,
    }
}
