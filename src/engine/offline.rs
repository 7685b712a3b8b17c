//! What can be done with tasks and catalogs alone. Only the variables for a root take Terraform.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::Engine;
use super::batch::{Attempt, failed};
use super::pipeline::Pipeline;
use super::registry::{Offers, Orphan, predecessor};
use super::runner::RunRequest;
use crate::catalog::{CatalogError, Catalogs, Saved};
use crate::config::Config;
use crate::driver::{LocalSource, TaskSource, terraform};
use crate::render::{self, Site};
use crate::store::Store;
use crate::task::{Lookup, MachineSet, Task, TaskName};

/// All that the queries of the tasks and sets see. A disabled task's are there if they can be read, so that a
/// change which enables it can be reviewed.
pub async fn export(
    catalogs: &Catalogs,
    tasks: &[Arc<Task>],
    sets: &[MachineSet],
) -> Result<Saved, CatalogError> {
    let of_tasks = tasks.iter().flat_map(|task| {
        let feeds = task.inputs.iter().flat_map(|input| &input.feeds);
        feeds.map(move |feed| (&task.name, task.enabled, &feed.query))
    });
    let of_sets = sets.iter().filter_map(|set| {
        let (name, Lookup { nodes, occupied }) = (&set.name, set.lookup.as_ref()?);
        Some([(name, true, nodes), (name, set.empty_ttl.is_some(), occupied)])
    });
    let queries = of_tasks.chain(of_sets.flatten());
    let watches = Vec::from_iter(queries.map(|asked| (asked, catalogs.watch(asked.2))));
    let reads = join_all(watches.iter().map(|(.., watch)| watch.refresh())).await;
    let mut saved = Saved::default();
    for (((name, is_needed, query), watch), read) in watches.iter().zip(reads) {
        match read {
            Ok(()) => watch.current().snapshot.iter().for_each(|it| saved.add(query, it)),
            Err(error) if *is_needed => return Err(error),
            Err(error) => {
                tracing::warn!(task_name = %name, %error, "a query that no run needs is left out");
            }
        }
    }
    Ok(saved)
}

/// The keys that the catalogs offer to each of the tasks that has `for_each`, or why they do not say.
pub async fn offers(
    catalogs: &Catalogs,
    config: &Config,
    tasks: impl Iterator<Item = &Task>,
) -> (Offers, BTreeMap<TaskName, CatalogError>) {
    let read = async |task: &Task| {
        let pipeline = Pipeline::open(task, catalogs, &config.driver);
        (task.name.clone(), pipeline.refresh().await.map(|()| pipeline.offered()))
    };
    let (mut offers, mut errors) = (Offers::new(), BTreeMap::new());
    for (name, offered) in join_all(tasks.filter(|task| task.for_each.is_some()).map(read)).await {
        match offered {
            Ok(offered) => offers.extend(offered.map(|it| (name, it))),
            Err(error) => _ = errors.insert(name, error),
        }
    }
    (offers, errors)
}

/// Writes each task's root module, or the variables for its `root`, into a directory of its name in
/// `out`. There is an `engine` if any task has a root.
pub async fn render(
    catalogs: &Catalogs,
    store: &Store,
    config: &Config,
    engine: Option<&Engine>,
    tasks: &[Arc<Task>],
    orphans: &[Orphan],
    out: &Path,
) -> Vec<Attempt<()>> {
    let slots = Semaphore::new(config.max_parallel_tasks);
    let one = async |task: &Arc<Task>| {
        let (name, dir) = (&task.name, out.join(task.name.as_str()));
        let pipeline = Pipeline::open(task, catalogs, &config.driver)
            .with_predecessor(predecessor(task, orphans));
        pipeline.refresh().await.map_err(|error| failed(name, &error))?;
        let inputs = pipeline.inputs_from_store(store, async |_| Ok(None)).await;
        let (inputs, _) = inputs.map_err(|error| failed(name, &error))?;
        if let Some(engine) = engine.filter(|_| task.root.is_some()) {
            let (_slot, stop) = (slots.acquire().await, &engine.stop.interrupt);
            let values =
                engine.runner.root_variables(&RunRequest::new(task.clone(), inputs, stop)).await;
            let values = values.map_err(|error| failed(name, &error))?;
            return terraform::write_variables(&dir, &values).map_err(|error| failed(name, &error));
        }
        let source = TaskSource { local: LocalSource::read(task, config), commit: None };
        let site = Site {
            backend: config.driver.backend(),
            source: source.address(task),
            aliases: source.aliases(),
            sensitive_variables: true,
            can_sign: false,
        };
        let root = render::root_module(task, &inputs, &site);
        let root = root.map_err(|error| failed(name, &error))?;
        terraform::write_copy(&dir, &root).map_err(|error| failed(name, &error))
    };
    join_all(tasks.iter().map(one)).await
}
