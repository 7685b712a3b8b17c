//! The commands of a review: `inspect`, `render` and `catalog export`. They only visit the working
//! directory, print their result on standard output, and log on standard error.

mod markdown;
mod report;

use indicatif::MultiProgress;
use serde_json::json;

use self::report::{Entry, Finding};
use super::args::{Batch, ConfigFlags, Format, Render, ReviewFlags};
use super::batch::{select, verdict};
use super::exit::{Code, Failure, OrExit};
use super::output::{self, say};
use super::progress::Board;
use super::setup;
use crate::engine::{batch, offline};
use crate::secrets::mask;

pub async fn inspect(args: &Batch, flags: &ReviewFlags) -> Result<Code, Failure> {
    let progress = MultiProgress::new();
    let loaded = setup::configure(&args.config, &progress)?;
    let (store, members) = setup::visit(&loaded, flags.snapshot.catalog_snapshot.is_some()).await?;
    let (tasks, disabled) = select(members, &args.tasks)?;
    let catalogs = setup::catalogs(&loaded, flags.snapshot.catalog_snapshot.as_deref())?;
    let stop = setup::stop_on_signals_or_hangup()?;
    let engine = setup::engine(&loaded, catalogs, store, stop, &progress).await?;

    let board = Board::new(&progress, "planning", tasks.len());
    let results = batch::inspect(&engine, &tasks, |event| board.show(event)).await;
    let verdict = verdict(&tasks, &results);
    let findings = results.into_iter().map(|result| match result {
        Ok(review) => Finding::Planned(review),
        Err(setback) => Finding::Failed(mask(&setback.to_string()).into_owned()),
    });
    let all = tasks.iter().zip(findings).chain(disabled.iter().map(|it| (it, Finding::Disabled)));
    let entries = Vec::from_iter(all.map(|(task, finding)| Entry { name: &task.name, finding }));
    progress.suspend(|| match flags.format.unwrap_or(Format::Text) {
        Format::Text => say(&report::text(&entries)),
        Format::Json => output::json(&report::json(&entries)),
        Format::Markdown => say(&markdown::comment(&entries)),
    });
    board.close(entries.iter().map(|entry| {
        let changes = entry.changes().map(|changes| changes.to_string());
        (entry.name, entry.status().word(), changes.unwrap_or_default())
    }));
    verdict.map(|code| if flags.detailed_exitcode { report::exit_code(&entries) } else { code })
}

pub async fn render(Render { batch: args, snapshot, out }: &Render) -> Result<Code, Failure> {
    let loaded = setup::configure(&args.config, &MultiProgress::new())?;
    let (store, members) = setup::visit(&loaded, snapshot.catalog_snapshot.is_some()).await?;
    let (mut tasks, disabled) = select(members, &args.tasks)?;
    if !args.tasks.is_empty() {
        tasks.extend(disabled);
    }
    let catalogs = setup::catalogs(&loaded, snapshot.catalog_snapshot.as_deref())?;
    let backend = loaded.config.driver.backend();
    let results = offline::render(&catalogs, &store, backend, &tasks, out).await;
    for (task, _) in tasks.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
        say(&out.join(task.name.as_str()).to_string_lossy());
    }
    verdict(&tasks, &results)
}

pub async fn export(flags: &ConfigFlags) -> Result<Code, Failure> {
    let loaded = setup::configure(flags, &MultiProgress::new())?;
    let (_, members) = setup::visit(&loaded, false).await?;
    let tasks = Vec::from_iter(members.into_iter().map(|it| it.task));
    let saved = offline::export(&setup::catalogs(&loaded, None)?, &tasks).await;
    output::json(&json!(saved.or_exit(Code::Failed)?));
    Ok(Code::Success)
}
