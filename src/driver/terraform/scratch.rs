//! A temporary stand-in for a task's directory, in which a plan comes out as it would there.
//!
//! Modules read and write files by relative path, `../` included, so a bare directory would give
//! false plans. The stand-in has the same path under a temporary root, and at each level links to
//! everything that the real one has.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::backend::{LOCAL_STATE, LOCAL_WORKSPACES};
use super::providers::{installed_in, packages};
use super::{DATA_DIR, OWN_DIR, modules};
use crate::driver::source::LOCK_FILE;
use crate::files::{self, FileError, cannot};
use crate::render::file_names;

pub struct Scratch {
    root: TempDir,
    dir: PathBuf,
}

/// A temporary directory that only this user can enter.
pub fn private_dir() -> Result<TempDir, FileError> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("tfsync-").permissions(fs::Permissions::from_mode(0o700));
    builder.tempdir().map_err(cannot("create a directory in", &std::env::temp_dir()))
}

impl Scratch {
    /// Mirrors the task's directory with links, but without the root module's own files or its
    /// state.
    pub fn of_task(task_dir: &Path) -> Result<Self, FileError> {
        let own = [DATA_DIR, OWN_DIR, LOCK_FILE, LOCAL_WORKSPACES, LOCAL_STATE];
        // A directory that holds a rendered file is left out whole, or writing would follow its link.
        let is_own = |name: &OsStr| {
            own.into_iter().chain(file_names()).any(|own| Path::new(own).starts_with(name))
        };
        let scratch = Self::mirror(task_dir, is_own)?;
        reuse_providers(task_dir, &scratch.dir)?;
        modules::reuse(task_dir, &scratch.dir)?;
        Ok(scratch)
    }

    pub fn mirror(
        task_dir: &Path,
        is_left_out: impl Fn(&OsStr) -> bool,
    ) -> Result<Self, FileError> {
        let root = private_dir()?;
        let real_dir = task_dir.canonicalize().unwrap_or_else(|_| task_dir.to_owned());
        let (mut real, mut dir) = (PathBuf::from("/"), root.path().join("root"));
        for step in real_dir.iter().skip(1).filter(|step| *step != "..") {
            link_entries(&real, &dir, |name| name != step)?;
            real.push(step);
            dir.push(step);
        }
        link_entries(&real, &dir, |name| !is_left_out(name))?;
        Ok(Self { root, dir })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A place for files that the module must not see.
    pub fn outside(&self) -> &Path {
        self.root.path()
    }
}

/// A directory that is missing or cannot be listed has nothing to link.
fn link_entries(
    real: &Path,
    copy: &Path,
    wanted: impl Fn(&OsStr) -> bool,
) -> Result<(), FileError> {
    files::create_dir(copy, 0o700)?;
    for entry in fs::read_dir(real).into_iter().flatten().flatten() {
        if wanted(&entry.file_name()) {
            let link = copy.join(entry.file_name());
            symlink(entry.path(), &link).map_err(cannot("create", &link))?;
        }
    }
    Ok(())
}

/// The plan uses the providers that an apply would, and downloads none again. Each is linked on
/// its own, so that `init` puts any new one in the stand-in.
pub fn reuse_providers(real: &Path, copy: &Path) -> Result<(), FileError> {
    files::copy_if_present(&real.join(LOCK_FILE), &copy.join(LOCK_FILE))?;
    let (installed, linked) = (installed_in(real), installed_in(copy));
    packages(&installed)
        .iter()
        .try_for_each(|it| files::link(&installed.join(it), &linked.join(it)))
}
