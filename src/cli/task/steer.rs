//! `task sync`, `cancel`, `approve` and `reject`. A hold is approved by the id that was shown, so a
//! plan that replaces it is never applied unseen.

use futures_util::{StreamExt, stream};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::dialogue::{Problem, UnableTo, detail, heading};
use super::{Approval, Decision, Viewer, connect};
use crate::cli::client::{Client, ClientError};
use crate::cli::output::{self, say};
use crate::task::TaskName;

/// Each waits on a connection, and the daemon has few.
const SYNCS_AT_ONCE: usize = 32;

#[derive(Deserialize)]
struct Hold {
    id: String,
    reason: String,
    since: String,
    plan: String,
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

pub async fn approve(decision: &Decision, approval: Approval) -> Result<(), Problem> {
    let Decision { name, id, viewer } = decision;
    if viewer.json && !approval.auto_approve {
        return Err(Problem::usage("-json leaves no room for a prompt", "Add -auto-approve."));
    }
    let (client, action) = (connect(&viewer.connection)?, format!("approve '{name}'"));
    // A script, or a person who names a hold, means that one alone.
    let may_go_on = id.is_none() && !approval.auto_approve;
    let mut hold = current_hold(&client, name, &action).await?;
    let mut meant = id.clone().unwrap_or_else(|| hold.id.clone());
    loop {
        let replaced = (hold.id != meant).then(|| {
            format!("Hold {meant} is not the current one, and was not applied. It has been replaced by {}.", hold.id)
        });
        if !viewer.json {
            replaced.iter().for_each(|news| heading(&format!("{news}\n")));
            heading(&format!("Task '{name}' is held: {}", hold.reason));
            detail(&format!("Hold {}, since {}\n\n{}\n\n", hold.id, hold.since, hold.plan.trim()));
        }
        if let (Some(news), false) = (replaced, may_go_on) {
            return Err(news).unable_to(&action);
        }
        let question = format!("Do you want to perform these actions for '{name}'?");
        if !approval
            .ask("Approving the hold will perform the actions described above.", &question)?
        {
            heading(&format!("Task '{name}' stays held"));
            return Ok(());
        }
        meant = hold.id;
        match post(&client, name, "approve", Some(&meant)).await {
            Err(refusal @ ClientError::Refused { status: StatusCode::CONFLICT, .. }) => {
                hold = current_hold(&client, name, &action).await?;
                if hold.id == meant {
                    return Err(refusal).unable_to(&action);
                }
            }
            answer => {
                viewer.show(&answer.unable_to(&action)?, &format!("==> Hold {meant} applied"));
                return Ok(());
            }
        }
    }
}

pub async fn reject(Decision { name, id, viewer }: &Decision) -> Result<(), Problem> {
    let (client, action) = (connect(&viewer.connection)?, format!("reject '{name}'"));
    let id = match id {
        Some(id) => id.clone(),
        None => current_hold(&client, name, &action).await?.id,
    };
    let answer = post(&client, name, "reject", Some(&id)).await.unable_to(&action)?;
    viewer.show(&answer, &format!("Hold {id} of '{name}' is rejected; nothing was applied."));
    Ok(())
}

async fn current_hold(client: &Client, name: &TaskName, action: &str) -> Result<Hold, Problem> {
    let answer = client.get(&format!("/v1/status/tasks/{name}")).await.unable_to(action)?;
    let hold = Option::<Hold>::deserialize(&answer[name.as_str()]["hold"]).unable_to(action)?;
    hold.ok_or("The task is not held.").unable_to(action)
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
