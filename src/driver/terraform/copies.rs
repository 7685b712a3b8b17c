//! The private copy of each task's last good state. It is outside the task's directory, so that it
//! outlives the loss of that too.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::fs::{FlockOperation, fcntl_lock};

use crate::config::TerraformConfig;
use crate::driver::state::is_truncated;
use crate::driver::{State, StateCopy};
use crate::files::{self, FileError, cannot};
use crate::task::Task;

/// No task's directory can have this name.
const DIRECTORY: &str = ".states";
const EXTENSION: &str = "tfstate";

pub fn directory(config: &TerraformConfig) -> PathBuf {
    config.working_dir.join(DIRECTORY)
}

pub fn path(config: &TerraformConfig, task: &Task) -> PathBuf {
    directory(config).join(format!("{}.{EXTENSION}", task.state_name()))
}

/// The name of the state that a file in `directory` is the copy of.
pub fn name_of(file: &str) -> Option<&str> {
    file.strip_suffix(EXTENSION)?.strip_suffix('.')
}

pub fn time(path: &Path) -> Option<Timestamp> {
    fs::metadata(path).ok()?.modified().ok()?.try_into().ok()
}

pub fn read(path: &Path) -> Option<StateCopy> {
    Some(StateCopy { time: time(path)?, state: State::parse(fs::read(path).ok()?).ok()?? })
}

pub fn write(path: &Path, text: &[u8]) -> Result<(), FileError> {
    files::create_dir(path.parent().unwrap_or(path), 0o700)?;
    files::write_whole(path, text, 0o600)
}

/// Writes the task's local state. People share that of a root, so it keeps its mode.
pub fn put_back(task: &Task, file: &Path, text: &[u8]) -> Result<(), FileError> {
    if task.root.is_none() {
        return write(file, text);
    }
    files::create_dir(file.parent().unwrap_or(file), 0o755)?;
    files::write_whole(
        file,
        text,
        fs::metadata(file).map_or(0o644, |it| it.permissions().mode() & 0o777),
    )
}

/// A name beside `path` for a state that is no longer in use, and must not be lost.
pub fn aside(path: &Path, why: &str) -> PathBuf {
    path.with_added_extension(format!("{why}-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%3fZ")))
}

pub fn set_aside(path: &Path) -> Result<(), FileError> {
    match path.exists() {
        true => fs::rename(path, aside(path, "until")).map_err(cannot("rename", path)),
        false => Ok(()),
    }
}

/// Terraform rewrites local state in place, so a kill or a full disk can leave only its start. The
/// cause is plain, so the copy takes its place, or Terraform's own backup if that is later. The run
/// then checks the result like any other state.
pub fn mend_local_state(
    config: &TerraformConfig,
    task: &Task,
    file: &Path,
) -> Result<(), FileError> {
    let Some(rest) = fs::read(file).ok().filter(|text| is_truncated(text)) else { return Ok(()) };
    // A person's Terraform may be writing it just now, and then has it locked.
    if fs::File::open(file)
        .is_ok_and(|it| fcntl_lock(it, FlockOperation::NonBlockingLockShared).is_err())
        || !files::holds(file, &rest)
    {
        return Ok(());
    }
    let [copy, backup] =
        [path(config, task), file.with_added_extension("backup")].map(|it| read(&it));
    let is_later = |backup: &StateCopy| {
        let found = &backup.state.summary;
        let mut copies = copy.iter().map(|copy| &copy.state.summary);
        copies.all(|copy| copy.lineage == found.lineage && copy.serial < found.serial)
    };
    let Some(StateCopy { state, .. }) = backup.filter(is_later).or(copy) else { return Ok(()) };
    if !rest.is_empty() {
        write(&aside(&path(config, task), "truncated"), &rest)?;
    }
    put_back(task, file, &state.text)?;
    tracing::warn!(
        task_name = %task.name, serial = state.summary.serial,
        "the local state was cut short, and the last good one has been restored"
    );
    Ok(())
}
