//! `tfsync module new`, which starts a module and never overwrites a file.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Subcommand;

use super::exit::{Code, Failure, OrExit};
use super::output::say;
use crate::files::{self, cannot};

const STARTER: [(&str, &str); 2] = [
    ("main.tf", include_str!("../../templates/module/main.tf")),
    ("variables.tf", include_str!("../../templates/module/variables.tf")),
];

#[derive(Subcommand)]
pub enum ModuleCommand {
    /// Write a starter module, with the variables that tfsync passes
    New {
        /// The module's directory, which must be new or empty
        #[arg(value_name = "NAME")]
        dir: PathBuf,
    },
}

impl ModuleCommand {
    pub fn execute(self) -> Result<Code, Failure> {
        let Self::New { dir } = self;
        files::create_dir(&dir, 0o777).or_exit(Code::Failed)?;
        let mut entries = fs::read_dir(&dir).map_err(cannot("list", &dir)).or_exit(Code::Failed)?;
        if entries.next().is_some() {
            let refusal = format!("{} is not empty; choose another name", dir.display());
            return Err(Code::Failed.because(refusal));
        }
        for (name, text) in STARTER {
            let path = dir.join(name);
            fs::write(&path, text).map_err(cannot("write", &path)).or_exit(Code::Failed)?;
        }
        // Without `./`, Terraform would look for the name in its registry.
        let source = if dir.starts_with(".") { dir } else { Path::new(".").join(dir) };
        say(&format!("Wrote the module. Use it in a task with:\n\n  module = {source:?}"));
        Ok(Code::Success)
    }
}
