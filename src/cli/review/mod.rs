//! The commands of a review: `inspect`, `render` and `catalog export`. They only visit the working
//! directory, print their result on standard output, and log on standard error.

mod base;
mod markdown;
mod report;

use indicatif::MultiProgress;
use serde_json::json;

use self::base::BaseComparison;
use self::report::{Finding, Kind, ReportEntry};
use super::args::{Batch, ConfigFlags, Render, ReportFormat, ReviewFlags};
use super::batch::verdict;
use super::exit::{Code, ExitError, OrExit};
use super::output::{self, say};
use super::progress::Board;
use super::selection::Selection;
use super::setup;
use crate::engine::{batch, offline};
use crate::machines;

pub async fn inspect(args: &Batch, flags: &ReviewFlags) -> Result<Code, ExitError> {
    let progress = MultiProgress::new();
    let loaded = setup::configure(&args.config, &progress)?;
    let (store, registry) =
        setup::visit(&loaded, flags.snapshot.catalog_snapshot.is_some()).await?;
    let base = flags.base.as_ref().map(|dir| base::load(dir, &loaded.paths)).transpose();
    let base = base.or_exit(Code::BadConfiguration)?;
    let catalogs = setup::catalogs_to_review(&loaded, flags.snapshot.catalog_snapshot.as_deref())?;
    let stop = setup::stop_on_signals_or_hangup()?;
    let mut engine =
        setup::engine(&loaded, catalogs.clone(), store.clone(), Vec::new(), stop, &progress)
            .await?;
    let Selection { mut tasks, disabled, unfit, mut orphans } =
        Selection::of(&args.tasks, registry, &loaded, &store, &catalogs, Some(&engine)).await?;
    let BaseComparison { removed, warnings } =
        base.map(|it| base::compare(it, &loaded.config.tasks)).unwrap_or_default();
    orphans.retain(|orphan| removed.iter().all(|it| it.task.name != orphan.task.name));
    engine.runner.orphans = [&orphans[..], &removed].concat().into();

    let board = Board::new(&progress, "planning", tasks.len());
    let mut results = batch::inspect(&engine, &tasks, |event| board.show(event)).await;
    unfit.add_to(&mut tasks, &mut results);
    let mut verdict = verdict(&tasks, &results);
    let sets = match args.tasks.is_empty() {
        true => machines::batch::inspect(&engine).await.or_exit(Code::Failed)?,
        false => Vec::new(),
    };
    let (set_names, set_results): (Vec<_>, Vec<_>) = sets.into_iter().unzip();
    if let (Ok(_), Some(Err(error))) = (&verdict, set_results.iter().find(|it| it.is_err())) {
        verdict = Err(Code::Failed.because(format!("cannot inspect a machine set: {error}")));
    }
    let findings = results.into_iter().map(Finding::from);
    let all = tasks.iter().zip(findings).chain(disabled.iter().map(|it| (it, Finding::Disabled)));
    let orphaned = orphans
        .iter()
        .filter(|it| !it.has_successor)
        .map(|it| (&it.task, Finding::Orphaned(it.describe())));
    let gone = removed.iter().map(|it| (&it.task, Finding::Removed)).chain(orphaned);
    let all = all.chain(gone.filter(|_| args.tasks.is_empty())).map(|(task, finding)| {
        let warnings = warnings.get(task.written_name()).map_or(&[][..], Vec::as_slice);
        ReportEntry { kind: Kind::Task, name: &task.name, finding, warnings }
    });
    let sets = set_names.iter().zip(set_results);
    let sets = sets.map(|(name, it)| ReportEntry {
        kind: Kind::MachineSet,
        name,
        finding: it.into(),
        warnings: &[],
    });
    let entries = Vec::from_iter(all.chain(sets));
    progress.suspend(|| match flags.format.unwrap_or(ReportFormat::Text) {
        ReportFormat::Text => say(&report::text(&entries)),
        ReportFormat::Json => output::json(&report::json(&entries)),
        ReportFormat::Markdown => say(&markdown::comment(&entries)),
    });
    board.close(entries.iter().map(|entry| {
        let changes = entry.changes().map(|changes| changes.to_string());
        (entry.name, entry.status().word(), changes.unwrap_or_default())
    }));
    verdict.map(|code| if flags.detailed_exitcode { report::exit_code(&entries) } else { code })
}

pub async fn render(Render { batch: args, snapshot, out }: &Render) -> Result<Code, ExitError> {
    let loaded = setup::configure(&args.config, &MultiProgress::new())?;
    let (store, registry) = setup::visit(&loaded, snapshot.catalog_snapshot.is_some()).await?;
    let catalogs = setup::catalogs_to_review(&loaded, snapshot.catalog_snapshot.as_deref())?;
    let Selection { mut tasks, disabled, unfit, orphans } =
        Selection::of(&args.tasks, registry, &loaded, &store, &catalogs, None).await?;
    if !args.tasks.is_empty() {
        tasks.extend(disabled.into_iter().filter(|task| task.for_each.is_none()));
    }
    let mut engine = None;
    if tasks.iter().any(|task| task.root.is_some()) {
        let (stop, progress) = (setup::stop_on_signals_or_hangup()?, MultiProgress::new());
        engine = Some(
            setup::engine(&loaded, catalogs.clone(), store.clone(), Vec::new(), stop, &progress)
                .await?,
        );
    }
    let mut results =
        offline::render(&catalogs, &store, &loaded.config, engine.as_ref(), &tasks, &orphans, out)
            .await;
    unfit.add_to(&mut tasks, &mut results);
    for (task, _) in tasks.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
        say(&out.join(task.name.as_str()).to_string_lossy());
    }
    verdict(&tasks, &results)
}

pub async fn export(flags: &ConfigFlags) -> Result<Code, ExitError> {
    let loaded = setup::configure(flags, &MultiProgress::new())?;
    let (_, registry) = setup::visit(&loaded, false).await?;
    let tasks = Vec::from_iter(registry.tasks.into_iter().map(|it| it.task));
    let catalogs = setup::catalogs_to_review(&loaded, None)?;
    let saved = offline::export(&catalogs, &tasks, &loaded.config.machine_sets).await;
    output::json(&json!(saved.or_exit(Code::Failed)?));
    Ok(Code::Success)
}
