//! Lets a new edition of a parent, which is its module with its settings, reach one child first.
//!
//! The others have it once that child has applied it, and no more get it while any has failed with
//! it. Meanwhile they follow the catalog with the edition that they have. What decides this is in
//! the store, so it holds over a restart and in a cluster.

mod previous;
mod trial;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

use self::trial::{Fitness, RolloutGate, TrialEnd};
use super::commits::is_held_to_a_commit;
use super::report::Conclusion;
use super::{RunError, RunRequest, Runner};
use crate::driver::{LocalSource, module_digest};
use crate::files::blocking;
use crate::store::{StoreError, TaskRecord};
use crate::task::{Digest, Generated, ModuleIdentity, RolloutMark, TaskName, TrialStep, Trigger};

/// For each parent, a lock that the child which is trying an edition holds. Whoever has the outer
/// lock decides for one child. Clones share their contents.
#[derive(Clone, Default)]
pub struct Trials(Arc<Mutex<HashMap<TaskName, Arc<Mutex<()>>>>>);

/// Where a run has left a child.
#[derive(Clone, Copy, Debug)]
pub struct RolloutNote {
    pub edition: Digest,
    /// `None` if the edition is not new to the child, or no longer.
    pub lag: Option<RolloutLag>,
    /// Whether the child had another edition before the run.
    pub is_news: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutLag {
    /// It goes on with the edition before.
    Waiting,
    /// The others wait for it, since it has failed with the edition, or is held as the first to try it.
    Stopping,
}

/// A child's run, before it has been let through.
struct Arrival {
    record: TaskRecord,
    local: Option<Arc<LocalSource>>,
    edition: Digest,
    /// Whether its last apply had another edition.
    is_behind: bool,
}

impl Runner {
    /// Does `work` with the edition that the request's task may have now.
    pub(super) async fn in_rollout<F: Future<Output = Result<Conclusion, RunError>>>(
        &self,
        request: RunRequest,
        trigger: Trigger,
        force: bool,
        work: impl FnOnce(RunRequest) -> F,
    ) -> Result<Conclusion, RunError> {
        // A run's future is large, and would be on the stack once for each place that awaits it.
        let work = |request| Box::pin(work(request));
        let Some(child) = request.task.generated.clone().filter(|_| request.task.enabled) else {
            return work(request).await;
        };
        let (name, arrival) = (&request.task.name, self.arrive(&request, &child).await?);
        let Arrival { edition, is_behind, ref record, .. } = arrival;
        let stored = self.store.rollout_mark(name).await?;
        let own = stored.as_ref().filter(|it| it.edition == edition).map(|it| it.step);
        let is_on_trial = own.is_some_and(|step| step != TrialStep::Proved);
        let fitness = match own {
            Some(TrialStep::Trying | TrialStep::Failed) => Fitness::Sound,
            _ if request.inputs.instance_count() == 0 => Fitness::Irrelevant,
            Some(TrialStep::Inconclusive) => Fitness::Troubled,
            _ if !is_behind => Fitness::Irrelevant,
            _ if record.digest.is_some() && record.hold.is_none() => Fitness::Sound,
            _ => Fitness::Troubled,
        };
        let note = |lag| {
            request.notes.lock().rollout =
                Some(RolloutNote { edition, lag, is_news: is_behind || is_on_trial });
        };

        let (mut is_first, mut _trial) = (false, None);
        if is_behind || is_on_trial {
            let gate;
            (gate, _trial) =
                self.pass(&request, &child, edition, fitness, trigger.is_asked_for()).await?;
            is_first = gate != RolloutGate::Open;
            if gate == RolloutGate::Closed && !is_on_trial {
                note(Some(RolloutLag::Waiting));
                if !force && self.has_same_inputs(&request, record).await? {
                    return Ok(Conclusion::Unchanged);
                }
                return work(self.with_previous_edition(&request, record).await?).await;
            }
        }
        let result = work(request.clone()).await;
        let end = match result {
            Ok(Conclusion::Applied { .. } | Conclusion::Unchanged | Conclusion::Released) => {
                TrialEnd::Applied
            }
            Ok(Conclusion::Frozen(..)) => TrialEnd::PutOff,
            Ok(_) => TrialEnd::Held,
            Err(_) => TrialEnd::Failed,
        };
        let step = own
            .filter(|it| *it == TrialStep::Proved || end == TrialEnd::PutOff)
            .or(fitness.step_after(end, is_first));
        note(step.filter(|it| *it != TrialStep::Proved).map(|_| RolloutLag::Stopping));
        if end == TrialEnd::Applied {
            self.keep_module(&request.task, arrival.local).await;
        }
        let mark = step.map(|step| RolloutMark { edition, step });
        if (mark != stored || is_first) && request.lease.holds() {
            self.store.set_rollout_mark(name, mark).await?;
        }
        result
    }

