//! Plays a history, and checks the engine's promises after each step:
//!
//! - what a command's answer acknowledged stands, also after a crash;
//! - a refused command changes nothing, and a daemon at rest refuses no ordinary one;
//! - an answer that says "applied" is true of the device;
//! - once faults end, every enabled task matches the catalog, unless its guard holds it;
//! - a task whose state is damaged matches the catalog or is held, and a restore mends it;
//! - no other hold is without a cause;
//! - no task is applied without a cause, and no resource is made twice.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tempfile::TempDir;

use super::expected::{CallResult, Effect, Expected};
use super::faults::Faults;
use super::history::{Call, Definition, Name, Step, TASKS};
use super::operator::OnCall;
use super::process::{self, Process, ProcessEnd, Surroundings};
use super::terraform::{Mishap, ModelTerraform, RESOURCES_FILE, Resources};
use crate::catalog::ModelCatalog;
use crate::engine::Phase;
use crate::engine::daemon::{Handle, TaskStatus};
use crate::store::Store;

/// Longer than any buffer period and back-off.
const SETTLING: Duration = Duration::from_secs(3600);

pub type CheckResult = Result<(), String>;

pub struct World {
    pub around: Surroundings,
    dir: TempDir,
    running: Option<(Process, Handle)>,
    instances: BTreeMap<Name, Vec<Name>>,
    /// The last sound configuration that was written.
    file: Vec<Definition>,
    is_file_sound: bool,
    /// More than one while it is open what a command that got no clear answer has done.
    expected: BTreeSet<Expected>,
    /// The tasks that have had no cause to run since the daemon was last at rest, with the number
    /// of their applies then.
    undisturbed: BTreeMap<Name, usize>,
    is_at_rest: bool,
    operator: OnCall,
}

impl World {
    pub fn new(seed: u64) -> Self {
        // For the scheduler's jitter.
        fastrand::seed(seed);
        let (dir, faults) = (TempDir::new().unwrap(), Faults::new(seed));
        let around = Surroundings {
            config_file: dir.path().join("tfsync.json"),
            module: dir.path().join("module"),
            store: Store::in_memory(),
            catalog: Arc::new(ModelCatalog::default()),
            terraform: ModelTerraform::new(faults.clone()),
            faults,
        };
        let mut world = Self {
            around,
            dir,
            running: None,
            instances: BTreeMap::new(),
            file: Vec::new(),
            is_file_sound: true,
            expected: [Expected::default()].into(),
            undisturbed: BTreeMap::new(),
            is_at_rest: false,
            operator: OnCall::default(),
        };
        std::fs::create_dir(&world.around.module).unwrap();
        world.put_module_back();
        world.write(Vec::new());
        world
    }

    /// Every history ends with the daemon at rest, and with a start that must find all as it was.
    pub fn play(seed: u64, steps: &[Step]) -> CheckResult {
        let mut world = Self::new(seed);
        world.steps(steps)?;
        world.finish()
    }

    pub fn finish(&mut self) -> CheckResult {
        self.steps(&[Step::Settle, Step::Stop, Step::Settle])
    }

    pub fn steps(&mut self, steps: &[Step]) -> CheckResult {
        for step in steps {
            self.step(step).map_err(|fault| format!("{fault}, at {step:?}"))?;
            if let Some(complaint) = self.around.terraform.infrastructure().complaints.first() {
                return Err(complaint.clone());
            }
        }
        Ok(())
    }

    pub fn device(&self, task: Name) -> Resources {
        self.around.terraform.infrastructure().of(task).device.clone()
    }

    pub fn applies(&self, task: Name) -> usize {
        self.around.terraform.infrastructure().of(task).applies
    }

    /// Starts the daemon if need be, and lets it work until `client` is done. `None` if it crashed.
    pub fn with_daemon<T>(
        &mut self,
        client: impl AsyncFnOnce(&Handle) -> T,
    ) -> Result<Option<T>, String> {
        self.start()?;
        let Some((process, daemon)) = &self.running else { return Ok(None) };
        let result = process.run(client(daemon));
        self.unless_ended(result)
    }

