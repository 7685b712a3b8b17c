//! The modules that Terraform installs for a directory.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::session::{RootLocation, Session};
use super::{DATA_DIR, Terraform, scratch};
use crate::driver::source::{ModuleLayout, blocks, sign_of_a_root};
use crate::driver::{DriverError, Job};
use crate::files::{self, FileError};
use crate::hcl2;
use crate::task::Task;

/// The file in `DATA_DIR` that says where the local module really was at the last `init`.
const REAL_DIR: &str = "tfsync-module-dir";

pub fn directory(dir: &Path) -> PathBuf {
    dir.join(DATA_DIR).join("modules")
}

/// Terraform's list of where each module call led.
pub fn manifest(dir: &Path) -> PathBuf {
    directory(dir).join("modules.json")
}

/// The directory of each module call, by its key, such as `lb.pool`.
pub fn installed(dir: &Path) -> HashMap<String, PathBuf> {
    listed(dir).into_iter().map(|(key, path)| (key, dir.join(path))).collect()
}

/// As `installed`, with each path as Terraform has it.
pub fn listed(dir: &Path) -> HashMap<String, PathBuf> {
    let text = fs::read(manifest(dir)).unwrap_or_default();
    let list: Value = serde_json::from_slice(&text).unwrap_or_default();
    let entry = |it: &Value| Some((it["Key"].as_str()?.to_owned(), it["Dir"].as_str()?.into()));
    blocks(&list["Modules"]).iter().filter_map(entry).collect()
}

/// Links what a local module speaks of beside itself; see `ModuleLayout`.
pub fn link_surroundings(dir: &Path, job: &Job) -> Result<(), FileError> {
    let surroundings = job.source.local.as_ref().map(|local| ModuleLayout::of(&job.task, local));
    let Some(ModuleLayout::Links(links)) = surroundings else { return Ok(()) };
    for (path, target) in links {
        let path = dir.join(DATA_DIR).join(path);
        // A provider that works out `..` by name may have made a directory there, and may use it.
        if !fs::symlink_metadata(&path).is_ok_and(|found| found.is_dir()) {
            files::link(&target, &path)?;
        }
    }
    Ok(())
}

/// Terraform notes the real place of each local module that is called. If the task's module is
/// behind a link that has been moved, as to a new release, it would go on with the old ones.
pub fn forget_if_moved(dir: &Path, job: &Job) -> Result<(), FileError> {
    let Some(local) = &job.source.local else { return Ok(()) };
    let (note, real_dir) =
        (dir.join(DATA_DIR).join(REAL_DIR), local.real_dir.as_os_str().as_bytes());
    if fs::read(&note).is_ok_and(|noted| noted != real_dir) {
        files::remove_if_present(&manifest(dir))?;
    }
    files::write_whole(&note, real_dir, 0o600)
}

/// Has a stand-in use the modules that an apply would, and download none again.
pub fn reuse(real: &Path, copy: &Path) -> Result<(), FileError> {
    files::create_dir(&directory(copy), 0o700)?;
    for entry in fs::read_dir(directory(real)).into_iter().flatten().flatten() {
        if entry.path() != manifest(real) {
            files::link(&entry.path(), &directory(copy).join(entry.file_name()))?;
        }
    }
    files::copy_if_present(&manifest(real), &manifest(copy))?;
    files::copy_if_present(&real.join(DATA_DIR).join(REAL_DIR), &copy.join(DATA_DIR).join(REAL_DIR))
}

/// What shows that the module which `init` has installed for the task is somebody's root.
pub fn sign_that_it_is_a_root(dir: &Path, task: &Task) -> Option<&'static str> {
    sign_of_a_root(installed(dir).get(task.state_name().as_str())?)
}

/// Whether the task's directory has its module from the source as it is written.
pub fn has_download(task: &Task) -> bool {
    let main = fs::read_to_string(task.working_dir.join("main.tf")).unwrap_or_default();
    let is_named = |source: String| main.contains(&source);
    // CTS escapes nothing.
    (is_named(hcl2::quoted(&task.module)) || is_named(format!("\"{}\"", task.module)))
        && directory(&task.working_dir).join(task.state_name().as_str()).exists()
}

/// The commit that the task's Git source stands for now. Terraform fetches it, since only Terraform
/// knows all the forms of a source and of its credentials.
pub async fn newest_commit(
    terraform: &Terraform,
    job: &Job,
) -> Result<Option<String>, DriverError> {
    let (dir, name) = (scratch::private_dir()?, job.task.state_name().as_str());
    let call = json!({ "module": { name: { "source": job.task.module } } }).to_string();
    files::write_whole(&dir.path().join("main.tf.json"), call.as_bytes(), 0o600)?;
    let session = Session::new(terraform, job, RootLocation::Scratch(dir.path().to_owned()));
    let fetched = session.get_modules().await;
    // `get` may refuse a module that is called without its providers, after it has fetched it.
    match head(&directory(dir.path()).join(name).join(".git")) {
        Some(commit) if installed(dir.path()).contains_key(name) => Ok(Some(commit)),
        _ => fetched.map(|()| None),
    }
}

/// The commit that a fresh clone has checked out.
fn head(git_dir: &Path) -> Option<String> {
    let mut git = std::process::Command::new("git");
    let output = git.arg("--git-dir").arg(git_dir).args(["rev-parse", "HEAD"]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
