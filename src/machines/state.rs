//! All that is known of the sets and their machines: it feeds the reconciler, and records what that
//! decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Notify;
use uuid::Uuid;

use super::MachineError;
use super::census::Census;
use super::ledger::Ledger;
use super::reconcile::{self, Decision, Plan, SetPlan, Step, Target};
use super::view::{MachineStatus, SetStatus, View};
use crate::driver::local_module_digest;
use crate::engine::Engine;
use crate::files::blocking;
use crate::task::{
    Backoff, Design, Digest, Failure, Life, Machine, MachineSet, Presence, Reason, TaskName,
};

pub struct State {
    pub engine: Engine,
    pub ledger: Ledger,
    pub sets: BTreeMap<TaskName, Tracked>,
    /// Why a set's last reconciliation could not begin.
    pub setbacks: BTreeMap<TaskName, Failure>,
    pub mode: Mode,
    wake: Arc<Notify>,
    planned_in: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Daemon,
    /// Time stands still at this, so nothing is tried twice and nothing new can expire. Since it
    /// never watches, it goes by the clocks that earlier runs started.
    Once(Timestamp),
}

/// A set that is in the configuration.
pub struct Tracked {
    pub set: Arc<MachineSet>,
    pub census: Option<Census>,
    /// The id of a hold.
    pub approved: Option<String>,
    edition: Digest,
    /// The catalog had no fresh answer when it was last looked at.
    is_blind: bool,
}

impl State {
    pub async fn new(engine: Engine, ledger: Ledger, mode: Mode, wake: Arc<Notify>) -> Self {
        let (sets, setbacks, planned_in) = Default::default();
        let mut state =
            Self { engine: engine.clone(), ledger, sets, setbacks, mode, wake, planned_in };
        state.configure(engine).await;
        state
    }

    /// The new watches are opened before the old ones close, so those in common keep their answers.
    pub async fn configure(&mut self, mut engine: Engine) {
        engine.runner.store = engine.runner.store.for_machines();
        let config = engine.config.clone();
        let editions = blocking(move || {
            Vec::from_iter(config.machine_sets.iter().map(|set| {
                let (task, contents) = (&set.template, local_module_digest(&set.template, &config));
                // A local module is its contents, wherever they are.
                let source = contents.is_none().then_some(&task.module);
                edition(&set.design, &(source, &task.version, sorted(&task.arguments), contents))
            }))
        });
        let mut sets = BTreeMap::new();
        for (set, edition) in engine.config.machine_sets.iter().zip(editions.await) {
            let open = |it| Census::open(it, set.empty_ttl.is_some(), &engine.catalogs, &self.wake);
            let before = self.sets.get(&set.name);
            let tracked = Tracked {
                census: set.lookup.as_ref().map(open),
                approved: before.and_then(|it| it.approved.clone()),
                is_blind: before.is_none_or(|it| it.is_blind),
                set: Arc::new(set.clone()),
                edition,
            };
            sets.insert(set.name.clone(), tracked);
        }
        (self.engine, self.sets) = (engine, sets);
        self.setbacks.clear();
    }

    pub fn now(&self) -> Timestamp {
        match self.mode {
            Mode::Daemon => Timestamp::now(),
            Mode::Once(now) => now,
        }
    }

    pub fn backoff(&self, set: &TaskName) -> Backoff {
        self.sets.get(set).map_or(Backoff::DEFAULT, |it| it.set.template.retry)
    }

    /// Records what the catalogs say of each machine, and plans by that.
    pub async fn plan(&mut self) -> Result<Plan, MachineError> {
        self.ledger.tidy(&self.engine.config.machine_sets).await?;
        let (now, mut spent) = (self.now(), Duration::ZERO);
        for (name, tracked) in &mut self.sets {
            let began = Instant::now();
            let changes = tracked.observe(&self.ledger, self.mode, now);
            spent += began.elapsed();
            let is_blind = changes.is_none();
            for (id, presence) in changes.into_iter().flatten() {
                let see = |machine: &mut Machine| {
                    machine.has_joined |= !presence.nodes().is_empty();
                    machine.presence = presence;
                };
                self.ledger.update(&id, see).await?;
            }
            if is_blind && !tracked.is_blind {
                tracing::debug!(set = %name, "the catalog is stale, so nothing is retired");
            }
            tracked.is_blind = is_blind;
        }

        let began = Instant::now();
        let targets = Vec::from_iter(self.sets.values().map(|tracked| Target {
            set: &tracked.set,
            replicas: self.ledger.replicas(&tracked.set),
            edition: tracked.edition,
            is_fresh: !tracked.is_blind,
            approved: tracked.approved.as_deref(),
        }));
        let plan = reconcile::plan(&targets, self.ledger.machines(), now);
        self.planned_in = spent + began.elapsed();
        // An approval is for the plan as it stood, not for the same one on another day.
        for (name, tracked) in &mut self.sets {
            tracked.approved.take_if(|_| !plan.sets[name].is_approved);
        }
        Ok(plan)
    }

    pub async fn plan_of(&mut self, set: &TaskName) -> Result<SetPlan, MachineError> {
        Ok(self.plan().await?.sets.remove(set).unwrap_or_default())
    }

