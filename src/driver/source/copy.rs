//! A copy of a local module, which stays as it is when the module is edited.
//!
//! Only the files that count as the module's are copied. All around them is linked, so that any
//! other path leads where it did.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::LocalSource;
use super::files::MAX_HASHED_BYTES;
use crate::files::{self, FileError, cannot, without_dots};

/// The module's directory in the copy at `dir`.
pub fn in_copy(dir: &Path) -> PathBuf {
    dir.join("module")
}

impl LocalSource {
    /// `dir` appears whole, or not at all.
    pub fn copy_to(&self, dir: &Path) -> Result<(), FileError> {
        let beside = dir.parent().unwrap_or(dir);
        files::create_dir(beside, 0o700)?;
        let draft =
            tempfile::tempdir_in(beside).map_err(cannot("create a directory in", beside))?;
        let place = |real: &Path| Path::new("root").join(real.strip_prefix("/").unwrap_or(real));
        let own = BTreeSet::from_iter(
            self.files.keys().map(|name| without_dots(&self.real_dir.join(name))),
        );
        let dirs = BTreeSet::from_iter(own.iter().flat_map(|file| file.ancestors().skip(1)));
        for real in &dirs {
            files::create_dir(&draft.path().join(place(real)), 0o700)?;
            let entries = fs::read_dir(real).into_iter().flatten().flatten().map(|it| it.path());
            for entry in entries.filter(|it| !dirs.contains(&**it)) {
                let (copy, size) =
                    (draft.path().join(place(&entry)), fs::metadata(&entry).map(|it| it.len()));
                // A large file counts by its time, which a copy would not have.
                match own.contains(&entry) && size.is_ok_and(|it| it <= MAX_HASHED_BYTES) {
                    true => _ = fs::copy(&entry, &copy).map_err(cannot("copy", &entry))?,
                    false => files::link(&entry, &copy)?,
                }
            }
        }
        files::link(&place(&self.real_dir), &in_copy(draft.path()))?;
        fs::rename(draft.path(), dir).map_err(cannot("create", dir))
    }
}
