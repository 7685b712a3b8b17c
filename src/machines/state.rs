//! All that is known of the sets and their machines: it feeds the reconciler, and records what that
//! decides.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Notify;
use uuid::Uuid;

use super::MachineError;
use super::editions::{ModuleUse, edition, source_files};
use super::grouped::{BySet, SetResults};
use super::node_watch::NodeWatch;
use super::reconcile::{
    self, DesiredSet, FleetPlan, HostLoads, MachineDecision, MachineStep, SetPlan,
};
use super::store::MachineStore;
use super::survey::{self, Survey};
use super::view::{FleetView, FrozenSet, MachineStatus, SetStatus};
use crate::driver::{ModuleFiles, Transcript, local_path};
use crate::engine::Engine;
use crate::files::blocking;
use crate::task::{
    Backoff, Digest, Failure, Life, Machine, MachineSet, Presence, Reason, Task, TaskName,
};

pub struct FleetState {
    pub engine: Engine,
    pub store: MachineStore,
    pub sets: BTreeMap<TaskName, ConfiguredSet>,
    /// Why a set's last reconciliation could not begin.
    pub failures: BTreeMap<TaskName, Failure>,
    pub mode: ControllerMode,
    /// What each machine's run in progress prints.
    pub transcripts: BTreeMap<TaskName, Transcript>,
    /// How many runs of each local module are in progress.
    module_runs: BTreeMap<PathBuf, usize>,
    wake: Arc<Notify>,
    planned_in: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ControllerMode {
    Daemon,
    /// One pass, with the time fixed at this value, so nothing is retried and nothing new expires.
    /// Timeouts count from when an earlier run first saw the condition.
    Once(Timestamp),
}

/// A set that is in the configuration.
pub struct ConfiguredSet {
    pub set: Arc<MachineSet>,
    pub node_watch: Option<NodeWatch>,
    /// The id of the hold that a person has approved.
    pub approved: Option<String>,
    pub survey: Survey,
    /// As `DesiredSet::current`, with the one that was seen last at the end.
    editions: Vec<Digest>,
    /// The catalog had no fresh answer when it was last looked at.
    is_blind: bool,
}

impl FleetState {
    pub async fn new(
        engine: Engine,
        store: MachineStore,
        mode: ControllerMode,
        wake: Arc<Notify>,
    ) -> Result<Self, MachineError> {
        let (sets, failures, transcripts, module_runs, planned_in) = Default::default();
        let mut state = Self {
            engine: engine.clone(),
            store,
            sets,
            failures,
            mode,
            transcripts,
            module_runs,
            wake,
            planned_in,
        };
        state.configure(engine).await?;
        Ok(state)
    }

    /// The new watches are opened before the old ones close, so those in common keep their answers.
    pub async fn configure(&mut self, mut engine: Engine) -> Result<(), MachineError> {
        engine.runner.store = engine.runner.store.for_machines();
        let mut sets = BTreeMap::new();
        for set in &engine.config.machine_sets {
            // A module that cannot be looked at counts as away, and its machines' runs say why.
            let files = self.look_at_module(&set.template).await;
            let editions =
                Vec::from_iter(files.ok().and_then(|files| edition(set, files.as_ref())));
            let is_whole = self.store.is_surveyed(&set.name).await?
                && !self.has_unknown_copy(&set.name, &engine);
            let survey = if is_whole { Survey::Done } else { Survey::Due };
            let open =
                |it| NodeWatch::open(it, set.empty_ttl.is_some(), &engine.catalogs, &self.wake);
            let before = self.sets.get(&set.name);
            let tracked = ConfiguredSet {
                node_watch: set.lookup.as_ref().map(open),
                approved: before.and_then(|it| it.approved.clone()),
                is_blind: before.is_none_or(|it| it.is_blind),
                set: Arc::new(set.clone()),
                survey,
                editions,
            };
            sets.insert(set.name.clone(), tracked);
        }
        (self.engine, self.sets) = (engine, sets);
        self.failures.clear();
        Ok(())
    }

