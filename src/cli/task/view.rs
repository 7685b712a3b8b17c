//! `task list`, `status`, `run` and `logs`. Standard output holds the result and nothing else: a
//! table, or with `-json` the API's answer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use reqwest::Method;
use serde::Deserialize;

use crate::api::{ConditionType, FrozenSummary, RetentionSummary, Status};
use crate::cli::client::ApiClient;
use crate::cli::dialogue::{Problem, UnableTo, Viewer, connect};
use crate::cli::explain::endpoint;
use crate::cli::output::{cell, condition_note, note, table, time};
use crate::task::{EntryChange, NamePattern, Outcome, Run, TaskName};

/// How much of a run's ID a table shows.
const SHORT_ID: usize = 8;

type Statuses = BTreeMap<String, Status>;

pub async fn list(viewer: &Viewer) -> Result<(), Problem> {
    let client = connect(&viewer.connection)?;
    let answer = client.get("/v1/tasks").await.unable_to("list the tasks")?;
    let statuses = client.get("/v1/status/tasks").await.unable_to("get the status")?;
    let statuses = Statuses::deserialize(&statuses).unable_to("get the status")?;
    let rows = answer["tasks"].as_array().into_iter().flatten().map(|task| {
        let kinds = task["condition"].as_object().into_iter().flat_map(|kinds| kinds.keys());
        let condition = kinds.map(|kind| kind.replace('_', "-")).collect::<Vec<_>>().join(", ");
        let [name, enabled, module, description] =
            ["name", "enabled", "module", "description"].map(|key| cell(&task[key]));
        let status = statuses.get(&name);
        let concerns = status.map(|it| concerns(it, &[])).unwrap_or_default().join("; ");
        let owner = status.and_then(|status| status.owner.clone()).unwrap_or_default();
        (owner, [name, enabled, condition, module, note(&description), concerns])
    });
    viewer.show(
        &answer,
        &task_table(["NAME", "ENABLED", "CONDITION", "MODULE", "DESCRIPTION", "NOTE"], rows),
    );
    Ok(())
}

pub async fn statuses(patterns: &[NamePattern], viewer: &Viewer) -> Result<(), Problem> {
    let client = connect(&viewer.connection)?;
    let mut answer =
        client.get("/v1/status/tasks?include=events").await.unable_to("get the status")?;
    if let Some(all) = answer.as_object_mut().filter(|_| !patterns.is_empty()) {
        all.retain(|name, _| patterns.iter().any(|it| it.matches(name)));
        if let Some(unknown) = patterns.iter().find(|it| !all.keys().any(|name| it.matches(name))) {
            return Err("No task matches it.").unable_to(format!("find '{}'", unknown.as_str()));
        }
    }
    let statuses = Statuses::deserialize(&answer).unable_to("get the status")?;
    viewer.show(&answer, &status_table(statuses.values()));
    Ok(())
}

pub async fn status(name: &TaskName, viewer: &Viewer) -> Result<(), Problem> {
    let (client, path) = (connect(&viewer.connection)?, format!("/v1/status/tasks/{name}"));
    let answer = client.get(&format!("{path}?include=events")).await;
    let action = format!("get the status of '{name}'");
    let answer = answer.unable_to(&action)?;
    let task = Status::deserialize(&answer[name.as_str()]).unable_to(&action)?;
    let mut parts = vec![status_table([&task]), run_table(&history(&client, name).await?)];
    if !task.skipped.is_empty() {
        let rows = task
            .skipped
            .into_iter()
            .map(|it| [it.service, it.namespace, it.key, it.field, it.kept.to_string(), it.reason]);
        let header = ["SERVICE", "NAMESPACE", "KEY", "FIELD", "KEPT", "REASON"];
        parts.push(format!("Skipped:\n\n{}", table(header, rows)));
    }
    parts.extend(
        task.retained.map(|it| format!("{}\n\nThe reason: {}.", retained_list(&it), it.reason)),
    );
    parts.extend(task.frozen.as_ref().map(waiting_list));
    if let Some(drift) = task.drift {
        let plan = drift.plan.unwrap_or_default();
        parts.push(format!(
            "Drifted since {}. This would undo it:\n\n{}",
            drift.since,
            plan.trim()
        ));
    }
    if let Some(hold) = task.hold {
        let (since, plan) = (hold.pending.since, hold.pending.plan.unwrap_or_default());
        parts.push(format!("Hold {}, since {since}: {}\n\n{}", hold.id, hold.reason, plan.trim()));
    }
    viewer.show(&answer, &parts.join("\n\n"));
    Ok(())
}

