//! The modes that go through the tasks once and end. Each tries every task, whatever became of the
//! others, and gives a result for each in the order given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::Engine;
use super::pipeline::Pipeline;
use super::runner::{Review, RunRequest};
use super::scheduler::{Begin, Event, Policy, Scheduler, Verdict};
use crate::driver::Intent;
use crate::store::Store;
use crate::task::{Changes, Digest, Lease, Outcome, Task, TaskName, Trigger};

/// A task's result, or why there is none.
pub type Attempt<T> = Result<T, TaskFailure>;

#[derive(Debug, thiserror::Error)]
pub enum TaskFailure {
    #[error("held: {0}")]
    Held(String),
    /// All else has been applied.
    #[error("{0}")]
    Retains(String),
    #[error("{0}")]
    Frozen(String),
    #[error("{0}")]
    Failed(String),
}

/// What a batch reports as it goes, for a person who is watching.
pub enum BatchProgress<'a> {
    Started(&'a TaskName),
    Ended(&'a TaskName),
}

/// Applies each task, whether or not anything has changed. A hold is a failure, and so is an
/// instance that is retained.
pub async fn once(
    engine: &Engine,
    tasks: &[Arc<Task>],
    lease: &Lease,
    watch: impl Fn(BatchProgress),
) -> Vec<Attempt<Changes>> {
    let apply = async |task: &Arc<Task>, pipeline: &Pipeline| {
        let (mut pipeline, freeze) =
            (pipeline.clone(), engine.runner.freezes().over(task).cloned());
        pipeline.set_freeze(freeze.as_ref());
        let inputs = pipeline.inputs_from_store(&engine.runner.store, async |_| Ok(None)).await;
        let (inputs, record) = inputs.map_err(|error| failed(&task.name, &error))?;
        let stored = engine.runner.store.set_removals(&task.name, record.stored().as_ref()).await;
        stored.map_err(|error| failed(&task.name, &error))?;
        let request = RunRequest::new(task.clone(), inputs, &engine.stop.interrupt);
        let request = RunRequest { lease: lease.clone(), ..request };
        let run = engine.runner.converge(&request, Trigger::Once, true).await.run;
        match run.outcome {
            Outcome::Frozen { .. } => Err(TaskFailure::Frozen(run.error().unwrap_or_default())),
            Outcome::Applied { .. } if let Some(freeze) = freeze => {
                Err(TaskFailure::Frozen(freeze.describe()))
            }
            Outcome::Applied { changes } => match &request.inputs.findings().retention {
                Some(retention) => Err(TaskFailure::Retains(retention.describe())),
                None => Ok(changes),
            },
            Outcome::Held { reason, .. } => Err(TaskFailure::Held(reason)),
            _ => Err(TaskFailure::Failed(run.error().unwrap_or_default())),
        }
    };
    let policy = |task: &Task| Policy {
        lock: task.lock.clone(),
        after: task.links.upstream.clone(),
        parent: task.parent().cloned(),
        ..Policy::default()
    };
    engine.take_newer_commits(tasks).await;
    let results = each_task(engine, tasks, policy, apply, watch).await;
    engine.wind_down().await;
    results
}

/// Plans each task. Since that changes nothing, none waits for another.
pub async fn inspect(
    engine: &Engine,
    tasks: &[Arc<Task>],
    watch: impl Fn(BatchProgress),
) -> Vec<Attempt<Review>> {
    // A fresh checkout has no store, but reaches the same backend.
    let from_state = async |source: &TaskName| {
        let Some(task) = engine.config.tasks.iter().find(|task| task.name == *source) else {
            return Ok(None);
        };
        let outputs = engine.runner.outputs_in_state(task, &engine.stop.interrupt).await;
        outputs.map_err(|error| format!("cannot read the outputs of task '{source}': {error}"))
    };
    let plan = async |task: &Arc<Task>, pipeline: &Pipeline| {
        tracing::info!(task_name = %task.name, "inspecting task");
        let inputs = pipeline.inputs_from_store(&engine.runner.store, &from_state).await;
        let (inputs, _) = inputs.map_err(|error| failed(&task.name, &error))?;
        let request = RunRequest::new(task.clone(), inputs, &engine.stop.interrupt);
        let inspection = engine.runner.inspect(&request, Intent::Converge).await;
        inspection
            .map(|it| it.review.of_child(task, pipeline.is_gone()))
            .map_err(|error| failed(&task.name, &error))
    };
    // A daemon that is running here goes on with the commits that it has, until it is reloaded.
    if !Store::is_in_use(&engine.config.working_dir) {
        engine.take_newer_commits(tasks).await;
    }
    each_task(engine, tasks, |_| Policy::default(), plan, watch).await
}

impl Engine {
    async fn take_newer_commits(&self, tasks: &[Arc<Task>]) {
        self.runner
            .commits
            .adopt(self.runner.newer_commits(tasks.to_vec(), &self.stop.drain).await);
    }
}

pub fn failed(task_name: &TaskName, error: &impl std::fmt::Display) -> TaskFailure {
    tracing::error!(%task_name, %error, "task failed");
    TaskFailure::Failed(error.to_string())
}

async fn each_task<T>(
    engine: &Engine,
    tasks: &[Arc<Task>],
    policy: impl Fn(&Task) -> Policy,
    work: impl AsyncFn(&Arc<Task>, &Pipeline) -> Attempt<T>,
    watch: impl Fn(BatchProgress),
) -> Vec<Attempt<T>> {
    let pipelines = Vec::from_iter(tasks.iter().map(|task| engine.pipeline(task)));
    let reads = join_all(pipelines.iter().map(Pipeline::refresh));
    let reads = engine.stop.drain.run_until_cancelled(reads);
    let reads = reads.await.unwrap_or_default();

    let mut scheduler = Scheduler::new(engine.config.max_parallel_tasks, fastrand::Rng::new());
    let mut results: BTreeMap<TaskName, Attempt<T>> = BTreeMap::new();
    let mut readable = BTreeMap::new();
    let (mut events, mut observations) = (Vec::new(), Vec::new());
    // A task holds back only the dependents that became due after it.
    let mut in_order = Vec::from_iter(tasks.iter().zip(&pipelines).zip(reads));
    in_order.sort_by_key(|((task, _), _)| task.links.depth());
    for ((task, pipeline), read) in in_order {
        let name = &task.name;
        events.push(Event::Configured(name.clone(), policy(task)));
        events.push(Event::Enabled(name.clone(), Begin::Now(Trigger::Once)));
        if let Err(error) = &read {
            results.insert(name.clone(), Err(failed(name, error)));
            watch(BatchProgress::Ended(name));
        } else {
            // Nothing runs again for a change, so any digest will do.
            observations.push(Event::Observed(name.clone(), Some(Digest::of(name))));
            readable.insert(name.clone(), (task, pipeline));
        }
    }

    // No task may start before all are due, or it could pass one that it depends on.
    events.append(&mut observations);

    let mut running = FuturesUnordered::new();
    loop {
        if engine.stop.drain.is_cancelled() {
            events.insert(0, Event::Stop);
        }
        for start in events.drain(..).flat_map(|event| scheduler.handle(event, Instant::now())) {
            let (work, (task, pipeline)) = (&work, readable[&start.task]);
            watch(BatchProgress::Started(&start.task));
            running.push(async move { (start.task, work(task, pipeline).await) });
        }
        let Some((name, result)) = running.next().await else { break };
        watch(BatchProgress::Ended(&name));
        let verdict = match result {
            Ok(_) | Err(TaskFailure::Retains(_) | TaskFailure::Frozen(_)) => Verdict::Applied,
            Err(_) => Verdict::Failed,
        };
        events.push(Event::Finished(name.clone(), verdict));
        results.insert(name, result);
    }
    let not_run = |name: &TaskName| match scheduler.waiting_for(name).first() {
        Some(other) if !engine.stop.drain.is_cancelled() => {
            Err(failed(name, &format!("not run, because task '{other}' did not succeed")))
        }
        _ => Err(TaskFailure::Failed("not run, because tfsync was stopped".to_owned())),
    };
    tasks
        .iter()
        .map(|task| results.remove(&task.name).unwrap_or_else(|| not_run(&task.name)))
        .collect()
}