    /// To be called before a machine's run, and followed by `end_module_run` unless it fails. Says
    /// whether the set's module has changed since it was last looked at.
    pub async fn begin_module_run(
        &mut self,
        set: &TaskName,
        task: &Task,
    ) -> Result<bool, MachineError> {
        local_path(task).into_iter().for_each(|dir| *self.module_runs.entry(dir).or_default() += 1);
        let files = self.look_at_module(task).await.inspect_err(|_| self.count_run_out(task))?;
        let tracked = self.sets.get_mut(set).filter(|it| it.set.template.module == task.module);
        let Some((now, tracked)) =
            tracked.and_then(|it| Some((edition(&it.set, files.as_ref())?, it)))
        else {
            return Ok(false);
        };
        let has_changed = tracked.editions.last() != Some(&now);
        tracked.editions.retain(|edition| *edition != now);
        tracked.editions.push(now);
        Ok(has_changed)
    }

    pub async fn end_module_run(&mut self, task: &Task) {
        self.count_run_out(task);
        if let Err(error) = self.look_at_module(task).await {
            tracing::warn!(%error, "cannot note which files the module has written");
        }
    }

    fn count_run_out(&mut self, task: &Task) {
        local_path(task)
            .into_iter()
            .for_each(|dir| _ = self.module_runs.entry(dir).and_modify(|runs| *runs -= 1));
    }

    async fn look_at_module(&self, task: &Task) -> Result<Option<ModuleFiles>, MachineError> {
        let usage = match local_path(task).and_then(|dir| self.module_runs.get(&dir)) {
            _ if self.store.is_in_memory() => ModuleUse::Inspected,
            Some(1..) => ModuleUse::Running,
            _ => ModuleUse::Idle,
        };
        let (task, config) = (task.clone(), self.engine.config.clone());
        Ok(blocking(move || source_files(&task, &config, usage)).await?)
    }

    pub fn now(&self) -> Timestamp {
        match self.mode {
            ControllerMode::Daemon => Timestamp::now(),
            ControllerMode::Once(now) => now,
        }
    }

    /// For a step that has waited for a slot, while a freeze may have begun.
    pub fn is_frozen(&self, step: &MachineStep) -> bool {
        let (freezes, machines) = (self.engine.runner.freezes(), self.store.machines());
        let freeze = machines.get(step.machine()).and_then(|it| freezes.over_set(it.set.as_str()));
        freeze.is_some_and(|freeze| !step.is_allowed_by(freeze, machines))
    }

    pub fn backoff(&self, set: &TaskName) -> Backoff {
        self.sets.get(set).map_or(Backoff::DEFAULT, |it| it.set.template.retry)
    }

    /// Records what the catalogs say of each machine, and plans by that.
    pub async fn plan(&mut self) -> Result<FleetPlan, MachineError> {
        self.store.tidy(|name| self.sets.get(name).map(|it| &*it.set)).await?;
        let (now, began) = (self.now(), Instant::now());
        let observed = self.observe(now);
        let spent = began.elapsed();
        for ((name, tracked), changes) in self.sets.iter_mut().zip(observed) {
            let is_blind = changes.is_none();
            for (id, presence) in changes.into_iter().flatten() {
                let see = |machine: &mut Machine| {
                    machine.has_joined |= !presence.nodes().is_empty();
                    if let Some(node) = presence.nodes().first() {
                        (machine.last_node, machine.hidden_by) = (Some(node.clone()), None);
                    }
                    machine.presence = presence;
                };
                self.store.update(&id, see).await?;
            }
            if is_blind && !tracked.is_blind {
                tracing::debug!(set = %name, "the catalog is stale, so nothing is retired");
            }
            tracked.is_blind = is_blind;
        }

        let began = Instant::now();
        let targets = Vec::from_iter(self.sets.values().map(|tracked| DesiredSet {
            set: &tracked.set,
            replicas: self.store.replicas(&tracked.set),
            edition: tracked.edition(),
            current: &tracked.editions,
            is_fresh: !tracked.is_blind,
            approved: tracked.approved.as_deref(),
        }));
        let mut plan = reconcile::plan(&targets, self.store.machines(), now);
        self.planned_in = spent + began.elapsed();
        // An approval lapses when its plan does, so it cannot apply to an equal plan later.
        for (name, tracked) in &mut self.sets {
            let Some(plan) = plan.sets.get_mut(name) else { continue };
            tracked.approved.take_if(|_| !plan.is_approved);
            match &tracked.survey {
                Survey::Done => {}
                Survey::Due => *plan = SetPlan { needs_survey: true, ..SetPlan::default() },
                Survey::Held(found) => {
                    let hold = survey::hold(name, found, std::mem::take(&mut plan.decisions));
                    *plan = SetPlan { hold: Some(hold), ..SetPlan::default() };
                }
            }
        }
        let freezes = self.engine.runner.freezes();
        for (name, plan) in &mut plan.sets {
            freezes.over_set(name.as_str()).inspect(|it| plan.obey(it, self.store.machines()));
        }
        plan.next = plan.next.into_iter().chain(freezes.next_change).min();
        Ok(plan)
    }

