//! A model of Terraform with a state for each task, and of the device that it configures.
//!
//! The module makes one resource for each instance. As with real Terraform when it is interrupted,
//! each change that reaches the device also reaches the state, unless Terraform is killed. The state
//! has no lock, so two applies at once are a fault that the device notices.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use super::faults::Faults;
use super::history::ABSENT_MODULE;
use crate::driver::{
    Consent, DiscardResult, Driver, DriverError, Intent, Job, State, StateAccess, StateCopies,
    StateCopy, TaskSource,
};
use crate::render::Site;
use crate::task::{Changes, Digest, Outputs, Plan, Signature, StateSummary, Task};

/// How long a plan takes, and each change of an apply.
const STEP: Duration = Duration::from_secs(1);
/// The file of the module that declares its resources.
pub const RESOURCES_FILE: &str = "main.tf";

/// Every apply of it fails.
pub const BAD_EDITION: u8 = 99;

/// From an instance's key to the edition of the task that made or last changed its resource.
pub type Resources = BTreeMap<String, u8>;

#[derive(Clone)]
pub struct ModelTerraform {
    infrastructure: Arc<Mutex<Infrastructure>>,
    faults: Faults,
}

/// All that outlives the process.
#[derive(Default)]
pub struct Infrastructure {
    workspaces: BTreeMap<String, ModelWorkspace>,
    /// How each of the next applies goes wrong.
    pub mishaps: VecDeque<Mishap>,
    /// What the device has noticed.
    pub complaints: Vec<String>,
    /// The tasks that have tried to apply `BAD_EDITION`.
    pub broken: BTreeSet<String>,
}

/// Each has the number of changes that the apply makes first.
#[derive(Clone, Copy)]
pub enum Mishap {
    Fails(usize),
    /// None of those changes reaches the state.
    IsKilled(usize),
}

#[derive(Default)]
pub struct ModelWorkspace {
    pub state: Option<ModelState>,
    /// The state as it was before the last apply that changed a resource.
    pub earlier_state: Option<ModelState>,
    pub device: Resources,
    /// How many have begun.
    pub applies: usize,
    /// How often its state has been read.
    pub reads: usize,
    /// What a killed Terraform made. The next one to create such a resource adopts it.
    unrecorded: BTreeSet<String>,
    copy: Option<(ModelState, Timestamp)>,
    saved_plan: Option<SavedPlan>,
    is_applying: bool,
    /// Whether the last plan that was let through had a person's consent to empty the pool.
    may_be_emptied: bool,
    lineages: usize,
}

#[derive(Clone, Default, PartialEq)]
pub struct ModelState {
    lineage: usize,
    serial: u64,
    resources: Resources,
    signature: Option<Signature>,
}

struct SavedPlan {
    state: Option<ModelState>,
    /// The state's resources as the device has them.
    from: Resources,
    to: Resources,
}

impl Infrastructure {
    pub fn of(&mut self, task: &str) -> &mut ModelWorkspace {
        self.workspaces.entry(task.to_owned()).or_default()
    }

    /// The workspaces that have a state.
    pub fn states(&self) -> impl Iterator<Item = (&String, &ModelWorkspace)> {
        self.all().filter(|(_, workspace)| workspace.state.is_some())
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &ModelWorkspace)> {
        self.workspaces.iter()
    }

    pub fn process_ended(&mut self) {
        self.workspaces.values_mut().for_each(|workspace| workspace.is_applying = false);
    }
}

impl ModelWorkspace {
    fn write_state(&mut self, resources: &Resources, job: &Job) {
        if self.state.is_none() {
            self.lineages += 1;
        }
        let state = self
            .state
            .get_or_insert(ModelState { lineage: self.lineages, ..ModelState::default() });
        (state.serial, state.resources) = (state.serial + 1, resources.clone());
        state.signature = job.root.signature.clone();
    }
}

impl ModelState {
    fn read(&self) -> State {
        let summary = StateSummary {
            lineage: self.lineage.to_string(),
            serial: self.serial,
            resources: Some(self.resources.keys().cloned().collect()),
            contents: Some(Digest::of(&self.resources)),
            signature: self.signature.clone(),
        };
        State { summary, text: Vec::new() }
    }
}

