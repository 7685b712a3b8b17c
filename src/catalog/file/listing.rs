//! Which files make up a catalog, and enough of their metadata to see that one has been written.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use crate::config::syntax::Format;

const MAX_FILES: usize = 10_000;
const MAX_TOTAL_BYTES: u64 = 64 << 20;

/// For each file its stamp, or why it has none.
pub type FileListing = BTreeMap<PathBuf, Result<Stamp, String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    bytes: u64,
    /// Unlike the time of modification, no program can set it back.
    changed: Timestamp,
}

impl Stamp {
    /// Follows links.
    pub fn of(path: &Path) -> Result<Self, String> {
        let refuse = |why: &dyn std::fmt::Display| format!("cannot read {}: {why}", path.display());
        let metadata = fs::metadata(path).map_err(|error| refuse(&error))?;
        // Opening a named pipe would wait for a writer.
        if !metadata.is_file() {
            return Err(refuse(&"it is not a regular file"));
        }
        Ok(Self { inode: metadata.ino(), bytes: metadata.len(), changed: changed(&metadata) })
    }

    pub fn is_older_than(self, age: Duration) -> bool {
        Duration::try_from(Timestamp::now().duration_since(self.changed)).is_ok_and(|own| own > age)
    }

    /// Whether the same file was written to since, as opposed to left alone or replaced.
    pub fn was_written_since(self, earlier: Self) -> bool {
        self.inode == earlier.inode && self != earlier
    }
}

fn changed(metadata: &Metadata) -> Timestamp {
    let nanoseconds = i32::try_from(metadata.ctime_nsec()).unwrap_or_default();
    Timestamp::new(metadata.ctime(), nanoseconds).unwrap_or_default()
}

/// A missing path is an error, never an empty listing.
pub fn list(path: &Path) -> Result<FileListing, String> {
    let shown = path.display();
    let files = files(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => format!("{shown} does not exist; create it, or correct `path`"),
        _ => format!("cannot read {shown}: {error}"),
    })?;
    if files.len() > MAX_FILES {
        return Err(format!("{shown} holds more than the limit of {MAX_FILES} files"));
    }
    let listing: FileListing =
        files.into_iter().map(|file| (file.clone(), Stamp::of(&file))).collect();
    let bytes = listing.values().flatten().fold(0, |sum, stamp| stamp.bytes.saturating_add(sum));
    if bytes > MAX_TOTAL_BYTES {
        return Err(format!("{shown} is larger than the limit of {} MiB", MAX_TOTAL_BYTES >> 20));
    }
    Ok(listing)
}

/// Stops one past the limit.
fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path)?.map(|entry| entry.map(|entry| entry.path()));
    let wanted = entries.filter(|entry| entry.as_ref().map_or(true, |file| is_catalog_file(file)));
    wanted.take(MAX_FILES + 1).collect()
}

/// Editors' other leftovers (`web.json~`, `web.json.swp`) have another extension.
fn is_catalog_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Format::of(path).is_some() && !name.starts_with(['.', '#', '~']) && !path.is_dir()
}

/// Directories rather than files, because editors and Kubernetes replace a file instead of writing
/// to it: the one that holds `path`, `path` itself, and those that its links lead to.
pub fn directories_to_watch(path: &Path) -> BTreeSet<PathBuf> {
    let links = files(path).unwrap_or_default().into_iter().filter(|file| file.is_symlink());
    let targets = links.filter_map(|link| link.canonicalize().ok());
    let held = targets.chain(std::path::absolute(path));
    let holders = held.filter_map(|file| file.parent().map(Path::to_owned));
    let dirs = holders.chain([path.to_owned()]).filter(|dir| dir.is_dir());
    dirs.filter_map(|dir| dir.canonicalize().ok()).collect()
}
