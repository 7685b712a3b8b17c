//! What tasks' providers cost, paid once: the download in `cache`, and the start in `warm`.

mod cache;
mod checksums;
pub mod cli_config;
mod needs;
mod pool;
mod servers;
mod warm;

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

pub use self::cache::Cache;
pub use self::warm::Warm;
use super::DATA_DIR;

/// Where `init` puts the providers of the root module in `dir`.
pub fn installed_in(dir: &Path) -> PathBuf {
    dir.join(DATA_DIR).join("providers")
}

/// Each `HOST/NAMESPACE/TYPE/VERSION/PLATFORM` under `root`, be it a directory or a link.
pub fn packages(root: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(root).max_depth(5).sort_by_file_name().into_iter();
    entries
        .filter_entry(|it| it.depth() != 1 || !it.file_name().as_encoded_bytes().starts_with(b"."))
        .flatten()
        .filter(|entry| entry.depth() == 5 && !entry.file_type().is_file())
        .filter_map(|entry| entry.path().strip_prefix(root).ok().map(Path::to_owned))
        .collect()
}
