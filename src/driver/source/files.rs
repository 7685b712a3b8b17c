//! The files that a local module or a root is made of.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};
use walkdir::{DirEntry, WalkDir};

use super::declarations::{Declarations, is_loaded_values, is_terraform};
use crate::config::Config;
use crate::files::without_dots;
use crate::task::{Digest, Purpose, Task};

/// Larger files count by size and time, so that a bundled artefact does not slow every run.
pub const MAX_HASHED_BYTES: u64 = 1 << 20;

/// For each file of a module, by its path from there, a text that changes when the file does.
pub type ModuleFiles = BTreeMap<PathBuf, String>;

/// Stored digests were made in exactly this way.
pub fn module_digest(files: &ModuleFiles) -> Digest {
    Digest::of(&Vec::from_iter(
        files.iter().map(|(path, content)| (path.to_string_lossy(), content)),
    ))
}

pub struct FileSurvey<'a> {
    task: &'a Task,
    config: &'a Config,
    pub files: ModuleFiles,
    /// See `LocalSource::outside`.
    pub outside: BTreeSet<PathBuf>,
}

impl<'a> FileSurvey<'a> {
    pub fn new(task: &'a Task, config: &'a Config) -> Self {
        Self { task, config, files: ModuleFiles::new(), outside: BTreeSet::new() }
    }

    /// Adds the file or the directory at `path`, under `name`. It leaves out hidden files, logs and
    /// tfsync's own, and for a machine also READMEs and editors' backups. An unreadable file counts
    /// as absent; Terraform reports it if it needs it.
    pub fn add(&mut self, path: &Path, name: &Path) {
        let Self { task, config, .. } = *self;
        // Modification times differ between the members of a cluster, so they are left out there.
        // They are also left out for machines, which a fresh checkout must not replace.
        let counts_time = config.cluster.is_none() && task.purpose == Purpose::Catalog;
        let belongs = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let ours = [&*config.working_dir, &task.working_dir].contains(&entry.path());
            let is_aside = name.starts_with('.') || name.ends_with(".log") || ours;
            let is_note =
                task.purpose == Purpose::Machine && (name.ends_with(".md") || name.ends_with('~'));
            // A root may lie inside a module that it calls.
            let is_state = task.root.is_some() && name.contains(".tfstate");
            entry.depth() == 0 || !(is_aside || is_note || is_state)
        };
        let entries = WalkDir::new(path).follow_links(true).into_iter().filter_entry(belongs);
        let contents = entries.flatten().filter(|it| it.file_type().is_file()).filter_map(|file| {
            let metadata = file.metadata().ok()?;
            let content = if metadata.len() > MAX_HASHED_BYTES {
                size_and_time(metadata.len(), metadata.modified().ok().filter(|_| counts_time))
            } else {
                hex::encode(Sha256::digest(std::fs::read(file.path()).ok()?))
            };
            let name = without_dots(&name.join(file.path().strip_prefix(path).ok()?));
            Some((name.to_string_lossy().into_owned().into(), content))
        });
        self.files.extend(contents);
    }

    /// Adds only what Terraform loads, since a root's directory also has what people and runs leave there.
    pub fn add_root(&mut self, dir: &Path) {
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(|it| is_terraform(it) || is_loaded_values(it))
            {
                self.add(&entry.path(), entry.file_name().as_ref());
            }
        }
    }

    /// Adds the local modules that the one in `top` calls, at any depth, and the files that they read.
    pub fn add_dependencies(&mut self, top: &Path, declared: &Declarations) {
        let mut seen = BTreeSet::from([top.to_owned()]);
        let mut due = self.add_declared(top, Path::new(""), declared);
        if self.task.root.is_some() {
            declared.reads_from_root.iter().for_each(|it| self.add_dependency(&top.join(it), it));
        }
        while let Some((dir, name)) = due.pop() {
            if seen.insert(dir.clone()) {
                self.add_dependency(&dir, &name);
                due.extend(self.add_declared(&dir, &name, &Declarations::of(&dir)));
            }
        }
    }

    /// Adds what one module reads. Gives the modules that it calls, each with its name.
    fn add_declared(
        &mut self,
        dir: &Path,
        name: &Path,
        declared: &Declarations,
    ) -> Vec<(PathBuf, PathBuf)> {
        let locate = |path: &PathBuf| {
            Some((dir.join(path).canonicalize().ok()?, without_dots(&name.join(path))))
        };
        for (path, name) in declared.reads.iter().filter_map(locate) {
            self.add_dependency(&path, &name);
        }
        declared.calls.iter().filter_map(locate).collect()
    }

    fn add_dependency(&mut self, path: &Path, name: &Path) {
        let is_outside = name.starts_with("..") || name.is_absolute();
        // All that is inside a module has been added already.
        if is_outside && self.outside.insert(name.to_owned())
            || !is_outside && self.task.root.is_some()
        {
            self.add(path, name);
        }
    }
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