    /// What the catalog has changed for each configured set, in the order of their names.
    fn observe(&mut self, now: Timestamp) -> Vec<Option<Vec<(TaskName, Presence)>>> {
        let machines = self.store.machines();
        let (by_set, hosts) = (reconcile::by_set(machines), HostLoads::new(machines));
        let observed = self.sets.iter_mut().map(|(name, tracked)| {
            let own = by_set.get(name).map_or(&[][..], Vec::as_slice);
            tracked.observe(own, &hosts, &self.store, self.mode, now)
        });
        observed.collect()
    }

    /// Records those of each set's `agreed` decisions that still stand, and gives the set's runs
    /// that are due. Their machines count as busy from here on.
    pub async fn commit(
        &mut self,
        agreed: BySet<Vec<MachineDecision>>,
    ) -> Result<SetResults<Vec<MachineStep>>, MachineError> {
        let mut results = SetResults::new();
        let mut plan = self.plan().await?;
        for (name, agreed) in agreed {
            let decided = self.decide_agreed(&name, plan.take(&name).decisions, agreed).await;
            results.insert(name, decided.map(|()| Vec::new()));
        }

        let mut plan = self.plan().await?;
        for (name, result) in &mut results {
            if result.is_ok() {
                *result = self.place(plan.take(name).steps).await.map(|()| Vec::new());
            }
        }

        let mut plan = self.plan().await?;
        for (name, result) in &mut results {
            let Ok(due) = result else { continue };
            for step in plan.take(name).steps {
                if let MachineStep::Provision(id) | MachineStep::Destroy(id) = &step {
                    self.store.note(id, |machine| machine.is_busy = true);
                    due.push(step);
                }
            }
        }
        Ok(results)
    }

    async fn decide_agreed(
        &mut self,
        name: &TaskName,
        planned: Vec<MachineDecision>,
        agreed: Vec<MachineDecision>,
    ) -> Result<(), MachineError> {
        let mut unused = BTreeMap::<_, usize>::new();
        agreed.into_iter().for_each(|decision| *unused.entry(decision).or_default() += 1);
        for decision in planned {
            if let Some(count @ 1..) = unused.get_mut(&decision) {
                *count -= 1;
                self.decide(name, decision).await?;
            }
        }
        Ok(())
    }

    /// Records the host of each container that `steps` place.
    async fn place(&mut self, steps: Vec<MachineStep>) -> Result<(), MachineError> {
        for step in steps {
            if let MachineStep::Place(id, host) = step {
                self.store.update(&id, |machine| machine.host = Some(host)).await?;
            }
        }
        Ok(())
    }

