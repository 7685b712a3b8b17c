//! The runs that make and destroy a machine, through the engine's runner and in one of its slots.
//!
//! A machine's record says that an apply may have begun before one does, so whatever a kill cuts
//! short is finished by the next run, in the same workspace and with the same nonce.

use std::sync::Arc;

use jiff::Timestamp;

use super::controller::Controller;
use super::reconcile::MachineStep;
use super::{MachineError, module_inputs};
use crate::engine::{ApplyEffect, RunError, RunReport, RunRequest, Runner};
use crate::files::blocking;
use crate::secrets::mask;
use crate::task::{
    Backoff, Digest, Failure, Inputs, Life, Machine, Provision, Task, TaskName, Trace, Trigger,
};

/// A failure's message is in every listing of machines, so it is cut. Its run and the log have the whole text.
const MAX_MESSAGE_BYTES: usize = 4096;

/// A machine as it was when its run began.
struct MachineRun {
    machine: Machine,
    runner: Runner,
    request: RunRequest,
}

impl Controller {
    /// Runs a step for a machine that is already marked as busy. A failure is recorded, and retried
    /// after its back-off.
    pub(super) async fn carry_out(&self, step: MachineStep) -> Result<(), String> {
        let id = step.machine();
        let slot = async {
            self.wait_for_last_owner(id).await;
            self.daemon.slot().await
        };
        let slot = self.leave.run_until_cancelled(slot).await.and_then(Result::ok);
        let runner = self.state.lock().await.engine.runner.clone();
        // In a cluster, another member may just have begun a freeze. Without the store the run fails anyway.
        _ = runner.read_freezes().await;
        let is_frozen = self.state.lock().await.is_frozen(&step);
        // Boxed, so that a machine which only waits for a slot does not take the memory of a run.
        let result = match step {
            _ if slot.is_none() || is_frozen => Ok(()),
            MachineStep::Provision(_) => Box::pin(self.provision(id)).await,
            _ => Box::pin(self.destroy(id)).await,
        };
        let mut state = self.state.lock().await;
        // A run that tfsync interrupts is not the machine's failure. The next controller repeats
        // it.
        if let (Err(error), Ok(machine)) = (&result, state.store.get(id))
            && !self.ownership.lost.is_cancelled()
        {
            // A machine that was retired meanwhile has no provision to try again.
            let counts = matches!(step, MachineStep::Destroy(_)) || machine.life == Life::Alive;
            let backoff = state.backoff(&machine.set);
            let failure = counts.then(|| failure(error, machine.failure.as_ref(), backoff));
            if state.store.update(id, |it| it.failure = failure.clone()).await.is_err() {
                state.store.note(id, |it| it.failure = failure);
            }
        }
        state.store.note(id, |machine| machine.is_busy = false);
        self.wake.notify_one();
        result.map_err(|error| format!("machine {id}: {error}"))
    }

    /// In a cluster, the member that had the machines before may still be running this one's apply.
    async fn wait_for_last_owner(&self, id: &TaskName) {
        let Some(until) = self.ownership.contested_until else { return };
        let store = self.state.lock().await.engine.runner.store.clone();
        if !store.revisions(id).await.is_ok_and(|revisions| !revisions.is_unfinished()) {
            tokio::time::sleep_until(until).await;
        }
    }

    /// Does `work` for a machine while its module counts as running. `work` is told whether the
    /// module has changed since it was last looked at.
    async fn with_run<T>(
        &self,
        id: &TaskName,
        work: impl AsyncFnOnce(&MachineRun, bool) -> Result<T, MachineError>,
    ) -> Result<T, MachineError> {
        let run = self.begin(id).await?;
        let task = &run.request.task;
        let has_changed = self.state.lock().await.begin_module_run(&run.machine.set, task).await?;
        self.state.lock().await.transcripts.insert(id.clone(), run.request.transcript.clone());
        let result = work(&run, has_changed).await;
        let mut state = self.state.lock().await;
        state.transcripts.remove(id);
        state.end_module_run(task).await;
        result
    }

    async fn provision(&self, id: &TaskName) -> Result<(), MachineError> {
        let provision = async |run: &MachineRun, has_module_changed: bool| {
            // A successor may no longer be needed, as when the module was only away for a while.
            match has_module_changed && run.machine.replaces.is_some() {
                true => Ok(()),
                false => self.apply_provision(run).await,
            }
        };
        self.with_run(id, provision).await
    }

