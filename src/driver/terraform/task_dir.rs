//! A rendered root module on disk.

use std::ffi::OsString;
use std::path::Path;

use super::OWN_DIR;
use crate::driver::DriverError;
use crate::files::{self, FileError};
use crate::render::{RootModule, Secrecy, file_names};
use crate::task::Task;

/// Takes the task's directory for tfsync, unless that would overwrite what a person wrote.
pub fn claim(task: &Task) -> Result<(), DriverError> {
    let (dir, own_dir) = (&task.working_dir, task.working_dir.join(OWN_DIR));
    if own_dir.is_dir() {
        return Ok(());
    }
    let main = std::fs::read_to_string(dir.join("main.tf")).unwrap_or_default();
    let left_by_cts = main.contains(&format!("module \"{}\"", task.state_name()));
    let in_the_way = file_names().map(|name| dir.join(name)).find(|path| path.exists());
    if let Some(path) = in_the_way.filter(|_| !left_by_cts) {
        return Err(DriverError::NotOurs(path));
    }
    files::create_dir(dir, 0o750)?;
    Ok(files::create_dir(&own_dir, 0o700)?)
}

/// Makes `dir` hold exactly this root module, beside whatever else is there.
pub fn write(dir: &Path, root: &RootModule) -> Result<(), FileError> {
    files::create_dir(dir, 0o750)?;
    let present: Vec<OsString> = std::fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
        .map_err(files::cannot("read", dir))?;
    for file in &root.files {
        let mode = match file.secrecy {
            Secrecy::Public => 0o640,
            Secrecy::Private => 0o600,
        };
        let path = dir.join(file.name);
        if let Some(folder) = path.parent().filter(|it| *it != dir) {
            files::create_dir(folder, 0o750)?;
        }
        files::write_transient(&path, file.text.as_bytes(), mode)?;
    }
    unused_names(root)
        .filter(|name| present.iter().any(|entry| Path::new(name).starts_with(entry)))
        .try_for_each(|name| files::remove_if_present(&dir.join(name)))
}

/// Writes a root module for people to read. It replaces an earlier such copy, and nothing else.
pub fn write_copy(dir: &Path, root: &RootModule) -> Result<(), DriverError> {
    claim_for_copy(dir)?;
    Ok(write(dir, root)?)
}

/// As `write_copy`, for the variables of a task's `root`.
pub fn write_variables(dir: &Path, values: &str) -> Result<(), DriverError> {
    claim_for_copy(dir)?;
    file_names().try_for_each(|name| files::remove_if_present(&dir.join(name)))?;
    Ok(files::write_whole(&dir.join("terraform.tfvars"), values.as_bytes(), 0o600)?)
}

fn claim_for_copy(dir: &Path) -> Result<(), DriverError> {
    let mark = dir.join(".tfsync-render");
    let is_empty = !std::fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some());
    if dir.join(OWN_DIR).exists() || !(is_empty || mark.exists()) {
        return Err(DriverError::NotACopy(dir.to_owned()));
    }
    files::create_dir(dir, 0o750)?;
    Ok(files::write_whole(&mark, b"", 0o640)?)
}

/// Whether what is in `dir` differs from `root` at most in the values of its variables.
pub fn has_same_configuration(dir: &Path, root: &RootModule) -> bool {
    let mut configuration = root.files.iter().filter(|file| !file.is_values());
    configuration.all(|file| files::holds(&dir.join(file.name), file.text.as_bytes()))
        && !unused_names(root).any(|name| dir.join(name).exists())
}

fn unused_names(root: &RootModule) -> impl Iterator<Item = &'static str> {
    file_names().filter(|name| root.files.iter().all(|file| file.name != *name))
}