    fn step(&mut self, step: &Step) -> CheckResult {
        let was_at_rest = std::mem::take(&mut self.is_at_rest);
        match step {
            Step::Catalog(service, instances) => {
                self.instances.insert(service, instances.clone());
                self.around.catalog.set(service, instances);
                let follows = |it: &Expected, task| {
                    it.is_enabled(task) && it.definition(task).unwrap().service == *service
                };
                self.undisturbed
                    .retain(|task, _| !self.expected.iter().any(|it| follows(it, task)));
            }
            Step::Outage => self.around.catalog.set_reachable(false),
            Step::Write(file) => {
                self.write(file.clone());
                self.is_at_rest = was_at_rest;
            }
            Step::WriteBroken => {
                std::fs::write(&self.around.config_file, "{").unwrap();
                (self.is_file_sound, self.is_at_rest) = (false, was_at_rest);
            }
            Step::Ask(command) if !self.operator.would_ask(command) => {}
            Step::Race(first, second)
                if ![first, second].iter().all(|it| self.operator.would_ask(it)) => {}
            Step::Ask(command) if was_at_rest => self.ask_at_rest(command)?,
            Step::Ask(command) => _ = self.ask(&[command])?,
            Step::Race(first, second) => _ = self.ask(&[first, second])?,
            Step::FailApply(changes) => self.expect_mishap(Mishap::Fails(*changes)),
            Step::KillTerraform(changes) => self.expect_mishap(Mishap::IsKilled(*changes)),
            Step::LoseState(task) | Step::RollBackState(task) => {
                let is_running = |it: &Expected| it.is_enabled(task);
                if was_at_rest
                    && self.undisturbed.contains_key(task)
                    && self.expected.iter().all(is_running)
                {
                    self.damage_state(task, matches!(step, Step::LoseState(_)));
                }
            }
            Step::ModuleAway => {
                std::fs::remove_file(self.around.module.join(RESOURCES_FILE)).unwrap();
                self.undisturbed.clear();
            }
            Step::Crash(awaits) => _ = self.around.faults.crash_in(Some(*awaits)),
            Step::Stop => {
                if let Some((process, _)) = &self.running {
                    let stopped = process.stop();
                    self.unless_ended(stopped)?;
                    self.end_process();
                }
            }
            Step::Wait { seconds } => self.wait(Duration::from_secs(*seconds))?,
            Step::Settle => self.settle()?,
        }
        Ok(())
    }

    pub fn damage_state(&mut self, task: Name, is_lost: bool) {
        let mut infrastructure = self.around.terraform.infrastructure();
        let workspace = infrastructure.of(task);
        workspace.state = workspace.earlier_state.clone().filter(|_| !is_lost);
        self.undisturbed.remove(task);
        self.operator.damaged.insert(task);
    }

    fn expect_mishap(&self, mishap: Mishap) {
        self.around.terraform.infrastructure().mishaps.push_back(mishap);
    }

    fn put_module_back(&self) {
        std::fs::write(self.around.module.join(RESOURCES_FILE), "").unwrap();
    }

    fn write(&mut self, file: Vec<Definition>) {
        file.iter().for_each(|definition| self.operator.sees(definition));
        let config = json!({
            "working_dir": self.dir.path().join("tasks"),
            // Its waits are by the wall clock, and the stage has property tests of its own.
            "removal": { "protect": false },
            "max_parallel_tasks": 2,
            "catalog": { "file": { "path": "unread" } },
            "driver": { "terraform": { "backend": { "local": {} } } },
            "task": Vec::from_iter(file.iter().map(|it| it.block(&self.around.module))),
        });
        std::fs::write(&self.around.config_file, config.to_string()).unwrap();
        (self.file, self.is_file_sound) = (file, true);
    }

    fn start(&mut self) -> CheckResult {
        if self.running.is_some() {
            return Ok(());
        }
        // A broken file would be refused, and mended by whoever starts the daemon.
        self.write(self.file.clone());
        let started = Process::start(&self.around);
        self.running = self.unless_ended(started)?;
        let reply =
            if self.running.is_some() { CallResult::Acknowledged } else { CallResult::Unsure };
        self.expect(&[(&[Effect::Load(self.file.clone())], reply)])
    }

