//! Machines and sets as they are shown.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::reconcile::{HeldDecisions, MachineDecision};
use crate::task::{
    FreezeTerms, Life, Machine, NamePatterns, Presence, Reason, Stale, TaskName, Trace,
};

#[derive(Clone)]
pub struct FleetView {
    /// The sets are sorted by name.
    pub sets: Vec<SetStatus>,
    /// The machines are sorted by set, and then oldest first.
    pub machines: Vec<MachineStatus>,
    /// How long it took to match the nodes and to plan.
    pub planned_in: Duration,
    /// What machines are waiting for, by the plan that this view shows.
    pub(super) waits: BTreeMap<TaskName, String>,
}

impl FleetView {
    pub fn set(&self, name: &str) -> Option<SetStatus> {
        self.sets.iter().find(|set| set.name == name).cloned()
    }

    pub fn limited_to(&self, sets: &NamePatterns) -> Self {
        let mut view = self.clone();
        view.sets.retain(|it| sets.matches(&it.name));
        view.machines.retain(|it| sets.matches(&it.set));
        view
    }

    /// Shows a change in one machine without planning anew.
    pub(super) fn update(&mut self, machine: &Machine) {
        let key = (machine.set.as_str(), machine.created, machine.id.as_str());
        let found = self.machines.binary_search_by(|it| (&*it.set, it.created, &*it.id).cmp(&key));
        if let Ok(place) = found {
            self.machines[place] = MachineStatus::new(machine, self.waits.get(&machine.id));
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SetStatus {
    pub name: String,
    /// False once it has been removed from the configuration and still has machines.
    pub configured: bool,
    /// How many it is to have now; null unless it is configured.
    pub replicas: Option<usize>,
    /// Successors included.
    pub alive: usize,
    /// How many of those wait to take another's place.
    #[serde(default)]
    pub successors: usize,
    /// How many of its machines have failed, or say so.
    #[serde(default)]
    pub failed: usize,
    pub host_set: Option<String>,
    pub hold: Option<HoldStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen: Option<FrozenSet>,
    /// While its catalog is stale, nothing is retired.
    pub stale: Option<Stale>,
    /// Why its last reconciliation could not begin.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HoldStatus {
    pub id: String,
    pub reason: String,
    #[serde(flatten)]
    pub proposal: Proposal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FrozenSet {
    #[serde(flatten)]
    pub freeze: FreezeTerms,
    /// What is decided when the freeze ends.
    pub waiting: Proposal,
}

/// What a set would gain and lose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Proposal {
    /// Successors included.
    pub create: usize,
    /// The ids of the machines that would get a successor.
    pub replace: Vec<String>,
    pub retire: Vec<Retirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Retirement {
    pub id: String,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MachineStatus {
    pub id: String,
    pub set: String,
    pub nonce: String,
    pub life: Life,
    /// Why it was retired.
    pub reason: Option<Reason>,
    /// `pending`, `provisioning`, `provisioned`, `failed`, `retiring`, `destroying` or `destroyed`;
    /// or, while it is alive and tfsync has no failure to show, what it has reported of itself.
    pub status: String,
    /// The failure, or what it is waiting for, or what it has reported.
    pub message: String,
    /// Whether its last run failed, or it has reported a failure itself.
    pub failed: bool,
    /// Null until it is provisioned.
    pub instance_id: Option<String>,
    pub hardware: Value,
    pub supported_containers: Vec<String>,
    pub node_condition: NodeCondition,
    /// The name of its node, if it has exactly one.
    pub node: Option<String>,
    pub nodes: Vec<String>,
    /// The id of the machine that this container is on.
    pub host: Option<String>,
    pub container_type: Option<String>,
    /// The id of the machine that it was made to replace.
    pub replaces: Option<String>,
    pub series: String,
    pub constraints: Value,
    #[schema(value_type = String, format = DateTime)]
    pub created: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_retry: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeCondition {
    /// It is not provisioned, or no catalog has answered for it.
    Unknown,
    NoNode,
    SeveralNodes,
    Joined,
    Empty,
}

impl MachineStatus {
    pub(super) fn new(machine: &Machine, wait: Option<&String>) -> Self {
        let Machine { design, host, provision, failure, presence, .. } = machine;
        let own = machine.own_report.as_ref().filter(|_| machine.life == Life::Alive);
        let status = match (machine.life, own) {
            _ if failure.is_some() => "failed",
            (_, Some(report)) => &report.status,
            (Life::Alive, _) if provision.is_some() => "provisioned",
            (Life::Alive, _) if machine.trace == Trace::Nothing => "pending",
            (Life::Alive, _) => "provisioning",
            (Life::Dying, _) if machine.is_busy => "destroying",
            (Life::Dying, _) => "retiring",
            (Life::Dead, _) => "destroyed",
        };
        let message = failure.as_ref().map(|it| &it.message).or(wait).or(own.map(|it| &it.message));
        let kind = host.as_ref().map(|host| &host.container_type);
        Self {
            id: machine.id.to_string(),
            set: machine.set.to_string(),
            nonce: machine.nonce.clone(),
            life: machine.life,
            reason: machine.reason,
            status: status.to_owned(),
            message: message.cloned().unwrap_or_default(),
            failed: machine.has_failed(),
            instance_id: machine.instance_id().map(str::to_owned),
            hardware: provision.as_ref().map(|it| it.hardware.clone()).unwrap_or_default(),
            supported_containers: provision
                .iter()
                .flat_map(|it| it.supported_containers.clone())
                .collect(),
            node_condition: presence.into(),
            node: presence.nodes().first().filter(|_| presence.nodes().len() == 1).cloned(),
            nodes: presence.nodes().to_vec(),
            host: host.as_ref().map(|host| host.id.to_string()),
            container_type: kind.or(design.container_type.as_ref()).cloned(),
            replaces: machine.replaces.as_ref().map(ToString::to_string),
            series: design.series.clone(),
            constraints: design.constraints.clone().into(),
            created: machine.created,
            next_retry: failure.as_ref().and_then(|it| it.retry_at).filter(|_| !machine.is_busy),
        }
    }
}

impl From<&Presence> for NodeCondition {
    fn from(presence: &Presence) -> Self {
        match presence {
            Presence::Unknown => Self::Unknown,
            Presence::NoNode { .. } => Self::NoNode,
            Presence::SeveralNodes { .. } => Self::SeveralNodes,
            Presence::Joined { .. } => Self::Joined,
            Presence::Empty { .. } => Self::Empty,
        }
    }
}

impl From<&HeldDecisions> for HoldStatus {
    fn from(HeldDecisions { id, reason, decisions }: &HeldDecisions) -> Self {
        Self { id: id.clone(), reason: reason.clone(), proposal: decisions.iter().collect() }
    }
}

impl<'a> FromIterator<&'a MachineDecision> for Proposal {
    fn from_iter<T: IntoIterator<Item = &'a MachineDecision>>(decisions: T) -> Self {
        let mut proposal = Self::default();
        for decision in decisions {
            match decision {
                MachineDecision::Create { replaces } => {
                    proposal.create += 1;
                    proposal.replace.extend(replaces.as_ref().map(ToString::to_string));
                }
                MachineDecision::Retire { id, reason } => {
                    proposal.retire.push(Retirement { id: id.to_string(), reason: *reason });
                }
            }
        }
        proposal
    }
}
