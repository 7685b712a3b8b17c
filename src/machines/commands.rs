//! What people, and the machines themselves, can ask of the controller.

use std::sync::Arc;

use super::state::FleetState;
use super::survey::Survey;
use super::{Fleet, MachineError, module_inputs};
use crate::secrets::mask;
use crate::sensitive::MASK;
use crate::task::{Digest, Life, Machine, MachineSet, OwnReport, Reason, Run, TaskName};

const MAX_STATUS_BYTES: usize = 32;
const MAX_REPORT_BYTES: usize = 4096;

pub struct MachineOutput {
    /// What the run in progress has printed so far.
    pub running: Option<String>,
    /// The last run that has ended, with its output.
    pub last: Option<(Run, String)>,
}

impl Fleet {
    pub async fn output(&self, id: &str) -> Result<MachineOutput, MachineError> {
        let controller = self.controller.borrow().clone().ok_or(MachineError::Elsewhere)?;
        let state = controller.state.lock().await;
        let (id, store) =
            (known_machine(&state, id)?.id.clone(), state.engine.runner.store.clone());
        let running = state.transcripts.get(&id).map(|it| it.text());
        drop(state);
        let last = match store.runs(&id).await?.first() {
            Some(run) => store.run_with_output(&id, run.id).await?,
            None => None,
        };
        Ok(MachineOutput { running, last })
    }

    /// Sets a set's size, which holds until the set's `replicas` is edited. A set that is no longer
    /// configured can only be scaled to 0, which retires all its machines.
    pub async fn scale(&self, set: String, replicas: usize) -> Result<(), MachineError> {
        self.command(move |state| Box::pin(async move {
            let name = known_set(state, &set)?;
            match state.sets.get(&name) {
                _ if replicas > MachineSet::MAX_REPLICAS => Err(MachineError::Invalid(format!(
                    "a set can have at most {} replicas",
                    MachineSet::MAX_REPLICAS
                ))),
                Some(tracked) => {
                    tracing::info!(%set, replicas, "machine set scaled");
                    Ok(state.store.scale(&tracked.set, replicas).await?)
                }
                None if replicas > 0 => Err(MachineError::Conflict(format!(
                    "machine set '{set}' is no longer in the configuration; put it back, or scale it to 0"
                ))),
                None => {
                    for id in Vec::from_iter(state.store.of_set(&name).map(|it| it.id.clone())) {
                        state.store.update(&id, |it| it.retire(Reason::Removed)).await?;
                    }
                    Ok(())
                }
            }
        }))
        .await
    }

    /// Lets the decisions of the hold `id` go ahead, or takes back the machines that it found.
    pub async fn approve(&self, set: String, id: String) -> Result<(), MachineError> {
        self.command(move |state| {
            Box::pin(async move {
                let name = known_set(state, &set)?;
                match (state.plan().await?.take(&name).hold, state.sets.get_mut(&name)) {
                    (Some(hold), Some(tracked)) if hold.id == id => {
                        tracing::info!(%set, hold_id = id, "hold approved");
                        if let Survey::Held(found) = tracked.survey.clone() {
                            return state.take_back(&name, &found).await;
                        }
                        tracked.approved = Some(id);
                        Ok(())
                    }
                    (Some(hold), _) => Err(MachineError::Conflict(format!(
                        "machine set '{set}' is held with another plan, {}; review that one",
                        hold.id
                    ))),
                    (None, _) => {
                        Err(MachineError::Conflict(format!("machine set '{set}' is not held")))
                    }
                }
            })
        })
        .await
    }

    /// Retires a machine. No guard applies to this explicit request. Its set keeps its size, and so
    /// makes another.
    pub async fn remove(&self, id: String) -> Result<(), MachineError> {
        self.command(move |state| {
            Box::pin(async move {
                let id = known_machine(state, &id)?.id.clone();
                state.store.update(&id, |machine| machine.retire(Reason::Removed)).await
            })
        })
        .await
    }

    /// Forgets a dying machine that cannot be destroyed. Its state and whatever it has stay.
    pub async fn abandon(&self, id: String) -> Result<(), MachineError> {
        self.command(move |state| Box::pin(async move {
            let Machine { id, life, is_busy, nonce, .. } = known_machine(state, &id)?.clone();
            let is_guest = |it: &Machine| it.host.as_ref().is_some_and(|host| host.id == id);
            let obstacles = [
                (life == Life::Alive, "is alive; remove it first"),
                (is_busy, "has a run in progress; try again"),
                (state.store.machines().values().any(is_guest), "still has containers; remove or abandon them first"),
            ];
            if let Some((_, advice)) = obstacles.iter().find(|(applies, _)| *applies) {
                return Err(MachineError::Conflict(format!("machine '{id}' {advice}")));
            }
            tracing::warn!(machine = %id, nonce, "machine abandoned; its instance may still exist");
            // With the copy of its state in place, the next start would look for this machine.
            let task = module_inputs::task(state.store.get(&id)?, state, &[]);
            task.iter().for_each(|task| state.engine.runner.set_state_copy_aside(task));
            state.store.update(&id, |machine| machine.life = Life::Dead).await?;
            Ok(state.store.forget(&id).await?)
        }))
        .await
    }

