//! Finds out which sensitive marks a module can take, and runs it with just those.
//!
//! A mark can do harm in two ways, and only Terraform can tell. It refuses a `for_each` over a
//! sensitive value. And it counts a new mark as an update, which sets off a `replace_triggered_by`.
//! So trial plans, whose output nobody sees, come before the first run with new marks or secrets.
//! A value that goes unmarked is still masked as text.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::{Prepared, RunError, Runner};
use crate::driver::{DriverError, Job, StateAccess, Transcript};
use crate::render::{Mark, RootModule};
use crate::task::{Digest, Marking, Plan};

/// The names of the values that go unmarked.
type Unmarked = BTreeSet<String>;

impl Runner {
    /// Calls `command`, which plans or applies the task, with all the marks that do no harm.
    pub(super) async fn with_safe_marks<T, F: Future<Output = Result<T, DriverError>>>(
        &self,
        run: &Prepared,
        job: &Job,
        command: impl Fn(Job) -> F,
    ) -> Result<T, RunError> {
        let is_known = run.job.root.secrets.is_empty() && run.job.root.marks.is_empty()
            || self.recorded_marking(run).is_some();
        if is_known || self.check_own_state(run, StateAccess::Settle).await?.found.is_none() {
            return self.with_accepted_marks(run, job, command).await;
        }
        self.after_trials(run, job, command).await
    }

    /// As `with_safe_marks`, for a command that can replace nothing. It makes trial plans only if
    /// Terraform refuses a mark.
    pub(super) async fn with_accepted_marks<T, F: Future<Output = Result<T, DriverError>>>(
        &self,
        run: &Prepared,
        job: &Job,
        command: impl Fn(Job) -> F,
    ) -> Result<T, RunError> {
        let unmarked = self.recorded_marking(run).map(|it| it.unmarked.clone()).unwrap_or_default();
        let marked = without(job, &unmarked)?;
        let has_marks = !marked.root.marks.is_empty();
        match command(marked).await {
            Err(error) if has_marks && is_refusal(&error) => {
                self.after_trials(run, job, command).await
            }
            result => {
                _ = run.marking.set(self.marking(run, unmarked));
                Ok(result?)
            }
        }
    }

    async fn after_trials<T, F: Future<Output = Result<T, DriverError>>>(
        &self,
        run: &Prepared,
        job: &Job,
        command: impl Fn(Job) -> F,
    ) -> Result<T, RunError> {
        let background_plan = |job| async move { self.driver.background_plan(&job).await };
        let unmarked = match best_trial(job, background_plan).await {
            Ok((unmarked, _)) => unmarked,
            // The trial was only to learn old secrets, and the command shows the failure in full.
            Err(_) if run.job.root.marks.is_empty() => Unmarked::new(),
            Err(error) => return Err(error),
        };
        let job = without(job, &unmarked)?;
        _ = run.marking.set(self.marking(run, unmarked));
        Ok(command(job).await?)
    }

    /// The marking of the last apply, if it holds for this run too.
    fn recorded_marking<'a>(&self, run: &'a Prepared) -> Option<&'a Marking> {
        let recorded = run.before.applied.as_ref()?.marking.as_ref()?;
        Some(recorded).filter(|it| **it == self.marking(run, it.unmarked.clone()))
    }

    fn marking(&self, run: &Prepared, unmarked: Unmarked) -> Marking {
        let RootModule { secrets, marks, .. } = &*run.job.root;
        // Another version of the module may take the marks that this one cannot.
        let module = (!unmarked.is_empty()).then_some(run.module);
        Marking {
            digest: Digest::of(&(self.store.key().expose(), secrets, marks, module)),
            unmarked,
        }
    }
}

/// The plan with as many marks as do no harm, and the values that it leaves unmarked.
pub(super) async fn best_trial<F: Future<Output = Result<Plan, DriverError>>>(
    job: &Job,
    plan: impl Fn(Job) -> F,
) -> Result<(Unmarked, Plan), RunError> {
    let all = Vec::from_iter(Unmarked::from_iter(job.root.marks.iter().map(Mark::value)));
    let is_trial = !(all.is_empty() && job.root.secrets.is_empty());
    // `None` if Terraform refuses a mark.
    let trial = async |unmarked: &Unmarked| -> Result<Option<Plan>, RunError> {
        let (job, transcript) = (without(job, unmarked)?, Transcript::default());
        match plan(Job { transcript, is_trial, ..job }).await {
            Err(error) if is_refusal(&error) && unmarked.len() < all.len() => Ok(None),
            result => Ok(Some(result?)),
        }
    };
    let mut unmarked = Unmarked::from_iter(all.iter().cloned());
    let mut best = match trial(&Unmarked::new()).await? {
        Some(marked) if marked.changes.destroy == 0 || all.is_empty() => {
            return Ok((Unmarked::new(), marked));
        }
        marked => match (marked, trial(&unmarked).await?) {
            (Some(marked), Some(bare)) if marked.changes.destroy <= bare.changes.destroy => {
                return Ok((Unmarked::new(), marked));
            }
            (_, bare) => bare.expect("with no mark, none is refused"),
        },
    };

    // Marks are put back by halves, so that a few harmful ones among many take few plans.
    let mut pending = halves(&all);
    while let Some(values) = pending.pop() {
        let fewer = Unmarked::from_iter(unmarked.iter().filter(|it| !values.contains(it)).cloned());
        match trial(&fewer).await? {
            Some(plan) if plan.changes.destroy <= best.changes.destroy => {
                (unmarked, best) = (fewer, plan);
            }
            _ => pending.extend(halves(values)),
        }
    }
    tracing::warn!(
        task_name = %job.task.name, values = Vec::from_iter(unmarked.iter().cloned()).join(", "),
        "as sensitive values these would fail the module or replace a resource; they are masked as \
         text only"
    );
    Ok((unmarked, best))
}

/// Splits the values in two. A single value gives no halves.
fn halves(values: &[String]) -> Vec<&[String]> {
    let (first, second) = values.split_at(values.len() / 2);
    if first.is_empty() { Vec::new() } else { vec![second, first] }
}

fn without(job: &Job, unmarked: &Unmarked) -> Result<Job, RunError> {
    if unmarked.is_empty() {
        return Ok(job.clone());
    }
    let marks = job.root.marks.iter().filter(|mark| !unmarked.contains(&mark.value()));
    let root = RootModule::clone(&job.root).with_marks(marks.cloned().collect())?;
    Ok(Job { root: Arc::new(root), ..job.clone() })
}

/// Whether the errors are about a sensitive value in a place that takes none.
fn is_refusal(error: &DriverError) -> bool {
    static REFUSES: LazyLock<Regex> = LazyLock::new(|| {
        let words = "derived from sensitive values|refers to sensitive values|value is marked|\
                     (?:cannot|must not) be sensitive|Invalid dynamic for_each value|\
                     invalid error message as described";
        Regex::new(&words.replace(' ', r"\s+")).expect("the pattern is valid")
    });
    error.own_diagnostics().is_some_and(|diagnostics| REFUSES.is_match(diagnostics))
}
