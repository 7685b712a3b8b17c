//! Where a task's module is, and whether it has changed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sha2::{Digest as _, Sha256};
use walkdir::{DirEntry, WalkDir};

use crate::config::Config;
use crate::task::{Digest, Purpose, Task, is_local_source};

/// Larger files count by size and time, so that a bundled artefact does not slow every run.
const MAX_HASHED_BYTES: u64 = 1 << 20;

/// The module's directory, if it is on this machine.
pub fn local_path(task: &Task) -> Option<PathBuf> {
    let absolute =
        std::path::absolute(&task.module).ok().filter(|_| is_local_source(&task.module))?;
    // `..` is taken out by name, as CTS does, so that both write the same source.
    Some(absolute.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            std::path::Component::ParentDir => _ = path.pop(),
            _ => path.push(part),
        }
        path
    }))
}

/// The `source` of the module block. A relative path is made absolute, as in CTS: Terraform then
/// links the module under `.terraform/modules`, and `path.module`, which is in state, stays the same.
pub fn module_source(task: &Task) -> String {
    match local_path(task) {
        Some(path) if !task.module.starts_with('/') => path.to_string_lossy().into_owned(),
        _ => task.module.clone(),
    }
}

/// For each file of a module, by its path there, a text that changes when the file does.
pub type ModuleFiles = BTreeMap<PathBuf, String>;

pub fn local_module_digest(task: &Task, config: &Config) -> Option<Digest> {
    local_module_files(task, config).as_ref().map(module_digest)
}

/// Stored digests were made in exactly this way.
pub fn module_digest(files: &ModuleFiles) -> Digest {
    Digest::of(&Vec::from_iter(
        files.iter().map(|(path, content)| (path.to_string_lossy(), content)),
    ))
}

/// A local module's files, except hidden ones, logs and tfsync's own. For a machine it
/// also leaves out READMEs and editors' backups. An unreadable file counts as absent; Terraform
/// reports it if it needs it.
pub fn local_module_files(task: &Task, config: &Config) -> Option<ModuleFiles> {
    // Modification times differ between the members of a cluster, so they are left out there. They
    // are also left out for machines, which a fresh checkout must not replace.
    let counts_time = config.cluster.is_none() && task.purpose == Purpose::Catalog;
    let root = local_path(task)?;
    let belongs = |entry: &DirEntry| {
        let name = entry.file_name().as_encoded_bytes();
        let ours = [&*config.working_dir, &task.working_dir].contains(&entry.path());
        let is_aside = name.starts_with(b".") || name.ends_with(b".log") || ours;
        let is_note = name.ends_with(b".md") || name.ends_with(b"~");
        entry.depth() == 0 || !(is_aside || is_note && task.purpose == Purpose::Machine)
    };
    let entries = WalkDir::new(&root).follow_links(true).into_iter();
    let files = entries.filter_entry(belongs).flatten().filter(|entry| entry.file_type().is_file());
    let contents = files.filter_map(|file| {
        let metadata = file.metadata().ok()?;
        let content = if metadata.len() > MAX_HASHED_BYTES {
            size_and_time(metadata.len(), metadata.modified().ok().filter(|_| counts_time))
        } else {
            hex::encode(Sha256::digest(std::fs::read(file.path()).ok()?))
        };
        let path = file.path().strip_prefix(&root).ok()?;
        Some((path.to_string_lossy().into_owned().into(), content))
    });
    Some(contents.collect())
}

/// Stands for the content of a file that is too large to hash. Stored digests cover this exact text.
fn size_and_time(size: u64, modified: Option<std::time::SystemTime>) -> String {
    let Some(time) = modified.and_then(|time| jiff::Timestamp::try_from(time).ok()) else {
        return format!("{size} None");
    };
    let nanos = time.as_nanosecond();
    let (seconds, nanos) = (nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000));
    format!("{size} Some(SystemTime {{ tv_sec: {seconds}, tv_nsec: {nanos} }})")
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn a_large_file_is_described_as_stored_digests_have_it() {
        let time = UNIX_EPOCH + Duration::new(12, 34);
        assert_eq!(size_and_time(7, Some(time)), "7 Some(SystemTime { tv_sec: 12, tv_nsec: 34 })");
        assert_eq!(size_and_time(7, None), "7 None");
    }
}