impl ModelTerraform {
    pub fn new(faults: Faults) -> Self {
        Self { infrastructure: Arc::default(), faults }
    }

    pub fn infrastructure(&self) -> MutexGuard<'_, Infrastructure> {
        self.infrastructure.lock().unwrap()
    }

    fn with<T>(&self, task: &Task, work: impl FnOnce(&mut ModelWorkspace) -> T) -> T {
        work(self.infrastructure().of(task.state_name().as_str()))
    }

    fn complain(&self, task: &Task, complaint: &str) {
        self.infrastructure().complaints.push(format!("task {}: {complaint}", task.name));
    }

    async fn step(&self, job: &Job) -> Result<(), DriverError> {
        let slept = job.cancel.run_until_cancelled(tokio::time::sleep(STEP)).await;
        self.faults.pause().await;
        slept.ok_or_else(|| DriverError::Interrupted("terraform".to_owned()))
    }

    async fn planned(&self, job: &Job, intent: Intent) -> Result<(Plan, SavedPlan), DriverError> {
        self.validate(job).await?;
        let (state, mut from) = self.with(&job.task, |it| (it.state.clone(), it.device.clone()));
        from.retain(|key, _| state.as_ref().is_some_and(|state| state.resources.contains_key(key)));
        let is_declared = declares_resources(&job.task);
        if !is_declared && state.is_none() {
            // Nothing could tell that a module is incomplete before its first apply.
            return Err(failed("the module is incomplete", false));
        }
        let to =
            if is_declared && intent == Intent::Converge { wanted(job) } else { Resources::new() };
        let changes = count(&from, &to);
        let plan = Plan {
            changes,
            changes_present: changes != Changes::default(),
            resources: Some(from.len()),
            deleted: changes.destroy,
            addresses: to.keys().cloned().collect(),
            ..Plan::default()
        };
        Ok((plan, SavedPlan { state, from, to }))
    }

    async fn carry_out(&self, job: &Job, plan: SavedPlan) -> Result<Changes, DriverError> {
        let overlaps = self.with(&job.task, |workspace| {
            workspace.applies += 1;
            if plan.from != plan.to {
                workspace.earlier_state = plan.state.clone();
            }
            std::mem::replace(&mut workspace.is_applying, true)
        });
        if overlaps {
            self.complain(&job.task, "two applies ran at once");
        }
        let result = self.change_each(job, &plan.from, &plan.to).await;
        self.with(&job.task, |workspace| workspace.is_applying = false);
        self.faults.pause().await;
        result.map(|()| count(&plan.from, &plan.to))
    }

    async fn change_each(
        &self,
        job: &Job,
        from: &Resources,
        to: &Resources,
    ) -> Result<(), DriverError> {
        if job.task.arguments["edition"] == BAD_EDITION {
            self.infrastructure().broken.insert(job.task.name.to_string());
            return Err(failed("the device refuses this edition", false));
        }
        let mishap = self.infrastructure().mishaps.pop_front();
        let is_killed = matches!(mishap, Some(Mishap::IsKilled(_)));
        let limit = mishap.map_or(usize::MAX, |(Mishap::Fails(it) | Mishap::IsKilled(it))| it);
        let made = to.iter().filter(|(key, edition)| from.get(*key) != Some(edition));
        let gone = from.keys().filter(|key| !to.contains_key(*key));
        let keys = Vec::from_iter(made.map(|(key, _)| key).chain(gone).take(limit));
        let mut recorded = from.clone();
        for key in &keys {
            self.step(job).await?;
            let is_twice = self.with(&job.task, |workspace| {
                let set = |resources: &mut Resources| match to.get(*key) {
                    Some(edition) => resources.insert((*key).clone(), *edition),
                    None => resources.remove(*key),
                };
                let (was_known, existed) =
                    (set(&mut recorded).is_some(), set(&mut workspace.device).is_some());
                let is_adopted = workspace.unrecorded.remove(*key);
                match is_killed {
                    true => workspace.unrecorded.extend((!was_known).then(|| (*key).clone())),
                    false => workspace.write_state(&recorded, job),
                }
                existed && !was_known && !is_adopted
            });
            if is_twice {
                self.complain(&job.task, &format!("{key} was made twice"));
            }
        }
        match mishap {
            None => self.with(&job.task, |workspace| workspace.write_state(to, job)),
            Some(Mishap::Fails(_)) => return Err(failed("the device refused", !keys.is_empty())),
            Some(Mishap::IsKilled(_)) => {
                let creating =
                    keys.into_iter().filter(|key| !from.contains_key(*key)).cloned().collect();
                let [command, why] = ["terraform", "it was killed"].map(str::to_owned);
                return Err(DriverError::CutShort { command, why, creating });
            }
        }
        Ok(())
    }

    /// For a plan that is about to be applied.
    fn check_consent(&self, job: &Job, plan: &SavedPlan, consent: Consent) {
        let may_be_emptied = self.with(&job.task, |workspace| {
            workspace.may_be_emptied = plan.to.is_empty()
                && (workspace.may_be_emptied
                    || consent == Consent::Person
                    || job.task.guard.min_instances.is_none());
            workspace.may_be_emptied
        });
        if plan.to.is_empty() && !plan.from.is_empty() {
            if !may_be_emptied {
                self.complain(&job.task, "a guarded pool was emptied without approval");
            } else if !declares_resources(&job.task) && !wanted(job).is_empty() {
                self.complain(&job.task, "a pool was emptied while its module was away");
            }
        }
    }
}

