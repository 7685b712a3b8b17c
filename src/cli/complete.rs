//! Answers a shell that asks, through `COMP_LINE`, how a command line may go on. The candidates
//! come from the same tree that parses it. A lookup that fails gives none, and no message.

use std::path::Path;
use std::time::Duration;

use clap::{Arg, Command, ValueHint};

use super::args;
use super::client::ConnectionFlags;
use super::exit::{Code, ExitError};
use super::output::say;

/// How long the daemon may take to give its names. It is short, since a person waits at the keyboard.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn answer(line: &str) -> Result<Code, ExitError> {
    let point = std::env::var("COMP_POINT").ok().and_then(|point| point.parse().ok());
    let line: String = line.chars().take(point.unwrap_or(usize::MAX)).collect();
    let (before, word) = line.rsplit_once(char::is_whitespace).unwrap_or_default();

    let mut root = args::tree();
    root.build();
    let descend = |command, word| Command::find_subcommand(command, word).unwrap_or(command);
    let command = before.split_whitespace().skip(1).fold(&root, descend);
    let open_flag = before.split_whitespace().last().and_then(|last| open_flag(command, last));

    // Shells break a word at `=`, so a value is completed without its flag.
    let (start, candidates) = if let Some((name, start)) = word.split_once('=') {
        match flag(command, name) {
            Some(arg) => (start, values(command, arg, start).await),
            None => (start, Vec::new()),
        }
    } else if let Some(arg) = open_flag {
        (word, values(command, arg, word).await)
    } else if word.starts_with('-') {
        let dashes = if word.starts_with("--") { "--" } else { "-" };
        let shown = command.get_arguments().filter(|arg| !arg.is_hide_set());
        (word, shown.flat_map(names).map(|name| format!("{dashes}{name}")).collect())
    } else {
        (word, operands(command, before).await)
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

/// A flag whose value is the next word.
fn open_flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    flag(command, word).filter(|arg| arg.get_num_args().is_some_and(|n| n.min_values() > 0))
}

async fn values(command: &Command, arg: &Arg, start: &str) -> Vec<String> {
    if let Some(names) = known_names(command, arg).await {
        return names;
    }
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

async fn operands(command: &Command, before: &str) -> Vec<String> {
    let mut positionals = command.get_positionals().filter(|arg| !arg.is_hide_set());
    let repeats = |arg: &Arg| arg.get_num_args().is_some_and(|n| n.max_values() > 1);
    let mut given = operands_given(command, before);
    let next = positionals.find(|arg| repeats(arg) || given.next().is_none());
    match next {
        Some(arg) => values(command, arg, "").await,
        None => command.get_subcommands().map(|inner| inner.get_name().to_owned()).collect(),
    }
}

/// The words of `line` after the command's name that are neither flags nor their values.
fn operands_given<'a>(command: &'a Command, line: &'a str) -> impl Iterator<Item = &'a str> {
    let words = line.split_whitespace().skip_while(|word| *word != command.get_name());
    let pairs = words.clone().zip(words.skip(1));
    let is_operand =
        |(last, word): &(&str, &str)| !word.starts_with('-') && open_flag(command, last).is_none();
    pairs.filter(is_operand).map(|(_, word)| word)
}

/// The names that the daemon has for `arg`, by what the help calls its value.
async fn known_names(command: &Command, arg: &Arg) -> Option<Vec<String>> {
    flag(command, "-http-addr")?;
    let (path, list, key) = match arg.get_value_names()?.first()?.as_str() {
        "TASK" => ("/v1/tasks", "tasks", "name"),
        "SET" => ("/v1/machine-sets", "machine_sets", "name"),
        "ID" => ("/v1/machines", "machines", "id"),
        _ => return None,
    };
    let client = ConnectionFlags::default().open().ok()?;
    let answer = tokio::time::timeout(LOOKUP_TIMEOUT, client.get(path)).await.ok()?.ok()?;
    let fitting = answer[list].as_array()?.iter().filter(|it| match (list, command.get_name()) {
        ("tasks", "enable") => it["enabled"] == false,
        ("tasks", "disable" | "run" | "sync" | "approve") => it["enabled"] == true,
        ("machine_sets", "approve") => it["hold"].is_object(),
        _ => true,
    });
    // A shell puts a candidate on the command line unquoted, so only a valid name may be one.
    let names = fitting.filter_map(|it| it[key].as_str()?.parse().ok());
    Some(names.map(|name: crate::task::TaskName| name.to_string()).collect())
}