    /// The request as a background plan or a timed destroy is to have it: with the edition of the child's last apply.
    pub async fn as_last_applied(&self, request: &RunRequest) -> Result<RunRequest, RunError> {
        let Some(child) = &request.task.generated else { return Ok(request.clone()) };
        match self.arrive(request, child).await? {
            Arrival { is_behind: true, record, .. } => {
                self.with_previous_edition(request, &record).await
            }
            _ => Ok(request.clone()),
        }
    }

    /// Whether a child that waits for this edition would get it now.
    pub async fn is_rollout_open(&self, edition: Digest) -> Result<bool, StoreError> {
        Ok(self.gate(edition, None, Fitness::Sound).await? != RolloutGate::Closed)
    }

    async fn arrive(&self, request: &RunRequest, child: &Generated) -> Result<Arrival, RunError> {
        let record = self.store.record(&request.task.name).await?;
        let commit = if is_held_to_a_commit(&request.task) {
            self.commit(request, &record).await?
        } else {
            None
        };
        let (task, config) = (request.task.clone(), self.config.clone());
        let local = blocking(move || LocalSource::read(&task, &config).map(Arc::new)).await;
        let contents = local.as_ref().map(|it| (module_digest(&it.files), it.files.len()));
        let module = ModuleIdentity { commit, ..ModuleIdentity::of(&request.task, contents) };
        // Without a record, as in a pipeline, the state says what it was applied with.
        let signature = match &record.definition {
            Some(definition) => Some(definition.signature.clone()),
            None => self
                .driver
                .peek_state(&request.task)
                .await
                .flatten()
                .and_then(|it| it.summary.signature),
        };
        let applied =
            signature.as_ref().and_then(|it| Some((it.generated.as_ref()?.settings, &it.module)));
        let is_behind = applied.is_some_and(|it| it != (child.settings, &module));
        Ok(Arrival { edition: child.edition(&module), record, local, is_behind })
    }

    /// Makes the child the first to try the edition, if no other has. A run that
    /// somebody `waits` for sees the trial of another child in this process to its end.
    async fn pass(
        &self,
        request: &RunRequest,
        child: &Generated,
        edition: Digest,
        fitness: Fitness,
        waits: bool,
    ) -> Result<(RolloutGate, Option<OwnedMutexGuard<()>>), RunError> {
        loop {
            let mut trials = self.trials.0.lock().await;
            let trial = trials.entry(child.parent.clone()).or_default().clone();
            let gate = self.gate(edition, Some(&request.task.name), fitness).await?;
            match (gate, trial.clone().try_lock_owned()) {
                (RolloutGate::Untried, guard) if fitness != Fitness::Irrelevant => {
                    let mark = RolloutMark { edition, step: TrialStep::Trying };
                    self.store.set_rollout_mark(&request.task.name, Some(mark)).await?;
                    return Ok((RolloutGate::Untried, guard.ok()));
                }
                (RolloutGate::Closed, Err(_)) if waits => drop(trials),
                (gate, _) => return Ok((gate, None)),
            }
            if request.cancel.run_until_cancelled(trial.lock()).await.is_none() {
                return Ok((RolloutGate::Closed, None));
            }
        }
    }

    /// A child that has been disabled stops nothing.
    async fn gate(
        &self,
        edition: Digest,
        asking: Option<&TaskName>,
        fitness: Fitness,
    ) -> Result<RolloutGate, StoreError> {
        let mut marks = self.store.rollout_marks().await?;
        marks.retain(|name, mark| {
            mark.edition == edition && asking.is_none_or(|it| it.as_str() != name)
        });
        if marks.values().any(|mark| mark.step != TrialStep::Proved) {
            let switches = self.store.switches().await?;
            marks.retain(|name, mark| {
                mark.step == TrialStep::Proved || switches.get(name).is_none_or(|it| it.enabled)
            });
        }
        Ok(fitness.gate(&Vec::from_iter(marks.into_values().map(|mark| mark.step))))
    }

    /// Other tasks' outputs may be secret, and then the store cannot tell whether they have changed.
    async fn has_same_inputs(
        &self,
        request: &RunRequest,
        record: &TaskRecord,
    ) -> Result<bool, StoreError> {
        Ok(record.digest.is_some()
            && record.hold.is_none()
            && request.inputs.outputs().is_empty()
            && self.store.applied_index(&request.task.name).await? == request.inputs.index())
    }
}
