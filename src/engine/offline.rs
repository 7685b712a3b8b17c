//! What can be done with tasks and catalogs alone: no Terraform runs, and no secret is read.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;

use super::batch::{Attempt, failed};
use super::pipeline::Pipeline;
use crate::catalog::{CatalogError, Catalogs, Saved};
use crate::config::DriverConfig;
use crate::driver::{module_source, terraform};
use crate::render::{self, Site};
use crate::store::Store;
use crate::task::{Lookup, MachineSet, Task};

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

/// Writes each task's root module into a directory of its name in `out`.
pub async fn render(
    catalogs: &Catalogs,
    store: &Store,
    driver: &DriverConfig,
    tasks: &[Arc<Task>],
    out: &Path,
) -> Vec<Attempt<()>> {
    let backend = driver.backend();
    let one = async |task: &Arc<Task>| {
        let name = &task.name;
        let pipeline = Pipeline::open(task, catalogs, driver);
        pipeline.refresh().await.map_err(|error| failed(name, &error))?;
        let inputs = pipeline.inputs_from_store(store, async |_| Ok(None)).await;
        let (inputs, _) = inputs.map_err(|error| failed(name, &error))?;
        let site = Site {
            backend,
            source: module_source(task),
            sensitive_variables: true,
            can_sign: false,
        };
        let root = render::root_module(task, &inputs, &site);
        let root = root.map_err(|error| failed(name, &error))?;
        terraform::write_copy(&out.join(name.as_str()), &root).map_err(|error| failed(name, &error))
    };
    join_all(tasks.iter().map(one)).await
}
