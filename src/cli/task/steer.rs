//! `task sync`, `cancel`, `reject`, and the hold that `task approve` shows.

use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Decision;
use crate::cli::client::{Client, ClientError};
use crate::cli::dialogue::{Problem, UnableTo, Viewer, connect};
use crate::cli::hold::Hold;
use crate::cli::output::{self, say};
use crate::task::TaskName;

/// Each waits on a connection, and the daemon has few.
const SYNCS_AT_ONCE: usize = 32;

#[derive(Deserialize)]
pub struct TaskHold {
    id: String,
    reason: String,
    since: String,
    plan: String,
}

impl Hold for TaskHold {
    const SUBJECT: &str = "Task";
    const ROUTE: &str = "/v1/tasks";
    const OUTCOME: &str = "applied";

    async fn current(client: &Client, name: &TaskName, action: &str) -> Result<Self, Problem> {
        let answer = client.get(&format!("/v1/status/tasks/{name}")).await.unable_to(action)?;
        let hold = Option::deserialize(&answer[name.as_str()]["hold"]).unable_to(action)?;
        hold.ok_or("The task is not held.").unable_to(action)
    }

    fn id(&self) -> &str {
        &self.id
    }

    fn reason(&self) -> &str {
        &self.reason
    }

    fn details(&self) -> String {
        format!("Hold {}, since {}\n\n{}", self.id, self.since, self.plan.trim())
    }
}

/// Waits for every task, whatever becomes of the others.
pub async fn sync(names: &[TaskName], viewer: &Viewer) -> Result<(), Problem> {
    let client = &connect(&viewer.connection)?;
    let syncs =
        stream::iter(names).map(async |name| (name, post(client, name, "sync", None).await));
    let mut syncs = syncs.buffer_unordered(SYNCS_AT_ONCE);
    let (mut results, mut failures) = (Map::new(), Vec::new());
    while let Some((name, answer)) = syncs.next().await {
        let result = match answer {
            Ok(_) => {
                if !viewer.json {
                    say(&format!("Task '{name}' is in sync."));
                }
                json!({"synced": true})
            }
            Err(error) => {
                failures.push(format!("{name}: {error}"));
                json!({"synced": false, "error": {"message": error.to_string()}})
            }
        };
        results.insert(name.to_string(), result);
    }
    if viewer.json {
        output::json(&results.into());
    }
    match failures.len() {
        0 => Ok(()),
        count => {
            Err(failures.join("\n")).unable_to(format!("sync {count} of {} tasks", names.len()))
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

pub async fn reject(Decision { name, id, viewer }: &Decision) -> Result<(), Problem> {
    let (client, action) = (connect(&viewer.connection)?, format!("reject '{name}'"));
    let id = match id {
        Some(id) => id.clone(),
        None => TaskHold::current(&client, name, &action).await?.id,
    };
    let answer = post(&client, name, "reject", Some(&id)).await.unable_to(&action)?;
    viewer.show(&answer, &format!("Hold {id} of '{name}' is rejected; nothing was applied."));
    Ok(())
}

async fn post(
    client: &Client,
    name: &TaskName,
    verb: &str,
    hold_id: Option<&str>,
) -> Result<Value, ClientError> {
    let body = hold_id.map(|id| json!({"id": id}));
    client.call(Method::POST, &format!("/v1/tasks/{name}/{verb}"), body.as_ref()).await
}