    /// Records those of the `agreed` decisions that still stand, and gives the runs that are due.
    /// Their machines count as busy from here on.
    pub async fn commit(
        &mut self,
        name: &TaskName,
        mut agreed: Vec<Decision>,
    ) -> Result<Vec<Step>, MachineError> {
        for decision in self.plan_of(name).await?.decisions {
            if let Some(at) = agreed.iter().position(|one| *one == decision) {
                self.decide(name, agreed.remove(at)).await?;
            }
        }
        for step in self.plan_of(name).await?.steps {
            if let Step::Place(id, host) = step {
                self.ledger.update(&id, |machine| machine.host = Some(host)).await?;
            }
        }
        let mut steps = self.plan_of(name).await?.steps;
        steps.retain(|step| match step {
            Step::Provision(id) | Step::Destroy(id) => {
                self.ledger.note(id, |machine| machine.is_busy = true);
                true
            }
            Step::Place(..) => false,
        });
        Ok(steps)
    }

    async fn decide(&mut self, name: &TaskName, decision: Decision) -> Result<(), MachineError> {
        let Some(Tracked { set, edition, approved, .. }) = self.sets.get_mut(name) else {
            return Ok(());
        };
        *approved = None;
        match decision {
            Decision::Create { replaces } => {
                let draw =
                    || Machine::new(name, nonce(), set.design.clone(), *edition, Timestamp::now());
                let mut machine = draw();
                while self.ledger.machines().contains_key(&machine.id) {
                    machine = draw();
                }
                Ok(self.ledger.put(Machine { replaces, ..machine }).await?)
            }
            Decision::Retire { id, reason } => {
                // First, so that a kill in between leaves a surplus, and not a machine to rebuild.
                if reason == Reason::Empty {
                    self.ledger.scale(set, self.ledger.replicas(set).saturating_sub(1)).await?;
                }
                self.ledger.update(&id, |machine| machine.retire(reason)).await
            }
        }
    }

    pub fn view(&self, plan: &Plan) -> View {
        let status = |(name, plan): (&TaskName, &SetPlan)| {
            let tracked = self.sets.get(name);
            let host_set = tracked.and_then(|it| it.set.design.host_set.as_ref());
            SetStatus {
                name: name.to_string(),
                configured: tracked.is_some(),
                replicas: tracked.map(|it| self.ledger.replicas(&it.set)),
                alive: alive(&self.ledger, name),
                host_set: host_set.map(ToString::to_string),
                hold: plan.hold.as_ref().map(Into::into),
                stale: tracked.and_then(|it| it.census.as_ref()?.stale()),
                error: self.setbacks.get(name).map(|it| it.message.clone()),
            }
        };
        let mut machines = Vec::from_iter(self.ledger.machines().values());
        machines.sort_by_key(|machine| (&machine.set, machine.created));
        let show = |it: &Machine| MachineStatus::new(it, plan.sets[&it.set].waits.get(&it.id));
        View {
            sets: plan.sets.iter().map(status).collect(),
            machines: machines.into_iter().map(show).collect(),
            planned_in: self.planned_in,
        }
    }
}

impl Tracked {
    /// The machines whose presence has changed; `None` if the catalog has no fresh answer.
    fn observe(
        &mut self,
        ledger: &Ledger,
        mode: Mode,
        now: Timestamp,
    ) -> Option<Vec<(TaskName, Presence)>> {
        let name = &self.set.name;
        let Some(census) = &mut self.census else {
            let seen = ledger.of_set(name).filter(|it| it.presence != Presence::Unknown);
            return Some(seen.map(|machine| (machine.id.clone(), Presence::Unknown)).collect());
        };
        let is_member = |machine: &&Machine| {
            let old = machine.replaces.as_ref().and_then(|old| ledger.machines().get(old));
            machine.life == Life::Alive && old.is_none_or(|old| old.life != Life::Alive)
        };
        census.want_occupancy(
            ledger.of_set(name).filter(is_member).count() > ledger.replicas(&self.set),
        );
        let (count, was_blind) = (census.count()?, self.is_blind && mode == Mode::Daemon);
        Some(reconcile::observe(name, ledger.machines(), &count.nodes()?, was_blind, now))
    }
}

fn alive(ledger: &Ledger, set: &TaskName) -> usize {
    ledger.of_set(set).filter(|machine| machine.life == Life::Alive).count()
}

/// A change in this replaces every machine, in every installation: it is part of the store's format.
fn edition(design: &Design, module: &impl serde::Serialize) -> Digest {
    let Design { series, constraints, host_set, container_type, recipe: _ } = design;
    Digest::of(&(module, series, sorted(constraints), host_set, container_type))
}

/// So that the order in which keys are written replaces no machine.
fn sorted(values: &crate::task::Values) -> serde_json::Value {
    let mut value = serde_json::Value::from(values.clone());
    value.sort_all_objects();
    value
}

/// Short enough to go into a host name.
fn nonce() -> String {
    let mut nonce = Digest::of(&Uuid::new_v4()).to_string();
    nonce.truncate(16);
    nonce
}
