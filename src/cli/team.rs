//! `freeze`, `unfreeze`, `audit` and `reload`.

use std::time::Duration;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::dialogue::{Problem, UnableTo, Viewer, connect};
use super::exit::Code;
use super::flags::{GoSwitch, program};
use super::output::{complain, note, table, time};
use crate::net::query;
use crate::task::spec::duration;
use crate::task::{AuditEntry, Freeze, NamePattern};

#[derive(Subcommand)]
pub enum TeamCommand {
    /// Keep tasks and machine sets from changing anything for a time; with no pattern, list the freezes
    Freeze(FreezeArgs),
    /// End a freeze, so that its tasks apply what is due
    Unfreeze {
        #[arg(value_name = "ID", value_parser = freeze_id)]
        id: String,
        #[command(flatten)]
        viewer: Viewer,
    },
    /// List who gave which commands to a running daemon, newest first
    Audit(AuditArgs),
    /// Have a running daemon read its configuration again
    Reload(Viewer),
}

#[derive(Args)]
pub struct FreezeArgs {
    /// Names of tasks and machine sets, in which * stands for any text
    #[arg(value_name = "PATTERN", requires = "duration")]
    patterns: Vec<NamePattern>,
    /// How long it lasts, such as 2h
    #[arg(long = "for", value_name = "DURATION", requires = "patterns", value_parser = time_span)]
    duration: Option<Duration>,
    /// Let instances that have gone still leave
    #[arg(long, value_name = "CHANGES", value_parser = ["removals"], requires = "patterns")]
    allow: Vec<String>,
    #[command(flatten)]
    viewer: Viewer,
}

#[derive(Args)]
pub struct AuditArgs {
    /// Only the commands of this token or user
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only commands of this kind, such as approve
    #[arg(long)]
    action: Option<String>,
    /// Only commands about the tasks that match
    #[arg(long, value_name = "PATTERN")]
    task: Option<NamePattern>,
    /// Only commands that were refused
    #[arg(long, switch = false)]
    refused: bool,
    /// Only commands since this long ago, such as 24h, or since a time, such as 2026-03-01T00:00:00Z
    #[arg(long, value_name = "TIME", value_parser = past_time)]
    since: Option<Timestamp>,
    /// How many of the newest to list
    #[arg(long, value_name = "COUNT", default_value = "100")]
    limit: usize,
    #[command(flatten)]
    viewer: Viewer,
}

impl TeamCommand {
    pub async fn execute(self) -> Code {
        let result = match self {
            Self::Freeze(args) if args.patterns.is_empty() => list_freezes(&args.viewer).await,
            Self::Freeze(args) => freeze(args).await,
            Self::Unfreeze { id, viewer } => {
                simple(
                    Method::DELETE,
                    &format!("/v1/freezes/{id}"),
                    "lift the freeze",
                    &format!("Freeze {id} is lifted."),
                    &viewer,
                )
                .await
            }
            Self::Audit(args) => audit(args).await,
            Self::Reload(viewer) => {
                simple(
                    Method::POST,
                    "/v1/reload",
                    "reload",
                    "The configuration is reloaded.",
                    &viewer,
                )
                .await
            }
        };
        result.map_or_else(Problem::report, |()| Code::Success)
    }
}

async fn simple(
    method: Method,
    path: &str,
    action: &str,
    success: &str,
    viewer: &Viewer,
) -> Result<(), Problem> {
    viewer.show(
        &connect(&viewer.connection)?.call(method, path, None).await.unable_to(action)?,
        success,
    );
    Ok(())
}

async fn freeze(
    FreezeArgs { patterns, duration, allow, viewer }: FreezeArgs,
) -> Result<(), Problem> {
    let body =
        json!({ "tasks": patterns, "duration": duration.map(duration::format), "allow": allow });
    let answer = connect(&viewer.connection)?
        .call(Method::POST, "/v1/freezes", Some(&body))
        .await
        .unable_to("freeze")?;
    let freeze = Freeze::deserialize(&answer["freeze"]).unable_to("freeze")?;
    let covers = Vec::<String>::deserialize(&answer["covers"]).unable_to("freeze")?;
    for pattern in patterns.iter().filter(|it| !covers.iter().any(|name| it.matches(name))) {
        complain(&format!("warning: no task or machine set matches '{}' now", pattern.as_str()));
    }
    let (id, program) = (&freeze.id, program());
    let text = format!(
        "Freeze {id}: {} is {}\nIt covers: {}\n`{program} unfreeze {id}` ends it.",
        freeze.tasks,
        freeze.describe(),
        covers.join(", ")
    );
    viewer.show(&answer, &text);
    Ok(())
}

async fn list_freezes(viewer: &Viewer) -> Result<(), Problem> {
    let answer =
        connect(&viewer.connection)?.get("/v1/freezes").await.unable_to("list the freezes")?;
    let rows = Vec::<Freeze>::deserialize(&answer["freezes"])
        .unable_to("list the freezes")?
        .into_iter()
        .map(|it| {
            let allow = if it.allows_removals() { "removals" } else { "" };
            [
                it.id,
                it.tasks.to_string(),
                time(it.until),
                allow.to_owned(),
                it.actor.unwrap_or_default(),
                note(&it.reason),
            ]
        });
    viewer.show(&answer, &table(["ID", "TASKS", "UNTIL", "ALLOWS", "ACTOR", "REASON"], rows));
    Ok(())
}

async fn audit(
    AuditArgs { actor, action, task, refused, since, limit, viewer }: AuditArgs,
) -> Result<(), Problem> {
    let filter = query([
        ("actor", actor),
        ("action", action),
        ("task", task.map(|it| it.as_str().to_owned())),
        ("allowed", refused.then(|| "false".to_owned())),
        ("since", since.map(|it| it.to_string())),
        ("limit", Some(limit.to_string())),
    ]);
    let answer = connect(&viewer.connection)?
        .get(&format!("/v1/audit?{filter}"))
        .await
        .unable_to("read the audit trail")?;
    let rows = Vec::<AuditEntry>::deserialize(&answer["entries"])
        .unable_to("read the audit trail")?
        .into_iter()
        .map(|it| {
            let result = match it.status {
                _ if !it.allowed => "refused".to_owned(),
                Some(..300) => "done".to_owned(),
                Some(status) => format!("allowed, and answered {status}"),
                None => "allowed".to_owned(),
            };
            let [address, task, hold, reason] =
                [it.address, it.task, it.hold, it.reason].map(|it| note(&it.unwrap_or_default()));
            let action = it
                .replicas
                .map_or(it.action.clone(), |number| format!("{} to {number}", it.action));
            [time(it.time), it.actor, address, action, task, hold, result, reason]
        });
    viewer.show(
        &answer,
        &table(["TIME", "ACTOR", "FROM", "ACTION", "TASK", "HOLD", "RESULT", "REASON"], rows),
    );
    Ok(())
}

fn time_span(text: &str) -> Result<Duration, &'static str> {
    duration::parse(text).ok_or("write a number with the unit s, m or h, as in 90m")
}

fn past_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(duration::parse(text)?).ok();
    text.parse()
        .ok()
        .or_else(ago)
        .ok_or("write a duration such as 24h, or a time such as 2026-03-01T00:00:00Z")
}

fn freeze_id(text: &str) -> Result<String, &'static str> {
    let is_id = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    is_id.then(|| text.to_owned()).ok_or("write an id that `tfsync freeze` lists")
}
