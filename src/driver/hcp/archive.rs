//! The upload: a root module with its local module, and without its private values.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use walkdir::{DirEntry, WalkDir};

use crate::driver::source::{LOCK_FILE, split_above};
use crate::driver::{DriverError, Job, LocalSource};
use crate::files::{cannot, without_dots};
use crate::render::Secrecy;

/// Where a local module goes, from the root module.
const MODULE_DIR: &str = "tfsync-module";
/// The most that an upload's files may hold, before compression.
const MAX_BYTES: u64 = 100 << 20;

struct Archive {
    tar: tar::Builder<GzEncoder<Vec<u8>>>,
    bytes: u64,
    names: HashSet<PathBuf>,
}

/// The module's path from the root module. It lies as deep as it takes for what it calls and reads
/// to lie beside it.
pub fn module_dir(module: &LocalSource) -> PathBuf {
    without_dots(
        &Path::new(MODULE_DIR).join(split_above(&module.real_dir, module.outside.iter()).1),
    )
}

/// A tar.gz with the root module in the workspace's `working_directory`. A module may enclose
/// tfsync's `own` files and directories, which have its secrets and are left out.
pub fn pack(
    Job { task, root, source, .. }: &Job,
    working_directory: &str,
    own: &[PathBuf],
) -> Result<Vec<u8>, DriverError> {
    let top = inside(working_directory)?;
    let tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    let mut archive = Archive { tar, bytes: 0, names: HashSet::new() };
    for file in root.files.iter().filter(|it| !(it.secrecy == Secrecy::Private && it.is_values())) {
        // The service writes a `terraform.tfvars` of its own.
        let name = if file.name == "terraform.tfvars" { "catalog.auto.tfvars" } else { file.name };
        archive.add(&top.join(name), 0o644, file.text.len() as u64, file.text.as_bytes())?;
    }
    if let Some(module) = &source.local {
        let own = own.iter().chain([&task.working_dir]).flat_map(|path| path.canonicalize());
        let (own, dir) = (Vec::from_iter(own), top.join(module_dir(module)));
        let outside = module.outside.iter().filter(|path| path.is_relative());
        for path in [&PathBuf::new()].into_iter().chain(outside) {
            archive.add_module(
                &without_dots(&module.real_dir.join(path)),
                &dir.join(path),
                &own,
            )?;
        }
        if let Some(lock) = &module.lock_file {
            archive.add(&top.join(LOCK_FILE), 0o644, lock.len() as u64, lock.as_bytes())?;
        }
    }
    let packed = archive.tar.into_inner().and_then(GzEncoder::finish);
    Ok(packed.map_err(cannot("pack", &top))?)
}

impl Archive {
    /// Links are followed, since what they point to is not there when the service unpacks them.
    fn add_module(&mut self, from: &Path, to: &Path, own: &[PathBuf]) -> Result<(), DriverError> {
        let belongs = |entry: &DirEntry| entry.depth() == 0 || !is_withheld(entry, own);
        let entries = WalkDir::new(from).follow_links(true).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(belongs) {
            let entry = entry.map_err(|error| {
                let path = error.path().unwrap_or(from).to_owned();
                cannot("read", &path)(error.into())
            })?;
            let path = entry.path();
            if let Some(name) = path.strip_prefix(from).ok().filter(|_| entry.file_type().is_file())
            {
                let file = std::fs::File::open(path).map_err(cannot("read", path))?;
                let metadata = file.metadata().map_err(cannot("read", path))?;
                self.add(
                    &without_dots(&to.join(name)),
                    metadata.permissions().mode(),
                    metadata.len(),
                    file,
                )?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        name: &Path,
        mode: u32,
        size: u64,
        content: impl Read,
    ) -> Result<(), DriverError> {
        if !self.names.insert(name.to_owned()) {
            return Ok(());
        }
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > MAX_BYTES {
            return Err(DriverError::Service(format!(
                "the upload passes the limit of {} MiB at {}; move large files out of the module",
                MAX_BYTES >> 20,
                name.display()
            )));
        }
        let mut content = content.take(size);
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_mode(mode & 0o777);
        header.set_size(size);
        self.tar.append_data(&mut header, name, &mut content).map_err(cannot("pack", name))?;
        match content.limit() {
            0 => Ok(()),
            _ => Err(cannot("pack", name)(io::Error::other("it changed as it was read")).into()),
        }
    }
}

/// Whether the entry is left out of the upload: a module does not need it, and it may hold secrets.
fn is_withheld(entry: &DirEntry, own: &[PathBuf]) -> bool {
    let name = entry.file_name().to_string_lossy();
    let real = entry.path().canonicalize().unwrap_or_default();
    let is_own = |path: &Path| own.iter().any(|own| own == path);
    let is_configuration =
        [".hcl", ".json"].iter().any(|end| name.ends_with(end)) && !name.ends_with(".tf.json");
    [".git", ".terraform", ".env"].contains(&&*name)
        || [".tfstate", ".tfvars"].iter().any(|kind| name.contains(kind))
        || is_own(&real)
        || is_configuration && real.parent().is_some_and(is_own)
}

fn inside(working_directory: &str) -> Result<PathBuf, DriverError> {
    let parts = Path::new(working_directory).components();
    if parts.clone().any(|part| part == Component::ParentDir) {
        return Err(DriverError::Service(format!(
            "the workspace's working directory, {working_directory:?}, leads out of the upload; \
             change it in the workspace's settings"
        )));
    }
    Ok(parts.filter(|part| matches!(part, Component::Normal(_))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_that_encloses_tfsyncs_own_files_is_packed_without_them() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("sync-tasks")).unwrap();
        std::os::unix::fs::symlink("sync-tasks", root.join("link")).unwrap();
        for name in ["main.tf", "tfsync.hcl", "lb.tfvars", "terraform.tfstate.backup", ".env"] {
            std::fs::write(root.join(name), "").unwrap();
        }
        let own = [root.join("sync-tasks"), root.join("tfsync.hcl")];
        let entries = WalkDir::new(&root).min_depth(1).into_iter().flatten();
        let kept = entries.filter(|entry| !is_withheld(entry, &own)).map(DirEntry::into_path);
        assert_eq!(Vec::from_iter(kept), [root.join("main.tf")]);
    }
}
