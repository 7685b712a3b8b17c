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
use super::turn::Turn;
use super::{Daemon, EndedRun, Handle, Stopped, Tenure};
use crate::driver::Transcript;
use crate::engine::Engine;
use crate::engine::pipeline::{Pipeline, log_skipped};
use crate::engine::registry::{Life, Origin, RegisteredTask};
use crate::engine::runner::{Order, Report};
use crate::engine::scheduler::Phase;
use crate::store::StoredApply;
use crate::task::{
    Digest, Hold, Inputs, LastApply, Outcome, Outputs, Plan, Run, Schedule, Skipped, Stale, Task,
    TaskName, Trigger, Variable,
};

/// A cron time is by the wall clock, which can be set, and which goes on while the machine sleeps.
const LOOK_AT_CLOCK: Duration = Duration::from_secs(30);

pub struct Live {
    /// Its `enabled` is what holds now.
    pub task: Arc<Task>,
    pub origin: Origin,
    pub written_enabled: bool,
    pub life: Life,
    /// `None` while another member of the cluster has it, or none has.
    pub tenure: Option<Tenure>,
    /// Its place in listings.
    pub position: usize,
    /// Who waits for a turn, oldest first.
    pub requests: VecDeque<oneshot::Sender<Turn>>,
    pub pipeline: Pipeline,
    /// As the scheduler last heard of them.
    pub inputs: Option<Inputs>,
    /// Those that the infrastructure was last found or made to match.
    pub applied_inputs: Option<Inputs>,
    /// What the store knew of them, until this process has them itself.
    stored_apply: StoredApply,
    /// By `inputs`, as has been logged. Only the task's owner knows what was applied.
    pub skipped: Arc<[Skipped]>,
    /// Of the condition's data in `inputs`.
    digest: Option<Digest>,
    /// When that first changed since a run last took it.
    pub changed_at: Option<Instant>,
    pub running: Option<Running>,
    pub hold: Option<Arc<Hold>>,
    /// Waits for a decision on the hold that is made elsewhere. It ends when this is dropped.
    pub listener: Option<AbortOnDropHandle<()>>,
    pub drift: Option<Arc<Drift>>,
    pub outputs: Option<Arc<Outputs>>,
    /// The last of its cron times that the scheduler was told of.
    pub last_tick: Option<Timestamp>,
    /// Its first run since the start has not ended.
    starting: bool,
    /// Newest first.
    runs: Vec<Arc<Run>>,
    /// They end when this is dropped.
    messengers: Messengers,
}

/// A turn in progress.
pub struct Running {
    pub order: Order,
    pub trigger: Trigger,
    pub since: Timestamp,
    pub changed_at: Option<Instant>,
    pub give_way: CancellationToken,
}

/// What may be shown of it.
#[derive(Clone)]
pub struct Progress {
    pub trigger: Trigger,
    pub since: Timestamp,
    /// It grows as Terraform prints.
    pub transcript: Transcript,
}

type Messengers = JoinSet<Result<(), Stopped>>;

/// Changes that were made outside Terraform.
pub struct Drift {
    pub since: Timestamp,
    /// What would undo them.
    pub plan: Plan,
}

#[derive(Clone)]
pub struct TaskStatus {
    pub task: Arc<Task>,
    /// If not, another member of the cluster knows better.
    pub is_own: bool,
    pub phase: Phase,
    pub stale: Option<Stale>,
    pub skipped: Arc<[Skipped]>,
    /// In the catalog now; `None` before it has answered, or if the task watches no services.
    pub instances: Option<usize>,
    pub progress: Option<Progress>,
    pub hold: Option<Arc<Hold>>,
    pub drift: Option<Arc<Drift>>,
    /// The dependencies that keep it queued.
    pub waiting_for: Vec<TaskName>,
    /// Its first run since the start has not ended.
    pub starting: bool,
    /// The latest, newest first.
    pub runs: Vec<Arc<Run>>,
}

impl Live {
    pub fn new(
        registration: RegisteredTask,
        life: Life,
        position: usize,
        memory: Memory,
        daemon: &Daemon,
    ) -> Self {
        let RegisteredTask { task, origin, written_enabled, baseline } = registration;
        let (pipeline, messengers) = watch(&task, &daemon.engine, &daemon.handle);
        Self {
            starting: baseline.is_none() && task.enabled && life == Life::Active,
            task,
            origin,
            written_enabled,
            life,
            tenure: daemon.first_tenure(),
            position,
            requests: VecDeque::new(),
            pipeline,
            inputs: None,
            applied_inputs: None,
            stored_apply: memory.last_apply,
            skipped: Arc::default(),
            digest: None,
            changed_at: None,
            running: None,
            hold: memory.hold,
            listener: None,
            drift: None,
            outputs: memory.outputs,
            last_tick: None,
            runs: memory.runs.into_iter().map(Arc::new).collect(),
            messengers,
        }
    }