#[async_trait]
impl Driver for ModelTerraform {
    fn site(&self, task: &Task, _: &TaskSource) -> Site<'_> {
        Site {
            backend: None,
            source: task.module.clone(),
            aliases: Vec::new(),
            sensitive_variables: true,
            can_sign: true,
        }
    }

    fn digest(&self, _: &Task) -> Digest {
        Digest::of(&"model")
    }

    async fn apply(&self, job: &Job, intent: Intent) -> Result<Changes, DriverError> {
        let (_, plan) = self.planned(job, intent).await?;
        if intent == Intent::Converge {
            self.check_consent(job, &plan, Consent::Guards);
        }
        self.carry_out(job, plan).await
    }

    async fn plan(&self, job: &Job) -> Result<Plan, DriverError> {
        let (plan, saved) = self.planned(job, Intent::Converge).await?;
        self.with(&job.task, |workspace| workspace.saved_plan = Some(saved));
        Ok(plan)
    }

    async fn plan_json(&self, _: &Job) -> Result<Vec<u8>, DriverError> {
        Err(failed("only hooks read a plan's JSON, and the model has none", false))
    }

    async fn apply_plan(&self, job: &Job, consent: Consent) -> Result<Changes, DriverError> {
        self.with(&job.task, |it| {
            it.may_be_emptied |= consent == Consent::Person
                && it.saved_plan.as_ref().is_some_and(|it| it.to.is_empty());
        });
        self.step(job).await?;
        let plan = self.with(&job.task, |it| it.saved_plan.take().filter(|p| p.state == it.state));
        let plan = plan.ok_or(DriverError::StalePlan)?;
        self.check_consent(job, &plan, consent);
        self.carry_out(job, plan).await
    }

    async fn discard_plan(&self, task: &Task) -> Result<DiscardResult, DriverError> {
        self.faults.pause().await;
        self.with(task, |workspace| workspace.saved_plan = None);
        Ok(DiscardResult::Discarded)
    }

    async fn background_plan(&self, job: &Job) -> Result<Plan, DriverError> {
        self.inspect(job, Intent::Converge).await
    }

    async fn inspect(&self, job: &Job, intent: Intent) -> Result<Plan, DriverError> {
        Ok(self.planned(job, intent).await?.0)
    }

    async fn validate(&self, job: &Job) -> Result<(), DriverError> {
        self.step(job).await?;
        if job.task.module == ABSENT_MODULE { Err(failed("no such module", false)) } else { Ok(()) }
    }

    async fn outputs(&self, _: &Job) -> Result<Outputs, DriverError> {
        Err(failed("the model's module has no outputs", false))
    }

    async fn last_outputs(&self, _: &Job) -> Result<Option<Outputs>, DriverError> {
        Ok(None)
    }

    async fn peek_state(&self, task: &Task) -> Option<Option<State>> {
        self.faults.pause().await;
        self.with(task, |workspace| workspace.reads += 1);
        Some(self.with(task, |workspace| workspace.state.as_ref().map(ModelState::read)))
    }

    async fn read_state(&self, job: &Job, _: StateAccess) -> Result<Option<State>, DriverError> {
        Ok(self.peek_state(&job.task).await.flatten())
    }

    async fn state_names(&self, _: &Job, _: &str) -> Result<Vec<String>, DriverError> {
        Ok(self.infrastructure().states().map(|(name, _)| name.clone()).collect())
    }

    async fn remove_state(&self, job: &Job) -> Result<(), DriverError> {
        self.step(job).await?;
        if self.with(&job.task, |it| it.state.take().is_some_and(|it| !it.resources.is_empty())) {
            self.complain(&job.task, "a state with resources was removed");
        }
        self.remove(&job.task)
    }

    fn copies(&self) -> Option<&dyn StateCopies> {
        Some(self)
    }

    async fn wait_for_earlier_run(&self, job: &Job) -> Result<Option<Vec<String>>, DriverError> {
        Ok(Some(self.with(&job.task, |workspace| workspace.unrecorded.iter().cloned().collect())))
    }
}