    fn unless_ended<T>(&mut self, result: Result<T, ProcessEnd>) -> Result<Option<T>, String> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(ProcessEnd::Hung) => Err("the daemon never answered".to_owned()),
            Err(ProcessEnd::Crashed) => {
                self.end_process();
                Ok(None)
            }
        }
    }

    fn end_process(&mut self) {
        self.running = None;
        self.around.terraform.infrastructure().process_ended();
    }

    fn wait(&mut self, time: Duration) -> CheckResult {
        self.with_daemon(async |_| tokio::time::sleep(time).await).map(drop)
    }

    fn instances(&self, service: Name) -> Vec<Name> {
        self.instances.get(service).cloned().unwrap_or_default()
    }

    fn ask(&mut self, commands: &[&Call]) -> Result<Vec<CallResult>, String> {
        self.start()?;
        if self.running.is_none() {
            return Ok(Vec::new());
        }
        let file = self.is_file_sound.then_some(&*self.file);
        let effects = |command| Effect::of(command, |it| self.instances(it), file);
        let effects = Vec::from_iter(commands.iter().copied().map(effects));
        for command in commands {
            if let Call::Create { definition, .. } = command {
                self.operator.sees(definition);
            }
        }
        let module = self.around.module.clone();
        let answers = vec![Cell::new((CallResult::Unsure, false)); commands.len()];
        self.with_daemon(async |daemon| {
            let asking = commands.iter().zip(&answers);
            join_all(
                asking
                    .map(async |(it, answer)| answer.set(process::ask(daemon, it, &module).await)),
            )
            .await
        })?;
        let devices = TASKS.map(|task| self.device(task));
        let replies = Vec::from_iter(answers.iter().map(|answer| answer.get().0));
        for (command, _) in
            commands.iter().zip(&replies).filter(|(_, it)| **it != CallResult::Refused)
        {
            self.undisturbed.retain(|task, _| Some(*task) != command.task());
        }
        self.expect(&Vec::from_iter(effects.iter().map(Vec::as_slice).zip(replies.clone())))?;
        if let ([command], (_, true)) = (commands, answers[0].get()) {
            let (task, device) =
                TASKS.into_iter().zip(devices).find(|it| Some(it.0) == command.task()).unwrap();
            if !self.expected.iter().any(|it| self.wanted(it, task) == device) {
                return Err(format!("the answer said applied, and the device had {device:?}"));
            }
        }
        Ok(replies)
    }

    fn ask_at_rest(&mut self, command: &Call) -> CheckResult {
        let is_in_doubt =
            matches!(command, Call::Destroy(task) if self.operator.damaged.contains(task));
        let is_ordinary = !is_in_doubt
            && self.expected.iter().all(|it| it.must_accept(command, self.is_file_sound));
        let writes = self.around.store.rows_written();
        if self.ask(&[command])? != [CallResult::Refused] {
            return Ok(());
        }
        self.is_at_rest = true;
        match self.around.store.rows_written() - writes {
            _ if is_ordinary => Err("an ordinary command was refused".to_owned()),
            0 => Ok(()),
            rows => Err(format!("a refused command wrote {rows} rows of the store")),
        }
    }

    /// Notes what the commands may have done, and keeps those outcomes that the daemon agrees with.
    fn expect(&mut self, commands: &[(&[Effect], CallResult)]) -> CheckResult {
        let before = std::mem::take(&mut self.expected);
        self.expected = before.iter().flat_map(|it| it.after(commands)).collect();
        let stays = |task: Name| {
            let all = before.iter().chain(&self.expected);
            let forms = all.map(|it| it.definition(task).filter(|_| it.is_enabled(task)));
            BTreeSet::from_iter(forms).len() == 1
        };
        self.undisturbed.retain(|task, _| stays(task));
        if self.expected.is_empty() {
            return Err(format!("no daemon may answer {commands:?} after {before:?}"));
        }
        if self.running.is_some()
            && let Some(listing) = self.with_daemon(process::listing)?
        {
            let listings = Vec::from_iter(self.expected.iter().map(Expected::listing));
            self.expected.retain(|it| it.listing() == listing);
            if self.expected.is_empty() {
                return Err(format!(
                    "the daemon has {listing:?}, and should have one of {listings:?}"
                ));
            }
        }
        Ok(())
    }

    fn rest(&mut self) -> Result<Vec<TaskStatus>, String> {
        self.wait(SETTLING)?;
        self.expect(&[])?;
        let statuses = self.with_daemon(async |daemon| daemon.statuses().await.unwrap())?;
        Ok(statuses.expect("no crash is due"))
    }

    /// Has the operator restore the damaged states and answer the holds, until none is left.
    fn attend(&mut self) -> Result<Vec<TaskStatus>, String> {
        let mut statuses = self.rest()?;
        for task in std::mem::take(&mut self.operator.damaged) {
            let is_out_of_step =
                |it: &Expected| it.is_enabled(task) && self.wanted(it, task) != self.device(task);
            let says_why = status(&statuses, task).is_some_and(|it| {
                it.phase != Phase::Idle || it.runs.first().is_some_and(|run| run.error().is_some())
            });
            if !says_why && self.expected.iter().all(|it| is_out_of_step(it) && !it.waits(task)) {
                return Err(format!("task {task} has a damaged state, and rests out of step"));
            }
            self.ask(&[&Call::Restore(task)])?;
            statuses = self.rest()?;
        }
        for _ in 0..2 * TASKS.len() {
            let mut calls = Vec::new();
            for task in TASKS {
                let is_guarded = |it: &Expected| {
                    it.definition(task)
                        .is_some_and(|it| it.guarded && self.instances(it.service).is_empty())
                };
                let status = status(&statuses, task)
                    .filter(|it| it.task.enabled && it.waiting_for.is_empty());
                if let Some(status) = status.filter(|_| !self.expected.iter().any(is_guarded)) {
                    calls.extend(self.operator.answer(task, status)?);
                }
            }
            let Some(call) = calls.first() else { break };
            self.ask(&[call])?;
            statuses = self.rest()?;
        }
        Ok(statuses)
    }

    fn settle(&mut self) -> CheckResult {
        self.around.faults.crash_in(None);
        self.around.terraform.infrastructure().mishaps.clear();
        self.around.catalog.set_reachable(true);
        self.put_module_back();
        let statuses = self.attend()?;
        for task in TASKS {
            if self.undisturbed.get(task).is_some_and(|applies| *applies != self.applies(task)) {
                return Err(format!("task {task} was applied without a cause"));
            }
            let device = self.device(task);
            let is_done = |it: &Expected| !it.is_enabled(task) || self.wanted(it, task) == device;
            if !self.expected.iter().any(|it| is_done(it) || self.may_lag(it, task, &statuses)) {
                let phase = status(&statuses, task).map(|status| status.phase);
                return Err(format!(
                    "task {task} rests in {phase:?} with {device:?} on the device"
                ));
            }
            // One that has never been applied, or is held back, is still due.
            let is_idle = status(&statuses, task).is_none_or(|it| it.phase == Phase::Idle);
            let has_run = |it: &Expected| !it.is_enabled(task) || self.applies(task) > 0;
            if is_idle
                && self.expected.iter().all(|it| is_done(it) && has_run(it) && !it.waits(task))
            {
                self.undisturbed.insert(task, self.applies(task));
            }
        }
        self.is_at_rest = true;
        Ok(())
    }

    /// Whether an enabled task has a reason to be out of step while nothing fails.
    fn may_lag(&self, expected: &Expected, task: Name, statuses: &[TaskStatus]) -> bool {
        let definition = expected.definition(task).unwrap();
        let instances = self.instances(definition.service);
        let is_held = |task| status(statuses, task).is_some_and(|it| it.phase == Phase::Held);
        let mut upstream =
            std::iter::successors(definition.after, |it| expected.definition(it)?.after);
        definition.guarded && instances.is_empty()
            || expected.may_wait(task, &instances)
            || upstream.any(is_held)
    }

    fn wanted(&self, expected: &Expected, task: Name) -> Resources {
        let Some(Definition { service, edition, .. }) = expected.definition(task) else {
            return Resources::new();
        };
        self.instances(service).iter().map(|id| (ModelCatalog::key(service, id), edition)).collect()
    }
}

fn status(statuses: &[TaskStatus], task: Name) -> Option<&TaskStatus> {
    statuses.iter().find(|status| status.task.name.as_str() == task)
}
