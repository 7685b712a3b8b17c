//! Tells whether a set's definition or module has changed since a machine was made.
//!
//! A module may write into its own directory, as one that builds an image does. That is no edit, so
//! a file that appears or changes during a machine's run counts as it was before. Such files are on
//! this machine only, so what is known of them is in a file here, and not in the store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::driver::{LocalSource, ModuleFiles, local_path, module_digest};
use crate::files::{self, FileError};
use crate::task::{Design, Digest, MachineSet, Task, Values};

/// No task's directory can have this name.
const DIRECTORY: &str = ".modules";
/// A copy of the record in a module that has written anything, so that it lasts as long as those
/// files do, and moves with them. A hidden file is no part of a module.
const COPY: &str = ".tfsync-written.json";
const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct ModuleRecord {
    format: u32,
    /// The files that were there at the last look.
    seen: ModuleFiles,
    /// Those of them that the module wrote, each as it was before; `None` if it was not there.
    written: BTreeMap<PathBuf, Option<String>>,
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

/// The files of the task's local module, as they would be if it wrote nothing itself.
pub fn source_files(
    task: &Task,
    config: &Config,
    usage: ModuleUse,
) -> Result<Option<ModuleFiles>, ModuleRecordError> {
    let Some((dir, LocalSource { mut files, .. })) =
        local_path(task).zip(LocalSource::read(task, config))
    else {
        return Ok(None);
    };
    let name = format!("{}.json", Digest::of(&dir.to_string_lossy()));
    let path = config.working_dir.join(DIRECTORY).join(name);
    let (own, copy) = (ModuleRecord::read(&path)?, ModuleRecord::read(&dir.join(COPY))?);
    let before = own.as_ref().or(copy.as_ref()).cloned().unwrap_or_default();
    let record = before.after(&files, usage == ModuleUse::Running);
    let text = || serde_json::json!(record).to_string();
    if usage != ModuleUse::Inspected && own.as_ref() != Some(&record) {
        files::create_dir(&config.working_dir.join(DIRECTORY), 0o750)?;
        files::write_whole(&path, text().as_bytes(), 0o640)?;
        if (copy.is_some() || !record.written.is_empty()) && dir.is_dir() {
            // The module's own writes may have been those of another user.
            _ = files::write_whole(&dir.join(COPY), text().as_bytes(), 0o640);
        }
    }
    for (file, original) in record.written {
        match original {
            Some(original) => _ = files.entry(file).and_modify(|content| *content = original),
            None => _ = files.remove(&file),
        }
    }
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
    fn read(path: &Path) -> Result<Option<Self>, ModuleRecordError> {
        let text = std::fs::read(path).unwrap_or_default();
        let value: serde_json::Value = serde_json::from_slice(&text).unwrap_or_default();
        let stated = value["format"].as_u64().and_then(|it| u32::try_from(it).ok());
        match stated.filter(|format| *format > FORMAT) {
            Some(found) => Err(ModuleRecordError::Newer { path: path.to_owned(), found }),
            None => Ok(Self::deserialize(value).ok()),
        }
    }

    fn after(&self, files: &ModuleFiles, is_running: bool) -> Self {
        // A module that is away says nothing about which of its files are its own work.
        if !files.keys().any(|file| is_terraform(file)) {
            return Self { format: FORMAT, is_running, ..self.clone() };
        }
        let as_before = |(file, content): (&PathBuf, &String)| {
            let (seen, known) = (self.seen.get(file), self.written.get(file));
            let original = match (known, seen != Some(content)) {
                // A change between runs to a file that the module only rewrites is a person's edit.
                (Some(Some(_)), true) if !self.is_running => return None,
                (Some(original), _) => original.clone(),
                (None, true) if self.is_running && !is_terraform(file) => seen.cloned(),
                (None, _) => return None,
            };
            Some((file.clone(), original))
        };
        let written = files.iter().filter_map(as_before).collect();
        Self { format: FORMAT, seen: files.clone(), written, is_running }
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
            assert!(record.written.keys().eq(written.iter().map(Path::new)), "{names:?}");
        }
    }
}
