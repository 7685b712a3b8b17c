//! Looks for machines of a set that the store knows nothing of, before it makes any.
//!
//! The set may be new, or its store may be lost or old. In that case its machines' states are still
//! in the backend, and the set is held. It is not filled from them unasked, since they could also be
//! those of another deployment with a set of the same name.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use regex::Regex;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::reconcile::{HeldDecisions, MachineDecision};
use super::state::FleetState;
use super::{MachineError, module_inputs};
use crate::engine::{Engine, RunError, RunRequest, Runner};
use crate::render::TASK_VALUES;
use crate::task::{
    Digest, Inputs, Machine, MachineSet, Placement, Provision, Task, TaskName, Trace,
};
use crate::words;

/// How many ids a hold's reason lists.
const MAX_LISTED: usize = 5;

#[derive(Clone, Default)]
pub enum Survey {
    /// The store may lack some of the set's machines, and nobody has looked yet.
    #[default]
    Due,
    /// These machines have a state and no record. There may be none, if the store is known to have
    /// lost its data.
    Held(Arc<[FoundMachine]>),
    Done,
}

pub struct FoundMachine {
    nonce: String,
    provision: Option<Provision>,
    /// Its state, and the values that its module was given. They may hold secrets.
    text: String,
}

/// All that a survey needs, so that it can go on without the fleet's lock.
pub struct Surveyor {
    runner: Runner,
    set: Arc<MachineSet>,
    /// The task of a machine that does not exist.
    probe: Task,
    known: Vec<TaskName>,
}

impl Surveyor {
    pub fn new(state: &FleetState, set: Arc<MachineSet>) -> Result<Self, MachineError> {
        let machine = Machine::new(
            &set.name,
            "0".repeat(16),
            set.design.clone(),
            Digest::of(&()),
            Timestamp::now(),
        );
        let probe = module_inputs::task(&machine, state, &[]).map_err(MachineError::Failed)?;
        let machines = state.store.of_set(&set.name).map(|machine| &machine.id);
        let known = machines
            .chain(state.engine.config.tasks.iter().map(Task::state_name))
            .cloned()
            .collect();
        Ok(Self { runner: state.engine.runner.clone(), set, probe, known })
    }

    pub async fn run(&self, cancel: &CancellationToken) -> Result<Survey, MachineError> {
        let failed = |error: RunError| {
            MachineError::Failed(format!(
                "cannot look for machines that the set already has: {error}"
            ))
        };
        let (set, prefix) = (&self.set.name, format!("{}-", self.set.name));
        let request = |task: Task| RunRequest::new(Arc::new(task), Inputs::default(), cancel);
        let mut found = Vec::new();
        for name in
            self.runner.state_names(&request(self.probe.clone()), &prefix).await.map_err(failed)?
        {
            let suffix = &name[prefix.len()..];
            if !is_machine_of(set, &name) || self.known.iter().any(|known| known.as_str() == name) {
                continue;
            }
            let mut task = self.probe.clone();
            task.name = set.with_suffix(suffix);
            task.working_dir.set_file_name(&name);
            let values =
                std::fs::read_to_string(task.working_dir.join(TASK_VALUES)).unwrap_or_default();
            let state = self.runner.last_state(&request(task)).await.map_err(failed)?;
            // Only a task's state is signed.
            let state = state.filter(|(it, _)| {
                it.summary.may_have_resources() && it.summary.signature.is_none()
            });
            let Some((state, outputs)) = state else { continue };
            let text = values + &String::from_utf8_lossy(&state.text);
            let provision =
                outputs.and_then(|it| module_inputs::provision(&it, Timestamp::now()).ok());
            found.push(FoundMachine { nonce: nonce_in(&text, suffix), provision, text });
        }
        let is_held = !found.is_empty() || self.runner.store.has_lost_set(set).await?;
        Ok(if is_held { Survey::Held(found.into()) } else { Survey::Done })
    }
}

impl FleetState {
    /// Whether this process has applied a machine that the store lacks, as after the store was put
    /// back from a backup. In a cluster such a copy is ordinary, since others destroy machines too.
    pub fn has_unknown_copy(&self, set: &TaskName, engine: &Engine) -> bool {
        let copies = engine.runner.driver.copies().filter(|_| engine.config.cluster.is_none());
        let known = BTreeSet::from_iter(self.store.of_set(set).map(|it| it.id.as_str()));
        let names = copies.map(|it| it.names()).unwrap_or_default();
        names.iter().any(|name| is_machine_of(set, name) && !known.contains(name.as_str()))
    }

