//! `explain` and `task instances`.

use clap::Args;
use serde::Deserialize;
use serde_json::Value;

use super::dialogue::{Problem, UnableTo, Viewer, connect};
use super::exit::Code;
use super::output::{complain, table, time};
use crate::engine::daemon::Explanation;
use crate::net;
use crate::task::{InstanceIdentity, TaskName};

#[derive(Args)]
pub struct ExplainArgs {
    /// An instance's address, address:port, id, key, node or service
    #[arg(value_name = "TEXT")]
    text: String,
    #[command(flatten)]
    viewer: Viewer,
}

pub async fn explain(ExplainArgs { text, viewer }: ExplainArgs) -> Code {
    let explain = async {
        let path = format!("/v1/explain?{}", net::query([("q", Some(text.clone()))]));
        let (answer, matches) =
            ask(&path, "matches", &format!("explain '{text}'"), &viewer).await?;
        let mut parts = Vec::from_iter(matches.iter().map(paragraph));
        let more = answer["count"].as_u64().unwrap_or(0).saturating_sub(matches.len() as u64);
        parts.extend(
            (more > 0).then(|| format!("And {more} more; `task instances` lists all of a task's.")),
        );
        if parts.is_empty() {
            parts.push(match answer["warnings"].is_array() {
                true => format!("Nothing is known of '{text}', but the answer may be incomplete."),
                false => format!("No task has or has had an instance with the address, id, key, node or service '{text}'.\nIt is not registered, or no query that feeds a module matches it."),
            });
        }
        viewer.show(&answer, &parts.join("\n\n"));
        Ok(())
    };
    explain.await.map_or_else(Problem::report, |()| Code::Success)
}

pub async fn instances(name: &TaskName, viewer: &Viewer) -> Result<(), Problem> {
    let (answer, all) = ask(
        &format!("/v1/tasks/{name}/instances"),
        "instances",
        &format!("list the instances of '{name}'"),
        viewer,
    )
    .await?;
    let rows = all.into_iter().map(|Explanation { standing: it, .. }| {
        [
            it.key,
            endpoint(&it.identity),
            it.state.to_string(),
            it.since.map(time).unwrap_or_default(),
            it.reason,
        ]
    });
    viewer.show(&answer, &table(["KEY", "ADDRESS", "STATE", "SINCE", "REASON"], rows));
    Ok(())
}

async fn ask(
    path: &str,
    key: &str,
    action: &str,
    viewer: &Viewer,
) -> Result<(Value, Vec<Explanation>), Problem> {
    let answer = connect(&viewer.connection)?.get(path).await.unable_to(action)?;
    let warnings = answer["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
    warnings.for_each(|it| complain(&format!("warning: {it}")));
    let all = Vec::deserialize(&answer[key]).unable_to(action)?;
    Ok((answer, all))
}

fn paragraph(Explanation { task, standing, history, .. }: &Explanation) -> String {
    let since = standing.since.map(|it| format!(" since {}", time(it))).unwrap_or_default();
    let mut text = format!(
        "{} at {}, in task '{task}': {}{since}\n    {}",
        standing.key,
        endpoint(&standing.identity),
        standing.state,
        standing.reason
    );
    if let Some(history) = history.as_ref().filter(|it| !it.is_empty()) {
        let rows = history.iter().map(|it| {
            [
                time(it.time),
                it.change.to_string(),
                format!("{:08x}", it.run.as_fields().0),
                it.reason.clone(),
            ]
        });
        text += &format!(
            "\n\n    {}",
            table(["TIME", "CHANGE", "RUN", "REASON"], rows).replace('\n', "\n    ")
        );
    }
    text
}

pub fn endpoint(InstanceIdentity { address, port, .. }: &InstanceIdentity) -> String {
    if address.contains(':') { format!("[{address}]:{port}") } else { format!("{address}:{port}") }
}
