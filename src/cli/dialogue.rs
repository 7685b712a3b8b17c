//! How the commands to a daemon talk, which is how CTS's do: `==> ` headings, indented details, and
//! a prompt that only `yes` approves.

use std::fmt::Display;
use std::io::{self, BufRead, Read};

use clap::Args;
use serde_json::Value;

use super::client::{ApiClient, ConnectionFlags};
use super::exit::Code;
use super::flags::GoSwitch;
use super::output::{self, complain, emit, say};

const MAX_ANSWER: u64 = 4096;

#[derive(Args, Clone, Copy)]
pub struct ApprovalFlags {
    /// Do not ask before going on
    #[arg(long, switch = false)]
    pub auto_approve: bool,
}

// The flags of a command that prints a result.
#[derive(Args)]
pub struct Viewer {
    /// Print the API's JSON
    #[arg(long, switch = false)]
    pub json: bool,
    #[command(flatten)]
    pub connection: ConnectionFlags,
}

pub fn connect(connection: &ConnectionFlags) -> Result<ApiClient, Problem> {
    connection.open().unable_to("create client")
}

pub fn heading(text: &str) {
    say(&format!("==> {text}"));
}

pub fn detail(text: &str) {
    say(&indented(text));
}

fn indented(text: &str) -> String {
    let lines = text.lines().map(|line| format!("    {line}").trim_end().to_owned());
    lines.collect::<Vec<_>>().join("\n")
}

impl ApprovalFlags {
    /// Whether to go on. `consequence` is the heading of the question.
    pub fn ask(self, consequence: &str, question: &str) -> Result<bool, Problem> {
        if self.auto_approve {
            return Ok(true);
        }
        heading(consequence);
        detail(&format!("{question}\n\nOnly 'yes' will be accepted to approve."));
        emit(b"\nEnter a value: ");
        let mut line = Vec::new();
        let read = io::stdin().lock().take(MAX_ANSWER).read_until(b'\n', &mut line);
        say("");
        read.unable_to("read the answer")?;
        if !line.ends_with(b"\n") {
            return Err("The input ended before a whole line. In a script, use -auto-approve.")
                .unable_to("read the answer");
        }
        Ok(matches!(&line[..], b"yes\n" | b"yes\r\n"))
    }
}

impl Viewer {
    pub fn show(&self, answer: &Value, text: &str) {
        if self.json { output::json(answer) } else { say(text) }
    }
}

/// Why a command ends badly.
pub struct Problem {
    code: Code,
    headline: String,
    reason: String,
}

impl Problem {
    pub fn usage(headline: &str, reason: &str) -> Self {
        let reason = format!("{reason}\nFor help, add -help.");
        Self { code: Code::MissingArgument, headline: headline.to_owned(), reason }
    }

    /// Leaves standard output to results.
    pub fn report(self) -> Code {
        complain(&format!("==> Error: {}\n{}", self.headline, indented(&self.reason)));
        self.code
    }

    /// As in CTS, the reason is part of the dialogue on standard output.
    pub fn report_in_dialogue(self) -> Code {
        complain(&format!("==> Error: {}", self.headline));
        detail(&self.reason);
        self.code
    }
}

pub trait UnableTo<T> {
    fn unable_to(self, action: impl Display) -> Result<T, Problem>;
}

impl<T, E: Display> UnableTo<T> for Result<T, E> {
    fn unable_to(self, action: impl Display) -> Result<T, Problem> {
        self.map_err(|error| Problem {
            code: Code::Failed,
            headline: format!("unable to {action}"),
            reason: error.to_string(),
        })
    }
}