    /// Takes the result of a survey, unless the set has gone meanwhile.
    pub async fn end_survey(
        &mut self,
        name: &TaskName,
        survey: Survey,
    ) -> Result<(), MachineError> {
        if matches!(survey, Survey::Done) {
            self.store.set_surveyed(name, true).await?;
        }
        self.sets.entry(name.clone()).and_modify(|tracked| tracked.survey = survey);
        Ok(())
    }

    /// Records the machines that were found as the set's own, made as the set is now.
    pub async fn take_back(
        &mut self,
        name: &TaskName,
        found: &[FoundMachine],
    ) -> Result<(), MachineError> {
        let Some(tracked) = self.sets.get(name) else { return Ok(()) };
        let (design, edition) = (tracked.set.design.clone(), tracked.edition());
        let mut machines = Vec::new();
        for FoundMachine { nonce, provision, text } in found {
            let new = Machine::new(name, nonce.clone(), design.clone(), edition, Timestamp::now());
            let password = module_inputs::password(&new, self.engine.runner.store.key());
            machines.push(Machine {
                host: design
                    .host_set
                    .as_ref()
                    .map(|hosts| self.host_in(text, hosts, &new))
                    .transpose()?,
                trace: if provision.is_some() { Trace::InState } else { Trace::Unsure },
                claim: provision.as_ref().map(|it| it.instance_id.clone()),
                provision: provision.clone(),
                // If it has no node after all, it gets a successor before it goes.
                has_joined: provision.is_some(),
                password: Some(Digest::of(password.expose())),
                ..new
            });
        }
        // If this is cut short, the next survey finds the rest.
        self.store.set_surveyed(name, false).await?;
        for machine in machines {
            self.store.put(machine).await?;
        }
        self.end_survey(name, Survey::Done).await
    }

    /// The host whose instance a container's state or values name.
    fn host_in(
        &self,
        text: &str,
        hosts: &TaskName,
        container: &Machine,
    ) -> Result<Placement, MachineError> {
        let mut provisioned =
            self.store.of_set(hosts).filter_map(|host| Some((host, host.provision.as_ref()?)));
        let found = provisioned.find(|(_, it)| text.contains(&json!(it.instance_id).to_string()));
        let (host, Provision { instance_id, supported_containers, .. }) = found.ok_or_else(|| {
            MachineError::Conflict(format!(
                "the state of {} names no machine of '{hosts}' as its host; take that set back first",
                container.id
            ))
        })?;
        let kind = container.design.container_type.as_ref().or(supported_containers.first());
        Ok(Placement {
            id: host.id.clone(),
            instance_id: instance_id.clone(),
            container_type: kind.cloned().unwrap_or_default(),
        })
    }
}

/// The hold of a set for which `found` were found. `decisions` are what it would do without them.
pub fn hold(
    set: &TaskName,
    found: &[FoundMachine],
    decisions: Vec<MachineDecision>,
) -> HeldDecisions {
    let ids = Vec::from_iter(found.iter().map(|it| set.with_suffix(&it.nonce[..8]).to_string()));
    let mut id = Digest::of(&(set, &ids)).to_string();
    id.truncate(16);
    if ids.is_empty() {
        let reason = "the cluster's store was lost, and no member knew this set's machines, so they \
                      could be made twice. Ways out: restore Consul from a snapshot; or remove the \
                      old instances yourself, and approve to make new ones";
        return HeldDecisions { id, reason: reason.to_owned(), decisions };
    }
    let more = if ids.len() > MAX_LISTED { ", …" } else { "" };
    let reason = format!(
        "the store has no record of {} with resources that exist for this set ({}{more}), so \
         machines could be made twice. Ways out: restore the newest store; or approve to \
         take those machines back; or give the set another name, if they are another deployment's",
        words::count(ids.len(), "state"),
        ids[..ids.len().min(MAX_LISTED)].join(", "),
    );
    HeldDecisions { id, reason, decisions: Vec::new() }
}

fn is_machine_of(set: &TaskName, state: &str) -> bool {
    let suffix = state.strip_prefix(set.as_str()).and_then(|rest| rest.strip_prefix('-'));
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    suffix.is_some_and(|it| it.len() == 8 && it.bytes().all(is_digit))
}

/// A module must name its instance by the nonce, which starts with the end of the machine's id. If
/// the text lacks it, the module has not used it, and any will do.
fn nonce_in(text: &str, start: &str) -> String {
    let pattern = Regex::new(&format!("{start}[0-9a-f]{{8}}")).expect("`start` is hexadecimal");
    pattern.find(text).map_or_else(|| format!("{start:0<16}"), |found| found.as_str().to_owned())
}
