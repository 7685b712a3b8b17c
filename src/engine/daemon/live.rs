//! A task while the daemon runs: its watches, its clock and its latest runs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{Timestamp, ZonedDateTime};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::memory::{Memory, RECENT_RUNS};
use super::permit::RunPermit;
use super::removals::Removals;
use super::{Daemon, Departure, EndedRun, Frozen, Handle, Ownership, PoolView, Stopped};
use crate::driver::Transcript;
use crate::engine::Engine;
use crate::engine::pipeline::{Pipeline, Precedent, log_left_out, log_skipped};
use crate::engine::registry::{
    Generation, Origin, Orphan, RegisteredTask, SurveyedParent, TaskLife,
};
use crate::engine::runner::{ApplyEffect, RolloutLag, RolloutNote, RunReport, RunRequest};
use crate::engine::scheduler::Phase;
use crate::task::{
    Caller, Digest, Hold, Inputs, ModuleChange, Outcome, Outputs, Plan, Retention, Run, Schedule,
    Skipped, Stale, Task, TaskName, Trigger, Variable,
};

/// Cron times and stored waits are by the wall clock, which can be set, and which goes on while the
/// machine sleeps.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_secs(30);

pub struct Live {
    /// Its `enabled` is what holds now.
    pub task: Arc<Task>,
    pub origin: Origin,
    pub written_enabled: bool,
    pub life: TaskLife,
    /// `None` while this member of a cluster does not own the task.
    pub ownership: Option<Ownership>,
    /// Its place in listings.
    pub position: usize,
    /// The commands that wait for a permit, oldest first.
    pub waiters: VecDeque<oneshot::Sender<RunPermit>>,
    pub pipeline: Pipeline,
    /// The inputs that the scheduler was last told of.
    pub inputs: Option<Inputs>,
    /// The inputs that the infrastructure was last found or made to match.
    pub applied_inputs: Option<Inputs>,
    /// The same, or until those are known, the inputs of the last apply in the store.
    pub precedent: Arc<Precedent>,
    /// `inputs` beside `precedent`, if this member owns the task and its module is given instances.
    pool: Option<Arc<PoolView>>,
    /// When `inputs` last had other data than before.
    inputs_time: Option<Timestamp>,
    pub removals: Removals,
    /// The entries that `inputs` skip, which have been logged. It is empty unless this member owns
    /// the task, since only the owner knows what was applied.
    pub skipped: Arc<[Skipped]>,
    /// The digest of the condition's data in `inputs`.
    digest: Option<Digest>,
    /// When `digest` first changed after the last run began.
    pub changed_at: Option<Instant>,
    pub running: Option<RunInProgress>,
    /// Whose command has made it due, until its next run.
    pub woken_by: Caller,
    pub frozen: Option<Frozen>,
    pub hold: Option<Arc<Hold>>,
    /// Waits for a decision on the hold that is made elsewhere. It ends when this is dropped.
    pub listener: Option<AbortOnDropHandle<()>>,
    pub drift: Option<Arc<Drift>>,
    pub outputs: Option<Arc<Outputs>>,
    /// The digest of its module, if an edit of that could not be applied or took files away.
    pub doubtful_module: Option<String>,
    pub module_watcher: Option<AbortOnDropHandle<()>>,
    /// The timer of a task that is kept from running, because its last owner may still be applying it.
    pub last_owner_wait: Option<AbortOnDropHandle<()>>,
    /// The last of its cron times that the scheduler was told of.
    pub last_tick: Option<Timestamp>,
    /// How a parent's children came about.
    pub generation: Generation,
    /// What only the states told of a parent, once `survey` has ended.
    pub recovered: Option<SurveyedParent>,
    pub survey: Option<AbortOnDropHandle<()>>,
    /// Runs a parent's children that wait for an edition, when they may have it.
    pub rollout_waker: Option<AbortOnDropHandle<Result<(), Stopped>>>,
    /// Where a child's last run left it, or that of a sibling which has a newer edition.
    pub rollout: Option<RolloutNote>,
    /// The task as it was last applied.
    pub applied_task: Option<Arc<Task>>,
    /// Destroys a child whose services are gone, from this time on.
    pub destroyer: Option<(Timestamp, AbortOnDropHandle<()>)>,
    /// Its first run since the start has not ended.
    starting: bool,
    /// The latest runs, newest first.
    runs: Vec<Arc<Run>>,
    /// They tell the loop of catalog changes and cron times, until they are dropped.
    reporters: Reporters,
}

