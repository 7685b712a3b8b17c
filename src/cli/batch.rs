//! `tfsync run`, and what the commands that go through the tasks once have in common.

use std::sync::Arc;

use indicatif::MultiProgress;

use super::args::Batch;
use super::exit::{Code, ExitError, OrExit};
use super::progress::Board;
use super::setup;
use crate::cluster;
use crate::consul::kv::Kv;
use crate::engine::batch::{self, Attempt, TaskFailure};
use crate::engine::daemon::Ownership;
use crate::engine::registry::RegisteredTask;
use crate::machines;
use crate::store::Store;
use crate::task::Task;

pub async fn run(args: &Batch) -> Result<Code, ExitError> {
    let progress = MultiProgress::new();
    let loaded = setup::configure(&args.config, &progress)?;
    let local = Store::open(&loaded.config.working_dir).or_exit(Code::Failed)?;
    let (store, registry) = setup::registered_tasks(&loaded, local).await.or_exit(Code::Failed)?;
    let (tasks, disabled) = select(registry.tasks, &args.tasks)?;
    if let (Some(task), false) = (disabled.first(), args.tasks.is_empty()) {
        let reason = format!("the task '{}' is disabled; enable it to run it", task.name);
        return Err(Code::Failed.because(reason));
    }
    let (catalogs, stop) = (setup::catalogs(&loaded, None)?, setup::stop_on_signals_or_hangup()?);
    let engine =
        setup::engine(&loaded, catalogs, store.clone(), registry.orphans, stop.clone(), &progress)
            .await?;
    let mut session = None;
    if let Some(config) = &loaded.config.cluster {
        let kv = Kv::new(config).or_exit(Code::BadConfiguration)?;
        let borrowed = cluster::borrow(config, &kv, &tasks, &stop).await.or_exit(Code::Failed)?;
        store.set_session(Some(session.insert(borrowed).id.clone()));
    }
    let ownership =
        session.as_ref().map_or_else(|| Ownership::alone(&stop), |it| it.ownership.clone());

    // First, so that the tasks see as much as can be seen of the new machines.
    let machines = match args.tasks.is_empty() {
        true => machines::batch::once(&engine, ownership.clone()).await,
        false => Ok(Vec::new()),
    };
    let board = Board::new(&progress, "applying", tasks.len());
    let results = batch::once(&engine, &tasks, &ownership.lease, |event| board.show(event)).await;
    if let Some(session) = session {
        session.end().await;
    }
    let rows = tasks.iter().zip(&results).map(|(task, result)| match result {
        Ok(changes) => (&task.name, "applied", changes.to_string()),
        Err(TaskFailure::Retains(what)) => (&task.name, "retains", what.clone()),
        Err(TaskFailure::Held(reason)) => (&task.name, "held", reason.clone()),
        Err(TaskFailure::Failed(_)) => (&task.name, "failed", String::new()),
    });
    board.close(rows.chain(disabled.iter().map(|task| (&task.name, "disabled", String::new()))));
    let troubles = machines.unwrap_or_else(|error| vec![error.to_string()]);
    if troubles.is_empty() {
        return verdict(&tasks, &results);
    }
    let of_tasks = verdict(&tasks, &results).err().map(|it| format!("{}; ", it.message));
    let (of_tasks, troubles) = (of_tasks.unwrap_or_default(), troubles.join(", "));
    Err(Code::Failed.because(format!("{of_tasks}the machines are not in step: {troubles}")))
}

type Tasks = Vec<Arc<Task>>;

/// The named tasks, or all: the enabled ones, and the others.
pub fn select(all: Vec<RegisteredTask>, names: &[String]) -> Result<(Tasks, Tasks), ExitError> {
    let all: Tasks = all.into_iter().map(|member| member.task).collect();
    let known = || all.iter().map(|task| task.name.as_str());
    if let Some(name) = names.iter().find(|name| known().all(|known| known != *name)) {
        let nearest = crate::words::nearest(name, known());
        let hint = nearest.map(|near| format!("; the nearest is '{near}'")).unwrap_or_default();
        return Err(Code::BadConfiguration.because(format!("task '{name}' does not exist{hint}")));
    }
    let named =
        |task: &Arc<Task>| names.is_empty() || names.iter().any(|name| name == task.name.as_str());
    Ok(all.into_iter().filter(named).partition(|task| task.enabled))
}

pub fn verdict<T>(tasks: &[Arc<Task>], results: &[Attempt<T>]) -> Result<Code, ExitError> {
    let failed =
        tasks.iter().zip(results).filter_map(|(task, result)| match result.as_ref().err()? {
            held @ (TaskFailure::Held(_) | TaskFailure::Retains(_)) => {
                Some(format!("{} ({held})", task.name))
            }
            TaskFailure::Failed(_) => Some(task.name.to_string()),
        });
    let failed: Vec<String> = failed.collect();
    if failed.is_empty() {
        return Ok(Code::Success);
    }
    let (count, names) = (failed.len(), failed.join(", "));
    Err(Code::Failed.because(format!("{count} of {} tasks did not succeed: {names}", tasks.len())))
}
