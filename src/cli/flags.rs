//! The conventions of CTS's command line that the flags of all commands share.

use std::path::Path;

use clap::{Arg, ArgAction, Args};

use super::output::complain;

// As in CTS, flags end at the first other word, and the rest has no effect.
#[derive(Args)]
pub struct Ignored {
    #[arg(hide = true, trailing_var_arg = true)]
    words: Vec<String>,
}

impl Ignored {
    pub fn warn(&self) {
        if let Some(first) = self.words.first() {
            complain(&format!("warning: `{first}` and all after it are ignored"));
        }
    }
}

/// Lets `#[arg(switch = DEFAULT)]` declare one of Go's boolean flags: `-x` or `-x=false`.
pub trait GoSwitch {
    fn switch(self, default: bool) -> Self;
}

impl GoSwitch for Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .required(false)
            .num_args(0..=1)
            .require_equals(true)
            .default_value(default.to_string())
            .default_missing_value("true")
            .hide_default_value(true)
            .value_name("BOOL")
            .value_parser(go_bool)
    }
}

pub fn go_bool(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("write `true` or `false`"),
    }
}

/// CTS's name if the program was started under it.
pub fn program() -> &'static str {
    const CTS: &str = "consul-terraform-sync";
    let started_as = std::env::args_os().next().unwrap_or_default();
    if Path::new(&started_as).ends_with(CTS) { CTS } else { "tfsync" }
}