pub struct RunInProgress {
    pub request: RunRequest,
    pub trigger: Trigger,
    pub since: Timestamp,
    pub changed_at: Option<Instant>,
    pub preempt: CancellationToken,
}

/// What the API shows of a run in progress.
#[derive(Clone)]
pub struct Progress {
    pub trigger: Trigger,
    pub since: Timestamp,
    /// It grows as Terraform prints.
    pub transcript: Transcript,
}

type Reporters = JoinSet<Result<(), Stopped>>;

/// Changes that were made outside Terraform.
pub struct Drift {
    pub since: Timestamp,
    /// The plan that would undo them.
    pub plan: Plan,
}

#[derive(Clone)]
pub struct TaskStatus {
    pub task: Arc<Task>,
    /// It is there if the task has left the configuration, and its resources have not.
    pub orphan: Option<Box<Orphan>>,
    /// It is there if the task is a child whose services are gone.
    pub departure: Option<Departure>,
    pub rollout: Option<RolloutLag>,
    /// For a parent, why a key has no child.
    pub refusals: Vec<String>,
    /// Whether this member owns the task. If not, only the owner's status is up to date.
    pub is_own: bool,
    pub phase: Phase,
    pub stale: Option<Stale>,
    pub skipped: Arc<[Skipped]>,
    pub retention: Option<Arc<Retention>>,
    pub frozen: Option<Frozen>,
    /// The number of instances. It is `None` until the catalog has answered, and if the task
    /// watches no services.
    pub instances: Option<usize>,
    pub pool: Option<Arc<PoolView>>,
    pub inputs_time: Option<Timestamp>,
    /// When the catalog first changed after the last run that applied it.
    pub changed_at: Option<Timestamp>,
    pub progress: Option<Progress>,
    pub hold: Option<Arc<Hold>>,
    pub drift: Option<Arc<Drift>>,
    /// The dependencies that keep it queued.
    pub waiting_for: Vec<TaskName>,
    /// Whether it is queued because its last owner may still be applying it.
    pub waits_for_last_owner: bool,
    /// Its first run since the start has not ended.
    pub starting: bool,
    /// The latest runs, newest first.
    pub runs: Vec<Arc<Run>>,
}

impl Live {
    pub fn new(
        registration: RegisteredTask,
        life: TaskLife,
        position: usize,
        memory: Memory,
        daemon: &Daemon,
    ) -> Self {
        let RegisteredTask { task, origin, written_enabled, baseline, generation } = registration;
        let pipeline = daemon.engine.pipeline(&task);
        pipeline.expect(&memory.precedent);
        let reporters = report(&task, &pipeline, &daemon.handle);
        Self {
            starting: baseline.is_none() && task.enabled && life == TaskLife::Active,
            task,
            origin,
            written_enabled,
            life,
            ownership: daemon.first_ownership(),
            position,
            waiters: VecDeque::new(),
            pipeline,
            inputs: None,
            applied_inputs: None,
            pool: None,
            inputs_time: None,
            precedent: memory.precedent,
            removals: Removals::new(memory.removals),
            skipped: Arc::default(),
            digest: None,
            changed_at: None,
            running: None,
            woken_by: Caller::Tfsync,
            frozen: None,
            hold: memory.hold,
            listener: None,
            drift: None,
            outputs: memory.outputs,
            doubtful_module: None,
            module_watcher: None,
            last_owner_wait: None,
            last_tick: None,
            generation,
            recovered: None,
            survey: None,
            rollout_waker: None,
            rollout: None,
            applied_task: None,
            destroyer: None,
            runs: memory.runs.into_iter().map(in_brief).collect(),
            reporters,
        }
    }

    pub fn register(
        &mut self,
        RegisteredTask { task, origin, written_enabled, generation, .. }: RegisteredTask,
    ) {
        for why in generation.refusals.iter().filter(|it| !self.generation.refusals.contains(it)) {
            tracing::error!(task_name = %task.name, "{why}");
        }
        self.generation = generation;
        if task.for_each != self.task.for_each {
            (self.recovered, self.survey) = (None, None);
        }
        (self.task, self.origin, self.written_enabled) = (task, origin, written_enabled);
    }