    async fn decide(
        &mut self,
        name: &TaskName,
        decision: MachineDecision,
    ) -> Result<(), MachineError> {
        let Some(tracked) = self.sets.get_mut(name) else { return Ok(()) };
        tracked.approved = None;
        let (set, edition) = (&tracked.set, tracked.edition());
        match decision {
            MachineDecision::Create { replaces } => {
                let draw =
                    || Machine::new(name, nonce(), set.design.clone(), edition, Timestamp::now());
                let mut machine = draw();
                while self.store.machines().contains_key(&machine.id) {
                    machine = draw();
                }
                Ok(self.store.put(Machine { replaces, ..machine }).await?)
            }
            MachineDecision::Retire { id, reason } => {
                // The size is lowered first, so that a kill in between leaves a surplus and not a
                // missing machine.
                if reason == Reason::Empty {
                    self.store.scale(set, self.store.replicas(set).saturating_sub(1)).await?;
                }
                self.store.update(&id, |machine| machine.retire(reason)).await
            }
        }
    }

    pub fn view(&self, plan: &FleetPlan) -> FleetView {
        let by_set = reconcile::by_set(self.store.machines());
        let status = |(name, plan): (&TaskName, &SetPlan)| {
            let own = by_set.get(name).into_iter().flatten();
            let alive = own.clone().filter(|machine| machine.life == Life::Alive);
            let is_alive =
                |id: &TaskName| self.store.get(id).is_ok_and(|it| it.life == Life::Alive);
            let tracked = self.sets.get(name);
            let host_set = tracked.and_then(|it| it.set.design.host_set.as_ref());
            SetStatus {
                name: name.to_string(),
                configured: tracked.is_some(),
                replicas: tracked.map(|it| self.store.replicas(&it.set)),
                alive: alive.clone().count(),
                successors: alive.filter(|it| it.replaces.as_ref().is_some_and(is_alive)).count(),
                failed: own.filter(|machine| machine.has_failed()).count(),
                host_set: host_set.map(ToString::to_string),
                hold: plan.hold.as_ref().map(Into::into),
                frozen: plan.frozen.as_ref().map(|(freeze, put_off)| FrozenSet {
                    freeze: freeze.terms(),
                    waiting: put_off.iter().collect(),
                }),
                stale: tracked.and_then(|it| it.node_watch.as_ref()?.stale()),
                error: self.failures.get(name).map(|it| it.message.clone()),
            }
        };
        let show = |it: &&Machine| MachineStatus::new(it, plan.sets[&it.set].waits.get(&it.id));
        FleetView {
            sets: plan.sets.iter().map(status).collect(),
            machines: by_set.values().flatten().map(show).collect(),
            waits: plan.sets.values().flat_map(|it| it.waits.clone()).collect(),
            planned_in: self.planned_in,
        }
    }
}

impl ConfiguredSet {
    /// The edition that a machine gets if it is made now.
    pub fn edition(&self) -> Digest {
        self.editions.last().copied().unwrap_or_else(|| Digest::of(&"the module is away"))
    }

    /// The machines whose presence has changed; `None` if the catalog has no fresh answer.
    fn observe(
        &mut self,
        own: &[&Machine],
        hosts: &HostLoads,
        store: &MachineStore,
        mode: ControllerMode,
        now: Timestamp,
    ) -> Option<Vec<(TaskName, Presence)>> {
        let Some(node_watch) = &mut self.node_watch else {
            let seen = own.iter().filter(|it| it.presence != Presence::Unknown);
            return Some(seen.map(|machine| (machine.id.clone(), Presence::Unknown)).collect());
        };
        let is_member = |machine: &&Machine| {
            let old = machine.replaces.as_ref().and_then(|old| store.machines().get(old));
            machine.life == Life::Alive && old.is_none_or(|old| old.life != Life::Alive)
        };
        node_watch.want_occupancy(
            own.iter().copied().filter(is_member).count() > store.replicas(&self.set),
        );
        let (snapshot, was_blind) =
            (node_watch.snapshot()?, self.is_blind && mode == ControllerMode::Daemon);
        Some(reconcile::observe(own, hosts, &snapshot.nodes()?, was_blind, now))
    }
}

/// A random name that is short enough to go into a host name.
fn nonce() -> String {
    let mut nonce = Digest::of(&Uuid::new_v4()).to_string();
    nonce.truncate(16);
    nonce
}
