//! Tells whether a set's definition or module has changed since a machine was made.
//!
//! A module may write into its own directory, as one that builds an image does. Such files are no
//! edit, so a file that first appears during a machine's run is left out. They are on this machine
//! only, so what is known of them is in a file here, and not in the store.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::driver::{ModuleFiles, local_module_files, local_path, module_digest};
use crate::files::{self, FileError};
use crate::task::{Design, Digest, MachineSet, Task, Values};

/// No task's directory can have this name.
const DIRECTORY: &str = ".modules";
const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct ModuleRecord {
    format: u32,
    /// The files that were there at the last look.
    seen: BTreeSet<PathBuf>,
    /// Those of them that the module wrote.
    written: BTreeSet<PathBuf>,
    /// Whether a run was in progress from the last look on.
    is_running: bool,
}

/// What is to be true of a module from one look at it until the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModuleUse {
    Idle,
    Running,
    /// The look changes nothing.
    Inspected,
}

#[derive(Debug, thiserror::Error)]
pub enum ModuleRecordError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{} has format {found}; run the newer tfsync that wrote it, or delete it", .path.display())]
    Newer { path: PathBuf, found: u32 },
}

/// The files of the task's local module, without those that it wrote itself.
pub fn source_files(
    task: &Task,
    config: &Config,
    usage: ModuleUse,
) -> Result<Option<ModuleFiles>, ModuleRecordError> {
    let Some((dir, mut files)) = local_path(task).zip(local_module_files(task, config)) else {
        return Ok(None);
    };
    let name = format!("{}.json", Digest::of(&dir.to_string_lossy()));
    let path = config.working_dir.join(DIRECTORY).join(name);
    let text = std::fs::read(&path).unwrap_or_default();
    let stated = serde_json::from_slice::<serde_json::Value>(&text)
        .ok()
        .and_then(|it| it["format"].as_u64());
    if let Some(found) = stated.and_then(|it| u32::try_from(it).ok()).filter(|it| *it > FORMAT) {
        return Err(ModuleRecordError::Newer { path, found });
    }
    let before: ModuleRecord = serde_json::from_slice(&text).unwrap_or_default();
    let record = before.after(&files, usage == ModuleUse::Running);
    if usage != ModuleUse::Inspected && record != before {
        files::create_dir(&config.working_dir.join(DIRECTORY), 0o750)?;
        files::write_whole(&path, serde_json::json!(record).to_string().as_bytes(), 0o640)?;
    }
    files.retain(|file, _| !record.written.contains(file));
    Ok(Some(files))
}

/// A digest of all that makes a machine outdated; `None` while its local module is away. It is part
/// of the store's format: a change to this function replaces every machine in every installation.
pub fn edition(set: &MachineSet, files: Option<&ModuleFiles>) -> Option<Digest> {
    if files.is_some_and(|files| !files.keys().any(|file| is_terraform(file))) {
        return None;
    }
    let (task, contents) = (&set.template, files.map(module_digest));
    // A local module is its contents, wherever they are.
    let source = contents.is_none().then_some(&task.module);
    let module = (source, &task.version, sorted(&task.arguments), contents);
    let Design { series, constraints, host_set, container_type, recipe: _ } = &*set.design;
    Some(Digest::of(&(module, series, sorted(constraints), host_set, container_type)))
}

impl ModuleRecord {
    fn after(&self, files: &ModuleFiles, is_running: bool) -> Self {
        // A module that is away says nothing about which of its files are its own work.
        if !files.keys().any(|file| is_terraform(file)) {
            return Self { format: FORMAT, is_running, ..self.clone() };
        }
        let is_written = |file: &&PathBuf| {
            self.written.contains(*file)
                || self.is_running && !self.seen.contains(*file) && !is_terraform(file)
        };
        let written = files.keys().filter(is_written).cloned().collect();
        Self { format: FORMAT, seen: files.keys().cloned().collect(), written, is_running }
    }
}

fn is_terraform(file: &Path) -> bool {
    let name = file.to_string_lossy();
    [".tf", ".tf.json", ".tofu", ".tofu.json"].iter().any(|end| name.ends_with(end))
}

/// Sorts the keys, so that reordering them in the configuration replaces no machine.
fn sorted(values: &Values) -> serde_json::Value {
    let mut value = serde_json::Value::from(values.clone());
    value.sort_all_objects();
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_appears_during_a_run_and_is_not_terraform_is_the_modules_work() {
        let files = |names: &[&str]| {
            ModuleFiles::from_iter(names.iter().map(|it| (it.into(), String::new())))
        };
        let mut record = ModuleRecord::default();
        for (names, is_running, written) in [
            (&["main.tf", "boot.tpl"][..], true, &[][..]),
            (&["main.tf", "boot.tpl", "a.iso", "disk.tf"], false, &["a.iso"]),
            (&[], true, &["a.iso"]),
            (&["main.tf", "boot.tpl", "a.iso"], false, &["a.iso"]),
            (&["main.tf", "boot.tpl", "added.tpl"], false, &[]),
        ] {
            record = record.after(&files(names), is_running);
            assert_eq!(record.written, written.iter().map(PathBuf::from).collect(), "{names:?}");
        }
    }
}
