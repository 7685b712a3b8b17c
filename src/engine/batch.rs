//! The modes that go through the tasks once and end. Each tries every task, whatever became of the
//! others, and gives a result for each in the order given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::Engine;
use super::feeds::Feeds;
use super::runner::Order;
use super::scheduler::{Begin, Event, Policy, Scheduler, Verdict};
use crate::driver::Intent;
use crate::task::{Changes, Inputs, Outcome, Plan, Task, TaskName, Trigger};

/// A task's result, or why there is none.
pub type Attempt<T> = Result<T, Setback>;

#[derive(Debug, thiserror::Error)]
pub enum Setback {
    #[error("held: {0}")]
    Held(String),
    #[error("{0}")]
    Failed(String),
}

/// Told as it happens, for a person who is watching.
pub enum Progress<'a> {
    Started(&'a TaskName),
    Ended(&'a TaskName),
}

/// Applies each task, whether or not anything has changed. A hold is a failure.
pub async fn once(
    engine: &Engine,
    tasks: &[Arc<Task>],
    watch: impl Fn(Progress),
) -> Vec<Attempt<Changes>> {
    let apply = async |order: Order| {
        let run = engine.runner.converge(&order, Trigger::Once, true).await.run;
        match run.outcome {
            Outcome::Applied { changes } => Ok(changes),
            Outcome::Held { reason, .. } => Err(Setback::Held(reason)),
            _ => Err(Setback::Failed(run.error().unwrap_or_default())),
        }
    };
    let policy = |task: &Task| Policy {
        lock: task.lock.clone(),
        after: task.links.upstream.clone(),
        ..Policy::default()
    };
    let results = each_task(engine, tasks, policy, apply, watch).await;
    engine.wind_down().await;
    results
}

/// Plans each task. Since that changes nothing, none waits for another.
pub async fn inspect(
    engine: &Engine,
    tasks: &[Arc<Task>],
    watch: impl Fn(Progress),
) -> Vec<Attempt<Plan>> {
    let plan = async |order: Order| {
        tracing::info!(task_name = %order.task.name, "inspecting task");
        let inspection = engine.runner.inspect(&order, Intent::Converge).await;
        inspection
            .map(|inspection| inspection.plan)
            .map_err(|error| failed(&order.task.name, &error))
    };
    each_task(engine, tasks, |_| Policy::default(), plan, watch).await
}

/// `inputs` with the outputs that the task takes, as their tasks last stored them.
async fn with_outputs(engine: &Engine, task: &Task, inputs: Inputs) -> Attempt<Inputs> {
    let mut all = BTreeMap::new();
    for name in task.output_sources() {
        let applied =
            engine.runner.store.applied(name).await.map_err(|error| failed(&task.name, &error))?;
        let missing = || {
            failed(&task.name, &format!("the outputs of task '{name}' are not known; run it first"))
        };
        all.insert(name.clone(), applied.and_then(|applied| applied.outputs).ok_or_else(missing)?);
    }
    Ok(inputs.with_outputs(all))
}

fn failed(task_name: &TaskName, error: &impl std::fmt::Display) -> Setback {
    tracing::error!(%task_name, %error, "task failed");
    Setback::Failed(error.to_string())
}

async fn each_task<T>(
    engine: &Engine,
    tasks: &[Arc<Task>],
    policy: impl Fn(&Task) -> Policy,
    work: impl AsyncFn(Order) -> Attempt<T>,
    watch: impl Fn(Progress),
) -> Vec<Attempt<T>> {
    let feeds: Vec<Feeds> = tasks.iter().map(|task| Feeds::open(task, &engine.catalogs)).collect();
    let reads = engine.stop.drain.run_until_cancelled(join_all(feeds.iter().map(Feeds::refresh)));
    let reads = reads.await.unwrap_or_default();

    let mut scheduler = Scheduler::new(engine.config.max_parallel_tasks, fastrand::Rng::new());
    let mut results: BTreeMap<TaskName, Attempt<T>> = BTreeMap::new();
    let mut readable = BTreeMap::new();
    let (mut events, mut observations) = (Vec::new(), Vec::new());
    // A task holds back only the dependents that became due after it.
    let mut in_order = Vec::from_iter(tasks.iter().zip(&feeds).zip(reads));
    in_order.sort_by_key(|((task, _), _)| task.links.depth());
    for ((task, feeds), read) in in_order {
        let name = &task.name;
        events.push(Event::Configured(name.clone(), policy(task)));
        events.push(Event::Enabled(name.clone(), Begin::Now(Trigger::Once)));
        if let Err(error) = read {
            results.insert(name.clone(), Err(failed(name, &error)));
            watch(Progress::Ended(name));
        } else if let Some(inputs) = feeds.inputs() {
            observations.push(Event::Observed(name.clone(), Some(inputs.trigger())));
            readable.insert(name.clone(), (task, feeds, inputs));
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
            let (task, feeds, first) = &readable[&start.task];
            // The task may have waited long for its turn.
            let inputs = feeds.inputs().unwrap_or_else(|| first.clone());
            let work = &work;
            watch(Progress::Started(&start.task));
            running.push(async move {
                let attempt = async {
                    let inputs = with_outputs(engine, task, inputs).await?;
                    work(Order::new(Arc::clone(task), inputs, &engine.stop.interrupt)).await
                };
                (start.task, attempt.await)
            });
        }
        let Some((name, result)) = running.next().await else { break };
        watch(Progress::Ended(&name));
        let verdict = if result.is_ok() { Verdict::Applied } else { Verdict::Failed };
        events.push(Event::Finished(name.clone(), verdict));
        results.insert(name, result);
    }
    let not_run = |name: &TaskName| match scheduler.waiting_for(name).first() {
        Some(other) if !engine.stop.drain.is_cancelled() => {
            Err(failed(name, &format!("not run, because task '{other}' did not succeed")))
        }
        _ => Err(Setback::Failed("not run, because tfsync was stopped".to_owned())),
    };
    tasks
        .iter()
        .map(|task| results.remove(&task.name).unwrap_or_else(|| not_run(&task.name)))
        .collect()
}
