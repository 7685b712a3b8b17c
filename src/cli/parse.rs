//! Reads the command line as CTS does: `-flag` is `--flag`, flags with no command are `start`'s,
//! and help goes to the stream, with the exit code, that CTS's scripts expect.

use std::ffi::OsString;

use clap::FromArgMatches;
use clap::error::ErrorKind;

use super::args::{self, Cli};
use super::exit::Code;
use super::flags::program;
use super::output::{complain, say};

/// Words that people expect to be commands, and that look like others than the one they mean.
const MEANT: [(&str, &str); 3] = [("plan", "inspect"), ("apply", "run"), ("status", "task status")];

/// The command line, or the code to exit with once it has been answered with help.
pub fn parse(words: impl IntoIterator<Item = OsString>) -> Result<Cli, Code> {
    let mut words = with_two_dashes(words);
    let command = command_position(&words);
    name_the_command(&mut words, command);
    let parsed = args::tree().try_get_matches_from(&words);
    parsed.and_then(|matches| Cli::from_arg_matches(&matches)).map_err(|error| {
        let path = words.iter().skip(command).filter_map(|word| word.to_str());
        refuse(&error, &path.collect::<Vec<_>>())
    })
}

/// The help of the deepest command that `path` names.
pub fn help(path: &[&str]) -> String {
    let mut command = args::tree();
    command.build();
    for word in path {
        let Some(inner) = command.find_subcommand(word) else { break };
        command = inner.clone();
    }
    command.render_help().to_string().trim_end().to_owned()
}

/// Gives each flag the two dashes that clap expects.
fn with_two_dashes(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut flags_ended = false;
    let rewrite = |word: OsString| {
        flags_ended |= word == "--";
        match word.as_encoded_bytes() {
            [b'-', first, _, ..] if first.is_ascii_alphabetic() && !flags_ended => {
                [OsString::from("-"), word].into_iter().collect()
            }
            _ => word,
        }
    };
    words.into_iter().map(rewrite).collect()
}

/// Where the command is: after the program's name, and any `-chdir`.
fn command_position(words: &[OsString]) -> usize {
    let mut position = 1;
    loop {
        match words.get(position).map(|word| word.as_encoded_bytes()) {
            Some(b"--chdir") => position += 2,
            Some(word) if word.starts_with(b"--chdir=") => position += 1,
            _ => return position,
        }
    }
}

/// Puts `start` before flags that have no command, unless they ask for something else.
fn name_the_command(words: &mut Vec<OsString>, position: usize) {
    const OWN: [&str; 6] =
        ["-h", "--help", "-v", "--version", "--autocomplete-install", "--autocomplete-uninstall"];
    let rest = words.get(position..).unwrap_or_default();
    if rest.first().is_some_and(|word| word.as_encoded_bytes().starts_with(b"-")) {
        match OWN.into_iter().find(|flag| rest.iter().any(|word| word == flag)) {
            Some(flag) => drop(words.splice(position.., [flag.into()])),
            None => {
                words.splice(position..position, ["start".into(), "--deprecated-start-up".into()]);
            }
        }
    }
}

fn refuse(error: &clap::Error, path: &[&str]) -> Code {
    let text = error.to_string();
    let complaint = text.split("\n\nUsage:").next().unwrap_or_default();
    let complaint = complaint.split("\n\nFor more").next().unwrap_or_default();
    let complaint = complaint.trim_start_matches("error: ").trim_end();
    let help = help(path);
    match error.kind() {
        ErrorKind::DisplayHelp => {
            let _ = error.print();
            Code::Success
        }
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand | ErrorKind::MissingSubcommand => {
            complain(&help);
            Code::Other
        }
        ErrorKind::InvalidSubcommand
            if let Some((word, meant)) = MEANT.iter().find(|(it, _)| path.first() == Some(it)) =>
        {
            complain(&format!(
                "Error: unrecognized subcommand '{word}'\n\n  tip: use `{} {meant}`\n\n{help}",
                program()
            ));
            Code::UnknownCommand
        }
        ErrorKind::InvalidSubcommand => {
            complain(&format!("Error: {complaint}\n\n{help}"));
            match path {
                ["task" | "machine", ..] => Code::Other,
                _ => Code::UnknownCommand,
            }
        }
        ErrorKind::MissingRequiredArgument => {
            say(&format!("Error: {complaint}\n\n{help}"));
            Code::MissingArgument
        }
        _ => {
            say(&format!("Error: unsupported arguments in flags: {complaint}\n\n{help}"));
            Code::BadFlag
        }
    }
}
