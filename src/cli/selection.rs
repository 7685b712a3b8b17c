//! The tasks that a command goes through once. A parent stands for its children.

use std::sync::Arc;

use super::exit::{Code, ExitError, OrExit};
use crate::catalog::Catalogs;
use crate::config::Loaded;
use crate::engine::batch::{Attempt, failed};
use crate::engine::registry::{self, Orphan, RegisteredTask, Registry};
use crate::engine::{Engine, offline};
use crate::store::Store;
use crate::task::Task;

pub struct Selection {
    pub tasks: Vec<Arc<Task>>,
    pub disabled: Vec<Arc<Task>>,
    pub unfit: UnfitParents,
    pub orphans: Vec<Orphan>,
}

/// The parents that lack a child, each with the reason.
#[derive(Default)]
pub struct UnfitParents(Vec<(Arc<Task>, String)>);

impl Selection {
    /// The tasks of these `names`, or all. With an `engine`, a parent also gets the children that only
    /// their states tell of.
    pub async fn of(
        names: &[String],
        mut registry: Registry,
        loaded: &Loaded,
        store: &Store,
        catalogs: &Catalogs,
        engine: Option<&Engine>,
    ) -> Result<Self, ExitError> {
        let may_be_meant = |task: &&Task| {
            names.is_empty() || names.iter().any(|name| name.starts_with(task.name.as_str()))
        };
        let tasks = registry.tasks.iter().map(|it| &*it.task).filter(may_be_meant);
        let (mut offers, mut errors) = offline::offers(catalogs, &loaded.config, tasks).await;
        for RegisteredTask { task, .. } in &registry.tasks {
            if let Some((offered, Engine { runner, stop, .. })) =
                offers.get_mut(&task.name).zip(engine)
            {
                offered.add(&runner.survey_parent(task, &offered.keys, &stop.drain).await);
            }
        }
        if !offers.is_empty() {
            let loading = registry::load(&loaded.config.tasks, &loaded.rules, store, &offers);
            registry = loading.await.or_exit(Code::Failed)?;
        }

        let known = || registry.tasks.iter().map(|it| it.task.name.as_str());
        if let Some(name) = names.iter().find(|name| known().all(|known| known != *name)) {
            let nearest = crate::words::nearest(name, known());
            let hint = nearest.map(|near| format!("; the nearest is '{near}'")).unwrap_or_default();
            return Err(
                Code::BadConfiguration.because(format!("task '{name}' does not exist{hint}"))
            );
        }
        let is_named = |it: &RegisteredTask| {
            let own = [it.task.name.as_str(), it.task.written_name().as_str()];
            names.is_empty() || names.iter().any(|name| own.contains(&&**name))
        };
        let (tasks, disabled, unfit) = Default::default();
        let mut selection = Self { tasks, disabled, unfit, orphans: registry.orphans };
        for RegisteredTask { task, generation, written_enabled, .. } in
            registry.tasks.into_iter().filter(is_named)
        {
            match (task.enabled, &task.for_each) {
                // Its parent is listed for it.
                (false, _)
                    if task.generated.is_some()
                        && !written_enabled
                        && !names.iter().any(|it| it == task.name.as_str()) => {}
                (false, _) => selection.disabled.push(task),
                (true, None) => selection.tasks.push(task),
                (true, Some(_)) => {
                    let unanswered = errors.remove(&task.name).map(|error| error.to_string());
                    let reasons = Vec::from_iter(unanswered.into_iter().chain(generation.refusals));
                    selection
                        .unfit
                        .0
                        .extend((!reasons.is_empty()).then(|| (task, reasons.join("\n"))));
                }
            }
        }
        Ok(selection)
    }
}

impl UnfitParents {
    /// Each counts as a task that has failed.
    pub fn add_to<T>(self, tasks: &mut Vec<Arc<Task>>, results: &mut Vec<Attempt<T>>) {
        for (task, why) in self.0 {
            results.push(Err(failed(&task.name, &why)));
            tasks.push(task);
        }
    }
}