#[async_trait]
impl StateCopies for ModelTerraform {
    fn names(&self) -> Vec<String> {
        let workspaces = &self.infrastructure().workspaces;
        workspaces
            .iter()
            .filter(|(_, it)| it.copy.is_some())
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn time(&self, task: &Task) -> Option<Timestamp> {
        self.with(task, |workspace| workspace.copy.as_ref().map(|(_, time)| *time))
    }

    async fn read(&self, task: &Task) -> Option<StateCopy> {
        let (state, time) = self.with(task, |workspace| workspace.copy.clone())?;
        Some(StateCopy { state: state.read(), time })
    }

    async fn write(&self, job: &Job, _: State) -> Result<(), DriverError> {
        self.faults.pause().await;
        self.with(&job.task, |it| {
            it.copy = it.state.clone().map(|state| (state, Timestamp::now()))
        });
        Ok(())
    }

    fn set_aside(&self, task: &Task) -> Result<(), DriverError> {
        self.remove(task)
    }

    fn remove(&self, task: &Task) -> Result<(), DriverError> {
        self.with(task, |workspace| workspace.copy = None);
        Ok(())
    }

    async fn restore(&self, job: &Job, _: Option<State>) -> Result<(), DriverError> {
        self.step(job).await?;
        self.with(&job.task, |it| it.state = it.copy.clone().map(|(state, _)| state));
        Ok(())
    }
}

fn declares_resources(task: &Task) -> bool {
    Path::new(&task.module).join(RESOURCES_FILE).exists()
}

/// Reads the instances from the rendered files, as Terraform would.
fn wanted(job: &Job) -> Resources {
    let edition = job.task.arguments["edition"].as_u64().unwrap().try_into().unwrap();
    let values = job.root.files.iter().find(|file| file.is_catalog_data()).unwrap();
    let keys = values.text.lines().filter_map(|it| it.strip_prefix("  \"")?.split_once('"'));
    keys.map(|(key, _)| (key.to_owned(), edition)).collect()
}

fn count(from: &Resources, to: &Resources) -> Changes {
    let missing = |a: &Resources, b: &Resources| a.keys().filter(|it| !b.contains_key(*it)).count();
    let changed = to.iter().filter(|(key, new)| from.get(*key).is_some_and(|old| old != *new));
    Changes { add: missing(to, from), change: changed.count(), destroy: missing(from, to) }
}

fn failed(why: &str, may_have_changed: bool) -> DriverError {
    DriverError::Failed {
        command: "terraform".to_owned(),
        diagnostics: why.to_owned(),
        may_have_changed,
    }
}
