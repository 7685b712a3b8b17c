//! `tfsync run`, and what the commands that go through the tasks once have in common.

use std::sync::Arc;

use indicatif::MultiProgress;

use super::args::Batch;
use super::exit::{Code, ExitError, OrExit};
use super::progress::Board;
use super::selection::Selection;
use super::setup;
use crate::cluster;
use crate::consul::kv::Kv;
use crate::engine::batch::{self, Attempt, TaskFailure};
use crate::engine::daemon::Ownership;
use crate::machines;
use crate::store::Store;
use crate::task::Task;

pub async fn run(args: &Batch) -> Result<Code, ExitError> {
    let progress = MultiProgress::new();
    let loaded = setup::configure(&args.config, &progress)?;
    let local = Store::open(&loaded.config.working_dir).or_exit(Code::Failed)?;
    let (store, registry) = setup::registered_tasks(&loaded, local).await.or_exit(Code::Failed)?;
    let (catalogs, stop) = (setup::catalogs(&loaded)?, setup::stop_on_signals_or_hangup()?);
    let mut engine = setup::engine(
        &loaded,
        catalogs.clone(),
        store.clone(),
        Vec::new(),
        stop.clone(),
        &progress,
    )
    .await?;
    let Selection { mut tasks, disabled, unfit, orphans } =
        Selection::of(&args.tasks, registry, &loaded, &store, &catalogs, Some(&engine)).await?;
    engine.runner.orphans = orphans.into();
    if let Some(task) =
        disabled.iter().find(|task| args.tasks.iter().any(|it| it == task.name.as_str()))
    {
        let reason = format!("the task '{}' is disabled; enable it to run it", task.name);
        return Err(Code::Failed.because(reason));
    }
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
    let mut results =
        batch::once(&engine, &tasks, &ownership.lease, |event| board.show(event)).await;
    unfit.add_to(&mut tasks, &mut results);
    if let Some(session) = session {
        session.end().await;
    }
    let rows = tasks.iter().zip(&results).map(|(task, result)| match result {
        Ok(changes) => (&task.name, "applied", changes.to_string()),
        Err(TaskFailure::Retains(what)) => (&task.name, "retains", what.clone()),
        Err(TaskFailure::Held(reason)) => (&task.name, "held", reason.clone()),
        Err(TaskFailure::Frozen(why)) => (&task.name, "frozen", why.clone()),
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

pub fn verdict<T>(tasks: &[Arc<Task>], results: &[Attempt<T>]) -> Result<Code, ExitError> {
    let failed =
        tasks.iter().zip(results).filter_map(|(task, result)| match result.as_ref().err()? {
            held @ (TaskFailure::Held(_) | TaskFailure::Retains(_) | TaskFailure::Frozen(_)) => {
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
