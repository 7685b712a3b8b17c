//! `machine remove` and `scale`. They ask nothing, and return once the daemon has recorded the
//! decision, which it then carries out.

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, json};

use crate::api::MachineSetStatus;
use crate::cli::dialogue::{Problem, UnableTo, Viewer, connect};
use crate::cli::flags::program;
use crate::cli::output::{self, condition_note, say};
use crate::task::TaskName;
use crate::words::count;

/// Tries every machine, whatever becomes of the others.
pub async fn remove(ids: &[TaskName], abandon: bool, viewer: &Viewer) -> Result<(), Problem> {
    let client = connect(&viewer.connection)?;
    let (verb, query, outcome) = match abandon {
        true => ("abandon", "?abandon=true", "is forgotten; its instance may still exist"),
        false => ("remove", "", "is retired, and will be destroyed"),
    };
    let (mut results, mut failures) = (Map::new(), Vec::new());
    for id in ids {
        if results.contains_key(id.as_str()) {
            continue;
        }
        let path = format!("/v1/machines/{id}{query}");
        let result = match client.call(Method::DELETE, &path, None).await {
            Ok(_) => {
                if !viewer.json {
                    say(&format!("Machine '{id}' {outcome}."));
                }
                json!({"removed": true})
            }
            Err(error) => {
                failures.push(format!("{id}: {error}"));
                json!({"removed": false, "error": error.detail()})
            }
        };
        results.insert(id.to_string(), result);
    }
    let action = format!("{verb} {} of {}", failures.len(), count(results.len(), "machine"));
    if viewer.json {
        output::json(&results.into());
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n")).unable_to(action) }
}

pub async fn scale(name: &TaskName, replicas: usize, viewer: &Viewer) -> Result<(), Problem> {
    let (path, body) = (format!("/v1/machine-sets/{name}"), json!({"replicas": replicas}));
    let answer = connect(&viewer.connection)?.call(Method::PATCH, &path, Some(&body)).await;
    let action = format!("scale '{name}'");
    let answer = answer.unable_to(&action)?;
    let status =
        Option::<MachineSetStatus>::deserialize(&answer["machine_set"]).unable_to(&action)?;
    let mut lines =
        vec![format!("Machine set '{name}' is to have {}.", count(replicas, "machine"))];
    let conditions = status.iter().flat_map(|status| &status.conditions);
    lines.extend(conditions.map(|condition| format!("    {}", condition_note(condition))));
    if status.is_some_and(|status| status.set.hold.is_some()) {
        lines.push(format!("Review the hold with `{} machine approve {name}`.", program()));
    }
    viewer.show(&answer, &lines.join("\n"));
    Ok(())
}