    /// The new watches are opened before the old ones close, so those in common keep their answers.
    pub fn watch(&mut self, engine: &Engine, daemon: &Handle) {
        self.pipeline = engine.pipeline(&self.task).succeeding(&self.pipeline);
        self.reporters = report(&self.task, &self.pipeline, daemon);
        self.removals.record.change_readers();
    }

    /// Goes on from where the task's last owner left it.
    pub fn resume(&mut self, memory: Memory, ownership: Ownership) {
        self.starting = memory.baseline.is_none() && self.life == TaskLife::Active;
        self.runs = memory.runs.into_iter().map(in_brief).collect();
        (self.hold, self.outputs, self.ownership) = (memory.hold, memory.outputs, Some(ownership));
        (self.applied_inputs, self.changed_at, self.drift) = (None, None, None);
        self.rollout = None;
        (self.precedent, self.removals) = (memory.precedent, Removals::new(memory.removals));
    }

    /// A disabled task changes nothing anyway.
    pub fn retention(&self) -> Option<Arc<Retention>> {
        self.removals.retention.clone().filter(|_| self.task.enabled)
    }

    pub fn observe(&mut self, inputs: Option<Inputs>, digest: Option<Digest>) {
        if self.task.enabled && self.digest.is_some() && self.digest != digest {
            self.changed_at.get_or_insert_with(Instant::now);
        }
        let own = inputs.as_ref().filter(|_| self.ownership.is_some());
        own.inspect(|inputs| log_skipped(&self.task.name, inputs, &self.skipped));
        own.inspect(|inputs| log_left_out(&self.task.name, inputs, self.inputs.as_ref()));
        self.skipped = own.map(|inputs| inputs.skipped().clone()).unwrap_or_default();
        let fed = own.filter(|inputs| inputs.feeds(Variable::Services));
        self.pool =
            fed.map(|inputs| Arc::new(PoolView::new(inputs.clone(), self.precedent.clone())));
        if let Some(frozen) = &mut self.frozen {
            frozen.waiting = own.map(|inputs| inputs.findings().frozen.clone()).unwrap_or_default();
        }
        if !inputs.as_ref().zip(self.inputs.as_ref()).is_some_and(|(new, old)| new.has_data_of(old))
        {
            self.inputs_time = inputs.as_ref().map(|_| Timestamp::now());
        }
        (self.inputs, self.digest) = (inputs, digest);
    }

    pub fn end_run(&mut self, reports: Vec<RunReport>, drift: Option<Arc<Drift>>, daemon: &Handle) {
        let Some(RunInProgress { request, mut changed_at, .. }) = self.running.take() else {
            return;
        };
        self.drift = drift;
        for RunReport { run, is_recorded, effect, hold, outputs, rollout, earlier_task } in reports
        {
            self.rollout = rollout.or(self.rollout);
            let task = earlier_task.as_ref().unwrap_or(&request.task);
            if effect == ApplyEffect::InStep && rollout.is_none_or(|it| it.lag.is_none()) {
                self.applied_task = Some(task.clone());
            }
            if let Some(frozen) = &mut self.frozen {
                frozen.note_run(&run, &self.task.name);
            }
            let mut lag = None;
            if matches!(run.outcome, Outcome::Applied { .. }) {
                (self.drift, self.outputs) = (None, outputs);
                lag = changed_at.map(|time| time.elapsed());
            }
            if matches!(run.outcome, Outcome::Applied { .. } | Outcome::Unchanged) {
                changed_at = None;
            }
            if effect == ApplyEffect::InStep {
                let applied = request.inputs.clone().into_applied();
                self.precedent = Arc::new(Precedent::applied(task, applied.clone()));
                self.applied_inputs = Some(applied);
            } else if effect != ApplyEffect::Nothing && run.trigger != Trigger::Destroy {
                let tried = self.precedent.then_failed(task, request.inputs.clone());
                self.precedent = Arc::new(tried);
            }
            if let Some(ModuleChange { from, to }) = &run.module_change {
                let is_in_doubt = match run.outcome {
                    Outcome::Drifted { .. } => false,
                    _ => effect != ApplyEffect::InStep || to.files < from.files,
                };
                self.doubtful_module = to.contents.clone().filter(|_| is_in_doubt);
            }
            (self.hold, self.starting) = (hold, false);
            if is_recorded {
                let (task, run) = (self.task.name.clone(), in_brief(run));
                self.runs.insert(0, run.clone());
                self.runs.truncate(RECENT_RUNS);
                _ = daemon.ended_runs.send(EndedRun { task, run, lag });
            }
        }
        // A change that the run did not apply goes on waiting.
        self.changed_at = changed_at.or(self.changed_at);
    }