    async fn apply_provision(&self, run: &MachineRun) -> Result<(), MachineError> {
        let (MachineRun { machine, runner, request }, id) = (run, &run.machine.id);
        let password = Digest::of(module_inputs::password(machine, runner.store.key()).expose());
        {
            let mut state = self.state.lock().await;
            if state.store.get(id)?.life != Life::Alive {
                return Ok(());
            }
            // It is made from the module and arguments that its set has now, whenever it was recorded.
            let tracked = state.sets.get(&machine.set).filter(|it| it.set.design == machine.design);
            let edition = tracked.map_or(machine.edition, |tracked| tracked.edition());
            let begin = |it: &mut Machine| {
                (it.trace, it.password) = (Trace::Unsure, Some(password));
                (it.design, it.edition) = (machine.design.clone(), edition);
            };
            state.store.update(id, begin).await?;
        }
        self.wake.notify_one();

        let trigger = if machine.failure.is_some() { Trigger::Retry } else { Trigger::Provision };
        if machine.trace != Trace::Nothing {
            run.restore_state().await?;
        }
        let report = runner.converge(request, trigger, true).await;
        let is_in_doubt = machine.trace == Trace::Unsure || self.ownership.lost.is_cancelled();
        let trace = match report.effect {
            _ if report.outputs.is_some() => Trace::InState,
            _ if is_in_doubt => Trace::Unsure,
            ApplyEffect::Unrecorded => Trace::Unsure,
            ApplyEffect::Nothing => machine.trace,
            ApplyEffect::Partial | ApplyEffect::InStep => Trace::Failed,
        };
        let provision = provision_of(report);
        let mut state = self.state.lock().await;
        state.store.update(id, |machine| record(machine, trace, &provision)).await?;
        let provision = provision.map_err(MachineError::Failed)?;
        let instance_id = &provision.instance_id;
        if let Some(twin) = state.store.twin_of(id) {
            return Err(MachineError::Failed(format!(
                "the module gave the instance id {instance_id:?}, which machine {twin} has; \
                 it must name its instance by `var.machine.nonce`"
            )));
        }
        tracing::info!(machine = %id, instance_id, "machine provisioned");
        let is_unlisted = state.sets.get(&machine.set).is_some_and(|it| it.node_watch.is_none());
        let finish = |it: &mut Machine| {
            (it.provision, it.failure, it.has_joined) = (Some(provision), None, is_unlisted);
        };
        state.store.update(id, finish).await
    }

    async fn destroy(&self, id: &TaskName) -> Result<(), MachineError> {
        let machine = self.state.lock().await.store.get(id)?.clone();
        let take_down = async |run: &MachineRun, _| {
            if machine.trace != Trace::Nothing {
                run.restore_state().await?;
                if machine.trace != Trace::InState {
                    self.settle(run).await?;
                }
                if let Some(twin) = self.state.lock().await.store.twin_of(id) {
                    return Err(MachineError::Failed(format!(
                        "its instance is that of machine {twin}, and would be destroyed with it; \
                         run `tfsync machine remove -abandon {id}`"
                    )));
                }
                run.take_down().await?;
            }
            let task = run.request.task.clone();
            run.runner.remove_state_copy(&task);
            blocking(move || clear(&task)).await;
            Ok(())
        };
        // A machine gets its password when its first run begins.
        if machine.life == Life::Dying
            && (machine.trace != Trace::Nothing || machine.password.is_some())
        {
            self.with_run(id, take_down).await?;
        }
        let mut state = self.state.lock().await;
        state.store.update(id, |it| (it.life, it.failure) = (Life::Dead, None)).await?;
        Ok(state.store.forget(id).await?)
    }

    /// An apply brings into the state what an unfinished one may have left out. It also replaces a
    /// tainted resource, whose destroy-time provisioners Terraform would skip.
    async fn settle(
        &self,
        MachineRun { machine, runner, request }: &MachineRun,
    ) -> Result<(), MachineError> {
        let Machine { id, nonce, trace, .. } = machine;
        let attempt = RunRequest { cancel: request.cancel.child_token(), ..request.clone() };
        let report = runner.converge(&attempt, Trigger::Retire, true).await;
        let is_applied = report.outputs.is_some();
        let provision = provision_of(report);
        if let (false, Err(error)) = (is_applied, &provision) {
            if *trace == Trace::Unsure || request.cancel.is_cancelled() {
                return Err(MachineError::Failed(format!(
                    "its provision was cut short and cannot be finished, so an instance with the \
                     nonce {nonce} may exist that Terraform does not know; remove that by hand, or \
                     run `tfsync machine remove -abandon {id}`: {error}"
                )));
            }
            tracing::warn!(
                machine = %id, nonce,
                "its provision cannot be finished; only what is in its state is destroyed"
            );
        }
        let mut state = self.state.lock().await;
        state.store.update(id, |machine| record(machine, Trace::InState, &provision)).await
    }

