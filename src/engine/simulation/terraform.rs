//! A model of Terraform with a state for each task, and of the device that it configures.
//!
//! The module makes one resource for each instance. As with real Terraform when it is interrupted,
//! each change that reaches the device also reaches the state. The state has no lock, so two
//! applies at once are a fault that the device notices.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;

use super::faults::Faults;
use super::history::ABSENT_MODULE;
use crate::driver::{Consent, DiscardResult, Driver, DriverError, Intent, Job};
use crate::render::Site;
use crate::task::{Changes, Digest, Outputs, Plan, Task};

/// How long a plan takes, and each change of an apply.
const STEP: Duration = Duration::from_secs(1);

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
    /// For each of the next applies, how many changes it makes before it fails.
    pub failures: VecDeque<usize>,
    /// What the device has noticed.
    pub complaints: Vec<String>,
}

#[derive(Default)]
pub struct ModelWorkspace {
    pub state: Option<Resources>,
    pub device: Resources,
    /// How many have begun.
    pub applies: usize,
    saved_plan: Option<SavedPlan>,
    is_applying: bool,
}

struct SavedPlan {
    from: Option<Resources>,
    to: Resources,
}

impl Infrastructure {
    pub fn of(&mut self, task: &str) -> &mut ModelWorkspace {
        self.workspaces.entry(task.to_owned()).or_default()
    }

    pub fn process_ended(&mut self) {
        self.workspaces.values_mut().for_each(|workspace| workspace.is_applying = false);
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
        work(self.infrastructure().of(task.name.as_str()))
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
        let (from, to) = (self.with(&job.task, |it| it.state.clone()), wanted(job, intent));
        let changes = count(&from.clone().unwrap_or_default(), &to);
        let changes_present = changes != Changes::default();
        let resources = from.as_ref().map(Resources::len);
        Ok((
            Plan { changes, changes_present, resources, ..Plan::default() },
            SavedPlan { from, to },
        ))
    }

    async fn carry_out(&self, job: &Job, plan: SavedPlan) -> Result<Changes, DriverError> {
        let overlaps = self.with(&job.task, |workspace| {
            workspace.applies += 1;
            std::mem::replace(&mut workspace.is_applying, true)
        });
        if overlaps {
            self.complain(&job.task, "two applies ran at once");
        }
        let from = plan.from.unwrap_or_default();
        let result = self.change_each(job, &from, &plan.to).await;
        self.with(&job.task, |workspace| workspace.is_applying = false);
        self.faults.pause().await;
        result.map(|()| count(&from, &plan.to))
    }

    async fn change_each(
        &self,
        job: &Job,
        from: &Resources,
        to: &Resources,
    ) -> Result<(), DriverError> {
        let fails_after = self.infrastructure().failures.pop_front();
        let made = to.iter().filter(|(key, edition)| from.get(*key) != Some(edition));
        let gone = from.keys().filter(|key| !to.contains_key(*key));
        let keys = Vec::from_iter(made.map(|(key, _)| key).chain(gone));
        for key in keys.into_iter().take(fails_after.unwrap_or(usize::MAX)) {
            self.step(job).await?;
            let existed = self.with(&job.task, |ModelWorkspace { state, device, .. }| {
                let set = |resources: &mut Resources| match to.get(key) {
                    Some(edition) => resources.insert(key.clone(), *edition),
                    None => resources.remove(key),
                };
                set(state.get_or_insert_default());
                set(device).is_some()
            });
            if existed && !from.contains_key(key) {
                self.complain(&job.task, &format!("{key} was made twice"));
            }
        }
        if fails_after.is_some() {
            return Err(failed("the device refused"));
        }
        self.with(&job.task, |workspace| _ = workspace.state.get_or_insert_default());
        Ok(())
    }

    fn check_guard(&self, job: &Job, plan: &SavedPlan) {
        let empties = plan.to.is_empty() && plan.from.as_ref().is_some_and(|it| !it.is_empty());
        if empties && job.task.guard.min_instances.is_some() {
            self.complain(&job.task, "a guarded pool was emptied without approval");
        }
    }
}

#[async_trait]
impl Driver for ModelTerraform {
    fn site(&self, task: &Task) -> Site<'_> {
        Site { backend: None, source: task.module.clone(), sensitive_variables: true }
    }

    fn digest(&self, _: &Task) -> Digest {
        Digest::of(&"model")
    }

    async fn apply(&self, job: &Job, intent: Intent) -> Result<Changes, DriverError> {
        let (_, plan) = self.planned(job, intent).await?;
        if intent == Intent::Converge {
            self.check_guard(job, &plan);
        }
        self.carry_out(job, plan).await
    }

    async fn plan(&self, job: &Job) -> Result<Plan, DriverError> {
        let (plan, saved) = self.planned(job, Intent::Converge).await?;
        self.with(&job.task, |workspace| workspace.saved_plan = Some(saved));
        Ok(plan)
    }

    async fn plan_json(&self, _: &Job) -> Result<Vec<u8>, DriverError> {
        Err(failed("only hooks read a plan's JSON, and the model has none"))
    }

    async fn apply_plan(&self, job: &Job, consent: Consent) -> Result<Changes, DriverError> {
        self.step(job).await?;
        let plan = self.with(&job.task, |it| it.saved_plan.take().filter(|p| p.from == it.state));
        let plan = plan.ok_or(DriverError::StalePlan)?;
        if consent == Consent::Guards {
            self.check_guard(job, &plan);
        }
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
        if job.task.module == ABSENT_MODULE { Err(failed("no such module")) } else { Ok(()) }
    }

    async fn outputs(&self, _: &Job) -> Result<Outputs, DriverError> {
        Err(failed("the model's module has no outputs"))
    }

    async fn last_outputs(&self, _: &Job) -> Result<Option<Outputs>, DriverError> {
        Ok(None)
    }

    async fn sees_state(&self, task: &Task) -> Option<bool> {
        self.faults.pause().await;
        Some(self.with(task, |workspace| workspace.state.is_some()))
    }
}

/// Reads the instances from the rendered files, as Terraform would.
fn wanted(job: &Job, intent: Intent) -> Resources {
    let edition = job.task.arguments["edition"].as_u64().unwrap().try_into().unwrap();
    let values = job.root.files.iter().find(|file| file.is_catalog_data()).unwrap();
    let keys = values.text.lines().filter_map(|it| it.strip_prefix("  \"")?.split_once('"'));
    keys.filter(|_| intent == Intent::Converge).map(|(key, _)| (key.to_owned(), edition)).collect()
}

fn count(from: &Resources, to: &Resources) -> Changes {
    let missing = |a: &Resources, b: &Resources| a.keys().filter(|it| !b.contains_key(*it)).count();
    let changed = to.iter().filter(|(key, new)| from.get(*key).is_some_and(|old| old != *new));
    Changes { add: missing(to, from), change: changed.count(), destroy: missing(from, to) }
}

fn failed(why: &str) -> DriverError {
    DriverError::Failed { command: "terraform".to_owned(), diagnostics: why.to_owned() }
}
