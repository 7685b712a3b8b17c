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
use crate::task::{Changes, Outcome, Plan, Task, TaskName, Trigger};

/// A task's result, or why there is none.
pub type Attempt<T> = Result<T, String>;

/// Told as it happens, for a person who is watching.
pub enum Progress<'a> {
    Started(&'a TaskName),
    Ended(&'a TaskName),
}

/// Applies each task, whether or not anything has changed.
pub async fn once(
    engine: &Engine,
    tasks: &[Arc<Task>],
    watch: impl Fn(Progress),
) -> Vec<Attempt<Changes>> {
    let apply = async |order: Order| match engine
        .runner
        .converge(&order, Trigger::Once, true)
        .await
        .outcome
    {
        Outcome::Applied { changes } => Ok(changes),
        Outcome::Unchanged => Ok(Changes::default()),
        Outcome::Failed { error } => Err(error),
    };
    each_task(engine, tasks, apply, watch).await
}

/// Plans each task.
pub async fn inspect(
    engine: &Engine,
    tasks: &[Arc<Task>],
    watch: impl Fn(Progress),
) -> Vec<Attempt<Plan>> {
    let plan = async |order: Order| {
        tracing::info!(task_name = %order.task.name, "inspecting task");
        engine
            .runner
            .inspect(&order)
            .await
            .map(|inspection| inspection.plan)
            .map_err(|error| failed(&order.task.name, &error))
    };
    each_task(engine, tasks, plan, watch).await
}

fn failed(task_name: &TaskName, error: &impl std::fmt::Display) -> String {
    tracing::error!(%task_name, %error, "task failed");
    error.to_string()
}

async fn each_task<T>(
    engine: &Engine,
    tasks: &[Arc<Task>],
    work: impl AsyncFn(Order) -> Attempt<T>,
    watch: impl Fn(Progress),
) -> Vec<Attempt<T>> {
    let feeds: Vec<Feeds> = tasks.iter().map(|task| Feeds::open(task, &engine.catalogs)).collect();
    let reads = engine.stop.drain.run_until_cancelled(join_all(feeds.iter().map(Feeds::refresh)));
    let reads = reads.await.unwrap_or_default();

    let mut scheduler = Scheduler::new(engine.max_parallel_tasks, fastrand::Rng::new());
    let mut results: BTreeMap<TaskName, Attempt<T>> = BTreeMap::new();
    let mut readable = BTreeMap::new();
    let mut events = Vec::new();
    for ((task, feeds), read) in tasks.iter().zip(&feeds).zip(reads) {
        let name = &task.name;
        events.push(Event::Configured(name.clone(), Policy::default()));
        events.push(Event::Enabled(name.clone(), Begin::Now(Trigger::Once)));
        if let Err(error) = read {
            results.insert(name.clone(), Err(failed(name, &error)));
            watch(Progress::Ended(name));
        } else if let Some(inputs) = feeds.inputs() {
            events.push(Event::Observed(name.clone(), inputs.trigger()));
            readable.insert(name.clone(), (task, feeds, inputs));
        }
    }

    let mut running = FuturesUnordered::new();
    loop {
        if engine.stop.drain.is_cancelled() {
            events.insert(0, Event::Stop);
        }
        for start in events.drain(..).flat_map(|event| scheduler.handle(event, Instant::now())) {
            let (task, feeds, first) = &readable[&start.task];
            // The task may have waited long for its turn.
            let inputs = feeds.inputs().unwrap_or_else(|| first.clone());
            let order = Order {
                task: Arc::clone(task),
                inputs,
                cancel: engine.stop.interrupt.child_token(),
            };
            watch(Progress::Started(&start.task));
            let work = work(order);
            running.push(async { (start.task, work.await) });
        }
        let Some((name, result)) = running.next().await else { break };
        watch(Progress::Ended(&name));
        let verdict = if result.is_ok() { Verdict::Applied } else { Verdict::Failed };
        events.push(Event::Finished(name.clone(), verdict));
        results.insert(name, result);
    }
    let not_run = || Err("not run, because tfsync was stopped".to_owned());
    tasks.iter().map(|task| results.remove(&task.name).unwrap_or_else(not_run)).collect()
}
