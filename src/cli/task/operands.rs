//! The arguments that name the tasks, or the hold, that a command is about.

use std::collections::BTreeMap;

use clap::Args;
use serde::Deserialize;

use crate::api::Status;
use crate::cli::client::{ApiClient, ConnectionFlags};
use crate::cli::dialogue::{Problem, UnableTo, Viewer, connect};
use crate::task::{NamePattern, TaskName};

// The operands of CTS's commands, whose flags end where they begin.
#[derive(Args)]
pub struct Target {
    /// Names of tasks, or patterns with *, after all flags
    #[arg(value_name = "TASK", trailing_var_arg = true)]
    words: Vec<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Args)]
pub struct Targets {
    /// Names of tasks, or patterns with *
    #[arg(value_name = "TASK", required = true)]
    pub patterns: Vec<NamePattern>,
    #[command(flatten)]
    pub viewer: Viewer,
}

// Which holds are approved or rejected.
#[derive(Args)]
pub struct HoldArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// Fail unless this is still the task's hold
    #[arg(long, value_name = "HOLD-ID")]
    pub id: Option<String>,
}

/// Which of the tasks that a pattern matches a command is for. A name always counts.
#[derive(Clone, Copy)]
pub enum Eligible {
    All,
    /// The command covers a parent's children, so they are left out if the parent is named too.
    Families,
    /// The same, without those that are disabled or have left the configuration.
    EnabledFamilies,
    Running,
    Held,
    HeldOrRetaining,
}

impl Target {
    pub async fn open(&self) -> Result<(Vec<TaskName>, ApiClient), Problem> {
        let has_flag = self.words.iter().any(|word| word.starts_with('-'));
        if self.words.is_empty() || has_flag {
            let reason = match self.words.len() {
                0 => "No arguments were passed.".to_owned(),
                count => format!(
                    "{count} arguments were passed. All flags are required to appear before \
                     positional arguments."
                ),
            };
            return Err(Problem::usage("this command requires one argument: <task name>", &reason));
        }
        let patterns =
            self.words.iter().map(|word| word.parse().unable_to(format!("find '{word}'")));
        let (patterns, client) =
            (patterns.collect::<Result<Vec<_>, _>>()?, connect(&self.connection)?);
        Ok((expand(&client, &patterns, Eligible::Families).await?, client))
    }
}

impl Targets {
    pub async fn open(&self, eligible: Eligible) -> Result<(Vec<TaskName>, ApiClient), Problem> {
        let client = connect(&self.viewer.connection)?;
        Ok((expand(&client, &self.patterns, eligible).await?, client))
    }

    /// The name, if just one is given. A command then prints that task's result alone.
    pub fn only(&self) -> Option<TaskName> {
        if let [pattern] = &self.patterns[..] { pattern.name() } else { None }
    }
}

/// Each name once, in the order given. A pattern that matches no task is an error, since it is probably a slip.
pub async fn expand(
    client: &ApiClient,
    patterns: &[NamePattern],
    eligible: Eligible,
) -> Result<Vec<TaskName>, Problem> {
    let mut statuses = BTreeMap::<TaskName, Status>::new();
    if patterns.iter().any(|it| it.name().is_none()) {
        let answer = client.get("/v1/status/tasks").await.unable_to("list the tasks")?;
        statuses = Deserialize::deserialize(&answer).unable_to("list the tasks")?;
    }
    let is_named = |name: &TaskName| patterns.iter().any(|it| it.matches(name.as_str()));
    let is_eligible = |it: &&Status| match eligible {
        Eligible::All => true,
        Eligible::Families => !it.parent.as_ref().is_some_and(is_named),
        Eligible::EnabledFamilies => it.enabled && !it.parent.as_ref().is_some_and(is_named),
        Eligible::Running => it.is_running() && it.children.is_none(),
        Eligible::Held => it.hold.is_some(),
        Eligible::HeldOrRetaining => it.hold.is_some() || it.retained.is_some(),
    };
    let mut names = Vec::new();
    for pattern in patterns {
        let matching =
            Vec::from_iter(statuses.values().filter(|it| pattern.matches(it.task_name.as_str())));
        match pattern.name() {
            Some(name) => names.push(name),
            None if matching.is_empty() => {
                return Err("No task matches it.")
                    .unable_to(format!("find '{}'", pattern.as_str()));
            }
            None => names
                .extend(matching.into_iter().filter(is_eligible).map(|it| it.task_name.clone())),
        }
    }
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

/// Does a command for one task after another, whatever becomes of the others.
pub async fn one_by_one(
    names: &[TaskName],
    verb: &str,
    command: impl AsyncFn(&TaskName) -> Result<(), Problem>,
) -> Result<(), Problem> {
    if let [name] = names {
        return command(name).await;
    }
    let mut failed = Vec::new();
    for name in names {
        if let Err(problem) = command(name).await {
            problem.report();
            failed.push(name.as_str());
        }
    }
    if names.is_empty() {
        crate::cli::output::say(&format!("There is nothing to {verb}."));
    }
    if failed.is_empty() {
        Ok(())
    } else {
        Err(failed.join(", ")).unable_to(format!(
            "{verb} {} of {} tasks",
            failed.len(),
            names.len()
        ))
    }
}
