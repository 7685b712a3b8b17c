//! Whether a copy of a provider is the one that a lock file asks for, and whether it is still whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::driver::source::DependencyLock;
use crate::driver::terraform::hash::sha256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// The package matches the lock file, or the lock file does not list it.
    Usable,
    /// The package has changed since it was shared.
    Damaged,
    /// The package is intact, but the lock file wants another build of that version.
    Foreign,
}

pub fn judge(lock: &DependencyLock, cache: &Path, package: &Path) -> Fit {
    let Some(entry) = lock.address_of(package).and_then(|it| lock.get(&it)) else {
        return Fit::Usable;
    };
    let copy = cache.join(package);
    let Ok(found) = checksum(&copy) else { return Fit::Damaged };
    if entry.hashes.is_empty() || entry.hashes.iter().any(|one| *one == *found) {
        Fit::Usable
    } else if fs::read_to_string(note(&copy)).is_ok_and(|shared| shared != found) {
        Fit::Damaged
    } else {
        Fit::Foreign
    }
}

/// Writes the checksum of `copy` to a file beside it.
pub fn record(copy: &Path) -> io::Result<()> {
    fs::write(note(copy), checksum(copy)?)
}

fn note(copy: &Path) -> PathBuf {
    copy.with_extension("tfsync-h1")
}

/// Terraform's `h1:` scheme, which is Go's for modules: a hash of the list of its files' hashes.
fn checksum(package: &Path) -> io::Result<String> {
    let mut lines = Vec::new();
    for entry in WalkDir::new(package) {
        let entry = entry?;
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(package).unwrap_or(entry.path());
            lines.push((name.display().to_string(), sha256(File::open(entry.path())?)?));
        }
    }
    lines.sort();
    let list: String = lines.iter().map(|(name, hash)| format!("{hash}  {name}\n")).collect();
    Ok(format!("h1:{}", BASE64_STANDARD.encode(Sha256::digest(list))))
}
