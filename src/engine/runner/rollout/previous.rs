//! The edition that a task last applied, for as long as a rollout or a freeze keeps it from a newer one.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use crate::driver::{LocalSource, in_copy, local_module_digest, module_digest};
use crate::engine::runner::{RunError, RunRequest, Runner};
use crate::files::blocking;
use crate::sensitive::MASK;
use crate::store::TaskRecord;
use crate::task::spec::SpecBlock;
use crate::task::{AppliedDefinition, ModuleIdentity, PinnedModule, Task, TaskSpec};

/// In the working directory. No task's directory can have this name.
const COPIES: &str = ".editions";

impl Runner {
    pub(in crate::engine::runner) async fn with_previous_edition(
        &self,
        request: &RunRequest,
        record: &TaskRecord,
    ) -> Result<RunRequest, RunError> {
        let applied = record.definition.clone().ok_or(RunError::NoPreviousEdition)?;
        let task = with_previous_settings(request, &applied).ok_or(RunError::NoPreviousEdition)?;
        let (ModuleIdentity { contents, commit, .. }, config) =
            (applied.signature.module, self.config.clone());
        let copy = contents.as_ref().map(|it| in_copy(&self.copies_of(&task).join(it)));
        let pin = move || {
            let pinned = |dir| Task {
                pinned_module: Some(PinnedModule { dir, commit: commit.clone() }),
                ..task.clone()
            };
            let is_as_it_was = |task: &Task| {
                local_module_digest(task, &config).map(ModuleIdentity::shorten) == contents
            };
            [None, copy].map(pinned).into_iter().find(is_as_it_was)
        };
        let task = Arc::new(blocking(pin).await.ok_or(RunError::NoPreviousEdition)?);
        request.notes.lock().earlier_task = Some(task.clone());
        Ok(RunRequest { task, ..request.clone() })
    }

    /// Copies a local module that a task has applied, and removes the copies that none needs any more.
    pub(in crate::engine::runner) async fn keep_module(
        &self,
        task: &Task,
        local: Option<Arc<LocalSource>>,
    ) {
        let (Some(local), dir) = (local, self.copies_of(task)) else { return };
        let contents = ModuleIdentity::shorten(module_digest(&local.files));
        if dir.join(&contents).exists() {
            return;
        }
        let _one_at_a_time = self.trials.0.lock().await;
        let Ok(definitions) = self.store.definitions().await else { return };
        let mut in_use = BTreeSet::from_iter(
            definitions.into_values().filter_map(|it| it.signature.module.contents),
        );
        let copied = blocking(move || {
            let copy = dir.join(&contents);
            in_use.insert(contents);
            let entries = dir.read_dir().into_iter().flatten().flatten();
            let unused =
                entries.filter(|it| it.file_name().to_str().is_none_or(|it| !in_use.contains(it)));
            unused.for_each(|it| _ = std::fs::remove_dir_all(it.path()));
            if copy.exists() { Ok(()) } else { local.copy_to(&copy) }
        });
        if let Err(error) = copied.await {
            tracing::warn!(task_name = %task.name, %error, "cannot keep a copy of the module");
        }
    }

    fn copies_of(&self, task: &Task) -> PathBuf {
        self.config.working_dir.join(COPIES).join(task.written_name().as_str())
    }
}

/// The task with the source and the settings of its last apply. A daemon remembers them, and the
/// store has those that are no secret and no variable.
fn with_previous_settings(request: &RunRequest, applied: &AppliedDefinition) -> Option<Task> {
    let with_settings_of = |old: &Task, spec: TaskSpec| {
        let mut task = Task::clone(&request.task);
        (task.variables, task.providers) = (old.variables.clone(), old.providers.clone());
        task.spec.variables.clone_from(&old.spec.variables);
        task.spec.sensitive_variables.clone_from(&old.sensitive_variables);
        (task.spec.module, task.spec.version) = (spec.module, spec.version);
        (task.spec.arguments, task.spec.expressions) = (spec.arguments, spec.expressions);
        Task { generated: applied.signature.generated.clone(), ..task }
    };
    let remembered = [&request.task]
        .into_iter()
        .chain(&request.applied_task)
        .map(|it| with_settings_of(it, it.spec.clone()));
    let recipe = applied.recipe.as_object().filter(|_| !applied.recipe.to_string().contains(MASK));
    let stored =
        recipe.into_iter().map(|it| with_settings_of(&request.task, TaskSpec::from_values(it)));
    remembered.chain(stored).find(|task| applied.signature.has_settings_of(task))
}
