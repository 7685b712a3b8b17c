//! The modes that go through the tasks once and end. Each tries every task, whatever became of the
//! others, and gives a result for each in the order given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::Engine;
use super::feeds::{Feeds, log_skipped};
use super::runner::{Order, Review};
use super::scheduler::{Begin, Event, Policy, Scheduler, Verdict};
use crate::driver::Intent;
use crate::task::{Changes, Lease, Outcome, Outputs, Task, TaskName, Trigger};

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
    lease: &Lease,
    watch: impl Fn(Progress),
) -> Vec<Attempt<Changes>> {
    let apply = async |order: Order| {
        let order = Order { lease: lease.clone(), ..order };
        let order = with_outputs(engine, order, async |_, _| Ok(None)).await?;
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
) -> Vec<Attempt<Review>> {
    // A fresh checkout has no store, but reaches the same backend.
    let from_state = async |source: &TaskName, order: &Order| {
        let Some(source) = engine.config.tasks.iter().find(|task| task.name == *source) else {
            return Ok(None);
        };
        engine.runner.outputs_in_state(source, order).await.map_err(|error| {
            let reason = format!("cannot read the outputs of task '{}': {error}", source.name);
            failed(&order.task.name, &reason)
        })
    };
    let plan = async |order: Order| {
        tracing::info!(task_name = %order.task.name, "inspecting task");
        let order = with_outputs(engine, order, &from_state).await?;
        engine
            .runner
            .inspect(&order, Intent::Converge)
            .await
            .map(|it| it.review)
            .map_err(|error| failed(&order.task.name, &error))
    };
    each_task(engine, tasks, |_| Policy::default(), plan, watch).await
}

/// `order` with the outputs that its task takes: as their tasks last stored them, or `otherwise`.
async fn with_outputs(
    engine: &Engine,
    order: Order,
    otherwise: impl AsyncFn(&TaskName, &Order) -> Attempt<Option<Outputs>>,
) -> Attempt<Order> {
    let (name, mut all) = (&order.task.name, BTreeMap::new());
    for source in order.task.output_sources() {
        let applied =
            engine.runner.store.applied(source).await.map_err(|error| failed(name, &error))?;
        let outputs = match applied.and_then(|applied| applied.outputs) {
            Some(stored) => Some(stored),
            None => otherwise(source, &order).await?.map(Arc::new),
        };
        all.insert(source.clone(), outputs.ok_or_else(|| unknown_outputs(name, source))?);
    }
    Ok(Order { inputs: order.inputs.with_outputs(all), ..order })
}

pub(super) fn unknown_outputs(task_name: &TaskName, source: &TaskName) -> Setback {
    failed(task_name, &format!("the outputs of task '{source}' are not known; run it first"))
}

pub(super) fn failed(task_name: &TaskName, error: &impl std::fmt::Display) -> Setback {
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
    let feeds: Vec<Feeds> = tasks.iter().map(|task| engine.feeds(task)).collect();
    let reads = join_all(tasks.iter().zip(&feeds).map(async |(task, feeds)| {
        feeds.refresh().await.map_err(|error| error.to_string())?;
        engine.runner.store.last_apply(&task.name).await.map_err(|error| error.to_string())
    }));
    let reads = engine.stop.drain.run_until_cancelled(reads);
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
        if let Err(error) = &read {
            results.insert(name.clone(), Err(failed(name, error)));
            watch(Progress::Ended(name));
        } else if let Ok(last) = read
            && let Some(inputs) = feeds.inputs(|| last.unpack())
        {
            observations.push(Event::Observed(name.clone(), Some(inputs.trigger())));
            readable.insert(name.clone(), (task, feeds, last, inputs));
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
            let (task, feeds, last, first) = &readable[&start.task];
            // The task may have waited long for its turn.
            let inputs = feeds.inputs(|| last.unpack()).unwrap_or_else(|| first.clone());
            log_skipped(&start.task, &inputs, &[]);
            let work = &work;
            watch(Progress::Started(&start.task));
            let order = Order::new(Arc::clone(task), inputs, &engine.stop.interrupt);
            running.push(async move { (start.task, work(order).await) });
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
