//! `tfsync init` and `tfsync module new`, which write files to start from and never overwrite one.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Subcommand;

use super::exit::{Code, ExitError, OrExit};
use super::flags::program;
use super::output::{complain, say};
use crate::files::{self, FileError, cannot};

/// A file's path, and its text.
type StarterFile = (&'static str, &'static str);

macro_rules! sources {
    ($dir:literal, $($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../", $dir, "/", $name)))),+]
    };
}

const PROJECT: &[StarterFile] =
    sources!("examples/quickstart", "tfsync.hcl", "catalog/services.hcl", "module/main.tf");
const IGNORED: &[StarterFile] = sources!("examples/quickstart", ".gitignore");
const MODULE: &[StarterFile] = sources!("templates/module", "main.tf", "variables.tf");

#[derive(Subcommand)]
pub enum ModuleCommand {
    /// Write a starter module, with the variables that tfsync passes
    New {
        /// The module's directory, which must be new or empty
        #[arg(value_name = "NAME")]
        dir: PathBuf,
    },
}

pub fn init() -> Result<Code, ExitError> {
    // A directory counts too, since whatever is in it would become part of the project.
    let mut tops = PROJECT.iter().filter_map(|(name, _)| name.split('/').next());
    if let Some(name) = tops.find(|name| fs::symlink_metadata(name).is_ok()) {
        return Err(Code::Failed.because(format!(
            "there is a `{name}` here already, so nothing was written; use an empty directory"
        )));
    }
    write(Path::new("."), PROJECT).or_exit(Code::Failed)?;
    match fs::symlink_metadata(".gitignore") {
        Ok(_) => complain("warning: .gitignore is kept; add /out/ and /sync-tasks/ to it"),
        Err(_) => write(Path::new("."), IGNORED).or_exit(Code::Failed)?,
    }
    let name = program();
    say(&format!(
        "Wrote tfsync.hcl, catalog/ and module/. Next:\n\n  \
         {name} run      applies once, and writes out/backends.cfg\n  \
         {name} start    keeps that in step as you edit catalog/services.hcl"
    ));
    Ok(Code::Success)
}

impl ModuleCommand {
    pub fn execute(self) -> Result<Code, ExitError> {
        let Self::New { dir } = self;
        files::create_dir(&dir, 0o777).or_exit(Code::Failed)?;
        let mut entries = fs::read_dir(&dir).map_err(cannot("list", &dir)).or_exit(Code::Failed)?;
        if entries.next().is_some() {
            let refusal = format!("{} is not empty; choose another name", dir.display());
            return Err(Code::Failed.because(refusal));
        }
        write(&dir, MODULE).or_exit(Code::Failed)?;
        // Without `./`, Terraform would look for the name in its registry.
        let source = if dir.starts_with(".") || dir.starts_with("..") {
            dir
        } else {
            Path::new(".").join(dir)
        };
        say(&format!("Wrote the module. Use it in a task with:\n\n  module = {source:?}"));
        Ok(Code::Success)
    }
}

fn write(dir: &Path, sources: &[StarterFile]) -> Result<(), FileError> {
    for (name, text) in sources {
        let path = dir.join(name);
        files::create_dir(path.parent().unwrap_or(dir), 0o777)?;
        let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(cannot("write", &path))?;
    }
    Ok(())
}
