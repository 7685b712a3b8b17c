//! The commands and their flags; those of `tfsync task` and `machine` are in their own modules.

use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};

use super::explain::ExplainArgs;
use super::flags::{GoSwitch, Ignored, program};
use super::machine::MachineCommand;
use super::starter::ModuleCommand;
use super::task::TaskCommand;
use super::team::TeamCommand;

/// Keeps infrastructure in step with a service catalog by running Terraform or OpenTofu.
///
/// Every flag may be written with one dash or two.
#[derive(Parser)]
#[command(version, disable_version_flag = true, args_override_self = true)]
pub struct Cli {
    /// Change to this directory first
    #[arg(long, value_name = "DIR", global = true)]
    pub chdir: Option<PathBuf>,
    /// Print the version
    #[arg(short, long)]
    pub version: bool,
    /// Add completion to your shells' start-up files
    #[arg(long, conflicts_with = "autocomplete_uninstall")]
    pub autocomplete_install: bool,
    /// Remove it again
    #[arg(long)]
    pub autocomplete_uninstall: bool,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch the catalog, and apply each change
    Start(StartArgs),
    /// Apply each task once, and exit
    Run(Batch),
    /// Print each task's plan, change nothing, and exit
    Inspect(Inspect),
    /// Write each task's root module, and run nothing
    Render(Render),
    /// Save what the tasks see of the catalogs
    #[command(subcommand)]
    Catalog(CatalogCommand),
    /// Check the configuration, with no network, Terraform or write
    Validate(ConfigFlags),
    /// See and change the tasks of a running daemon
    #[command(subcommand)]
    Task(TaskCommand),
    /// See and change the machines of a running daemon
    #[command(subcommand)]
    Machine(MachineCommand),
    /// Say whether an instance is in each task's pool, since when, and why
    Explain(ExplainArgs),
    #[command(flatten)]
    Team(TeamCommand),
    /// Write a small project that works into the current directory
    Init,
    /// Start a Terraform module of your own
    #[command(subcommand)]
    Module(ModuleCommand),
    /// Print a completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man {
        /// Write a page for each command into this directory instead
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct StartArgs {
    #[command(flatten)]
    pub config: ConfigFlags,
    /// The same as `tfsync run`
    #[arg(long, switch = false)]
    pub once: bool,
    /// The same as `tfsync inspect`
    #[arg(long, switch = false)]
    pub inspect: bool,
    /// Inspect only this task; may be repeated
    #[arg(long, value_name = "TASK")]
    pub inspect_task: Vec<String>,
    #[command(flatten)]
    pub review: ReviewFlags,
    #[arg(long, hide = true)]
    pub client_type: Option<String>,
    #[arg(long, hide = true, switch = false)]
    pub reset_storage: bool,
    /// Marks a command line that had no `start`.
    #[arg(long, hide = true, switch = false)]
    pub deprecated_start_up: bool,
    #[command(flatten)]
    pub ignored: Ignored,
}

#[derive(Args)]
pub struct Batch {
    #[command(flatten)]
    pub config: ConfigFlags,
    /// Only these tasks [default: all]
    #[arg(value_name = "TASK")]
    pub tasks: Vec<String>,
}

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    pub batch: Batch,
    #[command(flatten)]
    pub review: ReviewFlags,
}

#[derive(Args, Default, PartialEq)]
pub struct ReviewFlags {
    /// How an inspection prints its report [default: text]
    #[arg(long)]
    pub format: Option<ReportFormat>,
    /// End an inspection with 2 if there are changes, and 3 if a guard would hold one
    #[arg(long, switch = false)]
    pub detailed_exitcode: bool,
    /// Compare with the configuration in this checkout, and report each task that is removed, is
    /// disabled or has lost a guard
    #[arg(long, value_name = "DIR")]
    pub base: Option<PathBuf>,
    #[command(flatten)]
    pub snapshot: SnapshotFlag,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Markdown,
}

#[derive(Args, Default, PartialEq)]
pub struct SnapshotFlag {
    /// Inspect or render with this file from `catalog export` in place of the catalogs
    #[arg(long, value_name = "FILE")]
    pub catalog_snapshot: Option<PathBuf>,
}

#[derive(Args)]
pub struct Render {
    #[command(flatten)]
    pub batch: Batch,
    /// Gets a directory for each task
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    #[command(flatten)]
    pub snapshot: SnapshotFlag,
}

#[derive(Subcommand)]
pub enum CatalogCommand {
    /// Print a snapshot, as JSON, for -catalog-snapshot
    Export(ConfigFlags),
}

#[derive(Args)]
pub struct ConfigFlags {
    /// A configuration file, or a directory of them; may be repeated, and later ones win
    /// [default: tfsync.hcl]
    #[arg(long = "config-file", visible_alias = "config-dir", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

/// Every command, with CTS's usage lines for those that it has.
pub fn tree() -> clap::Command {
    let name = program();
    let usage = |command: clap::Command| {
        let operand = match command.get_name() {
            "create" => "-task-file=<task config>",
            "enable" | "disable" | "delete" => "<task name>",
            _ => return command,
        };
        let usage = format!("{name} task {} [-help] [options] {operand}", command.get_name());
        command.override_usage(usage)
    };
    let root = Cli::command().name(name).bin_name(name);
    root.mut_subcommands(|command| command.mut_subcommands(usage))
}
