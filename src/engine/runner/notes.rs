//! What a run finds out on its way, for the report at its end, however it ends.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Prepared, RolloutNote, RunRequest};
use crate::task::{Changes, ModuleChange, Signature, Task};

/// Clones share their contents.
#[derive(Clone, Default)]
pub struct SharedNotes(Arc<Mutex<RunNotes>>);

#[derive(Default)]
pub(super) struct RunNotes {
    pub module_change: Option<ModuleChange>,
    pub unaccounted: Vec<String>,
    /// What a replay or an earlier pass has changed, before the run's last apply.
    pub replayed: Changes,
    pub effect: ApplyEffect,
    pub rollout: Option<RolloutNote>,
    /// The task as it was last applied, if the run had that in place of the request's.
    pub earlier_task: Option<Arc<Task>>,
    /// Whether its hold only takes the place of one that people have been told of.
    pub replaces_hold: bool,
}

/// What a run has done to the infrastructure with its own inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ApplyEffect {
    #[default]
    Nothing,
    /// Terraform may have changed things, and its state has them.
    Partial,
    /// Terraform may have made things that its state lacks.
    Unrecorded,
    /// The infrastructure has the run's inputs. That can be so after a failure, too.
    InStep,
}

impl SharedNotes {
    pub(super) fn lock(&self) -> MutexGuard<'_, RunNotes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RunRequest {
    pub(super) fn note_unaccounted(&self, addresses: &[String]) {
        let known = &mut self.notes.lock().unaccounted;
        let new = Vec::from_iter(addresses.iter().filter(|it| !known.contains(it)).cloned());
        if !new.is_empty() {
            const WHAT: &str =
                "a Terraform was killed while it created resources that its state lacks";
            let resources = new.join(", ");
            tracing::warn!(task_name = %self.task.name, resources, "{WHAT}");
            self.transcript.push(&format!("Unaccounted for: {resources}; {WHAT}.\n"));
            known.extend(new);
        }
    }
}

impl Prepared {
    /// `before` is the signature of the apply before this run.
    pub(super) fn note_module_change(&self, before: Option<&Signature>) {
        if let Some((before, now)) = before.zip(self.signature.as_ref())
            && before.module != now.module
        {
            let (from, to) = (before.module.clone(), now.module.clone());
            self.request.notes.lock().module_change = Some(ModuleChange { from, to });
        }
    }
}