    async fn begin(&self, id: &TaskName) -> Result<MachineRun, MachineError> {
        let state = self.state.lock().await;
        let mut machine = state.store.get(id)?.clone();
        // A provision uses the set's present recipe, which is recorded for the machine's later
        // destroy.
        if let Some(tracked) = state.sets.get(&machine.set).filter(|_| machine.life == Life::Alive)
        {
            Arc::make_mut(&mut machine.design).recipe = tracked.set.design.recipe.clone();
        }
        let peers = self.peers.borrow().clone();
        let task = module_inputs::task(&machine, &state, &peers).map_err(MachineError::Failed)?;
        let request = RunRequest::new(Arc::new(task), Inputs::default(), &self.ownership.lost);
        let request = RunRequest { lease: self.ownership.lease.clone(), ..request };
        Ok(MachineRun { machine, runner: state.engine.runner.clone(), request })
    }
}

impl MachineRun {
    /// Nobody applies a machine by hand, so a state that is gone or older is put back unasked.
    async fn restore_state(&self) -> Result<(), MachineError> {
        match self.runner.restore_state(&self.request).await {
            // The run that follows says what is wrong with the state.
            Ok(()) | Err(RunError::NothingToRestore | RunError::NoCopy(_)) => Ok(()),
            Err(error) => Err(MachineError::Failed(error.to_string())),
        }
    }

    async fn take_down(&self) -> Result<(), MachineError> {
        let Self { machine, runner, request } = self;
        // After an apply on record, no state means a lost one, and the runner refuses that.
        if runner.store.applied(&machine.id).await?.is_none() {
            let state = runner.last_state(request).await;
            match (
                state.map_err(|error| MachineError::Failed(error.to_string()))?,
                &machine.provision,
            ) {
                (Some(_), _) => {}
                // There is nothing to destroy, and a broken module would fail even that run.
                (None, None) => return Ok(()),
                (None, Some(Provision { instance_id, .. })) => {
                    return Err(MachineError::Failed(format!(
                        "its state is gone, so nothing would be destroyed; restore the state, or \
                         remove the instance {instance_id:?} by hand and run \
                         `tfsync machine remove -abandon {}`",
                        machine.id
                    )));
                }
            }
        }
        match runner.destroy(request).await.run.error() {
            Some(error) => Err(MachineError::Failed(error)),
            None => Ok(()),
        }
    }
}

fn provision_of(report: RunReport) -> Result<Provision, String> {
    let held = report.hold.map(|hold| hold.reason.clone());
    let outputs = report.outputs.ok_or_else(|| report.run.error().or(held).unwrap_or_default());
    module_inputs::provision(&*outputs?, Timestamp::now())
}

/// Records the result of an apply in the machine's record.
fn record(machine: &mut Machine, trace: Trace, provision: &Result<Provision, String>) {
    machine.trace = trace;
    if let Ok(provision) = provision {
        machine.claim = Some(provision.instance_id.clone());
    }
}

/// The failure that follows `before`, with its count and the time of its retry.
pub fn failure(error: &MachineError, before: Option<&Failure>, backoff: Backoff) -> Failure {
    let message =
        crate::words::both_ends(&mask(&error.to_string()), MAX_MESSAGE_BYTES).into_owned();
    let count = before.map_or(1, |before| before.count.saturating_add(1));
    let wait = backoff.wait(count, &mut fastrand::Rng::new());
    let retry_at = Timestamp::now().checked_add(wait).unwrap_or(Timestamp::MAX);
    Failure { message, count, retry_at: Some(retry_at) }
}

/// Removes a dead machine's directory, but for local state, which tfsync never removes.
fn clear(task: &Task) {
    for entry in std::fs::read_dir(&task.working_dir).into_iter().flatten().flatten() {
        if !entry.file_name().to_string_lossy().contains("tfstate") {
            _ = std::fs::remove_file(entry.path())
                .or_else(|_| std::fs::remove_dir_all(entry.path()));
        }
    }
    _ = std::fs::remove_dir(&task.working_dir);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_triggers_in_stored_history_keep_their_names() {
        // Earlier versions recorded a provision as a `request`.
        for (name, trigger) in [
            ("request", Trigger::Request),
            ("provision", Trigger::Provision),
            ("retry", Trigger::Retry),
            ("retire", Trigger::Retire),
            ("destroy", Trigger::Destroy),
        ] {
            assert_eq!(serde_json::from_value::<Trigger>(name.into()).unwrap(), trigger);
            assert_eq!(trigger.to_string(), name);
        }
    }
}