pub async fn run(name: &TaskName, viewer: &Viewer) -> Result<(), Problem> {
    let (client, action) = (connect(&viewer.connection)?, format!("run '{name}'"));
    let answer = client.call(Method::POST, &format!("/v1/tasks/{name}/run"), None).await;
    let answer = answer.unable_to(&action)?;
    viewer.show(&answer, &run_table(&[Run::deserialize(&answer["run"]).unable_to(&action)?]));
    Ok(())
}

pub async fn logs(name: &TaskName, id: Option<&str>, viewer: &Viewer) -> Result<(), Problem> {
    let (client, action) = (connect(&viewer.connection)?, format!("get the logs of '{name}'"));
    let runs = history(&client, name).await?;
    let run = choose(&runs, id).unable_to(&action)?;
    let answer = client.get(&format!("/v1/tasks/{name}/runs/{}", run.id)).await;
    let answer = answer.unable_to(&action)?;
    // A run that fails before Terraform starts has an error and no output.
    let output = answer["run"]["output"].as_str().filter(|text| !text.is_empty());
    let output = output.map(str::to_owned).or(run.error());
    let mut summary = run_table(std::slice::from_ref(run));
    let entries = Run::deserialize(&answer["run"]).unable_to(&action)?.entries;
    if !entries.is_empty() {
        summary += &format!(
            "\n\n{}",
            table(["CHANGE", "KEY", "ADDRESS", "REASON"], entries.into_iter().map(entry_row))
        );
    }
    viewer.show(&answer, format!("{summary}\n\n{}", output.unwrap_or_default()).trim_end());
    Ok(())
}

fn entry_row(
    EntryChange { key, change, instance, reason, values, .. }: EntryChange,
) -> [String; 4] {
    let values = values.into_iter().map(|it| {
        format!("{}: {} -> {}", it.field, it.old.unwrap_or_default(), it.new.unwrap_or_default())
    });
    let reason = if reason.is_empty() { Vec::from_iter(values).join("; ") } else { reason };
    [change.to_string(), key, instance.as_ref().map(endpoint).unwrap_or_default(), reason]
}

fn waiting_list(FrozenSummary { freeze, waiting, obstacle, .. }: &FrozenSummary) -> String {
    let mut rows = Vec::new();
    for (variable, diff) in &waiting.0 {
        for (change, keys) in
            [("add", &diff.added), ("remove", &diff.removed), ("change", &diff.changed)]
        {
            let more = (keys.count > keys.keys.len())
                .then(|| format!("and {} more", keys.count - keys.keys.len()));
            rows.extend(
                keys.keys
                    .iter()
                    .cloned()
                    .chain(more)
                    .map(|key| [change.to_owned(), variable.clone(), key]),
            );
        }
    }
    let mut text = format!("Freeze {}: {}", freeze.id, freeze.describe());
    text.extend(obstacle.as_ref().map(|why| format!("\nRemovals wait too, since {why}.")));
    text.extend(
        (!rows.is_empty()).then(|| format!("\n\n{}", table(["WAITING", "IN", "KEY"], rows))),
    );
    text
}

pub fn retained_list(retained: &RetentionSummary) -> String {
    let RetentionSummary { id, instances, count, since, until, .. } = retained;
    let until = until.map(|it| format!(", until {it:.0}")).unwrap_or_default();
    let more = (*count > instances.len()).then(|| format!("and {} more", count - instances.len()));
    let rows = instances.iter().cloned().chain(more).map(|key| [key]);
    format!("Retention {id}, since {since:.0}{until}\n\n{}", table(["RETAINED"], rows))
}

