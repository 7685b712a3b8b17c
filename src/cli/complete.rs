//! Answers a shell that asks, through `COMP_LINE`, how a command line may go on. The candidates
//! come from the same tree that parses it. A lookup that fails gives none, and no message.

use std::path::Path;
use std::time::Duration;

use clap::{Arg, Command, ValueHint};

use super::args;
use super::client::Connection;
use super::exit::{Code, Failure};
use super::output::say;

/// A person is waiting at the keyboard.
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn answer(line: &str) -> Result<Code, Failure> {
    let point = std::env::var("COMP_POINT").ok().and_then(|point| point.parse().ok());
    let line: String = line.chars().take(point.unwrap_or(usize::MAX)).collect();
    let (before, word) = line.rsplit_once(char::is_whitespace).unwrap_or_default();

    let mut root = args::tree();
    root.build();
    let descend = |command, word| Command::find_subcommand(command, word).unwrap_or(command);
    let command = before.split_whitespace().skip(1).fold(&root, descend);
    let open_flag = before.split_whitespace().last().and_then(|last| flag(command, last));
    let open_flag = open_flag.filter(|arg| arg.get_num_args().is_some_and(|n| n.min_values() > 0));

    // Shells break a word at `=`, so a value is completed without its flag.
    let (start, candidates) = if let Some((name, start)) = word.split_once('=') {
        (start, flag(command, name).map(|arg| values(arg, start)).unwrap_or_default())
    } else if let Some(arg) = open_flag {
        (word, values(arg, word))
    } else if word.starts_with('-') {
        let dashes = if word.starts_with("--") { "--" } else { "-" };
        let shown = command.get_arguments().filter(|arg| !arg.is_hide_set());
        (word, shown.flat_map(names).map(|name| format!("{dashes}{name}")).collect())
    } else {
        (word, operands(command).await)
    };
    candidates.iter().filter(|text| text.starts_with(start)).for_each(|text| say(text));
    Ok(Code::Success)
}

fn names(arg: &Arg) -> Vec<&str> {
    arg.get_long_and_visible_aliases().unwrap_or_default()
}

fn flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let name = word.strip_prefix('-')?.trim_start_matches('-');
    command.get_arguments().find(|arg| names(arg).contains(&name))
}

fn values(arg: &Arg, start: &str) -> Vec<String> {
    if arg.get_value_hint() != ValueHint::AnyPath {
        return arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    }
    let dir = &start[..start.rfind('/').map_or(0, |slash| slash + 1)];
    let entries = Path::new(".").join(dir).read_dir().into_iter().flatten().flatten();
    let paths = entries.map(|entry| {
        let slash = if entry.path().is_dir() { "/" } else { "" };
        format!("{dir}{}{slash}", entry.file_name().display())
    });
    paths.collect()
}

async fn operands(command: &Command) -> Vec<String> {
    let talks_to_daemon = flag(command, "-http-addr").is_some();
    match command.get_positionals().find(|arg| !arg.is_hide_set()) {
        Some(_) if talks_to_daemon => task_names(command.get_name()).await.unwrap_or_default(),
        Some(arg) => values(arg, ""),
        None => command.get_subcommands().map(|inner| inner.get_name().to_owned()).collect(),
    }
}

async fn task_names(command: &str) -> Option<Vec<String>> {
    let client = Connection::default().open().ok()?;
    let answer = tokio::time::timeout(PATIENCE, client.get("/v1/tasks")).await.ok()?.ok()?;
    let tasks = answer["tasks"].as_array()?.iter().filter(|task| match command {
        "enable" => task["enabled"] == false,
        "disable" | "run" | "sync" | "approve" => task["enabled"] == true,
        _ => true,
    });
    // A shell puts a candidate on the command line unquoted, so only a valid name may be one.
    let names = tasks.filter_map(|task| task["name"].as_str()?.parse().ok());
    Some(names.map(|name: crate::task::TaskName| name.to_string()).collect())
}
