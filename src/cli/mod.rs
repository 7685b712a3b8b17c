//! The command line. It translates arguments to the engine's modes, and results to text and codes.

mod args;
mod batch;
mod daemon;
mod exit;
mod output;
mod progress;
mod setup;

use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;

use self::args::{Batch, Cli, Command, Start};
use self::exit::{Code, Failure, OrExit};

pub fn main() -> ExitCode {
    let code = match Cli::try_parse_from(args::with_two_dashes(std::env::args_os())) {
        Ok(cli) => execute(cli).unwrap_or_else(|failure| report(&failure)),
        Err(error) => refuse(&error),
    };
    ExitCode::from(code as u8)
}

fn execute(cli: Cli) -> Result<Code, Failure> {
    if let Some(dir) = &cli.chdir {
        let refusal = |error| Code::BadFlag.because(format!("-chdir={}: {error}", dir.display()));
        std::env::set_current_dir(dir).map_err(refusal)?;
    }
    let runtime = tokio::runtime::Runtime::new().or_exit(Code::Failed)?;
    runtime.block_on(async {
        match cli.command {
            Command::Start(Start { config, inspect, inspect_task: tasks, .. })
                if inspect || !tasks.is_empty() =>
            {
                batch::inspect(&Batch { config, tasks }).await
            }
            Command::Start(Start { config, once: true, .. }) => {
                batch::run(&Batch { config, tasks: Vec::new() }).await
            }
            Command::Start(Start { config, .. }) => daemon::start(&config).await,
            Command::Run(args) => batch::run(&args).await,
            Command::Inspect(args) => batch::inspect(&args).await,
        }
    })
}

/// Once there is a log, the last word goes there too, so that a JSON log stays JSON.
fn report(failure: &Failure) -> Code {
    if tracing::dispatcher::has_been_set() {
        tracing::error!("{}", failure.message);
    } else if failure.message.starts_with("error") {
        output::complain(&failure.message);
    } else {
        output::complain(&format!("error: {}", failure.message));
    }
    failure.code
}

/// Answers a command line that asks for help, or needs it.
fn refuse(error: &clap::Error) -> Code {
    let _ = error.print();
    match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => Code::Success,
        ErrorKind::InvalidSubcommand => Code::UnknownCommand,
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
        | ErrorKind::MissingSubcommand
        | ErrorKind::MissingRequiredArgument => Code::MissingArgument,
        _ => Code::BadFlag,
    }
}