/// Newest first.
async fn history(client: &ApiClient, name: &TaskName) -> Result<Vec<Run>, Problem> {
    let action = format!("get the runs of '{name}'");
    let answer = client.get(&format!("/v1/tasks/{name}/runs")).await.unable_to(&action)?;
    let mut runs = Vec::<Run>::deserialize(&answer["runs"]).unable_to(&action)?;
    runs.sort_by_key(|run| Reverse(run.start_time));
    Ok(runs)
}

fn choose<'a>(runs: &'a [Run], id: Option<&str>) -> Result<&'a Run, String> {
    let Some(id) = id.map(str::to_ascii_lowercase) else {
        return runs.first().ok_or_else(|| "The task has not run yet.".to_owned());
    };
    let mut matches = runs.iter().filter(|run| run.id.to_string().starts_with(&id));
    match (matches.next(), matches.next()) {
        (Some(run), None) => Ok(run),
        (Some(_), Some(_)) => Err(format!("Several runs have an ID that starts with '{id}'.")),
        (None, _) => Err(format!("It has no run '{id}'; `task status` lists those that are kept.")),
    }
}

fn status_table<'a>(statuses: impl IntoIterator<Item = &'a Status>) -> String {
    let rows = statuses.into_iter().map(|task| {
        let last = task.events.first();
        let mut notes = concerns(task, &[ConditionType::Failing, ConditionType::Rejected]);
        // The error of a held run only repeats the hold's reason.
        let error = last.and_then(|run| run.error.as_ref()).filter(|_| task.hold.is_none());
        notes.extend(error.map(|error| note(&error.message)));
        let ended = last.and_then(|run| run.end_time.parse().ok()).map(time);
        let row = [
            task.task_name.to_string(),
            task.status.to_string(),
            task.enabled.to_string(),
            task.phase.to_string(),
            ended.unwrap_or_default(),
            notes.join("; "),
        ];
        (task.owner.clone().unwrap_or_default(), row)
    });
    task_table(["NAME", "STATUS", "ENABLED", "PHASE", "LAST RUN", "NOTE"], rows)
}

/// Each row comes with its task's owner, which gets a column in a cluster.
fn task_table(header: [&str; 6], rows: impl Iterator<Item = (String, [String; 6])>) -> String {
    fn with_owner<T>((owner, [name, a, b, c, d, e]): (T, [T; 6])) -> [T; 7] {
        [name, owner, a, b, c, d, e]
    }
    let rows: Vec<_> = rows.collect();
    match rows.iter().all(|(owner, _)| owner.is_empty()) {
        true => table(header, rows.into_iter().map(|(_, row)| row)),
        false => table(with_owner(("OWNER", header)), rows.into_iter().map(with_owner)),
    }
}

/// The task's conditions, without those that another column shows, or that are `shown` otherwise.
fn concerns(status: &Status, shown: &[ConditionType]) -> Vec<String> {
    use ConditionType::{Disabled, Starting};
    let is_news = |kind| !matches!(kind, Disabled | Starting) && !shown.contains(&kind);
    status.conditions.iter().filter(|it| is_news(it.kind)).map(condition_note).collect()
}

fn run_table(runs: &[Run]) -> String {
    let rows = runs.iter().map(|run| {
        let id = run.id.to_string().chars().take(SHORT_ID).collect();
        let word = run.outcome.result();
        let result = match &run.outcome {
            Outcome::Applied { changes, .. } | Outcome::Drifted { changes, .. } => {
                format!("{word} {changes}")
            }
            Outcome::Held { reason: why, .. }
            | Outcome::Rejected { reason: why, .. }
            | Outcome::Failed { error: why, .. } => {
                format!("{word}: {}", note(why))
            }
            _ => word.to_string(),
        };
        let took = format!("{:.1}s", run.duration().as_secs_f64());
        let by = run.actor.as_ref().map(|actor| format!(" by {actor}")).unwrap_or_default();
        [id, time(run.start_time), format!("{}{by}", run.trigger), took, result]
    });
    table(["RUN", "STARTED", "TRIGGER", "TIME", "RESULT"], rows)
}