    pub fn register(
        &mut self,
        RegisteredTask { task, origin, written_enabled, .. }: RegisteredTask,
    ) {
        (self.task, self.origin, self.written_enabled) = (task, origin, written_enabled);
    }

    /// The new watches are opened before the old ones close, so those in common keep their answers.
    pub fn watch(&mut self, engine: &Engine, daemon: &Handle) {
        (self.pipeline, self.messengers) = watch(&self.task, engine, daemon);
    }

    /// Goes on from where the task's last owner left it.
    pub fn resume(&mut self, memory: Memory, tenure: Tenure) {
        self.starting = memory.baseline.is_none() && self.life == Life::Active;
        self.runs = memory.runs.into_iter().map(Arc::new).collect();
        (self.hold, self.outputs, self.tenure) = (memory.hold, memory.outputs, Some(tenure));
        (self.applied_inputs, self.changed_at, self.drift) = (None, None, None);
        self.stored_apply = memory.last_apply;
    }

    pub fn last_apply(&self) -> LastApply {
        self.applied_inputs.as_ref().map_or_else(|| self.stored_apply.unpack(), LastApply::of)
    }

    pub fn observe(&mut self, inputs: Option<Inputs>, digest: Option<Digest>) {
        if self.task.enabled && self.digest.is_some() && self.digest != digest {
            self.changed_at.get_or_insert_with(Instant::now);
        }
        let own = inputs.as_ref().filter(|_| self.tenure.is_some());
        own.inspect(|inputs| log_skipped(&self.task.name, inputs, &self.skipped));
        self.skipped = own.map(|inputs| inputs.skipped().clone()).unwrap_or_default();
        (self.inputs, self.digest) = (inputs, digest);
    }

    pub fn end_turn(&mut self, reports: Vec<Report>, drift: Option<Arc<Drift>>, daemon: &Handle) {
        let Some(Running { order, mut changed_at, .. }) = self.running.take() else { return };
        self.drift = drift;
        for Report { run, is_news, hold, outputs } in reports {
            let mut lag = None;
            if matches!(run.outcome, Outcome::Applied { .. }) {
                (self.drift, self.outputs) = (None, outputs);
                lag = changed_at.map(|time| time.elapsed());
            }
            if matches!(run.outcome, Outcome::Applied { .. } | Outcome::Unchanged) {
                (self.applied_inputs, changed_at) = (Some(order.inputs.clone()), None);
                self.stored_apply = StoredApply::default();
            }
            (self.hold, self.starting) = (hold, false);
            if is_news {
                let (task, run) = (self.task.name.clone(), Arc::new(run));
                self.runs.insert(0, run.clone());
                self.runs.truncate(RECENT_RUNS);
                _ = daemon.ended_runs.send(EndedRun { task, run, lag });
            }
        }
        // A change that the turn did not apply goes on waiting.
        self.changed_at = changed_at.or(self.changed_at);
    }

    /// Whether a person has chosen to leave it out of step.
    pub fn is_rejected(&self) -> bool {
        self.runs.first().is_some_and(|run| run.outcome == Outcome::Rejected)
    }

    pub fn status(&self, phase: Phase, waiting_for: Vec<TaskName>) -> TaskStatus {
        let watches_services =
            self.task.inputs.iter().any(|input| input.variable == Variable::Services);
        TaskStatus {
            task: self.task.clone(),
            is_own: self.tenure.is_some() || self.running.is_some(),
            phase,
            stale: self.pipeline.stale(),
            skipped: self.skipped.clone(),
            instances: self
                .inputs
                .as_ref()
                .filter(|_| watches_services)
                .map(Inputs::instance_count),
            progress: self.running.as_ref().map(|Running { order, trigger, since, .. }| Progress {
                trigger: *trigger,
                since: *since,
                transcript: order.transcript.clone(),
            }),
            hold: self.hold.clone(),
            drift: self.drift.clone(),
            waiting_for,
            starting: self.starting && self.task.enabled && self.tenure.is_some(),
            runs: self.runs.clone(),
        }
    }
}

fn watch(task: &Task, engine: &Engine, daemon: &Handle) -> (Pipeline, Messengers) {
    let pipeline = engine.pipeline(task);
    let mut messengers = JoinSet::new();
    messengers.spawn(report_changes(task.name.clone(), pipeline.clone(), daemon.clone()));
    if let Some(schedule) = &task.schedule {
        messengers.spawn(report_ticks(task.name.clone(), schedule.clone(), daemon.clone()));
    }
    (pipeline, messengers)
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
        while let Ok(left) = Duration::try_from(next.timestamp().duration_since(Timestamp::now())) {
            tokio::time::sleep(left.min(LOOK_AT_CLOCK)).await;
        }
        let name = name.clone();
        daemon.send(move |daemon| daemon.tick_in_order(&name, &next))?;
    }
    tracing::warn!(task_name = %name, cron = schedule.as_str(), "the schedule has no further times");
    Ok(())
}
