//! `task sync`, `restore`, `cancel`, `reject`, and the hold that `task approve` shows.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::operands::HoldArgs;
use crate::api::{ErrorCode, HoldSummary, RetentionSummary, Status};
use crate::cli::client::{ApiClient, ClientError};
use crate::cli::dialogue::{Problem, UnableTo, Viewer, connect};
use crate::cli::hold::Approvable;
use crate::cli::output::{self, say};
use crate::task::TaskName;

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

pub async fn sync(
    names: &[TaskName],
    service: Option<&str>,
    viewer: &Viewer,
) -> Result<(), Problem> {
    let query = service.map(|it| format!("?service={}", utf8_percent_encode(it, NON_ALPHANUMERIC)));
    let command = BulkCommand {
        verb: "sync",
        query: query.unwrap_or_default(),
        key: "synced",
        success: "is in sync",
        optional: BTreeSet::new(),
    };
    for_each_task(&connect(&viewer.connection)?, command, names, viewer).await
}

pub async fn restore(mut names: Vec<TaskName>, all: bool, viewer: &Viewer) -> Result<(), Problem> {
    let client = &connect(&viewer.connection)?;
    let mut unheld = BTreeSet::new();
    if all {
        let answer = client.get("/v1/status/tasks").await.unable_to("get the status")?;
        let statuses =
            BTreeMap::<TaskName, Status>::deserialize(&answer).unable_to("get the status")?;
        // A task that has not run since the loss is not held yet, so the daemon is asked for each.
        for (name, status) in statuses {
            if !status.hold.is_some_and(|hold| hold.can_restore) {
                unheld.insert(name.clone());
            }
            names.push(name);
        }
    }
    let command = BulkCommand {
        verb: "restore",
        query: String::new(),
        key: "restored",
        success: "has its state back",
        optional: unheld,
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

pub async fn cancel(name: &TaskName, viewer: &Viewer) -> Result<(), Problem> {
    let answer = post(&connect(&viewer.connection)?, name, "cancel", None).await;
    let answer = answer.unable_to(format!("cancel '{name}'"))?;
    viewer
        .show(&answer, &format!("The run of '{name}' is being interrupted, and will be retried."));
    Ok(())
}

pub async fn reject(HoldArgs { name, id, viewer }: &HoldArgs) -> Result<(), Problem> {
    let (client, action) = (connect(&viewer.connection)?, format!("reject '{name}'"));
    let id = match id {
        Some(id) => id.clone(),
        None => Waiting::current(&client, name, &action).await?.id().to_owned(),
    };
    let answer = post(&client, name, "reject", Some(&id)).await.unable_to(&action)?;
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
