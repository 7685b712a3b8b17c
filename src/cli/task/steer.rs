//! `task sync`, `run`, `restore`, `cancel`, `reject`, and the hold that `task approve` shows.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::operands::{Eligible, Targets, expand};
use crate::api::{ErrorCode, HoldSummary, RetentionSummary, Status};
use crate::cli::client::{ApiClient, ClientError};
use crate::cli::dialogue::{Problem, UnableTo, Viewer, connect};
use crate::cli::hold::Approvable;
use crate::cli::output::{self, say};
use crate::net::query;
use crate::task::{NamePattern, TaskName};

/// Each request keeps one of the daemon's connections open, and their number is limited.
const REQUESTS_AT_ONCE: usize = 32;

/// What a task waits for a person to decide. A hold comes first, since it stops everything.
pub enum Waiting {
    Hold(HoldSummary),
    Retention(RetentionSummary),
}

impl Approvable for Waiting {
    const SUBJECT: &str = "Task";
    const ROUTE: &str = "/v1/tasks";
    const OUTCOME: &str = "applied";

    async fn current(client: &ApiClient, name: &TaskName, action: &str) -> Result<Self, Problem> {
        let answer = client.get(&format!("/v1/status/tasks/{name}")).await.unable_to(action)?;
        let status = Status::deserialize(&answer[name.as_str()]).unable_to(action)?;
        let waiting = status.hold.map(Self::Hold).or(status.retained.map(Self::Retention));
        waiting.ok_or("The task is not held.").unable_to(action)
    }

    fn id(&self) -> &str {
        let (Self::Hold(HoldSummary { id, .. }) | Self::Retention(RetentionSummary { id, .. })) =
            self;
        id
    }

    fn reason(&self) -> &str {
        match self {
            Self::Hold(hold) => &hold.reason,
            Self::Retention(retained) => &retained.reason,
        }
    }

    fn details(&self) -> String {
        match self {
            Self::Hold(HoldSummary { id, pending, .. }) => {
                let plan = pending.plan.as_deref().unwrap_or_default();
                format!("Hold {id}, since {}\n\n{}", pending.since, plan.trim())
            }
            Self::Retention(retained) => {
                format!("{}\n\nThese will be removed.", super::view::retained_list(retained))
            }
        }
    }
}

/// A command that takes many tasks.
struct BulkCommand {
    verb: &'static str,
    /// What follows the verb in the URL.
    query: String,
    /// The key in the JSON output that says whether it succeeded for a task.
    key: &'static str,
    success: &'static str,
    /// The tasks that are passed over if the command does not apply to them.
    optional: BTreeSet<TaskName>,
}

impl BulkCommand {
    fn new(verb: &'static str, key: &'static str, success: &'static str) -> Self {
        Self { verb, query: String::new(), key, success, optional: BTreeSet::new() }
    }
}

pub async fn sync(targets: &Targets, service: Option<String>) -> Result<(), Problem> {
    let (names, client) = targets.open(Eligible::EnabledFamilies).await?;
    let query =
        service.map(|it| format!("?{}", query([("service", Some(it))]))).unwrap_or_default();
    for_each_task(
        &client,
        BulkCommand { query, ..BulkCommand::new("sync", "synced", "is in sync") },
        &names,
        &targets.viewer,
    )
    .await
}

pub async fn run(targets: &Targets) -> Result<(), Problem> {
    let (names, client) = targets.open(Eligible::EnabledFamilies).await?;
    for_each_task(
        &client,
        BulkCommand::new("run", "applied", "is applied"),
        &names,
        &targets.viewer,
    )
    .await
}

pub async fn restore(
    patterns: Vec<NamePattern>,
    all: bool,
    viewer: &Viewer,
) -> Result<(), Problem> {
    let client = &connect(&viewer.connection)?;
    let (mut names, mut unheld) =
        (expand(client, &patterns, Eligible::All).await?, BTreeSet::new());
    if all || patterns.iter().any(|it| it.name().is_none()) {
        let answer = client.get("/v1/status/tasks").await.unable_to("get the status")?;
        let statuses =
            BTreeMap::<TaskName, Status>::deserialize(&answer).unable_to("get the status")?;
        // A task that has not run since the loss is not held yet, so the daemon is asked for each.
        for (name, status) in statuses {
            if !status.hold.is_some_and(|hold| hold.can_restore) {
                unheld.insert(name.clone());
            }
            names.extend(all.then_some(name));
        }
    }
    let command = BulkCommand {
        optional: unheld,
        ..BulkCommand::new("restore", "restored", "has its state back")
    };
    for_each_task(client, command, &names, viewer).await
}

/// Waits for every task, whatever becomes of the others.
async fn for_each_task(
    client: &ApiClient,
    BulkCommand { verb, query, key, success, optional }: BulkCommand,
    names: &[TaskName],
    viewer: &Viewer,
) -> Result<(), Problem> {
    let route = format!("{verb}{query}");
    let answers =
        stream::iter(names).map(async |name| (name, post(client, name, &route, None).await));
    let mut answers = answers.buffer_unordered(REQUESTS_AT_ONCE);
    let (mut results, mut failures) = (Map::new(), Vec::new());
    while let Some((name, answer)) = answers.next().await {
        let result = match answer {
            Ok(_) => {
                if !viewer.json {
                    say(&format!("Task '{name}' {success}."));
                }
                json!({key: true})
            }
            Err(ClientError::Refused { code: ErrorCode::Conflict, .. })
                if optional.contains(name) =>
            {
                continue;
            }
            Err(error) => {
                failures.push(format!("{name}: {error}"));
                json!({key: false, "error": error.detail()})
            }
        };
        results.insert(name.to_string(), result);
    }
    if viewer.json {
        output::json(&results.into());
    } else if results.is_empty() {
        say(&format!("There is nothing to {verb}."));
    }
    match failures.len() {
        0 => Ok(()),
        count => {
            Err(failures.join("\n")).unable_to(format!("{verb} {count} of {} tasks", names.len()))
        }
    }
}

pub async fn cancel(targets: &Targets) -> Result<(), Problem> {
    let ((names, client), viewer) = (targets.open(Eligible::Running).await?, &targets.viewer);
    let Some(name) = targets.only() else {
        return for_each_task(
            &client,
            BulkCommand::new("cancel", "cancelled", "is being interrupted"),
            &names,
            viewer,
        )
        .await;
    };
    let answer = post(&client, &name, "cancel", None).await;
    let answer = answer.unable_to(format!("cancel '{name}'"))?;
    viewer
        .show(&answer, &format!("The run of '{name}' is being interrupted, and will be retried."));
    Ok(())
}

pub async fn reject(
    client: &ApiClient,
    name: &TaskName,
    id: Option<&str>,
    viewer: &Viewer,
) -> Result<(), Problem> {
    let action = format!("reject '{name}'");
    let id = match id {
        Some(id) => id.to_owned(),
        None => Waiting::current(client, name, &action).await?.id().to_owned(),
    };
    let answer = post(client, name, "reject", Some(&id)).await.unable_to(&action)?;
    viewer.show(&answer, &format!("Hold {id} of '{name}' is rejected; nothing was applied."));
    Ok(())
}

async fn post(
    client: &ApiClient,
    name: &TaskName,
    verb: &str,
    hold_id: Option<&str>,
) -> Result<Value, ClientError> {
    let body = hold_id.map(|id| json!({"id": id}));
    client.call(Method::POST, &format!("/v1/tasks/{name}/{verb}"), body.as_ref()).await
}
