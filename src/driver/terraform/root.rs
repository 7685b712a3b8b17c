//! A rendered root module on disk.

use std::path::Path;

use crate::files::{self, FileError};
use crate::render::{FILE_NAMES, RootModule, Secrecy};

/// Makes `dir` hold exactly this root module, beside whatever else is there.
pub fn write(dir: &Path, root: &RootModule) -> Result<(), FileError> {
    files::create_dir(dir, 0o750)?;
    for file in &root.files {
        let mode = match file.secrecy {
            Secrecy::Public => 0o640,
            Secrecy::Private => 0o600,
        };
        files::write_whole(&dir.join(file.name), file.text.as_bytes(), mode)?;
    }
    unused_names(root).try_for_each(|name| files::remove_if_present(&dir.join(name)))
}

/// Whether what is in `dir` differs from `root` at most in the values of its variables.
pub fn has_same_configuration(dir: &Path, root: &RootModule) -> bool {
    let mut configuration = root.files.iter().filter(|file| !file.is_values());
    configuration.all(|file| files::holds(&dir.join(file.name), file.text.as_bytes()))
        && !unused_names(root).any(|name| dir.join(name).exists())
}

fn unused_names(root: &RootModule) -> impl Iterator<Item = &'static str> {
    FILE_NAMES.into_iter().filter(|name| root.files.iter().all(|file| file.name != *name))
}
