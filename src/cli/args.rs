//! The commands and their flags. They are read as Go programs read them: `-flag` is `--flag`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Args, Parser, Subcommand};

/// Keeps infrastructure in step with a service catalog by running Terraform or OpenTofu.
///
/// Every flag may be written with one dash or two.
#[derive(Parser)]
#[command(name = "tfsync", version, args_override_self = true)]
pub struct Cli {
    /// Change to this directory first
    #[arg(long, value_name = "DIR", global = true)]
    pub chdir: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch the catalog, and apply each change
    Start(Start),
    /// Apply each task once, and exit
    Run(Batch),
    /// Print each task's plan, change nothing, and exit
    Inspect(Batch),
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    pub config: ConfigFlags,
    /// The same as `tfsync run`
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true", value_parser = go_bool)]
    #[arg(hide_default_value = true, value_name = "BOOL")]
    pub once: bool,
    /// The same as `tfsync inspect`
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true", value_parser = go_bool)]
    #[arg(hide_default_value = true, value_name = "BOOL")]
    pub inspect: bool,
    /// Inspect only this task; may be repeated
    #[arg(long, value_name = "TASK")]
    pub inspect_task: Vec<String>,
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
pub struct ConfigFlags {
    /// A configuration file, or a directory of them; may be repeated, and later ones win
    /// [default: tfsync.hcl]
    #[arg(long = "config-file", visible_alias = "config-dir", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

fn go_bool(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("write `true` or `false`"),
    }
}

/// Gives each flag the two dashes that clap expects.
pub fn with_two_dashes(args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut flags_ended = false;
    let rewrite = |arg: OsString| {
        flags_ended |= arg == "--";
        match arg.as_encoded_bytes() {
            [b'-', first, _, ..] if first.is_ascii_alphabetic() && !flags_ended => {
                [OsString::from("-"), arg].into_iter().collect()
            }
            _ => arg,
        }
    };
    args.into_iter().map(rewrite).collect()
}
