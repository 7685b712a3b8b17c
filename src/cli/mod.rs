//! The command line. It translates arguments to the engine's modes or to requests to a daemon, and
//! results to text and codes.

mod args;
mod autocomplete;
mod batch;
mod client;
mod complete;
mod daemon;
mod dialogue;
mod exit;
mod explain;
mod flags;
mod hold;
mod machine;
mod output;
mod parse;
mod progress;
mod review;
mod selection;
mod setup;
mod starter;
mod task;
mod team;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use self::args::{Batch, CatalogCommand, Cli, Command, ConfigFlags, ReviewFlags, StartArgs};
use self::exit::{Code, ExitError, OrExit};
use self::flags::program;
use self::output::{complain, emit, say};
use crate::config;
use crate::words::count;

/// How long background work may delay the exit. A read that never ends, of a pipe or a lost
/// mount, must not keep the process alive.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

pub fn main() -> ExitCode {
    let result = match std::env::var("COMP_LINE") {
        Ok(line) if !line.is_empty() => block_on(complete::answer(&line)),
        _ => parse::parse(std::env::args_os()).map_or_else(Ok, execute),
    };
    ExitCode::from(result.unwrap_or_else(|failure| report(&failure)) as u8)
}

fn execute(cli: Cli) -> Result<Code, ExitError> {
    if let Some(dir) = &cli.chdir {
        let refusal = |error| Code::BadFlag.because(format!("-chdir={}: {error}", dir.display()));
        std::env::set_current_dir(dir).map_err(refusal)?;
    }
    match cli.command {
        Some(Command::Start(args)) => block_on(start(args)),
        Some(Command::Run(args)) => block_on(batch::run(&args)),
        Some(Command::Inspect(args)) => block_on(review::inspect(&args.batch, &args.review)),
        Some(Command::Render(args)) => block_on(review::render(&args)),
        Some(Command::Catalog(CatalogCommand::Export(flags))) => block_on(review::export(&flags)),
        Some(Command::Validate(flags)) => validate(&flags),
        Some(Command::Task(command)) => block_on(async { Ok(command.execute().await) }),
        Some(Command::Machine(command)) => block_on(async { Ok(command.execute().await) }),
        Some(Command::Explain(args)) => block_on(async { Ok(explain::explain(args).await) }),
        Some(Command::Team(command)) => block_on(async { Ok(command.execute().await) }),
        Some(Command::Init) => starter::init(),
        Some(Command::Module(command)) => command.execute(),
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::tree(), program(), &mut script);
            emit(&script);
            Ok(Code::Success)
        }
        Some(Command::Man { out }) => man(out.as_deref()).or_exit(Code::Failed),
        None if cli.version => {
            say(&format!("{} {}", program(), env!("CARGO_PKG_VERSION")));
            say("Compatible with Terraform >= 0.13.0, and with OpenTofu");
            Ok(Code::Success)
        }
        None if cli.autocomplete_install => autocomplete::install().or_exit(Code::Other),
        None if cli.autocomplete_uninstall => autocomplete::uninstall().or_exit(Code::Other),
        None => {
            say(&parse::help(&[]));
            Ok(Code::MissingArgument)
        }
    }
}

fn block_on(work: impl Future<Output = Result<Code, ExitError>>) -> Result<Code, ExitError> {
    let runtime = tokio::runtime::Runtime::new().or_exit(Code::Failed)?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(GRACE_PERIOD);
    result
}

async fn start(args: StartArgs) -> Result<Code, ExitError> {
    if args.deprecated_start_up {
        let name = program();
        complain(&format!("warning: starting without a command is deprecated; use `{name} start`"));
    }
    if args.client_type.is_some_and(|kind| !kind.is_empty()) {
        complain("warning: -client-type has no effect; tasks run the real Terraform");
    }
    if args.reset_storage {
        complain("warning: -reset-storage has no effect; the store is kept");
    }
    args.ignored.warn();
    setup::paths(&args.config).inspect_err(|_| say(&parse::help(&["start"])))?;

    let batch = Batch { config: args.config, tasks: args.inspect_task };
    if args.inspect || !batch.tasks.is_empty() {
        review::inspect(&batch, &args.review).await
    } else if args.review != ReviewFlags::default() {
        // These flags show that the user wants an inspection, so nothing may be applied.
        Err(Code::BadFlag
            .because("-format, -detailed-exitcode and -catalog-snapshot need -inspect"))
    } else if args.once {
        batch::run(&batch).await
    } else {
        daemon::start(&batch.config).await
    }
}

fn validate(flags: &ConfigFlags) -> Result<Code, ExitError> {
    let loaded = config::load(&setup::paths(flags)?).or_exit(Code::BadConfiguration)?;
    for warning in &loaded.warnings {
        complain(&format!("{warning}\n"));
    }
    let mut tasks = count(loaded.config.tasks.len(), "task");
    if !loaded.config.machine_sets.is_empty() {
        tasks += &format!(", {}", count(loaded.config.machine_sets.len(), "machine set"));
    }
    say(&format!(
        "The configuration is valid: {tasks}, {}.",
        count(loaded.warnings.len(), "warning")
    ));
    Ok(Code::Success)
}

fn man(dir: Option<&Path>) -> std::io::Result<Code> {
    if let Some(dir) = dir {
        std::fs::create_dir_all(dir)?;
        clap_mangen::generate_to(args::tree(), dir)?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(args::tree()).render(&mut page)?;
        emit(&page);
    }
    Ok(Code::Success)
}

/// Once there is a log, the final error goes there too, so that a JSON log stays JSON.
fn report(failure: &ExitError) -> Code {
    if tracing::dispatcher::has_been_set() {
        tracing::error!("{}", failure.message);
    } else if failure.message.starts_with("error") {
        complain(&failure.message);
    } else {
        complain(&format!("error: {}", failure.message));
    }
    failure.code
}
