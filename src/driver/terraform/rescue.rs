//! Saves state that Terraform could not write to its backend.
//!
//! Terraform leaves such state in a file and then ignores it, so its next apply would build again
//! what the last one built. The file is pushed first, never by force, and nothing is planned or
//! applied until the backend has it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jiff::Timestamp;

use super::copies;
use super::session::{Push, Session};
use crate::driver::state::is_truncated;
use crate::driver::{DriverError, State};
use crate::files::{self, FileError, cannot};
use crate::task::Task;

const UNSAVED: &str = "errored.tfstate";

pub fn is_due(task: &Task) -> bool {
    task.run_dir().join(UNSAVED).exists()
}

/// The state in the file, if there is one and it is whole.
pub fn unsaved_state(task: &Task) -> Option<State> {
    Some(copies::read(&task.run_dir().join(UNSAVED))?.state)
}

/// Whether Terraform could not write even that file whole, as on a full disk.
pub fn has_failed(task: &Task) -> bool {
    fs::read(task.run_dir().join(UNSAVED)).is_ok_and(|text| is_truncated(&text))
}

/// In a cluster, another member may have applied since the file was left. The backend would then
/// refuse it for ever, and hold the task up on this member alone.
pub fn set_aside_if_older(task: &Task, applied: Timestamp) -> Result<(), FileError> {
    let file = task.run_dir().join(UNSAVED);
    let left = fs::metadata(&file).and_then(|it| it.modified()).ok();
    if left.and_then(|time| Timestamp::try_from(time).ok()).is_none_or(|time| time >= applied) {
        return Ok(());
    }
    let aside = file.with_added_extension(format!("until-{}", applied.strftime("%Y%m%dT%H%M%SZ")));
    fs::set_permissions(&file, Permissions::from_mode(0o600)).map_err(cannot("protect", &file))?;
    fs::rename(&file, &aside).map_err(cannot("rename", &file))?;
    tracing::error!(
        task_name = %task.name, file = %aside.display(),
        "an apply here could not write its state, and another member has applied since; \
         import or remove what only that file has"
    );
    Ok(())
}

pub async fn save_state(session: &Session<'_>, task: &Task) -> Result<(), DriverError> {
    let file = session.dir().join(UNSAVED);
    if !file.exists() {
        return Ok(());
    }
    // State holds secrets, and Terraform lets anyone read this file.
    fs::set_permissions(&file, Permissions::from_mode(0o600)).map_err(cannot("protect", &file))?;
    if has_failed(task) {
        return Ok(copies::set_aside(&file)?);
    }
    if let Err(error) = session.push_state(Path::new(UNSAVED), Push::IfNewer).await
        && !is_saved(session, task).await
    {
        return Err(DriverError::UnsavedState { file, source: error.into() });
    }
    tracing::info!(task_name = %task.name, "saved the state that an earlier apply could not write");
    Ok(files::remove_if_present(&file)?)
}

/// Whether the backend already has the state in the file. A push raises the serial, so Terraform
/// refuses to repeat one that was cut off after its write.
async fn is_saved(session: &Session<'_>, task: &Task) -> bool {
    let contents = |state: Option<State>| state?.summary.contents;
    let unsaved = contents(unsaved_state(task));
    unsaved.is_some() && contents(session.state().await.ok().flatten()) == unsaved
}