    /// Records the status that a machine reports of itself. `instance_id` is only checked, since it
    /// is set once.
    pub async fn report(
        &self,
        id: String,
        password: &str,
        mut report: OwnReport,
        instance_id: Option<String>,
    ) -> Result<(), MachineError> {
        // The message may be a boot log that quotes the password.
        let message = report.message.replace(password, MASK);
        let password = Some(Digest::of(password));
        // Every machine reports, so a report must not cost a plan for them all.
        let shown = id.parse().map_or(Shown::Fleet, Shown::Machine);
        self.command_showing(shown, move |state| {
            Box::pin(async move {
                let machine = known_machine(state, &id).ok().filter(|it| it.password == password);
                let machine = machine.ok_or(MachineError::WrongPassword)?;
                check(&report)?;
                report.message = mask(&message).into_owned();
                if let Some((known, given)) =
                    machine.instance_id().zip(instance_id).filter(|(a, b)| a != b)
                {
                    return Err(MachineError::Conflict(format!(
                        "machine '{id}' is the instance {known:?}, and cannot become {given:?}"
                    )));
                }
                let id = machine.id.clone();
                state.store.update(&id, |machine| machine.own_report = Some(report)).await
            })
        })
        .await
    }

    /// Returns once the sets are as the daemon's configuration has them.
    pub async fn follow_reload(&self) {
        let Some(controller) = self.controller.borrow().clone() else { return };
        controller.follow_reload().await;
        _ = self.command(|_| Box::pin(async { Ok(()) })).await;
    }

    async fn command(
        &self,
        command: impl FnOnce(&mut FleetState) -> CommandFuture<'_> + Send + 'static,
    ) -> Result<(), MachineError> {
        self.command_showing(Shown::Fleet, command).await
    }

    /// The command runs apart from its caller, so that a client which hangs up cannot leave the
    /// stored records different from those in memory. The view shows its result when it returns.
    async fn command_showing(
        &self,
        shown: Shown,
        command: impl FnOnce(&mut FleetState) -> CommandFuture<'_> + Send + 'static,
    ) -> Result<(), MachineError> {
        let controller = self.controller.borrow().clone().ok_or(MachineError::Elsewhere)?;
        let carried_out = tokio::spawn(async move {
            let mut state = controller.state.lock().await;
            if controller.view.borrow().is_none() {
                return Err(MachineError::Elsewhere);
            }
            command(&mut state).await?;
            controller.wake.notify_one();
            match shown {
                // If planning fails, the command stands, and the next pass reports the error.
                Shown::Fleet => _ = controller.replan(&mut state).await,
                Shown::Machine(id) => {
                    let machine = state.store.get(&id)?;
                    controller.view.send_modify(|view| {
                        view.iter_mut().for_each(|view| Arc::make_mut(view).update(machine));
                    });
                }
            }
            Ok(())
        });
        carried_out.await.map_err(|error| MachineError::Failed(error.to_string()))?
    }
}

/// How much of the view a command brings up to date. The controller's next pass does the rest.
enum Shown {
    Fleet,
    Machine(TaskName),
}

type CommandFuture<'a> = futures_util::future::BoxFuture<'a, Result<(), MachineError>>;

fn known_set(state: &FleetState, name: &str) -> Result<TaskName, MachineError> {
    let exists =
        |it: &TaskName| state.sets.contains_key(it) || state.store.of_set(it).next().is_some();
    name.parse().ok().filter(exists).ok_or_else(|| MachineError::NoSuchSet(name.to_owned()))
}

fn known_machine<'a>(state: &'a FleetState, id: &str) -> Result<&'a Machine, MachineError> {
    state.store.get(&id.parse().map_err(|_| MachineError::NoSuchMachine(id.to_owned()))?)
}

fn check(OwnReport { status, message }: &OwnReport) -> Result<(), MachineError> {
    let is_word = status.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c));
    if !is_word || !(1..=MAX_STATUS_BYTES).contains(&status.len()) {
        Err(MachineError::Invalid(format!(
            "`status` must be one word of letters, digits, `_` and `-`, of at most {MAX_STATUS_BYTES} bytes"
        )))
    } else if message.len() > MAX_REPORT_BYTES {
        Err(MachineError::Invalid(format!("`message` must have at most {MAX_REPORT_BYTES} bytes")))
    } else {
        Ok(())
    }
}