    pub fn rollout_lag(&self) -> Option<RolloutLag> {
        self.rollout.filter(|_| self.ownership.is_some() && self.task.enabled)?.lag
    }

    /// Whether a person has chosen to leave it out of step.
    pub fn is_rejected(&self) -> bool {
        self.runs.first().is_some_and(|run| matches!(run.outcome, Outcome::Rejected { .. }))
    }

    pub fn status(&self, phase: Phase, waiting_for: Vec<TaskName>) -> TaskStatus {
        let watches_services =
            self.task.inputs.iter().any(|input| input.variable == Variable::Services);
        let is_starting = if self.task.for_each.is_some() {
            self.generation.offered.is_none()
        } else {
            self.starting
        };
        TaskStatus {
            task: self.task.clone(),
            orphan: None,
            departure: self.departure(),
            rollout: self.rollout_lag(),
            refusals: self.generation.refusals.clone(),
            is_own: self.ownership.is_some() || self.running.is_some(),
            phase,
            stale: self.pipeline.stale(),
            skipped: self.skipped.clone(),
            retention: self.retention(),
            frozen: self.frozen.clone(),
            instances: self
                .inputs
                .as_ref()
                .filter(|_| watches_services)
                .map(Inputs::instance_count),
            pool: self.pool.clone(),
            inputs_time: self.inputs_time,
            changed_at: self
                .running
                .as_ref()
                .and_then(|it| it.changed_at)
                .or(self.changed_at)
                .and_then(|it| Timestamp::now().checked_sub(it.elapsed()).ok()),
            progress: self.running.as_ref().map(
                |RunInProgress { request, trigger, since, .. }| Progress {
                    trigger: *trigger,
                    since: *since,
                    transcript: request.transcript.clone(),
                },
            ),
            hold: self.hold.clone(),
            drift: self.drift.clone(),
            waiting_for,
            waits_for_last_owner: self.last_owner_wait.is_some(),
            starting: is_starting && self.task.enabled && self.ownership.is_some(),
            runs: self.runs.clone(),
        }
    }
}

/// Thousands of tasks each keep several runs in memory, and only the store's need these details.
fn in_brief(run: Run) -> Arc<Run> {
    Arc::new(Run { entries: Vec::new(), ..run })
}

fn report(task: &Task, pipeline: &Pipeline, daemon: &Handle) -> Reporters {
    let mut reporters = JoinSet::new();
    reporters.spawn(report_changes(task.name.clone(), pipeline.clone(), daemon.clone()));
    if let Some(schedule) = &task.schedule {
        reporters.spawn(report_ticks(task.name.clone(), schedule.clone(), daemon.clone()));
    }
    reporters
}

async fn report_changes(
    name: TaskName,
    mut pipeline: Pipeline,
    daemon: Handle,
) -> Result<(), Stopped> {
    loop {
        pipeline.changed().await;
        let name = name.clone();
        daemon.ask(move |daemon| daemon.observe_in_order(&name)).await?;
    }
}

async fn report_ticks(name: TaskName, schedule: Schedule, daemon: Handle) -> Result<(), Stopped> {
    while let Some(next) = schedule.next_after(&ZonedDateTime::now()) {
        sleep_until_time(next.timestamp()).await;
        let name = name.clone();
        daemon.send(move |daemon| daemon.tick_in_order(&name, &next))?;
    }
    tracing::warn!(task_name = %name, cron = schedule.as_str(), "the schedule has no further times");
    Ok(())
}

pub async fn sleep_until_time(time: Timestamp) {
    while let Ok(left) = Duration::try_from(time.duration_since(Timestamp::now())) {
        tokio::time::sleep(left.min(CLOCK_POLL_INTERVAL)).await;
    }
}
